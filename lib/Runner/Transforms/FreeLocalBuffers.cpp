//   %a = memref.alloc          %a = memref.alloc {bufferization.manual_deallocation}
//   use(%a)               =>   use(%a)
//                              memref.dealloc %a {bufferization.manual_deallocation}
#include "Passes.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/ViewLikeInterface.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::flash::runner {

#define GEN_PASS_DEF_FREELOCALBUFFERS
#define GEN_PASS_DEF_HOISTFREES
#include "Passes.h.inc"

namespace {

constexpr StringRef kManual = bufferization::BufferizationDialect::kManualDeallocation;

/// Whether an operand of `op` may live on under another name, or is freed by it.
bool mayPassOn(Operation *op) {
  return op->hasTrait<OpTrait::IsTerminator>() || isa<RegionBranchOpInterface>(op) ||
         isa<memref::ExtractAlignedPointerAsIndexOp>(op) || hasEffect<MemoryEffects::Free>(op) ||
         llvm::any_of(op->getResultTypes(), llvm::IsaPred<BaseMemRefType, TensorType>);
}

/// The last op of its block that uses the buffer or a view of it; null if it may be used elsewhere.
Operation *findLastUser(memref::AllocOp alloc) {
  Operation *last = alloc;
  for (SmallVector<Value> views{alloc}; !views.empty();) {
    const Value view = views.pop_back_val();
    for (Operation *user : view.getUsers()) {
      Operation *inBlock = alloc->getBlock()->findAncestorOpInBlock(*user);
      if (!inBlock)
        return nullptr;
      if (auto next = dyn_cast<ViewLikeOpInterface>(user); next && next.getViewSource() == view)
        views.push_back(next.getViewDest());
      else if (mayPassOn(user))
        return nullptr;
      if (last->isBeforeInBlock(inBlock))
        last = inBlock;
    }
  }
  return last;
}

struct FreeLocalBuffersPass : impl::FreeLocalBuffersBase<FreeLocalBuffersPass> {
  void runOnOperation() override {
    // All are found first, since each insertion may renumber the block.
    SmallVector<std::pair<memref::AllocOp, Operation *>> lifetimes;
    getOperation().walk([&](memref::AllocOp alloc) {
      if (Operation *last = alloc->hasAttr(kManual) ? nullptr : findLastUser(alloc))
        lifetimes.emplace_back(alloc, last);
    });
    OpBuilder builder(&getContext());
    for (auto [alloc, last] : lifetimes) {
      builder.setInsertionPointAfter(last);
      alloc->setAttr(kManual, builder.getUnitAttr());
      memref::DeallocOp::create(builder, alloc.getLoc(), alloc)
          ->setAttr(kManual, builder.getUnitAttr());
    }
  }
};

struct HoistFreesPass : impl::HoistFreesBase<HoistFreesPass> {
  void runOnOperation() override {
    OpPassManager pm(func::FuncOp::getOperationName());
    pm.addPass(bufferization::createOptimizeAllocationLivenessPass());
    const auto isPlaced = [](memref::DeallocOp op) {
      return WalkResult(success(op->hasAttr(kManual)));
    };
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.walk(isPlaced).wasInterrupted() && failed(runPipeline(pm, function)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::flash::runner
