#include "flash/Analysis/ScalarEmitter.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>

namespace mlir::flash {

using Predicate = arith::CmpIPredicate;

Value ScalarEmitter::emit(Expr e, Type type) {
  if (e->is(Kind::Integer))
    return arith::ConstantOp::create(builder, builder.getIntegerAttr(type, e->integer()));
  return convert(emit(e), type);
}

Value ScalarEmitter::emit(Expr e) {
  if (!values.contains(e)) {
    const ArrayRef<Expr> inputs = e->is(Kind::NonNegative) ? ArrayRef<Expr>() : e->inputs();
    bind(e, create(e, llvm::map_to_vector(inputs, [&](Expr x) { return emit(x); })));
  }
  return values[e];
}

/// The sum, wrapping, after each term has lost its lowest `shift` bits.
Value ScalarEmitter::emitSum(const Polynomial &sum, unsigned shift) {
  Value total = index(sum.constant >> shift);
  for (auto [monomial, coefficient] : sum.terms) {
    Value term = shift ? fold<arith::ShRSIOp>({emit(monomial), index(shift)}) : emit(monomial);
    total = fold<arith::AddIOp>({fold<arith::MulIOp>({term, index(coefficient)}), total});
  }
  return total;
}

/// The source compared `i - j < w`, which is safe for any w. Moved to one side, as `w - i + j - 1`,
/// it need not fit in 64 bits, so its sign is found without computing it.
Value ScalarEmitter::emitNonNegative(Expr n) {
  auto compare = [&](Predicate predicate, Value x, Value y) -> Value {
    return arith::CmpIOp::create(builder, predicate, x, y);
  };
  auto isUnbounded = [](Polynomial::Term term) {
    return term.monomial->readsData && std::isinf(term.monomial->bounds.magnitude());
  };
  Polynomial rest(n);
  const auto unbounded = llvm::filter_to_vector(rest.terms, isUnbounded);
  llvm::erase_if(rest.terms, isUnbounded);
  const bool restFits = rest.terms.empty() || llvm::isInt<63>(rest.constant);
  if (restFits && unbounded.empty())
    return compare(Predicate::sge, emit(n), index(0));
  if (restFits && unbounded.size() == 1 && llvm::AbsoluteValue(unbounded[0].coefficient) == 1) {
    Value x = emit(unbounded[0].monomial), y = emitSum(rest, /*shift=*/0);
    if (unbounded[0].coefficient < 0)
      return compare(Predicate::sle, x, y);
    return compare(Predicate::sgt, x, fold<arith::SubIOp>({index(-1), y}));
  }

  // The sum of the upper halves either has the sign, or shows that the whole sum fits.
  Value upper = emitSum(Polynomial(n), /*shift=*/32);
  Value decides = compare(Predicate::sgt, math::AbsIOp::create(builder, upper), index(1 << 30));
  return compare(Predicate::sge, arith::SelectOp::create(builder, decides, upper, emit(n)),
                 index(0));
}

Value ScalarEmitter::create(Expr e, ArrayRef<Value> in) {
  switch (e->kind) {
  case Kind::Integer:
    return index(e->integer());
  case Kind::Real:
    return arith::ConstantOp::create(builder, builder.getFloatAttr(e->type, e->real));
  case Kind::Boolean:
    return arith::ConstantOp::create(builder, builder.getBoolAttr(e->isTrue()));
  case Kind::Var:
    llvm::reportFatalInternalError("a variable of an element is on no axis");
  case Kind::Dim:
    return tensor::DimOp::create(builder, e->value, e->axis());
  case Kind::Scalar:
    return e->value;
  case Kind::Load:
    return tensor::ExtractOp::create(builder, e->value, in);
  case Kind::Table:
    return tensor::ExtractOp::create(
        builder, arith::ConstantOp::create(builder, cast<TypedAttr>(e->table)), in);
  case Kind::Sum:
    return emitSum(Polynomial(e), /*shift=*/0);
  case Kind::Product:
    return fold<arith::MulIOp>(in);
  case Kind::FloorDiv:
    return fold<arith::FloorDivSIOp>(in);
  case Kind::NonNegative:
    return emitNonNegative(e->input());
  case Kind::Less:
    return arith::CmpIOp::create(builder, Predicate::slt, in[0], in[1]);
  case Kind::Equal:
    return arith::CmpIOp::create(builder, Predicate::eq, in[0], in[1]);
  case Kind::Compare:
    return arith::CmpFOp::create(builder, e->predicate(), in[0], in[1]);
  case Kind::Not:
    return fold<arith::XOrIOp>(
        {in[0], arith::ConstantOp::create(builder, builder.getBoolAttr(true))});
  case Kind::And:
    return fold<arith::AndIOp>(in);
  case Kind::Or:
    return fold<arith::OrIOp>(in);
  case Kind::Select:
    return arith::SelectOp::create(builder, in[0], in[1], in[2]);
  case Kind::Add:
    return fold<arith::AddFOp>(in);
  case Kind::Neg:
    return arith::NegFOp::create(builder, in[0]);
  case Kind::Mul:
    return fold<arith::MulFOp>(in);
  case Kind::Div:
    return fold<arith::DivFOp>(in);
  case Kind::Max:
  case Kind::MaxNum:
    if (const std::optional<arith::CmpFPredicate> predicate = e->selectsBy())
      return arith::SelectOp::create(
          builder, arith::CmpFOp::create(builder, *predicate, in[0], in[1]), in[0], in[1]);
    return e->is(Kind::Max) ? fold<arith::MaximumFOp>(in) : fold<arith::MaxNumFOp>(in);
  case Kind::Exp:
    return math::ExpOp::create(builder, in[0]);
  case Kind::Exp2:
    return math::Exp2Op::create(builder, in[0]);
  case Kind::Log:
    return math::LogOp::create(builder, in[0]);
  case Kind::Tanh:
    return math::TanhOp::create(builder, in[0]);
  case Kind::Cast: {
    Value x = in[0];
    if (x.getType().getIntOrFloatBitWidth() == e->type.getIntOrFloatBitWidth())
      x = arith::ExtFOp::create(builder, builder.getF32Type(), x);
    if (x.getType().getIntOrFloatBitWidth() < e->type.getIntOrFloatBitWidth())
      return arith::ExtFOp::create(builder, e->type, x);
    return arith::TruncFOp::create(builder, e->type, x);
  }
  case Kind::ToFloat:
    return arith::SIToFPOp::create(builder, e->type, convert(in[0], builder.getI64Type()));
  case Kind::Opaque: {
    const SmallVector<Value> operands =
        llvm::map_to_vector(llvm::zip_equal(in, e->prototype->getOperandTypes()), [&](auto pair) {
          return convert(std::get<0>(pair), std::get<1>(pair));
        });
    Operation *copy = builder.clone(*e->prototype);
    copy->setOperands(operands);
    return copy->getResult(0);
  }
  }
  llvm_unreachable("unknown kind");
}

} // namespace mlir::flash
