// Attention and its gradient as plain structs.
#include "OperandSlots.h"
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/AttentionShape.h"

using namespace mlir;
using namespace mlir::flash;

static const OperandSlot &getSlot(const OperandRow &row, bool backward) {
  const OperandSlot *slot = llvm::find_if(kOperandSlots, [&](const OperandSlot &slot) {
    return slot.row == &row && slot.belongsTo(backward);
  });
  assert(slot != std::end(kOperandSlots) && "the row belongs to the other pass");
  return *slot;
}

Value &AttentionOperands::operator[](const OperandRow &row) {
  return this->*getSlot(row, /*backward=*/false).inOperands;
}

SmallVector<Operation *> flash::findAttentionCalls(Operation *root) {
  SmallVector<Operation *> calls;
  root->walk([&](AttentionCallOpInterface op) { calls.push_back(op); });
  return calls;
}

AttentionCall::AttentionCall(Operation *op)
    : op(op), operands(cast<AttentionCallOpInterface>(op).getAttentionOperands()),
      options(cast<AttentionCallOpInterface>(op).getOptions()), shape(op) {
  if (auto gradient = dyn_cast<AttentionGradOp>(op))
    gradients = gradient.getGradientOperands();
}

bool AttentionCall::isQuantized() const {
  return cast<ShapedType>(operands.key.getType()).getElementTypeBitWidth() == 8;
}

bool AttentionCall::hasMask() const {
  const auto isGivenMask = [&](const OperandSlot &slot) {
    return slot.row && slot.row->role == OperandRole::Mask && operands.*slot.inOperands;
  };
  return options.mask == Mask::Causal || options.windowLeft || options.windowRight ||
         options.functions.visible || llvm::any_of(kOperandSlots, isGivenMask);
}

Value &AttentionCall::operator[](const View &view) {
  const OperandSlot &slot = getSlot(*view.row, gradients.has_value());
  return slot.inOperands ? operands.*slot.inOperands : (*gradients).*slot.inGradients;
}

void AttentionCall::forEachOperand(function_ref<void(const View &, Value &)> visit) {
  for (const View &view : shape.getViews())
    if (Value &operand = (*this)[view])
      visit(view, operand);
}

Operation *AttentionCall::rebuild(OpBuilder &builder) const {
  Operation *rebuilt = nullptr;
  if (gradients)
    rebuilt = AttentionGradOp::create(builder, op->getLoc(), operands, options, *gradients);
  else
    rebuilt = createAttention(builder, op->getLoc(), operands, options);
  rebuilt->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  return rebuilt;
}
