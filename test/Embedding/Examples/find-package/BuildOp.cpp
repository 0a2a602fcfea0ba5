// Builds one attention op, and prints it.
#include "flash/Dialect/AttentionOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;

int main() {
  MLIRContext context;
  context.loadDialect<flash::FlashDialect>();
  OpBuilder builder(&context);
  const Location loc = builder.getUnknownLoc();

  Block block;
  auto addArgument = [&](int64_t heads) {
    return block.addArgument(RankedTensorType::get({2, 128, heads, 64}, builder.getF16Type()), loc);
  };
  const Value q = addArgument(8), k = addArgument(2), v = addArgument(2);
  builder.setInsertionPointToEnd(&block);

  auto attention =
      flash::AttentionOp::create(builder, loc, {.query = q, .key = k, .value = v},
                                 {.layouts = flash::Layouts::all(flash::Layout::bshd()),
                                  .mask = flash::Mask::Causal,
                                  .windowLeft = 31});
  if (failed(verify(attention)))
    return 1;
  llvm::outs() << attention << '\n';
  return 0;
}
