#include "flash/Dialect/AttentionShape.h"

#include "OperandSlots.h"
#include "flash/Dialect/AttentionOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/StringExtras.h"

#include <limits>

using namespace mlir;
using namespace mlir::flash;

StringRef flash::getName(Extent extent) {
  // clang-format off
  switch (extent) {
  case Extent::Batch: return "batch size";
  case Extent::QueryHeads: return "query head count";
  case Extent::KeyHeads: return "key head count";
  case Extent::Queries: return "query count";
  case Extent::Keys: return "key count";
  case Extent::KeyWidth: return "key width";
  case Extent::ValueWidth: return "value width";
  case Extent::QueryTokens: return "query token count";
  case Extent::KeyTokens: return "key token count";
  case Extent::Pages: return "page count";
  case Extent::PageSize: return "page size";
  case Extent::PagesPerSequence: return "page table width";
  case Extent::SeedWords: return "seed length";
  }
  // clang-format on
  llvm_unreachable("unknown extent");
}

/// An input goes by the name of its operand, and a result by that of its field.
static StringRef getViewName(const OperandRow &row) {
  static const auto kNames = llvm::map_to_vector(flashrt::operand::rows, [](const OperandRow &row) {
    const bool isResult = row.isWritten(/*backward=*/false) || row.isWritten(/*backward=*/true);
    return isResult ? std::string(row.field) : llvm::convertToSnakeFromCamelCase(row.member);
  });
  return kNames[&row - flashrt::operand::rows.data()];
}

const View::Axis *View::findAxis(ArrayRef<Extent> extents) const {
  const Axis *found = llvm::find_if(axes, [&](const Axis &axis) {
    return llvm::is_contained(extents, axis.extent) && !broadcasts(axis);
  });
  return found == axes.end() ? nullptr : found;
}

float View::getBlank() const { return name == "lse" ? -std::numeric_limits<float>::infinity() : 0; }

AttentionShape::AttentionShape(const AttentionOperands &operands, const Layouts &layouts)
    : operands(operands), layouts(layouts) {
  addViews(nullptr, {});
}

AttentionShape::AttentionShape(Operation *op)
    : operands(cast<AttentionCallOpInterface>(op).getAttentionOperands()),
      layouts(cast<AttentionCallOpInterface>(op).getOptions().layouts) {
  auto gradient = dyn_cast<AttentionGradOp>(op);
  const GradientOperands gradients = gradient ? gradient.getGradientOperands() : GradientOperands();
  addViews(gradient ? &gradients : nullptr, op->getResults());
}

void AttentionShape::addViews(const GradientOperands *gradients, ValueRange results) {
  const bool backward = gradients != nullptr;
  for (const OperandSlot &slot : kOperandSlots) {
    if (!slot.row || !slot.belongsTo(backward))
      continue;
    const OperandRow &row = *slot.row;
    Value value = slot.inOperands ? operands.*slot.inOperands : gradients->*slot.inGradients;
    for (Value result : results)
      if (!value && row.isWritten(backward) && getResultRow(cast<OpResult>(result)) == &row)
        value = result;
    if (value)
      views.push_back({&row, getViewName(row), value, getAxes(row), row.mayBroadcast(),
                       row.isWritten(backward)});
  }
}

SmallVector<View::Axis, 4> AttentionShape::getAxes(const OperandRow &row) const {
  using flashrt::operand::Axis;
  const bool holdsQueries = row.axes.contains(Axis::QueryTokens);
  const bool holdsKeys = row.axes.contains(Axis::KeyTokens);
  const bool isPacked = (holdsQueries && operands.queryStarts) || (holdsKeys && operands.keyStarts);
  const bool isPaged = holdsKeys && operands.pageTable;
  const Extent keyTokens = isPacked ? Extent::KeyTokens : Extent::Keys;
  const auto resolve = [&](Axis axis) {
    // clang-format off
    switch (axis) {
    case Axis::Batch: return isPaged ? Extent::Pages : Extent::Batch;
    case Axis::QueryHeads: return Extent::QueryHeads;
    case Axis::KeyHeads: return Extent::KeyHeads;
    case Axis::QueryTokens: return isPacked ? Extent::QueryTokens : Extent::Queries;
    case Axis::KeyTokens: return isPaged ? Extent::PageSize : keyTokens;
    case Axis::Queries: return Extent::Queries;
    case Axis::Keys: return Extent::Keys;
    case Axis::KeyWidth: return Extent::KeyWidth;
    case Axis::ValueWidth: return Extent::ValueWidth;
    case Axis::Starts: return Extent::Batch;
    case Axis::Pages: return Extent::PagesPerSequence;
    case Axis::SeedWords: return Extent::SeedWords;
    }
    // clang-format on
    llvm_unreachable("unknown axis");
  };

  // Only tokens with a width have a layout. Other arrays are in the table's order.
  Layout order = isPacked ? Layout{Layout::kAbsent, 0, 1, 2} : Layout::bhsd();
  if (row.axes.contains(Axis::KeyWidth))
    order = holdsQueries ? layouts.query : layouts.key;
  if (row.axes.contains(Axis::ValueWidth))
    order = holdsQueries ? layouts.result : layouts.value;
  const std::array dims = {order.batch, order.head, order.sequence, order.width};
  SmallVector<View::Axis, 4> axes;
  for (auto [axis, dim] : llvm::zip(row.axes, dims))
    axes.push_back({resolve(axis), dim, /*surplus=*/axis == Axis::Starts ? 1 : 0});
  return axes;
}

const View *AttentionShape::find(const OperandRow &row) const {
  const View *view = llvm::find_if(views, [&](const View &view) { return view.row == &row; });
  return view == views.end() ? nullptr : view;
}

const View *AttentionShape::find(StringRef name) const {
  const View *view = llvm::find_if(views, [&](const View &view) { return view.name == name; });
  return view == views.end() ? nullptr : view;
}

std::pair<const View *, const View::Axis *> AttentionShape::getSource(Extent extent) const {
  for (const View &view : views)
    for (const View::Axis &axis : view.axes)
      if (axis.extent == extent && axis.dim != Layout::kAbsent && !view.mayBroadcast &&
          !view.isResult)
        return {&view, &axis};
  return {};
}

int64_t AttentionShape::getStaticSize(Extent extent) const {
  if (auto [view, axis] = getSource(extent); view) {
    const int64_t size = view->getType().getDimSize(axis->dim);
    return ShapedType::isDynamic(size) ? size : size - axis->surplus;
  }
  if (extent == Extent::Keys && operands.pageTable)
    return (SaturatedInteger::wrap(getStaticSize(Extent::PagesPerSequence)) *
            SaturatedInteger::wrap(getStaticSize(Extent::PageSize)))
        .asInteger();
  if (extent != Extent::Queries && extent != Extent::Keys)
    return ShapedType::kDynamic;
  return getConstantIntValue(extent == Extent::Keys ? operands.maxKeyLength
                                                    : operands.maxQueryLength)
      .value_or(ShapedType::kDynamic);
}

OpFoldResult AttentionShape::createSize(OpBuilder &builder, Location loc, Extent extent) const {
  if (const int64_t size = getStaticSize(extent); ShapedType::isStatic(size))
    return builder.getIndexAttr(size);
  auto materialize = [&](OpFoldResult size) {
    return getValueOrCreateConstantIndexOp(builder, loc, size);
  };
  if (auto [view, axis] = getSource(extent); view) {
    const Value size = linalg::createOrFoldDimOp(builder, loc, view->value, axis->dim);
    if (axis->surplus == 0)
      return size;
    return builder.createOrFold<arith::SubIOp>(loc, size,
                                               materialize(builder.getIndexAttr(axis->surplus)));
  }
  if (extent == Extent::Queries)
    return operands.maxQueryLength;
  assert(extent == Extent::Keys && "the problem has no such extent");
  if (operands.maxKeyLength)
    return operands.maxKeyLength;
  const Value pages = materialize(createSize(builder, loc, Extent::PagesPerSequence));
  const Value pageSize = materialize(createSize(builder, loc, Extent::PageSize));
  return builder.createOrFold<arith::MulIOp>(loc, pages, pageSize);
}

SmallVector<Extent, 4> AttentionShape::getExtents(const OperandRow &row) const {
  SmallVector<View::Axis, 4> axes = getAxes(row);
  llvm::erase_if(axes, [](const View::Axis &axis) { return axis.dim == Layout::kAbsent; });
  SmallVector<Extent, 4> extents(axes.size());
  for (const View::Axis &axis : axes)
    extents[axis.dim] = axis.extent;
  return extents;
}
