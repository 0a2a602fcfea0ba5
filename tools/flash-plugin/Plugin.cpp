// The entry points of mlir-opt's --load-dialect-plugin and --load-pass-plugin.
#include "flash/InitAll.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Flash", FLASH_VERSION,
          [](mlir::DialectRegistry *registry) { mlir::flash::registerFlashDialect(*registry); }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Flash", FLASH_VERSION, mlir::flash::registerFlashPasses};
}
