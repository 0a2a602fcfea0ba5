#include "flash/Dialect/FlashDialect.h"

#include "StoredForms.h"
#include "flash/Dialect/Marks.h"
#include "flashrt/thresholds.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flash;

#include "flash/Dialect/FlashDialect.cpp.inc"
#include "flash/Dialect/FlashEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "flash/Dialect/FlashAttributes.cpp.inc"

namespace {

struct Inlining : DialectInlinerInterface {
  explicit Inlining(Dialect *dialect) : DialectInlinerInterface(dialect) {}

  // An op finds its stream and workspace among its own function's arguments, so it stays with them.
  bool isLegalToInline(Operation *op, Region *, bool, IRMapping &) const override {
    auto function = op->getParentOfType<FunctionOpInterface>();
    return !function || llvm::none_of(llvm::seq(function.getNumArguments()), [&](unsigned number) {
      return function.getArgAttr(number, kStreamAttrName) ||
             function.getArgAttr(number, kWorkspaceAttrName);
    });
  }
};

} // namespace

void FlashDialect::initialize() {
  addInterfaces<BytecodeVersioning, Inlining>();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "flash/Dialect/FlashAttributes.cpp.inc"
      >();
  addAttentionOps();
  addDataOps();
}

//===----------------------------------------------------------------------===//
// Layouts
//===----------------------------------------------------------------------===//

std::optional<Layout> Layout::parse(StringRef letters) {
  const bool packed = letters.size() == 3;
  if (!std::ranges::is_permutation(letters, StringRef(packed ? "thd" : "bhsd")))
    return std::nullopt;
  auto find = [&](char letter) { return static_cast<int>(letters.find(letter)); };
  return Layout{packed ? kAbsent : find('b'), find('h'), find(packed ? 't' : 's'), find('d')};
}

std::string Layout::str() const {
  std::string letters(getRank(), 'b');
  letters[head] = 'h';
  letters[sequence] = isPacked() ? 't' : 's';
  letters[width] = 'd';
  return letters;
}

static ParseResult parseLayout(AsmParser &parser, Layout &layout) {
  const SMLoc loc = parser.getCurrentLocation();
  StringRef letters;
  if (parser.parseKeyword(&letters))
    return failure();
  const std::optional<Layout> parsed = Layout::parse(letters);
  if (!parsed)
    return parser.emitError(loc) << "layout '" << letters << "' is no permutation of bhsd or thd";
  layout = *parsed;
  return success();
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  if (parser.parseLess())
    return {};
  Layouts layouts;
  if (succeeded(parser.parseOptionalKeyword("query"))) {
    auto parseNext = [&](StringRef name, Layout &layout) {
      return parser.parseComma() || parser.parseKeyword(name) || parser.parseEqual() ||
             parseLayout(parser, layout);
    };
    if (parser.parseEqual() || parseLayout(parser, layouts.query) ||
        parseNext("key", layouts.key) || parseNext("value", layouts.value) ||
        parseNext("result", layouts.result))
      return {};
  } else {
    if (parseLayout(parser, layouts.query))
      return {};
    layouts = Layouts::all(layouts.query);
    if (succeeded(parser.parseOptionalComma()) && parseLayout(parser, layouts.key))
      return {};
    layouts.value = layouts.key;
  }
  return parser.parseGreater() ? Attribute() : get(parser.getContext(), layouts);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  const auto [query, key, value, result] = getValue();
  if (query != result || key != value)
    printer << "<query = " << query.str() << ", key = " << key.str() << ", value = " << value.str()
            << ", result = " << result.str() << ">";
  else if (query != key)
    printer << "<" << query.str() << ", " << key.str() << ">";
  else
    printer << "<" << query.str() << ">";
}

//===----------------------------------------------------------------------===//
// Windows and empty rows
//===----------------------------------------------------------------------===//

LogicalResult WindowAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 std::optional<int64_t> left, std::optional<int64_t> right) {
  // (window-sides)
  const int64_t least = std::min(left.value_or(0), right.value_or(0));
  if (least < 0)
    return emitError() << "a window cannot reach " << least << " keys; leave an open side out";
  return success();
}

bool flash::takesHiddenScore(EmptyRows kind) {
  switch (kind) {
  case EmptyRows::Zero:
  case EmptyRows::Nan:
  case EmptyRows::Mean:
    return false;
  case EmptyRows::Fill:
  case EmptyRows::FillThenBias:
  case EmptyRows::Penalty:
    return true;
  }
  llvm_unreachable("unknown kind of empty rows");
}

LogicalResult EmptyRowsAttr::verify(function_ref<InFlightDiagnostic()> emitError, EmptyRows kind,
                                    FloatAttr hiddenScore) {
  const bool takesScore = takesHiddenScore(kind);
  if (takesScore != static_cast<bool>(hiddenScore))
    return emitError() << stringifyEmptyRows(kind) << (takesScore ? " needs a" : " takes no")
                       << " score for hidden keys";
  // (hidden-score)
  const double score = hiddenScore ? hiddenScore.getValueAsDouble() : 0;
  if (hiddenScore && !(std::isfinite(score) && score <= flashrt::greatestHiddenScore))
    return emitError() << "the score of hidden keys must be finite and at most "
                       << static_cast<int>(flashrt::greatestHiddenScore) << ", but is " << score;
  return success();
}

Attribute EmptyRowsAttr::parse(AsmParser &parser, Type) {
  const SMLoc loc = parser.getCurrentLocation();
  if (parser.parseLess())
    return {};
  const FailureOr<EmptyRows> kind = FieldParser<EmptyRows>::parse(parser);
  if (failed(kind))
    return {};
  FloatAttr score;
  if (succeeded(parser.parseOptionalLParen()) &&
      (parser.parseAttribute(score, parser.getBuilder().getF32Type()) || parser.parseRParen()))
    return {};
  if (parser.parseGreater())
    return {};
  return parser.getChecked<EmptyRowsAttr>(loc, parser.getContext(), *kind, score);
}

void EmptyRowsAttr::print(AsmPrinter &printer) const {
  printer << "<" << stringifyEmptyRows(getKind());
  if (FloatAttr score = getHiddenScore()) {
    printer << "(";
    printer.printAttributeWithoutType(score);
    printer << ")";
  }
  printer << ">";
}
