#include "Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::flash::runner {

#define GEN_PASS_DEF_SPLITBLOCKS
#include "Passes.h.inc"

namespace {

/// Few enough to move quickly, and enough that the branches added do not count.
constexpr size_t kRegionOpsPerBlock = 16;

void split(Block *block) {
  SmallVector<Operation *> starts;
  size_t count = 0;
  for (Operation &op : *block)
    if (op.getNumRegions() > 0 && ++count % kRegionOpsPerBlock == 0)
      starts.push_back(&op);
  // From the end, so that each op moves once.
  for (Operation *start : llvm::reverse(starts)) {
    Block *rest = block->splitBlock(start);
    auto builder = OpBuilder::atBlockEnd(block);
    cf::BranchOp::create(builder, start->getLoc(), rest);
  }
}

struct SplitBlocksPass : impl::SplitBlocksBase<SplitBlocksPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (Block &block : llvm::make_early_inc_range(function.getBody()))
        split(&block);
  }
};

} // namespace
} // namespace mlir::flash::runner
