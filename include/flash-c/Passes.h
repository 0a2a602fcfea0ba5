/* Flash's passes and pipelines, in the manner of MLIR's C API. */
#ifndef FLASH_C_PASSES_H
#define FLASH_C_PASSES_H

#include "mlir-c/IR.h"
#include "mlir-c/Pass.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Registers the flash dialect, and the upstream dialects and interfaces that the pipelines use. */
MLIR_CAPI_EXPORTED void mlirFlashRegisterDialects(MlirDialectRegistry registry);

/* Makes every pass and pipeline known by name to mlirOpPassManagerAddPipeline(). */
MLIR_CAPI_EXPORTED void mlirFlashRegisterPasses(void);

/* These add --flash-fuse and --flash-pipeline to a pass manager for modules. `options` is as on the
 * command line, such as "target=sm_80 strict"; if it is bad, `onError` is given the reason. */
MLIR_CAPI_EXPORTED MlirLogicalResult mlirFlashAddFusePipeline(MlirOpPassManager pm,
                                                              MlirStringRef options,
                                                              MlirStringCallback onError,
                                                              void *userData);
MLIR_CAPI_EXPORTED MlirLogicalResult mlirFlashAddPipeline(MlirOpPassManager pm,
                                                          MlirStringRef options,
                                                          MlirStringCallback onError,
                                                          void *userData);

#ifdef __cplusplus
}
#endif

#endif /* FLASH_C_PASSES_H */
