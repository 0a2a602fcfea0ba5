// For a card, a function works on one score, between moves from and to the kernel's registers:
//
//   mov.b32 %r1, %score;  mov.b32 %r2, %key;  ...  mov.b32 %score, %r9;
//
// It has no branch. Once it is spliced in for each of a lane's scores, ptxas shares what a row's or
// a column's have in common, and starts their loads together.
#include "PtxFunctions.h"

#include "ClassifyBoxes.h"
#include "InlineMath.h"
#include "flash/CodeGen/Ptx.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlir::flash;

namespace {

class PtxWriter {
public:
  explicit PtxWriter(const AttentionCall &call)
      : module(ModuleOp::create(call.op->getLoc())), emit(openFunction(*module, call.op)),
        frame(emit, call, /*context=*/nullptr) {}

  Value get(StringRef name, Type type) { return emitPtx(emit, "mov.b32 $0, %" + name + ";", type); }
  void set(StringRef name, Value value) {
    emitPtx(emit, "mov.b32 %" + name + ", $0;", nullptr,
            value.getType().isF32() ? value : emit.convert(value, emit.getI32Type()));
  }

  /// The kernels number everything in 30 bits. Saying so lets most arithmetic on indices take 32.
  Value getIndex(StringRef name) {
    const Value index = get(name, emit.getI32Type());
    const Value most = arith::ConstantIntOp::create(emit, (1 << 30) - 1, 32);
    LLVM::AssumeOp::create(emit,
                           arith::CmpIOp::create(emit, arith::CmpIPredicate::ule, index, most));
    return emit.toIndex(index);
  }

  /// Emits a function for the kernel's score, and the report of its fault.
  Value evaluate(Value function);

  OwningOpRef<ModuleOp> finish() {
    LLVM::ReturnOp::create(emit, ValueRange());
    inlineMath(*module);
    return std::move(module);
  }

  /// For a mask, in which the last digit of a quotient can decide.
  OwningOpRef<ModuleOp> finishExact() {
    OwningOpRef<ModuleOp> finished = finish();
    finished->walk([](arith::DivFOp op) { keepExact(op); });
    return finished;
  }

  OwningOpRef<ModuleOp> module;
  Emitter emit;
  FunctionFrame frame;
  IRMapping values;

private:
  static Emitter openFunction(ModuleOp module, Operation *op) {
    Emitter emit(OpBuilder(op), op);
    emit.setInsertionPointToEnd(module.getBody());
    auto function = LLVM::LLVMFuncOp::create(
        emit, "statements", LLVM::LLVMFunctionType::get(emit.getType<LLVM::LLVMVoidType>(), {}));
    emit.setInsertionPointToEnd(function.addEntryBlock(emit));
    return emit;
  }
};

} // namespace

Value PtxWriter::evaluate(Value function) {
  Block &block = *function.getParentBlock();
  const Dependences dependences(block);
  if (function.getType().isF32())
    values.map(getArgument(block, FunctionArg::Score), get("score", emit.getF32Type()));
  for (auto [argument, name] : {std::pair(FunctionArg::Batch, "batch"),
                                {FunctionArg::Head, "head"},
                                {FunctionArg::Query, "query"},
                                {FunctionArg::Key, "key"}})
    if (dependences[function].contains(argument))
      values.map(getArgument(block, argument), getIndex(name));
  frame.evaluate(function, values);
  frame.reportFault();

  // A quotient of positions may be rounded down next. One of the score is inexact to begin with.
  for (Operation *step : findSteps(function))
    if (isa<arith::DivFOp>(step) && !dependences[step->getResult(0)].contains(FunctionArg::Score))
      keepExact(values.lookup(step->getResult(0)).getDefiningOp());
  return values.lookup(function);
}

OwningOpRef<ModuleOp> flash::writePtxScore(const AttentionCall &call) {
  PtxWriter writer(call);
  writer.set("score", writer.evaluate(call.options.functions.score));
  return writer.finish();
}

OwningOpRef<ModuleOp> flash::writePtxScoreGradient(const AttentionCall &call) {
  PtxWriter writer(call);
  const Value score = call.options.functions.score;
  const Value gradient = writer.get("gradient", score.getType());
  writer.set("score", writer.evaluate(score));
  writer.set("gradient",
             emitScoreGradients(writer.emit, score, writer.values, gradient, {}).argument);
  return writer.finish();
}

SmallVector<ReadOp> flash::findGradientReads(const AttentionCall &call) {
  SmallVector<ReadOp> reads;
  for (Operation *step : findSteps(call.options.functions.score))
    if (auto read = dyn_cast<ReadOp>(step))
      if (llvm::is_contained(call.gradients->differentiatedCaptures, read.getCapture()))
        reads.push_back(read);
  return reads;
}

OwningOpRef<ModuleOp> flash::writePtxCaptureGradient(const AttentionCall &call) {
  PtxWriter writer(call);
  Emitter &emit = writer.emit;
  const Value score = call.options.functions.score;
  SmallVector<int64_t, 0> numbers = call.gradients->differentiatedCaptures;
  llvm::sort(numbers);
  DenseMap<int64_t, Value> firstElements;
  Value taken = emit.index(0);
  for (int64_t number : numbers) {
    Value count = emit.index(1);
    for (Value size : writer.frame.getSizes(number))
      count = emit.mul(count, size);
    firstElements[number] = std::exchange(taken, emit.add(taken, count));
  }

  writer.evaluate(score);
  const ScoreGradients found = emitScoreGradients(emit, score, writer.values,
                                                  writer.get("gradient", score.getType()), numbers);
  const SmallVector<ReadOp> reads = findGradientReads(call);
  const Value asked = writer.getIndex("read");
  Value element = emit.index(0), gradient = emit.f32(0);
  for (auto [read, share] : found.reads) {
    Value offset = emit.index(0);
    for (auto [dim, index] : llvm::enumerate(writer.frame.getIndices(read, writer.values)))
      offset = emit.add(emit.mul(offset, writer.frame.getSize(read, dim)), index);
    const Value isAsked =
        reads.size() == 1 ? emit.all({})
                          : emit.equal(asked, emit.index(llvm::find(reads, read) - reads.begin()));
    element = emit.select(isAsked, emit.add(firstElements[read.getCapture()], offset), element);
    gradient = emit.select(isAsked, share, gradient);
  }
  writer.set("element", element);
  writer.set("gradient", gradient);
  return writer.finish();
}

OwningOpRef<ModuleOp> flash::writePtxVisible(const AttentionCall &call) {
  PtxWriter writer(call);
  const Value visible = writer.evaluate(call.options.functions.visible);
  writer.set("visible", arith::ExtUIOp::create(writer.emit, writer.emit.getI32Type(), visible));
  return writer.finishExact();
}

OwningOpRef<ModuleOp> flash::writePtxClassify(const AttentionCall &call) {
  PtxWriter writer(call);
  SmallVector<Value> box;
  for (StringRef name : {"batch", "head", "query", "last_query", "key", "last_key"})
    box.push_back(writer.getIndex(name));
  writer.set("coverage",
             emitClassification(writer.emit, writer.frame, call.options.functions.visible, box));
  return writer.finishExact();
}
