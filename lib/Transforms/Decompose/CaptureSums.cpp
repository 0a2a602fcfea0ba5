#include "CaptureSums.h"

#include "flash/Dialect/Functions.h"

using namespace mlir;
using namespace mlir::flash;

SmallVector<Value> flash::emitCaptureSums(Emitter &emit, const AttentionCall &call, Value gradients,
                                          Value arguments) {
  const ArrayRef<int64_t> numbers = call.gradients->differentiatedCaptures;
  const Value score = call.options.functions.score;
  if (!score || numbers.empty())
    return SmallVector<Value>(ArrayRef(call.gradients->captureSums));

  SmallVector<Value> at;
  const auto addElement = [&](ValueRange before) {
    const Value s = arguments ? emit.load(arguments, at) : emit.f32(0);
    const IRMapping values =
        emitFunctions(emit, score, {s, at[0], at[1], at[2], at[3]}, call.operands.captures);
    Emitter::Carried sums(before);
    for (auto [read, share] :
         emitScoreGradients(emit, score, values, emit.load(gradients, at), numbers).reads) {
      Value &sum = sums[llvm::find(numbers, read.getCaptureAttr().getInt()) - numbers.begin()];
      const auto indices =
          llvm::map_to_vector(read.getIndices(), [&](Value x) { return values.lookup(x); });
      sum = tensor::InsertOp::create(emit, emit.add(emit.load(sum, indices), share), sum, indices);
    }
    return sums;
  };
  const std::function<Emitter::Carried(ValueRange)> nest = [&](ValueRange sums) {
    if (at.size() == 4)
      return addElement(sums);
    return emit.fold(emit.dim(gradients, at.size()), sums, [&](Value index, ValueRange before) {
      at.push_back(index);
      const Emitter::Carried after = nest(before);
      at.pop_back();
      return after;
    });
  };
  return SmallVector<Value>(nest(call.gradients->captureSums));
}
