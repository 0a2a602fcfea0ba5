// For a kernel that calls no functions, their values are stored:
//
//   visible(b, h, i, j)        =>   boolean_mask
//   s + term(b, h, i, j)       =>   bias
//
// Either has size 1 along the axes that it ignores, but is in general a query-by-key tensor.
#include "../Decompose/CaptureSums.h"
#include "Rewrites.h"
#include "flash/Dialect/Functions.h"
#include "flash/Dialect/RunTimeChecks.h"

using namespace mlir;
using namespace mlir::flash;

/// A tensor of what the function gives for a score of zero, combined with the op's own operand of
/// that kind, if it has one.
static Value tabulate(Emitter &emit, const AttentionCall &call, Value function, Type element,
                      const View *own) {
  const FunctionArgs used = Dependences(*function.getParentBlock())[function];
  SmallVector<OpFoldResult> sizes;
  for (auto [argument, extent] : {std::pair(FunctionArg::Batch, Extent::Batch),
                                  {FunctionArg::Head, Extent::QueryHeads},
                                  {FunctionArg::Query, Extent::Queries},
                                  {FunctionArg::Key, Extent::Keys}})
    sizes.push_back(used.contains(argument) || (own && own->findAxis(extent))
                        ? call.shape.createSize(emit, emit.getLoc(), extent)
                        : emit.getIndexAttr(1));

  const Access table = Access::identity(emit.empty(sizes, element));
  return emit.generic({}, table, [&](ValueRange) {
    SmallVector<Value> arguments{emit.f32(0)}, at;
    for (int loop : table.loops)
      arguments.push_back(emit.loopIndex(loop));
    const Value value =
        emitFunctions(emit, function, arguments, call.operands.captures).lookup(function);
    if (!own)
      return emit.convert(value, element);
    for (const View::Axis &axis : own->axes)
      at.push_back(own->broadcasts(axis) ? emit.index(0) : arguments[1 + axis.dim]);
    const Value other = emit.load(own->value, at);
    return element.isInteger(1) ? emit.all({other, value}) : emit.add(emit.toF32(other), value);
  });
}

static void dropUnreadCaptures(AttentionCall &call) {
  if (!call.options.functions && (!call.gradients || call.gradients->captureSums.empty()))
    call.operands.captures.clear();
}

Operation *flash::tabulateMask(RewriterBase &rewriter, Operation *op) {
  AttentionCall call(op);
  if (call.hasBufferSemantics())
    return op;
  Emitter emit(rewriter, op);
  emitSizeChecks(emit, op);
  call.operands.booleanMask = tabulate(emit, call, call.options.functions.visible, emit.getI1Type(),
                                       call.shape.find("boolean_mask"));
  call.options.functions.visible = nullptr;
  dropUnreadCaptures(call);
  Operation *plain = rebuildAlike(emit, call);
  rewriter.replaceOp(op, plain);
  return plain;
}

/// 16 bits, if the function is the score plus a term of that type.
static Type getTermType(Value score) {
  auto sum = score.getDefiningOp<arith::AddFOp>();
  auto wide = sum && isa<BlockArgument>(sum.getLhs()) ? sum.getRhs().getDefiningOp<arith::ExtFOp>()
                                                      : nullptr;
  return wide ? wide.getIn().getType() : score.getType();
}

bool flash::canTabulateScores(const AttentionCall &call) {
  // The gradient of the new bias would not have the shape of the old one's.
  return !call.hasBufferSemantics() && isAdditive(call.options.functions.score) &&
         !(call.gradients && call.gradients->returnsGradBias);
}

Operation *flash::tabulateScores(RewriterBase &rewriter, Operation *op) {
  const AttentionCall old(op);
  const Value score = old.options.functions.score;
  if (!canTabulateScores(old))
    return op;
  Emitter emit(rewriter, op);
  emitSizeChecks(emit, op);
  const View *own = old.shape.find("bias");
  AttentionCall call(op);
  call.operands.bias = tabulate(emit, old, score, own ? score.getType() : getTermType(score), own);
  call.options.functions.score = nullptr;
  const bool sumsCaptures = call.gradients && !call.gradients->captureSums.empty();
  if (sumsCaptures) {
    call.gradients->returnsGradBias = true;
    call.gradients->differentiatedCaptures.clear();
    call.gradients->captureSums.clear();
  }
  dropUnreadCaptures(call);
  Operation *plain = call.gradients ? call.rebuild(emit) : rebuildAlike(emit, call);

  SmallVector<Value> results(plain->getResults());
  if (sumsCaptures) {
    const Value gradBias = cast<AttentionGradOp>(plain).getGradBias();
    llvm::erase(results, gradBias);
    results.append(emitCaptureSums(emit, old, gradBias, /*arguments=*/nullptr));
  }
  for (auto [result, type] : llvm::zip_equal(results, op->getResultTypes()))
    result = emit.createOrFold<tensor::CastOp>(op->getLoc(), type, result);
  rewriter.replaceOp(op, results);
  return plain;
}
