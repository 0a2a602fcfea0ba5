// The constraints that AttentionOps.td labels. test/Dialect/invalid.mlir uses the same labels.
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/Functions.h"
#include "flash/Dialect/ProblemKind.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>
#include <map>

using namespace mlir;
using namespace mlir::flash;

namespace {

class Verifier : AttentionCall {
public:
  explicit Verifier(Operation *op) : AttentionCall(op) {}

  /// Each step may rely on those before it.
  LogicalResult verify() {
    return success(succeeded(verifyKinds()) && succeeded(verifyAddressing()) &&
                   succeeded(gradients ? verifyGradients(cast<AttentionGradOp>(op))
                                       : verifyResults(cast<AttentionOpInterface>(op))) &&
                   succeeded(verifyTypes()) && succeeded(verifySizes()) &&
                   succeeded(verifyFormula()) && succeeded(verifyDropout()) &&
                   succeeded(verifyFunctions()) && succeeded(verifyCaptureSums()));
  }

private:
  LogicalResult verifyKinds();
  LogicalResult verifyAddressing();
  LogicalResult verifyResults(AttentionOpInterface forward);
  LogicalResult verifyGradients(AttentionGradOp gradient);
  LogicalResult verifyTypes();
  LogicalResult verifySizes();
  LogicalResult verifyFormula();
  LogicalResult verifyDropout();
  LogicalResult verifyFunctions();
  LogicalResult verifyCaptureSums();
};

} // namespace

LogicalResult Verifier::verifyKinds() {
  // (one-kind)
  SmallVector<std::pair<StringRef, Value>> arrays;
  for (const View &view : shape.getViews())
    arrays.emplace_back(view.name, view.value);
  for (Value capture : operands.captures)
    arrays.emplace_back("a capture", capture);
  for (Value sums : gradients ? ValueRange(gradients->captureSums) : ValueRange())
    arrays.emplace_back("a capture's gradient", sums);
  for (auto [name, array] : arrays) {
    auto buffer = dyn_cast<MemRefType>(array.getType());
    if (static_cast<bool>(buffer) != hasBufferSemantics())
      return op->emitOpError() << "cannot mix tensors and memrefs: query is "
                               << operands.query.getType() << ", but " << name << " is "
                               << array.getType();
    if (buffer && !buffer.isStrided())
      return op->emitOpError() << "needs strided memrefs, but " << name << " is " << buffer;
  }
  return success();
}

LogicalResult Verifier::verifyAddressing() {
  // (addressing)
  if (isa<VarlenAttentionOp>(*op) && !operands.queryStarts && !operands.keyStarts)
    return op->emitOpError("needs 'queries', 'keys' or both; flash.attention is the dense op");
  if (isa<PagedAttentionOp>(*op) && !(operands.pageTable && operands.keyLengths))
    return op->emitOpError("needs 'pages': a page table and the sequences' lengths");
  if (!operands.queryStarts != !operands.maxQueryLength ||
      !operands.keyStarts != !operands.maxKeyLength)
    return op->emitOpError("needs each table of starts together with a bound on its lengths");

  // (layout-rank)
  const Layouts &layouts = options.layouts;
  for (auto [name, layout, starts] : {std::tuple("query", layouts.query, operands.queryStarts),
                                      std::tuple("key", layouts.key, operands.keyStarts),
                                      std::tuple("value", layouts.value, operands.keyStarts),
                                      std::tuple("result", layouts.result, operands.queryStarts)})
    if (layout.isPacked() != static_cast<bool>(starts))
      return op->emitOpError() << name << " has layout " << layout.str() << ", but its tokens are "
                               << (starts ? "packed" : "not packed");
  return success();
}

LogicalResult Verifier::verifyResults(AttentionOpInterface forward) {
  // (results)
  const unsigned count = op->getNumResults();
  if (hasBufferSemantics()) {
    if (count != 0 || !operands.outputDestination)
      return op->emitOpError("on memrefs needs 'into', and has no results");
    return success();
  }
  if (count < 1 || count > 3)
    return op->emitOpError() << "returns an output and perhaps its lse and probabilities, not "
                             << count << " results";
  if (operands.lseDestination && !forward.getLse())
    return op->emitOpError("has 'lse_into', but returns no lse");
  if (operands.probabilitiesDestination && !forward.getProbabilities())
    return op->emitOpError("has 'probabilities_into', but returns no probabilities");
  return success();
}

LogicalResult Verifier::verifyGradients(AttentionGradOp gradient) {
  // (wide-keys)
  if (isQuantized())
    return op->emitOpError() << "has no gradient for keys of " << getElementTypeOrSelf(operands.key)
                             << "; dequantise them first, as --flash-backward does";
  // (results)
  const GradientOperands given = gradient.getGradientOperands();
  const unsigned count = op->getNumResults();
  if (hasBufferSemantics()) {
    if (count != 0 || !given.queryDestination || !given.keyDestination || !given.valueDestination)
      return op->emitOpError(
          "on memrefs needs 'query_into', 'key_into' and 'value_into', and has no results");
  } else if (count !=
                 3U + given.returnsGradBias + given.returnsGradSinks + given.captureSums.size() ||
             given.returnsGradBias != static_cast<bool>(gradient.getGradBias()) ||
             given.returnsGradSinks != static_cast<bool>(gradient.getGradSinks())) {
    return op->emitOpError() << "returns the gradients of query, key and value, and then perhaps "
                             << "of bias and of sinks, not these " << count << " results";
  }

  if (given.returnsGradBias && !operands.bias)
    return op->emitOpError("returns the gradient of a bias, but has none");
  if (given.returnsGradSinks && !operands.sinks)
    return op->emitOpError("returns the gradient of sinks, but has none");
  // (sink-gradients)
  if (given.returnsGradSinks && shape.getStaticSize(Extent::QueryHeads) != 1 &&
      cast<ShapedType>(operands.sinks.getType()).getDimSize(0) == 1)
    return op->emitOpError() << "needs a sink for each head to return their gradient, but has "
                             << operands.sinks.getType();
  // (gradients)
  for (const View &view : shape.getViews()) {
    if (!view.isResult)
      continue;
    const View &operand = *shape.find(flashrt::operand::primalOf(*view.row));
    if (view.getType().getShape() != operand.getType().getShape())
      return op->emitOpError() << operand.name << " is " << operand.getType() << ", but "
                               << view.name << " is " << view.getType();
  }
  return success();
}

LogicalResult Verifier::verifyTypes() {
  // (results)
  for (OpResult result : getTableResults(op))
    if (const Type type = shape.getResultView(result).getType(); type != result.getType())
      return op->emitOpError() << "returns " << result.getType() << " in a destination of type "
                               << type;

  // (element-type)
  const Type query = getElementTypeOrSelf(operands.query);
  for (const View &view : shape.getViews()) {
    const Type element = view.getType().getElementType();
    const flashrt::operand::Types types = view.row->types;
    if (types.likeQuery && flashrt::floatDtypes.contains(getDtype(element)) && element != query)
      return op->emitOpError() << "query holds " << query << ", but " << view.name << " holds "
                               << element;
    if (types.dtypes.contains(getDtype(element)))
      continue;
    SmallVector<StringRef> allowed;
    for (auto [dtype, name] : llvm::enumerate(flashrt::dtypeNames))
      if (types.dtypes.contains(dtype))
        allowed.push_back(name);
    return op->emitOpError() << view.name << " must hold '" << llvm::join(allowed, "' or '")
                             << "', not " << element;
  }

  const Type key = getElementTypeOrSelf(operands.key);
  if (const Type value = getElementTypeOrSelf(operands.value); value != key)
    return op->emitOpError() << "key holds " << key << ", but value holds " << value;
  // (scales)
  if ((operands.keyScale || operands.valueScale) && !isQuantized())
    return op->emitOpError() << "takes scales for keys and values of 8 bits, not of " << key;

  // (layout-rank)
  for (const View &view : shape.getViews()) {
    const int64_t rank = llvm::count_if(
        view.axes, [](const View::Axis &axis) { return axis.dim != Layout::kAbsent; });
    if (view.getType().getRank() != rank)
      return op->emitOpError() << view.name << " must have rank " << rank << ", but is "
                               << view.getType();
  }
  return success();
}

LogicalResult Verifier::verifySizes() {
  for (Extent extent : {Extent::Queries, Extent::Keys})
    if (const int64_t bound = shape.getStaticSize(extent); ShapedType::isStatic(bound) && bound < 0)
      return op->emitOpError() << getName(extent) << " cannot be bounded by " << bound;

  struct Witness {
    StringRef name;
    int64_t size;
  };
  std::map<Extent, Witness> known;
  for (const View &view : shape.getViews()) {
    for (const View::Axis &axis : view.axes) {
      if (view.broadcasts(axis) || view.getType().isDynamicDim(axis.dim))
        continue;
      const int64_t size = view.getType().getDimSize(axis.dim) - axis.surplus;
      if (size < 0)
        return op->emitOpError() << view.name << " needs one entry more than the batch size";
      if (!shape.getSource(axis.extent).first) {
        // (covers-bound)
        const int64_t bound = shape.getStaticSize(axis.extent);
        if (ShapedType::isStatic(bound) && (view.mayBroadcast ? size < bound : size != bound))
          return op->emitOpError() << getName(axis.extent) << " may reach " << bound << ", but is "
                                   << size << " in " << view.name;
        continue;
      }
      // (same-size)
      const Witness &first = known.try_emplace(axis.extent, Witness{view.name, size}).first->second;
      if (first.size != size)
        return op->emitOpError() << getName(axis.extent) << " is " << first.size << " in "
                                 << first.name << ", but " << size << " in " << view.name;
    }
  }

  // (head-groups)
  const auto queryHeads = known.find(Extent::QueryHeads), keyHeads = known.find(Extent::KeyHeads);
  if (queryHeads != known.end() && keyHeads != known.end() &&
      (keyHeads->second.size == 0 || queryHeads->second.size % keyHeads->second.size != 0))
    return op->emitOpError() << "cannot share " << keyHeads->second.size
                             << " key heads evenly among " << queryHeads->second.size
                             << " query heads";
  return success();
}

LogicalResult Verifier::verifyFormula() {
  // (one-scale)
  if (options.scale && operands.runtimeScale)
    return op->emitOpError() << "has both a scale of " << *options.scale << " and a runtime_scale";
  if (options.scale && !std::isfinite(*options.scale))
    return op->emitOpError() << "scale must be finite, but is " << *options.scale;
  // (positive-cap)
  if (options.cap && !(std::isfinite(*options.cap) && *options.cap > 0))
    return op->emitOpError() << "cap must be positive and finite, but is " << *options.cap;
  // (one-offset)
  if (operands.offsets && options.alignment != Alignment::TopLeft)
    return op->emitOpError("has both offsets and align<bottom_right>");
  // (segment-pair)
  if (!operands.querySegments != !operands.keySegments)
    return op->emitOpError("needs query_segments and key_segments together");
  if (!operands.querySegments)
    return success();
  const Type queryIds = getElementTypeOrSelf(operands.querySegments);
  if (Type keyIds = getElementTypeOrSelf(operands.keySegments); keyIds != queryIds)
    return op->emitOpError() << "query_segments holds " << queryIds << ", but key_segments holds "
                             << keyIds;
  return success();
}

LogicalResult Verifier::verifyDropout() {
  // (inference)
  if (operands.pageTable && (options.dropout || options.returnsProbabilities))
    return op->emitOpError("has neither dropout nor probabilities; dense and packed attention do");
  // (dropout)
  if (!options.dropout != !operands.dropoutSeed)
    return op->emitOpError("needs a dropout probability together with its seed");
  if (options.dropout && !(*options.dropout >= 0 && *options.dropout < 1))
    return op->emitOpError() << "dropout must be at least 0 and below 1, but is "
                             << *options.dropout;
  if (operands.dropoutSeed && shape.getStaticSize(Extent::SeedWords) != 2)
    return op->emitOpError() << "the seed must have 2 elements, a seed and an offset, but is "
                             << operands.dropoutSeed.getType();
  // (first-head)
  if (!operands.firstHead)
    return success();
  if (!options.dropout)
    return op->emitOpError("has a first_head, but no dropout");
  if (const int64_t first = getConstantIntValue(operands.firstHead).value_or(0); first < 0)
    return op->emitOpError() << "first_head cannot be " << first;
  return success();
}

LogicalResult Verifier::verifyFunctions() {
  // (functions)
  if (op->getNumRegions() == 0)
    return success();
  if (op->getNumRegions() > 1)
    return op->emitOpError("has one region for both its functions, not several");
  Block &block = op->getRegion(0).front();
  const auto hasItsType = [&](BlockArgument argument) {
    return argument.getType() == getFunctionArgType(op->getContext(), argument.getArgNumber());
  };
  if (block.getNumArguments() != std::size(kFunctionArgNames) ||
      !llvm::all_of(block.getArguments(), hasItsType))
    return op->emitOpError("has functions of an f32 score and four indices, not of (")
           << block.getArgumentTypes() << ")";
  if (block.empty() || !isa<flash::YieldOp>(block.back()))
    return op->emitOpError("must end its functions with 'flash.yield'");
  for (Operation &step : block.without_terminator())
    if (!isa<ReadOp>(step) && !isAllowedInFunctions(&step))
      return step.emitOpError("cannot be part of a score or mask function, which is made of "
                              "'flash.read' and of arith and math ops on scalars");
  const Functions functions = options.functions;
  if (functions.visible && Dependences(block)[functions.visible].contains(FunctionArg::Score))
    return op->emitOpError("has a mask that depends on the score; yield a score of -infinity");

  // (function-rows)
  if (functions.score && !allowsScoreFunction(options.emptyRows, options.hiddenScore))
    return op->emitOpError()
           << "with a score function needs empty rows that are zero, nan, fill or a penalty of "
              "-1e30 or less, not "
           << stringifyEmptyRows(options.emptyRows);
  return success();
}

LogicalResult Verifier::verifyCaptureSums() {
  if (!gradients)
    return success();
  // (gradients)
  const ArrayRef<int64_t> numbers = gradients->differentiatedCaptures;
  const ValueRange sums = gradients->captureSums;
  if (numbers.size() != sums.size())
    return op->emitOpError() << "names " << numbers.size() << " captures, but has " << sums.size()
                             << " arrays for their gradients";
  for (auto [place, number, array] : llvm::enumerate(numbers, sums)) {
    if (number < 0 || number >= std::ssize(operands.captures) || llvm::count(numbers, number) > 1)
      return op->emitOpError() << "has no capture " << number << ", or names it twice";
    const Type capture = operands.captures[number].getType();
    if (!isa<FloatType>(getElementTypeOrSelf(capture)) ||
        cast<ShapedType>(capture).getShape() != cast<ShapedType>(array.getType()).getShape())
      return op->emitOpError() << array.getType() << " cannot hold the gradient of " << capture;
    if (!hasBufferSemantics() &&
        op->getResults().take_back(sums.size())[place].getType() != array.getType())
      return op->emitOpError() << "must return the gradient of capture " << number << " as "
                               << array.getType();
  }
  // (derivative)
  if (Operation *step = findOpWithoutDerivative(options.functions.score, numbers))
    return step->emitOpError("has no derivative, which the gradient of attention needs");
  return success();
}

LogicalResult flash::detail::verifyAttention(Operation *op) { return Verifier(op).verify(); }
