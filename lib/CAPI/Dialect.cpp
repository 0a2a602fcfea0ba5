#include "flash-c/Dialect.h"

#include "flash/Dialect/FlashDialect.h"
#include "flash/InitAll.h"
#include "mlir/CAPI/Registration.h"
#include "mlir/IR/Builders.h"

#include <cstring>

using namespace mlir;
using namespace mlir::flash;

// Upstream's macro would register the dialect without its bufferization.
MlirDialectHandle mlirGetDialectHandle__flash__() { // NOLINT(bugprone-reserved-identifier)
  static const MlirDialectRegistrationHooks hooks = {
      [](MlirDialectRegistry registry) { registerFlashDialect(*unwrap(registry)); },
      [](MlirContext context) {
        DialectRegistry registry;
        registerFlashDialect(registry);
        unwrap(context)->appendDialectRegistry(registry);
        return wrap(unwrap(context)->getOrLoadDialect<FlashDialect>());
      },
      [] { return wrap(FlashDialect::getDialectNamespace()); }};
  return {&hooks};
}

/// The context of `loc`, with the dialect loaded.
static MLIRContext *contextOf(MlirLocation loc) {
  MLIRContext *context = unwrap(loc).getContext();
  if (!context->getLoadedDialect<FlashDialect>())
    mlirDialectHandleLoadDialect(mlirGetDialectHandle__flash__(), wrap(context));
  return context;
}

static MlirAttribute refuse(MlirLocation loc, const Twine &message) {
  emitError(unwrap(loc), message);
  return {};
}

template <typename Attr, typename... Parameters>
static MlirAttribute getChecked(MlirLocation loc, Parameters... parameters) {
  return wrap(
      Attr::getChecked([&] { return emitError(unwrap(loc)); }, contextOf(loc), parameters...));
}

bool mlirAttributeIsAFlashMask(MlirAttribute attr) { return isa<MaskAttr>(unwrap(attr)); }

MlirAttribute mlirFlashMaskAttrGet(MlirLocation loc, MlirFlashMask mask) {
  if (const std::optional<Mask> known = symbolizeMask(mask))
    return wrap(MaskAttr::get(contextOf(loc), *known));
  return refuse(loc, "unknown mask " + Twine(mask));
}

MlirFlashMask mlirFlashMaskAttrGetValue(MlirAttribute attr) {
  return static_cast<MlirFlashMask>(cast<MaskAttr>(unwrap(attr)).getValue());
}

bool mlirAttributeIsAFlashAlignment(MlirAttribute attr) { return isa<AlignmentAttr>(unwrap(attr)); }

MlirAttribute mlirFlashAlignmentAttrGet(MlirLocation loc, MlirFlashAlignment alignment) {
  if (const std::optional<Alignment> known = symbolizeAlignment(alignment))
    return wrap(AlignmentAttr::get(contextOf(loc), *known));
  return refuse(loc, "unknown alignment " + Twine(alignment));
}

MlirFlashAlignment mlirFlashAlignmentAttrGetValue(MlirAttribute attr) {
  return static_cast<MlirFlashAlignment>(cast<AlignmentAttr>(unwrap(attr)).getValue());
}

bool mlirAttributeIsAFlashWindow(MlirAttribute attr) { return isa<WindowAttr>(unwrap(attr)); }

MlirAttribute mlirFlashWindowAttrGet(MlirLocation loc, int64_t left, int64_t right) {
  auto side = [](int64_t distance) {
    return distance == MlirFlashWindowUnbounded ? std::nullopt : std::optional(distance);
  };
  return getChecked<WindowAttr>(loc, side(left), side(right));
}

int64_t mlirFlashWindowAttrGetLeft(MlirAttribute attr) {
  return cast<WindowAttr>(unwrap(attr)).getLeft().value_or(MlirFlashWindowUnbounded);
}

int64_t mlirFlashWindowAttrGetRight(MlirAttribute attr) {
  return cast<WindowAttr>(unwrap(attr)).getRight().value_or(MlirFlashWindowUnbounded);
}

bool mlirAttributeIsAFlashEmptyRows(MlirAttribute attr) { return isa<EmptyRowsAttr>(unwrap(attr)); }

MlirAttribute mlirFlashEmptyRowsAttrGet(MlirLocation loc, MlirFlashEmptyRows kind,
                                        float hiddenScore) {
  const std::optional<EmptyRows> known = symbolizeEmptyRows(kind);
  if (!known)
    return refuse(loc, "unknown kind of empty rows " + Twine(kind));
  const FloatAttr score =
      hiddenScore == 0 ? FloatAttr() : Builder(contextOf(loc)).getF32FloatAttr(hiddenScore);
  return getChecked<EmptyRowsAttr>(loc, *known, score);
}

MlirFlashEmptyRows mlirFlashEmptyRowsAttrGetKind(MlirAttribute attr) {
  return static_cast<MlirFlashEmptyRows>(cast<EmptyRowsAttr>(unwrap(attr)).getKind());
}

float mlirFlashEmptyRowsAttrGetHiddenScore(MlirAttribute attr) {
  const FloatAttr score = cast<EmptyRowsAttr>(unwrap(attr)).getHiddenScore();
  return score ? static_cast<float>(score.getValueAsDouble()) : 0;
}

bool mlirAttributeIsAFlashLayout(MlirAttribute attr) { return isa<LayoutAttr>(unwrap(attr)); }

MlirAttribute mlirFlashLayoutAttrGet(MlirLocation loc, MlirFlashLayouts layouts) {
  SmallVector<Layout, 4> parsed;
  for (const char *field : {layouts.query, layouts.key, layouts.value, layouts.result}) {
    const StringRef letters(field, strnlen(field, sizeof layouts.query));
    const std::optional<Layout> layout = Layout::parse(letters);
    if (!layout)
      return refuse(loc, "layout '" + letters + "' is no permutation of bhsd or thd");
    parsed.push_back(*layout);
  }
  return wrap(LayoutAttr::get(contextOf(loc), {parsed[0], parsed[1], parsed[2], parsed[3]}));
}

MlirFlashLayouts mlirFlashLayoutAttrGetValue(MlirAttribute attr) {
  const Layouts layouts = cast<LayoutAttr>(unwrap(attr)).getValue();
  MlirFlashLayouts letters = {};
  llvm::copy(layouts.query.str(), letters.query);
  llvm::copy(layouts.key.str(), letters.key);
  llvm::copy(layouts.value.str(), letters.value);
  llvm::copy(layouts.result.str(), letters.result);
  return letters;
}
