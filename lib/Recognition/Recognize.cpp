// --flash-recognize and the --flash-fuse pipeline around it.
#include "Match.h"

#include "flash/Recognition/Passes.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::flash {
#define GEN_PASS_DEF_RECOGNIZEPASS
#include "flash/Recognition/Passes.h.inc"

namespace {

struct RecognizePass : impl::RecognizePassBase<RecognizePass> {
  using Base::Base;

  void runOnOperation() override {
    // Inner blocks come first, since they may read the tensors that an outer one replaces.
    for (Block *block : findBlocksWithSoftmax(getOperation())) {
      MatchContext cx(*block);
      SmallVector<Attention, 0> matches;
      for (Value softmax : findSoftmaxes(cx, *block)) {
        if (auto found = matchAttention(cx, softmax); succeeded(found)) {
          llvm::move(*found, std::back_inserter(matches));
        } else if (strict) {
          emitError(softmax.getLoc()) << "softmax was not fused: " << cx.reason;
          signalPassFailure();
        }
      }
      rewriteAttention(cx, matches);
    }
  }
};

} // namespace

void buildFusePipeline(OpPassManager &pm, const FuseOptions &options) {
  // JAX puts `where` and `tril` in functions. The analysis needs no other preparation.
  pm.addPass(createInlinerPass({}, [](OpPassManager &) {}));
  pm.addPass(createImportTorchAttentionPass());

  // This finds only the ops that came with the input; recognition groups the heads of its own.
  pm.addPass(createGroupKvPass());
  pm.addPass(createRecognizePass({options.strict}));

  // With dynamic shapes, the scores live on as long as something asks for their size.
  pm.addPass(memref::createResolveRankedShapeTypeResultDimsPass());
  pm.addPass(createCanonicalizerPass());
  pm.addPass(createCSEPass());
}

void registerFusePipeline() {
  PassPipelineRegistration<FuseOptions>(
      "flash-fuse", "Replace each attention in a graph with one flash.attention",
      buildFusePipeline);
}

} // namespace mlir::flash
