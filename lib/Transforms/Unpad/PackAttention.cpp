//   flash.attention %q, %k, %v           flash.varlen_attention %q', %k', %v'
//       key_valid(%mask)           ==>       queries(%starts) keys(%starts)
//
// Packing renumbers tokens, so whatever was indexed by the old numbers is gathered. Where distances
// matter, the holes between real tokens were kept: each sequence only shifts, and offsets undo
// that.
#include "Pack.h"

#include "flash/Dialect/Marks.h"
#include "flash/Dialect/RunTimeChecks.h"
#include "mlir/IR/TypeUtilities.h"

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

static void packOperand(Emitter &emit, PackedBatch &batch, const Placement &placement,
                        Value &operand, Layout &layout) {
  operand = batch.pack(emit, operand, placement);
  if (placement.isMerged())
    operand = tensor::CollapseShapeOp::create(emit, operand, joinUnitBatch(placement, layout));
  layout = packedLayout(layout);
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

Value AttentionPacker::renumber(Emitter &emit, Value operand, PackedBatch *rows,
                                PackedBatch *columns) {
  if (!operand)
    return nullptr;
  const ArrayRef<int64_t> shape = shapeOf(operand);
  if (shape.end()[-2] == 1)
    rows = nullptr;
  if (shape.back() == 1)
    columns = nullptr;
  if (!rows && !columns)
    return operand;
  Value &result = renumbered[{operand, rows, columns}];
  if (result)
    return result;

  const OpFoldResult batchSize = (rows ? rows : columns)->getSize();
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(emit, emit.getLoc(), operand);
  sizes[B] = batchSize;
  SmallVector<Access> positions;
  for (auto [side, dim] : {std::pair<PackedBatch *, int>{rows, shape.size() - 2},
                           std::pair<PackedBatch *, int>{columns, shape.size() - 1}}) {
    if (!side)
      continue;
    sizes[dim] = side->getLongest();
    const Value table = emit.empty({batchSize, sizes[dim]}, emit.getIndexType());
    const auto lookUp = [&, batch = side](ValueRange) {
      return batch->oldPosition(emit, emit.loopIndex(0), emit.loopIndex(1));
    };
    positions.push_back({emit.generic({}, Access::identity(table), lookUp), {B, dim}});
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
    Value offset = old ? emit.loadIndex(old, shapeOf(old)[0] == 1 ? zero : b) : alignment;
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

/// Gives the rows that saw no key the mean of all values, those of padded keys included.
static Value restoreMean(Emitter &emit, AttentionOp op, Value output, Value lse) {
  const AttentionShape shape(op);
  const auto size = [&](Extent extent) { return shape.createSize(emit, op.getLoc(), extent); };
  const Layouts layouts = op.getOptions().layouts;
  const Layout in = layouts.value, out = layouts.result;

  const Value zeros = emit.filled(
      {size(Extent::Batch), size(Extent::KeyHeads), size(Extent::ValueWidth)}, emit.f32(0));
  const Value sums =
      emit.generic({Access::identity(op.getValue())}, {zeros, {in.batch, in.head, in.width}},
                   [&](ValueRange x) { return emit.add(x[1], emit.toF32(x[0])); });
  const Value count = emit.toF32(emit.max(emit.index(size(Extent::Keys)), emit.index(1)));
  const Value group =
      emit.div(emit.index(size(Extent::QueryHeads)), emit.index(size(Extent::KeyHeads)));
  return emit.generic({{lse, {out.batch, out.head, out.sequence}}}, Access::identity(output),
                      [&](ValueRange x) {
                        const Value b = emit.loopIndex(out.batch), d = emit.loopIndex(out.width);
                        const Value head = emit.div(emit.loopIndex(out.head), group);
                        const Value mean = emit.div(emit.load(sums, {b, head, d}), count);
                        return emit.select(emit.equal(x[0], emit.minusInfinity()),
                                           emit.convert(mean, x[1].getType()), x[1]);
                      });
}

SmallVector<Value> AttentionPacker::pack(Emitter &emit, AttentionOp op, const PackedAttention &how,
                                         PackedBatch *queries, PackedBatch *keys) {
  emitSizeChecks(emit, op);
  AttentionOperands operands = op.getAttentionOperands();
  AttentionOptions options = op.getOptions();
  const Layout resultLayout = options.layouts.result;
  const bool needsLse = how.restoresMean || usesLse(op);
  operands.outputDestination = operands.lseDestination = nullptr;
  options.emptyRows = EmptyRows::Zero;
  options.returnsLse = needsLse;

  if (queries) {
    packOperand(emit, *queries, how.query, operands.query, options.layouts.query);
    options.layouts.result = packedLayout(resultLayout);
    operands.queryStarts = queries->getStarts();
    operands.maxQueryLength = queries->getLongest();
    if (queries->holdsOnly(operands.queryValid))
      operands.queryValid = nullptr;
  }
  if (keys) {
    packOperand(emit, *keys, how.key, operands.key, options.layouts.key);
    packOperand(emit, *keys, how.value, operands.value, options.layouts.value);
    operands.keyStarts = keys->getStarts();
    operands.maxKeyLength = keys->getLongest();
    if (keys->holdsOnly(operands.keyValid))
      operands.keyValid = nullptr;
  }

  for (Value *perQuery : {&operands.queryValid, &operands.querySegments})
    *perQuery = renumber(emit, *perQuery, nullptr, queries);
  for (Value *perKey : {&operands.keyValid, &operands.keySegments})
    *perKey = renumber(emit, *perKey, nullptr, keys);
  for (Value *perPair : {&operands.bias, &operands.booleanMask})
    *perPair = renumber(emit, *perPair, queries, keys);
  if (queries != keys && measuresDistances(op, how))
    operands.offsets = shiftOffsets(emit, op, queries, keys);
  options.alignment = Alignment::TopLeft;

  AttentionOpInterface packed = createAttention(emit, emit.getLoc(), operands, options);
  packed->setAttr(kOwnsAllRowsAttrName, emit.getUnitAttr());
  Value output = packed.getOutput(), lse = packed.getLse();
  if (queries)
    output = toPackedForm(emit, output, how.output, resultLayout);
  if (!how.restoresResults)
    return {output};

  const Type type = op.getOutput().getType();
  if (queries) {
    output = queries->pad(emit, output, how.output, type, /*withKept=*/false);
    lse = needsLse ? padLse(emit, op, lse, *queries) : nullptr;
  }
  if (how.restoresMean)
    output = restoreMean(emit, op, output, lse);
  SmallVector<Value> results{castTo(emit, output, type)};
  if (lse && op.getLse())
    results.push_back(castTo(emit, lse, op.getLse().getType()));
  return results;
}

} // namespace mlir::flash::unpad
