#include "flash/Dialect/Functions.h"

#include "flashrt/thresholds.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::flash;

//===----------------------------------------------------------------------===//
// What a region may hold
//===----------------------------------------------------------------------===//

Type flash::getFunctionArgType(MLIRContext *context, unsigned number) {
  return number == llvm::to_underlying(FunctionArg::Score) ? Type(Float32Type::get(context))
                                                           : IndexType::get(context);
}

bool flash::isAllowedInFunctions(Operation *op) {
  const auto isScalar = [](Type type) {
    return type.isIndex() || (type.isSignlessInteger() && type.getIntOrFloatBitWidth() <= 64) ||
           isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(type);
  };
  // An integer power may divide by zero out of sight.
  return isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
         !isa<math::IPowIOp>(op) && op->getNumResults() == 1 &&
         isScalar(op->getResult(0).getType()) && llvm::all_of(op->getOperandTypes(), isScalar);
}

std::optional<double> flash::getSmallExponent(Operation *op) {
  APFloat real(0.0);
  APInt whole;
  double exponent = NAN;
  if (isa<math::FPowIOp>(op) && matchPattern(op->getOperand(1), m_ConstantInt(&whole)))
    exponent = whole.signedRoundToDouble();
  if (isa<math::PowFOp>(op) && matchPattern(op->getOperand(1), m_ConstantFloat(&real)))
    exponent = real.convertToDouble();
  const bool isSmall = std::abs(exponent) <= 4 && 2 * exponent == std::trunc(2 * exponent);
  return isSmall ? std::optional(exponent) : std::nullopt;
}

/// Whether InlineMath.cpp or upstream has a formula for the op, in types of up to 32 bits.
/// test/Functions/accuracy.test compiles each of the former for a GPU.
static bool hasFormula(Operation *op) {
  return isa<math::AcosOp, math::AsinOp, math::AsinhOp, math::Atan2Op, math::AtanOp, math::CosOp,
             math::CoshOp, math::ErfOp, math::Exp2Op, math::ExpM1Op, math::ExpOp, math::FPowIOp,
             math::Log10Op, math::Log1pOp, math::Log2Op, math::LogOp, math::PowFOp, math::SinOp,
             math::SinhOp, math::TanOp, math::TanhOp>(op);
}

Operation *flash::findLibraryCall(Value function) {
  for (Operation *op : findSteps(function)) {
    const bool isInstruction =
        isa<math::AbsFOp, math::AbsIOp, math::CeilOp, math::CopySignOp, math::FloorOp, math::FmaOp,
            math::IsFiniteOp, math::IsInfOp, math::IsNaNOp, math::RoundEvenOp, math::RoundOp,
            math::RsqrtOp, math::SqrtOp, math::TruncOp>(op);
    const bool isInlined =
        getSmallExponent(op) || (hasFormula(op) && !op->getResult(0).getType().isF64());
    if (isa<math::MathDialect>(op->getDialect()) ? !isInstruction && !isInlined
                                                 : isa<arith::RemFOp>(op))
      return op;
  }
  return nullptr;
}

bool flash::allowsScoreFunction(EmptyRows kind, double hiddenScore) {
  return kind == EmptyRows::Zero || kind == EmptyRows::Nan || kind == EmptyRows::Fill ||
         (kind == EmptyRows::Penalty && static_cast<float>(hiddenScore) <= flashrt::swallowingTerm);
}

// (read)
LogicalResult ReadOp::verify() {
  const SmallVector<Value, 0> captures =
      cast<AttentionCallOpInterface>((*this)->getParentOp()).getAttentionOperands().captures;
  if (getCapture() >= captures.size())
    return emitOpError() << "reads capture " << getCaptureAttr().getInt() << ", but there are "
                         << captures.size();
  const auto type = cast<ShapedType>(captures[getCapture()].getType());
  if (type.getElementType() != getType() || type.getRank() != std::ssize(getIndices()))
    return emitOpError() << "cannot read " << getType() << " at " << getIndices().size()
                         << " indices from " << type;
  return success();
}

// (yield)
LogicalResult flash::YieldOp::verify() {
  const TypeRange types = getValues().getTypes();
  if (types.size() != 1 && !(types.size() == 2 && types[0].isF32() && types[1].isInteger(1)))
    return emitOpError("gives a score, a mask, or a score and then a mask");
  return success();
}

//===----------------------------------------------------------------------===//
// Reading and copying
//===----------------------------------------------------------------------===//

Block &flash::createFunctionBlock(Region &region, Location loc) {
  Block &block = region.emplaceBlock();
  for (unsigned number : llvm::seq<unsigned>(std::size(kFunctionArgNames)))
    block.addArgument(getFunctionArgType(loc.getContext(), number), loc);
  return block;
}

/// The verifier calls this too, before it has seen the region.
Functions flash::readFunctions(MutableArrayRef<Region> regions) {
  Functions functions;
  for (Region &region : regions)
    for (flash::YieldOp yield : region.getOps<flash::YieldOp>())
      for (Value value : yield->getOperands())
        (value.getType().isF32() ? functions.score : functions.visible) = value;
  return functions;
}

SmallVector<Operation *> flash::findSteps(ArrayRef<Value> results) {
  SetVector<Operation *> steps;
  const auto add = [&](Value value) {
    if (Operation *step = value ? value.getDefiningOp() : nullptr)
      steps.insert(step);
  };
  llvm::for_each(results, add);
  for (size_t next = 0; next < steps.size(); ++next)
    llvm::for_each(steps[next]->getOperands(), add);
  SmallVector<Operation *> sorted(steps.getArrayRef());
  llvm::sort(sorted, std::mem_fn(&Operation::isBeforeInBlock));
  return sorted;
}

Functions flash::copyFunctions(Functions functions, Region &region) {
  Block &old = functions.getBlock();
  const Location loc = old.getArgument(0).getLoc();
  OpBuilder builder(loc.getContext());
  builder.setInsertionPointToEnd(&createFunctionBlock(region, loc));
  IRMapping copies;
  copies.map(old.getArguments(), region.getArguments());
  for (Operation *step : findSteps({functions.score, functions.visible}))
    builder.clone(*step, copies);
  SmallVector<Value, 2> yielded;
  for (Value *result : {&functions.score, &functions.visible})
    if (*result)
      yielded.push_back(*result = copies.lookup(*result));
  flash::YieldOp::create(builder, loc, yielded);
  return functions;
}

Dependences::Dependences(Block &block) {
  for (BlockArgument argument : block.getArguments())
    found[argument] = {static_cast<FunctionArg>(argument.getArgNumber())};
  for (Operation &step : block) {
    FunctionArgs all;
    for (Value operand : step.getOperands())
      all = all.with(found.lookup(operand));
    for (Value result : step.getResults())
      found[result] = all;
  }
}

bool flash::isAdditive(Value score) {
  Block &block = *score.getParentBlock();
  const Dependences dependences(block);
  DenseSet<Value> sums{getArgument(block, FunctionArg::Score)};
  for (Operation *step : findSteps(score)) {
    const auto isSum = [&](unsigned number) { return sums.contains(step->getOperand(number)); };
    const auto isFree = [&](unsigned number) {
      return !dependences[step->getOperand(number)].contains(FunctionArg::Score);
    };
    if ((isa<arith::AddFOp, arith::SubFOp>(step) && isSum(0) && isFree(1)) ||
        (isa<arith::AddFOp>(step) && isFree(0) && isSum(1)) ||
        (isa<arith::SelectOp>(step) && isFree(0) && isSum(1) && isSum(2)))
      sums.insert(step->getResult(0));
  }
  return sums.contains(score);
}

//===----------------------------------------------------------------------===//
// Rewriting
//===----------------------------------------------------------------------===//

void flash::lookUpArgument(Functions functions, SmallVectorImpl<Value> &captures, FunctionArg which,
                           Value table, ArrayRef<FunctionArg> indices) {
  Block &block = functions.getBlock();
  Value old = getArgument(block, which);
  if (old.use_empty())
    return;
  OpBuilder builder(table.getContext());
  builder.setInsertionPointToStart(&block);
  auto read = ReadOp::create(
      builder, old.getLoc(), builder.getIndexType(), captures.size(),
      llvm::map_to_vector(indices, [&](FunctionArg x) -> Value { return getArgument(block, x); }));
  old.replaceAllUsesExcept(read, read);
  captures.push_back(table);
}

IRMapping flash::emitFunctions(Emitter &emit, ArrayRef<Value> results, ValueRange arguments,
                               ValueRange captures) {
  IRMapping values;
  values.map(Value(results.front()).getParentBlock()->getArguments(), arguments);
  for (Operation *step : findSteps(results)) {
    auto read = dyn_cast<ReadOp>(step);
    if (!read) {
      emit.clone(*step, values);
      continue;
    }
    const Value capture = captures[read.getCapture()];
    SmallVector<Value> indices;
    for (auto [dim, index] : llvm::enumerate(read.getIndices()))
      emit.require(emit.within(indices.emplace_back(values.lookup(index)), emit.dim(capture, dim)),
                   "a function reads outside capture " + Twine(read.getCapture()));
    values.map(read.getResult(), emit.load(capture, indices));
  }
  return values;
}
