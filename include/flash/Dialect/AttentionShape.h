// The table of operands applied to one op: every axis of every operand, by name. The verifier, the
// run-time checks, the passes and the runtime call all read this one description.
#ifndef FLASH_DIALECT_ATTENTIONSHAPE_H
#define FLASH_DIALECT_ATTENTIONSHAPE_H

#include "flash/Dialect/AttentionInterface.h"
#include "flashrt/operands.h"

namespace mlir::flash {

using OperandRole = flashrt::operand::Role;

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
  PagesPerSequence,
  SeedWords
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

  const OperandRow *row;
  StringRef name;
  Value value;
  SmallVector<Axis, 4> axes;
  bool mayBroadcast = false;
  bool isResult = false; ///< Or the destination of one.

  ShapedType getType() const { return cast<ShapedType>(value.getType()); }

  /// Whether every index along the axis gives the same element.
  bool broadcasts(const Axis &axis) const {
    return axis.dim == Layout::kAbsent || (mayBroadcast && getType().getDimSize(axis.dim) == 1);
  }

  /// The axis that has one of these extents; null if there is none, or it broadcasts.
  const Axis *findAxis(ArrayRef<Extent> extents) const;

  /// What a result holds where no sequence owns it: 0, or for the lse -infinity.
  float getBlank() const;
};

/// Which result of attention or its gradient this is; null for the gradient of a capture, and for
/// one too many.
const OperandRow *getResultRow(OpResult result);

/// The results that have a row, which are all but the gradients of captures.
ResultRange getTableResults(Operation *op);

class AttentionShape {
public:
  AttentionShape(const AttentionOperands &operands, const Layouts &layouts);

  /// Of attention or its gradient. Also names the op's results, where they have no destination.
  explicit AttentionShape(Operation *op);

  /// The views that are present, in the table's order.
  ArrayRef<View> getViews() const { return views; }

  /// The view of this name, or null.
  const View *find(StringRef name) const;
  const View *find(const OperandRow &row) const;

  /// The view of a result of the op, or of that result's destination.
  const View &getResultView(OpResult result) const { return *find(*getResultRow(result)); }

  /// The first axis of an input that has the extent, which the others must agree with; null for a
  /// bound.
  std::pair<const View *, const View::Axis *> getSource(Extent extent) const;

  /// ShapedType::kDynamic if the size is not known, or the problem has no such extent.
  int64_t getStaticSize(Extent extent) const;

  /// The size of an extent that the problem has.
  OpFoldResult createSize(OpBuilder &builder, Location loc, Extent extent) const;

  /// The extent of each dimension that an array of this row has, or would have.
  SmallVector<Extent, 4> getExtents(const OperandRow &row) const;

private:
  SmallVector<View::Axis, 4> getAxes(const OperandRow &row) const;
  void addViews(const GradientOperands *gradients, ValueRange results);

  AttentionOperands operands;
  Layouts layouts;
  SmallVector<View, 0> views;
};

/// Whether the op is attention or its gradient.
inline bool isAttentionCall(Operation *op) { return isa<AttentionCallOpInterface>(op); }

/// Those within `root`, for rewrites that add ops around their own, which a walk would stumble
/// over.
SmallVector<Operation *> findAttentionCalls(Operation *root);

/// Such an op as plain structs, for code that treats both passes alike.
struct AttentionCall {
  explicit AttentionCall(Operation *op);

  bool hasBufferSemantics() const { return isa<MemRefType>(operands.query.getType()); }

  bool hasDenseKeys() const { return !operands.keyStarts && !operands.pageTable; }

  /// Whether keys and values have 8 bits.
  bool isQuantized() const;

  /// Whether any clause can hide a key of the row's own sequence. A bias does not count.
  bool hasMask() const;

  /// The member of the structs that holds a view; for a result, its destination, which may be null.
  Value &operator[](const View &view);

  /// Visits each array operand that the structs now hold, destinations and saved results included,
  /// so that a pass can replace it according to the view's axes and role.
  void forEachOperand(function_ref<void(const View &, Value &)> visit);

  /// An op of the same pass, from the structs as they are now. `shape` does not follow changes.
  Operation *rebuild(OpBuilder &builder) const;

  Operation *op;
  AttentionOperands operands;
  AttentionOptions options;
  std::optional<GradientOperands> gradients; ///< Only for flash.attention_grad.
  AttentionShape shape;
};

} // namespace mlir::flash

#endif // FLASH_DIALECT_ATTENTIONSHAPE_H
