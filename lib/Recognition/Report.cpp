// --flash-report.
#include "Match.h"

#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/ProblemKind.h"
#include "flash/Recognition/Passes.h"
#include "flash/Support/OutputFiles.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace mlir::flash {
#define GEN_PASS_DEF_REPORTPASS
#include "flash/Recognition/Passes.h.inc"

namespace {

/// An attention op, or a softmax that was left alone.
struct Row {
  Operation *op;
  SmallVector<std::pair<StringRef, int64_t>> sizes;
  std::string element, layout, kernel;
  SmallVector<std::string> mask, features;
  std::string reason; ///< Empty if it was fused.
  bool mayBeAttention = true;

  bool isFused() const { return reason.empty(); }

  std::string shape() const {
    std::string text;
    for (auto [name, size] : sizes)
      text += (name + "=" + (ShapedType::isStatic(size) ? std::to_string(size) : "?") + " ").str();
    return text + element;
  }
  std::string maskText() const { return mask.empty() ? "none" : llvm::join(mask, ", "); }
  std::string featureText() const { return features.empty() ? "-" : llvm::join(features, ", "); }
};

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
  const std::string label = llvm::StringSwitch<StringRef>(view.name)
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

Row describe(Operation *op, flashrt::Target target) {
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
  note(row.features, options.cap,
       llvm::formatv("cap {0}", llvm::format("%g", options.cap.value_or(0))));
  listInputs(OperandRole::Term);
  listInputs(OperandRole::Mask);
  note(row.features, options.dropout,
       llvm::formatv("dropout {0}", llvm::format("%g", options.dropout.value_or(0))));
  note(row.features, options.returnsProbabilities, "probabilities");
  note(row.features, call.gradients, "gradient");
  note(row.features, options.emptyRows != EmptyRows::Zero,
       ("empty rows " + stringifyEnum(options.emptyRows)).str());
  if (options.scoreType)
    row.features.push_back(llvm::formatv("{0} scores", options.scoreType));

  const flashrt::ProblemKind kind = getProblemKind(op);
  if (const std::optional<flashrt::ProblemKind> padded = flashrt::padToFit(target, kind))
    row.kernel = flashrt::findKernel(target, *padded)->name;
  else
    row.kernel = "decomposed: " + flashrt::whyNoKernel(target, kind);
  return row;
}

/// In program order.
SmallVector<Row, 0> collectRows(Operation *root, flashrt::Target target) {
  DenseMap<Operation *, Row> misses;
  const std::string pending = "it can be fused, but --flash-fuse has not run";
  for (Block *block : findBlocksWithSoftmax(root)) {
    MatchContext cx(*block);
    for (Value softmax : findSoftmaxes(cx, *block)) {
      Operation *op = softmax.getDefiningOp();
      if (succeeded(matchAttention(cx, softmax)))
        misses[op] = {.op = op, .reason = pending};
      else
        misses[op] = {.op = op, .reason = cx.reason, .mayBeAttention = cx.mayBeAttention};
    }
  }

  SmallVector<Row, 0> rows;
  root->walk([&](Operation *op) {
    if (isAttentionCall(op))
      rows.push_back(describe(op, target));
    else if (op->getName().getStringRef() == "tm_tensor.attention")
      rows.push_back({.op = op, .reason = pending});
    else if (misses.contains(op))
      rows.push_back(misses[op]);
  });
  return rows;
}

void printTable(raw_ostream &os, ArrayRef<Row> rows) {
  using Cells = std::array<std::string, 6>;
  SmallVector<Cells, 0> table{{"location", "shape", "layout", "mask", "features", "kernel"}};
  for (const Row &row : rows)
    if (row.isFused())
      table.push_back({describe(row.op->getLoc()), row.shape(), row.layout, row.maskText(),
                       row.featureText(), row.kernel});
  std::array<size_t, 6> widths{};
  for (const Cells &cells : table)
    for (auto [width, cell] : llvm::zip_equal(widths, cells))
      width = std::max(width, cell.size());

  const size_t fused = table.size() - 1;
  os << fused << " fused, " << rows.size() - fused << " left alone\n";
  for (const Cells &cells : ArrayRef(table).take_front(fused ? table.size() : 0)) {
    for (size_t column = 0; column + 1 < cells.size(); ++column)
      os << llvm::left_justify(cells[column], widths[column] + 2);
    os << cells.back() << '\n';
  }
  for (const Row &row : rows)
    if (!row.isFused())
      os << describe(row.op->getLoc()) << ": softmax was not fused: " << row.reason << '\n';
}

void printJson(raw_ostream &os, ArrayRef<Row> rows) {
  using namespace llvm::json;
  auto asUtf8 = [](const std::string &text) { return isUTF8(text) ? text : fixUTF8(text); };
  Array fused, missed;
  for (const Row &row : rows) {
    Object entry{{"location", asUtf8(describe(row.op->getLoc()))}};
    if (auto function = row.op->getParentOfType<FunctionOpInterface>())
      entry["function"] = asUtf8(function.getName().str());
    if (!row.isFused()) {
      entry["reason"] = row.reason;
      entry["may_be_attention"] = row.mayBeAttention;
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

    const SmallVector<Row, 0> rows = collectRows(getOperation(), *machine);
    if (format != ReportFormat::Remarks)
      write(rows);
    for (const Row &row : rows) {
      const Location loc = row.op->getLoc();
      if (strict && !row.isFused()) {
        emitError(loc) << "softmax was not fused: " << row.reason;
        signalPassFailure();
      } else if (format == ReportFormat::Remarks && !row.isFused()) {
        emitRemark(loc) << "softmax was not fused: " << row.reason;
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
    auto print = format == ReportFormat::Json ? printJson : printTable;
    if (output.empty())
      return print(llvm::errs(), rows);
    if (llvm::Error error = writeFiles({{output, [&](raw_ostream &os) { print(os, rows); }}}))
      fail(llvm::toString(std::move(error)));
  }
};

} // namespace
} // namespace mlir::flash
