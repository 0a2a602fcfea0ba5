// What the commands say about themselves.
#ifndef FLASH_SUPPORT_COMMANDLINE_H
#define FLASH_SUPPORT_COMMANDLINE_H

namespace mlir::flash {

/// Has --version print the tool's name with Flash's version and MLIR's.
void setVersionPrinter(const char *tool);

/// Adds --help-flash, which lists Flash's passes and their options, and none of MLIR's.
void registerFlashHelp();

} // namespace mlir::flash

#endif // FLASH_SUPPORT_COMMANDLINE_H
