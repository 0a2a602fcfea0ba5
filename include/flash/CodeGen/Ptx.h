// From scalar arithmetic to statements of PTX that can stand inside another's kernel.
#ifndef FLASH_CODEGEN_PTX_H
#define FLASH_CODEGEN_PTX_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::flash {

void addPtxDependencies(DialectRegistry &registry);

/// Has a division of f32 correctly rounded. Others may be off by two units in the last place, which
/// saves them a branch and a call.
void keepExact(Operation *division);

/// The module holds one llvm.func without arguments or results, in arith, math, scf and llvm.
/// Returns its declarations and statements for sm_75, and leaves the module in an unknown state.
FailureOr<std::string> compileToPtx(ModuleOp module);

} // namespace mlir::flash

#endif // FLASH_CODEGEN_PTX_H
