#include "flash/Conversion/FunctionCompiler.h"

#include "FunctionFrame.h"
#include "PtxFunctions.h"
#include "flash/CodeGen/Ptx.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::flash;

void FunctionCompiler::addDependencies(DialectRegistry &registry) { addPtxDependencies(registry); }

LLVM::GlobalOp FunctionCompiler::definePtx(OwningOpRef<ModuleOp> source) {
  std::string key;
  llvm::raw_string_ostream stream(key);
  source->print(stream, OpPrintingFlags().printGenericOpForm());
  LLVM::GlobalOp &global = definedPtx[key];
  if (global)
    return global;
  FailureOr<std::string> text = compileToPtx(*source);
  if (failed(text))
    return nullptr;
  text->push_back('\0');
  OpBuilder builder(source->getContext());
  global = LLVM::GlobalOp::create(
      builder, source->getLoc(), LLVM::LLVMArrayType::get(builder.getI8Type(), text->size()),
      /*isConstant=*/true, LLVM::Linkage::Internal, "flash_ptx", builder.getStringAttr(*text));
  symbols.insert(global);
  return global;
}

/// A bit for each capture that a function reads, if they fit.
static std::optional<uint64_t> findCaptures(Value function) {
  uint64_t bits = 0;
  for (Operation *step : findSteps(function)) {
    auto read = dyn_cast<ReadOp>(step);
    if (read && read.getCapture() >= 64)
      return std::nullopt;
    bits |= read ? uint64_t{1} << read.getCapture() : 0;
  }
  return bits;
}

/// The same in every process, for the same code.
static uint64_t identify(Operation *function) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  function->print(stream,
                  OpPrintingFlags().printGenericOpForm().useLocalScope().enableDebugInfo(false));
  return llvm::xxh3_64bits(text);
}

LogicalResult FunctionCompiler::emitCode(Emitter &emit, const AttentionCall &call,
                                         flashrt_device device, Value functions) {
  const auto [score, visible] = call.options.functions;
  const bool isBackward = score && call.gradients;
  const auto number = [&](int64_t value, int bits) -> Value {
    return arith::ConstantIntOp::create(emit, value, bits);
  };
#define SET(field, value) storeField(emit, functions, offsetof(flashrt_functions, field), value)
  SET(struct_size, number(sizeof(flashrt_functions), 64));
  if (visible) {
    const FunctionArgs used = Dependences(call.options.functions.getBlock())[visible];
    SET(visible_ignores_sequence, number(!used.contains(FunctionArg::Batch), 32));
    SET(visible_ignores_head, number(!used.contains(FunctionArg::Head), 32));
  }

  if (device == FLASHRT_DEVICE_CUDA) {
    for (Value function : {score, visible})
      if (Operation *step = findLibraryCall(function))
        return call.op->emitOpError()
               << "has a function with '" << step->getName() << "', which cannot be compiled for "
               << "a card; run --flash-legalize for the card before bufferizing";
    const int64_t reads = isBackward ? std::ssize(findGradientReads(call)) : 0;
    SET(ptx.gradient_reads, number(reads, 64));
    for (auto [isNeeded, offset, write] :
         {std::tuple(bool(score), offsetof(flashrt_ptx, score), &writePtxScore),
          {isBackward, offsetof(flashrt_ptx, score_gradient), &writePtxScoreGradient},
          {reads > 0, offsetof(flashrt_ptx, capture_gradient), &writePtxCaptureGradient},
          {bool(visible), offsetof(flashrt_ptx, visible), &writePtxVisible},
          {bool(visible), offsetof(flashrt_ptx, classify), &writePtxClassify}}) {
      if (!isNeeded)
        continue;
      const LLVM::GlobalOp text = definePtx(write(call));
      if (!text)
        return failure();
      storeField(emit, functions, offsetof(flashrt_functions, ptx) + offset,
                 LLVM::AddressOfOp::create(emit, text));
    }
    return success();
  }

  if (score)
    SET(score, LLVM::AddressOfOp::create(emit, compileScore(call)));
  if (isBackward) {
    SET(score_gradient, LLVM::AddressOfOp::create(emit, compileScoreGradient(call)));
    uint64_t bySequence = 0, byHead = 0;
    for (int64_t capture : call.gradients->differentiatedCaptures) {
      const SumCopies copies(score, capture);
      bySequence |= copies.perSequence ? 0 : uint64_t{1} << capture;
      byHead |= copies.perKeyHead ? 0 : uint64_t{1} << capture;
    }
    SET(orders_gradients, number(!call.gradients->differentiatedCaptures.empty(), 32));
    SET(captures_by_sequence, number(bySequence, 64));
    SET(captures_by_head, number(byHead, 64));
  }
  if (visible) {
    const LLVM::LLVMFuncOp code = compileVisible(call);
    SET(visible, LLVM::AddressOfOp::create(emit, code));
    if (const std::optional<uint64_t> captures = findCaptures(visible)) {
      SET(visible_identity, number(identify(code), 64));
      SET(captures_of_visible, number(*captures, 64));
    }
    SET(classify, LLVM::AddressOfOp::create(emit, compileClassify(call)));
  }
#undef SET
  return success();
}
