// Attention in linalg. Whatever their layout and addressing, the operands are first brought to one
// form: dense, bhsd, f32, a key head for each query head, and zero past a sequence's end.
//
//   dots    = queries . keys                     [B, H, Sq, Sk]
//   scores  = formula(dots), or -inf if hidden
//   weights = exp(scores - row's peak)
//   output  = weights . values / row's mass      back in the op's layout and addressing
#include "DecomposeAttention.h"

#include "flash/Transforms/RunTimeChecks.h"
#include "flashrt/flashrt.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringMap.h"

#include <cmath>

using namespace mlir;
using namespace mlir::flash;

namespace {

/// Loops. Where there are no keys, the width takes their place.
enum Loop : int { B, H, I, J, D };

/// One element of each optional operand, by name; null if it is absent.
using Elements = llvm::StringMap<Value>;

class Decomposition {
public:
  Decomposition(Emitter &emit, AttentionOpInterface op)
      : emit(emit), op(op), operands(op.getAttentionOperands()), options(op.getOptions()),
        shape(op) {}

  SmallVector<Value> run();

private:
  OpFoldResult size(Extent extent) { return shape.createSize(emit, op.getLoc(), extent); }
  SmallVector<OpFoldResult> sizes(std::initializer_list<Extent> perHead);
  Value queryCount(Value b);
  Value keyCount(Value b);

  Value densify(StringRef name);
  Access accessOptional(const View &view);
  Value constantScale();
  Value distance(const Elements &elements);
  Value score(Value dot, Value scale, const Elements &elements);
  Value isVisible(const Elements &elements);
  Value computeScores(Value dots, Value visiblePeaks);
  Value rowPeaks(Value scores);
  Value sumValues(Value weights, Value values);
  Value writeResult(OpResult result, Value destination, const View &view, Value dense);

  Emitter &emit;
  AttentionOpInterface op;
  AttentionOperands operands;
  AttentionOptions options;
  AttentionShape shape;
};

} // namespace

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
  const bool isQuery = name == "query";
  const Value starts = isQuery ? operands.queryStarts : operands.keyStarts;
  const Value pageTable = isQuery ? Value() : operands.pageTable;
  const Access dense = Access::identity(emit.empty(
      sizes({isQuery ? Extent::Queries : Extent::Keys, view.axes[3].extent}), emit.getF32Type()));

  const OpFoldResult heads = size(Extent::QueryHeads), ownHeads = size(view.axes[1].extent);
  if (!starts && !pageTable && (isQuery || heads == ownHeads))
    return emit.generic({{view.value, inDimOrder<int>(view, dense.loops)}}, dense,
                        [&](ValueRange in) { return emit.toF32(in[0]); });

  const Value group = isQuery ? emit.index(1) : emit.div(emit.index(heads), emit.index(ownHeads));
  return emit.generic({}, dense, [&](ValueRange) {
    const Value b = emit.loopIndex(B), position = emit.loopIndex(I), d = emit.loopIndex(J);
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
      return emit.toF32(emit.load(view.value, inDimOrder<Value>(view, {outer, head, token, d})));
    };
    if (!starts && !pageTable)
      return read();
    const Value exists = emit.less(position, isQuery ? queryCount(b) : keyCount(b));
    return emit.ifElse(exists, read, emit.f32(0));
  });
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
// Scores
//===----------------------------------------------------------------------===//

Value Decomposition::constantScale() {
  if (options.scale)
    return emit.f32(*options.scale);
  const Value width = emit.convert(emit.index(size(Extent::KeyWidth)), emit.getF64Type());
  const Value one = arith::ConstantOp::create(emit, emit.getF64FloatAttr(1));
  return emit.toF32(emit.div(one, math::SqrtOp::create(emit, width)));
}

/// pos - j
Value Decomposition::distance(const Elements &elements) {
  Value position = emit.loopIndex(I);
  if (Value offset = elements.lookup("offsets"))
    position = emit.add(position, emit.toIndex(offset));
  if (options.alignment == Alignment::BottomRight) {
    const Value b = emit.loopIndex(B), keys = keyCount(b);
    position = emit.add(position, emit.sub(keys, queryCount(b)));
  }
  return emit.sub(position, emit.loopIndex(J));
}

Value Decomposition::score(Value dot, Value scale, const Elements &elements) {
  Value s = emit.mul(dot, scale ? scale : elements.lookup("runtime_scale"));
  if (options.cap) {
    const Value cap = emit.f32(*options.cap);
    s = emit.mul(cap, math::TanhOp::create(emit, emit.div(s, cap)));
  }
  if (Value slope = elements.lookup("slopes"))
    s = emit.sub(s, emit.mul(slope, math::AbsFOp::create(emit, emit.toF32(distance(elements)))));
  if (Value bias = elements.lookup("bias"))
    s = emit.add(s, emit.toF32(bias));
  return s;
}

Value Decomposition::isVisible(const Elements &elements) {
  SmallVector<Value> conditions;
  if (operands.keyStarts || operands.pageTable)
    conditions.push_back(emit.less(emit.loopIndex(J), keyCount(emit.loopIndex(B))));
  const std::optional<int64_t> right = options.mask == Mask::Causal ? 0 : options.windowRight;
  const Value behind = right || options.windowLeft ? distance(elements) : Value();
  if (right)
    conditions.push_back(emit.atMost(emit.index(-*right), behind));
  if (options.windowLeft)
    conditions.push_back(emit.atMost(behind, emit.index(*options.windowLeft)));
  for (StringRef name : {"query_valid", "key_valid", "boolean_mask"})
    if (Value flag = elements.lookup(name))
      conditions.push_back(flag);
  if (Value segment = elements.lookup("query_segments"))
    conditions.push_back(emit.equal(segment, elements.lookup("key_segments")));
  return emit.all(conditions);
}

/// Given each row's best visible score, the hidden keys of a starved row get finite scores.
Value Decomposition::computeScores(Value dots, Value visiblePeaks) {
  SmallVector<Access> inputs;
  SmallVector<StringRef> names;
  for (const View &view : shape.getViews()) {
    if (view.mayBroadcast && view.name != "sinks") {
      inputs.push_back(accessOptional(view));
      names.push_back(view.name);
    }
  }
  inputs.push_back(Access::identity(dots));
  if (visiblePeaks)
    inputs.push_back(Access::identity(visiblePeaks));

  const Value scale = operands.runtimeScale ? Value() : constantScale();
  const Value scores = emit.empty(sizes({Extent::Queries, Extent::Keys}), emit.getF32Type());
  return emit.generic(inputs, Access::identity(scores), [&](ValueRange in) {
    Elements elements;
    for (auto [name, element] : llvm::zip(names, in))
      elements[name] = element;
    in = in.drop_front(names.size());

    const Value s = score(in[0], scale, elements);
    Value hidden = emit.minusInfinity();
    if (visiblePeaks) {
      Value finite = emit.f32(options.hiddenScore);
      if (options.emptyRows == EmptyRows::Penalty)
        finite = emit.add(s, finite);
      hidden = emit.select(emit.atMost(in[1], emit.f32(FLASHRT_STARVED_SCORE)), finite, hidden);
    }
    return emit.select(isVisible(elements), s, hidden);
  });
}

Value Decomposition::rowPeaks(Value scores) {
  const Value peaks = emit.filled(sizes({Extent::Queries}), emit.minusInfinity());
  return emit.generic({Access::identity(scores)}, Access::identity(peaks),
                      [&](ValueRange in) { return emit.max(in[0], in[1]); });
}

//===----------------------------------------------------------------------===//
// Results
//===----------------------------------------------------------------------===//

/// A hidden key has no effect even if its value is NaN. So that the work stays matrix products,
/// one sums the finite values, and another finds the sums that any other value has weight in.
Value Decomposition::sumValues(Value weights, Value values) {
  const Value zero = emit.f32(0);
  const SmallVector<OpFoldResult> sumSizes = sizes({Extent::Queries, Extent::ValueWidth});
  auto multiply = [&](Value right) {
    return emit.generic({{weights, {B, H, I, J}}, {right, {B, H, J, D}}},
                        {emit.filled(sumSizes, zero), {B, H, I, D}},
                        [&](ValueRange in) { return emit.add(in[2], emit.mul(in[0], in[1])); });
  };
  const bool hidesKeys = options.mask == Mask::Causal || options.windowLeft ||
                         options.windowRight || operands.bias || operands.queryValid ||
                         operands.keyValid || operands.keySegments || operands.booleanMask;
  if (!hidesKeys)
    return multiply(values);

  auto split = [&](bool finitePart) {
    const Value part = emit.empty(sizes({Extent::Keys, Extent::ValueWidth}), emit.getF32Type());
    return emit.generic({Access::identity(values)}, Access::identity(part), [&](ValueRange in) {
      const Value magnitude = math::AbsFOp::create(emit, in[0]);
      const Value isFinite = emit.less(magnitude, emit.f32(INFINITY));
      return finitePart ? emit.select(isFinite, in[0], zero)
                        : emit.select(isFinite, zero, emit.f32(1));
    });
  };
  const Value sums = multiply(split(/*finitePart=*/true));
  const Value taint = multiply(split(/*finitePart=*/false));
  return emit.generic(
      {Access::identity(sums), Access::identity(taint)},
      Access::identity(emit.empty(sumSizes, emit.getF32Type())),
      [&](ValueRange in) { return emit.select(emit.less(zero, in[1]), emit.f32(NAN), in[0]); });
}

/// The inverse of densify(), for an output [B, H, Sq, Dv] or an lse [B, H, Sq].
Value Decomposition::writeResult(OpResult result, Value destination, const View &view,
                                 Value dense) {
  const Type element = getElementTypeOrSelf(result);
  const Value target = destination ? destination : emit.emptyLike(result);
  const Access source = Access::identity(dense);
  const Value starts = operands.queryStarts;
  if (!starts)
    return emit.generic({source}, {target, inDimOrder<int>(view, source.loops)},
                        [&](ValueRange in) { return emit.convert(in[0], element); });

  // Token t belongs to the last sequence that starts at or before it: -1 or B if to none.
  const Value before = emit.filled({size(Extent::QueryTokens)}, emit.index(-1));
  const Value owners = emit.generic({{starts, {1}}}, {before, {0}}, [&](ValueRange in) {
    const Value hasStarted = emit.atMost(emit.toIndex(in[0]), emit.loopIndex(0));
    return emit.select(hasStarted, emit.add(in[1], emit.index(1)), in[1]);
  });
  const Value batch = emit.index(size(Extent::Batch));
  return emit.generic({{owners, {view.axes[2].dim}}}, Access::identity(target), [&](ValueRange in) {
    SmallVector<Value> indices = {in[0]};
    for (const View::Axis &axis : llvm::drop_begin(view.axes))
      indices.push_back(emit.loopIndex(axis.dim));
    auto read = [&] {
      indices[I] = emit.sub(indices[I], emit.loadIndex(starts, in[0]));
      return emit.convert(emit.load(dense, indices), element);
    };
    const Value isOwned = emit.within(in[0], batch);
    return emit.ifElse(isOwned, read, destination ? in[1] : emit.zero(element));
  });
}

SmallVector<Value> Decomposition::run() {
  using enum Extent;
  const auto whole = Access::identity;
  const Type f32 = emit.getF32Type();
  const Value zero = emit.f32(0), minusInfinity = emit.minusInfinity();

  const Value queries = densify("query"), keys = densify("key"), values = densify("value");
  const Value dots =
      emit.generic({{queries, {B, H, I, D}}, {keys, {B, H, J, D}}},
                   whole(emit.filled(sizes({Queries, Keys}), zero)),
                   [&](ValueRange in) { return emit.add(in[2], emit.mul(in[0], in[1])); });
  Value scores = computeScores(dots, /*visiblePeaks=*/nullptr);
  if (options.emptyRows == EmptyRows::Fill || options.emptyRows == EmptyRows::Penalty)
    scores = computeScores(dots, rowPeaks(scores));

  // No sink is a sink of -infinity. Peak and mass stay apart until the end, since next to a peak
  // as large as the lowest float the logarithm of the mass would be lost.
  const Access sinks = operands.sinks ? accessOptional(*shape.find("sinks"))
                                      : Access{emit.filled({}, minusInfinity), {}};
  const Value peaks = rowPeaks(scores);
  const Value weights =
      emit.generic({whole(scores), whole(peaks), sinks},
                   whole(emit.empty(sizes({Queries, Keys}), f32)), [&](ValueRange in) {
                     const Value weight = emit.weigh(in[0], emit.max(in[1], in[2]));
                     if (options.emptyRows != EmptyRows::Mean)
                       return weight;
                     return emit.select(emit.equal(in[1], minusInfinity), emit.f32(1), weight);
                   });
  const Value sinkWeights = emit.generic(
      {whole(peaks), sinks}, whole(emit.empty(sizes({Queries}), f32)), [&](ValueRange in) {
        const Value weight = emit.weigh(in[1], emit.max(in[0], in[1]));
        return emit.select(emit.equal(in[0], minusInfinity), zero, weight);
      });
  const Value masses = emit.generic({whole(weights)}, whole(sinkWeights),
                                    [&](ValueRange in) { return emit.add(in[0], in[1]); });

  const Value sums = sumValues(weights, values);
  const Value output =
      emit.generic({whole(sums), whole(masses)},
                   whole(emit.empty(sizes({Queries, ValueWidth}), f32)), [&](ValueRange in) {
                     return emit.select(emit.equal(in[1], zero), zero, emit.div(in[0], in[1]));
                   });
  SmallVector<Value> results = {
      writeResult(op->getOpResult(0), operands.outputDestination, *shape.find("output"), output)};
  if (!op.getLse())
    return results;

  const Value lse = emit.generic({whole(peaks), sinks, whole(masses)},
                                 whole(emit.empty(sizes({Queries}), f32)), [&](ValueRange in) {
                                   const Value sum = emit.add(emit.max(in[0], in[1]),
                                                              math::LogOp::create(emit, in[2]));
                                   return emit.select(emit.equal(in[0], minusInfinity), in[1], sum);
                                 });
  results.push_back(
      writeResult(op->getOpResult(1), operands.lseDestination, *shape.find("lse"), lse));
  return results;
}

SmallVector<Value> flash::emitAttention(Emitter &emit, AttentionOpInterface op) {
  emitSizeChecks(emit, op);
  emitTableChecks(emit, op);
  return Decomposition(emit, op).run();
}
