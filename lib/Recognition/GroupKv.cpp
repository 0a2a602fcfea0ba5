// --flash-group-kv.
//
//   attention(q, k[h / 4], v[h / 4])   ==>   attention(q, k, v)
#include "flash/Analysis/Materializer.h"

#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/DataOps.h"
#include "flash/Recognition/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::flash {
#define GEN_PASS_DEF_GROUPKVPASS
#include "flash/Recognition/Passes.h.inc"

namespace {

/// A key or value tensor.
class KvOperand {
public:
  KvOperand(ElementAnalysis &analysis, Value tensor, int head)
      : analysis(analysis), tensor(tensor), head(head) {}

  /// The element, and the axes in the tensor's own order, where the heads count along `heads`.
  std::pair<Expr, SmallVector<Axis>> at(const Axis &heads) const {
    ExprBuilder &b = analysis.getBuilder();
    SmallVector<Axis> axes;
    for (Expr extent : analysis.extents(tensor))
      axes.push_back(Frame::declare(b, extent, Frame::kSpareSlots + axes.size()));
    axes[head] = heads;
    SmallVector<Expr> indices =
        llvm::map_to_vector(axes, [&](const Axis &a) { return indexOf(b, a); });
    return {analysis.element(tensor, indices), axes};
  }

private:
  ElementAnalysis &analysis;
  Value tensor;
  int head;
};

/// Undoes --flash-expand-kv, whose op the analysis does not look into.
void dropRepeats(AttentionOpInterface op) {
  const Layouts layouts = op.getOptions().layouts;
  while (true) {
    auto key = op->getOperand(1).getDefiningOp<RepeatKvOp>();
    auto value = op->getOperand(2).getDefiningOp<RepeatKvOp>();
    if (!key || !value || key.getTimes() != value.getTimes() ||
        int(key.getAxis()) != layouts.key.head || int(value.getAxis()) != layouts.value.head)
      return;
    op->setOperand(1, key.getInput());
    op->setOperand(2, value.getInput());
  }
}

/// Returns whether it changed the op.
bool groupHeads(ElementAnalysis &analysis, Materializer &materializer, AttentionOpInterface op) {
  const Layouts layouts = op.getOptions().layouts;
  const std::array<int, 2> headDims{layouts.key.head, layouts.value.head};
  const std::array operands{KvOperand(analysis, op->getOperand(1), headDims[0]),
                            KvOperand(analysis, op->getOperand(2), headDims[1])};
  Expr count = analysis.extent(op->getOperand(1), headDims[0]);
  if (count->bounds.hi <= 1 || count != analysis.extent(op->getOperand(2), headDims[1]))
    return false;

  Frame frame(analysis.getBuilder(), count);
  auto elements = [&] {
    const Axis &heads = frame.getAxes()[0];
    return std::array{operands[0].at(heads).first, operands[1].at(heads).first};
  };
  while (frame.refine(elements(), varsOf(frame.getAxes()[0]))) {
  }

  const Axis heads = frame.getAxes()[0];
  Axis distinct = heads;
  while (!distinct.empty() && !distinct.back()->dependsOn(varsOf(elements())))
    distinct.pop_back();
  if (distinct.size() == heads.size())
    return false;

  materializer.moveTo(op);
  for (auto [k, operand] : llvm::enumerate(operands)) {
    auto [element, axes] = operand.at(heads);
    axes[headDims[k]] = distinct;
    op->setOperand(k + 1, materializer.tensor(element, axes, element->type));
  }
  return true;
}

struct GroupKvPass : impl::GroupKvPassBase<GroupKvPass> {
  void runOnOperation() override {
    llvm::MapVector<Block *, SmallVector<AttentionOpInterface>> blocks;
    getOperation()->walk([&](AttentionOpInterface op) {
      const AttentionOperands operands = op.getAttentionOperands();
      if (op.hasBufferSemantics() || operands.keyScale || operands.valueScale)
        return;
      dropRepeats(op);
      blocks[op->getBlock()].push_back(op);
    });
    for (auto &[block, ops] : blocks) {
      ElementAnalysis analysis(*block);
      Materializer materializer(analysis);
      bool changed = false;
      for (AttentionOpInterface op : ops)
        changed |= groupHeads(analysis, materializer, op);
      if (changed)
        materializer.checkAssumptions();
    }
  }
};

} // namespace
} // namespace mlir::flash
