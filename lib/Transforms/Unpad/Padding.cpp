// A mask hides tokens for many reasons, and only one is that they are padding. So each mask is
// taken apart into the conditions that must all hold, and these are sorted. For sequence b and
// position j:
//
//   m[b, j] != 0,  j < lengths[b]                   may be padding
//   score(x[b, j]) > 0,  j < min(lengths[b], 4)     is data about tokens, but of another kind
//   j < 4,  constant[b, j],  allowed[j],  on[b]     says nothing about any one token
//
// Nothing in a graph tells padding from other data of the same form. But every layer hides padding,
// so it is among the data that all layers over the same tokens test; and a position that fails each
// of those tests is padding, whichever test is the true one:
//
//   first layer     second layer    is real
//   m & j < 4       m               m
//   m & other       m               m
//   m & other       m & other       m | other
//   m               other           m | other
//   m               j < 4           always
#include "Padding.h"

#include "flash/Analysis/Materializer.h"
#include "flash/Dialect/AttentionOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::flash::unpad {
namespace {

using Conditions = llvm::SmallSetVector<Expr, 2>;

/// The queries or the keys of one op.
struct Side {
  Value tensor, mask;
  Expr size, length; ///< B and S
  Padding *result;

  /// Of the conditions in the mask: those that are data about tokens, and whether there are others.
  Conditions data;
  bool hasOthers = false;
};

class PaddingFinder {
public:
  PaddingFinder(Block &block, ElementAnalysis &analysis)
      : block(block), analysis(analysis), b(analysis.getBuilder()), materializer(analysis) {}

  DenseMap<Operation *, AttentionPadding> run() &&;

private:
  static bool isKeys(unsigned side) { return side % 2 == 1; }

  bool testsFlag(Expr condition, Expr position);
  bool testsLength(Expr condition, Expr position);
  void sortConditions(Side &side);
  llvm::IntEqClasses groupByTokens();
  Conditions findCandidates(ArrayRef<unsigned> group);
  Value getValid(ArrayRef<unsigned> group, const Conditions &candidates);

  Block &block;
  ElementAnalysis &analysis;
  ExprBuilder &b;
  Materializer materializer;
  SmallVector<AttentionOp> ops;
  SmallVector<Side, 0> sides; ///< For each op, its queries and then its keys.
  DenseSet<Expr> mayBePadding;
};

} // namespace

//===----------------------------------------------------------------------===//
// One mask
//===----------------------------------------------------------------------===//

static bool isUniform(Value value) {
  SplatElementsAttr splat;
  return !isa<ShapedType>(value.getType()) || matchPattern(value, m_Constant(&splat)) ||
         isa_and_nonnull<tensor::EmptyOp, linalg::FillOp>(value.getDefiningOp());
}

/// Whether a tensor is an argument of the function, or comes from one alone and whatever the
/// position, as `any(x != 0)` and `sum(mask)` do.
static bool isInput(Value tensor) {
  while (Operation *op = tensor.getDefiningOp()) {
    if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
      if (structured.hasIndexSemantics() ||
          !structured.getBlock()->getOps<tensor::ExtractOp>().empty())
        return false;
    } else if (!isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op)) {
      return false;
    }
    const SmallVector<Value> sources =
        llvm::filter_to_vector(op->getOperands(), std::not_fn(isUniform));
    if (sources.empty() || !llvm::all_equal(sources))
      return false;
    tensor = sources.front();
  }
  return tensor.getParentBlock()->isEntryBlock();
}

/// Whether the condition tests the one number that an input holds for each token, and nothing else.
bool PaddingFinder::testsFlag(Expr condition, Expr position) {
  Expr flag = findNode(condition, [&](Expr e) { return e->is(Kind::Load) && e->vars; });
  bool testsMore = !flag;
  walk(condition, [&](Expr e) {
    testsMore |= e->is(Kind::Var);
    return e != flag;
  });
  // `position_ids < 4` cuts through a range of numbers, where `mask > 0` and `ids >= 0` test a
  // sign.
  const auto holdsFor = [&](int64_t n) { return b.substitute(condition, flag, b.integer(n)); };
  const auto ordersFlag = [&](Expr e) { return e->is(Kind::Less) && contains(e, flag); };
  const bool lacksBatchAxis = flag && flag->operands.size() == 1 && flag->vars == position->vars;
  if (testsMore || lacksBatchAxis ||
      (flag->type.isIndex() && findNode(condition, ordersFlag) && holdsFor(-1) == holdsFor(1)))
    return false;
  for (auto [index, extent] : llvm::zip_equal(flag->operands, analysis.extents(flag->value))) {
    const bool picksFeature = !index->vars && !extent->isInteger(1);
    if (picksFeature ||
        (index->dependsOn(position->vars) && b.sub(index, position)->dependsOn(position->vars)))
      return false;
  }

  // A model that adds tokens of its own, such as a class token, extends the mask to let them pass.
  const auto letsAllPass = [&](Value piece) {
    SmallVector<Expr> at;
    for (Expr extent : analysis.extents(piece))
      at.push_back(b.variable(at.size(), extent));
    return b.substitute(condition, flag, analysis.element(piece, at))->isTrue();
  };
  if (auto concat = flag->value.getDefiningOp<tensor::ConcatOp>())
    return llvm::all_of(concat.getInputs(), [&](Value x) { return isInput(x) || letsAllPass(x); });
  return isInput(flag->value);
}

/// Whether the condition holds up to, or from, a position that an input gives for each sequence.
bool PaddingFinder::testsLength(Expr condition, Expr position) {
  Expr n = findNode(condition, [](Expr e) { return e->is(Kind::Load); });
  if (!n || !n->type.isIndex() || n->operands.empty() || n->dependsOn(position->vars) ||
      !isInput(n->value))
    return false;
  Expr length = position->operand(0);
  return llvm::is_contained({b.less(position, n), b.negate(b.less(n, position)),
                             b.negate(b.less(position, n)),
                             b.negate(b.less(position, b.sub(length, n)))},
                            condition);
}

void PaddingFinder::sortConditions(Side &side) {
  if (!side.mask)
    return;
  Expr sequence = b.variable(0, analysis.extent(side.mask, 0));
  Expr position = b.variable(1, analysis.extent(side.mask, 1));
  const auto isRunTimeData = [](Expr e) {
    return e->is(Kind::Scalar) || (e->is(Kind::Load) && !matchPattern(e->value, m_Constant()));
  };

  // Masks over the same tokens may spell their sizes differently. In the side's terms they agree.
  DenseMap<Expr, Expr> inSide;
  if (sequence->vars)
    inSide[sequence] = b.variable(0, side.size);
  if (position->vars)
    inSide[position] = b.variable(1, side.length);

  for (Expr condition : conjunctsOf(analysis.element(side.mask, {sequence, position}))) {
    if (!condition->dependsOn(position->vars) || !findNode(condition, isRunTimeData) ||
        (!condition->dependsOn(sequence->vars) && !side.size->isInteger(1))) {
      side.hasOthers = true;
      continue;
    }
    Expr renamed = b.substitute(condition, inSide);
    side.data.insert(renamed);
    if (testsFlag(condition, position) || testsLength(condition, position))
      mayBePadding.insert(renamed);
  }
}

//===----------------------------------------------------------------------===//
// All masks over the same tokens
//===----------------------------------------------------------------------===//

/// Joins the sides of equal sizes that are computed from a common tensor of those sizes. To join
/// too many is safe, since each side can only narrow the padding down.
llvm::IntEqClasses PaddingFinder::groupByTokens() {
  // Constants, and the zeros that products start from, are common to unrelated tokens too.
  DenseSet<Value> data(llvm::from_range, block.getArguments());
  for (Operation &op : block)
    if (isa<AttentionOp>(op) || llvm::any_of(op.getOperands(), [&](Value operand) {
          return isa<TensorType>(operand.getType()) && data.contains(operand);
        }))
      data.insert_range(op.getResults());

  llvm::IntEqClasses groups(sides.size());
  DenseMap<std::tuple<Value, Expr, Expr>, unsigned> firstReaders;
  for (const auto &[number, side] : llvm::enumerate(sides)) {
    SmallVector<Value> pending{side.tensor};
    while (!pending.empty()) {
      const Value value = pending.pop_back_val();
      if (!isa<RankedTensorType>(value.getType()) || !data.contains(value))
        continue;
      const auto [first, isNew] = firstReaders.try_emplace({value, side.size, side.length}, number);
      if (!isNew) {
        const SmallVector<Expr> extents = analysis.extents(value);
        if (llvm::is_contained(extents, b.mul(side.size, side.length)) ||
            (llvm::is_contained(extents, side.size) && llvm::is_contained(extents, side.length)))
          groups.join(first->second, number);
      } else if (auto attention = value.getDefiningOp<AttentionOp>()) {
        pending.push_back(attention.getQuery());
      } else if (Operation *op = value.getDefiningOp()) {
        llvm::append_range(pending, op->getOperands());
      }
    }
  }
  return groups;
}

/// The conditions of which one is the padding of these sides' tokens; none if they have no padding.
Conditions PaddingFinder::findCandidates(ArrayRef<unsigned> group) {
  const auto holdsPadding = [&](const Conditions &conditions) {
    return llvm::any_of(conditions, [&](Expr e) { return mayBePadding.contains(e); });
  };
  Conditions ofQueries, ofAnyKeys;
  std::optional<Conditions> ofAllKeys;
  for (const unsigned number : group) {
    const Conditions &data = sides[number].data;
    if (!isKeys(number)) {
      ofQueries.insert_range(data);
    } else if (holdsPadding(data)) {
      ofAnyKeys.insert_range(data);
      ofAllKeys = ofAllKeys.value_or(data);
      ofAllKeys->remove_if([&](Expr e) { return !data.contains(e); });
    } else if (!llvm::binary_search(group, number - 1) || !holdsPadding(sides[number - 1].data)) {
      return {}; // This op attends to the tokens, and takes none of them for padding.
    }
  }
  // Padded queries need not be hidden, so a query mask can add candidates, but not rule any out.
  Conditions candidates = ofAllKeys && holdsPadding(*ofAllKeys) ? *ofAllKeys : ofAnyKeys;
  candidates.insert_range(ofQueries);
  return holdsPadding(candidates) ? candidates : Conditions();
}

static bool isJust(const Side &side, const Conditions &candidates) {
  return !side.hasOthers && side.data.size() == 1 && side.data == candidates;
}

/// The tensor that is true where any candidate is; null unless it can precede the group's first op.
Value PaddingFinder::getValid(ArrayRef<unsigned> group, const Conditions &candidates) {
  AttentionOp first = ops[group.front() / 2];
  const auto comesLater = [&](Value value) {
    return value && analysis.placeOf(value) >= analysis.placeOf(first.getOutput());
  };
  for (const unsigned number : group)
    if (isJust(sides[number], candidates) && !comesLater(sides[number].mask))
      return sides[number].mask;

  Expr isReal = b.any(candidates.getArrayRef());
  if (findNode(isReal, [&](Expr e) { return comesLater(e->value); }))
    return nullptr;
  const auto axis = [&](unsigned slot, Expr extent) {
    return extent->isInteger(1) ? Axis() : Axis{b.variable(slot, extent)};
  };
  const Side &side = sides[group.front()];
  materializer.moveTo(first);
  return materializer.tensor(isReal, {axis(0, side.size), axis(1, side.length)}, isReal->type);
}

DenseMap<Operation *, AttentionPadding> PaddingFinder::run() && {
  DenseMap<Operation *, AttentionPadding> found;
  for (AttentionOp op : block.getOps<AttentionOp>())
    if (op.getOutput())
      found.try_emplace(ops.emplace_back(op));

  const auto addSide = [&](Value tensor, Layout layout, Value mask, Padding &result) {
    sides.push_back({tensor, mask, analysis.extent(tensor, layout.batch),
                     analysis.extent(tensor, layout.sequence), &result});
    sortConditions(sides.back());
  };
  for (AttentionOp op : ops) {
    const Layouts layouts = op.getOptions().layouts;
    addSide(op.getQuery(), layouts.query, op.getQueryValid(), found[op].queries);
    addSide(op.getKey(), layouts.key, op.getKeyValid(), found[op].keys);
  }

  const llvm::IntEqClasses classes = groupByTokens();
  llvm::MapVector<unsigned, SmallVector<unsigned>> groups;
  for (const unsigned number : llvm::seq(sides.size()))
    groups[classes.findLeader(number)].push_back(number);

  for (const auto &[leader, group] : groups) {
    const Conditions candidates = findCandidates(group);
    const Value valid = candidates.empty() ? nullptr : getValid(group, candidates);
    for (const unsigned number : group) {
      const Side &side = sides[number];
      if (valid && llvm::any_of(side.data, [&](Expr e) { return candidates.contains(e); }))
        *side.result = {valid, isJust(side, candidates)};
    }
  }
  return found;
}

DenseMap<Operation *, AttentionPadding> findPadding(Block &block, ElementAnalysis &analysis) {
  return PaddingFinder(block, analysis).run();
}

} // namespace mlir::flash::unpad
