// --flash-recognize and the --flash-fuse pipeline around it.
#include "Match.h"

#include "flash/Dialect/AttentionShape.h"
#include "flash/Recognition/Passes.h"
#include "flash/Support/Inliner.h"
#include "flash/Support/WeightsFile.h"
#include "flash/Transforms/KernelChoice.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::flash {
#define GEN_PASS_DEF_RECOGNIZEPASS
#include "flash/Recognition/Passes.h.inc"

namespace {

struct RecognizePass : impl::RecognizePassBase<RecognizePass> {
  using Base::Base;

  void runOnOperation() override {
    // A mask may be among them.
    if (auto module = dyn_cast<ModuleOp>(getOperation()); module && failed(mapWeights(module)))
      return signalPassFailure();
    // Inner blocks come first, since they may read the tensors that an outer one replaces.
    for (Block *block : findBlocksWithSoftmax(getOperation())) {
      while (fuse(*block)) {
      }
      do {
        resolveSizes(*block);
        eraseDeadOps(*block);
      } while (shrinkLeftoverChecks(*block));
    }
    // The CPU's kernel takes the most, so what it cannot is decomposed on any target.
    for (Operation *op : strict ? findAttentionCalls(getOperation()) : SmallVector<Operation *>())
      if (const KernelChoice choice = chooseKernel(op, flashrt::Target::Cpu);
          choice.kernel.empty()) {
        emitError(op->getLoc()) << "attention will be decomposed: " << choice.obstacle;
        signalPassFailure();
      }
  }

private:
  static void eraseDeadOps(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
      if ((isa<linalg::LinalgOp>(op) || op.getNumRegions() == 0) && isOpTriviallyDead(&op))
        op.erase();
  }

  /// Returns whether some attention may have had to wait, because it meets another in one op.
  bool fuse(Block &block) {
    // A use that is itself dead, such as attention weights that the caller drops, is no obstacle.
    eraseDeadOps(block);

    MatchContext cx(block);
    cx.keepsGradients = gradients;
    cx.usesFunctions = functions;
    SmallVector<Attention, 0> matches;
    llvm::MapVector<Value, std::string> misses;
    DenseSet<Value> roots;
    bool someWait = false;
    const SmallVector<Value> softmaxes = findSoftmaxes(cx, block);
    cx.logSumExps = findLogSumExps(cx, softmaxes);
    for (Value softmax : softmaxes) {
      FailureOr<SmallVector<Attention, 1>> found = matchAttention(cx, softmax);
      if (failed(found)) {
        misses[softmax] = cx.reason;
        continue;
      }
      for (Attention &match : *found) {
        if (roots.insert(match.root).second)
          matches.push_back(std::move(match));
        else
          someWait = true;
      }
    }
    for (const Attention &match : matches)
      if (match.weights.lse)
        misses.erase(match.weights.lse->sum);
    const auto missed = llvm::to_vector(llvm::make_first_range(misses));
    if (missed.size() > 1 && matches.empty() && splitMixedSoftmaxes(cx, missed))
      return true;
    someWait |= missed.size() > 1 && !matches.empty();
    rewriteAttention(cx, matches);

    if (strict && !someWait)
      for (const auto &[softmax, reason] : misses) {
        emitError(softmax.getLoc()) << "softmax was not fused: " << reason;
        signalPassFailure();
      }
    return someWait;
  }
};

} // namespace

void buildFusePipeline(OpPassManager &pm, const FuseOptions &options) {
  // The analysis reads linalg in one block, and JAX puts `where` and `tril` in functions.
  pm.addPass(createPlainInlinerPass());
  pm.addPass(createConvertElementwiseToLinalgPass());
  pm.addPass(createImportTorchAttentionPass());

  // This finds only the ops that came with the input; recognition groups the heads of its own.
  pm.addPass(createGroupKvPass());
  pm.addPass(createRecognizePass({.strict = options.strict, .functions = options.functions}));

  pm.addPass(createCanonicalizerPass());
  pm.addPass(createCSEPass());
}

void registerFusePipeline() {
  PassPipelineRegistration<FuseOptions>(
      "flash-fuse", "Replace each attention in a graph with one flash.attention",
      buildFusePipeline);
}

} // namespace mlir::flash
