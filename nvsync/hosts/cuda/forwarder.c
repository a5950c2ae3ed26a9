/* What a CUDA program loads in place of libcudart and libcuda under `nvsync run`.
 *
 * It knows nothing of CUDA. A call sends its name and its argument words to nvsync, and then does
 * what it is asked to until the result comes. wire.py is the other end, and stand_in.py writes
 * exports.h.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

typedef uintptr_t word;

enum { WORDS = 12, FRAMES = 10, UNDECIDED = 3 };
enum { RETURN, READ, WRITE, LENGTH, KEEP, PRINT, MAP, EXPORT, WHERE, START, JOIN, PROTECT };

struct hello { word process, parent, is_lifeline; };
struct call { char name[64]; word words[WORDS]; void *frames[FRAMES]; };
struct request { word what, a, b, c, d; };

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t connecting = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t connection; /* each thread's descriptor, plus one */
static int lifeline = -1;        /* stays open, so that nvsync sees the process end */
static word process, parent;
static __thread const char *current; /* the call in progress */
static struct sigaction programs_action;

static void check(int is_well) {
    if (is_well) return;
    if (errno == EFAULT) { /* NVIDIA's library would crash on it too */
        fprintf(stderr, "nvsync: %s was given a host address that it cannot use\n", current);
        raise(SIGSEGV);
    }
    fprintf(stderr, "nvsync: %s cannot reach `nvsync run`: %s\n", current, strerror(errno));
    _exit(UNDECIDED);
}

static void put(int fd, const void *data, size_t size) {
    while (size) {
        ssize_t done = send(fd, data, size, MSG_NOSIGNAL);
        check(done > 0 || errno == EINTR);
        if (done > 0) data = (const char *)data + done, size -= done;
    }
}

static void get(int fd, void *data, size_t size) {
    while (size) {
        errno = ECONNRESET;
        ssize_t done = recv(fd, data, size, 0);
        check(done > 0 || errno == EINTR);
        if (done > 0) data = (char *)data + done, size -= done;
    }
}

static void put_word(int fd, word value) { put(fd, &value, sizeof value); }

static char *get_copy(int fd, size_t size) {
    char *copy = calloc(size + 1, 1);
    get(fd, copy, size);
    return copy;
}

/* The folder goes by its descriptor, since a socket's path has room for only 108 bytes. */
static int connect_to_nvsync(word is_lifeline) {
    const char *path = getenv("NVSYNC_CUDA");
    int folder = open(path ? path : "", O_PATH | O_CLOEXEC);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    check(folder >= 0 && fd >= 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket", folder);
    while (connect(fd, (struct sockaddr *)&address, sizeof address)) check(errno == EINTR);
    close(folder);
    put(fd, &(struct hello){process, parent, is_lifeline}, sizeof(struct hello));
    return fd;
}

static void disconnect(void *fd) { close((word)fd - 1); }

static void after_fork(void) {
    disconnect(pthread_getspecific(connection));
    pthread_setspecific(connection, NULL);
    pthread_mutex_init(&connecting, NULL);
    close(lifeline);
    lifeline = -1;
}

static void prepare(void) {
    pthread_key_create(&connection, disconnect);
    pthread_atfork(NULL, NULL, after_fork);
}

static int own_connection(void) {
    pthread_once(&once, prepare);
    if (!pthread_getspecific(connection)) {
        pthread_mutex_lock(&connecting);
        if (lifeline < 0) {
            struct timespec now; /* a process id alone comes again after exec */
            clock_gettime(CLOCK_MONOTONIC, &now);
            parent = process;
            process = (word)getpid() << 32 | now.tv_nsec;
            lifeline = connect_to_nvsync(1);
        }
        pthread_setspecific(connection, (void *)(word)(connect_to_nvsync(0) + 1));
        pthread_mutex_unlock(&connecting);
    }
    return (word)pthread_getspecific(connection) - 1;
}

static word map_shared(int fd, size_t size) {
    char byte;
    union { struct cmsghdr header; char room[CMSG_SPACE(sizeof(int))]; } control;
    struct iovec part = {&byte, 1};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    int file;
    check(TEMP_FAILURE_RETRY(recvmsg(fd, &message, 0)) == 1 && CMSG_FIRSTHDR(&message));
    memcpy(&file, CMSG_DATA(&control.header), sizeof file);
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return address == MAP_FAILED ? 0 : (word)address;
}

static word exported(char *name) {
    void *found = dlsym(dlopen("libcudart.so.13", RTLD_LAZY | RTLD_NOLOAD), name);
    free(name);
    return (word)found;
}

/* The file that holds some code, and the code's address in that file. */
static void put_place(int fd, word code) {
    Dl_info info;
    struct link_map *file;
    if (!dladdr1((void *)code, &info, (void **)&file, RTLD_DL_LINKMAP)) file = NULL;
    char *path = file ? realpath(*file->l_name ? file->l_name : "/proc/self/exe", NULL) : NULL;
    put_word(fd, path ? code - file->l_addr : 0);
    put_word(fd, path ? strlen(path) : 0);
    put(fd, path, path ? strlen(path) : 0);
    free(path);
}

static void *call_back(void *given) {
    struct request request = *(struct request *)given;
    free(given);
    ((void (*)(word, word, word))request.a)(request.b, request.c, request.d);
    return NULL;
}

static word start(struct request request) {
    pthread_t thread;
    void *copy = memcpy(malloc(sizeof request), &request, sizeof request);
    check(!(errno = pthread_create(&thread, NULL, call_back, copy)));
    return (word)thread;
}

static word join(pthread_t thread, word seconds) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    return !pthread_timedjoin_np(thread, NULL, &deadline);
}

static word forward(const char *name, const word *words);

static void on_fault(int number, siginfo_t *info, void *context) {
    word words[WORDS] = {(word)info->si_addr};
#ifdef __x86_64__ /* elsewhere a store passes for a load */
    words[1] = ((ucontext_t *)context)->uc_mcontext.gregs[REG_ERR] & 2;
#endif
    if (info->si_code == SEGV_ACCERR && !current && forward("nvsyncFault", words)) return;
    if (programs_action.sa_handler != SIG_DFL && programs_action.sa_handler != SIG_IGN) {
        programs_action.sa_sigaction(number, info, context);
    } else {
        signal(number, SIG_DFL);
        raise(number);
    }
}

/* Our handler goes in front each time, since the program may have set its own meanwhile. */
static void protect(void *start, size_t size, int rights) {
    struct sigaction ours = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, old;
    if (!(rights & PROT_WRITE) && !sigaction(SIGSEGV, &ours, &old) && old.sa_sigaction != on_fault)
        programs_action = old;
    mprotect(start, size, rights);
}

static word forward(const char *name, const word *words) {
    int callers_errno = errno;
    struct call call = {0};
    current = name;
    int fd = own_connection();
    strncpy(call.name, name, sizeof call.name - 1);
    if (words) memcpy(call.words, words, sizeof call.words);
    backtrace(call.frames, FRAMES);
    put(fd, &call, sizeof call);
    for (;;) {
        struct request r;
        char *text;
        get(fd, &r, sizeof r);
        switch (r.what) {
        case RETURN: current = NULL; errno = callers_errno; return r.a;
        case READ: put(fd, (void *)r.a, r.b); break;
        case WRITE: get(fd, (void *)r.a, r.b); break;
        case LENGTH: put_word(fd, strlen((char *)r.a)); break;
        case KEEP: put_word(fd, (word)get_copy(fd, r.a)); break;
        case MAP: put_word(fd, map_shared(fd, r.a)); break;
        case EXPORT: put_word(fd, exported(get_copy(fd, r.a))); break;
        case WHERE: put_place(fd, r.a); break;
        case START: put_word(fd, start(r)); break;
        case JOIN: put_word(fd, join((pthread_t)r.a, r.b)); break;
        case PROTECT: protect((void *)r.a, r.b, r.c); break;
        case PRINT:
            text = get_copy(fd, r.a);
            fwrite(text, 1, r.a, r.b ? stderr : stdout);
            free(text);
        }
    }
}

/* No modelled function takes a float, or a struct of over 16 bytes, by value. So on x86-64 and
 * AArch64 its arguments are a row of words, and those past the last are junk that nothing reads. */
#define MODELLED(name)                                                                           \
    word name(word a, word b, word c, word d, word e, word f, word g, word h, word i, word j,    \
              word k, word l) {                                                                  \
        return forward(#name, (word[WORDS]){a, b, c, d, e, f, g, h, i, j, k, l});                \
    }
#define UNMODELLED(name) word name(void) { return forward(#name, NULL); }
#define ALIAS(name, of) __asm__(".globl " #name "\n.set " #name ", " #of);

#include "exports.h"
