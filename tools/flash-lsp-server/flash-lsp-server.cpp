// mlir-lsp-server with the flash dialect.
#include "flash/InitAll.h"
#include "flash/Support/CommandLine.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::flash::registerEverything(registry);
  mlir::flash::setVersionPrinter("flash-lsp-server");
  return mlir::failed(mlir::MlirLspServerMain(argc, argv, registry)) ? EXIT_FAILURE : EXIT_SUCCESS;
}
