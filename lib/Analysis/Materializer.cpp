#include "flash/Analysis/Materializer.h"

#include "flash/Analysis/ScalarEmitter.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::flash {

Materializer::Materializer(ElementAnalysis &analysis)
    : analysis(analysis), b(analysis.getBuilder()),
      builder(UnknownLoc::get(b.getContext()), b.getContext()) {}

void Materializer::moveTo(Operation *anchor) {
  builder.setInsertionPoint(anchor);
  builder.setLoc(anchor->getLoc());
  place = analysis.placeOf(anchor);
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
    return builder.getIndexAttr(e->integer());
  return ScalarEmitter(builder, builder.getLoc()).emit(e, e->type);
}

RankedTensorType Materializer::typeOf(ArrayRef<Expr> sizes, Type element) {
  auto staticSize = [](Expr e) { return e->isConstant() ? e->integer() : ShapedType::kDynamic; };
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

Expr Materializer::exists(Expr condition, VarSet over) {
  if (Expr known = searches.lookup({condition, over}))
    return known;
  SmallVector<Expr> outside, inside, searched;
  for (Expr part : conjunctsOf(condition))
    (part->dependsOn(over) ? inside : outside).push_back(part);
  SmallVector<Axis> axes;
  for (Expr var : listVars(b.all(inside))) {
    if (var->dependsOn(over))
      searched.push_back(var);
    else
      axes.push_back({var});
  }
  if (!inside.empty())
    outside.push_back(adopt(compute(b.all(inside), axes, condition->type, searched), axes));
  return searches[{condition, over}] = b.all(outside);
}

void Materializer::checkAssumptions() {
  moveTo(&analysis.getBlock().back());
  DenseSet<Expr> checked;
  for (auto [op, assumption] : analysis.assumptions()) {
    Expr violated = b.violation(assumption);
    if (violated->isFalse() || !checked.insert(violated).second)
      continue;
    builder.setLoc(op->getLoc());
    Expr holds = b.negate(exists(violated, violated->vars));
    cf::AssertOp::create(
        builder, ScalarEmitter(builder, op->getLoc()).emit(holds, holds->type),
        llvm::formatv("a position is beyond what {0} holds exactly, and fused attention cannot "
                      "reproduce how it would wrap or round",
                      assumption.type)
            .str());
  }
}

Value Materializer::compute(Expr e, ArrayRef<Axis> axes, Type element, ArrayRef<Expr> searched) {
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
                            : e->is(Kind::Boolean)
                                ? builder.getBoolAttr(e->isTrue())
                                : Attribute(builder.getIntegerAttr(element, e->integer()));
    return regroup(
        arith::ConstantOp::create(builder, DenseElementsAttr::get(typeOf(sizes, element), value)),
        loops, axes);
  }

  const SmallVector<Axis> resultLoops = loops;
  SmallVector<utils::IteratorType> iterators(loops.size(), utils::IteratorType::parallel);
  for (Expr var : searched) {
    loops.push_back({var});
    iterators.push_back(utils::IteratorType::reduction);
  }

  // A part that reads memory, and that some tensor holds without repeats, becomes an operand.
  SmallVector<Expr> parts;
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  auto readsDirectly = [&](Expr part, Origin origin) {
    SmallVector<AffineExpr> indices;
    for (auto [index, extent] : llvm::zip_equal(origin.indices, extents(origin.tensor))) {
      const auto *loop = llvm::find(loops, Axis{index});
      if (loop != loops.end() && index->extent() == extent)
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

  auto empty = [&](ArrayRef<Expr> extents) -> Value {
    return tensor::EmptyOp::create(
        builder, llvm::map_to_vector(extents, [&](Expr extent) { return size(extent); }), element);
  };
  const AffineMap identity = builder.getMultiDimIdentityMap(loops.size());
  Value start = empty(sizes);
  if (!searched.empty()) {
    // Linalg takes the extent of a loop from an operand that runs along it, read or not.
    for (auto [number, var] : llvm::enumerate(searched)) {
      inputs.push_back(empty(var->extent()));
      maps.push_back(identity.getSliceMap(sizes.size() + number, 1));
    }
    Value no = arith::ConstantOp::create(builder, builder.getBoolAttr(false));
    start = linalg::FillOp::create(builder, no, start).getResult(0);
  }
  maps.push_back(identity.getSliceMap(0, sizes.size()));

  auto generic = linalg::GenericOp::create(
      builder, start.getType(), inputs, start, maps, iterators,
      [&](OpBuilder &body, Location loc, ValueRange arguments) {
        ScalarEmitter emitter(body, loc);
        for (auto [number, loop] : llvm::enumerate(loops))
          if (!loop.empty())
            emitter.bind(loop[0], linalg::IndexOp::create(body, loc, number));
        for (auto [part, argument] : llvm::zip(parts, arguments))
          emitter.bind(part, argument);
        Value result = emitter.emit(e, element);
        if (!searched.empty())
          result = arith::OrIOp::create(body, loc, arguments.back(), result);
        linalg::YieldOp::create(body, loc, result);
      });
  return regroup(generic.getResult(0), resultLoops, axes);
}

} // namespace mlir::flash
