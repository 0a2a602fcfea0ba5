// Builds random programs of scalar ops, and compares each op's expression with MLIR's own folding
// of that op. Where an assumption is broken, the value may differ, but its check must fire.
//
// Usage: flash-test-simplifications FIRST_SEED COUNT
#include "flash/Analysis/ExprBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Matchers.h"

#include <cmath>
#include <random>

using namespace mlir;
using namespace mlir::flash;

namespace {

/// A float, or an integer or condition with room to spare.
struct Number {
  __int128 whole = 0;
  double real = 0;

  bool operator==(const Number &other) const {
    return whole == other.whole &&
           (real == other.real || (std::isnan(real) && std::isnan(other.real)));
  }
};

/// None where the program's own result is undefined.
using Result = std::optional<Number>;

TypedAttr toAttr(Number number, Type type) {
  if (isa<FloatType>(type))
    return FloatAttr::get(type, number.real);
  const APInt bits(64, static_cast<uint64_t>(number.whole));
  return IntegerAttr::get(type, type.isIndex() ? bits : bits.trunc(type.getIntOrFloatBitWidth()));
}

/// What MLIR makes of the op on these operands.
Result fold(Operation *op, ArrayRef<Number> operands) {
  const Type type = op->getResult(0).getType();
  if (isa<arith::TruncFOp>(op)) // It folds only where nothing is lost.
    return Number{.real = FloatAttr::get(type, operands[0].real).getValueAsDouble()};
  OwningOpRef<ModuleOp> scratch = ModuleOp::create(op->getLoc());
  auto builder = OpBuilder::atBlockEnd(scratch->getBody());
  const auto constants = llvm::map_to_vector(llvm::enumerate(operands), [&](auto each) -> Value {
    const TypedAttr attr = toAttr(each.value(), op->getOperand(each.index()).getType());
    return arith::ConstantOp::create(builder, op->getLoc(), attr);
  });
  Operation *copy = builder.clone(*op);
  copy->setOperands(constants);
  SmallVector<Value> results;
  Attribute attr;
  if (!matchPattern(copy, m_Constant(&attr)) &&
      (failed(builder.tryFold(copy, results)) || results.empty() ||
       !matchPattern(results[0], m_Constant(&attr))))
    return std::nullopt;
  if (auto real = dyn_cast<FloatAttr>(attr))
    return Number{.real = real.getValueAsDouble()};
  auto whole = dyn_cast<IntegerAttr>(attr);
  if (!whole)
    return std::nullopt;
  return Number{type.isInteger(1) ? whole.getValue().getBoolValue()
                                  : whole.getValue().getSExtValue()};
}

/// Evaluates expressions at one point, in integers that do not wrap.
struct Point {
  Result of(Expr e) {
    if (!known.contains(e)) {
      const Result result = compute(e);
      known[e] = result;
    }
    return known[e];
  }

  Result compute(Expr e) {
    if (e->is(Kind::Select)) {
      const Result condition = of(e->condition());
      return condition ? of(e->arm(condition->whole != 0)) : std::nullopt;
    }
    SmallVector<Number> in;
    for (Expr input : e->inputs()) {
      if (!of(input))
        return std::nullopt;
      in.push_back(*of(input));
    }
    auto holds = [](Number condition) { return condition.whole != 0; };
    switch (e->kind) {
    case Kind::Integer:
      return Number{e->integer()};
    case Kind::Real:
      return Number{.real = e->real};
    case Kind::Boolean:
      return Number{e->isTrue()};
    case Kind::Sum: {
      const Polynomial sum(e);
      Number total{sum.constant};
      for (auto [term, value] : llvm::zip_equal(sum.terms, in))
        total.whole += term.coefficient * value.whole;
      return total;
    }
    case Kind::Product: {
      Number total{1};
      for (Number factor : in)
        total.whole *= factor.whole;
      return total;
    }
    case Kind::FloorDiv:
      if (in[1].whole == 0)
        return std::nullopt;
      return Number{in[0].whole / in[1].whole - (in[0].whole % in[1].whole < 0)};
    case Kind::NonNegative:
      return Number{in[0].whole >= 0};
    case Kind::Less:
      return Number{in[0].whole < in[1].whole};
    case Kind::Equal:
      return Number{in[0].whole == in[1].whole};
    case Kind::Compare:
      return Number{evaluateComparison(e->predicate(), in[0].real, in[1].real)};
    case Kind::Not:
      return Number{!holds(in[0])};
    case Kind::And:
      return Number{llvm::all_of(in, holds)};
    case Kind::Or:
      return Number{llvm::any_of(in, holds)};
    case Kind::ToFloat: {
      APFloat real(cast<FloatType>(e->type).getFloatSemantics());
      real.convertFromAPInt(APInt(64, static_cast<uint64_t>(in[0].whole)), /*IsSigned=*/true,
                            APFloat::rmNearestTiesToEven);
      return Number{.real = real.convertToDouble()};
    }
    case Kind::Opaque:
      return fold(e->prototype, in);
    default:
      return Number{.real = roundTo(evaluateFloat(e->kind, in[0].real, in.back().real), e->type)};
    }
  }

  DenseMap<Expr, Result> known;
  DenseMap<Value, Result> values; ///< Of the program itself.
};

struct Tally {
  int compared = 0, caught = 0, wrong = 0;
};

class Program {
public:
  Program(MLIRContext &context, unsigned seed, Tally &tally)
      : rng(seed), seed(seed), tally(tally), module(ModuleOp::create(UnknownLoc::get(&context))),
        ops(ImplicitLocOpBuilder::atBlockEnd(module->getLoc(), module->getBody())), b(&context),
        points(12) {}

  void run() {
    addLeaves();
    for (int count = 0; count < 80; ++count)
      check(createOp());
  }

private:
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[rng() % choices.size()];
  }
  Type integerType() { return pick<Type>({ops.getI64Type(), ops.getI64Type(), ops.getI32Type()}); }
  Type floatType() {
    return pick<Type>({ops.getF32Type(), ops.getF32Type(), ops.getBF16Type(), ops.getF16Type()});
  }

  Number awkward(Type type) {
    if (isa<FloatType>(type))
      return {.real = roundTo(pick<double>({0, 0, 1, 1, -1, 0.5, 3, 257, -1e4, 0x1p24, -3e38, NAN,
                                            kInfinity, -kInfinity}),
                              type)};
    if (type.isInteger(1))
      return {static_cast<int>(rng() % 2)};
    const int64_t top = llvm::maxIntN(type.getIntOrFloatBitWidth());
    return {pick<int64_t>({0, 0, 1, 1, -1, 2, 3, 4, -5, 300, 1 << 24, top / 2, top, -top - 1})};
  }

  /// Recent values are likelier, which makes for deep expressions.
  Value operand(Type type) {
    if (rng() % 4 == 0) {
      Operation *constant = arith::ConstantOp::create(ops, toAttr(awkward(type), type));
      check(constant);
      return constant->getResult(0);
    }
    const ArrayRef<Value> all = pool[type];
    const ArrayRef<Value> from = rng() % 2 ? all : all.take_back(3);
    return from[rng() % from.size()];
  }

  Value addLeaf(Type type, function_ref<Expr(Value)> describe, function_ref<Number(Point &)> at) {
    Value value = UnrealizedConversionCastOp::create(ops, type, ValueRange()).getResult(0);
    exprs[value] = describe(value);
    for (Point &point : points)
      point.values[value] = point.known[exprs[value]] = at(point);
    return value;
  }

  /// A static axis, a dynamic one, and some data of each type.
  void addLeaves() {
    const Type index = ops.getIndexType();
    Value size = addLeaf(
        index, [&](Value value) { return b.dim(value, 0); },
        [&](Point &) { return Number{pick<int64_t>({1, 5, 40, 1 << 26, int64_t(1) << 32})}; });
    SmallVector<Value> positions{size};
    for (Expr extent : {b.integer(pick<int64_t>({6, 300})), exprs[size]})
      positions.push_back(addLeaf(
          index, [&](Value) { return b.variable(positions.size(), extent); },
          [&](Point &point) {
            const __int128 count = point.of(extent)->whole;
            return Number{pick<__int128>({0, count - 1, rng() % count})};
          }));
    for (Type type : {Type(ops.getI64Type()), Type(ops.getI32Type())})
      for (Value position : positions)
        check(arith::IndexCastOp::create(ops, type, position));
    for (Type type : SmallVector<Type>{ops.getI1Type(), ops.getI32Type(), ops.getI64Type(),
                                       ops.getF32Type(), ops.getF16Type(), ops.getBF16Type()})
      for (int count = 0; count < 2; ++count)
        pool[type].push_back(addLeaf(
            type, [&](Value value) { return b.scalar(value); },
            [&](Point &) { return awkward(type); }));
  }

  template <typename... Ops>
  Operation *binary(Type type) {
    const std::array names{Ops::getOperationName()...};
    const SmallVector<Value> operands{operand(type), operand(type)};
    return ops.OpBuilder::create(ops.getLoc(), ops.getStringAttr(names[rng() % names.size()]),
                                 operands, type);
  }

  Operation *createOp() {
    using namespace arith;
    const Type whole = integerType(), real = floatType(), f32 = ops.getF32Type();
    const Type truth = ops.getI1Type(), any = pick({whole, real, real, truth});
    const Value n = operand(whole), x = operand(real), condition = operand(truth);
    switch (rng() % 16) {
    case 0:
    case 1:
      return binary<AddIOp, SubIOp>(whole);
    case 2:
      return binary<MulIOp, MaxSIOp, MinSIOp, DivSIOp, FloorDivSIOp, RemSIOp, RemUIOp>(whole);
    case 3:
    case 4:
      return CmpIOp::create(ops, CmpIPredicate(rng() % 10), n, operand(whole));
    case 5:
      return CmpFOp::create(ops, CmpFPredicate(rng() % 16), x, operand(real));
    case 6:
      return binary<AndIOp, OrIOp, XOrIOp>(truth);
    case 7:
    case 8: {
      const Value first = operand(any);
      return SelectOp::create(ops, condition, first, operand(any));
    }
    case 9:
    case 10:
      return binary<AddFOp, SubFOp, MulFOp, MaximumFOp, MaxNumFOp, MinimumFOp>(real);
    case 11:
      return SIToFPOp::create(ops, real, n);
    case 12:
      return rng() % 2 ? ExtUIOp::create(ops, whole, condition).getOperation()
                       : UIToFPOp::create(ops, real, condition);
    case 13:
      if (real == f32)
        return FPToSIOp::create(ops, whole, x);
      return rng() % 2 ? ExtFOp::create(ops, f32, x).getOperation()
                       : TruncFOp::create(ops, real, operand(f32));
    case 14:
      return whole.isInteger(32) ? ExtSIOp::create(ops, ops.getI64Type(), n).getOperation()
                                 : TruncIOp::create(ops, ops.getI32Type(), n);
    default:
      return rng() % 2 ? math::AbsIOp::create(ops, n).getOperation() : NegFOp::create(ops, x);
    }
  }

  void check(Operation *op) {
    Value result = op->getResult(0);
    SmallVector<Assumption> assumptions;
    Expr e = b.import(op, llvm::map_to_vector(op->getOperands(), [&](Value v) { return exprs[v]; }),
                      &assumptions);
    exprs[result] = e;
    if (op->getNumOperands() != 0)
      pool[result.getType()].push_back(result);

    for (Point &point : points) {
      SmallVector<Number> operands;
      for (Value value : op->getOperands())
        if (const Result known = point.values[value])
          operands.push_back(*known);
      const Result want = operands.size() == op->getNumOperands() ? fold(op, operands) : Result();
      point.values[result] = std::nullopt;
      if (!want)
        continue;
      if (llvm::any_of(assumptions,
                       [&](Assumption a) { return point.of(b.violation(a)) == Number{1}; })) {
        ++tally.caught;
        continue;
      }
      // Sizes count elements in memory, so their products are taken to fit. Ours may be 2^32 each.
      const Result got = point.of(e);
      if (got && got->whole != static_cast<int64_t>(got->whole) && !e->readsData &&
          findNode(e, [](Expr part) { return part->is(Kind::Product); }))
        continue;
      ++tally.compared;
      const bool inBounds =
          !e->type.isIndex() || (e->bounds.lo <= want->whole && want->whole <= e->bounds.hi);
      if (got == want && inBounds) {
        point.values[result] = want;
        continue;
      }
      ++tally.wrong;
      llvm::outs() << "seed " << seed << ": " << op->getName() << " is not " << *e << ", of\n";
      for (auto [value, number] : llvm::zip_equal(op->getOperands(), operands))
        llvm::outs() << "  " << *exprs[value] << " = " << toAttr(number, value.getType()) << '\n';
    }
  }

  std::mt19937 rng;
  unsigned seed;
  Tally &tally;
  OwningOpRef<ModuleOp> module;
  ImplicitLocOpBuilder ops;
  ExprBuilder b;
  std::vector<Point> points;
  DenseMap<Type, SmallVector<Value>> pool;
  DenseMap<Value, Expr> exprs;
};

} // namespace

int main(int argc, char **argv) {
  unsigned first = 0, count = 0;
  if (argc != 3 || !llvm::to_integer(argv[1], first) || !llvm::to_integer(argv[2], count)) {
    llvm::errs() << "usage: " << argv[0] << " FIRST_SEED COUNT\n";
    return 2;
  }
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<arith::ArithDialect, math::MathDialect, ub::UBDialect>();
  Tally tally;
  for (unsigned seed = first; seed < first + count; ++seed)
    Program(context, seed, tally).run();
  llvm::outs() << count << " programs, " << tally.compared << " values compared, " << tally.caught
               << " broken assumptions caught, " << tally.wrong << " wrong\n";
  return tally.wrong == 0 ? 0 : 1;
}
