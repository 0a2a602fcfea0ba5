// Turns the region of an attention op into the functions of flashrt/functions.h.
#ifndef FLASH_LIB_CONVERSION_COMPILEFUNCTIONS_H
#define FLASH_LIB_CONVERSION_COMPILEFUNCTIONS_H

#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/Emitter.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::flash {

/// Along which of a problem's axes the threads need separate sums for a capture's gradient. They
/// need none along one that indexes the capture itself.
struct SumCopies {
  SumCopies(Value score, int64_t capture);

  bool perSequence = false, perKeyHead = false;
};

/// Adds functions to a module. Equal ones, such as those of a model's layers, are kept once.
class FunctionCompiler {
public:
  explicit FunctionCompiler(ModuleOp module) : symbols(module) {}

  /// The op is on memrefs, and has the function in question.
  LLVM::LLVMFuncOp compileScore(const AttentionCall &call);
  LLVM::LLVMFuncOp compileScoreGradient(const AttentionCall &call);
  LLVM::LLVMFuncOp compileVisible(const AttentionCall &call);
  LLVM::LLVMFuncOp compileClassify(const AttentionCall &call);

private:
  /// `body` gets the context, the integers as indices, and the arrays. It may return a result.
  LLVM::LLVMFuncOp define(const AttentionCall &call, StringRef name, int integers, int arrays,
                          Type result, function_ref<Value(Emitter &, ValueRange)> body);

  SymbolTable symbols;
  DenseMap<llvm::hash_code, SmallVector<LLVM::LLVMFuncOp, 1>> defined;
};

} // namespace mlir::flash

#endif // FLASH_LIB_CONVERSION_COMPILEFUNCTIONS_H
