// From the LLVM dialect to machine code.
#ifndef FLASH_RUNNER_CODEGEN_CODEGENERATOR_H
#define FLASH_RUNNER_CODEGEN_CODEGENERATOR_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::flash::runner {

/// The function that translateGraph() adds: void (int64_t words[]). The words are the memref
/// descriptors of the graph's arguments, followed by room for those of its results.
inline constexpr llvm::StringLiteral kWordsEntryName = "flash_graph_on_words";

/// How many words a descriptor takes: two pointers, an offset, then the sizes and the strides.
inline size_t descriptorWords(size_t rank) { return 3 + 2 * rank; }

/// Translates the result of lowerGraph(). Null after reporting an error.
std::unique_ptr<llvm::Module> translateGraph(ModuleOp module, llvm::LLVMContext &context);

/// Fails if code for `cpu` could hold an instruction that this machine lacks.
llvm::Error checkRunsHere(StringRef cpu);

/// Compiles `module` to position-independent code for `cpu`: "native", or a name that LLVM knows.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> generateObject(llvm::Module &module,
                                                                   StringRef cpu, bool optimize);

} // namespace mlir::flash::runner

#endif // FLASH_RUNNER_CODEGEN_CODEGENERATOR_H
