#include "Json.h"

#include "Functions.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::flash::bridge {

namespace json = llvm::json;

/// Tells an original from a new op that is given its address, as the address tells it from a clone.
static constexpr llvm::StringLiteral kOriginAttrName = "bridge.origin";

unsigned getPlace(Location location) {
  auto position = location->findInstanceOf<FileLineColLoc>();
  return position ? position.getColumn() : 0;
}

/// JSON has no NaN or infinity, so a float is text, which its type tells from a string.
static json::Value writeFloat(double x) { return llvm::formatv("{0}", llvm::format("%.17g", x)); }

static json::Value writeAttribute(Attribute attribute) {
  const auto writeAll = [](auto &&range) {
    return json::Array(llvm::map_range(range, writeAttribute));
  };
  return TypeSwitch<Attribute, json::Value>(attribute)
      .Case([](BoolAttr flag) { return flag.getValue(); })
      .Case([](IntegerAttr integer) { return integer.getValue().getSExtValue(); })
      .Case([](FloatAttr real) { return writeFloat(real.getValueAsDouble()); })
      .Case([](StringAttr text) { return text.str(); })
      .Case([&](ArrayAttr array) { return writeAll(array); })
      .Case<DenseI32ArrayAttr, DenseI64ArrayAttr>(
          [](auto array) { return json::Array(array.asArrayRef()); })
      .Case(
          [](SplatElementsAttr splat) { return writeAttribute(splat.getSplatValue<Attribute>()); })
      .Case([&](DenseElementsAttr dense) { return writeAll(dense.getValues<Attribute>()); })
      .Default([](Attribute other) { return llvm::formatv("{0}", other).str(); });
}

/// The loop that each axis of each operand follows; null for an axis of size 1 that follows none.
static json::Value writeLoops(linalg::LinalgOp op) {
  json::Array maps, reduces;
  for (AffineMap map : op.getIndexingMapsArray())
    maps.push_back(
        json::Array(llvm::map_range(map.getResults(), [](AffineExpr index) -> json::Value {
          if (auto loop = dyn_cast<AffineDimExpr>(index))
            return loop.getPosition();
          return index == 0 ? json::Value(nullptr) : llvm::formatv("{0}", index);
        })));
  for (utils::IteratorType iterator : op.getIteratorTypesArray())
    reduces.push_back(iterator == utils::IteratorType::reduction);
  return json::Object{{"maps", std::move(maps)}, {"reduces", std::move(reduces)}};
}

/// Under the names that the Python package gives them. `operands` has each one's position.
static json::Value writeAttention(AttentionOpInterface op) {
  json::Object operands, settings;
  AttentionOperands given = op.getAttentionOperands();
  const auto positionOf = [&](Value value) {
    return llvm::find(op->getOperands(), value) - op->operand_begin();
  };
  const auto addOperand = [&](StringRef name, Value value) {
    if (value)
      operands[name] = positionOf(value);
  };
#define FLASHRT_VIEW(field, member, ...) addOperand(#field, given.member);
#define FLASHRT_INDEX(field, member) addOperand(#field, given.member);
#include "flashrt/operands.def"

  const AttentionOptions options = op.getOptions();
  const auto set = [&](StringRef name, const auto &isGiven, json::Value value) {
    if (isGiven)
      settings[name] = std::move(value);
  };
  set("causal", options.mask == Mask::Causal, true);
  set("alignment", options.alignment == Alignment::BottomRight, "bottom_right");
  set("window_left", options.windowLeft, options.windowLeft);
  set("window_right", options.windowRight, options.windowRight);
  set("scale", options.scale, options.scale);
  set("cap", options.cap, options.cap);
  set("dropout", options.dropout, options.dropout);
  set("empty_rows", true, stringifyEnum(options.emptyRows));
  set("hidden_score", options.scoresHiddenKeys(), options.hiddenScore);
  set("score_type", options.scoreType,
      isa_and_nonnull<Float16Type>(options.scoreType) ? "float16" : "bfloat16");

  if (options.functions)
    settings["functions"] = writeFunctions(AttentionCall(op));

  const Layouts &layouts = options.layouts;
  return json::Object{{"operands", std::move(operands)},
                      {"captures", json::Array(llvm::map_range(given.captures, positionOf))},
                      {"settings", std::move(settings)},
                      {"layouts", json::Object{{"query", layouts.query.str()},
                                               {"key", layouts.key.str()},
                                               {"value", layouts.value.str()},
                                               {"output", layouts.result.str()}}}};
}

static json::Value writeAttributes(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return writeLoops(structured);
  if (auto attention = dyn_cast<AttentionOpInterface>(op))
    return writeAttention(attention);
  json::Object attributes;
  for (NamedAttribute attribute : op->getAttrDictionary())
    attributes[attribute.getName().str()] = writeAttribute(attribute.getValue());
  return attributes;
}

JsonWriter::JsonWriter(Block &body) : body(body) {
  define(body.getArguments());
  Builder builder(body.getParentOp());
  for (Operation &op : body) {
    op.setDiscardableAttr(kOriginAttrName, builder.getIndexAttr(originals.size()));
    originals.push_back({&op, count, listReads(&op)});
    define(op.getResults());
  }
}

const JsonWriter::Original *JsonWriter::findOriginal(Operation *op) const {
  auto origin = op->getAttrOfType<IntegerAttr>(kOriginAttrName);
  return origin && originals[origin.getInt()].op == op ? &originals[origin.getInt()] : nullptr;
}

int64_t JsonWriter::number(Value value) {
  const auto [found, isNew] = numbers.try_emplace(value, count);
  count += isNew;
  return found->second;
}

/// One entry for each use, by the op or within it, of a value of the function's own block.
SmallVector<int64_t> JsonWriter::listReads(Operation *op) {
  SmallVector<int64_t> reads;
  op->walk([&](Operation *user) {
    for (Value operand : user->getOperands())
      if (operand.getParentBlock() == &body)
        reads.push_back(number(operand));
  });
  return reads;
}

json::Array JsonWriter::define(ValueRange values) {
  json::Array defined;
  for (Value value : values) {
    json::Value shape = nullptr;
    if (auto tensor = dyn_cast<RankedTensorType>(value.getType()))
      shape = json::Array(llvm::map_range(tensor.getShape(), [](int64_t size) {
        return ShapedType::isStatic(size) ? json::Value(size) : nullptr;
      }));
    defined.push_back(
        {number(value), llvm::formatv("{0}", getElementTypeOrSelf(value)), std::move(shape)});
  }
  return defined;
}

json::Value JsonWriter::write() {
  numbers.clear();
  for (BlockArgument argument : body.getArguments())
    numbers[argument] = argument.getArgNumber();
  for (Operation &op : body)
    if (const Original *original = findOriginal(&op))
      for (OpResult result : op.getResults())
        numbers[result] = original->firstResult + result.getResultNumber();
  return write(body);
}

json::Value JsonWriter::write(Block &block) {
  json::Object written{{"arguments", define(block.getArguments())}};
  json::Array ops;
  for (Operation &op : block)
    ops.push_back(write(&op));
  written["ops"] = std::move(ops);
  return written;
}

json::Value JsonWriter::write(Operation *op) {
  json::Array operands, blocks;
  for (Value operand : op->getOperands())
    operands.push_back(number(operand));
  for (Region &region : op->getRegions())
    for (Block &block : region)
      blocks.push_back(write(block));
  json::Object written{{"name", op->getName().getStringRef().str()},
                       {"operands", std::move(operands)},
                       {"results", define(op->getResults())},
                       {"attributes", writeAttributes(op)},
                       {"blocks", std::move(blocks)},
                       {"place", getPlace(op->getLoc())},
                       {"reads", json::Array(listReads(op))}};
  if (const Original *original = findOriginal(op)) {
    written["origin"] = original - originals.begin();
    written["old_reads"] = json::Array(original->reads);
  }
  return written;
}

} // namespace mlir::flash::bridge
