// A weighted sum of softmaxes that meets the values once, as in differential attention, is split so
// that each softmax has a product of its own:
//
//   (softmax(a) - w * softmax(b)) . v     ==>     softmax(a) . v + (-w * softmax(b)) . v
#include "Match.h"

#include "flash/Analysis/Materializer.h"

namespace mlir::flash {

/// Those of the softmaxes whose probabilities are in `e`. A late division has only their sums.
static SmallVector<Value> findProbabilities(Expr e, ArrayRef<Value> softmaxes) {
  const bool hasExp = findNode(e, [](Expr x) { return x->is(Kind::Exp) || x->is(Kind::Exp2); });
  return llvm::filter_to_vector(softmaxes, [&](Value softmax) {
    return (hasExp || !getCombiner(softmax)) &&
           findNode(e, [&](Expr x) { return x->value == softmax; });
  });
}

static bool split(MatchContext &cx, linalg::LinalgOp product, OpOperand &input,
                  ArrayRef<Value> softmaxes) {
  const SmallVector<Expr> extents = cx.analysis.extents(input.get());
  if (extents.size() > Frame::kMaxRank)
    return false;
  const Frame frame(cx.b, extents);
  Expr sum = stripCasts(cx.analysis.element(input.get(), frame.getIndices()));
  if (!sum->is(Kind::Add))
    return false;
  const SmallVector<Value> left = findProbabilities(sum->lhs(), softmaxes),
                           right = findProbabilities(sum->rhs(), softmaxes);
  if (left.empty() || right.empty() ||
      llvm::any_of(left, [&](Value x) { return llvm::is_contained(right, x); }))
    return false;

  Materializer materializer(cx.analysis);
  materializer.moveTo(product);
  const auto store = [&](Expr term) {
    if (term->is(Kind::Neg)) // The matcher takes a sign only as a factor.
      term = cx.b.apply(Kind::Mul, term->input(), cx.b.real(-1, term->type));
    const Type element = getElementTypeOrSelf(input.get());
    return materializer.castTo(
        materializer.tensor(cx.b.cast(term, element), frame.getAxes(), element),
        input.get().getType());
  };
  const Value first = store(sum->lhs()), second = store(sum->rhs());
  materializer.checkAssumptions();
  input.set(first);
  Operation *earlier = OpBuilder(product).clone(*product);
  input.set(second);
  product.getDpsInitOperand(0)->set(earlier->getResult(0));
  return true;
}

bool splitMixedSoftmaxes(MatchContext &cx, ArrayRef<Value> softmaxes) {
  for (Value softmax : softmaxes) {
    for (Value result : findProducts(cx, softmax).value_or(SmallVector<Value>())) {
      auto product = result.getDefiningOp<linalg::LinalgOp>();
      if (!product || !linalg::isaContractionOpInterface(product))
        continue;
      for (OpOperand *input : product.getDpsInputOperands())
        if (isa<RankedTensorType>(input->get().getType()) && split(cx, product, *input, softmaxes))
          return true;
    }
  }
  return false;
}

} // namespace mlir::flash
