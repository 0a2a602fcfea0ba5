#include "Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/SymbolTable.h"

namespace mlir::flash::runner {

#define GEN_PASS_DEF_CHECKLIMITS
#include "Passes.h.inc"

namespace {

/// LLVM takes more than linear time over one loop body. Exporters write a few dozen ops at most.
constexpr int64_t kMaxBodyOps = 2'000;

/// An exported transformer takes about 500 ops a layer.
constexpr int64_t kMaxGraphOps = 2'000'000;

LogicalResult checkBody(linalg::LinalgOp op) {
  int64_t count = 0;
  op.getBlock()->walk([&](Operation *) { ++count; });
  if (count <= kMaxBodyOps)
    return success();
  return emitError(op.getLoc()) << "the body of this " << op->getName() << " holds " << count
                                << " ops, over the limit of " << kMaxBodyOps
                                << "; split it, or write repeated steps as an scf.for";
}

/// Adds up callees before their callers. Recursive calls are not inlined, and count as one op.
LogicalResult checkFunctions(ModuleOp module) {
  const SymbolTable symbols(module);
  DenseMap<Operation *, int64_t> sizes;
  SmallVector<std::pair<func::FuncOp, bool>> pending;
  for (auto function : module.getOps<func::FuncOp>())
    pending.emplace_back(function, false);

  const auto calleeOf = [&](Operation *op) {
    auto call = dyn_cast<func::CallOp>(op);
    return call ? symbols.lookup<func::FuncOp>(call.getCallee()) : func::FuncOp();
  };
  while (!pending.empty()) {
    auto [function, calleesAreCounted] = pending.pop_back_val();
    if (calleesAreCounted) {
      int64_t size = 0;
      function.walk([&](Operation *op) { size += 1 + sizes.lookup(calleeOf(op)); });
      if (size > kMaxGraphOps)
        return emitError(function.getLoc())
               << "'" << function.getName() << "' holds " << size
               << " ops once its calls are inlined, over the limit of " << kMaxGraphOps;
      sizes[function] = size;
    } else if (sizes.try_emplace(function, 0).second) {
      pending.emplace_back(function, true);
      function.walk([&](Operation *op) {
        if (const func::FuncOp callee = calleeOf(op))
          pending.emplace_back(callee, false);
      });
    }
  }
  return success();
}

struct CheckLimitsPass : impl::CheckLimitsBase<CheckLimitsPass> {
  void runOnOperation() override {
    const auto visit = [](linalg::LinalgOp op) { return WalkResult(checkBody(op)); };
    if (getOperation().walk(visit).wasInterrupted() || failed(checkFunctions(getOperation())))
      return signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace mlir::flash::runner
