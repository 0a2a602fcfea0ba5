// Names every axis of every operand of an attention op. The verifier, the run-time checks, the
// decomposition and the runtime call all read this one description.
#ifndef FLASH_DIALECT_ATTENTIONSHAPE_H
#define FLASH_DIALECT_ATTENTIONSHAPE_H

#include "flash/Dialect/AttentionInterface.h"

namespace mlir::flash {

/// The sizes of a problem.
enum class Extent {
  Batch,
  QueryHeads,
  KeyHeads,
  Queries, ///< Of one sequence; only a bound if they are packed.
  Keys,    ///< Of one sequence; only a bound if they are packed or paged.
  KeyWidth,
  ValueWidth,
  QueryTokens,
  KeyTokens,
  Pages,
  PageSize,
  PagesPerSequence
};

/// What messages call an extent.
StringRef getName(Extent extent);

/// An operand or result, with its axes in the runtime's order.
struct View {
  struct Axis {
    Extent extent;
    int dim;         ///< Layout::kAbsent for the batch axis of packed tokens.
    int surplus = 0; ///< How much longer than the extent the axis is.
  };

  StringRef name;
  Value value;
  SmallVector<Axis, 4> axes;
  bool mayBroadcast = false;

  ShapedType getType() const { return cast<ShapedType>(value.getType()); }

  /// Whether every index along the axis gives the same element.
  bool broadcasts(const Axis &axis) const {
    return axis.dim == Layout::kAbsent || (mayBroadcast && getType().getDimSize(axis.dim) == 1);
  }
};

class AttentionShape {
public:
  AttentionShape(const AttentionOperands &operands, const Layouts &layouts);

  /// Also names the op's results, where they have no destination.
  explicit AttentionShape(AttentionOpInterface op);

  /// The views that are present: query, key and value, the tables, the optional operands, results.
  ArrayRef<View> getViews() const { return views; }

  /// The view of this name, or null.
  const View *find(StringRef name) const;

  /// The first axis that has the extent, which the others must agree with; null for a bound.
  std::pair<const View *, const View::Axis *> getSource(Extent extent) const;

  /// ShapedType::kDynamic if the size is not known, or the problem has no such extent.
  int64_t getStaticSize(Extent extent) const;

  /// The size of an extent that the problem has.
  OpFoldResult createSize(OpBuilder &builder, Location loc, Extent extent) const;

  /// The extent of each dimension of the output (0) or of the log-sum-exp (1).
  SmallVector<Extent, 4> getResultExtents(unsigned index) const;

private:
  AttentionOperands operands;
  SmallVector<View::Axis, 4> outputAxes, lseAxes;
  SmallVector<View, 0> views;
};

} // namespace mlir::flash

#endif // FLASH_DIALECT_ATTENTIONSHAPE_H
