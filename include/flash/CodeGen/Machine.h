// From LLVM's IR towards machine code for a CPU.
#ifndef FLASH_CODEGEN_MACHINE_H
#define FLASH_CODEGEN_MACHINE_H

#include "llvm/Support/Error.h"
#include "llvm/Target/TargetMachine.h"

namespace mlir::flash {

/// It makes position-independent code for `cpu`: "native", or a name that LLVM knows.
llvm::Expected<std::unique_ptr<llvm::TargetMachine>> createMachine(llvm::StringRef cpu,
                                                                   bool optimize);

/// Does all that comes before instruction selection. The code will call no library but C's.
void prepareForMachine(llvm::Module &module, llvm::TargetMachine &machine, bool optimize);

} // namespace mlir::flash

#endif // FLASH_CODEGEN_MACHINE_H
