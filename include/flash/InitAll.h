// Registration, for tools and for compilers that embed Flash. Link Flash::Passes.
#ifndef FLASH_INITALL_H
#define FLASH_INITALL_H

namespace mlir {
class DialectRegistry;

namespace flash {

/// Registers the flash dialect and the interfaces of its ops.
void registerFlashDialect(DialectRegistry &registry);

/// Registers the upstream dialects and interfaces that Flash's pipelines need.
void registerHostDialects(DialectRegistry &registry);

/// Registers Flash's passes and pipelines.
void registerFlashPasses();

/// The same together with everything upstream, and a stand-in for torch-mlir's `tm_tensor`.
void registerEverything(DialectRegistry &registry);

} // namespace flash
} // namespace mlir

#endif // FLASH_INITALL_H
