//   dots    = queries . keys                     [B, H, Sq, Sk]
//   scores  = formula(dots), or -inf if hidden
//   weights = exp(scores - row's peak)
//   output  = weights * dropout's factors . values / row's mass
#include "Attention.h"

#include "Draws.h"
#include "flash/Dialect/RunTimeChecks.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::flash;

static constexpr auto whole = Access::identity;

Decomposition::Decomposition(Emitter &emit, Operation *op) : AttentionCall(op), emit(emit) {
  emitSizeChecks(emit, op);
  emitTableChecks(emit, op);
}

/// [B, H, perHead...]
SmallVector<OpFoldResult> Decomposition::sizes(std::initializer_list<Extent> perHead) {
  SmallVector<OpFoldResult> result = {size(Extent::Batch), size(Extent::QueryHeads)};
  for (Extent extent : perHead)
    result.push_back(size(extent));
  return result;
}

Value Decomposition::queryCount(Value b) {
  if (operands.queryStarts)
    return emitCount(emit, operands.queryStarts, b);
  return emit.index(size(Extent::Queries));
}

Value Decomposition::keyCount(Value b) {
  if (operands.keyStarts)
    return emitCount(emit, operands.keyStarts, b);
  if (operands.keyLengths)
    return emit.loadIndex(operands.keyLengths, b);
  return emit.index(size(Extent::Keys));
}

/// Whether query i and key j both exist.
Value Decomposition::isInSequence() {
  SmallVector<Value> conditions;
  if (operands.queryStarts)
    conditions.push_back(emit.less(emit.loopIndex(I), queryCount(emit.loopIndex(B))));
  if (!hasDenseKeys())
    conditions.push_back(emit.less(emit.loopIndex(J), keyCount(emit.loopIndex(B))));
  return emit.all(conditions);
}

Value Decomposition::map(std::initializer_list<Extent> perHead, ArrayRef<Access> inputs,
                         function_ref<Value(ValueRange)> body) {
  return emit.generic(inputs, whole(emit.empty(sizes(perHead), emit.getF32Type())), body);
}

Value Decomposition::flags(ArrayRef<Access> inputs, function_ref<Value(ValueRange)> body) {
  const Value matrix = emit.empty(sizes({Extent::Queries, Extent::Keys}), emit.getI1Type());
  return emit.generic(inputs, whole(matrix), body);
}

/// Rearranges what is given for a view's axes into the order of its dimensions.
template <typename T>
static SmallVector<T, 4> inDimOrder(const View &view, ArrayRef<T> perAxis) {
  SmallVector<T, 4> perDim(view.getType().getRank());
  for (auto [axis, item] : llvm::zip(view.axes, perAxis))
    if (axis.dim != Layout::kAbsent)
      perDim[axis.dim] = item;
  return perDim;
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

Value Decomposition::densify(StringRef name) {
  const View &view = *shape.find(name);
  const bool isQuery = view.axes[H].extent == Extent::QueryHeads;
  const Value starts = isQuery ? operands.queryStarts : operands.keyStarts;
  const Value pageTable = isQuery ? Value() : operands.pageTable;
  SmallVector<OpFoldResult> denseSizes = sizes({isQuery ? Extent::Queries : Extent::Keys});
  const bool hasWidth = view.axes.size() == 4;
  if (hasWidth)
    denseSizes.push_back(size(view.axes.back().extent));
  const Access dense = whole(emit.empty(denseSizes, emit.getF32Type()));

  const OpFoldResult heads = size(Extent::QueryHeads), ownHeads = size(view.axes[1].extent);
  if (!starts && !pageTable && (isQuery || heads == ownHeads) && !view.mayBroadcast)
    return emit.generic({{view.value, inDimOrder<int>(view, dense.loops)}}, dense,
                        [&](ValueRange in) { return emit.toF32(in[0]); });

  const Value group = isQuery ? emit.index(1) : emit.div(emit.index(heads), emit.index(ownHeads));
  return emit.generic({}, dense, [&](ValueRange) {
    const Value b = emit.loopIndex(B), position = emit.loopIndex(I);
    const Value d = hasWidth ? emit.loopIndex(J) : Value();
    const Value head = emit.div(emit.loopIndex(H), group);
    auto read = [&] {
      Value outer = b, token = position;
      if (starts)
        token = emit.add(emit.loadIndex(starts, b), position);
      if (pageTable) {
        const Value pageSize = emit.index(size(Extent::PageSize));
        outer = emit.loadIndex(pageTable, {b, emit.div(position, pageSize)});
        token = emit.rem(position, pageSize);
      }
      SmallVector<Value> indices = {outer, head, token, d};
      for (auto [axis, index] : llvm::zip(view.axes, indices))
        index = view.broadcasts(axis) ? emit.index(0) : index;
      return emit.toF32(emit.load(view.value, inDimOrder<Value>(view, indices)));
    };
    if (!starts && !pageTable)
      return read();
    const Value exists = emit.less(position, isQuery ? queryCount(b) : keyCount(b));
    return emit.ifElse(exists, read, emit.f32(0));
  });
}

/// The keys or the values, times their scales if they have any.
Value Decomposition::dequantize(StringRef name, StringRef scaleName) {
  const Value rows = densify(name);
  if (!shape.find(scaleName))
    return rows;
  return emit.generic({whole(densify(scaleName))}, whole(rows),
                      [&](ValueRange in) { return emit.mul(in[0], in[1]); });
}

/// An axis that is longer than its bound is cut to it.
Access Decomposition::accessOptional(const View &view) {
  Access access{view.value, {}};
  SmallVector<OpFoldResult> kept;
  bool isBounded = false;
  for (const View::Axis &axis : view.axes) {
    const bool broadcasts = view.broadcasts(axis);
    const Loop loop = axis.extent == Extent::Batch        ? B
                      : axis.extent == Extent::QueryHeads ? H
                      : axis.extent == Extent::Queries    ? I
                                                          : J;
    access.loops.push_back(broadcasts ? Access::kBroadcast : loop);
    kept.push_back(broadcasts ? emit.getIndexAttr(1) : size(axis.extent));
    isBounded |= !broadcasts && !shape.getSource(axis.extent).first;
  }
  if (isBounded) {
    const SmallVector<OpFoldResult> zeros(kept.size(), emit.getIndexAttr(0));
    const SmallVector<OpFoldResult> ones(kept.size(), emit.getIndexAttr(1));
    access.tensor = tensor::ExtractSliceOp::create(emit, view.value, zeros, kept, ones);
  }
  return access;
}

//===----------------------------------------------------------------------===//
// Softmax
//===----------------------------------------------------------------------===//

Value Decomposition::rowPeaks(Value scores) {
  const Value peaks = emit.filled(sizes({Extent::Queries}), emit.minusInfinity());
  return emit.generic({whole(scores)}, whole(peaks),
                      [&](ValueRange in) { return emit.max(in[0], in[1]); });
}

/// The mean that an empty row gives is not dropped.
Value Decomposition::dropoutFactors(Value peaks) {
  const float probability = options.dropout.value_or(0);
  if (probability == 0)
    return nullptr;
  const Draws draws(emit, probability, operands.dropoutSeed);
  const Value firstHead = operands.firstHead ? operands.firstHead : emit.index(0);
  return map({Extent::Queries, Extent::Keys}, {whole(peaks)}, [&](ValueRange in) {
    const Value head = emit.add(firstHead, emit.loopIndex(H));
    const Value factor =
        draws.factor(emit.loopIndex(B), head, emit.loopIndex(I), emit.loopIndex(J));
    if (options.emptyRows != EmptyRows::Mean)
      return factor;
    return emit.select(emit.equal(in[0], emit.minusInfinity()), emit.f32(1), factor);
  });
}

Decomposition::Softmax Decomposition::softmax() {
  using enum Extent;
  const Value zero = emit.f32(0), minusInfinity = emit.minusInfinity();
  Softmax rows{.queries = densify("query"), .keys = dequantize("key", "key_scale")};
  rows.dots = dotRows(rows.queries, rows.keys);
  rows.visibleScores = computeScores(rows.dots, Scores::Visible);
  const Value scores =
      options.scoresHiddenKeys() ? computeScores(rows.dots, Scores::All) : rows.visibleScores;

  // No sink is a sink of -infinity. Peak and mass stay apart until the end, since next to a peak
  // as large as the lowest float the logarithm of the mass would be lost.
  rows.sinks = operands.sinks ? accessOptional(*shape.find("sinks"))
                              : Access{emit.filled({}, minusInfinity), {}};
  rows.peaks = rowPeaks(scores);
  rows.weights = map({Queries, Keys}, {whole(scores), whole(rows.peaks), rows.sinks},
                     [&](ValueRange in) { return emit.weigh(in[0], emit.max(in[1], in[2])); });
  if (options.emptyRows == EmptyRows::Mean) {
    const Value hidden = computeScores(rows.dots, Scores::Hidden);
    rows.weights = map({Queries, Keys}, {whole(rows.weights), whole(rows.peaks), whole(hidden)},
                       [&](ValueRange in) {
                         const Value alike =
                             emit.select(emit.equal(in[2], zero), emit.f32(1), zero);
                         return emit.select(emit.equal(in[1], minusInfinity), alike, in[0]);
                       });
  }
  rows.counted = flags({whole(rows.visibleScores), whole(rows.weights)}, [&](ValueRange in) {
    return emit.negate(emit.all({emit.equal(in[0], minusInfinity), emit.equal(in[1], zero)}));
  });
  const Value sinkWeights = map({Queries}, {whole(rows.peaks), rows.sinks}, [&](ValueRange in) {
    const Value weight = emit.weigh(in[1], emit.max(in[0], in[1]));
    return emit.select(emit.equal(in[0], minusInfinity), zero, weight);
  });
  rows.masses = emit.generic({whole(rows.weights)}, whole(sinkWeights),
                             [&](ValueRange in) { return emit.add(in[0], in[1]); });
  rows.factors = dropoutFactors(rows.peaks);
  return rows;
}

/// Before dropout.
Value Decomposition::probabilities(const Softmax &rows) {
  const Value zero = emit.f32(0);
  return map({Extent::Queries, Extent::Keys}, {whole(rows.weights), whole(rows.masses)},
             [&](ValueRange in) {
               return emit.select(emit.equal(in[0], zero), zero, emit.div(in[0], in[1]));
             });
}

/// The output of a row in which no key has a weight. Without any key a graph sums nothing, and gets
/// 0; but under `nan`, a packed or paged sequence without keys stands for one that is all padding.
Value Decomposition::emptyRow(Value sink) {
  const Value zero = emit.f32(0);
  if (options.emptyRows == EmptyRows::Zero)
    return zero;
  SmallVector<Value> conditions = {emit.equal(sink, emit.minusInfinity())};
  if (options.emptyRows != EmptyRows::Nan || hasDenseKeys())
    conditions.push_back(emit.less(emit.index(0), keyCount(emit.loopIndex(B))));
  return emit.select(emit.all(conditions), emit.nan(), zero);
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

Value Decomposition::dotRows(Value queryRows, Value keyRows) {
  return emit.generic({{queryRows, {B, H, I, D}}, {keyRows, {B, H, J, D}}},
                      whole(emit.filled(sizes({Extent::Queries, Extent::Keys}), emit.f32(0))),
                      [&](ValueRange in) { return emit.add(in[2], emit.mul(in[0], in[1])); });
}

Value Decomposition::applyDropout(const Softmax &rows, Value matrix) {
  if (!rows.factors)
    return matrix;
  return map({Extent::Queries, Extent::Keys}, {whole(matrix), whole(rows.factors)},
             [&](ValueRange in) { return emit.mul(in[0], in[1]); });
}

/// The weighted sums of `rows` over queries (I) or keys (J). A term that is not `counted` has a
/// weight of 0, and no effect even if its row is not finite. So a matrix product sums the finite
/// elements, and the rare column that holds any other adds those one by one.
Value Decomposition::sumRows(Loop over, Value weights, Value counted, Value rows, Extent width) {
  const Value zero = emit.f32(0);
  const Extent summed = over == I ? Extent::Queries : Extent::Keys;
  const Extent kept = over == I ? Extent::Keys : Extent::Queries;
  const Value finite = map({summed, width}, {whole(rows)}, [&](ValueRange in) {
    return emit.select(emit.isFinite(in[0]), in[0], zero);
  });
  const Value sums =
      emit.generic({{weights, {B, H, I, J}}, {finite, {B, H, over, D}}},
                   {emit.filled(sizes({kept, width}), zero), {B, H, over == I ? J : I, D}},
                   [&](ValueRange in) { return emit.add(in[2], emit.mul(in[0], in[1])); });
  const Access isOdd{emit.filled(sizes({width}), emit.zero(emit.getI1Type())), {B, H, 3}};
  const Value oddColumns = emit.generic({whole(rows)}, isOdd, [&](ValueRange in) {
    return emit.either(in[1], emit.negate(emit.isFinite(in[0])));
  });

  const Value count = emit.index(size(summed));
  return map({kept, width}, {whole(sums), {oddColumns, isOdd.loops}}, [&](ValueRange in) {
    const Value b = emit.loopIndex(B), h = emit.loopIndex(H);
    const Value own = emit.loopIndex(2), d = emit.loopIndex(3);
    const auto addOdd = [&](Value other, ValueRange sum) -> Emitter::Carried {
      const SmallVector<Value> pair = {b, h, over == I ? other : own, over == I ? own : other};
      const Value element = emit.load(rows, {b, h, other, d});
      const Value added = emit.add(sum[0], emit.mul(emit.load(weights, pair), element));
      const Value isDue = emit.all({emit.load(counted, pair), emit.negate(emit.isFinite(element))});
      return {emit.select(isDue, added, sum[0])};
    };
    return emit.ifElse(in[1], [&] { return emit.fold(count, in[0], addOdd)[0]; }, in[0]);
  });
}

//===----------------------------------------------------------------------===//
// Results
//===----------------------------------------------------------------------===//

/// The inverse of densify(). The heads of a group are summed.
Value Decomposition::writeResult(OpResult result, Value dense) {
  const View &view = shape.getResultView(result);
  const bool hasContents = view.value != result && !view.value.getDefiningOp<tensor::EmptyOp>();
  const Value destination = hasContents ? view.value : Value();
  const bool isQuery = view.axes[H].extent == Extent::QueryHeads;
  if (const OpFoldResult heads = size(Extent::QueryHeads), ownHeads = size(view.axes[H].extent);
      !isQuery && heads != ownHeads) {
    SmallVector<OpFoldResult> grouped = sizes({Extent::Keys, view.axes.back().extent});
    grouped[H] = ownHeads;
    dense = emit.sumRuns(dense, H, emit.div(emit.index(heads), emit.index(ownHeads)), grouped);
  }

  const Type element = getElementTypeOrSelf(result);
  const Value target = destination ? destination : emit.emptyLike(result);
  const Access source = whole(dense);
  const Value starts = isQuery ? operands.queryStarts : operands.keyStarts;
  if (!starts || view.axes[B].dim != Layout::kAbsent)
    return emit.generic({source}, {target, inDimOrder<int>(view, source.loops)},
                        [&](ValueRange in) { return emit.convert(in[0], element); });

  // Token t belongs to the last sequence that starts at or before it: -1 or B if to none.
  const Value before = emit.filled({size(view.axes[I].extent)}, emit.index(-1));
  const Value owners = emit.generic({{starts, {1}}}, {before, {0}}, [&](ValueRange in) {
    const Value hasStarted = emit.atMost(emit.toIndex(in[0]), emit.loopIndex(0));
    return emit.select(hasStarted, emit.add(in[1], emit.index(1)), in[1]);
  });
  const Value batch = emit.index(size(Extent::Batch));
  return emit.generic({{owners, {view.axes[2].dim}}}, whole(target), [&](ValueRange in) {
    SmallVector<Value> indices = {in[0]};
    for (const View::Axis &axis : llvm::drop_begin(view.axes))
      indices.push_back(emit.loopIndex(axis.dim));
    auto read = [&] {
      indices[I] = emit.sub(indices[I], emit.loadIndex(starts, in[0]));
      return emit.convert(emit.load(dense, indices), element);
    };
    const Value isOwned = emit.within(in[0], batch);
    const Value nothing = emit.convert(emit.f32(view.getBlank()), element);
    return emit.ifElse(isOwned, read, destination ? in[1] : nothing);
  });
}

SmallVector<Value> Decomposition::forward(AttentionOpInterface attention) {
  using enum Extent;
  const Value zero = emit.f32(0), minusInfinity = emit.minusInfinity();
  const Softmax rows = softmax();
  const Value kept = applyDropout(rows, rows.weights);
  const Value sums = sumRows(J, kept, rows.counted, dequantize("value", "value_scale"), ValueWidth);
  const Value output =
      map({Queries, ValueWidth}, {whole(sums), whole(rows.masses), rows.sinks}, [&](ValueRange in) {
        const Value empty = emptyRow(in[2]);
        return emit.select(emit.equal(in[1], zero), empty, emit.div(in[0], in[1]));
      });
  SmallVector<Value> results = {writeResult(op->getOpResult(0), output)};
  if (!attention.getLse())
    return results;

  const Value lse =
      map({Queries}, {whole(rows.peaks), rows.sinks, whole(rows.masses)}, [&](ValueRange in) {
        const Value sum = emit.add(emit.max(in[0], in[1]), math::LogOp::create(emit, in[2]));
        return emit.select(emit.equal(in[0], minusInfinity), in[1], sum);
      });
  results.push_back(writeResult(op->getOpResult(1), lse));
  if (!attention.getProbabilities())
    return results;

  Value marked = probabilities(rows);
  if (rows.factors)
    marked = map({Queries, Keys}, {whole(marked), whole(rows.factors)}, [&](ValueRange in) {
      const Value isDropped = emit.all({isInSequence(), emit.equal(in[1], zero)});
      return emit.select(isDropped, arith::NegFOp::create(emit, in[0]), in[0]);
    });
  results.push_back(writeResult(op->getOpResult(2), marked));
  return results;
}
