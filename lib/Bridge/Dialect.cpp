#include "Dialect.h"

#include "mlir/IR/OpDefinition.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::flash::bridge {
namespace {

struct CallOp : Op<CallOp, OpTrait::ZeroRegions, OpTrait::VariadicOperands,
                   OpTrait::VariadicResults, MemoryEffectOpInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CallOp)
  using Op::Op;

  static StringRef getOperationName() { return "bridge.call"; }
  static ArrayRef<StringRef> getAttributeNames() { return {}; }

  void getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
    if ((*this)->hasAttr("effects"))
      effects.emplace_back(MemoryEffects::Write::get());
  }
};

} // namespace

BridgeDialect::BridgeDialect(MLIRContext *context)
    : Dialect(getDialectNamespace(), context, TypeID::get<BridgeDialect>()) {
  addOperations<CallOp>();
}

} // namespace mlir::flash::bridge
