// What lets padded rows be dropped: that they are padding, or that nothing depends on them.
#include "PackingAnalysis.h"

#include "flash/Analysis/FunctionExpr.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

#include <map>

namespace mlir::flash::unpad {

/// How far back from a query and a key their common source may lie. It keeps the pass linear.
constexpr unsigned kMaxTraced = 1024;

static bool isVariableTensor(Value value) {
  return isa<ShapedType>(value.getType()) && !matchPattern(value, m_Constant());
}

static SmallVector<Value> capturedTensors(Operation *op) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op->getRegions(), captured);
  return llvm::filter_to_vector(captured, isVariableTensor);
}

/// Walks back from both tensors, latest value first, until the walks have met everywhere. Meeting
/// somewhere is not enough: cross-attention may rotate its queries and its keys by one table.
bool PackingAnalysis::haveOneTokenAxis(Value x, const Placement &inX, Value y,
                                       const Placement &inY) {
  struct Trace {
    Value value;
    Placement placement; ///< Null in a table of positions, and in what that is made from.
    unsigned sides;
  };
  constexpr unsigned kBothSides = 3;
  std::map<std::pair<unsigned, const void *>, Trace> frontier;
  bool isConsistent = true, haveMet = false;
  const auto reach = [&](Value value, const Placement &placement, unsigned side) {
    if (!isVariableTensor(value) || value.getDefiningOp<tensor::EmptyOp>())
      return;
    const std::pair key(elements.placeOf(value), value.getAsOpaquePointer());
    Trace &trace = frontier.try_emplace(key, Trace{value, placement, 0}).first->second;
    isConsistent &= trace.placement == placement;
    trace.sides |= side;
  };
  reach(x, inX, 1);
  reach(y, inY, 2);

  for (unsigned steps = 0; !frontier.empty(); ++steps) {
    const auto [value, placement, sides] = frontier.extract(std::prev(frontier.end())).mapped();
    if (!isConsistent || steps == kMaxTraced)
      return false;
    Operation *op = value.getDefiningOp();
    // Two projections may well start from one tensor of zeros, which says nothing of their tokens.
    if (isa_and_nonnull<linalg::FillOpInterface>(op))
      continue;
    if (sides == kBothSides) {
      haveMet |= bool(placement);
      continue;
    }
    if (elements.placeOf(value) == 0)
      return false;

    const SmallVector<Value> captured = capturedTensors(op);
    if (!placement) {
      for (Value source : captured)
        reach(source, {}, sides);
      for (Value source : op->getOperands())
        reach(source, {}, sides);
      continue;
    }
    const std::optional<PackedTokenwise> tokenwise = match(op, value, placement);
    if (!tokenwise || !captured.empty())
      return false;
    for (const PackedTokenwise::Operand &operand : tokenwise->operands)
      if (operand.role == PackedTokenwise::Role::Tokens ||
          operand.role == PackedTokenwise::Role::PerPosition)
        reach(operand.value, operand.placement, sides);
  }
  return haveMet;
}

/// A product with zero counts: a NaN that comes only of multiplying a padded row by zero may
/// vanish.
static bool isZero(Expr e) {
  e = stripCasts(e);
  return e->isReal(0) || (e->is(Kind::Mul) && llvm::any_of(e->operands, [](Expr factor) {
                            return stripCasts(factor)->isReal(0);
                          }));
}

bool PackingAnalysis::isZeroAtPadding(Value tensor, const Placement &placement) {
  const Batch &batch = *placement.batch;
  const SmallVector<Expr> extents = elements.extents(tensor);
  if ((placement.isMerged() && batch.size != 1) || extents.size() > 8 * sizeof(VarSet))
    return false;
  ExprBuilder &b = elements.getBuilder();
  SmallVector<Expr> at;
  for (Expr extent : extents)
    at.push_back(extent->isInteger(1) ? b.integer(0) : b.variable(at.size(), extent));

  Expr sequence = staticSize(batch.valid, 0) == 1 ? b.integer(0) : at[placement.batchDim];
  Expr isReal = elements.element(batch.valid, {sequence, at[placement.sequenceDim]});
  if (isReal->isConstant())
    return false;
  DenseMap<Expr, Expr> atPadding{{isReal, b.boolean(false)}};
  // A mask of integers comes as `mask != 0`, and is multiplied in as it is.
  if (Expr isPadding = b.negate(isReal); isPadding->is(Kind::Equal))
    for (unsigned side : {0, 1})
      if (isPadding->operand(side)->isConstant())
        atPadding[isPadding->operand(1 - side)] = isPadding->operand(side);
  return isZero(b.substitute(elements.element(tensor, at), atPadding));
}

/// A flag that is not zero is taken to have a square that is not, as in `m[i] * m[j] != 0`. Only
/// one that wraps or underflows has none, and its token then gives padded keys no weight.
bool PackingAnalysis::showsOwnKey(AttentionOp op) {
  ExprBuilder &b = elements.getBuilder();
  const Layout layout = op.getOptions().layouts.query;
  SmallVector<Expr> at;
  for (int dim : {layout.batch, layout.head, layout.sequence})
    at.push_back(b.variable(at.size(), elements.extent(op.getQuery(), dim)));
  at.push_back(Expr(at.back()));
  Expr visible = readFunction(elements, op.getOptions().functions.visible, op.getCaptures(), at);

  const Value valid = op.getKeyValid();
  Expr isReal = elements.element(valid, {staticSize(valid, 0) == 1 ? b.integer(0) : at[0], at[2]});
  DenseMap<Expr, Expr> known{{isReal, b.boolean(true)}, {b.negate(isReal), b.boolean(false)}};
  walk(visible, [&](Expr e) {
    const bool isProduct = e->is(Kind::Mul) || isa_and_nonnull<arith::MulIOp>(e->prototype);
    Expr flag = isProduct && e->lhs() == e->rhs() ? stripCasts(e->lhs()) : nullptr;
    const auto number = [&](Type type, int n) {
      return type.isIndex() ? b.integer(n) : b.real(n, type);
    };
    if (flag && b.substitute(isReal, flag, number(flag->type, 0))->isFalse())
      known[e] = number(e->type, 1);
    return true;
  });
  return b.substitute(visible, known)->isTrue();
}

std::optional<std::pair<int64_t, int64_t>> PackingAnalysis::findEndsRead(Operation *op,
                                                                         const Placement &source) {
  auto slice = dyn_cast<tensor::ExtractSliceOp>(op);
  const int dim = source.sequenceDim;
  if (!slice || (source.isMerged() && source.batch->size != 1) || slice.isDynamicSize(dim) ||
      !isOneInteger(slice.getMixedStrides()[dim]))
    return std::nullopt;

  ExprBuilder &b = elements.getBuilder();
  Expr offset = slice.isDynamicOffset(dim) ? elements.scalar(slice.getDynamicOffset(dim))
                                           : b.integer(slice.getStaticOffset(dim));
  Expr length = elements.extent(slice.getSource(), dim);
  // More than half of a sequence is not an end of it.
  const auto isShort = [&](Expr count) {
    return count->is(Kind::Integer) &&
           (!length->is(Kind::Integer) || 2 * count->integer() <= length->integer());
  };
  if (Expr first = b.add(offset, slice.getStaticSize(dim)); isShort(first))
    return std::pair(first->integer(), 0);
  if (Expr last = b.sub(length, offset); isShort(last))
    return std::pair(0, last->integer());
  return std::nullopt;
}

} // namespace mlir::flash::unpad
