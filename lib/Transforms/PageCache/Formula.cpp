// The description of flash.attention, read as expressions. Which clause the recogniser chose for a
// mask depends on the shapes: beside one query, a sliding window is a `key_valid`.
#include "Decoder.h"

#include "flash/Dialect/Functions.h"
#include "flashrt/thresholds.h"

namespace mlir::flash::paging {

Expr Decoder::read(const View &view, Expr head, Expr key, Expr column) {
  SmallVector<Expr> indices(view.getType().getRank(), b.integer(0));
  for (const View::Axis &axis : view.axes) {
    if (view.broadcasts(axis))
      continue;
    const Extent extent = axis.extent;
    indices[axis.dim] = extent == Extent::Batch                                      ? sequence
                        : extent == Extent::Queries                                  ? token
                        : extent == Extent::Keys                                     ? key
                        : extent == Extent::QueryHeads || extent == Extent::KeyHeads ? head
                                                                                     : column;
  }
  return elements.element(view.value, indices);
}

static Expr importFunction(ElementAnalysis &elements, Value result, ValueRange captures,
                           ArrayRef<Expr> arguments) {
  DenseMap<Value, Expr> values;
  for (auto [argument, e] : llvm::zip_equal(result.getParentBlock()->getArguments(), arguments))
    values[argument] = e;
  for (Operation *step : findSteps(result)) {
    const SmallVector<Expr> operands =
        llvm::map_to_vector(step->getOperands(), [&](Value x) { return values[x]; });
    auto read = dyn_cast<ReadOp>(step);
    Expr e = read ? elements.element(captures[read.getCapture()], operands)
                  : elements.getBuilder().import(step, operands);
    // What the analysis cannot follow stays a value within the region, which nothing can pack.
    for (Value value : step->getResults())
      values[value] = e ? e : elements.getBuilder().scalar(value);
  }
  return values[result];
}

/// Removes each term of the form `c ? x : very low` from a bias, and lists its condition. The
/// recogniser leaves a finite mask there if a row with no key could tell it from a second one.
static Expr takeMasks(ExprBuilder &b, Expr bias, SmallVectorImpl<Expr> &conditions) {
  if (bias->branches > kMaxBranches)
    return bias;
  if (bias->is(Kind::Cast))
    return b.cast(takeMasks(b, bias->input(), conditions), bias->type);
  if (bias->is(Kind::Add)) {
    Expr first = takeMasks(b, bias->lhs(), conditions);
    return b.apply(Kind::Add, first, takeMasks(b, bias->rhs(), conditions));
  }
  for (const bool truth : {true, false}) {
    if (bias->is(Kind::Select) && bias->arm(!truth)->is(Kind::Real) &&
        bias->arm(!truth)->real <= flashrt::greatestHiddenScore) {
      conditions.push_back(truth ? bias->condition() : b.negate(bias->condition()));
      return takeMasks(b, bias->arm(truth), conditions);
    }
  }
  return bias;
}

Formula Decoder::getFormula(AttentionOp attention) {
  const AttentionCall call(attention);
  const AttentionOptions &options = call.options;
  Expr keys = elements.extent(call.operands.key, options.layouts.key.sequence);
  Formula formula{.head = b.variable(
                      kHeadSlot, elements.extent(call.operands.query, options.layouts.query.head)),
                  .key = b.variable(kKeySlot, keys)};
  const auto operand = [&](StringRef name) -> Expr {
    const View *view = call.shape.find(name);
    return view ? read(*view, formula.head, formula.key) : nullptr;
  };

  formula.offset = operand("offsets");
  if (!formula.offset)
    formula.offset =
        options.alignment == Alignment::BottomRight ? b.sub(keys, count) : b.integer(0);
  Expr behind = b.sub(b.add(token, formula.offset), formula.key);

  // No sequence is as long as this, and a wider window could overflow.
  constexpr int64_t kWidest = int64_t(1) << 50;
  SmallVector<Expr> conditions;
  if (options.mask == Mask::Causal)
    conditions.push_back(b.nonNegative(behind));
  if (options.windowLeft)
    conditions.push_back(b.nonNegative(
        b.sub(b.integer(std::clamp(*options.windowLeft, -kWidest, kWidest)), behind)));
  if (options.windowRight)
    conditions.push_back(
        b.nonNegative(b.add(behind, std::clamp(*options.windowRight, -kWidest, kWidest))));
  for (const StringRef mask : {"query_valid", "key_valid", "boolean_mask"})
    if (Expr holds = operand(mask))
      conditions.push_back(holds);
  if (Expr segment = operand("query_segments"))
    conditions.push_back(b.equal(segment, operand("key_segments")));

  if (const Functions functions = options.functions) {
    formula.argument = b.scalar(getArgument(functions.getBlock(), FunctionArg::Score));
    const std::array arguments = {formula.argument, sequence, formula.head, token, formula.key};
    const ValueRange captures = call.operands.captures;
    if (functions.visible)
      conditions.push_back(importFunction(elements, functions.visible, captures, arguments));
    if (functions.score)
      formula.score = importFunction(elements, functions.score, captures, arguments);
  }
  formula.slope = operand("slopes");
  formula.bias = operand("bias");
  const size_t ofClauses = conditions.size();
  if (formula.bias && !formula.score)
    formula.bias = takeMasks(b, formula.bias, conditions);
  formula.weighsHiddenKeys =
      conditions.size() > ofClauses ||
      (options.emptyRows != EmptyRows::Zero && options.emptyRows != EmptyRows::Nan);
  formula.visible = b.all(conditions);
  return formula;
}

} // namespace mlir::flash::paging
