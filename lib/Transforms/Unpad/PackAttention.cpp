//   flash.attention %q, %k, %v           flash.varlen_attention %q', %k', %v'
//       key_valid(%mask)           ==>       queries(%starts) keys(%starts)
//
// Packing renumbers tokens, so whatever was indexed by the old numbers is gathered, and functions
// look the old ones up. Where distances matter, the holes between real tokens were kept: each
// sequence only shifts, and offsets undo that.
#include "Pack.h"

#include "flash/Dialect/Functions.h"
#include "flash/Dialect/Marks.h"
#include "flash/Dialect/RunTimeChecks.h"
#include "flashrt/thresholds.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

namespace mlir::flash::unpad {

/// The loops over a dense result, in the order of its log-sum-exp.
enum Loop : int { B, H, I };

static ArrayRef<int64_t> shapeOf(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape();
}

static Layout packedLayout(Layout dense) {
  const bool headsFirst = dense.head < dense.width;
  return {Layout::kAbsent, headsFirst ? 1 : 2, 0, headsFirst ? 2 : 1};
}

/// A batch of one leaves its dimension among the rest. This joins it to the one before.
static SmallVector<ReassociationIndices> joinUnitBatch(const Placement &placement, Layout dense) {
  return joinWithNext(4, placement.packedDim(dense.batch) - 1);
}

static Value packTokens(Emitter &emit, PackedBatch &batch, const Placement &placement, Value dense,
                        Layout layout) {
  const Value packed = batch.pack(emit, dense, placement);
  if (!placement.isMerged())
    return packed;
  return tensor::CollapseShapeOp::create(emit, packed, joinUnitBatch(placement, layout));
}

static Value toPackedForm(Emitter &emit, Value output, const Placement &placement, Layout dense) {
  const RankedTensorType type = placement.packedType(getElementTypeOrSelf(output));
  if (!placement.isMerged())
    return castTo(emit, output, type);
  const int unit = placement.packedDim(dense.batch);
  SmallVector<int64_t> shape(shapeOf(output));
  shape.insert(shape.begin() + unit, 1);
  output = tensor::ExpandShapeOp::create(emit, type.clone(shape), output,
                                         joinUnitBatch(placement, dense));
  return castTo(emit, output, type);
}

/// From [H, T] to [T, H], or to [T, 1, H] in a batch of one.
static Value lseToPackedForm(Emitter &emit, Value lse, const Placement &placement) {
  const SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(emit, emit.getLoc(), lse);
  Access rows{emit.empty({sizes[1], sizes[0]}, emit.getF32Type()), {1, 0}};
  if (placement.isMerged())
    rows = {emit.empty({sizes[1], emit.getIndexAttr(1), sizes[0]}, emit.getF32Type()),
            {1, Access::kBroadcast, 0}};
  return castTo(emit,
                emit.generic({Access::identity(lse)}, rows, [](ValueRange in) { return in[0]; }),
                placement.packedType(emit.getF32Type()));
}

Value AttentionPacker::renumber(Emitter &emit, const View &view, PackedBatch *queries,
                                PackedBatch *keys) {
  SmallVector<PackedDim, 2> sides;
  for (auto [side, extent] : {std::pair(queries, Extent::Queries), std::pair(keys, Extent::Keys)})
    if (const View::Axis *axis = view.findAxis(extent); side && axis)
      sides.emplace_back(side, axis->dim);
  const Value operand = view.value;
  if (sides.empty())
    return operand;
  Value &result = renumbered[{operand, sides.front(), sides.back()}];
  if (result)
    return result;

  const ArrayRef<int64_t> shape = shapeOf(operand);
  const OpFoldResult batchSize = sides.front().first->getSize();
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(emit, emit.getLoc(), operand);
  sizes[B] = batchSize;
  SmallVector<Access> positions;
  for (auto [side, dim] : sides) {
    sizes[dim] = side->getLongest();
    positions.push_back({side->getOldPositions(emit), {B, dim}});
  }

  const Access gathered = Access::identity(emit.empty(sizes, getElementTypeOrSelf(operand)));
  return result = emit.generic(positions, gathered, [&](ValueRange in) {
    SmallVector<Value> at;
    for (int dim : gathered.loops)
      at.push_back(shape[dim] == 1 ? emit.index(0) : emit.loopIndex(dim));
    for (auto [table, position] : llvm::zip(positions, in))
      at[table.loops.back()] = position;
    return emit.load(operand, at);
  });
}

/// The offsets under which each query is as far from each key as before.
static Value shiftOffsets(Emitter &emit, AttentionOp op, PackedBatch *queries, PackedBatch *keys) {
  const AttentionShape shape(op);
  const auto size = [&](Extent extent) {
    return emit.index(shape.createSize(emit, op.getLoc(), extent));
  };
  const Value alignment = op.getAlignment() == Alignment::BottomRight
                              ? emit.sub(size(Extent::Keys), size(Extent::Queries))
                              : emit.index(0);
  const Value old = op.getOffsets();
  const Value offsets = emit.empty({(queries ? queries : keys)->getSize()}, emit.getI64Type());
  return emit.generic({}, Access::identity(offsets), [&](ValueRange) {
    const Value b = emit.loopIndex(B), zero = emit.index(0);
    Value offset = alignment;
    if (old) {
      offset = emit.loadIndex(old, shapeOf(old)[0] == 1 ? zero : b);
      offset = emit.min(emit.max(offset, emit.index(-kLargestOffset)), emit.index(kLargestOffset));
    }
    if (queries)
      offset = emit.add(offset, queries->oldPosition(emit, b, zero));
    if (keys)
      offset = emit.sub(offset, keys->oldPosition(emit, b, zero));
    return emit.convert(offset, emit.getI64Type());
  });
}

/// A padded query sees no key, so its log-sum-exp is its sink, or else -infinity.
static Value padLse(Emitter &emit, AttentionOp op, Value packed, PackedBatch &queries) {
  const Value sinks = op.getSinks();
  const OpFoldResult heads = tensor::getMixedSize(emit, emit.getLoc(), packed, 0);
  const Value dense =
      emit.empty({queries.getSize(), heads, queries.getLength()}, emit.getF32Type());
  return emit.generic(
      {{queries.getRealSlots(emit), {B, I}}}, Access::identity(dense), [&](ValueRange in) {
        const Value h = emit.loopIndex(H), t = emit.toIndex(in[0]);
        const Value zero = emit.index(0);
        const Value empty =
            sinks ? emit.load(sinks, shapeOf(sinks)[0] == 1 ? zero : h) : emit.minusInfinity();
        const auto read = [&] { return emit.load(packed, {h, t}); };
        return emit.ifElse(emit.atMost(zero, t), read, empty);
      });
}

/// Under empty_rows<nan> a padded query's row is NaN, unless it has a sink.
static Value spoilPaddedRows(Emitter &emit, AttentionOp op, Value output, PackedBatch &queries) {
  const Layout out = op.getOptions().layouts.result;
  const Access slots{queries.getRealSlots(emit), {out.batch, out.sequence}};
  return emit.generic({slots}, Access::identity(output), [&](ValueRange in) {
    Value keeps = emit.atMost(emit.zero(in[0].getType()), in[0]);
    if (const Value sinks = op.getSinks()) {
      const Value h = shapeOf(sinks)[0] == 1 ? emit.index(0) : emit.loopIndex(out.head);
      keeps = emit.either(keeps, emit.less(emit.minusInfinity(), emit.load(sinks, h)));
    }
    return emit.select(keeps, in[1], emit.convert(emit.nan(), in[1].getType()));
  });
}

/// Under empty_rows<nan> a packed sequence without keys is NaN. But if the dense op has no keys at
/// all, it sums no values and gives zero.
static Value zeroIfNoKeys(Emitter &emit, AttentionOp op, Value output) {
  const Value keys = emit.dim(op.getKey(), op.getOptions().layouts.key.sequence);
  const Value hasKeys = emit.less(emit.index(0), keys);
  if (matchPattern(hasKeys, m_One()))
    return output;
  return emit.generic({}, Access::identity(output), [&](ValueRange in) {
    return emit.select(hasKeys, in[0], emit.zero(in[0].getType()));
  });
}

/// The greatest of zero and `factor` times any element; NaN if there is one.
static Value findPeak(Emitter &emit, Value tensor, float factor) {
  const Access peak{emit.filled({}, emit.f32(0)), {}};
  const auto raise = [&](ValueRange in) {
    return emit.max(in[1], emit.mul(emit.toF32(in[0]), emit.f32(factor)));
  };
  return emit.load(emit.generic({Access::identity(tensor)}, peak, raise), {});
}

/// The log-sum-exp above which a row's visible keys leave the hidden ones no weight.
static Value emitClearance(Emitter &emit, AttentionOp op) {
  const AttentionOptions options = op.getOptions();
  if (options.emptyRows == EmptyRows::Mean)
    return emit.minusInfinity();
  Value bound = emit.f32(options.hiddenScore);
  if (options.emptyRows != EmptyRows::Fill && op.getBias())
    bound = emit.add(bound, findPeak(emit, op.getBias(), 1));
  // ALiBi raises a score only if a slope is negative, and no distance exceeds 2^64.
  if (options.emptyRows != EmptyRows::Fill && op.getSlopes())
    bound = emit.add(bound, findPeak(emit, op.getSlopes(), -0x1p64F));
  // A score type moves a hidden key's score by up to 2^-8 of it.
  return emit.add(bound, emit.f32(std::abs(options.hiddenScore) / 128 + flashrt::underflowMargin));
}

/// [B, Sq]: the rows in which a hidden key may have weight for some head. `lse` is over the visible
/// keys.
static Value findUnclearRows(Emitter &emit, AttentionOp op, Value lse, OpFoldResult batchSize) {
  const Value clearance = emitClearance(emit, op);
  const Value none = emit.filled({batchSize, tensor::getMixedSize(emit, emit.getLoc(), lse, I)},
                                 emit.zero(emit.getI1Type()));
  return emit.generic({Access::identity(lse)}, {none, {B, I}}, [&](ValueRange in) {
    const Value isUnclear =
        arith::CmpFOp::create(emit, arith::CmpFPredicate::ULE, in[0], clearance);
    return emit.either(isUnclear, in[1]);
  });
}

/// Computes the unclear rows again, as packed queries over all keys. A hidden key's own score does
/// not count here, so the keys' padding may be zeros.
AttentionPacker::Results AttentionPacker::redoRows(Emitter &emit, AttentionOp op,
                                                   const PackedAttention &how, PackedBatch &keys,
                                                   Results visible) {
  AttentionCall call(op);
  call.options.returnsLse = usesLse(op);
  call.forEachOperand([&](const View &view, Value &operand) {
    if (!view.findAxis(Extent::KeyHeads) || !view.findAxis(Extent::KeyWidth))
      return;
    const Placement &placement = how.placements.at(view.row);
    operand = keys.pad(emit, keys.pack(emit, operand, placement), placement, operand.getType(),
                       /*withKept=*/false);
  });

  Batch rows{findUnclearRows(emit, op, visible.lse, keys.getSize()), how.keys->size};
  rows.keepsHoles = measuresDistances(op, &rows, nullptr);
  PackedAttention second{.queries = &rows, .placements = how.placements, .restoresResults = true};
  for (Placement &placement : llvm::make_second_range(second.placements))
    placement.batch = &rows;
  PackedBatch packedRows(emit, rows);
  const Results redone = AttentionPacker().emitPacked(emit, call, second, &packedRows, nullptr);

  const auto choose = [&](Value first, Value again, int batchDim, int rowDim) {
    return emit.generic({{rows.valid, {batchDim, rowDim}}, Access::identity(again)},
                        Access::identity(first),
                        [&](ValueRange in) { return emit.select(in[0], in[1], in[2]); });
  };
  const Layout out = call.options.layouts.result;
  return {choose(visible.output, redone.output, out.batch, out.sequence),
          redone.lse ? choose(visible.lse, redone.lse, B, I) : nullptr};
}

AttentionPacker::Results AttentionPacker::emitPacked(Emitter &emit, AttentionCall call,
                                                     const PackedAttention &how,
                                                     PackedBatch *queries, PackedBatch *keys) {
  auto op = cast<AttentionOp>(call.op);
  AttentionOperands &operands = call.operands;
  AttentionOptions &options = call.options;
  if (queries && queries->holdsOnly(operands.queryValid))
    operands.queryValid = nullptr;
  if (keys && keys->holdsOnly(operands.keyValid))
    operands.keyValid = nullptr;
  call.forEachOperand([&](const View &view, Value &operand) {
    if (view.isResult)
      operand = nullptr;
    else if (!view.row->hasTokens())
      operand = renumber(emit, view, queries, keys);
    else if (PackedBatch *side = holdsQueries(*view.row) ? queries : keys)
      operand = packTokens(emit, *side, how.placements.at(view.row), operand, getLayout(view));
  });

  Region functions;
  if (options.functions) {
    options.functions = copyFunctions(options.functions, functions);
    for (auto [side, index] :
         {std::pair(queries, FunctionArg::Query), std::pair(keys, FunctionArg::Key)})
      if (side)
        lookUpArgument(options.functions, operands.captures, index, side->getOldPositions(emit),
                       {FunctionArg::Batch, index});
  }

  const Layouts dense = options.layouts;
  if (queries) {
    options.layouts.query = packedLayout(dense.query);
    options.layouts.result = packedLayout(dense.result);
    operands.queryStarts = queries->getStarts();
    operands.maxQueryLength = queries->getLongest();
  }
  if (keys) {
    options.layouts.key = packedLayout(dense.key);
    options.layouts.value = packedLayout(dense.value);
    operands.keyStarts = keys->getStarts();
    operands.maxKeyLength = keys->getLongest();
  }
  if (queries != keys && measuresDistances(op, how.queries, how.keys))
    operands.offsets = shiftOffsets(emit, op, queries, keys);
  options.alignment = Alignment::TopLeft;

  AttentionOpInterface packed = createAttention(emit, emit.getLoc(), operands, options);
  packed->setAttr(kOwnsAllRowsAttrName, emit.getUnitAttr());
  Value output = packed.getOutput(), lse = packed.getLse();
  if (!queries)
    return {output, lse};
  const auto placementOf = [&](unsigned result) {
    return how.placements.at(getResultRow(op->getResult(result)));
  };
  output = toPackedForm(emit, output, placementOf(0), dense.result);
  if (!how.restoresResults)
    return {output, lse ? lseToPackedForm(emit, lse, placementOf(1)) : nullptr};

  output = queries->pad(emit, output, placementOf(0), op.getOutput().getType(), /*withKept=*/false);
  if (options.emptyRows == EmptyRows::Nan)
    output = spoilPaddedRows(emit, op, output, *queries);
  return {output, lse ? padLse(emit, op, lse, *queries) : nullptr};
}

SmallVector<Value> AttentionPacker::pack(Emitter &emit, AttentionOp op, const PackedAttention &how,
                                         PackedBatch *queries, PackedBatch *keys) {
  emitSizeChecks(emit, op);
  AttentionCall call(op);
  call.options.returnsLse = how.redoesRows || usesLse(op);
  if (how.redoesRows)
    call.options.emptyRows = EmptyRows::Zero;
  Results results = emitPacked(emit, call, how, queries, keys);
  if (how.redoesRows)
    results = redoRows(emit, op, how, *keys, results);
  if (call.options.emptyRows == EmptyRows::Nan && queries != keys)
    results.output = zeroIfNoKeys(emit, op, results.output);

  SmallVector<Value> values{results.output};
  if (results.lse)
    values.push_back(results.lse);
  if (how.restoresResults)
    for (auto [value, type] : llvm::zip(values, op->getResultTypes()))
      value = castTo(emit, value, type);
  return values;
}

} // namespace mlir::flash::unpad
