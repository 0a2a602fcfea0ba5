// Rebuilds one op from its rebuilt operands. The rows are a new first loop, or first dimension:
//
//   y[b, i, n] += x[b, i, k] * w[k, n]        ==>       y[t, n] += x[t, k] * w[k, n]
#include "Packer.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::flash::paging {

/// What an op reads and gives, for one token.
struct Packer::Operands {
  SmallVector<Placement> placements, resultPlacements;
  SmallVector<std::optional<Shape>> shapes, resultShapes;
  SmallVector<Packed> packed; ///< Null for an operand that gives only a size.
  SmallVector<std::pair<Value, Packed>> captured;
  SmallVector<int, 2> tokenLoops;
  bool hasRows = false;
};

static bool isReshape(Operation *op) {
  return isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp, tensor::ReshapeOp>(op);
}

static bool isView(Operation *op) {
  return isReshape(op) || isa<tensor::EmptyOp, tensor::ExtractSliceOp, tensor::InsertSliceOp,
                              tensor::ConcatOp, linalg::SoftmaxOp>(op);
}

/// Whether the results' shapes for one token make the operand needless.
static bool givesOnlySize(OpOperand &operand) {
  Operation *op = operand.getOwner();
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return structured.isDpsInit(&operand) && !structured.payloadUsesValueFromOperand(&operand);
  if (auto slice = dyn_cast<OffsetSizeAndStrideOpInterface>(op)) {
    const size_t first =
        slice.getOffsetSizeAndStrideStartOperandIndex() + slice.getOffsets().size();
    return operand.getOperandNumber() - first < slice.getSizes().size();
  }
  return isa<tensor::EmptyOp>(op) || (isReshape(op) && operand.getOperandNumber() > 0);
}

Packed Packer::packOperands(Operation *op, Operands &in, bool sizesToo) {
  in.packed.clear();
  in.captured.clear();
  for (auto [operand, placement] : llvm::zip_equal(op->getOpOperands(), in.placements)) {
    const bool isNeeded = sizesToo || !givesOnlySize(operand);
    in.packed.push_back(isNeeded ? pack(operand.get(), placement) : Packed());
    if (isNeeded && !in.packed.back())
      return in.packed.back();
    in.hasRows |= in.packed.back().hasRows;
  }
  SetVector<Value> outside;
  getUsedValuesDefinedAbove(op->getRegions(), outside);
  for (Value value : outside) {
    const Packed packed = pack(value);
    if (!packed)
      return packed;
    in.captured.emplace_back(value, packed);
    in.hasRows |= packed.hasRows;
  }
  return {op->getResult(0)};
}

Packed Packer::packOp(OpResult result, const Placement &placement) {
  Operation *op = result.getOwner();
  if (isa<tensor::DimOp>(op) || op->getParentOp() != decoder.function)
    return Packed::refusal(result, "is a size that differs from step to step");

  Operands in;
  in.placements.resize(op->getNumOperands());
  in.resultPlacements.resize(op->getNumResults());
  for (auto which : kBothAxes) {
    const std::optional<TokenAxis> &axis = placement.*which;
    if (!axis || isa<tensor::EmptyOp>(op))
      continue;
    const std::optional<Tokenwise> match = decoder.analysis.follow(op, result, *axis);
    if (!match)
      return Packed::refusal(result, "is not computed token by token");
    for (auto [where, found] : llvm::zip_equal(in.placements, match->operands))
      where.*which = found;
    for (auto [where, found] : llvm::zip_equal(in.resultPlacements, match->results))
      where.*which = found;
    in.tokenLoops.push_back(match->loop);
  }
  in.resultPlacements[result.getResultNumber()] = placement;
  for (auto [each, where] : llvm::zip_equal(op->getResults(), in.resultPlacements))
    in.resultShapes.push_back(decoder.getShape(each, where));
  for (auto [each, where] : llvm::zip_equal(op->getOperands(), in.placements))
    in.shapes.push_back(decoder.getShape(each, where));
  const bool isStatic = !llvm::is_contained(in.resultShapes, std::nullopt) &&
                        !llvm::is_contained(in.shapes, std::nullopt);
  if (const Packed all = packOperands(op, in, /*sizesToo=*/!isStatic); !all)
    return all;

  auto structured = dyn_cast<linalg::LinalgOp>(op);
  const auto countsTokens = [&](linalg::IndexOp index) {
    return llvm::is_contained(in.tokenLoops, index.getDim()) && !index->use_empty();
  };
  if (structured && llvm::any_of(getIndexOps(structured), countsTokens))
    return Packed::refusal(result, "depends on a token's place in the call, and not on its "
                                   "position alone");

  const auto hasRowsOf = [](bool tensors) {
    return [=](auto pair) {
      auto [value, packed] = pair;
      return packed.hasRows && isa<ShapedType>(value.getType()) == tensors;
    };
  };
  SmallVector<Packed> results;
  if (isStatic && structured && llvm::none_of(in.captured, hasRowsOf(/*tensors=*/true)))
    results = packLinalg(structured, in);
  else if (isStatic && isView(op) &&
           llvm::none_of(llvm::zip(op->getOperands(), in.packed), hasRowsOf(/*tensors=*/false)))
    results = {packView(op, in)};
  else if (!isStatic && (in.hasRows || !placement.isNowhere()))
    return Packed::refusal(result, "has a size that differs from step to step");
  else if (!placement.isNowhere() || (in.hasRows && !isa<ShapedType>(result.getType())))
    return Packed::refusal(result, "comes from an op that cannot run on packed tokens");
  else if (const Packed all = packOperands(op, in, /*sizesToo=*/true); !all)
    return all;
  else
    results = packInLoop(op, in);
  for (auto [each, where, packed] : llvm::zip_equal(op->getResults(), in.resultPlacements, results))
    define(each, where, packed);
  return results[result.getResultNumber()];
}

static SmallVector<Range> getRowRange(OpBuilder &builder, Value row, ArrayRef<int64_t> shape) {
  const OpFoldResult one = builder.getIndexAttr(1);
  SmallVector<Range> ranges{{row, one, one}};
  for (int64_t size : shape)
    ranges.push_back({builder.getIndexAttr(0), builder.getIndexAttr(size), one});
  return ranges;
}

/// What one row has of a value, with the type that the decoder gave it.
Value Packer::takeRow(const Packed &packed, Value row, Value original) {
  Value value = packed.value;
  const Type type = original.getType();
  if (packed.hasRows && !isa<ShapedType>(type))
    return emit.load(value, row);
  if (packed.hasRows) {
    const ArrayRef<int64_t> shape = cast<ShapedType>(value.getType()).getShape().drop_front();
    value = tensor::ExtractSliceOp::create(emit, value, getRowRange(emit, row, shape));
    value = reshape({value}, *decoder.getShape(original, {}));
  }
  return value.getType() == type ? value : tensor::CastOp::create(emit, type, value);
}

SmallVector<Packed> Packer::packLinalg(linalg::LinalgOp op, const Operands &in) {
  const SmallVector<AffineMap> oldMaps = op.getIndexingMapsArray();
  SmallVector<int64_t> lengths(op.getNumLoops());
  for (auto [map, shape] : llvm::zip_equal(oldMaps, in.shapes))
    for (auto [index, size] : llvm::zip_equal(map.getResults(), *shape))
      if (auto loop = dyn_cast<AffineDimExpr>(index))
        lengths[loop.getPosition()] = size;

  // Beside the rows, loops of one turn go, as dimensions of 1 do.
  SmallVector<utils::IteratorType> iterators(in.hasRows, utils::IteratorType::parallel);
  SmallVector<AffineExpr> loops;
  for (auto [iterator, length] : llvm::zip_equal(op.getIteratorTypesArray(), lengths)) {
    const bool stays = length != 1 || !in.hasRows;
    loops.push_back(stays ? emit.getAffineDimExpr(iterators.size())
                          : emit.getAffineConstantExpr(0));
    if (stays)
      iterators.push_back(iterator);
  }

  SmallVector<Value> operands;
  SmallVector<AffineMap> maps;
  for (auto [operand, packed, map, shape] :
       llvm::zip_equal(op->getOpOperands(), in.packed, oldMaps, in.shapes)) {
    const Type element = getElementTypeOrSelf(operand.get());
    const bool hasRows = packed.hasRows || (in.hasRows && op.isDpsInit(&operand));
    if (!packed)
      operands.push_back(hasRows ? emptyRows(*shape, element)
                                 : tensor::EmptyOp::create(emit, *shape, element));
    else if (hasRows)
      operands.push_back(spread(packed, *shape));
    else
      operands.push_back(isa<ShapedType>(packed.value.getType()) ? reshape(packed, *shape)
                                                                 : packed.value);
    SmallVector<AffineExpr> indices(hasRows, emit.getAffineDimExpr(0));
    for (auto [index, size] : llvm::zip_equal(map.getResults(), *shape))
      if (size != 1 || !hasRows)
        indices.push_back(index.replaceDims(loops));
    maps.push_back(AffineMap::get(iterators.size(), 0, indices, emit.getContext()));
  }

  // A scalar from outside, such as the cache's length, may now differ from row to row.
  const size_t inputCount = op.getNumDpsInputs();
  IRMapping mapping;
  SmallVector<Value> arguments(op.getBlock()->getArguments());
  for (const auto &[value, packed] : in.captured) {
    if (!packed.hasRows) {
      mapping.map(value, takeRow(packed, /*row=*/nullptr, value));
      continue;
    }
    arguments.insert(arguments.begin() + inputCount, value);
    operands.insert(operands.begin() + inputCount, packed.value);
    maps.insert(maps.begin() + inputCount,
                AffineMap::get(iterators.size(), 0, emit.getAffineDimExpr(0)));
  }

  const ValueRange inits = ValueRange(operands).take_back(op.getNumDpsInits());
  const auto asPacked = [&](Operation *made) {
    return llvm::map_to_vector(made->getResults(), [&](Value x) { return Packed{x, in.hasRows}; });
  };
  if (!isa<linalg::GenericOp>(op) && in.captured.empty() && !op.hasIndexSemantics() &&
      maps == oldMaps)
    return asPacked(clone(emit, op.getOperation(), TypeRange(inits), operands));

  auto generic = linalg::GenericOp::create(
      emit, TypeRange(inits), ValueRange(operands).drop_back(inits.size()), inits, maps, iterators,
      [&](OpBuilder &, Location, ValueRange elements) {
        mapping.map(arguments, elements);
        for (Operation &step : *op.getBlock())
          emit.clone(step, mapping);
      });
  const OpBuilder::InsertionGuard guard(emit);
  for (linalg::IndexOp index : getIndexOps(generic)) {
    const auto loop = dyn_cast<AffineDimExpr>(loops[index.getDim()]);
    emit.setInsertionPoint(index);
    index.replaceAllUsesWith(loop ? emit.loopIndex(loop.getPosition()) : emit.index(0));
    index.erase();
  }
  return asPacked(generic);
}

/// These ops name dimensions, so their operands get back those of size 1.
Packed Packer::packView(Operation *op, const Operands &in) {
  const Shape &shape = *in.resultShapes.front();
  const Type element = getElementTypeOrSelf(op->getResult(0));
  const auto whole = [&](unsigned number) {
    const Packed &packed = in.packed[number];
    return reshape(in.hasRows ? Packed{spread(packed, *in.shapes[number]), true} : packed,
                   *in.shapes[number]);
  };
  const auto done = [&](Value tensor) {
    return in.hasRows ? withRows(tensor) : Packed{reshape({tensor}, shape)};
  };
  if (isa<tensor::EmptyOp>(op))
    return {tensor::EmptyOp::create(emit, shape, element)};
  if (isReshape(op))
    return {reshape(in.packed.front(), in.hasRows
                                           ? getRowsType(shape, element).getShape().drop_front()
                                           : ArrayRef(shape)),
            in.hasRows};
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    return done(
        tensor::ConcatOp::create(emit, concat.getDim() + in.hasRows,
                                 llvm::map_to_vector(llvm::seq(op->getNumOperands()), whole)));
  if (auto softmax = dyn_cast<linalg::SoftmaxOp>(op)) {
    const Value input = whole(0), init = whole(1);
    return done(linalg::SoftmaxOp::create(emit, init.getType(), input, init,
                                          softmax.getDimension() + in.hasRows)
                    ->getResult(0));
  }

  auto slice = cast<OffsetSizeAndStrideOpInterface>(op);
  auto extract = dyn_cast<tensor::ExtractSliceOp>(op);
  const llvm::SmallBitVector dropped =
      extract ? extract.getDroppedDims() : cast<tensor::InsertSliceOp>(op).getDroppedDims();
  const auto shared = [&](OpFoldResult x) {
    return isa<Value>(x) ? OpFoldResult(pack(cast<Value>(x)).value) : x;
  };
  SmallVector<Range> ranges;
  if (in.hasRows)
    ranges.push_back({emit.getIndexAttr(0), rows.count, emit.getIndexAttr(1)});
  ArrayRef<int64_t> part = extract ? shape : *in.shapes.front();
  for (auto [dim, offset, stride] :
       llvm::enumerate(slice.getMixedOffsets(), slice.getMixedStrides()))
    ranges.push_back({shared(offset), emit.getIndexAttr(dropped[dim] ? 1 : part.consume_front()),
                      shared(stride)});
  const Value source = whole(0);
  if (extract)
    return done(tensor::ExtractSliceOp::create(emit, source, ranges));
  return done(tensor::InsertSliceOp::create(emit, source, whole(1), ranges));
}

/// An op that has no axis of tokens serves one token, whatever it is. It runs for each row in turn,
/// as a mixture of experts' sort does; or once, if no operand has rows.
SmallVector<Packed> Packer::packInLoop(Operation *op, const Operands &in) {
  const auto runFor = [&](Value row) {
    IRMapping mapping;
    for (auto [value, packed] : llvm::zip_equal(op->getOperands(), in.packed))
      mapping.map(value, takeRow(packed, row, value));
    for (const auto &[value, packed] : in.captured)
      mapping.map(value, takeRow(packed, row, value));
    return emit.clone(*op, mapping)->getResults();
  };
  if (!in.hasRows)
    return llvm::map_to_vector(runFor(nullptr), [](Value x) { return Packed{x}; });

  SmallVector<Value> empty;
  for (auto [result, shape] : llvm::zip_equal(op->getResults(), in.resultShapes))
    empty.push_back(emptyRows(*shape, getElementTypeOrSelf(result)));
  const Emitter::Carried full = emit.fold(rows.count, empty, [&](Value row, ValueRange before) {
    Emitter::Carried after;
    for (auto [result, all] : llvm::zip_equal(runFor(row), before)) {
      if (!isa<ShapedType>(result.getType())) {
        after.push_back(tensor::InsertOp::create(emit, result, all, row));
        continue;
      }
      const ArrayRef<int64_t> shape = cast<ShapedType>(all.getType()).getShape().drop_front();
      after.push_back(tensor::InsertSliceOp::create(emit, reshape({result}, shape), all,
                                                    getRowRange(emit, row, shape)));
    }
    return after;
  });
  return llvm::map_to_vector(full, [](Value x) { return Packed{x, true}; });
}

} // namespace mlir::flash::paging
