#include "flash/Conversion/Passes.h"
#include "flash/Dialect/FlashDialect.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::flash {
#define GEN_PASS_DEF_REFUSEHOSTACCESSPASS
#include "flash/Conversion/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::flash;

static bool accessesBuffer(Operation *op) {
  if (isa<memref::GetGlobalOp>(op))
    return true;
  SmallVector<MemoryEffects::EffectInstance> effects;
  if (auto interface = dyn_cast<MemoryEffectOpInterface>(op))
    interface.getEffects(effects);
  return llvm::any_of(effects, [](const MemoryEffects::EffectInstance &effect) {
    return effect.getValue() && isa<BaseMemRefType>(effect.getValue().getType());
  });
}

namespace {

struct RefuseHostAccessPass : flash::impl::RefuseHostAccessPassBase<RefuseHostAccessPass> {
  void runOnOperation() override {
    getOperation()->walk([&](Operation *op) {
      if (isa_and_present<FlashDialect>(op->getDialect()) || !accessesBuffer(op))
        return WalkResult::advance();
      InFlightDiagnostic error =
          op->emitOpError("would run on the host, but buffers are on the card");
      error.attachNote() << "pass every buffer as an argument, or lower other ops with your own "
                            "GPU pipeline after --flash-to-runtime";
      signalPassFailure();
      return WalkResult::interrupt();
    });
    markAllAnalysesPreserved();
  }
};

} // namespace
