// Finds each softmax, and follows its uses to the products that it takes part in.
#include "Match.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::flash {

template <typename... Ops>
static bool bodyHas(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return structured &&
         llvm::any_of(*structured.getBlock(), [](Operation &inner) { return isa<Ops...>(inner); });
}

SmallVector<Block *> findBlocksWithSoftmax(Operation *root) {
  SmallVector<Block *> blocks;
  root->walk([&](Block *block) {
    if (llvm::any_of(*block, [](Operation &op) {
          return isa<linalg::SoftmaxOp>(op) || bodyHas<math::ExpOp, math::Exp2Op>(&op);
        }))
      blocks.push_back(block);
  });
  return blocks;
}

/// Tells a softmax's denominator from the sum that its probabilities go into.
static bool sumsExponentials(MatchContext &cx, Value sum) {
  const SmallVector<Expr> extents = cx.analysis.extents(sum);
  if (extents.size() > Frame::kMaxRank)
    return false;
  Expr load = cx.b.load(sum, Frame(cx.b, extents).getIndices());
  const SmallVector<Expr> reduced = cx.analysis.reducedExtents(load);
  if (reduced.size() > Frame::kMaxLoops)
    return false;
  Expr term = cx.analysis.reducedTerm(load, Frame::declare(cx.b, reduced, Frame::kKeySlots));
  if (!term)
    return false;

  auto readsSum = [](Expr e) {
    return findNode(e, [](Expr part) { return isReduction(part, Combiner::Sum); });
  };
  auto isLogSum = [&](Expr e) { return e->is(Kind::Log) && readsSum(e); };
  const Factors factors(cx.b, term, [](Expr) { return true; });
  return llvm::none_of(factors.below, readsSum) && llvm::any_of(factors.above, [&](Expr factor) {
           return (factor->is(Kind::Exp) || factor->is(Kind::Exp2)) &&
                  (varsOf(factors.above) & ~factor->vars) == 0 &&
                  (factors.above.size() == 1 || !findNode(factor, isLogSum));
         });
}

SmallVector<Value> findSoftmaxes(MatchContext &cx, Block &block) {
  SmallVector<Value> softmaxes;
  DenseMap<Value, unsigned> opsSinceExp;
  for (Operation &op : block) {
    if (auto named = dyn_cast<linalg::SoftmaxOp>(op); named && named.hasPureTensorSemantics())
      softmaxes.push_back(op.getResult(0));

    unsigned distance = bodyHas<math::ExpOp, math::Exp2Op>(&op) ? 0 : kMaxOpsToSum + 1;
    for (Value operand : op.getOperands())
      distance = std::min(distance, opsSinceExp.lookup_or(operand, kMaxOpsToSum) + 1);
    if (distance > kMaxOpsToSum)
      continue;
    for (Value result : op.getResults()) {
      if (isElementwiseOrView(&op))
        opsSinceExp[result] = distance;
      else if (getCombiner(result) == Combiner::Sum && sumsExponentials(cx, result))
        softmaxes.push_back(result);
    }
  }
  return softmaxes;
}

Expr findLateDivision(Expr e, Value softmax) {
  auto isOwnSum = [&](Expr part) { return part->is(Kind::Load) && part->value == softmax; };
  return findNode(e, [&](Expr node) {
    if (!node->is(Kind::Mul) && !node->is(Kind::Div))
      return false;
    for (unsigned k = 0; k < (node->is(Kind::Mul) ? 2 : 1); ++k) {
      Expr sum = stripCasts(node->operand(k));
      if (isReduction(sum, Combiner::Sum) && !isOwnSum(sum) &&
          findNode(node->operand(1 - k), isOwnSum))
        return true;
    }
    return false;
  });
}

static bool dividesLate(MatchContext &cx, Value result, Value softmax) {
  if (!bodyHas<arith::DivFOp, arith::MulFOp, arith::SelectOp>(result.getDefiningOp()) ||
      softmax.getDefiningOp<linalg::SoftmaxOp>())
    return false;
  const SmallVector<Expr> extents = cx.analysis.extents(result);
  return extents.size() <= Frame::kMaxRank &&
         findLateDivision(cx.analysis.element(result, Frame(cx.b, extents).getIndices()), softmax);
}

FailureOr<SmallVector<Value>> findProducts(MatchContext &cx, Value softmax) {
  Block *block = softmax.getParentBlock();
  SmallVector<Value> products;
  llvm::SmallSetVector<Value, 16> reached;
  SmallPtrSet<Operation *, 16> seen;
  Operation *otherUse = nullptr;
  reached.insert(softmax);
  for (size_t next = 0; next < reached.size(); ++next) {
    if (next > kMaxOpsToProduct)
      return cx.miss("its result passes through more than " + Twine(kMaxOpsToProduct) +
                     " element-wise ops without being multiplied by values");
    for (Operation *nested : Value(reached[next]).getUsers()) {
      if (isa<tensor::DimOp>(nested))
        continue;
      Operation *user = block->findAncestorOpInBlock(*nested);
      if (!user || !seen.insert(user).second) {
        otherUse = user ? otherUse : nested;
        continue;
      }
      if (user->getNumResults() == 0)
        otherUse = user;
      for (Value result : user->getResults()) {
        if (result.use_empty())
          continue;
        if (!isElementwiseOrView(user) && getCombiner(result) != Combiner::Sum)
          otherUse = user;
        else if (!isElementwiseOrView(user) || dividesLate(cx, result, softmax))
          products.push_back(result);
        else
          reached.insert(result);
      }
    }
  }

  // A guard against a sum of zero comes after the division, and takes its place.
  auto isGuarded = [&](Value product) {
    return !getCombiner(product) && llvm::all_of(product.getUsers(), [&](Operation *user) {
      return llvm::any_of(user->getResults(), [&](Value result) {
        return !getCombiner(result) && llvm::is_contained(products, result);
      });
    });
  };
  products = llvm::filter_to_vector(products, std::not_fn(isGuarded));

  if (products.empty())
    return cx.dismiss(
        "its result is not multiplied by values and summed, so this is not attention");
  if (otherUse)
    return cx.miss("its result is also used by '" + otherUse->getName().getStringRef() +
                   "', so the query-by-key matrix must be computed; drop that use, for instance "
                   "by not asking the model for its attention weights");
  return products;
}

} // namespace mlir::flash
