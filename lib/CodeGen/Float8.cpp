// The format is a sign, four bits of exponent with a bias of 7, and three of fraction. A size of
// all ones is NaN, and there is no infinity.
#include "Float8.h"

#include "flash/Dialect/Emitter.h"

#include <bit>

namespace mlir::flash {
namespace {

constexpr int32_t kRebias = (127 - 7) << 23, kDroppedBits = 20, kNan = 0x7f, kSign = 0x80;

class BitEmitter : public Emitter {
public:
  using Emitter::Emitter;

  Value word(int32_t value) { return arith::ConstantIntOp::create(*this, value, 32); }
  Value as(Type type, Value value) { return arith::BitcastOp::create(*this, type, value); }
  Value keep(Value bits, int32_t mask) { return arith::AndIOp::create(*this, bits, word(mask)); }
  Value up(Value bits, int32_t by) { return arith::ShLIOp::create(*this, bits, word(by)); }
  Value down(Value bits, int32_t by) { return arith::ShRUIOp::create(*this, bits, word(by)); }
};

LogicalResult widen(arith::ExtFOp op, PatternRewriter &rewriter) {
  if (!isa<Float8E4M3FNType>(op.getIn().getType()))
    return rewriter.notifyMatchFailure(op, "not from f8E4M3FN");
  BitEmitter emit(rewriter, op);
  const Type i32 = emit.getI32Type(), f32 = emit.getF32Type();
  const Value bits = emit.convert(emit.as(emit.getI8Type(), op.getIn()), i32);
  const Value size = emit.keep(bits, kNan);
  const Value normal = emit.as(f32, emit.add(emit.up(size, kDroppedBits), emit.word(kRebias)));
  const Value small = emit.mul(emit.toF32(size), emit.f32(0x1p-9F));
  Value value = emit.select(emit.less(size, emit.word(8)), small, normal);
  value = emit.select(emit.equal(size, emit.word(kNan)), emit.nan(), value);
  value = emit.as(f32, emit.either(emit.as(i32, value), emit.up(emit.keep(bits, kSign), 24)));
  rewriter.replaceOp(op, emit.convert(value, op.getType()));
  return success();
}

/// Rounds to nearest even. What overflows is NaN, as in APFloat and PyTorch.
LogicalResult narrow(arith::TruncFOp op, PatternRewriter &rewriter) {
  if (!isa<Float8E4M3FNType>(op.getType()) || !op.getIn().getType().isF32() || op.getRoundingmode())
    return rewriter.notifyMatchFailure(op, "not from f32 to the nearest f8E4M3FN");
  BitEmitter emit(rewriter, op);
  const Type i32 = emit.getI32Type();
  const Value bits = emit.as(i32, op.getIn()), size = emit.keep(bits, INT32_MAX);
  const Value half = emit.add(emit.word((1 << (kDroppedBits - 1)) - 1 - kRebias),
                              emit.keep(emit.down(size, kDroppedBits), 1));
  const Value normal = emit.min(emit.down(emit.add(size, half), kDroppedBits), emit.word(kNan));
  // Floats near 2^14 are 2^-9 apart, as the subnormals are.
  const Value lifted = emit.add(emit.as(emit.getF32Type(), size), emit.f32(0x1p14F));
  const Value isSmall = emit.less(size, emit.word(std::bit_cast<int32_t>(0x1p-6F)));
  const Value code = emit.either(emit.select(isSmall, emit.as(i32, lifted), normal),
                                 emit.keep(emit.down(bits, 24), kSign));
  rewriter.replaceOp(op, emit.as(op.getType(), emit.convert(code, emit.getI8Type())));
  return success();
}

} // namespace

void populateFloat8Expansions(RewritePatternSet &patterns) {
  patterns.add(widen);
  patterns.add(narrow);
}

} // namespace mlir::flash
