// Kernels that NVIDIA's compiler turns into PTX, so that the simulator meets code that graphkiln did not write.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#define KERNEL extern "C" __global__ void
#define INDEX (blockIdx.x * (long)blockDim.x + threadIdx.x)
using namespace nvcuda;
typedef unsigned long long u64;

KERNEL axpy(float4 *y, const float4 *__restrict__ x, long n) {
  for (long i = INDEX; i < n; i += gridDim.x * (long)blockDim.x)
    y[i] = {y[i].x + 2 * x[i].x, y[i].y + 2 * x[i].y, y[i].z + 2 * x[i].z, y[i].w + 2 * x[i].w};
}

KERNEL coordinates(int *out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[block * blockDim.x * blockDim.y * blockDim.z + thread] = block * 1000 + thread;
}

KERNEL collatz(int *steps, long n) {
  if (INDEX >= n) return;
  int count = 0;
  for (long x = INDEX + 1;; x = 3 * x + 1, count++) {
    while (x % 2 == 0) x /= 2, count++;
    if (x == 1) break;
  }
  steps[INDEX] = count;
}

template <class T> __device__ void functions(T *out, const T *in) {
  T x = in[INDEX], *o = out + 12 * INDEX;
  o[0] = exp(x), o[1] = log(x), o[2] = sin(x), o[3] = tanh(x), o[4] = erf(x), o[5] = sqrt(x);
  o[6] = pow(fabs(x), (T)0.3), o[7] = atan2(x, (T)-2), o[8] = fmod(x, (T)0.7), o[9] = 1 / x;
  o[10] = rint(x), o[11] = fmin(x, (T)1);
}
KERNEL functions_f32(float *out, const float *in) { functions(out, in); }
KERNEL functions_f64(double *out, const double *in) { functions(out, in); }

KERNEL integers(long *out, const long *as, const long *bs) {
  long a = as[INDEX], b = bs[INDEX], *o = out + 14 * INDEX;
  unsigned x = a, y = b;
  o[0] = a / b, o[1] = a % b, o[2] = __mul64hi(a, b), o[3] = __umul64hi(a, b), o[4] = a / 7;
  o[5] = __popcll(a), o[6] = __clzll(a), o[7] = __brev(x), o[8] = __byte_perm(x, y, 0x4163);
  o[9] = __funnelshift_l(x, y, 9), o[10] = (signed char)a * (short)b, o[11] = a >> (b & 63);
  o[12] = (((__int128)a << 64 | (u64)b) + (u64)a) >> 64, o[13] = min(x, y) + (long)abs((int)x);
}

KERNEL halves(__half2 *h, __nv_bfloat16 *b, const float *x) {
  h[INDEX] = __hfma2(h[INDEX], __floats2half2_rn(x[INDEX], 2.0f), __float2half2_rn(1.0f));
  b[INDEX] = __float2bfloat16(x[INDEX] * __bfloat162float(b[INDEX]));
}

KERNEL row_sums(float *out, const float *in, long width) {
  __shared__ float partial[32];
  float sum = 0;
  for (long i = threadIdx.x; i < width; i += blockDim.x) sum += in[blockIdx.x * width + i];
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  sum = threadIdx.x < blockDim.x / 32 ? partial[threadIdx.x] : 0;
  for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

KERNEL lanes(int *out, const int *in) {
  int x = in[INDEX], sum = x, *o = out + 6 * INDEX;
  for (int distance = 1; distance < 8; distance *= 2) {
    int other = __shfl_up_sync(~0u, sum, distance, 8);
    if (threadIdx.x % 8 >= distance) sum += other;
  }
  o[0] = sum, o[1] = __shfl_sync(~0u, x, 3, 16), o[2] = __ballot_sync(~0u, x > 0);
  o[3] = threadIdx.x % 32 < 16 ? __shfl_xor_sync(0xFFFF, x, 1) : __any_sync(0xFFFF0000, x == 0);
  o[4] = __syncthreads_count(x > 0);
  __shared__ int staged[64];
  staged[threadIdx.x] = x;
  __syncwarp();
  o[5] = staged[threadIdx.x ^ 31];
}

KERNEL histogram(int *counts, float *total, u64 *least, int *tickets, const int *in) {
  extern __shared__ int bins[];
  if (threadIdx.x < 8) bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&bins[in[INDEX] % 8], 1);
  atomicAdd(total, in[INDEX]);
  atomicMin(least, in[INDEX]);
  int seen = counts[8], expected;
  do seen = atomicCAS(counts + 8, expected = seen, seen + 1);
  while (seen != expected);
  tickets[INDEX] = seen;
  __syncthreads();
  if (threadIdx.x < 8) atomicAdd(&counts[threadIdx.x], bins[threadIdx.x]);
}

__constant__ short primes[6] = {2, 3, 5, 7, 11, -13};
__noinline__ __device__ int pick(const int *from, int at) { return at < 0 ? -1 : from[at] * primes[at % 6]; }

KERNEL spaces(int *out, const int *in) {
  __shared__ int shared[32];
  int own[16];
  shared[threadIdx.x] = -in[threadIdx.x];
  for (int i = 0; i < 16; i++) own[(i + threadIdx.x) % 16] = i;
  __syncthreads();
  out[threadIdx.x] = pick(threadIdx.x % 3 == 0 ? in : threadIdx.x % 3 == 1 ? shared : own, (int)threadIdx.x / 2 - 1);
}

template <int Padding> __device__ void transpose(float *out, const float *in, long n) {
  __shared__ float tile[32][32 + Padding];
  for (int y = threadIdx.y; y < 32; y += 8) tile[y][threadIdx.x] = in[(blockIdx.y * 32 + y) * n + blockIdx.x * 32 + threadIdx.x];
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += 8) out[(blockIdx.x * 32 + y) * n + blockIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][y];
}
KERNEL transpose_plain(float *out, const float *in, long n) { transpose<0>(out, in, n); }
KERNEL transpose_padded(float *out, const float *in, long n) { transpose<1>(out, in, n); }
KERNEL transpose_direct(float *out, const float *in, long n) {
  for (int y = blockIdx.y * 32 + threadIdx.y; y < blockIdx.y * 32 + 32; y += 8)
    out[(blockIdx.x * 32 + threadIdx.x) * n + y] = in[y * n + blockIdx.x * 32 + threadIdx.x];
}

KERNEL pipelined_sums(float *out, const float *in, long tiles) {
  __shared__ float4 stages[2][64];
  float sum = 0;
  __pipeline_memcpy_async(&stages[0][threadIdx.x], in + 4 * threadIdx.x, 16, 4);
  __pipeline_commit();
  for (long t = 0; t < tiles; t++) {
    if (t + 1 < tiles) __pipeline_memcpy_async(&stages[~t & 1][threadIdx.x], in + 256 * (t + 1) + 4 * threadIdx.x, 16, 4);
    __pipeline_commit();
    __pipeline_wait_prior(1);
    __syncthreads();
    float4 v = stages[t & 1][63 - threadIdx.x];
    sum += v.x + v.y + v.z + v.w;
    __syncthreads();
  }
  out[threadIdx.x] = sum;
}

template <int M, int N, int K, class Fragment, class T> __device__ void tiles(float *c, const T *a, const T *b, long n) {
  wmma::fragment<wmma::matrix_a, M, N, K, Fragment, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, M, N, K, Fragment, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, M, N, K, float> sum;
  long row = blockIdx.x * M, column = threadIdx.x / 32 * N;
  wmma::load_matrix_sync(sum, c + row * n + column, n, wmma::mem_row_major);
  for (long k = 0; k < n; k += K) {
    wmma::load_matrix_sync(left, a + row * n + k, n);
    wmma::load_matrix_sync(right, b + column * n + k, n);
    wmma::mma_sync(sum, left, right, sum);
  }
  for (int i = 0; i < sum.num_elements; i++) sum.x[i] = fmaxf(sum.x[i], 0);
  wmma::store_matrix_sync(c + row * n + column, sum, n, wmma::mem_row_major);
}
KERNEL wmma_f16(float *c, const __half *a, const __half *b, long n) { tiles<16, 16, 16, __half>(c, a, b, n); }
KERNEL wmma_bf16(float *c, const __nv_bfloat16 *a, const __nv_bfloat16 *b, long n) { tiles<32, 8, 16, __nv_bfloat16>(c, a, b, n); }
KERNEL wmma_tf32(float *c, const float *a, const float *b, long n) { tiles<16, 16, 8, wmma::precision::tf32>(c, a, b, n); }
