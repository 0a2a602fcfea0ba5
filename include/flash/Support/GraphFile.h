// Reading graphs as people save them.
#ifndef FLASH_SUPPORT_GRAPHFILE_H
#define FLASH_SUPPORT_GRAPHFILE_H

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::flash {

/// Opens MLIR text or bytecode, or standard input for "-". Text may start with a byte-order mark,
/// of UTF-8 or UTF-16. On failure, returns null and sets `error` to a message that names the file.
std::unique_ptr<llvm::MemoryBuffer> openGraphFile(StringRef path, std::string *error);

/// If `graph` is in a dialect that must be converted to linalg first, says how.
std::optional<std::string> adviseOnGraph(StringRef graph, const DialectRegistry &registry);

/// While it lives, errors get that advice as a note. Create it after the handler that prints.
class DialectAdviser : public ScopedDiagnosticHandler {
public:
  explicit DialectAdviser(MLIRContext *context);
};

} // namespace mlir::flash

#endif // FLASH_SUPPORT_GRAPHFILE_H
