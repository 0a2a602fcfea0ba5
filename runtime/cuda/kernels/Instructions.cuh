// The PTX instructions of sm_75 and sm_80 that C++ cannot spell. Shared memory is addressed by its
// 32-bit offsets throughout.
#ifndef FLASHRT_CUDA_KERNELS_INSTRUCTIONS_CUH
#define FLASHRT_CUDA_KERNELS_INSTRUCTIONS_CUH

#include <cstdint>

#define FLASHRT_DEVICE __device__ __forceinline__

namespace flashrt::cuda {

constexpr unsigned kAllLanes = ~0U;

/// The element types of the tensor cores, which are only ever handled as bits.
enum class Element { f16, bf16 };

/// It is read anew each time. Otherwise all that the rare paths of a main loop derive from it would
/// be computed ahead of the loop and held through it, and spill.
FLASHRT_DEVICE int laneIndex() {
  unsigned thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread % 32;
}

template <class T>
FLASHRT_DEVICE T *fromLane(T *pointer, int lane) {
  return reinterpret_cast<T *>(__shfl_sync(kAllLanes, reinterpret_cast<uint64_t>(pointer), lane));
}

template <class T>
FLASHRT_DEVICE T fromLane(T value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}

/// Tells ptxas that all lanes hold the same value. It then keeps that value, and what follows from
/// it, in the warp's uniform registers and not in each lane's own.
template <class T>
FLASHRT_DEVICE T uniform(T value) {
  return fromLane(value, 0);
}

/// The least of the lanes' values. Unlike uniform(), from sm_80 on it stays uniform to ptxas even
/// when it is carried round a loop.
FLASHRT_DEVICE unsigned warpMin(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(kAllLanes, value);
#else
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    value = min(value, __shfl_xor_sync(kAllLanes, value, distance));
  return uniform(value);
#endif
}

/// The whole block calls this, and it is a barrier. The vote tells ptxas that all lanes have the
/// same answer; a branch on one that it doubts would cost the kernel its uniform registers.
FLASHRT_DEVICE bool anyThread(bool condition) {
  __syncwarp();
  return __any_sync(kAllLanes, __syncthreads_or(condition));
}

/// Keeps what follows from a value from being computed ahead of a loop and held through it, in
/// registers that the loop needs more.
FLASHRT_DEVICE int unhoisted(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// The opposite: ptxas cannot see through the shuffle, so it holds the value and does not derive it
/// again at each use. The whole warp calls this.
FLASHRT_DEVICE uint32_t held(uint32_t value) { return fromLane(value, laneIndex()); }

FLASHRT_DEVICE int warpIndex() { return uniform(threadIdx.x / 32); }

extern __shared__ __align__(1024) char sharedMemory[];

FLASHRT_DEVICE uint32_t sharedBase() { return __cvta_generic_to_shared(sharedMemory); }

template <class T>
FLASHRT_DEVICE T &sharedAt(uint32_t address) {
  return *static_cast<T *>(__cvta_shared_to_generic(address));
}

FLASHRT_DEVICE float fastExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

FLASHRT_DEVICE float fastReciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

FLASHRT_DEVICE float fastSquareRoot(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <Element E>
FLASHRT_DEVICE float widenOne(uint16_t bits) {
  if constexpr (E == Element::f16) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  } else {
    static_assert(E == Element::bf16);
    return __uint_as_float(uint32_t{bits} << 16);
  }
}

template <Element E>
FLASHRT_DEVICE float2 widenPair(uint32_t pair) {
  if constexpr (E == Element::f16) {
    uint16_t low, high;
    asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(pair));
    return {widenOne<E>(low), widenOne<E>(high)};
  } else {
    static_assert(E == Element::bf16);
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  }
}

/// Rounds to nearest even. This works on every architecture; `roundPair` is faster.
template <Element E>
FLASHRT_DEVICE uint16_t roundOne(float value) {
  if constexpr (E == Element::f16) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  } else {
    static_assert(E == Element::bf16);
    const uint32_t bits = __float_as_uint(value);
    return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
}

template <Element E>
FLASHRT_DEVICE uint32_t roundPair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  static_assert(E == Element::f16 || E == Element::bf16);
  uint32_t pair;
  if constexpr (E == Element::f16)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return roundOne<E>(low) | uint32_t{roundOne<E>(high)} << 16;
#endif
}

/// These call a line of global memory into a cache.
FLASHRT_DEVICE void prefetchToL1(const void *address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}
FLASHRT_DEVICE void prefetchToL2(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Starts to copy 16 bytes to shared memory, or zeros unless `present`. sm_75 copies at once.
FLASHRT_DEVICE void startCopy(uint32_t to, const char *from, bool present) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(present ? 16 : 0)
               : "memory");
#else
  sharedAt<uint4>(to) = present ? __ldg(reinterpret_cast<const uint4 *>(from)) : uint4{};
#endif
}

/// Waits for every copy that this thread has started.
FLASHRT_DEVICE void awaitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;\n\tcp.async.wait_group 0;" ::: "memory");
#endif
}

/// Four 8 x 8 matrices of 16-bit elements. In each, lane l holds the two elements of row l / 4
/// that begin at column 2 * (l % 4).
struct Matrices {
  uint32_t at[4];
};

/// Lane l gives the address of row l % 8 of matrix l / 8.
template <bool kTransposed = false>
FLASHRT_DEVICE Matrices loadMatrices(uint32_t row) {
  Matrices m;
  if constexpr (kTransposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.at[0]), "=r"(m.at[1]), "=r"(m.at[2]), "=r"(m.at[3])
                 : "r"(row)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.at[0]), "=r"(m.at[1]), "=r"(m.at[2]), "=r"(m.at[3])
                 : "r"(row)
                 : "memory");
  return m;
}

/// Adds the product of a 16 x 16 and a 16 x 8 matrix to a 16 x 8 one, of which a lane holds two
/// elements of the upper eight rows and two of the lower. The quarters of `a` run down, then
/// across.
template <Element E>
FLASHRT_DEVICE void multiplyAdd(float *upper, float *lower, const Matrices &a, uint32_t b0,
                                uint32_t b1) {
#if __CUDA_ARCH__ >= 800
#define FLASHRT_MMA(TYPE)                                                                          \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 "                               \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                            \
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])                             \
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1))
  static_assert(E == Element::f16 || E == Element::bf16);
  if constexpr (E == Element::f16)
    FLASHRT_MMA("f16");
  else
    FLASHRT_MMA("bf16");
#undef FLASHRT_MMA
#else
  static_assert(E == Element::f16, "sm_75 has no bf16 product");
#pragma unroll
  for (int half = 0; half < 2; ++half)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a.at[2 * half]), "r"(a.at[2 * half + 1]), "r"(half == 0 ? b0 : b1));
#endif
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_INSTRUCTIONS_CUH
