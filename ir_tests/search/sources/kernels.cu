// Each kernel is correct unless FAULTY is 1, and then fails for some launches only. Blocks are 64.
#define KERNEL extern "C" __global__ void
#define T threadIdx.x
#define SYNC_UNLESS(skipped) if (!(FAULTY && (skipped))) __syncthreads()

__device__ int acquire(const int *flag) {
  int value;
  asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

__device__ void release_add(int *flag, int value) {
  asm volatile("red.release.gpu.add.s32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
}

// Trades values between the warps. It races if `skips`.
__device__ __forceinline__ int trade(int value, bool skips) {
  __shared__ int slots[64];
  slots[T] = value;
  SYNC_UNLESS(skips);
  value = slots[T ^ 32];
  __syncthreads();
  return value;
}

KERNEL second_lap(const int *in, int *out, int laps) {
  __shared__ int tile[64];
  int sum = 0;
  for (int lap = 0; lap < laps; ++lap) {
    tile[T] = in[lap * 64 + T];
    __syncthreads();
    sum += tile[63 - T];
    SYNC_UNLESS(true);
  }
  out[T] = sum;
}

KERNEL odd_epilogue(const int *in, int *out, int steps) {
  __shared__ int tiles[2][64];
  int sum = 0;
  for (int step = 0; step < steps; ++step) {
    tiles[step & 1][T] = in[step * 64 + T];
    __syncthreads();
    sum += tiles[step & 1][63 - T];
  }
  SYNC_UNLESS(steps > 4);
  tiles[0][T] = sum;
  __syncthreads();
  out[T] = tiles[0][T ^ 1];
}

KERNEL ring_of_seven(const int *in, int *out, int steps) {
  __shared__ int ring[7][64];
  int sum = 0;
  for (int step = 0; step < steps; ++step) {
    int slot = FAULTY && step % 14 == 13 ? 5 : step % 7;
    ring[slot][T] = in[step * 64 + T];
    __syncthreads();
    sum += ring[slot][T ^ 32];
  }
  out[T] = sum;
}

KERNEL partial_tile(const int *in, int *out, int n) {
  __shared__ int tile[64];
  int sum = 0;
  for (int base = 0; base < n; base += 64) {
    tile[T] = base + T < n ? in[base + T] : 0;
    __syncthreads();
    sum += tile[63 - T];
    SYNC_UNLESS(base >= 128 && base + 128 > n);
  }
  out[T] = sum;
}

KERNEL barrier_in_strided_loop(const int *in, int *out, int n) {
  __shared__ int tile[64];
  int sum = 0, end = FAULTY ? n : (n + 63) / 64 * 64;
  for (int i = T; i < end; i += 64) {
    tile[T] = i < n ? in[i] : 0;
    __syncthreads();
    sum += tile[T / 2];
    __syncthreads();
  }
  out[T] = sum;
}

KERNEL empty_input(const int *in, int *out, int n) {
  __shared__ int tile[64];
  int sum = 0;
  tile[T] = in[T];
  for (int i = 0; i < n; ++i) {
    __syncthreads();
    sum += tile[(T + i) & 63];
  }
  SYNC_UNLESS(true);
  out[T] = sum + tile[63 - T];
}

KERNEL wide_size(const int *in, int *out, unsigned long long bytes) {
  int sum = 0;
  for (unsigned long long at = 0; at < bytes; at += 256)
    sum += trade(in[at / 4 + T], at == 1536 && bytes - at < 256);
  out[T] = sum;
}

KERNEL narrow_counter(const int *in, int *out, int steps) {
  int sum = 0;
  for (int step = 1; step <= steps; ++step) sum += trade(in[T] + sum, (step & 127) == 0);
  out[T] = sum;
}

KERNEL one_mode(const int *in, int *out, int mode) { out[T] = trade(in[T], mode == 0x5150); }

KERNEL one_remainder(const int *in, int *out, int n) {
  out[T] = trade(in[T], n > 1000 && n % 100 == 37);
}

KERNEL two_sizes(const int *in, int *out, int rows, int columns) {
  out[T] = trade(in[T], rows == 3 * columns + 11 && columns > 20);
}

KERNEL three_options(const int *in, int *out, int layout, int causal, int width) {
  int value = in[T];
  if (layout == 2) {
    value = trade(value, false);
    if (causal) {
      value = trade(value, false);
      if (width == 96) value = trade(value, true);
    }
  }
  out[T] = value;
}

KERNEL float_threshold(const int *in, int *out, float dropout) {
  out[T] = trade(in[T], dropout > 0.25f && dropout < 0.5f);
}

struct Problem { const int *in; int *out; int steps; };

KERNEL size_in_struct(Problem problem) {
  int sum = 0;
  for (int step = 0; step < problem.steps; ++step) sum += trade(problem.in[step], step == 5);
  problem.out[T] = sum;
}

KERNEL dynamic_halo(const int *in, int *out, int radius) {
  extern __shared__ int window[];
  for (int i = T; i < 64 + 2 * radius; i += 64) window[i] = in[i];
  if (FAULTY && radius > 8) __syncwarp(); else __syncthreads();
  if (radius >= 0) out[T] = window[T] + window[T + 2 * radius];
}

KERNEL second_cta(const int *in, int *total) {
  int value = trade(in[blockIdx.x * 64 + T], false);
  if (T == 0) { if (FAULTY) *total += value; else atomicAdd(total, value); }
}

KERNEL ninth_cta(const int *in, int *partial) {
  if (T == 0) partial[FAULTY ? blockIdx.x % 8 : blockIdx.x] = in[blockIdx.x];
}

KERNEL second_row_of_ctas(const int *in, int *out) {
  int cta = blockIdx.y * gridDim.x + blockIdx.x;
  out[(FAULTY ? blockIdx.y + blockIdx.x : cta) * 64 + T] = in[cta * 64 + T];
}

KERNEL third_in_chain(int *rows, int *flags) {
  int cta = blockIdx.x, sum = 1;
  if (cta) {
    while (!acquire(flags + (FAULTY ? cta / 2 - (cta > 1) : cta - 1))) {}
    sum += rows[(cta - 1) * 64 + T];
  }
  rows[cta * 64 + T] = sum;
  __syncthreads();
  if (T == 0) release_add(flags + cta, 1);
}

KERNEL barrier_used_twice(int *rows, int *count, int rounds) {
  int sum = 0;
  for (int round = 0; round < rounds; ++round) {
    rows[(round * gridDim.x + blockIdx.x) * 64 + T] = sum;
    __syncthreads();
    if (T == 0) {
      release_add(count, 1);
      while (acquire(count) < (FAULTY ? 1 : round + 1) * gridDim.x) {}
    }
    __syncthreads();
    sum += rows[(round * gridDim.x + (blockIdx.x + 1) % gridDim.x) * 64 + T];
  }
}

KERNEL wait_that_times_out(int *flags, int *out, int n) {
  if (T == 0 && !(FAULTY && n == 6)) release_add(flags, 1);
  if (T == 32) {
    for (int tries = 0; !acquire(flags); ++tries)
      if (tries == 50) __trap();
    *out = n;
  }
}

KERNEL labels_not_zero(const int *labels, int *count) {
  if (labels[T]) { if (FAULTY) ++*count; else atomicAdd(count, 1); }
}

KERNEL ignored_label(const int *labels, const int *in, int *out) {
  out[T] = trade(in[T], labels[0] == -100);
}

KERNEL magic_field(const unsigned *header, const int *in, int *out) {
  out[T] = trade(in[T], (header[2] >> 8 & 0xffff) == 0xbeef && header[1] == 3);
}

KERNEL one_outlier(const float *in, float *out) {
  float value = in[T];
  bool is_large = value > 65504.f;
  if (FAULTY ? is_large : __syncthreads_or(is_large)) value = trade(value, false);
  out[T] = value;
}

KERNEL long_row(const int *starts, const int *in, int *out) {
  __shared__ int tile[64];
  int sum = 0, end = starts[blockIdx.x + 1];
  for (int base = starts[blockIdx.x]; base < end; base += 64) {
    tile[T] = base + T < end ? in[base + T] : 0;
    __syncthreads();
    sum += tile[T ^ 32];
    SYNC_UNLESS(true);
  }
  out[blockIdx.x * 64 + T] = sum;
}

KERNEL gather_in_place(const int *index, int *values) {
  int value = values[index[T]];
  SYNC_UNLESS(true);
  values[T] = value;
}

KERNEL key_equals_size(const int *keys, int *out, int n) {
  if (n < 50) return;
  out[T] = trade(T, keys[0] == 2 * n + 1);
}
