// What the report says of an op's functions and masks.
#include "Report.h"

#include "flash/Analysis/FunctionExpr.h"
#include "flash/Dialect/Functions.h"

namespace mlir::flash {

/// As in the CPU's kernels.
constexpr int64_t kTileQueries = 32, kTileKeys = 128;

/// Cells along each side of a picture, and tiles along each side that are looked at.
constexpr int64_t kMostCells = 64;

MaskDescriber::MaskDescriber(ElementAnalysis &analysis, const AttentionCall &call)
    : analysis(analysis), b(analysis.getBuilder()), call(call) {
  for (Extent extent : {Extent::Batch, Extent::QueryHeads, Extent::Queries, Extent::Keys}) {
    const int64_t size = call.shape.getStaticSize(extent);
    at.push_back(b.variable(at.size(), b.integer(size > 0 ? size : kAssumedLength)));
    if (const auto [view, axis] = call.shape.getSource(extent);
        view && size < 0 && !call.hasBufferSemantics())
      assumedSizes[analysis.extent(view->value, axis->dim)] = b.integer(kAssumedLength);
  }
}

Expr MaskDescriber::readBack(Value result) {
  return readFunction(analysis, result, call.operands.captures, at);
}

std::string MaskDescriber::formula(Value result) {
  std::string text;
  llvm::raw_string_ostream os(text);
  if (!result)
    return text;
  print(os, readBack(result), [&](Expr e) {
    auto argument = dyn_cast_if_present<BlockArgument>(e->value);
    if (e->is(Kind::Var))
      os << kFunctionArgNames[1 + e->slot()];
    else if (argument && argument.getOwner() == result.getParentBlock())
      os << "s";
    else if (argument)
      os << "arg" << argument.getArgNumber();
    else
      os << (e->is(Kind::Scalar) ? "number" : "tensor");
  });
  return text;
}

/// All that positions and the mask function decide. Other operands can only hide more.
Expr MaskDescriber::findVisible() {
  const AttentionOptions &options = call.options;
  SmallVector<Expr> conditions;
  if (options.functions.visible)
    conditions.push_back(readBack(options.functions.visible));
  const bool hasOffsets = llvm::any_of(call.shape.getViews(), [](const View &view) {
    return view.row->feature == flashrt::Feature::Offsets;
  });
  if (!hasOffsets) {
    Expr behind = b.sub(at[2], at[3]);
    if (options.alignment == Alignment::BottomRight)
      behind = b.add(behind, keyCount() - queryCount());
    if (options.mask == Mask::Causal)
      conditions.push_back(b.nonNegative(behind));
    if (options.windowLeft && *options.windowLeft <= INT32_MAX)
      conditions.push_back(b.nonNegative(b.sub(b.integer(*options.windowLeft), behind)));
    if (options.windowRight && *options.windowRight <= INT32_MAX)
      conditions.push_back(b.nonNegative(b.add(behind, *options.windowRight)));
  }
  DenseMap<Expr, Expr> sizes = assumedSizes;
  return b.substitute(b.all(conditions), sizes);
}

/// Boxes of this size, evenly spread if there are too many.
MaskPicture MaskDescriber::classify(int64_t height, int64_t width) {
  Expr visible = findVisible();
  const auto cut = [&](Expr position, int64_t length, int64_t step) {
    const int64_t boxes = llvm::divideCeil(length, step), count = std::min(boxes, kMostCells);
    SmallVector<Expr> ranges;
    for (int64_t n = 0; n < count; ++n) {
      const int64_t first = n * boxes / count * step;
      Expr size = b.integer(std::min(step, length - first));
      ranges.push_back(position->vars ? b.add(b.variable(position->slot(), size), first)
                                      : position);
    }
    return ranges;
  };
  MaskPicture picture{queryCount(), keyCount()};
  const SmallVector<Expr> columns = cut(at[3], keyCount(), width);
  for (Expr queries : cut(at[2], queryCount(), height)) {
    Expr strip = b.substitute(visible, at[2], queries);
    std::string &row = picture.rows.emplace_back();
    for (Expr keys : columns) {
      Expr box = b.substitute(strip, at[3], keys);
      const bool readsData = findNode(box, [](Expr e) { return bool(e->value); });
      row.push_back(box->isFalse()  ? MaskPicture::Hidden
                    : box->isTrue() ? MaskPicture::Full
                    : readsData     ? MaskPicture::Unknown
                                    : MaskPicture::Partial);
    }
  }
  return picture;
}

MaskPicture MaskDescriber::draw() {
  return classify(llvm::divideCeil(queryCount(), kMostCells),
                  llvm::divideCeil(keyCount(), kMostCells));
}

MaskPicture MaskDescriber::sampleTiles() { return classify(kTileQueries, kTileKeys); }

double MaskPicture::shareOf(Cell kind) const {
  return static_cast<double>(llvm::count(llvm::join(rows, ""), kind)) /
         static_cast<double>(rows.size() * rows[0].size());
}

std::string MaskDescriber::explainQuadratic() {
  for (const View &view : call.shape.getViews()) {
    const View::Axis *queries = view.findAxis(Extent::Queries), *keys = view.findAxis(Extent::Keys);
    if (!queries || !keys || queryCount() == 1 || keyCount() == 1)
      continue;
    std::string name = "'" + view.name.str() + "' has an element for each query and key";
    if (view.isResult || call.hasBufferSemantics())
      return name;
    SmallVector<Expr> indices;
    for (Expr extent : analysis.extents(view.value))
      indices.push_back(b.variable(indices.size(), extent));
    const bool isGiven = findNode(analysis.element(view.value, indices), [&](Expr e) {
      return e->is(Kind::Load) && e->dependsOn(indices[queries->dim]->vars) &&
             e->dependsOn(indices[keys->dim]->vars);
    });
    return name + (isGiven ? ", which it reads from a tensor of the graph"
                           : ": its formula is too large or too slow for a function, or functions "
                             "are turned off");
  }
  return {};
}

} // namespace mlir::flash
