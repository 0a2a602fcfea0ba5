/* Makes each attribute, reads it back, and has a bad one of each refused. */
#undef NDEBUG
#include <flash-c/Dialect.h>

#include <assert.h>
#include <string.h>

int main(void) {
  MlirContext context = mlirContextCreate();
  mlirDialectHandleLoadDialect(mlirGetDialectHandle__flash__(), context);
  MlirLocation loc = mlirLocationUnknownGet(context);

  MlirAttribute mask = mlirFlashMaskAttrGet(loc, MlirFlashMaskCausal);
  MlirAttribute window = mlirFlashWindowAttrGet(loc, 31, MlirFlashWindowUnbounded);
  MlirAttribute layout =
      mlirFlashLayoutAttrGet(loc, (MlirFlashLayouts){"thd", "bhds", "bshd", "htd"});

  MlirAttribute align = mlirFlashAlignmentAttrGet(loc, MlirFlashAlignmentBottomRight);
  MlirAttribute fill = mlirFlashEmptyRowsAttrGet(loc, MlirFlashEmptyRowsFill, -10000);
  MlirAttribute mean = mlirFlashEmptyRowsAttrGet(loc, MlirFlashEmptyRowsMean, 0);
  const MlirAttribute all[] = {mask, window, layout, align, fill, mean};
  for (int i = 0; i < 6; ++i) {
    mlirAttributeDump(all[i]);
    assert(mlirAttributeIsAFlashMask(all[i]) == (i == 0));
    assert(mlirAttributeIsAFlashWindow(all[i]) == (i == 1));
    assert(mlirAttributeIsAFlashLayout(all[i]) == (i == 2));
    assert(mlirAttributeIsAFlashAlignment(all[i]) == (i == 3));
    assert(mlirAttributeIsAFlashEmptyRows(all[i]) == (i >= 4));
  }

  assert(mlirContextIsRegisteredOperation(context, mlirStringRefCreateFromCString("flash.merge")));
  assert(mlirFlashMaskAttrGetValue(mask) == MlirFlashMaskCausal);
  assert(mlirFlashWindowAttrGetLeft(window) == 31);
  assert(mlirFlashWindowAttrGetRight(window) == MlirFlashWindowUnbounded);
  const MlirFlashLayouts layouts = mlirFlashLayoutAttrGetValue(layout);
  assert(strcmp(layouts.query, "thd") == 0 && strcmp(layouts.key, "bhds") == 0);
  assert(strcmp(layouts.value, "bshd") == 0 && strcmp(layouts.result, "htd") == 0);
  assert(mlirFlashAlignmentAttrGetValue(align) == MlirFlashAlignmentBottomRight);
  assert(mlirFlashEmptyRowsAttrGetKind(fill) == MlirFlashEmptyRowsFill);
  assert(mlirFlashEmptyRowsAttrGetHiddenScore(fill) == -10000);

  assert(mlirAttributeIsNull(mlirFlashMaskAttrGet(loc, 7)));
  assert(mlirAttributeIsNull(mlirFlashWindowAttrGet(loc, -2, 0)));
  assert(mlirAttributeIsNull(mlirFlashLayoutAttrGet(loc, (MlirFlashLayouts){"thd", "bhhd"})));
  assert(mlirAttributeIsNull(mlirFlashAlignmentAttrGet(loc, -1)));
  assert(mlirAttributeIsNull(mlirFlashEmptyRowsAttrGet(loc, MlirFlashEmptyRowsFill, -1)));
  mlirContextDestroy(context);
  return 0;
}
