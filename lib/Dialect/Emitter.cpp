#include "flash/Dialect/Emitter.h"

#include "flash/Dialect/Marks.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

#include <limits>

using namespace mlir;
using namespace mlir::flash;

Access Access::identity(Value tensor) {
  const int rank = cast<ShapedType>(tensor.getType()).getRank();
  return {tensor, llvm::to_vector<4>(llvm::seq(rank))};
}

Emitter::Emitter(const OpBuilder &builder, Operation *op)
    : ImplicitLocOpBuilder(op->getLoc(), builder), op(op) {
  setInsertionPoint(op);
}

void Emitter::loadDialects(MLIRContext *context) {
  context->loadDialect<arith::ArithDialect, cf::ControlFlowDialect, linalg::LinalgDialect,
                       math::MathDialect, memref::MemRefDialect, scf::SCFDialect,
                       tensor::TensorDialect>();
}

//===----------------------------------------------------------------------===//
// Scalars
//===----------------------------------------------------------------------===//

Value Emitter::index(int64_t value) { return arith::ConstantIndexOp::create(*this, value); }

Value Emitter::index(OpFoldResult value) {
  return getValueOrCreateConstantIndexOp(*this, getLoc(), value);
}

Value Emitter::f32(float value) { return arith::ConstantOp::create(*this, getF32FloatAttr(value)); }
Value Emitter::minusInfinity() { return f32(-std::numeric_limits<float>::infinity()); }
Value Emitter::nan() { return f32(std::numeric_limits<float>::quiet_NaN()); }
Value Emitter::zero(Type type) { return arith::ConstantOp::create(*this, getZeroAttr(type)); }

Value Emitter::convert(Value value, Type type) {
  if (type.isIndex() && isa<IntegerType>(value.getType()))
    return createOrFold<arith::IndexCastOp>(getLoc(), type, value);
  if (value.getType().isIndex() && isa<FloatType>(type))
    value = convert(value, getI64Type());
  return convertScalarToDtype(*this, getLoc(), value, type, /*isUnsignedCast=*/false);
}

template <typename FloatOp, typename IntegerOp>
static Value binary(Emitter &emit, Value a, Value b) {
  if (isa<FloatType>(a.getType()))
    return emit.createOrFold<FloatOp>(emit.getLoc(), a, b);
  return emit.createOrFold<IntegerOp>(emit.getLoc(), a, b);
}

Value Emitter::add(Value a, Value b) { return binary<arith::AddFOp, arith::AddIOp>(*this, a, b); }
Value Emitter::sub(Value a, Value b) { return binary<arith::SubFOp, arith::SubIOp>(*this, a, b); }
Value Emitter::mul(Value a, Value b) { return binary<arith::MulFOp, arith::MulIOp>(*this, a, b); }
Value Emitter::div(Value a, Value b) { return binary<arith::DivFOp, arith::DivSIOp>(*this, a, b); }
Value Emitter::rem(Value a, Value b) { return binary<arith::RemFOp, arith::RemSIOp>(*this, a, b); }
Value Emitter::min(Value a, Value b) {
  return binary<arith::MinimumFOp, arith::MinSIOp>(*this, a, b);
}
Value Emitter::max(Value a, Value b) {
  return binary<arith::MaximumFOp, arith::MaxSIOp>(*this, a, b);
}

static Value compare(Emitter &emit, arith::CmpFPredicate floats, arith::CmpIPredicate integers,
                     Value a, Value b) {
  if (isa<FloatType>(a.getType()))
    return emit.createOrFold<arith::CmpFOp>(emit.getLoc(), floats, a, b);
  return emit.createOrFold<arith::CmpIOp>(emit.getLoc(), integers, a, b);
}

Value Emitter::equal(Value a, Value b) {
  return compare(*this, arith::CmpFPredicate::OEQ, arith::CmpIPredicate::eq, a, b);
}

Value Emitter::less(Value a, Value b) {
  return compare(*this, arith::CmpFPredicate::OLT, arith::CmpIPredicate::slt, a, b);
}

Value Emitter::atMost(Value a, Value b) {
  return compare(*this, arith::CmpFPredicate::OLE, arith::CmpIPredicate::sle, a, b);
}

Value Emitter::within(Value value, Value end) {
  return createOrFold<arith::CmpIOp>(getLoc(), arith::CmpIPredicate::ult, value, end);
}

Value Emitter::isNan(Value value) {
  return createOrFold<arith::CmpFOp>(getLoc(), arith::CmpFPredicate::UNO, value, value);
}

Value Emitter::isFinite(Value value) {
  return less(math::AbsFOp::create(*this, toF32(value)),
              f32(std::numeric_limits<float>::infinity()));
}

Value Emitter::negate(Value condition) { return equal(condition, zero(getI1Type())); }
Value Emitter::either(Value a, Value b) { return createOrFold<arith::OrIOp>(getLoc(), a, b); }

Value Emitter::all(ArrayRef<Value> conditions) {
  if (conditions.empty())
    return arith::ConstantOp::create(*this, getBoolAttr(true));
  Value result = conditions.front();
  for (Value condition : conditions.drop_front())
    result = createOrFold<arith::AndIOp>(getLoc(), result, condition);
  return result;
}

Value Emitter::select(Value condition, Value a, Value b) {
  return createOrFold<arith::SelectOp>(getLoc(), condition, a, b);
}

Value Emitter::weigh(Value score, Value peak) {
  const Value weight = math::ExpOp::create(*this, sub(score, peak));
  return select(equal(score, minusInfinity()), f32(0), weight);
}

//===----------------------------------------------------------------------===//
// Arrays
//===----------------------------------------------------------------------===//

Value Emitter::dim(Value array, int64_t dim) {
  return index(linalg::createFoldedDimOp(*this, getLoc(), array, dim));
}

Value Emitter::load(Value array, ValueRange indices) {
  if (isa<MemRefType>(array.getType()))
    return memref::LoadOp::create(*this, array, indices);
  return tensor::ExtractOp::create(*this, array, indices);
}

Value Emitter::empty(ArrayRef<OpFoldResult> sizes, Type element) {
  return tensor::EmptyOp::create(*this, sizes, element);
}

Value Emitter::filled(ArrayRef<OpFoldResult> sizes, Value scalar) {
  return linalg::FillOp::create(*this, scalar, empty(sizes, scalar.getType())).getResult(0);
}

Value Emitter::emptyLike(OpResult result) {
  const FailureOr<SmallVector<OpFoldResult>> sizes =
      reifyShapeOfResult(*this, result.getOwner(), result.getResultNumber());
  assert(succeeded(sizes) && "flash ops know their shapes");
  return empty(*sizes, cast<ShapedType>(result.getType()).getElementType());
}

Value Emitter::zerosLike(Value tensor, Type element) {
  return filled(tensor::getMixedSizes(*this, getLoc(), tensor), zero(element));
}

Value Emitter::convertAll(Value tensor, Type element) {
  if (getElementTypeOrSelf(tensor) == element)
    return tensor;
  const Value converted = empty(tensor::getMixedSizes(*this, getLoc(), tensor), element);
  return generic({Access::identity(tensor)}, Access::identity(converted),
                 [&](ValueRange in) { return convert(in[0], element); });
}

Value Emitter::sumRuns(Value tensor, int64_t axis, Value times, ArrayRef<OpFoldResult> sizes) {
  const Type element = getElementTypeOrSelf(tensor);
  const Type wide = element.getIntOrFloatBitWidth() < 32 ? getF32Type() : element;
  const Access sums = Access::identity(empty(sizes, element));
  return generic({}, sums, [&](ValueRange) {
    auto indices = llvm::map_to_vector(sums.loops, [&](int loop) { return loopIndex(loop); });
    const Value first = mul(indices[axis], times);
    const Carried sum = fold(times, zero(wide), [&](Value n, ValueRange before) {
      indices[axis] = add(first, n);
      return Carried{add(before[0], convert(load(tensor, indices), wide))};
    });
    return convert(sum[0], element);
  });
}

Value Emitter::generic(ArrayRef<Access> inputs, const Access &output,
                       function_ref<Value(ValueRange)> body) {
  SmallVector<Access> accesses(inputs);
  accesses.push_back(output);
  int loopCount = 0;
  for (const Access &access : accesses)
    for (int loop : access.loops)
      loopCount = std::max(loopCount, loop + 1);

  auto toExpr = [&](int loop) {
    return loop == Access::kBroadcast ? getAffineConstantExpr(0) : getAffineDimExpr(loop);
  };
  SmallVector<AffineMap> maps;
  for (const Access &access : accesses)
    maps.push_back(
        AffineMap::get(loopCount, 0, llvm::map_to_vector(access.loops, toExpr), getContext()));
  SmallVector<utils::IteratorType> iterators(loopCount, utils::IteratorType::reduction);
  for (int loop : output.loops)
    if (loop != Access::kBroadcast)
      iterators[loop] = utils::IteratorType::parallel;

  const auto tensors = llvm::map_to_vector(inputs, [](const Access &in) { return in.tensor; });
  auto buildBody = [&](OpBuilder &, Location, ValueRange elements) {
    linalg::YieldOp::create(*this, body(elements));
  };
  return linalg::GenericOp::create(*this, output.tensor.getType(), tensors, output.tensor, maps,
                                   iterators, buildBody)
      .getResult(0);
}

Value Emitter::loopIndex(int loop) { return linalg::IndexOp::create(*this, loop); }

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

Value Emitter::ifElse(Value condition, function_ref<Value()> then, Value otherwise) {
  return scf::IfOp::create(
             *this, condition, [&](OpBuilder &, Location) { scf::YieldOp::create(*this, then()); },
             [&](OpBuilder &, Location) { scf::YieldOp::create(*this, otherwise); })
      .getResult(0);
}

Emitter::Carried Emitter::fold(Value count, ValueRange initial,
                               function_ref<Carried(Value, ValueRange)> body) {
  const Value first = index(0), step = index(1);
  auto buildBody = [&](OpBuilder &, Location, Value counter, ValueRange carried) {
    scf::YieldOp::create(*this, body(counter, carried));
  };
  return Carried(scf::ForOp::create(*this, first, count, step, initial, buildBody).getResults());
}

void Emitter::forEach(Value count, function_ref<void(Value)> body) {
  fold(count, {}, [&](Value counter, ValueRange) {
    body(counter);
    return Carried();
  });
}

void Emitter::forEachSequence(Value batch, function_ref<void(Value)> body) {
  forEach(batch, body);
  std::prev(getInsertionPoint())->setAttr(kSequenceLoopAttrName, getUnitAttr());
}

std::string Emitter::describe(const Twine &fault) const {
  std::string text = op->getName().getStringRef().str();
  if (auto place = op->getLoc()->findInstanceOf<FileLineColLoc>())
    text += (" at " + place.getFilename().getValue() + ":" + Twine(place.getLine())).str();
  return (text + ": " + fault).str();
}

void Emitter::require(Value condition, const Twine &otherwise) {
  if (!matchPattern(condition, m_One()))
    cf::AssertOp::create(*this, condition, describe(otherwise));
}
