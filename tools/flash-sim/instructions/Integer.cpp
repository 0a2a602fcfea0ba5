// Integer arithmetic and bit manipulation. A 16-bit register's upper bits are never read, so
// operations whose low bits do not depend on high ones share the 32-bit handler.

#include "instructions/Lanewise.h"

namespace flashsim {
namespace {

template <class T>
constexpr uint32_t kBits = 8 * sizeof(T);

Handler add(Type type) {
  return byWidth(type, []<class T>(T) { return lanewise([](T a, T b) -> T { return a + b; }); });
}

Handler multiplyHigh(Type type) {
  return byIntegerType(type, []<class T>(T) {
    using Long = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
    using Huge = std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>;
    using Product = std::conditional_t<sizeof(T) == 8, Huge, Long>;
    return lanewise([](T a, T b) { return T(Product(a) * Product(b) >> kBits<T>); });
  });
}

Handler multiplyWide(Type type) {
  if (type.bits == 64)
    Decoder::reject({".wide needs 16-bit or 32-bit operands"});
  const bool isSigned = type.kind == Type::Signed;
  if (type.bits == 32)
    return isSigned ? lanewise([](int32_t a, int32_t b) { return int64_t(a) * b; })
                    : lanewise([](uint32_t a, uint32_t b) { return uint64_t(a) * b; });
  return isSigned ? lanewise([](int16_t a, int16_t b) { return int32_t(a) * b; })
                  : lanewise([](uint16_t a, uint16_t b) { return uint32_t(a) * b; });
}

void multiply(Decoder &d, Type type, bool adds) {
  enum { Low, High, Wide };
  const int part = d.expectOneOf({"lo", "hi", "wide"});
  const Type resultType{type.kind, uint8_t(part == Wide ? 2 * type.bits : type.bits)};
  const Handler product =
      part == Wide ? multiplyWide(type)
      : part == High
          ? multiplyHigh(type)
          : byWidth(type, []<class T>(T) { return lanewise([](T a, T b) -> T { return a * b; }); });
  const Decoder::Regs factors = {d.source(1, type), d.source(2, type)};
  const Reg result = d.result(0, resultType);
  if (adds)
    d.emit(add(resultType), {result},
           {d.compute(product, factors, resultType.bits == 64), d.source(3, resultType)});
  else
    d.emit(product, {result}, factors);
}

/// Division by zero gives an unspecified value on the card, and must not trap here.
template <class T>
T quotient(T a, T b) {
  if (b == 0)
    return T(-1);
  if (std::is_signed_v<T> && b == T(-1))
    return T(0 - uint64_t(a));
  if constexpr (sizeof(T) < 8) // Exact, and unlike integer division it vectorises.
    return T(double(a) / double(b));
  return a / b;
}

template <class T>
T extractField(T value, uint32_t start, uint32_t length) {
  using Bits = std::make_unsigned_t<T>;
  start &= 0xff;
  length &= 0xff;
  if (length == 0)
    return 0;
  // Move the field's top bit to the top, then shift down, which extends as the type demands.
  const uint32_t top = std::min(start + length, kBits<T>);
  if (start >= kBits<T>)
    return std::is_signed_v<T> ? value >> (kBits<T> - 1) : 0;
  return T(Bits(value) << (kBits<T> - top)) >> (kBits<T> - top + start);
}

template <class T>
T insertField(T field, T into, uint32_t start, uint32_t length) {
  start &= 0xff;
  length &= 0xff;
  if (start >= kBits<T>)
    return into;
  const T mask = (length >= kBits<T> ? ~T() : (T(1) << length) - 1) << start;
  return (into & ~mask) | (field << start & mask);
}

uint32_t permuteBytes(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const uint32_t byte = (selectors & 4 ? b : a) >> 8 * (selectors & 3) & 0xff;
    result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

uint32_t lookUpBits(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row)
    result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

template <class T>
T reverseBits(T value) {
  T result = 0;
  for (uint32_t i = 0; i < kBits<T>; ++i, value >>= 1)
    result = result << 1 | (value & 1);
  return result;
}

void funnelShift(Decoder &d) {
  const bool left = d.expectOneOf({"r", "l"});
  const Handler limit = d.expectOneOf({"wrap", "clamp"})
                            ? lanewise([](uint32_t n) { return std::min(n, 32u); })
                            : lanewise([](uint32_t n) { return n & 31; });
  const Handler shift = left ? lanewise([](uint32_t low, uint32_t high, uint32_t n) {
    return uint32_t((uint64_t(high) << 32 | low) << n >> 32);
  })
                             : lanewise([](uint32_t low, uint32_t high, uint32_t n) {
                                 return uint32_t((uint64_t(high) << 32 | low) >> n);
                               });
  d.emit(shift, {d.result(0)}, {d.source(1), d.source(2), d.compute(limit, {d.source(3)})});
}

void findTopBit(Decoder &d, Type type) {
  Handler find = byIntegerType(type, []<class T>(T) {
    return lanewise([](T a) {
      return uint32_t(std::bit_width(std::make_unsigned_t<T>(std::cmp_less(a, 0) ? ~a : a))) - 1;
    });
  });
  Decoder::Regs sources = {d.source(1, type)};
  if (d.take("shiftamt")) {
    sources = {d.compute(find, sources), d.constant(type.bits - 1)};
    find = lanewise([](uint32_t bit, uint32_t top) { return bit == ~0u ? bit : top - bit; });
  }
  d.emit(find, {d.result(0)}, sources);
}

// Each takes the parameters and body of a lambda, in which T is the operands' type.
#define BY_WIDTH(...) byWidth(type, []<class T>(T) { return lanewise([] __VA_ARGS__); })
#define BY_TYPE(...) byIntegerType(type, []<class T>(T) { return lanewise([] __VA_ARGS__); })

Handler unary(std::string_view op, Type type) {
  if (op == "not")
    return BY_WIDTH((T a) { return ~a; });
  if (op == "neg")
    return BY_WIDTH((T a) { return -a; });
  if (op == "abs")
    return BY_TYPE((T a) { return T(a > 0 ? a : 0 - uint64_t(a)); });
  if (op == "cnot")
    return BY_TYPE((T a) { return T(a == 0); });
  if (op == "brev")
    return BY_WIDTH((T a) { return reverseBits(a); });
  return nullptr;
}

Handler binary(std::string_view op, Type type) {
  if (op == "add")
    return add(type);
  if (op == "sub")
    return BY_WIDTH((T a, T b) { return a - b; });
  if (op == "and")
    return BY_WIDTH((T a, T b) { return a & b; });
  if (op == "or")
    return BY_WIDTH((T a, T b) { return a | b; });
  if (op == "xor")
    return BY_WIDTH((T a, T b) { return a ^ b; });
  if (op == "min")
    return BY_TYPE((T a, T b) { return T(a < b ? a : b); });
  if (op == "max")
    return BY_TYPE((T a, T b) { return T(a > b ? a : b); });
  if (op == "div")
    return BY_TYPE((T a, T b) { return quotient(a, b); });
  if (op == "rem")
    return BY_TYPE((T a, T b) { return T(a - uint64_t(quotient(a, b)) * b); });
  return nullptr;
}

/// add.cc, addc, sub.cc and subc, of which LLVM makes integers of 128 bits.
void withCarry(Decoder &d, bool subtracts, bool reads, bool writes) {
  const Type type = d.takeType();
  const Decoder::Regs sources = {d.source(1, type), d.source(2, type),
                                 reads ? d.carry() : d.constant(0)};
  const Handler value = subtracts ? BY_WIDTH((T a, T b, uint32_t c) { return T(a - b - c); })
                                  : BY_WIDTH((T a, T b, uint32_t c) { return T(a + b + c); });
  const Handler overflows =
      subtracts ? BY_WIDTH((T a, T b, uint32_t c) { return uint32_t(a < b || a - b < c); })
                : BY_WIDTH((T a, T b, uint32_t c) { return uint32_t(T(~a) < b || T(~a - b) < c); });
  const Reg flag = d.compute(overflows, sources);
  d.emit(value, {d.result(0, type)}, sources);
  if (writes)
    emitMove(d, d.carry(), flag, false);
}

/// The instructions whose operands are not all of the one type.
bool decodeMixed(Decoder &d, std::string_view op, Type type) {
  const auto emit = [&](Handler handler, Type result, std::initializer_list<Type> sources) {
    Decoder::Regs regs;
    for (const Type source : sources)
      regs.push_back(d.source(regs.size() + 1, source));
    d.emit(handler, {d.result(0, result)}, regs);
  };
  if (op == "mul" || op == "mad")
    multiply(d, type, op == "mad");
  else if (op == "shl")
    emit(BY_WIDTH((T a, uint32_t n) { return n < kBits<T> ? a << n : 0; }), type, {type, kB32});
  else if (op == "shr") // In two parts, since the amount may be the whole width.
    emit(
        BY_TYPE((T a, uint32_t n) { return T(a >> std::min(n, kBits<T> - 1) >> (n >= kBits<T>)); }),
        type, {type, kB32});
  else if (op == "bfe")
    emit(BY_TYPE((T a, uint32_t at, uint32_t n) { return extractField(a, at, n); }), type,
         {type, kB32, kB32});
  else if (op == "bfi")
    emit(BY_WIDTH((T a, T b, uint32_t at, uint32_t n) { return insertField(a, b, at, n); }), type,
         {type, type, kB32, kB32});
  else if (op == "popc")
    emit(BY_WIDTH((T a) { return std::popcount(a); }), kB32, {type});
  else if (op == "clz")
    emit(BY_WIDTH((T a) { return std::countl_zero(a); }), kB32, {type});
  else if (op == "bfind")
    findTopBit(d, type);
  else if (op == "shf")
    funnelShift(d);
  else if (op == "prmt")
    emitPlain(d, BY_WIDTH((T a, T b, T c) { return permuteBytes(a, b, c); }), type, 3);
  else if (op == "lop3")
    emitPlain(d, BY_WIDTH((T a, T b, T c, T table) { return lookUpBits(a, b, c, table); }), type,
              4);
  else
    return false;
  return true;
}

} // namespace

Reg emitNot(Decoder &d, Reg predicate) { return d.compute(unary("not", kPredicate), {predicate}); }

bool decodeInteger(Decoder &d) {
  const std::string_view op = d.opcode();
  constexpr std::string_view kMixed[] = {"mul",  "mad", "shl",   "shr", "bfe",  "bfi",
                                         "popc", "clz", "bfind", "shf", "prmt", "lop3"};
  const bool readsCarry = op == "addc" || op == "subc";
  const bool writesCarry = (readsCarry || op == "add" || op == "sub") && d.take("cc");
  if (readsCarry || writesCarry) {
    withCarry(d, op.starts_with("sub"), readsCarry, writesCarry);
  } else if (unary(op, kB32)) {
    const Type type = d.takeType();
    emitPlain(d, unary(op, type), type, 1);
  } else if (binary(op, kB32)) {
    const Type type = d.takeType();
    emitPlain(d, binary(op, type), type, 2);
  } else {
    return std::ranges::count(kMixed, op) && decodeMixed(d, op, d.takeType());
  }
  return true;
}

} // namespace flashsim
