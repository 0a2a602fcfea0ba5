#include "flash/Analysis/FunctionExpr.h"

#include "flash/Dialect/Functions.h"

namespace mlir::flash {

Expr readFunction(ElementAnalysis &analysis, Value result, ValueRange captures, ArrayRef<Expr> at) {
  ExprBuilder &b = analysis.getBuilder();
  DenseMap<Value, Expr> values;
  for (BlockArgument argument : result.getParentBlock()->getArguments())
    values[argument] =
        argument.getArgNumber() ? at[argument.getArgNumber() - 1] : b.scalar(argument);
  for (Operation *step : findSteps(result)) {
    const auto operands =
        llvm::map_to_vector(step->getOperands(), [&](Value x) { return values.at(x); });
    Expr value = nullptr;
    if (auto read = dyn_cast<ReadOp>(step); !read)
      value = b.import(step, operands);
    else if (isa<TensorType>(captures[read.getCapture()].getType()))
      value = analysis.element(captures[read.getCapture()], operands);
    else
      value = b.load(captures[read.getCapture()], operands);
    for (Value x : step->getResults())
      values[x] = value ? value : b.scalar(x);
  }
  return values.at(result);
}

} // namespace mlir::flash
