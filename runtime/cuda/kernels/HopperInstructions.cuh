// The PTX instructions of sm_90a: barriers in memory, the tensor copy engine and wgmma.
#ifndef FLASHRT_CUDA_KERNELS_HOPPERINSTRUCTIONS_CUH
#define FLASHRT_CUDA_KERNELS_HOPPERINSTRUCTIONS_CUH

#include "Arguments.h"
#include "Fragment.cuh"

namespace flashrt::cuda {

constexpr int kWarpgroupThreads = 128;

template <int kRegisters>
FLASHRT_DEVICE void shrinkRegistersTo() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
FLASHRT_DEVICE void growRegistersTo() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kThreads>
FLASHRT_DEVICE void waitAtNamedBarrier(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

template <int kThreads>
FLASHRT_DEVICE void arriveAtNamedBarrier(int id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

/// An mbarrier. A phase ends when all its arrivals, and all the bytes they announced, have come.
struct Barrier {
  static constexpr int kBytes = 8;

  uint32_t address;

  FLASHRT_DEVICE void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  /// Makes what this thread has written to shared memory, such as new barriers, visible to the copy
  /// engine and to wgmma.
  static FLASHRT_DEVICE void publish() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  FLASHRT_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  FLASHRT_DEVICE void arriveExpecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  /// Waits until the current phase's parity is not `parity`. A new barrier is in phase 0.
  FLASHRT_DEVICE void wait(uint32_t parity) const {
    asm volatile("{\n\t.reg .pred done;\n"
                 "retry:\n\t"
                 "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n\t"
                 "@!done bra.uni retry;\n\t}" ::"r"(address),
                 "r"(parity)
                 : "memory");
  }
};

/// Starts to copy a box of a tensor to shared memory. Elements outside the tensor become zero.
FLASHRT_DEVICE void startTensorCopy(uint32_t to, const TensorMap &map, int4 corner, Barrier done) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
               "l"(&map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(corner.w),
               "r"(done.address)
               : "memory");
}

/// Tells wgmma where a matrix lies in a SharedTile: groups of eight rows are 1024 bytes apart, and
/// panels `panelBytes`, which matters only if the matrix is transposed.
struct Descriptor {
  uint32_t low;

  static FLASHRT_DEVICE Descriptor at(uint32_t address, uint32_t panelBytes = 16) {
    return {(address & 0x3ffff) >> 4 | panelBytes >> 4 << 16};
  }

  FLASHRT_DEVICE uint64_t moved(uint32_t bytes) const {
    constexpr uint64_t swizzle128 = uint64_t{1} << 62, groupsApart = uint64_t{1024 >> 4} << 32;
    return swizzle128 | groupsApart | (low + (bytes >> 4));
  }
};

/// The compiler does not know that wgmma uses its registers after the instruction has been issued.
/// These keep it from moving other uses of them across the fence and the wait.
template <int kWidth>
FLASHRT_DEVICE void pin(Fragment<16, kWidth> &fragment) {
  fragment.transform([](float x, int, int) {
    asm volatile("" : "+f"(x)::"memory");
    return x;
  });
}

template <int kCount>
FLASHRT_DEVICE void pin(Matrices (&blocks)[kCount]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i)
    asm volatile("" : "+r"(blocks[i / 4].at[i % 4])::"memory");
}

/// Orders earlier accesses to the given registers before the products that follow.
template <class... Registers>
FLASHRT_DEVICE void beginProducts(Registers &...registers) {
  (pin(registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

FLASHRT_DEVICE void commitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all but the latest `kPending` groups of products, which frees the given registers.
template <int kPending, class... Registers>
FLASHRT_DEVICE void awaitProducts(Registers &...registers) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  (pin(registers), ...);
}

// clang-format off
#define FLASHRT_SUM_8(C) "+f"(upper[C]), "+f"(upper[(C) + 1]), "+f"(lower[C]), "+f"(lower[(C) + 1])
#define FLASHRT_SUM_32(C)                                                                          \
  FLASHRT_SUM_8(C), FLASHRT_SUM_8((C) + 2), FLASHRT_SUM_8((C) + 4), FLASHRT_SUM_8((C) + 6)
#define FLASHRT_SUM_64 FLASHRT_SUM_32(0), FLASHRT_SUM_32(8)
#define FLASHRT_SUM_128 FLASHRT_SUM_64, FLASHRT_SUM_32(16), FLASHRT_SUM_32(24)
#define FLASHRT_NAMES_64                                                                           \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "                         \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FLASHRT_NAMES_128 FLASHRT_NAMES_64 ", "                                                    \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "               \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FLASHRT_WGMMA_OF(TYPE, N, REST, ...)                                                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE                     \
               " {" FLASHRT_NAMES_##N "}, " REST ";" : FLASHRT_SUM_##N : __VA_ARGS__)
#define FLASHRT_WGMMA(...)                                                                         \
  if constexpr (E == Element::f16) {                                                               \
    FLASHRT_WGMMA_OF("f16", __VA_ARGS__);                                                          \
  } else {                                                                                         \
    static_assert(E == Element::bf16);                                                             \
    FLASHRT_WGMMA_OF("bf16", __VA_ARGS__);                                                         \
  }
// clang-format on

/// Starts sum = A . transpose(B), or += if `kAdds`, for a warpgroup. A is 64 x 16 and B is
/// kWidth x 16. A lane holds `upper` and `lower`, as two rows of a Fragment.
template <Element E, int kWidth, bool kAdds>
FLASHRT_DEVICE void startMultiplyTransposed(float *upper, float *lower, uint64_t a, uint64_t b) {
  static_assert(kWidth == 64 || kWidth == 128);
  if constexpr (kWidth == 64) {
    FLASHRT_WGMMA(64, "%32, %33, %34, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int{kAdds}))
  } else {
    FLASHRT_WGMMA(128, "%64, %65, %66, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int{kAdds}))
  }
}

/// Starts sum += A . B, where each warp holds 16 rows of A, and B is 16 x kWidth.
template <Element E, int kWidth>
FLASHRT_DEVICE void startMultiplyAdd(float *upper, float *lower, const Matrices &a, uint64_t b) {
  static_assert(kWidth == 64 || kWidth == 128);
  const auto [a0, a1, a2, a3] = a.at;
  if constexpr (kWidth == 64) {
    FLASHRT_WGMMA(64, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", "r"(a0), "r"(a1), "r"(a2), "r"(a3),
                  "l"(b))
  } else {
    FLASHRT_WGMMA(128, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", "r"(a0), "r"(a1), "r"(a2), "r"(a3),
                  "l"(b))
  }
}

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_HOPPERINSTRUCTIONS_CUH
