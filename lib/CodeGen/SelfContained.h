// Keeps generated code from calling the compiler's support library, libgcc or compiler-rt.
//
// LLVM leaves what a processor lacks to routines such as __truncsfbf2, and assumes that the system
// has them. Many do not: that one came with GCC 13, and those for f16 with GCC 12.
#ifndef FLASH_LIB_CODEGEN_SELFCONTAINED_H
#define FLASH_LIB_CODEGEN_SELFCONTAINED_H

namespace llvm {
class Module;
} // namespace llvm

namespace mlir::flash {

/// Leaves the C library as the only one that instruction selection will call. It must come after
/// optimisation, which would undo it.
void makeSelfContained(llvm::Module &module);

} // namespace mlir::flash

#endif // FLASH_LIB_CODEGEN_SELFCONTAINED_H
