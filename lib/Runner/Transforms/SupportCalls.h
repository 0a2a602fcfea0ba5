// Calls from generated code into libflashhost.
#ifndef FLASH_RUNNER_TRANSFORMS_SUPPORTCALLS_H
#define FLASH_RUNNER_TRANSFORMS_SUPPORTCALLS_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::flash::runner {

/// The function that a failed check calls. It does not return.
inline constexpr llvm::StringLiteral kFailName = "flash_host_fail";

/// Finds or declares the C function `name`.
inline LLVM::LLVMFuncOp declareFunction(ModuleOp module, StringRef name,
                                        LLVM::LLVMFunctionType type) {
  if (auto known = module.lookupSymbol<LLVM::LLVMFuncOp>(name))
    return known;
  auto builder = OpBuilder::atBlockBegin(module.getBody());
  return LLVM::LLVMFuncOp::create(builder, module.getLoc(), name, type);
}

/// Calls a C function that returns nothing.
inline void callSupport(OpBuilder &builder, Location loc, ModuleOp module, StringRef name,
                        ValueRange arguments) {
  auto type = LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                          llvm::to_vector(arguments.getTypes()));
  LLVM::CallOp::create(builder, loc, declareFunction(module, name, type), arguments);
}

/// Views `value` as its counterpart in or out of the LLVM dialect. The lowering removes the cast.
inline Value reinterpret(OpBuilder &builder, Location loc, Value value, Type type) {
  if (value.getType() == type)
    return value;
  return UnrealizedConversionCastOp::create(builder, loc, type, value).getResult(0);
}

} // namespace mlir::flash::runner

#endif // FLASH_RUNNER_TRANSFORMS_SUPPORTCALLS_H
