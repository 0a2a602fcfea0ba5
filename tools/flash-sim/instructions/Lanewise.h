// Turns a function of one lane's values into the handler of an instruction for a whole warp.
//
//   d.emit(lanewise([](float a, float b) { return a + b; }), {sum}, {x, y});
#pragma once

#include "instructions/Decoder.h"
#include "machine/Warp.h"

#include <type_traits>

namespace flashsim {

/// A predicate's value.
inline uint32_t truth(bool value) { return -uint32_t(value); }

template <class T>
[[gnu::always_inline]] inline T laneValue(const uint32_t *planes, int lane) {
  if constexpr (sizeof(T) == 8)
    return std::bit_cast<T>(planes[lane] | uint64_t(planes[kLanes + lane]) << 32);
  else if constexpr (sizeof(T) == 4)
    return std::bit_cast<T>(planes[lane]);
  else
    return T(planes[lane]);
}

template <class T>
[[gnu::always_inline]] inline void setLaneValue(uint32_t *planes, int lane, T value) {
  if constexpr (sizeof(T) == 8) {
    planes[lane] = std::bit_cast<uint64_t>(value);
    planes[kLanes + lane] = std::bit_cast<uint64_t>(value) >> 32;
  } else if constexpr (sizeof(T) == 4) {
    planes[lane] = std::bit_cast<uint32_t>(value);
  } else {
    planes[lane] = std::make_unsigned_t<T>(value);
  }
}

template <class Function, class Signature = decltype(&Function::operator())>
struct Lanewise;

template <class Function, class Result, class... Sources>
struct Lanewise<Function, Result (Function::*)(Sources...) const> {
  /// Every lane is computed, active or not, so that the loop vectorises.
  [[gnu::flatten]] static void run(Warp &warp, const Instruction &in, LaneMask mask) {
    constexpr int kPlanes = sizeof(Result) == 8 ? 2 : 1;
    alignas(Plane) uint32_t result[kPlanes * kLanes];
    [&]<size_t... I>(std::index_sequence<I...>) {
      const uint32_t *const sources[] = {warp.lanes(in.operands[I + 1])...};
      for (int lane = 0; lane < kLanes; ++lane)
        setLaneValue<Result>(result, lane, Function{}(laneValue<Sources>(sources[I], lane)...));
    }(std::index_sequence_for<Sources...>{});
    for (int plane = 0; plane < kPlanes; ++plane)
      warp.write(in.operands[0] + plane, result + plane * kLanes, mask);
  }
};

template <class Function>
Handler lanewise(Function) {
  return Lanewise<Function>::run;
}

/// Calls `choose` with a value of the unsigned type that is as wide as `type`.
template <class Choose>
Handler byWidth(Type type, Choose choose) {
  return type.bits == 64 ? choose(uint64_t{0}) : choose(uint32_t{0});
}

/// Calls `choose` with a value of the C++ integer type that matches `type`.
template <class Choose>
Handler byIntegerType(Type type, Choose choose) {
  const bool isSigned = type.kind == Type::Signed;
  if (type.bits == 64)
    return isSigned ? choose(int64_t{0}) : choose(uint64_t{0});
  if (type.bits == 32)
    return isSigned ? choose(int32_t{0}) : choose(uint32_t{0});
  return isSigned ? choose(int16_t{0}) : choose(uint16_t{0});
}

/// Emits `d = handler(a, b, ...)` with the statement's own operands, `sources` of them of `type`.
inline void emitPlain(Decoder &d, Handler handler, Type type, size_t sources) {
  if (d.operandCount() != sources + 1)
    Decoder::reject({"it takes ", sources + 1, " operands"});
  Decoder::Regs regs;
  for (size_t i = 1; i <= sources; ++i)
    regs.push_back(d.source(i, type));
  d.emit(handler, {d.result(0, type)}, regs);
}

enum Rounding : int { Nearest, TowardZero, Down, Up };

/// `.rn`, `.rz`, `.rm` or `.rp`; the default is to nearest.
inline Rounding takeRounding(Decoder &d) {
  return Rounding(std::max(d.takeOneOf({"rn", "rz", "rm", "rp"}), 0));
}

/// As Decoder::emit, with the processor rounding in the given direction.
void emitRounded(Decoder &d, Handler handler, Rounding rounding, Reg result,
                 const Decoder::Regs &sources);

} // namespace flashsim
