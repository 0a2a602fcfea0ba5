// Prints where TokenAnalysis finds an axis in each op of a file's functions. It starts from the
// arguments that are marked flash.sequence_axis and goes forwards, and from such results backwards.
#include "flash/Analysis/TokenAnalysis.h"
#include "flash/Dialect/FlashDialect.h"
#include "flash/Dialect/Marks.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/InitAllDialects.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace mlir::flash;

/// Prints `dim`, or `dim[outer, inner]` for part of a dimension, or `-` for no axis.
static void printAxis(const std::optional<TokenAxis> &axis) {
  const auto spell = [](Expr size) {
    return size->isConstant() ? std::to_string(size->integer()) : "?";
  };
  llvm::outs() << ' ' << (axis ? std::to_string(axis->dim) : "-");
  if (axis && !axis->isWholeDim())
    llvm::outs() << '[' << spell(axis->outer) << ", " << spell(axis->inner) << ']';
}

static void printAxes(func::FuncOp function) {
  llvm::outs() << '@' << function.getName() << '\n';
  Block &block = function.front();
  TokenAnalysis analysis(block);
  DenseMap<Value, TokenAxis> axes;
  const auto start = [&](Value value, IntegerAttr dim) {
    if (dim)
      axes[value] = analysis.getAxis(value, dim.getInt());
  };
  const auto visit = [&](Operation &op, ValueRange values) {
    const auto known = llvm::find_if(values, [&](Value value) { return axes.contains(value); });
    if (known == values.end() || isa<tensor::DimOp, func::ReturnOp>(op))
      return;
    llvm::outs() << op.getName() << ':';
    const std::optional<Tokenwise> match = analysis.follow(&op, *known, axes.lookup(*known));
    if (!match) {
      llvm::outs() << " mixes tokens\n";
      return;
    }
    for (auto [operand, axis] : llvm::zip_equal(op.getOperands(), match->operands)) {
      printAxis(axis);
      if (axis)
        axes.try_emplace(operand, *axis);
    }
    llvm::outs() << " ->";
    for (auto [result, axis] : llvm::zip_equal(op.getResults(), match->results)) {
      printAxis(axis);
      axes.try_emplace(result, axis);
    }
    llvm::outs() << '\n';
  };

  for (auto [n, argument] : llvm::enumerate(block.getArguments()))
    start(argument, function.getArgAttrOfType<IntegerAttr>(n, kSequenceAxisAttrName));
  for (Operation &op : block)
    visit(op, op.getOperands());

  axes.clear();
  for (auto [n, result] : llvm::enumerate(block.back().getOperands()))
    start(result, function.getResultAttrOfType<IntegerAttr>(n, kSequenceAxisAttrName));
  for (Operation &op : llvm::reverse(block))
    visit(op, op.getResults());
}

int main(int argc, char **argv) {
  DialectRegistry registry;
  registerAllDialects(registry);
  registry.insert<FlashDialect>();
  MLIRContext context(registry);
  OwningOpRef<ModuleOp> module = argc == 2 ? parseSourceFile<ModuleOp>(argv[1], &context) : nullptr;
  if (!module)
    return 1;
  llvm::for_each(module->getOps<func::FuncOp>(), printAxes);
  return 0;
}
