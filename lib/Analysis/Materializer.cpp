#include "flash/Analysis/Materializer.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::flash {

/// Emits scalar ops for expressions. Integers are computed as indices.
class Materializer::ScalarEmitter {
public:
  ScalarEmitter(OpBuilder &builder, Location loc) : builder(loc, builder) {}

  void bind(Expr e, Value value) { values[e] = convert(value, e->type); }

  Value emit(Expr e, Type type) {
    if (e->is(Kind::Integer))
      return arith::ConstantOp::create(builder, builder.getIntegerAttr(type, e->numbers[0]));
    return convert(emit(e), type);
  }

private:
  Value convert(Value value, Type type) {
    return value.getType() == type ? value : builder.createOrFold<arith::IndexCastOp>(type, value);
  }

  Value emit(Expr e) {
    if (!values.contains(e))
      bind(e, create(e, llvm::map_to_vector(e->inputs(), [&](Expr x) { return emit(x); })));
    return values[e];
  }

  Value index(int64_t n) { return arith::ConstantIndexOp::create(builder, n); }

  template <typename Op>
  Value fold(ArrayRef<Value> operands) {
    Value result = operands.front();
    for (Value operand : operands.drop_front())
      result = builder.createOrFold<Op>(result, operand);
    return result;
  }

  Value create(Expr e, ArrayRef<Value> in) {
    using Predicate = arith::CmpIPredicate;
    switch (e->kind) {
    case Kind::Integer:
      return index(e->numbers[0]);
    case Kind::Real:
      return arith::ConstantOp::create(builder, builder.getFloatAttr(e->type, e->real));
    case Kind::Boolean:
      return arith::ConstantOp::create(builder, builder.getBoolAttr(e->isTrue()));
    case Kind::Var:
      llvm::reportFatalInternalError("flash-recognize: a variable is on no axis");
    case Kind::Dim:
      return tensor::DimOp::create(builder, e->value, e->numbers[0]);
    case Kind::Scalar:
      return e->value;
    case Kind::Load:
      return tensor::ExtractOp::create(builder, e->value, in);
    case Kind::Table:
      return tensor::ExtractOp::create(
          builder, arith::ConstantOp::create(builder, cast<TypedAttr>(e->table)), in);
    case Kind::Sum: {
      Value total = index(e->numbers.back());
      for (auto [term, coefficient] : llvm::zip(in, e->numbers))
        total = fold<arith::AddIOp>({fold<arith::MulIOp>({term, index(coefficient)}), total});
      return total;
    }
    case Kind::Product:
      return fold<arith::MulIOp>(in);
    case Kind::FloorDiv:
      return fold<arith::FloorDivSIOp>(in);
    case Kind::NonNegative:
      return arith::CmpIOp::create(builder, Predicate::sge, in[0], index(0));
    case Kind::Less:
      return arith::CmpIOp::create(builder, Predicate::slt, in[0], in[1]);
    case Kind::Equal:
      return arith::CmpIOp::create(builder, Predicate::eq, in[0], in[1]);
    case Kind::Compare:
      return arith::CmpFOp::create(builder, static_cast<arith::CmpFPredicate>(e->numbers[0]), in[0],
                                   in[1]);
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
      return fold<arith::MaximumFOp>(in);
    case Kind::MaxNum:
      return fold<arith::MaxNumFOp>(in);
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

  ImplicitLocOpBuilder builder;
  DenseMap<Expr, Value> values;
};

Materializer::Materializer(ElementAnalysis &analysis)
    : analysis(analysis), b(analysis.getBuilder()),
      builder(UnknownLoc::get(b.getContext()), b.getContext()) {}

void Materializer::moveTo(Operation *anchor) {
  builder.setInsertionPoint(anchor);
  builder.setLoc(anchor->getLoc());
  place = analysis.placeOf(anchor->getResult(0));
}

SmallVector<Materializer::Origin> Materializer::availableOrigins(Expr e) {
  SmallVector<Origin> origins = analysis.originsOf(e);
  llvm::erase_if(origins, [&](Origin origin) { return analysis.placeOf(origin.tensor) >= place; });
  if (e->is(Kind::Load) && origins.empty())
    origins.push_back({e->value, e->operands});
  return origins;
}

SmallVector<Expr> Materializer::extents(Value tensor) {
  auto found = adopted.find(tensor);
  return found != adopted.end() ? found->second : analysis.extents(tensor);
}

Expr Materializer::adopt(Value tensor, ArrayRef<Axis> axes) {
  adopted[tensor] = llvm::map_to_vector(axes, [&](const Axis &axis) { return sizeOf(b, axis); });
  return b.load(tensor, llvm::map_to_vector(axes, [&](const Axis &a) { return indexOf(b, a); }));
}

OpFoldResult Materializer::size(Expr e) {
  if (e->is(Kind::Integer))
    return builder.getIndexAttr(e->numbers[0]);
  return ScalarEmitter(builder, builder.getLoc()).emit(e, e->type);
}

RankedTensorType Materializer::typeOf(ArrayRef<Expr> sizes, Type element) {
  auto staticSize = [](Expr e) { return e->isConstant() ? e->numbers[0] : ShapedType::kDynamic; };
  return RankedTensorType::get(llvm::map_to_vector(sizes, staticSize), element);
}

Value Materializer::castTo(Value tensor, Type type) {
  return tensor.getType() == type ? tensor : tensor::CastOp::create(builder, type, tensor);
}

Value Materializer::tensor(Expr e, ArrayRef<Axis> axes, Type element) {
  SmallVector<const void *, 12> key{e, element.getAsOpaquePointer()};
  for (const Axis &axis : axes) {
    llvm::append_range(key, axis);
    key.push_back(nullptr);
  }
  Value &result = made[key];
  if (!result)
    result = tryView(e, axes, element);
  if (!result)
    result = compute(e, axes, element);
  return result;
}

Value Materializer::compute(Expr e, ArrayRef<Axis> axes, Type element) {
  // One loop for each variable, and for each axis without one.
  SmallVector<Axis> loops;
  for (const Axis &axis : axes) {
    for (Expr var : axis)
      loops.push_back({var});
    if (axis.empty())
      loops.emplace_back();
  }
  const SmallVector<Expr> sizes =
      llvm::map_to_vector(loops, [&](const Axis &loop) { return sizeOf(b, loop); });
  if (e->isConstant() && llvm::all_of(sizes, [](Expr size) { return size->isConstant(); })) {
    const Attribute value = e->is(Kind::Real) ? Attribute(builder.getFloatAttr(element, e->real))
                                              : builder.getIntegerAttr(element, e->numbers[0]);
    return regroup(
        arith::ConstantOp::create(builder, DenseElementsAttr::get(typeOf(sizes, element), value)),
        loops, axes);
  }

  // A part that reads memory, and that some tensor holds without repeats, becomes an operand.
  SmallVector<Expr> parts;
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  auto readsDirectly = [&](Expr part, Origin origin) {
    SmallVector<AffineExpr> indices;
    for (auto [index, extent] : llvm::zip_equal(origin.indices, extents(origin.tensor))) {
      const auto *loop = llvm::find(loops, Axis{index});
      if (loop != loops.end() && index->operand(0) == extent)
        indices.push_back(builder.getAffineDimExpr(loop - loops.begin()));
      else if (index->isInteger(0) && extent->isInteger(1))
        indices.push_back(builder.getAffineConstantExpr(0));
      else
        return false;
    }
    if (varsOf(origin.indices) != part->vars)
      return false;
    parts.push_back(part);
    inputs.push_back(origin.tensor);
    maps.push_back(AffineMap::get(loops.size(), 0, indices, builder.getContext()));
    return true;
  };
  walk(e, [&](Expr part) {
    return part->isPartial && llvm::none_of(availableOrigins(part), [&](Origin origin) {
             return readsDirectly(part, origin);
           });
  });
  maps.push_back(builder.getMultiDimIdentityMap(loops.size()));

  Value empty = tensor::EmptyOp::create(
      builder, llvm::map_to_vector(sizes, [&](Expr extent) { return size(extent); }), element);
  auto generic = linalg::GenericOp::create(
      builder, empty.getType(), inputs, empty, maps,
      SmallVector<utils::IteratorType>(loops.size(), utils::IteratorType::parallel),
      [&](OpBuilder &body, Location loc, ValueRange arguments) {
        ScalarEmitter emitter(body, loc);
        for (auto [number, loop] : llvm::enumerate(loops))
          if (!loop.empty())
            emitter.bind(loop[0], linalg::IndexOp::create(body, loc, number));
        for (auto [part, argument] : llvm::zip(parts, arguments))
          emitter.bind(part, argument);
        linalg::YieldOp::create(body, loc, emitter.emit(e, element));
      });
  return regroup(generic.getResult(0), loops, axes);
}

} // namespace mlir::flash
