// For the host, a function becomes one loop over a row's keys, in a form that LLVM vectorises:
//
//   what does not depend on j or s                 c = table[h, i]
//   are linear indices in range at both ends?      if (first + count - 1 < size)
//   the loop, with the other indices checked         for j: scores[j] += c - table[h, j]
//   the report of a fault                          else context->fault = 1
#include "ClassifyBoxes.h"
#include "InlineMath.h"
#include "flash/Conversion/FunctionCompiler.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/OperationSupport.h"

using namespace mlir;
using namespace mlir::flash;

namespace {

/// The loop over the keys of one call.
class RowLoop {
public:
  /// `arguments` are the context, b, h, i, the first key and their count.
  RowLoop(Emitter &emit, const AttentionCall &call, Value result, ValueRange arguments);

  bool isFixed(Value value) const {
    return !dependences[value].contains(FunctionArg::Key) &&
           !dependences[value].contains(FunctionArg::Score);
  }

  /// Calls `body(n, values, sums)` for key number n, once the function's values are emitted for
  /// the score in `scores`, if there are any. `sums` start as zeros, and their totals are returned.
  using Body = function_ref<void(Value, const IRMapping &, MutableArrayRef<Value>)>;
  SmallVector<Value> run(Value scores, size_t sumCount, Body body);

  FunctionFrame frame;
  IRMapping fixed;

private:
  void checkLinearIndices();

  Emitter &emit;
  Block &block;
  const Dependences dependences;
  Value result, first, count;
};

} // namespace

RowLoop::RowLoop(Emitter &emit, const AttentionCall &call, Value result, ValueRange arguments)
    : frame(emit, call, arguments[0]), emit(emit), block(*result.getParentBlock()),
      dependences(block), result(result), first(arguments[4]), count(arguments[5]) {
  fixed.map(block.getArguments().slice(1, 3), arguments.slice(1, 3));
  for (Operation *step : findSteps(result))
    if (isFixed(step->getResult(0)))
      frame.evaluate(step->getResult(0), fixed);
  checkLinearIndices();
}

/// An index that is `a * j + c`, for a modest `a`, cannot wrap and return within one call. So it is
/// in range throughout if it is at both ends, and then needs no check that would make it a gather.
void RowLoop::checkLinearIndices() {
  const Value key = getArgument(block, FunctionArg::Key);
  DenseMap<Value, double> steepness{{key, 1}};
  const auto steepnessOf = [&](Value x) {
    return isFixed(x) ? 0 : steepness.lookup_or(x, INFINITY);
  };
  SmallVector<OpOperand *> linear;
  for (Operation *step : findSteps(result)) {
    const Value value = step->getResult(0);
    APInt factor;
    if (isa<ReadOp>(step))
      for (OpOperand &index : step->getOpOperands())
        if (!isFixed(value) && steepnessOf(index.get()) <= 1 << 24)
          linear.push_back(&index);
    if (!value.getType().isIndex() && !value.getType().isInteger(64))
      continue;
    if (isa<arith::AddIOp, arith::SubIOp>(step))
      steepness[value] = steepnessOf(step->getOperand(0)) + steepnessOf(step->getOperand(1));
    else if (isa<arith::IndexCastOp>(step))
      steepness[value] = steepnessOf(step->getOperand(0));
    else if (isa<arith::MulIOp>(step) && matchPattern(step->getOperand(1), m_ConstantInt(&factor)))
      steepness[value] = steepnessOf(step->getOperand(0)) * std::abs(factor.signedRoundToDouble());
  }

  for (Value end : {first, emit.add(first, emit.sub(count, emit.index(1)))}) {
    IRMapping values = fixed;
    values.map(key, end);
    for (OpOperand *index : linear) {
      frame.evaluate(index->get(), values);
      const Value size = frame.getSize(cast<ReadOp>(index->getOwner()), index->getOperandNumber());
      frame.isSound = emit.all({frame.isSound, emit.within(values.lookup(index->get()), size)});
    }
  }
  for (OpOperand *index : linear)
    frame.trust(*index);
}

SmallVector<Value> RowLoop::run(Value scores, size_t sumCount, Body body) {
  SmallVector<Value> start{frame.isSound};
  start.append(sumCount, emit.f32(0));
  const Value steps = emit.select(frame.isSound, count, emit.index(0));
  const Emitter::Carried end = emit.fold(steps, start, [&](Value n, ValueRange before) {
    Emitter::Carried after(before);
    frame.isSound = emit.all({});
    IRMapping values = fixed;
    values.map(getArgument(block, FunctionArg::Key), emit.add(first, n));
    if (const Type f32 = emit.getF32Type(); scores)
      values.map(getArgument(block, FunctionArg::Score),
                 LLVM::LoadOp::create(emit, f32, emitAddress(emit, scores, f32, n)).getResult());
    frame.evaluate(result, values);
    body(n, values, MutableArrayRef(after).drop_front());
    after[0] = emit.all({after[0], frame.isSound});
    return after;
  });
  frame.isSound = end[0];
  frame.reportFault();
  return SmallVector<Value>(ArrayRef(end).drop_front());
}

static void storeElement(Emitter &emit, Value value, Value array, Value index) {
  LLVM::StoreOp::create(emit, value, emitAddress(emit, array, value.getType(), index));
}

LLVM::LLVMFuncOp FunctionCompiler::compileScore(const AttentionCall &call) {
  const Value score = call.options.functions.score;
  return define(call, "flash_score", 5, 1, nullptr, [&](Emitter &emit, ValueRange in) {
    RowLoop(emit, call, score, in).run(in[6], 0, [&](Value n, const IRMapping &values, auto) {
      storeElement(emit, values.lookup(score), in[6], n);
    });
    return Value();
  });
}

LLVM::LLVMFuncOp FunctionCompiler::compileVisible(const AttentionCall &call) {
  const Value visible = call.options.functions.visible;
  return define(call, "flash_visible", 5, 1, nullptr, [&](Emitter &emit, ValueRange in) {
    RowLoop(emit, call, visible, in).run(nullptr, 0, [&](Value n, const IRMapping &values, auto) {
      storeElement(emit, arith::ExtUIOp::create(emit, emit.getI8Type(), values.lookup(visible)),
                   in[6], n);
    });
    return Value();
  });
}

LLVM::LLVMFuncOp FunctionCompiler::compileClassify(const AttentionCall &call) {
  const Type coverage = IntegerType::get(call.op->getContext(), 32);
  return define(call, "flash_classify", 6, 0, coverage, [&](Emitter &emit, ValueRange in) {
    FunctionFrame frame(emit, call, in[0]);
    return emitClassification(emit, frame, call.options.functions.visible, in.drop_front());
  });
}

/// A capture's partial sums are contiguous: [copies, the capture's axes...]. Where a read does not
/// move along the row, its gradient is summed in a register first.
LLVM::LLVMFuncOp FunctionCompiler::compileScoreGradient(const AttentionCall &call) {
  const Value score = call.options.functions.score;
  const ArrayRef<int64_t> numbers = call.gradients->differentiatedCaptures;
  return define(call, "flash_score_gradient", 5, 2, nullptr, [&](Emitter &emit, ValueRange in) {
    RowLoop loop(emit, call, score, in);
    FunctionFrame &frame = loop.frame;
    const Type f32 = emit.getF32Type();
    const Value keyHeads = frame.loadWord(FLASHRT_FRAME_KV_HEADS);
    const Value keyHead = emit.div(in[2], frame.loadWord(FLASHRT_FRAME_GROUP_SIZE));
    DenseMap<int64_t, std::pair<Value, Value>> sums; // Where they are, and this call's copy.
    for (int64_t number : numbers) {
      const SumCopies copies(score, number);
      Value copy = copies.perSequence ? in[1] : emit.index(0);
      if (copies.perKeyHead)
        copy = emit.add(emit.mul(copy, keyHeads), keyHead);
      sums[number] = {frame.loadPointer(frame.layout.starts[number] + FLASHRT_CAPTURE_SUMS), copy};
    }
    const auto addTo = [&](ReadOp read, const IRMapping &values, Value share) {
      auto [array, offset] = sums.at(read.getCapture());
      for (auto [dim, index] : llvm::enumerate(frame.getIndices(read, values)))
        offset = emit.add(emit.mul(offset, frame.getSize(read, dim)), index);
      const Value before = LLVM::LoadOp::create(emit, f32, emitAddress(emit, array, f32, offset));
      storeElement(emit, emit.add(before, share), array, offset);
    };

    const auto fixedReads = llvm::filter_to_vector(findSteps(score), [&](Operation *step) {
      return isa<ReadOp>(step) && sums.contains(cast<ReadOp>(step).getCapture()) &&
             loop.isFixed(step->getResult(0));
    });
    const SmallVector<Value> totals = loop.run(
        in[6], fixedReads.size(),
        [&](Value n, const IRMapping &values, MutableArrayRef<Value> carried) {
          const Value gradient = LLVM::LoadOp::create(emit, f32, emitAddress(emit, in[7], f32, n));
          const ScoreGradients found = emitScoreGradients(emit, score, values, gradient, numbers);
          storeElement(emit, found.argument, in[7], n);
          for (auto [read, share] : found.reads) {
            if (const size_t place =
                    llvm::find(fixedReads, read.getOperation()) - fixedReads.begin();
                place < carried.size())
              carried[place] =
                  arith::AddFOp::create(emit, carried[place], share, arith::FastMathFlags::reassoc);
            else
              addTo(read, values, share);
          }
        });
    for (auto [read, total] : llvm::zip_equal(fixedReads, totals))
      addTo(cast<ReadOp>(read), loop.fixed, total);
    return Value();
  });
}

static llvm::hash_code hashBody(LLVM::LLVMFuncOp function) {
  llvm::hash_code hash(0);
  function.getBody().walk([&](Operation *op) {
    hash = llvm::hash_combine(hash, op->getName(), op->getAttrDictionary());
  });
  return hash;
}

LLVM::LLVMFuncOp FunctionCompiler::define(const AttentionCall &call, StringRef name, int integers,
                                          int arrays, Type result,
                                          function_ref<Value(Emitter &, ValueRange)> body) {
  Emitter emit(OpBuilder(call.op), call.op);
  const Type pointer = emit.getType<LLVM::LLVMPointerType>();
  SmallVector<Type> parameters{pointer};
  parameters.append(integers, emit.getI64Type());
  parameters.append(arrays, pointer);
  emit.clearInsertionPoint();
  auto function = LLVM::LLVMFuncOp::create(
      emit, name,
      LLVM::LLVMFunctionType::get(result ? result : emit.getType<LLVM::LLVMVoidType>(), parameters),
      LLVM::Linkage::Internal);
  for (int array : llvm::seq(arrays))
    function.setArgAttr(1 + integers + array, LLVM::LLVMDialect::getNoAliasAttrName(),
                        emit.getUnitAttr());

  emit.setInsertionPointToStart(function.addEntryBlock(emit));
  const auto arguments = llvm::map_to_vector(function.getArguments(), [&](Value argument) {
    return argument.getType() == pointer ? argument : emit.toIndex(argument);
  });
  const Value returned = body(emit, arguments);
  LLVM::ReturnOp::create(emit, returned ? ValueRange(returned) : ValueRange());
  inlineMath(function);

  SmallVector<LLVM::LLVMFuncOp, 1> &alike = defined[hashBody(function)];
  for (LLVM::LLVMFuncOp earlier : alike) {
    if (OperationEquivalence::isRegionEquivalentTo(&earlier.getBody(), &function.getBody(),
                                                   OperationEquivalence::IgnoreLocations)) {
      function.erase();
      return earlier;
    }
  }
  symbols.insert(function);
  return alike.emplace_back(function);
}
