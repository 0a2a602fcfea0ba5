#include "GradientRules.h"

#include "../Decompose/Merge.h"
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/Functions.h"
#include "flash/Dialect/Marks.h"
#include "flash/Dialect/RunTimeChecks.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::flash;

static constexpr auto whole = Access::identity;

static InFlightDiagnostic refuse(Operation *op) {
  return emitError(op->getLoc()) << "cannot differentiate '" << op->getName() << "': ";
}

static SmallVector<OpFoldResult> sizesOf(Emitter &emit, Value tensor) {
  return tensor::getMixedSizes(emit, emit.getLoc(), tensor);
}

static Value zerosLike(Emitter &emit, Value tensor) {
  return emit.zerosLike(tensor, getElementTypeOrSelf(tensor));
}

static SmallVector<OpFoldResult> repeat(Emitter &emit, size_t count, int64_t index) {
  return SmallVector<OpFoldResult>(count, emit.getIndexAttr(index));
}

//===----------------------------------------------------------------------===//
// The tape
//===----------------------------------------------------------------------===//

/// A destination that is wholly overwritten gives only its shape. Any map but a permutation may
/// miss elements, which then pass into the result.
static bool isRead(OpOperand &operand) {
  auto structured = dyn_cast<linalg::LinalgOp>(operand.getOwner());
  if (!structured || structured.payloadUsesValueFromOperand(&operand))
    return true;
  return structured.isDpsInit(&operand) &&
         !structured.getMatchingIndexingMap(&operand).isPermutation();
}

LogicalResult Tape::trace(Block &block, ValueRange arguments) {
  varying.insert_range(arguments);
  for (Operation &op : block.without_terminator()) {
    bool reads = false;
    op.walk([&](Operation *nested) {
      for (OpOperand &operand : nested->getOpOperands())
        reads |= varies(operand.get()) && isRead(operand);
    });
    if (!reads)
      continue;
    if (!isMemoryEffectFree(&op))
      return refuse(&op) << "it may have side effects";
    for (Value result : op.getResults())
      if (!getElementTypeOrSelf(result).isIntOrIndex())
        varying.insert(result);
  }
  return success();
}

Value Tape::lookupOrZero(Emitter &emit, Value value) const {
  const Value gradient = lookup(value);
  return gradient ? gradient : zerosLike(emit, value);
}

void Tape::add(Emitter &emit, Value value, Value gradient) {
  if (!varies(value))
    return;
  const Type element = getElementTypeOrSelf(value);
  gradient = emit.createOrFold<tensor::CastOp>(emit.getLoc(), value.getType(),
                                               emit.convertAll(gradient, element));
  if (Value earlier = lookup(value))
    gradient = emit.generic({whole(earlier), whole(gradient)},
                            whole(emit.empty(sizesOf(emit, value), element)),
                            [&](ValueRange in) { return emit.add(in[0], in[1]); });
  gradients[value] = gradient;
}

//===----------------------------------------------------------------------===//
// Flash ops
//===----------------------------------------------------------------------===//

static LogicalResult passBack(Emitter &emit, Tape &tape, AttentionOpInterface op) {
  AttentionOperands operands = op.getAttentionOperands();
  if (operands.pageTable)
    return refuse(op) << "a paged cache is for inference";
  if (op.getProbabilities() && tape.lookup(op.getProbabilities()))
    return refuse(op) << "its probabilities are for debugging, and take no gradient";
  const AttentionShape shape(operands, op.getOptions().layouts);
  for (const View &view : shape.getViews())
    if (view.isResult && tape.varies(view.value) && view.findAxis(Extent::QueryTokens))
      return refuse(op) << "it has no gradient for the rows that a destination keeps";

  // Only a sink for each head has a gradient, so one that they share is repeated.
  const Value sinks = operands.sinks;
  const bool sharesSink =
      tape.varies(sinks) && cast<ShapedType>(sinks.getType()).getDimSize(0) == 1;
  const OpFoldResult heads = sizesOf(emit, operands.query)[op.getOptions().layouts.query.head];
  if (sharesSink)
    operands.sinks = emit.filled(heads, emit.load(sinks, emit.index(0)));

  SmallVector<int64_t, 0> numbers;
  SmallVector<Value, 0> sums;
  for (auto [number, capture] : llvm::enumerate(operands.captures)) {
    if (!tape.varies(capture))
      continue;
    numbers.push_back(number);
    sums.push_back(emit.zerosLike(capture, emit.getF32Type()));
  }
  if (Operation *step = findOpWithoutDerivative(op.getOptions().functions.score, numbers))
    return refuse(step) << "a score function has no rule for it";

  auto gradient = AttentionGradOp::create(
      emit, operands, op.getOptions(),
      GradientOperands{.output = op.getOutput(),
                       .lse = op.getLse(),
                       .gradOutput = tape.lookupOrZero(emit, op.getOutput()),
                       .gradLse = tape.lookup(op.getLse()),
                       .returnsGradBias = tape.varies(operands.bias),
                       .returnsGradSinks = tape.varies(sinks),
                       .differentiatedCaptures = numbers,
                       .captureSums = sums});
  if (op->hasAttr(kOwnsAllRowsAttrName))
    gradient->setAttr(kOwnsAllRowsAttrName, emit.getUnitAttr());
  const AttentionShape returned(gradient);
  for (const View &view : shape.getViews()) {
    const OperandRow *row = flashrt::operand::gradientOf(*view.row);
    if (!view.isResult && tape.varies(view.value) && !(row && returned.find(*row)))
      return refuse(op) << "it has no gradient for " << view.name;
  }
  for (OpResult result : gradient.getResults())
    tape.add(emit, gradient.getDifferentiated(result), result);
  if (sharesSink)
    tape.add(emit, sinks,
             emit.sumRuns(gradient.getGradSinks(), 0, emit.index(heads), sizesOf(emit, sinks)));
  return success();
}

Value flash::scatter(Emitter &emit, Value gradient, Value source,
                     function_ref<SmallVector<Value>(ArrayRef<Value>)> locate) {
  SmallVector<Value> indices;
  const std::function<Value(Value)> nest = [&](Value sums) -> Value {
    if (std::ssize(indices) < cast<ShapedType>(gradient.getType()).getRank())
      return emit.fold(emit.dim(gradient, indices.size()), sums, [&](Value n, ValueRange before) {
        indices.push_back(n);
        const Value after = nest(before[0]);
        indices.pop_back();
        return Emitter::Carried{after};
      })[0];
    const SmallVector<Value> at = locate(indices);
    auto accumulate = [&]() -> Value {
      const Value earlier = emit.load(sums, at);
      return tensor::InsertOp::create(emit, emit.add(earlier, emit.load(gradient, indices)), sums,
                                      at);
    };
    return at.empty() ? accumulate()
                      : emit.ifElse(emit.atMost(emit.index(0), at[0]), accumulate, sums);
  };
  return nest(zerosLike(emit, source));
}

/// A source may be larger than the part that its table reaches.
static Value extend(Emitter &emit, Value gradient, Value source) {
  auto type = cast<ShapedType>(source.getType());
  if (type.hasStaticShape() && type == gradient.getType())
    return gradient;
  return tensor::InsertSliceOp::create(emit, gradient, zerosLike(emit, source),
                                       repeat(emit, type.getRank(), 0), sizesOf(emit, gradient),
                                       repeat(emit, type.getRank(), 1));
}

/// With the tables of one flash.index_tokens, pad and unpad are each other's gradients.
static Value gradientOf(Emitter &emit, UnpadOp op, Value gradient) {
  const ArrayRef<int64_t> axes = op.getAxes();
  if (auto index = op.getTokens().getDefiningOp<IndexTokensOp>();
      index && index.getTokens() == op.getTokens())
    return extend(emit, PadOp::create(emit, gradient, index.getSlots(), axes[0], axes[1]),
                  op.getPadded());
  return scatter(emit, gradient, op.getPadded(), [&](ArrayRef<Value> indices) {
    SmallVector<Value> at(indices.drop_front());
    for (int64_t dim : {std::min(axes[0], axes[1]), std::max(axes[0], axes[1])})
      at.insert(at.begin() + dim, emitCheckedPlace(emit, op, indices[0], dim));
    return at;
  });
}

static Value gradientOf(Emitter &emit, PadOp op, Value gradient) {
  const ArrayRef<int64_t> axes = op.getAxes();
  if (auto index = op.getSlots().getDefiningOp<IndexTokensOp>();
      index && index.getSlots() == op.getSlots())
    return extend(emit, UnpadOp::create(emit, gradient, index.getTokens(), axes[0], axes[1]),
                  op.getPacked());
  return scatter(emit, gradient, op.getPacked(), [&](ArrayRef<Value> indices) {
    SmallVector<Value> at = {emit.loadIndex(op.getSlots(), {indices[axes[0]], indices[axes[1]]})};
    emitSlotCheck(emit, op, at[0]);
    for (auto [dim, index] : llvm::enumerate(indices))
      if (!llvm::is_contained(axes, static_cast<int64_t>(dim)))
        at.push_back(index);
    return at;
  });
}

static Value gradientOf(Emitter &emit, RepeatKvOp op, Value gradient) {
  return emit.sumRuns(gradient, op.getAxis(), emit.index(op.getTimes()),
                      sizesOf(emit, op.getInput()));
}

static LogicalResult passBack(Emitter &emit, Tape &tape, MergeOp op) {
  const Value gradOutput = tape.lookupOrZero(emit, op.getOutput());
  const SmallVector<Value> gradients =
      emitMergeGradients(emit, op, gradOutput, tape.lookupOrZero(emit, op.getLse()));
  for (auto [operand, gradient] : llvm::zip_equal(op->getOperands(), gradients))
    tape.add(emit, operand, gradient);
  return success();
}

//===----------------------------------------------------------------------===//
// Reshapes and slices
//===----------------------------------------------------------------------===//

static Value gradientOf(Emitter &, tensor::CastOp, Value gradient) { return gradient; }

static Value gradientOf(Emitter &emit, tensor::ExpandShapeOp op, Value gradient) {
  return tensor::CollapseShapeOp::create(emit, gradient, op.getReassociationIndices());
}

static Value gradientOf(Emitter &emit, tensor::CollapseShapeOp op, Value gradient) {
  return tensor::ExpandShapeOp::create(emit, op.getSrcType(), gradient,
                                       op.getReassociationIndices(), sizesOf(emit, op.getSrc()));
}

static Value gradientOf(Emitter &emit, tensor::ReshapeOp op, Value gradient) {
  const auto sizes = llvm::map_to_vector(sizesOf(emit, op.getSource()),
                                         [&](OpFoldResult size) { return emit.index(size); });
  const Value shape = tensor::FromElementsOp::create(
      emit, RankedTensorType::get(std::ssize(sizes), emit.getIndexType()), sizes);
  return tensor::ReshapeOp::create(emit, op.getSource().getType(), gradient, shape);
}

static Value gradientOf(Emitter &emit, tensor::ExtractSliceOp op, Value gradient) {
  return tensor::InsertSliceOp::create(emit, gradient, zerosLike(emit, op.getSource()),
                                       op.getMixedOffsets(), op.getMixedSizes(),
                                       op.getMixedStrides());
}

static LogicalResult passBack(Emitter &emit, Tape &tape, tensor::InsertSliceOp op) {
  const Value gradient = tape.lookup(op.getResult());
  const auto offsets = op.getMixedOffsets(), sizes = op.getMixedSizes(),
             strides = op.getMixedStrides();
  tape.add(
      emit, op.getSource(),
      tensor::ExtractSliceOp::create(emit, op.getSourceType(), gradient, offsets, sizes, strides));
  const Value hole = zerosLike(emit, op.getSource());
  tape.add(emit, op.getDest(),
           tensor::InsertSliceOp::create(emit, hole, gradient, offsets, sizes, strides));
  return success();
}

static LogicalResult passBack(Emitter &emit, Tape &tape, tensor::ConcatOp op) {
  SmallVector<OpFoldResult> offsets = repeat(emit, op.getRank(), 0);
  for (Value input : op.getInputs()) {
    const SmallVector<OpFoldResult> sizes = sizesOf(emit, input);
    tape.add(emit, input,
             tensor::ExtractSliceOp::create(emit, tape.lookup(op.getResult()), offsets, sizes,
                                            repeat(emit, op.getRank(), 1)));
    const Value start = emit.index(offsets[op.getDim()]);
    offsets[op.getDim()] = getAsOpFoldResult(emit.add(start, emit.index(sizes[op.getDim()])));
  }
  return success();
}

static LogicalResult passBack(Emitter &emit, Tape &tape, tensor::PadOp op) {
  if (const Value padding = op.getConstantPaddingValue(); !padding || tape.varies(padding))
    return refuse(op) << "its padding is not constant";
  const SmallVector<OpFoldResult> sizes = sizesOf(emit, op.getSource());
  tape.add(emit, op.getSource(),
           tensor::ExtractSliceOp::create(emit, tape.lookup(op.getResult()), op.getMixedLowPad(),
                                          sizes, repeat(emit, sizes.size(), 1)));
  return success();
}

static LogicalResult passBack(Emitter &emit, Tape &tape, linalg::LinalgOp op) {
  if (op->getNumResults() == 1 &&
      !op.getIndexingMapMatchingResult(op->getResult(0)).isPermutation())
    return refuse(op) << "it does not write each element of its result exactly once";
  if (op->getNumResults() != 1 || failed(differentiateLinear(emit, tape, op)))
    return refuse(op) << "it does more than move, convert, add, select and scale tensors";
  return success();
}

LogicalResult flash::differentiate(Emitter &emit, Tape &tape, Operation *op) {
  auto isUnranked = llvm::IsaPred<UnrankedTensorType>;
  if (llvm::any_of(op->getOperandTypes(), isUnranked))
    return refuse(op) << "an operand has no rank";
  const Value gradient = tape.lookup(op->getResult(0));
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case<AttentionOpInterface, MergeOp, tensor::InsertSliceOp, tensor::ConcatOp, tensor::PadOp,
            linalg::LinalgOp>([&](auto known) { return passBack(emit, tape, known); })
      .Case<UnpadOp, PadOp, RepeatKvOp, tensor::CastOp, tensor::ExpandShapeOp,
            tensor::CollapseShapeOp, tensor::ReshapeOp, tensor::ExtractSliceOp>([&](auto unary) {
        tape.add(emit, op->getOperand(0), gradientOf(emit, unary, gradient));
        return success();
      })
      .Case<arith::AddFOp, arith::ExtFOp, arith::TruncFOp>([&](Operation *) {
        for (Value operand : op->getOperands())
          tape.add(emit, operand, gradient);
        return success();
      })
      .Default([&](Operation *) -> LogicalResult {
        return refuse(op) << "it has no rule; keep it outside the function, or leave its "
                          << "inputs out of 'arguments'";
      });
}
