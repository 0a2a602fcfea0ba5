// An exporter's gather asserts that each index is in range. Once attention looks the table up for
// itself, those assertions are all that keeps the query-by-key gather alive. They are made again
// without its tensors, and once for each distance if they depend on nothing else:
//
//   %bias[i, j, h] = { assert bucket(j - i) < 32; table[bucket(j - i), h] }
//
//   ==>   assert there is no d with bucket(d) >= 32
#include "Match.h"

#include "flash/Analysis/Materializer.h"
#include "flash/Analysis/ScalarEmitter.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::flash {

static bool onlyAsserts(linalg::GenericOp op) {
  return op->use_empty() && op.hasPureTensorSemantics() && op.getNumLoops() <= Frame::kMaxLoops &&
         !isMemoryEffectFree(op) && llvm::all_of(*op.getBlock(), [](Operation &step) {
           return isa<cf::AssertOp>(step) || isMemoryEffectFree(&step);
         });
}

/// An index may be a count, as of the boundaries below a distance.
static Expr unrollCounts(ElementAnalysis &analysis, Expr condition) {
  DenseMap<Expr, Expr> unrolled;
  walk(condition, [&](Expr part) {
    if (Expr terms = part->type.isIndex() ? analysis.unroll(part, kMaxTerms) : nullptr)
      unrolled[part] = terms;
    return true;
  });
  return analysis.getBuilder().substitute(condition, unrolled);
}

/// Over one variable less, if two of them matter only by their difference.
static Expr foldDistance(ExprBuilder &b, Expr condition) {
  const SmallVector<Expr> vars = listVars(condition);
  for (auto [number, first] : llvm::enumerate(vars))
    for (Expr second : ArrayRef(vars).drop_front(number + 1))
      if (Expr folded = Distances(b, first, second, Frame::kKeySlots).express(condition))
        return folded;
  return condition;
}

bool shrinkLeftoverChecks(Block &block) {
  const auto leftovers = llvm::filter_to_vector(block.getOps<linalg::GenericOp>(), onlyAsserts);
  if (leftovers.empty())
    return false;
  ElementAnalysis analysis(block);
  ExprBuilder &b = analysis.getBuilder();
  Materializer materializer(analysis);
  SmallVector<Operation *> replaced;
  for (linalg::GenericOp op : leftovers) {
    const SmallVector<Expr> sizes = analysis.loopExtents(op);
    if (llvm::is_contained(sizes, nullptr))
      continue;
    // The analysis knows which tensors hold an expression of `asked`, but none for `fresh`.
    SmallVector<Expr> asked, runs;
    DenseMap<Expr, Expr> fresh;
    for (auto [slot, size] : llvm::enumerate(sizes)) {
      fresh[asked.emplace_back(b.variable(slot, size))] =
          b.variable(Frame::kSpareSlots + slot, size);
      runs.push_back(b.less(b.integer(0), size));
    }
    auto assertions = llvm::to_vector(op.getBlock()->getOps<cf::AssertOp>());
    const SmallVector<Expr> conditions = analysis.evaluate(
        llvm::map_to_vector(assertions, [](cf::AssertOp x) -> Value { return x.getArg(); }), op,
        asked);
    if (llvm::is_contained(conditions, nullptr))
      continue;

    materializer.moveTo(op);
    ImplicitLocOpBuilder &builder = materializer.getBuilder();
    for (auto [assertion, condition] : llvm::zip_equal(assertions, conditions)) {
      Expr fails = b.negate(unrollCounts(analysis, condition));
      fails = foldDistance(b, b.substitute(fails, fresh));
      Expr holds = b.negate(b.all({b.all(runs), materializer.exists(fails, fails->vars)}));
      cf::AssertOp::create(builder, ScalarEmitter(builder, op.getLoc()).emit(holds, holds->type),
                           assertion.getMsg());
    }
    replaced.push_back(op);
  }
  if (!replaced.empty())
    materializer.checkAssumptions();
  for (Operation *op : replaced)
    op->erase();
  return !replaced.empty();
}

} // namespace mlir::flash
