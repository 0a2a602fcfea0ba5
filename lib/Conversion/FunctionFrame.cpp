#include "FunctionFrame.h"

#include "VectorLog.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlir::flash;

ContextLayout::ContextLayout(ValueRange captures) {
  for (Value capture : captures) {
    starts.push_back(words);
    words += FirstAxis + 2 * cast<ShapedType>(capture.getType()).getRank();
  }
}

Value flash::emitAddress(Emitter &emit, Value pointer, Type element, Value index) {
  return LLVM::GEPOp::create(emit, pointer.getType(), element, pointer,
                             ValueRange(emit.convert(index, emit.getI64Type())),
                             LLVM::GEPNoWrapFlags::inbounds);
}

/// What the types know is constant, which lets a stride of 1 become a load of whole vectors.
FunctionFrame::FunctionFrame(Emitter &emit, const AttentionCall &call, Value context)
    : layout(call.operands.captures), isSound(emit.all({})), emit(emit), context(context) {
  const auto get = [&](int64_t known, int word) {
    return ShapedType::isStatic(known) ? emit.index(known) : loadWord(word);
  };
  for (auto [number, buffer] : llvm::enumerate(call.operands.captures)) {
    const auto type = cast<MemRefType>(buffer.getType());
    Capture &capture = captures.emplace_back();
    capture.address = loadPointer(layout.starts[number] + ContextLayout::Address);
    for (auto [dim, size, stride] :
         llvm::enumerate(type.getShape(), type.getStridesAndOffset().first)) {
      capture.sizes.push_back(get(size, layout.sizeOf(number, dim)));
      capture.strides.push_back(get(stride, layout.strideOf(number, dim)));
    }
  }
}

Value FunctionFrame::loadWord(int word) {
  const Type i64 = emit.getI64Type();
  return emit.toIndex(
      LLVM::LoadOp::create(emit, i64, emitAddress(emit, context, i64, emit.index(word))));
}

Value FunctionFrame::loadPointer(int word) {
  return LLVM::LoadOp::create(emit, context.getType(),
                              emitAddress(emit, context, emit.getI64Type(), emit.index(word)));
}

Value FunctionFrame::guard(Value isSafe, Value value, int64_t harmless) {
  isSound = emit.all({isSound, isSafe});
  return emit.select(
      isSafe, value,
      arith::ConstantOp::create(emit, emit.getIntegerAttr(value.getType(), harmless)));
}

SmallVector<Value> FunctionFrame::getIndices(ReadOp read, const IRMapping &values) {
  SmallVector<Value> indices, checks;
  for (auto [dim, operand] : llvm::enumerate(read->getOpOperands())) {
    const Value index = values.lookup(operand.get());
    indices.push_back(index);
    if (!trusted.contains(&operand))
      checks.push_back(emit.within(index, getSize(read, dim)));
  }
  const Value isSafe = emit.all(checks);
  for (Value &index : indices)
    index = guard(isSafe, index, /*harmless=*/0);
  return indices;
}

Value FunctionFrame::load(ReadOp read, ValueRange indices) {
  const Capture &capture = captures[read.getCapture()];
  Value offset = emit.index(0);
  for (auto [index, stride] : llvm::zip_equal(indices, capture.strides))
    offset = emit.add(offset, emit.mul(index, stride));
  const Type type = read.getType();
  Type stored = type.isIndex() ? emit.getI64Type() : type;
  if (type.isInteger(1))
    stored = emit.getI8Type();
  const Value element =
      LLVM::LoadOp::create(emit, stored, emitAddress(emit, capture.address, stored, offset));
  return emit.convert(element, type);
}

void FunctionFrame::guardDivision(Operation *division, bool isSigned) {
  const OpBuilder::InsertionGuard restore(emit);
  emit.setInsertionPoint(division);
  const Value dividend = division->getOperand(0), divisor = division->getOperand(1);
  const Type type = divisor.getType();
  const unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  const auto is = [&](Value value, const APInt &number) {
    return emit.equal(value, arith::ConstantOp::create(emit, emit.getIntegerAttr(type, number)));
  };
  Value isBad = is(divisor, APInt::getZero(width));
  if (isSigned)
    isBad = emit.either(isBad, emit.all({is(dividend, APInt::getSignedMinValue(width)),
                                         is(divisor, APInt::getAllOnes(width))}));
  division->setOperand(1, guard(emit.negate(isBad), divisor, /*harmless=*/1));
}

void FunctionFrame::evaluate(ArrayRef<Value> results, IRMapping &values) {
  for (Operation *step : findSteps(results)) {
    if (values.contains(step->getResult(0)))
      continue;
    if (auto read = dyn_cast<ReadOp>(step)) {
      values.map(read.getResult(), load(read, getIndices(read, values)));
      continue;
    }
    if (const Value result = step->getResult(0);
        isa<math::LogOp, math::Log1pOp>(step) && !result.getType().isF64()) {
      const Value x = emit.toF32(values.lookup(step->getOperand(0)));
      const Value log = isa<math::LogOp>(step) ? emitLog(emit, x) : emitLog1p(emit, x);
      values.map(result, emit.convert(log, result.getType()));
      continue;
    }
    Operation *copy = emit.clone(*step, values);
    if (isa<arith::DivSIOp, arith::RemSIOp, arith::FloorDivSIOp, arith::CeilDivSIOp>(copy))
      guardDivision(copy, /*isSigned=*/true);
    if (isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(copy))
      guardDivision(copy, /*isSigned=*/false);
  }
}

/// Several threads may report at once, so the store is atomic.
void FunctionFrame::reportFault() {
  const OpBuilder::InsertionGuard restore(emit);
  emit.setInsertionPointToStart(scf::IfOp::create(emit, emit.negate(isSound)).thenBlock());
  const Type i64 = emit.getI64Type();
  auto store =
      LLVM::StoreOp::create(emit, emit.convert(emit.index(1), i64),
                            emitAddress(emit, context, i64, emit.index(ContextLayout::Fault)));
  store.setAlignment(8);
  store.setOrdering(LLVM::AtomicOrdering::monotonic);
}
