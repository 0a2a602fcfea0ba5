#include "BindFunctions.h"

#include "FunctionFrame.h"

using namespace mlir;
using namespace mlir::flash;

static Value allocateZeros(Emitter &emit, size_t size) {
  const Value bytes = arith::ConstantIntOp::create(emit, size, 64);
  const Value memory = LLVM::AllocaOp::create(emit, emit.getType<LLVM::LLVMPointerType>(),
                                              emit.getI8Type(), bytes, alignof(int64_t));
  LLVM::MemsetOp::create(emit, memory, emit.zero(emit.getI8Type()), bytes, /*isVolatile=*/false);
  return memory;
}

static int64_t getElementSize(Value buffer) {
  const Type element = cast<MemRefType>(buffer.getType()).getElementType();
  return element.isIndex()
             ? sizeof(int64_t)
             : llvm::PowerOf2Ceil(llvm::divideCeil(element.getIntOrFloatBitWidth(), 8));
}

static Value emitArray(Emitter &emit, ArrayRef<OpFoldResult> numbers) {
  const Value array = allocateZeros(emit, sizeof(int64_t) * numbers.size());
  for (auto [place, number] : llvm::enumerate(numbers))
    storeField(emit, array, sizeof(int64_t) * place,
               emit.convert(emit.index(number), emit.getI64Type()));
  return array;
}

/// Pointers to a buffer's first element and to its strides.
static std::pair<Value, Value> locate(Emitter &emit, Value buffer) {
  auto metadata = memref::ExtractStridedMetadataOp::create(emit, buffer);
  const Value skipped =
      emit.mul(emit.index(metadata.getConstifiedMixedOffset()), emit.index(getElementSize(buffer)));
  const Value first =
      emit.add(memref::ExtractAlignedPointerAsIndexOp::create(emit, buffer), skipped);
  return {LLVM::IntToPtrOp::create(emit, emit.getType<LLVM::LLVMPointerType>(),
                                   emit.convert(first, emit.getI64Type())),
          emitArray(emit, metadata.getConstifiedMixedStrides())};
}

static Value describeCaptures(Emitter &emit, const AttentionCall &call) {
  const Value array = allocateZeros(emit, sizeof(flashrt_capture) * call.operands.captures.size());
#define SET(field, value)                                                                          \
  storeField(emit, array, number * sizeof(flashrt_capture) + offsetof(flashrt_capture, field),     \
             value)
  for (auto [number, capture] : llvm::enumerate(call.operands.captures)) {
    const SmallVector<OpFoldResult> sizes = memref::getMixedSizes(emit, emit.getLoc(), capture);
    const auto [data, strides] = locate(emit, capture);
    SET(data, data);
    SET(element_size, arith::ConstantIntOp::create(emit, getElementSize(capture), 32));
    SET(rank, arith::ConstantIntOp::create(emit, std::ssize(sizes), 32));
    SET(sizes, emitArray(emit, sizes));
    SET(strides, strides);
  }
  if (!call.gradients)
    return array;
  for (auto [number, sums] :
       llvm::zip_equal(call.gradients->differentiatedCaptures, call.gradients->captureSums)) {
    const auto [data, strides] = locate(emit, sums);
    SET(gradient, data);
    SET(gradient_strides, strides);
  }
#undef SET
  return array;
}

FailureOr<Value> flash::bindFunctions(Emitter &emit, FunctionCompiler &compiler, Operation *op,
                                      flashrt_device device) {
  const AttentionCall call(op);
  const Value functions = allocateZeros(emit, sizeof(flashrt_functions));
  if (failed(compiler.emitCode(emit, call, device, functions)))
    return failure();
  storeField(emit, functions, offsetof(flashrt_functions, captures), describeCaptures(emit, call));
  storeField(emit, functions, offsetof(flashrt_functions, capture_count),
             arith::ConstantIntOp::create(emit, std::ssize(call.operands.captures), 64));
  return functions;
}
