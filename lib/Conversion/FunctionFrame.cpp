#include "FunctionFrame.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlir::flash;

FrameLayout::FrameLayout(ValueRange captures) {
  int words = FLASHRT_FRAME_CAPTURES;
  for (Value capture : captures) {
    starts.push_back(words);
    words += FLASHRT_CAPTURE_AXES + 2 * cast<ShapedType>(capture.getType()).getRank();
  }
}

SumCopies::SumCopies(Value score, int64_t capture) {
  const auto reads = llvm::filter_to_vector(findSteps(score), [&](Operation *step) {
    return isa<ReadOp>(step) && cast<ReadOp>(step).getCaptureAttr().getInt() == capture;
  });
  if (reads.empty() || capture >= 64) // flashrt_functions has no bit for it.
    return;
  const auto indexesAnAxis = [&](FunctionArg which) {
    const Value argument = getArgument(*score.getParentBlock(), which);
    return llvm::any_of(llvm::seq(reads[0]->getNumOperands()), [&](unsigned dim) {
      return llvm::all_of(reads,
                          [&](Operation *read) { return read->getOperand(dim) == argument; });
    });
  };
  perSequence = !indexesAnAxis(FunctionArg::Batch);
  perKeyHead = !indexesAnAxis(FunctionArg::Head);
}

void flash::storeField(Emitter &emit, Value pointer, size_t offset, Value scalar) {
  LLVM::StoreOp::create(emit, scalar,
                        emitAddress(emit, pointer, emit.getI8Type(), emit.index(offset)));
}

Value flash::emitPtx(Emitter &emit, const Twine &statement, Type result, Value operand,
                     bool isOrdered) {
  const Type type = result ? result : operand.getType();
  std::string constraint = result ? "=" : "";
  constraint += type.isF32() ? 'f' : type.isInteger(64) ? 'l' : 'r';
  return LLVM::InlineAsmOp::create(emit, result, operand ? ValueRange(operand) : ValueRange(),
                                   statement.str(), constraint, isOrdered,
                                   /*is_align_stack=*/false, LLVM::TailCallKind::None,
                                   /*asm_dialect=*/nullptr, /*operand_attrs=*/nullptr)
      .getRes();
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
    capture.address = loadPointer(layout.starts[number] + FLASHRT_CAPTURE_DATA);
    for (auto [dim, size, stride] :
         llvm::enumerate(type.getShape(), type.getStridesAndOffset().first)) {
      capture.sizes.push_back(get(size, layout.sizeOf(number, dim)));
      capture.strides.push_back(get(stride, layout.strideOf(number, dim)));
    }
  }
}

Value FunctionFrame::loadWord(int word) {
  const Type i64 = emit.getI64Type();
  if (!context)
    return emit.toIndex(emitPtx(emit, "ld.param.b64 $0, [flashrt_frame+" + Twine(8 * word) + "];",
                                i64, nullptr, /*isOrdered=*/false));
  return emit.toIndex(
      LLVM::LoadOp::create(emit, i64, emitAddress(emit, context, i64, emit.index(word))));
}

Value FunctionFrame::loadPointer(int word) {
  if (constexpr unsigned kGlobalMemory = 1; !context)
    return LLVM::IntToPtrOp::create(emit, emit.getType<LLVM::LLVMPointerType>(kGlobalMemory),
                                    emit.convert(loadWord(word), emit.getI64Type()));
  return LLVM::LoadOp::create(emit, context.getType(),
                              emitAddress(emit, context, emit.getI64Type(), emit.index(word)));
}

Value FunctionFrame::guard(Value isSafe, Value value, int64_t harmless) {
  isSound = emit.all({isSound, isSafe});
  return emit.select(
      isSafe, value,
      arith::ConstantOp::create(emit, emit.getIntegerAttr(value.getType(), harmless)));
}

/// An index that strays becomes 0. So do the others, which may be trusted or belong to an empty
/// capture; but on a card they stay if they can, since a row's scores then share their offset.
SmallVector<Value> FunctionFrame::getIndices(ReadOp read, const IRMapping &values) {
  SmallVector<Value> indices, checks;
  for (auto [dim, operand] : llvm::enumerate(read->getOpOperands())) {
    const Value index = indices.emplace_back(values.lookup(operand.get()));
    checks.push_back(trusted.contains(&operand) ? emit.all({})
                                                : emit.within(index, getSize(read, dim)));
  }
  const bool hasElements = llvm::all_of(getSizes(read.getCapture()), [](Value size) {
    return getConstantIntValue(size).value_or(0) > 0;
  });
  const Value allAreSafe = emit.all(checks);
  for (auto [index, isSafe] : llvm::zip_equal(indices, checks))
    index = guard(hasElements && !context ? isSafe : allAreSafe, index, /*harmless=*/0);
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
  auto element =
      LLVM::LoadOp::create(emit, stored, emitAddress(emit, capture.address, stored, offset));
  element.setInvariant(!context);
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
    Operation *copy = emit.clone(*step, values);
    if (isa<arith::DivSIOp, arith::RemSIOp, arith::FloorDivSIOp, arith::CeilDivSIOp>(copy))
      guardDivision(copy, /*isSigned=*/true);
    if (isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(copy))
      guardDivision(copy, /*isSigned=*/false);
  }
}

/// Several threads may report at once, so the store is atomic.
void FunctionFrame::reportFault() {
  if (const Type i32 = emit.getI32Type(); !context) {
    const Value before = emitPtx(emit, "mov.b32 $0, %failed;", i32);
    const Value one = arith::ConstantIntOp::create(emit, 1, 32);
    emitPtx(emit, "mov.b32 %failed, $0;", nullptr, emit.select(isSound, before, one));
    return;
  }
  const OpBuilder::InsertionGuard restore(emit);
  emit.setInsertionPointToStart(scf::IfOp::create(emit, emit.negate(isSound)).thenBlock());
  const Type i64 = emit.getI64Type();
  auto store =
      LLVM::StoreOp::create(emit, emit.convert(emit.index(1), i64),
                            emitAddress(emit, context, i64, emit.index(FLASHRT_FRAME_FAULT)));
  store.setAlignment(8);
  store.setOrdering(LLVM::AtomicOrdering::monotonic);
}
