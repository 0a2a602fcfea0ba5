// Dynamic sizes, traced back to the sizes of arguments and unified where the block needs them
// equal.
#include "flash/Analysis/ElementAnalysis.h"

#include "flash/Dialect/DataOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

namespace mlir::flash {

static bool isDynamic(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && !tensor.hasStaticShape();
}

Expr ElementAnalysis::extent(Value tensor, unsigned axis) {
  const int64_t size = cast<RankedTensorType>(tensor.getType()).getDimSize(axis);
  if (ShapedType::isStatic(size))
    return b.integer(size);
  if (Expr known = dynamicExtents.lookup({tensor, axis}))
    return resolve(known);

  const llvm::SaveAndRestore level(depth, depth + 1);
  Expr found = depth <= 2 * kMaxDepth ? findExtent(tensor, axis) : nullptr;
  if (!found || found->depth > kMaxDepth)
    found = b.dim(tensor, axis);
  dynamicExtents[{tensor, axis}] = found;
  return resolve(found);
}

SmallVector<Expr> ElementAnalysis::extents(Value tensor) {
  return llvm::map_to_vector(
      llvm::seq<unsigned>(cast<RankedTensorType>(tensor.getType()).getRank()),
      [&](unsigned axis) { return extent(tensor, axis); });
}

Expr ElementAnalysis::findExtent(Value tensor, unsigned axis) {
  if (!tensor.getDefiningOp())
    return nullptr;
  const auto type = cast<RankedTensorType>(tensor.getType());
  auto sameAs = [&](Value other) {
    return isa<RankedTensorType>(other.getType()) ? extent(other, axis) : nullptr;
  };
  return TypeSwitch<Operation *, Expr>(tensor.getDefiningOp())
      .Case<tensor::EmptyOp, tensor::GenerateOp>(
          [&](Operation *op) { return scalar(op->getOperand(type.getDynamicDimIndex(axis))); })
      .Case([&](tensor::SplatOp op) {
        return scalar(op.getDynamicSizes()[type.getDynamicDimIndex(axis)]);
      })
      .Case([&](tensor::CastOp op) { return sameAs(op.getSource()); })
      .Case([&](tensor::ExpandShapeOp op) { return evaluate(op.getMixedOutputShape()[axis]); })
      .Case([&](tensor::CollapseShapeOp op) {
        Expr size = b.integer(1);
        const SmallVector<ReassociationIndices> groups = op.getReassociationIndices();
        for (int64_t inner : groups[axis])
          size = b.mul(size, extent(op.getSrc(), inner));
        return size;
      })
      .Case([&](tensor::ReshapeOp op) {
        Expr size = element(op.getShape(), b.integer(axis));
        return size->type.isIndex() ? size : nullptr;
      })
      .Case([&](tensor::ExtractSliceOp op) {
        const llvm::SmallBitVector dropped = op.getDroppedDims();
        int source = dropped.find_first_unset();
        for (unsigned k = 0; k < axis; ++k)
          source = dropped.find_next_unset(source);
        return evaluate(op.getMixedSizes()[source]);
      })
      .Case([&](tensor::ConcatOp op) {
        if (axis != op.getDim())
          return sameAs(op.getInputs().front());
        Expr size = b.integer(0);
        for (Value input : op.getInputs())
          size = b.add(size, extent(input, axis));
        return size;
      })
      .Case([&](tensor::PadOp op) {
        return b.add(sameAs(op.getSource()), b.add(evaluate(op.getMixedLowPad()[axis]),
                                                   evaluate(op.getMixedHighPad()[axis])));
      })
      .Case([&](CacheAppendOp op) {
        return sameAs(op.getPools()[cast<OpResult>(tensor).getResultNumber()]->get());
      })
      .Case([&](scf::ForOp op) { return findCarriedExtent(op, axis); })
      .Case([&](DestinationStyleOpInterface op) {
        return sameAs(op.getTiedOpOperand(cast<OpResult>(tensor))->get());
      })
      .Default(nullptr);
}

SmallVector<Expr> ElementAnalysis::loopExtents(linalg::LinalgOp op) {
  SmallVector<Expr> sizes(op.getNumLoops());
  for (auto [operand, map] : llvm::zip(op->getOperands(), op.getIndexingMapsArray()))
    for (auto [axis, index] : llvm::enumerate(map.getResults()))
      if (auto loop = dyn_cast<AffineDimExpr>(index)) {
        Expr &size = sizes[loop.getPosition()];
        if (!size || !size->isConstant())
          size = extent(operand, axis);
      }
  return sizes;
}

/// Asking in program order also keeps later questions shallow.
void ElementAnalysis::learnSizes(Operation *op) {
  if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
    for (Expr fact : conjunctsOf(scalar(assertion.getArg())))
      if (fact->is(Kind::Equal))
        unify(fact->lhs(), fact->rhs());
    return;
  }
  if (llvm::none_of(op->getOperandTypes(), isDynamic) &&
      llvm::none_of(op->getResultTypes(), isDynamic))
    return;

  for (Value result : op->getResults())
    if (isDynamic(result.getType()))
      extents(result);
  if (auto structured = dyn_cast<linalg::LinalgOp>(op);
      structured && structured.hasPureTensorSemantics()) {
    const SmallVector<Expr> sizes = loopExtents(structured);
    for (auto [operand, map] : llvm::zip(op->getOperands(), structured.getIndexingMapsArray()))
      for (auto [axis, index] : llvm::enumerate(map.getResults()))
        if (auto loop = dyn_cast<AffineDimExpr>(index))
          unify(sizes[loop.getPosition()], extent(operand, axis));
  } else if (isa<tensor::CastOp, linalg::SoftmaxOp>(op) &&
             isa<RankedTensorType>(op->getOperand(0).getType()) &&
             isa<RankedTensorType>(op->getResult(0).getType())) {
    for (auto [x, y] : llvm::zip_equal(extents(op->getOperand(0)), extents(op->getResult(0))))
      unify(x, y);
  } else if (auto concat = dyn_cast<tensor::ConcatOp>(op)) {
    for (Value input : concat.getInputs())
      for (auto [axis, size] : llvm::enumerate(extents(input)))
        if (axis != concat.getDim())
          unify(size, extent(concat, axis));
  } else if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op)) {
    for (auto [axis, group] : llvm::enumerate(expand.getReassociationIndices()))
      unify(extent(expand.getSrc(), axis),
            b.product(ArrayRef(extents(expand.getResult())).slice(group.front(), group.size())));
  }
}

/// Records that two sizes are equal, by solving for the part that is defined last. A size then
/// still depends only on values that precede its uses.
void ElementAnalysis::unify(Expr x, Expr y) {
  if (x == y)
    return;
  Polynomial difference(b.sub(resolve(x), resolve(y)));
  int64_t common = difference.constant;
  for (const Polynomial::Term &term : difference.terms) {
    if (term.coefficient == INT64_MIN || common == INT64_MIN)
      return;
    common = std::gcd(common, term.coefficient);
  }

  auto lateness = [&](const Polynomial::Term &term) {
    unsigned place = 0;
    walk(term.monomial, [&](Expr e) {
      place = std::max(place, e->value ? placeOf(e->value) : 0);
      return true;
    });
    return std::tuple(place, term.monomial->depth, term.monomial->id);
  };
  SmallVector<Polynomial::Term, 4> terms = difference.terms;
  llvm::sort(terms, [&](auto p, auto q) { return lateness(p) > lateness(q); });

  // Of the sizes of arguments any will do: `keys = past + new` is solved for the keys.
  for (const Polynomial::Term &term : terms) {
    if (std::get<0>(lateness(term)) != std::get<0>(lateness(terms.front())))
      return;
    Expr part = term.monomial;
    if (std::abs(term.coefficient) != common || part->is(Kind::Product) || part->is(Kind::Var))
      continue;
    Expr rest = b.divideExactly(b.sum(difference), b.integer(common));
    Expr value = b.sub(part, b.mul(rest, term.coefficient / common));
    // What is known of a size, that it is not negative, must not be lost.
    if (!contains(value, part) && (value->bounds.lo >= 0 || part->bounds.lo < 0)) {
      equalSizes[part] = value;
      return;
    }
  }
}

Expr ElementAnalysis::resolve(Expr size) {
  if (equalSizes.empty() || size->isConstant())
    return size;
  // A replacement may mention sizes that were solved for after it. They lie earlier, so this ends.
  for (unsigned round = 0; round < kMaxDepth; ++round) {
    DenseMap<Expr, Expr> replacements;
    walk(size, [&](Expr e) {
      if (Expr equal = equalSizes.lookup(e))
        replacements[e] = equal;
      return true;
    });
    if (replacements.empty())
      break;
    size = b.substitute(size, replacements);
  }
  return size;
}

} // namespace mlir::flash
