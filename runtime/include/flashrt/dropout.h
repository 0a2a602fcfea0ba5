// Which probabilities dropout keeps. Kernels on every device and the compiler's decomposition all
// follow this rule, which docs/training.md states in words. It needs no library.
#ifndef FLASHRT_DROPOUT_H
#define FLASHRT_DROPOUT_H

#include <stdint.h>

#ifdef __CUDACC__
#define FLASHRT_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define FLASHRT_HOST_DEVICE inline
#endif

namespace flashrt {

/// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
namespace philox {

constexpr int rounds = 10;
constexpr uint32_t multiplier0 = 0xD2511F53, multiplier1 = 0xCD9E8D57;
constexpr uint32_t keyStep0 = 0x9E3779B9, keyStep1 = 0xBB67AE85;

struct Key {
  uint32_t k0, k1;
};

/// A counter, or the 128 random bits that it gives.
struct Block {
  uint32_t words[4];
};

FLASHRT_HOST_DEVICE Block generate(Block block, Key key) {
  for (int round = 0; round < rounds; ++round) {
    const uint64_t p0 = uint64_t{multiplier0} * block.words[0];
    const uint64_t p1 = uint64_t{multiplier1} * block.words[2];
    block = {{uint32_t(p1 >> 32) ^ block.words[1] ^ key.k0, uint32_t(p1),
              uint32_t(p0 >> 32) ^ block.words[3] ^ key.k1, uint32_t(p0)}};
    key = {key.k0 + keyStep0, key.k1 + keyStep1};
  }
  return block;
}

} // namespace philox

/// The draws of one call. Each element has 16 bits, and one block serves the eight elements that
/// differ only in bit 3 of i and bits 0 and 3 of j: those that one lane holds of a 16 by 16 tile
/// on the tensor cores.
struct Dropout {
  static constexpr uint32_t sharedQueryBits = 8, sharedKeyBits = 9;

  philox::Key key;
  uint32_t threshold; // Draws below it are dropped.
  float keptScale;

  static FLASHRT_HOST_DEVICE uint32_t thresholdFor(float probability) {
    return uint32_t(probability * 65536);
  }

  /// Seed and offset are hashed into the key, which leaves the whole counter to the indices.
  static FLASHRT_HOST_DEVICE Dropout make(float probability, uint64_t seed, uint64_t offset) {
    const philox::Block hash = philox::generate({{uint32_t(offset), uint32_t(offset >> 32), 0, 0}},
                                                {uint32_t(seed), uint32_t(seed >> 32)});
    return {{hash.words[0], hash.words[1]}, thresholdFor(probability), 1 / (1 - probability)};
  }

  /// The block that holds an element's draw. `head` is first_head + h.
  FLASHRT_HOST_DEVICE philox::Block blockOf(uint32_t b, uint32_t head, uint32_t i,
                                            uint32_t j) const {
    return philox::generate({{j & ~sharedKeyBits, i & ~sharedQueryBits, head, b}}, key);
  }

  /// Reads only the shared bits of `i` and `j`, so constants serve for them.
  FLASHRT_HOST_DEVICE bool keeps(const philox::Block &block, uint32_t i, uint32_t j) const {
    const uint32_t word = block.words[(i >> 2 & 2) | (j >> 3 & 1)];
    return (word >> (j & 1) * 16 & 0xffff) >= threshold;
  }

  FLASHRT_HOST_DEVICE bool keeps(uint32_t b, uint32_t head, uint32_t i, uint32_t j) const {
    return keeps(blockOf(b, head, i, j), i, j);
  }
};

} // namespace flashrt

#endif // FLASHRT_DROPOUT_H
