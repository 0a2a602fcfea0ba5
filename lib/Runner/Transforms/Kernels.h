// The functions that stand for a module's linalg ops.
#ifndef FLASH_RUNNER_TRANSFORMS_KERNELS_H
#define FLASH_RUNNER_TRANSFORMS_KERNELS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace mlir::flash::runner {

/// Moves code into functions, and keeps one of each. The code may use values of the caller, which
/// become arguments; pointers among them must not reach memory that another of them writes.
class Kernels {
public:
  explicit Kernels(ModuleOp module) : module(module), symbols(module) {}

  /// Calls the code that `emit` builds.
  void call(ImplicitLocOpBuilder &builder, function_ref<void()> emit);

  /// Calls the code that `emit(begin, end)` builds on ranges that cover `count`, in parallel.
  void callInParallel(ImplicitLocOpBuilder &builder, Value count, Value work,
                      function_ref<void(Value, Value)> emit);

private:
  func::FuncOp define(ImplicitLocOpBuilder &builder, TypeRange parameters,
                      function_ref<void(ValueRange)> emit, SmallVectorImpl<Value> &captures);
  func::FuncOp intern(func::FuncOp function);

  ModuleOp module;
  SymbolTable symbols;
  DenseMap<llvm::hash_code, SmallVector<func::FuncOp, 1>> known;
  int count = 0;
};

} // namespace mlir::flash::runner

#endif // FLASH_RUNNER_TRANSFORMS_KERNELS_H
