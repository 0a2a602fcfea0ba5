// --flash-decompose, and the decompositions of the data movement ops.
#include "DecomposeAttention.h"
#include "flash/Dialect/DataOps.h"
#include "flash/Transforms/CacheAppend.h"
#include "flash/Transforms/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flash {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "flash/Transforms/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::flash;

using Carried = Emitter::Carried;

/// One pass over the mask numbers the tokens; knowing how many there are, a second lists them.
static SmallVector<Value> emitResults(Emitter &emit, IndexTokensOp op) {
  const Type i32 = emit.getI32Type();
  auto store = [&](Value index, Value table, ValueRange at) -> Value {
    return tensor::InsertOp::create(emit, emit.convert(index, i32), table, at);
  };
  const Value valid = op.getValid(), zero = emit.index(0), one = emit.index(1);
  const Value batch = emit.dim(valid, 0), length = emit.dim(valid, 1);

  const Value noSlots = emit.empty(tensor::getMixedSizes(emit, op.getLoc(), valid), i32);
  const Value noStarts = emit.filled({getAsOpFoldResult(emit.add(batch, one))}, emit.zero(i32));
  const Carried numbered =
      emit.fold(batch, {noSlots, noStarts, zero, zero}, [&](Value b, ValueRange before) -> Carried {
        const Value slots = before[0], starts = before[1], first = before[2], longest = before[3];
        const Carried row = emit.fold(length, {slots, first}, [&](Value s, ValueRange state) {
          const Value isReal = emit.load(valid, {b, s}), next = state[1];
          return Carried{store(emit.select(isReal, next, emit.index(-1)), state[0], {b, s}),
                         emit.select(isReal, emit.add(next, one), next)};
        });
        return {row[0], store(row[1], starts, emit.add(b, one)), row[1],
                emit.max(longest, emit.sub(row[1], first))};
      });
  const Value slots = numbered[0], count = numbered[2], longest = numbered[3];
  const Value starts =
      emit.createOrFold<tensor::CastOp>(op.getLoc(), op.getStarts().getType(), numbered[1]);

  const Value noTokens = emit.empty({count, emit.getIndexAttr(2)}, i32);
  const Carried tokens = emit.fold(batch, noTokens, [&](Value b, ValueRange before) {
    return emit.fold(length, before, [&](Value s, ValueRange state) {
      auto record = [&] {
        const Value t = emit.loadIndex(slots, {b, s});
        return store(s, store(b, state[0], {t, zero}), {t, one});
      };
      return Carried{emit.ifElse(emit.load(valid, {b, s}), record, state[0])};
    });
  });
  return {tokens[0], slots, starts, longest};
}

static SmallVector<Value> emitResults(Emitter &emit, UnpadOp op) {
  const ArrayRef<int64_t> axes = op.getAxes();
  const Access packed = Access::identity(emit.emptyLike(op->getOpResult(0)));
  return {emit.generic({}, packed, [&](ValueRange) {
    const Value t = emit.loopIndex(0);
    SmallVector<Value> indices;
    int nextLoop = 1;
    for (int64_t dim : llvm::seq(op.getPadded().getType().getRank())) {
      if (llvm::is_contained(axes, dim))
        indices.push_back(emit.loadIndex(op.getTokens(), {t, emit.index(dim == axes[0] ? 0 : 1)}));
      else
        indices.push_back(emit.loopIndex(nextLoop++));
    }
    return emit.load(op.getPadded(), indices);
  })};
}

static SmallVector<Value> emitResults(Emitter &emit, PadOp op) {
  const Access slots{op.getSlots(), llvm::to_vector_of<int, 4>(op.getAxes())};
  const Access padded = Access::identity(emit.emptyLike(op->getOpResult(0)));
  return {emit.generic({slots}, padded, [&](ValueRange in) {
    SmallVector<Value> indices = {emit.toIndex(in[0])};
    for (int loop : padded.loops)
      if (!llvm::is_contained(slots.loops, loop))
        indices.push_back(emit.loopIndex(loop));
    const Value isReal = emit.atMost(emit.index(0), indices[0]);
    return emit.ifElse(
        isReal, [&] { return emit.load(op.getPacked(), indices); }, emit.zero(in[1].getType()));
  })};
}

static SmallVector<Value> emitResults(Emitter &emit, RepeatKvOp op) {
  const Access repeated = Access::identity(emit.emptyLike(op->getOpResult(0)));
  return {emit.generic({}, repeated, [&](ValueRange) {
    auto indices = llvm::map_to_vector(repeated.loops, [&](int n) { return emit.loopIndex(n); });
    indices[op.getAxis()] = emit.div(indices[op.getAxis()], emit.index(op.getTimes()));
    return emit.load(op.getInput(), indices);
  })};
}

static void emitSizeChecks(Emitter &emit, MergeOp op) {
  const Value first = op.getOutputs().front();
  auto requireSame = [&](Value part, ArrayRef<int> dims, StringRef name) {
    for (auto [own, dim] : llvm::enumerate(dims))
      emit.require(emit.equal(emit.dim(part, own), emit.dim(first, dim)),
                   name + " and the first output differ in size");
  };
  for (Value output : op.getOutputs().drop_front())
    requireSame(output, Access::identity(first).loops, "an output");
  for (Value lse : op.getLses())
    requireSame(lse, op.getRowDims(), "an lse");
  if (op.getSinks() && op.getSinks().getType().getDimSize(0) != 1)
    requireSame(op.getSinks(), op.getLayout().getValue().result.head, "sinks");
}

static SmallVector<Value> emitResults(Emitter &emit, MergeOp op) {
  emitSizeChecks(emit, op);
  const size_t parts = op.getLses().size();

  // Each lse and then the sinks, given the loops over an lse's dimensions.
  auto accessRows = [&](ArrayRef<int> loops) {
    SmallVector<Access> rows;
    for (Value lse : op.getLses())
      rows.push_back({lse, SmallVector<int, 4>(loops)});
    if (auto sinks = op.getSinks())
      rows.push_back(
          {sinks, {sinks.getType().getDimSize(0) == 1 ? Access::kBroadcast : loops.end()[-2]}});
    return rows;
  };
  // Every part has counted the sink, so all but one give it back.
  auto combine = [&](ValueRange rows) {
    Value peak = rows[0], mass = emit.f32(0);
    for (Value lse : rows.slice(1, parts - 1))
      peak = emit.max(peak, lse);
    for (Value lse : rows.take_front(parts))
      mass = emit.add(mass, emit.weigh(lse, peak));
    if (op.getSinks())
      mass = emit.sub(mass, emit.mul(emit.weigh(rows[parts], peak), emit.f32(parts - 1)));
    return std::pair(peak, mass);
  };

  SmallVector<Access> inputs = llvm::map_to_vector(op.getOutputs(), Access::identity);
  inputs.append(accessRows(op.getRowDims()));
  const Value output = emit.generic(
      inputs, Access::identity(emit.emptyLike(op->getOpResult(0))), [&](ValueRange in) {
        const ValueRange rows = in.drop_front(parts);
        const auto [peak, mass] = combine(rows);
        const Value zero = emit.f32(0);
        Value sum = zero;
        for (size_t part : llvm::seq(parts)) {
          const Value weight = emit.weigh(rows[part], peak);
          const Value added = emit.add(sum, emit.mul(weight, emit.toF32(in[part])));
          sum = emit.select(emit.equal(weight, zero), sum, added);
        }
        const Value mean = emit.div(sum, mass);
        return emit.convert(emit.select(emit.equal(mass, zero), zero, mean), in.back().getType());
      });
  const Access lse = Access::identity(emit.emptyLike(op->getOpResult(1)));
  return {output, emit.generic(accessRows(lse.loops), lse, [&](ValueRange rows) {
            const auto [peak, mass] = combine(rows);
            return emit.add(peak, math::LogOp::create(emit, mass));
          })};
}

static SmallVector<Value> emitResults(Emitter &emit, CacheAppendOp op) {
  return {emitCacheAppend(emit, op, /*checkTables=*/true)};
}

LogicalResult flash::decompose(RewriterBase &rewriter, Operation *op) {
  if (op->getNumResults() == 0)
    return op->emitOpError("is on memrefs, and can be decomposed only on tensors");
  Emitter emit(rewriter, op);
  const SmallVector<Value> results =
      llvm::TypeSwitch<Operation *, SmallVector<Value>>(op)
          .Case([&](AttentionOpInterface attention) { return emitAttention(emit, attention); })
          .Case<IndexTokensOp, UnpadOp, PadOp, RepeatKvOp, MergeOp, CacheAppendOp>(
              [&](auto data) { return emitResults(emit, data); })
          .DefaultUnreachable("not a flash op");
  rewriter.replaceOp(op, results);
  return success();
}

/// Whether the op is better left to bufferization and --flash-to-runtime.
static bool needsNoCopy(Operation *op) {
  if (auto repeat = dyn_cast<RepeatKvOp>(op))
    return repeat.hasSingleHead() &&
           llvm::all_of(op->getUsers(), llvm::IsaPred<AttentionOpInterface>);
  return isa<AttentionOpInterface, CacheAppendOp>(op);
}

namespace {

struct DecomposePass : flash::impl::DecomposePassBase<DecomposePass> {
  using Base::Base;

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](Operation *op) {
      if (!isa_and_present<FlashDialect>(op->getDialect()) || (dataMovementOnly && needsNoCopy(op)))
        return;
      if (failed(decompose(rewriter, op)))
        signalPassFailure();
    });
  }
};

} // namespace
