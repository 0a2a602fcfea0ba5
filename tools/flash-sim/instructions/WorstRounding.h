// The arithmetic of --worst-rounding: what a card may do that f32 on the host does not.
#pragma once

#include "machine/Simd.h"

#include <cmath>

namespace flashsim {

/// Adds eight exact products to an accumulator as a tensor core does. Every term is cut off, toward
/// zero, one place below the last of the largest. They are then summed exactly, and the sum is cut
/// to f32, again toward zero.
[[gnu::always_inline]] inline simd::Floats truncatedSum(const simd::Floats (&terms)[9]) {
  using Integers = int32_t __attribute__((vector_size(sizeof(simd::Floats))));
  constexpr int32_t kExponent = 0x7f800000, kOne = 127 << 23, kPlaces = 24 << 23;
  Integers top = Integers{} + (kPlaces + (1 << 23)); // So that `unit` is a normal number.
  simd::Floats rounded = {};
  for (const simd::Floats &term : terms) {
    const Integers exponent = (Integers)term & kExponent;
    top = exponent > top ? exponent : top;
    rounded += term;
  }
  const Integers finite = top != kExponent;
  const auto unit = (simd::Floats)(top - kPlaces);
  const auto perUnit = (simd::Floats)(2 * kOne - (Integers)unit);

  Integers units = {};
  for (const simd::Floats &term : terms)
    units += __builtin_convertvector((simd::Floats)((Integers)(term * perUnit) & finite), Integers);
  const simd::Floats nearest = __builtin_convertvector(units, simd::Floats);
  const Integers back = __builtin_convertvector(nearest, Integers);
  const Integers roundedAway = units < 0 ? back < units : back > units; // -1 where it was.
  const simd::Floats sum = (simd::Floats)((Integers)nearest + roundedAway) * unit;
  return (simd::Floats)(finite ? (Integers)sum : (Integers)rounded);
}

/// Moves the correctly rounded `result` of `operand` by `places` units in the last place: up or
/// down, by the parity of the operand's bits. Results that the ISA gives exactly stay.
inline float displaced(float result, float operand, int places) {
  if (!std::isnormal(result) || !std::isnormal(operand))
    return result;
  const bool up = std::popcount(std::bit_cast<uint32_t>(operand)) % 2 == 1;
  const auto moved = std::bit_cast<float>(std::bit_cast<int32_t>(result) + (up ? places : -places));
  return std::isnormal(moved) ? moved : result;
}

} // namespace flashsim
