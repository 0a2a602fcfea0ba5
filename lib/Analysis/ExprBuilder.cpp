// Leaves, the table of unique nodes, and substitution.
#include "flash/Analysis/ExprBuilder.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>

namespace mlir::flash {

/// No axis is longer than this.
constexpr double kMaxExtent = 0x1p40;

/// Doubles hold bounds exactly up to here. A larger bound is widened, so that rounding proves
/// nothing.
constexpr double kExactBound = 0x1p52;

static Interval boundsOfType(Type type) {
  if (!type.isSignlessInteger() || type.getIntOrFloatBitWidth() > 32)
    return {};
  const double half = std::ldexp(1.0, type.getIntOrFloatBitWidth() - 1);
  return {-half, half - 1};
}

static Interval integerBounds(const Node &node) {
  auto exactly = [](double x) { return Interval{x, x}; };
  switch (node.kind) {
  case Kind::Integer:
    return exactly(node.integer());
  case Kind::Var:
    return {0, std::clamp(node.extent()->bounds.hi - 1, 0.0, kMaxExtent)};
  case Kind::Dim:
    return {0, kMaxExtent};
  case Kind::Scalar:
  case Kind::Load:
    return boundsOfType(getElementTypeOrSelf(node.value));
  case Kind::Table:
    return boundsOfType(node.table.getElementType());
  case Kind::Sum: {
    Interval bounds = exactly(node.numbers.back());
    for (auto [operand, coefficient] : llvm::zip(node.operands, node.numbers))
      bounds = bounds + operand->bounds * exactly(coefficient);
    return bounds;
  }
  case Kind::Product: {
    Interval bounds = exactly(1);
    for (Expr operand : node.operands)
      bounds = bounds * operand->bounds;
    return bounds;
  }
  case Kind::FloorDiv: {
    const Interval a = node.lhs()->bounds;
    if (node.rhs()->is(Kind::Integer)) {
      const double divisor = node.rhs()->integer();
      return {std::floor(a.lo / divisor), std::floor(a.hi / divisor)};
    }
    return a | exactly(0);
  }
  case Kind::Select:
    return node.ifTrue()->bounds | node.ifFalse()->bounds;
  default:
    return boundsOfType(node.prototype->getResult(0).getType());
  }
}

static void deriveFacts(Node &node) {
  for (Expr operand : node.inputs()) {
    node.depth = std::max(node.depth, operand->depth + 1);
    node.vars |= operand->vars;
    node.isPartial |= operand->isPartial;
    node.readsData |= operand->readsData;
    node.hasDivision |= operand->hasDivision;
  }
  node.isPartial |= node.is(Kind::Load) || node.is(Kind::Table) || node.is(Kind::Opaque);
  node.readsData |=
      node.is(Kind::Load) || node.is(Kind::Table) || node.is(Kind::Scalar) ||
      (node.is(Kind::Integer) && !llvm::isInt<53>(node.integer())) ||
      isa_and_nonnull<arith::MulIOp, arith::ShLIOp, arith::ExtUIOp, arith::DivUIOp>(node.prototype);
  node.hasDivision |= node.is(Kind::FloorDiv);
  node.isChoice = node.isConstant();

  auto addBranches = [](ArrayRef<Expr> operands) {
    unsigned count = 0;
    for (Expr operand : operands)
      count += operand->branches;
    return std::min(count, 255U);
  };
  auto isPosition = [](Expr e) { return e->isPosition; };
  switch (node.kind) {
  case Kind::Var:
    node.vars = VarSet(1) << node.slot();
    [[fallthrough]];
  case Kind::Dim:
    node.isPosition = true;
    break;
  case Kind::Sum:
  case Kind::Product:
  case Kind::FloorDiv:
    node.isPosition = llvm::any_of(node.operands, isPosition);
    break;
  case Kind::Select:
    node.branches = addBranches(node.operands.drop_front());
    node.isChoice = node.ifTrue()->isChoice && node.ifFalse()->isChoice;
    node.isPosition = llvm::any_of(node.operands.drop_front(), isPosition);
    break;
  case Kind::Add:
  case Kind::Neg:
  case Kind::Max:
  case Kind::Cast:
    node.branches = addBranches(node.operands);
    break;
  default:
    break;
  }

  if (node.type.isIndex()) {
    const Interval bounds = integerBounds(node);
    node.bounds = {bounds.lo < -kExactBound ? -kInfinity : std::min(bounds.lo, kExactBound),
                   bounds.hi > kExactBound ? kInfinity : std::max(bounds.hi, -kExactBound)};
  }
}

ExprBuilder::ExprBuilder(MLIRContext *context)
    : indexType(IndexType::get(context)), booleanType(IntegerType::get(context, 1)) {}

Expr ExprBuilder::intern(Node node) {
  llvm::FoldingSetNodeID key;
  node.Profile(key);
  void *place = nullptr;
  if (Expr known = nodes.FindNodeOrInsertPos(key, place))
    return known;

  node.operands = node.operands.copy(allocator);
  node.numbers = node.numbers.copy(allocator);
  node.id = nodes.size();
  deriveFacts(node);
  auto *stored = new (allocator.Allocate<Node>()) Node(node);
  nodes.InsertNode(stored, place);
  return stored;
}

Expr ExprBuilder::make(Kind kind, Type type, ArrayRef<Expr> operands, ArrayRef<int64_t> numbers) {
  return intern({.kind = kind, .type = type, .operands = operands, .numbers = numbers});
}

Type ExprBuilder::typeOfValues(Type type) const {
  const bool isNumber =
      type.isSignlessInteger() && type != booleanType && type.getIntOrFloatBitWidth() <= 64;
  return isNumber ? indexType : type;
}

Expr ExprBuilder::integer(int64_t n) { return make(Kind::Integer, indexType, {}, n); }

Expr ExprBuilder::real(double x, Type type) {
  return intern({.kind = Kind::Real, .type = type, .real = x == 0 ? x : roundTo(x, type)});
}

Expr ExprBuilder::boolean(bool truth) {
  return make(Kind::Boolean, booleanType, {}, static_cast<int64_t>(truth));
}

Expr ExprBuilder::variable(unsigned slot, Expr extent) {
  assert(slot < 64 && "a VarSet has 64 slots");
  if (extent->isInteger(1))
    return integer(0);
  return make(Kind::Var, indexType, extent, static_cast<int64_t>(slot));
}

Expr ExprBuilder::dim(Value tensor, unsigned axis) {
  const int64_t number = axis;
  return intern({.kind = Kind::Dim, .type = indexType, .numbers = number, .value = tensor});
}

Expr ExprBuilder::scalar(Value value) {
  return intern({.kind = Kind::Scalar, .type = typeOfValues(value.getType()), .value = value});
}

Expr ExprBuilder::load(Value tensor, ArrayRef<Expr> indices) {
  return intern({.kind = Kind::Load,
                 .type = typeOfValues(getElementTypeOrSelf(tensor)),
                 .operands = indices,
                 .value = tensor});
}

Expr ExprBuilder::table(ElementsAttr elements, ArrayRef<Expr> indices) {
  if (elements.isSplat())
    return constant(elements.getSplatValue<Attribute>());
  return intern({.kind = Kind::Table,
                 .type = typeOfValues(elements.getElementType()),
                 .operands = indices,
                 .table = elements});
}

Expr ExprBuilder::constant(Attribute attr) {
  if (auto number = dyn_cast<IntegerAttr>(attr)) {
    if (number.getType() == booleanType)
      return boolean(!number.getValue().isZero());
    if (typeOfValues(number.getType()) == indexType)
      return integer(number.getValue().getSExtValue());
  }
  if (auto number = dyn_cast<FloatAttr>(attr);
      number && number.getType().getIntOrFloatBitWidth() <= 64)
    return real(number.getValueAsDouble(), number.getType());
  return nullptr;
}

Expr ExprBuilder::rebuild(Expr e, ArrayRef<Expr> operands) {
  switch (e->kind) {
  case Kind::Load:
    return load(e->value, operands);
  case Kind::Table:
    return table(e->table, operands);
  case Kind::Sum: {
    Expr total = integer(e->numbers.back());
    for (auto [operand, coefficient] : llvm::zip(operands, e->numbers))
      total = add(total, mul(operand, coefficient));
    return total;
  }
  case Kind::Product:
    return product(operands);
  case Kind::FloorDiv:
    return floorDiv(operands[0], operands[1]);
  case Kind::NonNegative:
    return nonNegative(operands[0]);
  case Kind::Less:
    return less(operands[0], operands[1]);
  case Kind::Equal:
    return equal(operands[0], operands[1]);
  case Kind::Compare:
    return compare(e->predicate(), operands[0], operands[1]);
  case Kind::Not:
    return negate(operands[0]);
  case Kind::And:
  case Kind::Or:
    return connect(e->kind, operands);
  case Kind::Select:
    return select(operands[0], operands[1], operands[2]);
  case Kind::Cast:
    return cast(operands[0], e->type);
  case Kind::ToFloat:
    return toFloat(operands[0], e->type);
  case Kind::Opaque:
    return import(e->prototype, operands);
  default:
    if (const std::optional<arith::CmpFPredicate> predicate = e->selectsBy())
      return select(compare(*predicate, operands[0], operands[1]), operands[0], operands[1]);
    return operands.size() == 1 ? apply(e->kind, operands[0])
                                : apply(e->kind, operands[0], operands[1]);
  }
}

Expr ExprBuilder::substitute(Expr e, DenseMap<Expr, Expr> &replacements) {
  if (Expr known = replacements.lookup(e))
    return known;
  if (e->inputs().empty())
    return e;
  const SmallVector<Expr> operands =
      llvm::map_to_vector(e->operands, [&](Expr x) { return substitute(x, replacements); });
  Expr result = e->operands == ArrayRef(operands) ? e : rebuild(e, operands);
  return replacements[e] = result;
}

Expr ExprBuilder::substitute(Expr e, Expr from, Expr to) {
  DenseMap<Expr, Expr> replacements{{from, to}};
  return substitute(e, replacements);
}

} // namespace mlir::flash
