/* The flash dialect and its attributes, in the manner of MLIR's C API. Ops are made with
 * mlirOperationCreate(). Their `score_type` is a builtin attribute, from mlirTypeAttrGet(). */
#ifndef FLASH_C_DIALECT_H
#define FLASH_C_DIALECT_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

/* mlirGetDialectHandle__flash__(), which brings the interfaces of the ops along. */
MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(Flash, flash);

/* A function below that takes a location checks its arguments. If they are bad, it reports an error
 * there and returns a null attribute. */

typedef int32_t MlirFlashMask;
enum { MlirFlashMaskNone = 0, MlirFlashMaskCausal = 1 };

MLIR_CAPI_EXPORTED bool mlirAttributeIsAFlashMask(MlirAttribute attr);
MLIR_CAPI_EXPORTED MlirAttribute mlirFlashMaskAttrGet(MlirLocation loc, MlirFlashMask mask);
MLIR_CAPI_EXPORTED MlirFlashMask mlirFlashMaskAttrGetValue(MlirAttribute attr);

typedef int32_t MlirFlashAlignment;
enum { MlirFlashAlignmentTopLeft = 0, MlirFlashAlignmentBottomRight = 1 };

MLIR_CAPI_EXPORTED bool mlirAttributeIsAFlashAlignment(MlirAttribute attr);
MLIR_CAPI_EXPORTED MlirAttribute mlirFlashAlignmentAttrGet(MlirLocation loc,
                                                           MlirFlashAlignment alignment);
MLIR_CAPI_EXPORTED MlirFlashAlignment mlirFlashAlignmentAttrGetValue(MlirAttribute attr);

/* An open side of a window. */
enum { MlirFlashWindowUnbounded = -1 };

MLIR_CAPI_EXPORTED bool mlirAttributeIsAFlashWindow(MlirAttribute attr);
MLIR_CAPI_EXPORTED MlirAttribute mlirFlashWindowAttrGet(MlirLocation loc, int64_t left,
                                                        int64_t right);
MLIR_CAPI_EXPORTED int64_t mlirFlashWindowAttrGetLeft(MlirAttribute attr);
MLIR_CAPI_EXPORTED int64_t mlirFlashWindowAttrGetRight(MlirAttribute attr);

typedef int32_t MlirFlashEmptyRows;
enum {
  MlirFlashEmptyRowsZero = 0,
  MlirFlashEmptyRowsMean = 1,
  MlirFlashEmptyRowsFill = 2,
  MlirFlashEmptyRowsPenalty = 3,
  MlirFlashEmptyRowsNan = 4,
  MlirFlashEmptyRowsFillThenBias = 5
};

/* `hiddenScore` is for the two fills and penalty, and is otherwise 0. */
MLIR_CAPI_EXPORTED bool mlirAttributeIsAFlashEmptyRows(MlirAttribute attr);
MLIR_CAPI_EXPORTED MlirAttribute mlirFlashEmptyRowsAttrGet(MlirLocation loc,
                                                           MlirFlashEmptyRows kind,
                                                           float hiddenScore);
MLIR_CAPI_EXPORTED MlirFlashEmptyRows mlirFlashEmptyRowsAttrGetKind(MlirAttribute attr);
MLIR_CAPI_EXPORTED float mlirFlashEmptyRowsAttrGetHiddenScore(MlirAttribute attr);

/* Each is a permutation of "bhsd" or of "thd", ended by a zero. */
typedef struct MlirFlashLayouts {
  char query[5], key[5], value[5], result[5];
} MlirFlashLayouts;

MLIR_CAPI_EXPORTED bool mlirAttributeIsAFlashLayout(MlirAttribute attr);
MLIR_CAPI_EXPORTED MlirAttribute mlirFlashLayoutAttrGet(MlirLocation loc, MlirFlashLayouts layouts);
MLIR_CAPI_EXPORTED MlirFlashLayouts mlirFlashLayoutAttrGetValue(MlirAttribute attr);

#ifdef __cplusplus
}
#endif

#endif /* FLASH_C_DIALECT_H */
