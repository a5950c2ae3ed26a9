from ir_tests.ops.cases import case
from nvsync import fence

SCOPES = ("cta", "gpu", "sys")


def thread_fences(b, semantics, scopes):
    for sem in semantics:
        for scope in scopes:
            fence.thread(b, sem=sem, scope=scope)


@case("sm_75", orders_memory=True)
def thread(b, arg):
    thread_fences(b, ("acq_rel", "sc"), SCOPES)


@case("sm_60", orders_memory=True)
def thread_by_membar(b, arg):
    thread_fences(b, ("acq_rel", "sc", "release"), SCOPES)


@case("sm_90", orders_memory=True)
def thread_cluster(b, arg):
    thread_fences(b, ("acq_rel", "sc"), ["cluster"])


@case("sm_80", orders_memory=True)
def thread_cluster_by_gpu(b, arg):
    thread_fences(b, ("acq_rel", "sc"), ["cluster"])


@case("sm_90", orders_memory=True)
def one_way(b, arg):
    thread_fences(b, ("acquire", "release"), [*SCOPES, "cluster"])


@case("sm_80", orders_memory=True)
def one_way_by_acq_rel(b, arg):
    thread_fences(b, ("acquire", "release"), ["gpu"])


@case("sm_75", orders_memory=True)
def membar(b, arg):
    for level in ("cta", "gl", "sys"):
        fence.membar(b, level=level)


@case("sm_75", orders_memory=True)
def membar_by_scope(b, arg):
    for scope in ("cta", "gpu", "sys"):
        fence.membar(b, scope=scope)


@case("sm_90", orders_memory=True)
def mbarrier_init(b, arg):
    fence.mbarrier_init(b)


@case("sm_90", orders_memory=True)
def proxy_async(b, arg):
    for space in (None, "global", "shared::cta", "shared::cluster"):
        fence.proxy_async(b, space=space)


@case("sm_75", orders_memory=True)
def proxy_alias(b, arg):
    fence.proxy_alias(b)


@case("sm_60", orders_memory=True)
def proxy_alias_by_membar(b, arg):
    fence.proxy_alias(b)


@case("sm_90", orders_memory=True)
def proxy_tensormap(b, arg):
    for scope in (*SCOPES, "cluster"):
        fence.proxy_tensormap_release(b, scope=scope)
        fence.proxy_tensormap_acquire(b, arg.global_, scope=scope)
