#include "VectorLog.h"

#include <bit>
#include <numbers>

using namespace mlir;
using namespace mlir::flash;

// With x = m 2^e and m between sqrt(1/2) and sqrt(2), t = (m - 1) / (m + 1) is at most 0.172, and
//
//   log x = e log 2 + 2 (t + t^3 / 3 + ... + t^9 / 9)
//
// leaves out 2e-9 of the series.
Value flash::emitLog(Emitter &emit, Value x) {
  const auto integer = [&](int32_t n) -> Value {
    return arith::ConstantIntOp::create(emit, n, 32);
  };
  const Value one = emit.f32(1), isSubnormal = emit.less(x, emit.f32(0x1p-126F));
  const Value normal = emit.select(isSubnormal, emit.mul(x, emit.f32(0x1p24F)), x);
  const Value bits = arith::BitcastOp::create(emit, emit.getI32Type(), normal);
  const Value lowest = integer(std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2));
  const Value e = arith::ShRSIOp::create(emit, emit.sub(bits, lowest), integer(23));
  const Value m = arith::BitcastOp::create(
      emit, emit.getF32Type(), emit.sub(bits, arith::ShLIOp::create(emit, e, integer(23))));

  const Value t = emit.div(emit.sub(m, one), emit.add(m, one)), square = emit.mul(t, t);
  Value series = emit.f32(2.0F / 9);
  for (float coefficient : {2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F})
    series = emit.add(emit.mul(series, square), emit.f32(coefficient));
  const Value exponent = emit.toF32(emit.select(isSubnormal, emit.sub(e, integer(24)), e));
  const Value log =
      emit.add(emit.mul(exponent, emit.f32(std::numbers::ln2_v<float>)), emit.mul(t, series));

  const Value zero = emit.f32(0);
  const Value ifPositive = emit.select(emit.isFinite(x), log, x);
  return emit.select(emit.less(zero, x), ifPositive,
                     emit.select(emit.equal(x, zero), emit.minusInfinity(), emit.nan()));
}

// The factor x / (u - 1) undoes the rounding of u = 1 + x.
Value flash::emitLog1p(Emitter &emit, Value x) {
  const Value one = emit.f32(1), u = emit.add(one, x), log = emitLog(emit, u);
  const Value corrected = emit.mul(log, emit.div(x, emit.sub(u, one)));
  return emit.select(emit.equal(u, one), x, emit.select(emit.isFinite(x), corrected, log));
}
