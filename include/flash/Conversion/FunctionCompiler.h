// Turns the region of an attention op into the functions of flashrt/functions.h.
#ifndef FLASH_CONVERSION_FUNCTIONCOMPILER_H
#define FLASH_CONVERSION_FUNCTIONCOMPILER_H

#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/Emitter.h"
#include "flashrt/flashrt.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::flash {

/// Adds code to a module: functions for the host, and strings of PTX for a card. Equal ones, such
/// as those of a model's layers, are kept once.
class FunctionCompiler {
public:
  explicit FunctionCompiler(ModuleOp module) : symbols(module) {}

  /// What the context needs, beside the dialects that an Emitter writes.
  static void addDependencies(DialectRegistry &registry);

  /// Fills in all but the captures of the zeroed flashrt_functions that `functions` points at. The
  /// op is on memrefs, and has functions. The code relies on what the captures' types say of their
  /// sizes and strides.
  LogicalResult emitCode(Emitter &emit, const AttentionCall &call, flashrt_device device,
                         Value functions);

private:
  // CompileFunctions.cpp
  LLVM::LLVMFuncOp compileScore(const AttentionCall &call);
  LLVM::LLVMFuncOp compileScoreGradient(const AttentionCall &call);
  LLVM::LLVMFuncOp compileVisible(const AttentionCall &call);
  LLVM::LLVMFuncOp compileClassify(const AttentionCall &call);

  /// `body` gets the context, the integers as indices, and the arrays. It may return a result.
  LLVM::LLVMFuncOp define(const AttentionCall &call, StringRef name, int integers, int arrays,
                          Type result, function_ref<Value(Emitter &, ValueRange)> body);

  /// Null after an error.
  LLVM::GlobalOp definePtx(OwningOpRef<ModuleOp> source);

  SymbolTable symbols;
  DenseMap<llvm::hash_code, SmallVector<LLVM::LLVMFuncOp, 1>> defined;
  llvm::StringMap<LLVM::GlobalOp> definedPtx; ///< By the text of its source.
};

} // namespace mlir::flash

#endif // FLASH_CONVERSION_FUNCTIONCOMPILER_H
