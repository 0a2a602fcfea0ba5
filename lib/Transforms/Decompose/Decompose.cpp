// --flash-decompose, and the decompositions of the data movement ops.
#include "Attention.h"
#include "CacheAppend.h"
#include "Merge.h"
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/DataOps.h"
#include "flash/Dialect/RunTimeChecks.h"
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
        indices.push_back(emitCheckedPlace(emit, op, t, dim));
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
    emitSlotCheck(emit, op, indices[0]);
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

static SmallVector<Value> emitResults(Emitter &emit, MergeOp op) { return emitMerge(emit, op); }

static SmallVector<Value> emitResults(Emitter &emit, CacheAppendOp op) {
  return emitCacheAppend(emit, op);
}

/// Inserts before the op.
static FailureOr<SmallVector<Value>> emitDecomposition(OpBuilder &builder, Operation *op) {
  if (op->getNumResults() == 0)
    return op->emitOpError("is on memrefs, and can be decomposed only on tensors");
  Emitter emit(builder, op);
  return llvm::TypeSwitch<Operation *, SmallVector<Value>>(op)
      .Case([&](AttentionOpInterface attention) {
        return Decomposition(emit, op).forward(attention);
      })
      .Case([&](AttentionGradOp gradient) { return Decomposition(emit, op).backward(gradient); })
      .Case<IndexTokensOp, UnpadOp, PadOp, RepeatKvOp, MergeOp, CacheAppendOp>(
          [&](auto data) { return emitResults(emit, data); })
      .DefaultUnreachable("not a flash op");
}

LogicalResult flash::decompose(RewriterBase &rewriter, Operation *op) {
  const FailureOr<SmallVector<Value>> results = emitDecomposition(rewriter, op);
  if (failed(results))
    return failure();
  rewriter.replaceOp(op, *results);
  return success();
}

/// Whether the op is better left to bufferization and --flash-to-runtime.
static bool needsNoCopy(Operation *op) {
  if (auto repeat = dyn_cast<RepeatKvOp>(op))
    return repeat.hasSingleHead() && llvm::all_of(op->getUsers(), isAttentionCall);
  return isAttentionCall(op) || isa<CacheAppendOp>(op) || op->getNumResults() == 0;
}

namespace {

template <typename OpTy>
struct AggregatedModel : linalg::AggregatedOpInterface::ExternalModel<AggregatedModel<OpTy>, OpTy> {
  FailureOr<SmallVector<Value>> decomposeOperation(Operation *op, OpBuilder &builder) const {
    return emitDecomposition(builder, op);
  }
};

struct DecomposePass : flash::impl::DecomposePassBase<DecomposePass> {
  using Base::Base;

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](Operation *op) {
      if (!isa_and_present<FlashDialect>(op->getDialect()) || isa<ReadOp, flash::YieldOp>(op) ||
          (dataMovementOnly && needsNoCopy(op)))
        return;
      if (failed(decompose(rewriter, op)))
        signalPassFailure();
    });
  }
};

} // namespace

template <typename... Ops>
static void attachAggregated(MLIRContext *context) {
  (Ops::template attachInterface<AggregatedModel<Ops>>(*context), ...);
}

void flash::registerDecompositionModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, FlashDialect *) {
    attachAggregated<AttentionOp, VarlenAttentionOp, PagedAttentionOp, AttentionGradOp,
                     IndexTokensOp, UnpadOp, PadOp, RepeatKvOp, MergeOp, CacheAppendOp>(context);
    Emitter::loadDialects(context);
  });
}
