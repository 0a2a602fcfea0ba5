// NumPy's .npy format. Nothing here needs MLIR.
#ifndef FLASH_RUNNER_NPY_H
#define FLASH_RUNNER_NPY_H

#include "flash/Runner/Array.h"

namespace mlir::flash {

/// Reads the contents of a file of version 1, 2 or 3, in either byte order and either axis order.
llvm::Expected<Array> parseNpy(llvm::StringRef contents);

/// Reads a file, or standard input for "-". Errors name the file.
llvm::Expected<Array> readNpy(llvm::StringRef path);

/// Writes `array`, as float32 if it is bf16, which NumPy lacks.
void writeNpy(llvm::raw_ostream &stream, const Array &array);

} // namespace mlir::flash

#endif // FLASH_RUNNER_NPY_H
