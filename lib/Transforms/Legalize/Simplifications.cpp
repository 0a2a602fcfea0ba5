// What `score_type` and `empty_rows` ask for, from a kernel that knows only `empty_rows<zero>`.
#include "Rewrites.h"
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/RunTimeChecks.h"
#include "flashrt/thresholds.h"

using namespace mlir;
using namespace mlir::flash;

static constexpr auto whole = Access::identity;

Operation *flash::rebuildAlike(Emitter &emit, const AttentionCall &call) {
  Operation *rebuilt = call.rebuild(emit);
  for (auto [old, result] : llvm::zip(call.op->getResults(), rebuilt->getResults()))
    result.setType(old.getType());
  return rebuilt;
}

/// For each dimension of the lse, that of the output.
static SmallVector<int, 4> getRowDims(Layout result) {
  if (result.isPacked())
    return {result.head, result.sequence};
  return {result.batch, result.head, result.sequence};
}

//===----------------------------------------------------------------------===//
// Clauses that make no difference
//===----------------------------------------------------------------------===//

/// With no mask there is no hidden key to score, and a low cap keeps scores from being rounded.
static bool planIdleClauses(AttentionCall &call) {
  AttentionOptions &options = call.options;
  const bool scoresNone = options.scoresHiddenKeys() && !call.hasMask() && call.hasDenseKeys();
  if (scoresNone)
    options.emptyRows = EmptyRows::Nan;
  const auto isTerm = [](const View &view) { return view.row->role == OperandRole::Term; };
  const bool roundsNone = options.scoreType && !options.scoresHiddenKeys() && options.cap &&
                          -*options.cap > flashrt::roundedScore &&
                          llvm::none_of(call.shape.getViews(), isTerm) && !options.functions.score;
  if (roundsNone)
    options.scoreType = nullptr;
  return scoresNone || roundsNone;
}

static Operation *dropIdleClauses(RewriterBase &rewriter, Operation *op) {
  AttentionCall call(op);
  planIdleClauses(call);
  Emitter emit(rewriter, op);
  Operation *plain = rebuildAlike(emit, call);
  rewriter.replaceOp(op, plain);
  return plain;
}

//===----------------------------------------------------------------------===//
// A fill of padded keys
//===----------------------------------------------------------------------===//

/// Where all rows of a sequence hide the same keys, and those all score alike.
static bool planPaddedFill(AttentionCall &call) {
  using flashrt::Feature;
  static constexpr flashrt::Features kAllowed = {Feature::GroupedHeads, Feature::RuntimeScale,
                                                 Feature::Cap,          Feature::Padding,
                                                 Feature::Lse,          Feature::EmptyRowsFinite};
  AttentionOptions &options = call.options;
  const EmptyRows kind = options.emptyRows;
  if ((kind != EmptyRows::Fill && kind != EmptyRows::FillThenBias) || !call.operands.keyValid ||
      call.operands.queryValid || call.hasBufferSemantics() ||
      !getProblemKind(call).features.without(kAllowed).empty())
    return false;
  options.emptyRows = EmptyRows::Zero;
  options.returnsLse = true;
  return true;
}

//   attention(fill(c))   =>   seen, lse = attention(zero)
//                             (exp(lse) * seen + exp(c) * sum of hidden values) /
//                                 (exp(lse) + exp(c) * number of hidden keys)
static Operation *addPaddedFill(RewriterBase &rewriter, Operation *op) {
  Emitter emit(rewriter, op);
  emitSizeChecks(emit, op);
  AttentionCall call(op);
  const Value fill = emit.f32(call.options.hiddenScore), zero = emit.f32(0);
  planPaddedFill(call);
  auto seen = cast<AttentionOpInterface>(rebuildAlike(emit, call));

  const auto size = [&](Extent extent) {
    return call.shape.createSize(emit, op->getLoc(), extent);
  };
  const Layout in = call.options.layouts.value, out = call.options.layouts.result;
  const Value valid = call.operands.keyValid;
  const auto isValid = [&](Value b, Value j) {
    auto type = cast<ShapedType>(valid.getType());
    return emit.load(valid, {type.getDimSize(0) == 1 ? emit.index(0) : b,
                             type.getDimSize(1) == 1 ? emit.index(0) : j});
  };
  const Value counts =
      emit.generic({}, whole(emit.empty(size(Extent::Batch), emit.getF32Type())), [&](ValueRange) {
        const Value b = emit.loopIndex(0);
        const auto count = [&](Value j, ValueRange n) -> Emitter::Carried {
          return {emit.select(isValid(b, j), n[0], emit.add(n[0], emit.index(1)))};
        };
        return emit.toF32(emit.fold(emit.index(size(Extent::Keys)), emit.index(0), count)[0]);
      });
  const Value zeros =
      emit.filled({size(Extent::Batch), size(Extent::KeyHeads), size(Extent::ValueWidth)}, zero);
  const Value sums = emit.generic(
      {whole(call.operands.value)}, {zeros, {in.batch, in.head, in.width}}, [&](ValueRange x) {
        const Value isSeen = isValid(emit.loopIndex(in.batch), emit.loopIndex(in.sequence));
        return emit.select(isSeen, x[1], emit.add(x[1], emit.toF32(x[0])));
      });

  // The weights of the seen keys together, and of each hidden one, relative to `peak`.
  struct Weights {
    Value peak, seen, hidden, mass;
  };
  const auto weigh = [&](Value lse, Value count) {
    const Value score = emit.select(emit.equal(count, zero), emit.minusInfinity(), fill);
    Weights w{.peak = emit.max(lse, score)};
    w.seen = emit.weigh(lse, w.peak);
    w.hidden = emit.weigh(score, w.peak);
    w.mass = emit.add(w.seen, emit.mul(count, w.hidden));
    return w;
  };
  const Value group =
      emit.div(emit.index(size(Extent::QueryHeads)), emit.index(size(Extent::KeyHeads)));
  const Value hasKeys = emit.less(emit.index(0), emit.index(size(Extent::Keys)));
  SmallVector<Value> results = {emit.generic(
      {{seen.getLse(), getRowDims(out)}, {counts, {out.batch}}}, whole(seen.getOutput()),
      [&](ValueRange x) {
        const Weights w = weigh(x[0], x[1]);
        const Value head = emit.div(emit.loopIndex(out.head), group);
        const Value sum =
            emit.load(sums, {emit.loopIndex(out.batch), head, emit.loopIndex(out.width)});
        const Value hidden = emit.select(emit.equal(w.hidden, zero), zero, emit.mul(w.hidden, sum));
        const Value total = emit.add(emit.mul(w.seen, emit.toF32(x[2])), hidden);
        return emit.convert(emit.select(hasKeys, emit.div(total, w.mass), zero), x[2].getType());
      })};
  if (op->getNumResults() > 1)
    results.push_back(emit.generic({{counts, {0}}}, whole(seen.getLse()), [&](ValueRange x) {
      const Weights w = weigh(x[1], x[0]);
      return emit.add(w.peak, math::LogOp::create(emit, w.mass));
    }));
  rewriter.replaceOp(op, results);
  return seen;
}

//===----------------------------------------------------------------------===//
// NaN from the lse
//===----------------------------------------------------------------------===//

static bool planNan(AttentionCall &call) {
  if (call.options.emptyRows != EmptyRows::Nan || call.hasBufferSemantics())
    return false;
  call.options.emptyRows = EmptyRows::Zero;
  call.options.returnsLse = !call.gradients;
  return true;
}

/// `output`, with `value` in each row that `nan` makes NaN: its lse is -infinity, it belongs to a
/// sequence, and dense keys are not none.
static Value setEmptyRows(Emitter &emit, const AttentionCall &call, Value output, Value lse,
                          Value value) {
  const Layout layout = call.options.layouts.result;
  return emit.generic({{lse, getRowDims(layout)}}, whole(output), [&](ValueRange x) {
    SmallVector<Value> conditions = {emit.equal(x[0], emit.minusInfinity())};
    if (call.hasDenseKeys())
      conditions.push_back(
          emit.less(emit.index(0), emit.dim(call.operands.key, call.options.layouts.key.sequence)));
    if (const Value starts = call.operands.queryStarts) {
      const Value token = emit.loopIndex(layout.sequence);
      const Value last = emit.sub(emit.dim(starts, 0), emit.index(1));
      conditions.push_back(emit.atMost(emit.loadIndex(starts, emit.index(0)), token));
      conditions.push_back(emit.less(token, emit.loadIndex(starts, last)));
    }
    return emit.select(emit.all(conditions), emit.convert(value, x[1].getType()), x[1]);
  });
}

//   attention(nan)               =>   output, lse = attention(zero)
//                                     lse == -inf ? NaN : output
//   attention_grad(nan, saved)   =>   attention_grad(zero, lse == -inf ? 0 : saved)
static Operation *addNan(RewriterBase &rewriter, Operation *op) {
  Emitter emit(rewriter, op);
  emitSizeChecks(emit, op);
  AttentionCall call(op);
  planNan(call);
  if (call.gradients)
    call.gradients->output =
        setEmptyRows(emit, call, call.gradients->output, call.gradients->lse, emit.f32(0));
  Operation *plain = rebuildAlike(emit, call);
  SmallVector<Value> results(plain->getResults());
  if (!call.gradients)
    results[0] = setEmptyRows(emit, call, results[0], results[1], emit.nan());
  results.truncate(op->getNumResults());
  rewriter.replaceOp(op, results);
  return plain;
}

ArrayRef<Simplification> flash::getSimplifications() {
  static constexpr Simplification kAll[] = {
      {planIdleClauses, dropIdleClauses}, {planPaddedFill, addPaddedFill}, {planNan, addNan}};
  return kAll;
}
