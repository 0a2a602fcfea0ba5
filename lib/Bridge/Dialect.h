// The one op in which a framework describes whatever linalg cannot say.
#ifndef FLASH_BRIDGE_DIALECT_H
#define FLASH_BRIDGE_DIALECT_H

#include "mlir/IR/Dialect.h"

namespace mlir::flash::bridge {

/// Holds `bridge.call`, in generic syntax: some function that only the framework knows, of tensors
/// or, inside a linalg body, of scalars. It is pure unless it has the attribute `effects`.
struct BridgeDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(BridgeDialect)

  explicit BridgeDialect(MLIRContext *context);

  static StringRef getDialectNamespace() { return "bridge"; }
};

} // namespace mlir::flash::bridge

#endif // FLASH_BRIDGE_DIALECT_H
