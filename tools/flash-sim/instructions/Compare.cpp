// setp, set and testp.

#include "instructions/Lanewise.h"

#include <cmath>

namespace flashsim {
namespace {

// A comparison is the set of relations for which it holds.
enum Relation : uint32_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

template <class T>
Handler compare(T) {
  return lanewise([](T a, T b, uint32_t wanted) {
    const uint32_t relation = a < b ? Less : a == b ? Equal : a > b ? Greater : Unordered;
    return truth(relation & wanted);
  });
}

uint32_t takeComparison(Decoder &d) {
  // Each stands at the index of its set of relations, less one.
  const int index = d.takeOneOf(
      {"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  constexpr uint32_t kUnsigned[] = {Less, Less | Equal, Greater, Greater | Equal};
  return index >= 0 ? index + 1 : kUnsigned[d.expectOneOf({"lo", "ls", "hi", "hs"})];
}

struct Comparer {
  Comparer(Decoder &d, Type type)
      : d(d), type(type), wanted(takeComparison(d)), flush(!type.isHalf() && d.take("ftz")),
        logic(d.takeOneOf({"and", "or", "xor"})) {}

  /// Compares one element of the two sources, and combines that with the third if there is one.
  void emit(Reg result, int element, bool inverted) {
    const auto side = [&](size_t index) {
      const Reg reg = d.source(index, type);
      return type.isHalf() ? emitWidenHalf(d, reg, type, element)
                           : emitClamps(d, reg, flush, false, false);
    };
    const Handler handler = type == kF64 ? compare(0.0)
                            : type.isFloat()
                                ? compare(0.0f)
                                : byIntegerType(type, [](auto t) { return compare(t); });
    const Reg raw = logic < 0 ? result : d.temporary();
    d.emit(handler, {raw}, {side(1), side(2), d.constant(inverted ? ~wanted : wanted)});
    const Handler combine[] = {lanewise([](uint32_t a, uint32_t b) { return a & b; }),
                               lanewise([](uint32_t a, uint32_t b) { return a | b; }),
                               lanewise([](uint32_t a, uint32_t b) { return a ^ b; })};
    if (logic >= 0)
      d.emit(combine[logic], {result}, {raw, d.source(3, kPredicate)});
  }

  Reg compute(int element, bool inverted) {
    const Reg result = d.temporary();
    emit(result, element, inverted);
    return result;
  }

  Decoder &d;
  Type type;
  uint32_t wanted;
  bool flush;
  int logic;
};

void setPredicate(Decoder &d) {
  Comparer comparer(d, d.takeType());
  const auto [first, second] = d.resultPair(0, kPredicate);
  if (d.operand(0).kind != Operand::Pair) {
    comparer.emit(first, 0, false);
    return;
  }
  const Reg other = comparer.compute(comparer.type.pair, !comparer.type.pair);
  comparer.emit(first, 0, false);
  emitMove(d, second, other, false);
}

void set(Decoder &d) {
  const Type to = d.takeType();
  Comparer comparer(d, d.takeType());
  const uint32_t halfOne = to.kind == Type::BFloat ? 0x3f80 : 0x3c00;
  const uint32_t one = to.isHalf() ? halfOne * 0x10001 : to == kF32 ? 0x3f800000 : ~0u;
  const Reg low = comparer.compute(0, false);
  const Reg high = comparer.type.pair ? comparer.compute(1, false) : low;
  d.emit(lanewise([](uint32_t a, uint32_t b, uint32_t value) {
           return ((a & 0xffff) | b << 16) & value;
         }),
         {d.result(0)}, {low, high, d.constant(one)});
}

template <class T>
Handler classify() {
  return lanewise([](T a, uint32_t wanted) {
    // Zero counts as normal.
    return truth(wanted & (std::isnan(a)                        ? 1
                           : std::isinf(a)                      ? 2
                           : std::fpclassify(a) == FP_SUBNORMAL ? 4
                                                                : 8));
  });
}

void testProperty(Decoder &d) {
  constexpr uint32_t kClasses[] = {1, 2, 4, 8, 4 | 8, 2 | 4 | 8};
  const int property =
      d.expectOneOf({"notanumber", "infinite", "subnormal", "normal", "finite", "number"});
  const Type type = d.takeType();
  d.emit(type == kF64 ? classify<double>() : classify<float>(), {d.result(0)},
         {d.source(1, type), d.constant(kClasses[property])});
}

} // namespace

bool decodeCompare(Decoder &d) {
  if (d.opcode() == "setp")
    setPredicate(d);
  else if (d.opcode() == "set")
    set(d);
  else if (d.opcode() == "testp")
    testProperty(d);
  else
    return false;
  return true;
}

} // namespace flashsim
