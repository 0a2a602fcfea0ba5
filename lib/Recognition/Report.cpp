// --flash-report.
#include "Report.h"

#include "Match.h"

#include "flash/Dialect/AttentionShape.h"
#include "flash/Recognition/Passes.h"
#include "flash/Support/OutputFiles.h"
#include "flash/Transforms/KernelChoice.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <map>

namespace mlir::flash {
#define GEN_PASS_DEF_REPORTPASS
#include "flash/Recognition/Passes.h.inc"

std::string ReportRow::shape() const {
  std::string text;
  for (auto [name, size] : sizes)
    text += (name + "=" + (ShapedType::isStatic(size) ? std::to_string(size) : "?") + " ").str();
  return text + element;
}

std::string ReportRow::maskText() const { return mask.empty() ? "none" : llvm::join(mask, ", "); }

std::string ReportRow::featureText() const {
  return features.empty() ? "-" : llvm::join(features, ", ");
}

namespace {

using Row = ReportRow;

/// The names and the first file position in a location.
std::string describe(Location loc) {
  SmallVector<std::string> parts;
  if (auto name = loc->findInstanceOf<NameLoc>())
    parts.push_back(name.getName().str());
  if (auto file = loc->findInstanceOf<FileLineColLoc>())
    parts.push_back(llvm::formatv("{0}:{1}", file.getFilename().getValue(), file.getLine()));
  return parts.empty() ? "unknown" : llvm::join(parts, " at ");
}

/// An optional input goes by the name of its feature, unless there is a plainer one. One that is as
/// large as the scores also shows its shape.
std::string describe(const View &view) {
  std::string label = llvm::StringSwitch<StringRef>(view.name)
                          .Case("runtime_scale", "run-time scale")
                          .Case("query_valid", "query padding")
                          .Case("key_valid", "key padding")
                          .Case("boolean_mask", "dense")
                          .Default(flashrt::nameOf(*view.row->feature))
                          .str();
  using flashrt::operand::Axis;
  if (!view.row->axes.contains(Axis::Queries) || !view.row->axes.contains(Axis::Keys))
    return label;
  const auto sizes = llvm::map_range(view.getType().getShape(), [](int64_t n) {
    return ShapedType::isStatic(n) ? std::to_string(n) : "?";
  });
  return label + " " + llvm::join(sizes, "x");
}

Row describe(Operation *op, flashrt::Target target, ElementAnalysis &analysis, bool draws) {
  const AttentionCall call(op);
  const AttentionOperands &operands = call.operands;
  const AttentionOptions &options = call.options;
  const AttentionShape &shape = call.shape;
  Row row{op};
  for (auto [name, extent] : {std::pair("B", Extent::Batch),
                              {"H", Extent::QueryHeads},
                              {"Hkv", Extent::KeyHeads},
                              {"Sq", Extent::Queries},
                              {"Sk", Extent::Keys},
                              {"D", Extent::KeyWidth},
                              {"Dv", Extent::ValueWidth}})
    row.sizes.emplace_back(name, shape.getStaticSize(extent));
  row.element = llvm::formatv("{0}", getElementTypeOrSelf(operands.query));

  const Layouts &layouts = options.layouts;
  row.layout = layouts.query.str();
  if (layouts != Layouts::all(layouts.query))
    row.layout += "," + layouts.key.str() + "," + layouts.value.str() + "," + layouts.result.str();

  auto note = [](SmallVectorImpl<std::string> &list, const auto &condition, std::string text) {
    if (condition)
      list.push_back(std::move(text));
  };
  auto side = [](std::optional<int64_t> n) { return n ? std::to_string(*n) : "any"; };
  const bool causal = options.mask == Mask::Causal;
  note(row.mask, causal, "causal");
  note(row.mask, options.windowLeft || options.windowRight,
       "window " + side(options.windowLeft) + "/" + side(causal ? 0 : options.windowRight));
  note(row.mask, options.alignment == Alignment::BottomRight, "bottom right");

  // Offsets move the mask, and so are listed with it.
  const auto listInputs = [&](OperandRole role) {
    for (const View &view : shape.getViews()) {
      const bool masks =
          role == OperandRole::Mask || view.row->feature == flashrt::Feature::Offsets;
      SmallVectorImpl<std::string> &list = masks ? row.mask : row.features;
      if (view.row->role == role && !llvm::is_contained(list, describe(view)))
        list.push_back(describe(view));
    }
  };
  listInputs(OperandRole::Table);
  note(row.features, call.isQuantized(),
       llvm::formatv("{0} cache", getElementTypeOrSelf(operands.key)));
  note(row.features, options.cap,
       llvm::formatv("cap {0}", llvm::format("%g", options.cap.value_or(0))));
  listInputs(OperandRole::Term);
  note(row.features, options.functions.score, "score function");
  listInputs(OperandRole::Mask);
  note(row.mask, options.functions.visible, "function");
  note(row.features, options.dropout,
       llvm::formatv("dropout {0}", llvm::format("%g", options.dropout.value_or(0))));
  note(row.features, options.returnsProbabilities, "probabilities");
  note(row.features, call.gradients, "gradient");
  note(row.features, options.emptyRows != EmptyRows::Zero,
       ("empty rows " + stringifyEnum(options.emptyRows)).str());
  if (options.scoreType)
    row.features.push_back(llvm::formatv("{0} scores", options.scoreType));

  MaskDescriber masks(analysis, call);
  row.scoreFunction = masks.formula(options.functions.score);
  row.maskFunction = masks.formula(options.functions.visible);
  row.quadratic = masks.explainQuadratic();
  if (draws)
    row.picture = masks.draw();

  KernelChoice choice = chooseKernel(op, target);
  if (choice.storesFunctions)
    row.quadratic =
        "the kernel calls no functions, so their values are stored for each query and key";
  else if (options.functions.visible && choice.obstacle.empty())
    row.tiles = masks.sampleTiles();
  row.kernel = std::move(choice.kernel);
  row.reason = std::move(choice.obstacle);
  return row;
}

/// In program order.
SmallVector<Row, 0> collectRows(Operation *root, flashrt::Target target, bool draws) {
  DenseMap<Operation *, Row> misses;
  const std::string pending = "it can be fused, but --flash-fuse has not run";
  for (Block *block : findBlocksWithSoftmax(root)) {
    MatchContext cx(*block);
    for (Value softmax : findSoftmaxes(cx, *block)) {
      Operation *op = softmax.getDefiningOp();
      cx.usesFunctions = false;
      if (succeeded(matchAttention(cx, softmax))) {
        misses[op] = {.op = op, .reason = pending};
        continue;
      }
      misses[op] = {.op = op, .reason = cx.reason, .mayBeAttention = cx.mayBeAttention};
      cx.usesFunctions = true;
      if (cx.mayBeAttention && succeeded(matchAttention(cx, softmax)))
        misses[op].reason += "; only a score function fuses that";
      else
        misses[op].reason = cx.reason;
    }
  }

  SmallVector<Row, 0> rows;
  std::map<Block *, ElementAnalysis> analyses;
  root->walk([&](Operation *op) {
    if (isAttentionCall(op))
      rows.push_back(describe(
          op, target, analyses.try_emplace(op->getBlock(), *op->getBlock()).first->second, draws));
    else if (op->getName().getStringRef() == "tm_tensor.attention")
      rows.push_back({.op = op, .reason = pending});
    else if (misses.contains(op))
      rows.push_back(misses[op]);
  });
  for (Row &row : rows)
    row.location = describe(row.op->getLoc());
  return rows;
}

void printJson(raw_ostream &os, ArrayRef<Row> rows) {
  using namespace llvm::json;
  auto asUtf8 = [](const std::string &text) { return isUTF8(text) ? text : fixUTF8(text); };
  Array fused, missed;
  for (const Row &row : rows) {
    Object entry{{"location", asUtf8(row.location)}};
    if (auto function = row.op->getParentOfType<FunctionOpInterface>())
      entry["function"] = asUtf8(function.getName().str());
    if (!row.isFused()) {
      entry["reason"] = row.reason;
      entry["may_be_attention"] = row.mayBeAttention;
      entry["decomposed"] = row.isDecomposed();
      missed.push_back(std::move(entry));
      continue;
    }
    Object shape;
    for (auto [name, size] : row.sizes)
      shape[name] = ShapedType::isStatic(size) ? llvm::json::Value(size) : nullptr;
    entry["op"] = row.op->getName().getStringRef();
    entry["shape"] = std::move(shape);
    entry["element"] = row.element;
    entry["layout"] = row.layout;
    entry["mask"] = Array(row.mask);
    entry["features"] = Array(row.features);
    entry["kernel"] = row.kernel;
    for (const auto &[key, text] : {std::pair("score_function", row.scoreFunction),
                                    {"mask_function", row.maskFunction},
                                    {"quadratic", row.quadratic}})
      if (!text.empty())
        entry[key] = text;
    if (!row.tiles.rows.empty())
      entry["tiles_skipped"] = row.tiles.shareOf(MaskPicture::Hidden);
    fused.push_back(std::move(entry));
  }
  os << llvm::formatv("{0:2}\n", llvm::json::Value(Object{{"fused", std::move(fused)},
                                                          {"left_alone", std::move(missed)}}));
}

struct ReportPass : impl::ReportPassBase<ReportPass> {
  using Base::Base;

  void runOnOperation() override {
    markAllAnalysesPreserved();
    const std::optional<flashrt::Target> machine = flashrt::parseTarget(target.getValue());
    if (!machine)
      return fail("unknown target '" + target + "'; choose from " +
                  llvm::join(flashrt::targetNames, ", "));

    const SmallVector<Row, 0> rows =
        collectRows(getOperation(), *machine, format == ReportFormat::Html);
    if (format != ReportFormat::Remarks)
      write(rows);
    for (const Row &row : rows) {
      const Location loc = row.op->getLoc();
      const StringRef verdict =
          row.isDecomposed() ? "attention will be decomposed: " : "softmax was not fused: ";
      if (strict && !row.isFused()) {
        emitError(loc) << verdict << row.reason;
        signalPassFailure();
      } else if (format == ReportFormat::Remarks && !row.isFused()) {
        emitRemark(loc) << verdict << row.reason;
      } else if (format == ReportFormat::Remarks) {
        emitRemark(loc) << "fused attention: " << row.shape() << "; layout " << row.layout
                        << "; mask " << row.maskText() << "; features " << row.featureText()
                        << "; kernel " << row.kernel;
      }
    }
  }

private:
  void fail(const Twine &message) {
    emitError(UnknownLoc::get(&getContext()), message);
    signalPassFailure();
  }

  void write(ArrayRef<Row> rows) {
    auto print = format == ReportFormat::Json   ? printJson
                 : format == ReportFormat::Html ? printPage
                                                : printTable;
    if (output.empty())
      return print(llvm::errs(), rows);
    if (llvm::Error error = writeFiles({{output, [&](raw_ostream &os) { print(os, rows); }}}))
      fail(llvm::toString(std::move(error)));
  }
};

} // namespace
} // namespace mlir::flash
