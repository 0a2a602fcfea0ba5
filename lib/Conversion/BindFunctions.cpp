#include "BindFunctions.h"

#include "FunctionFrame.h"
#include "flashrt/functions.h"

using namespace mlir;
using namespace mlir::flash;

static Value allocateZeros(Emitter &emit, size_t size) {
  const Value bytes = arith::ConstantIntOp::create(emit, size, 64);
  const Value memory = LLVM::AllocaOp::create(emit, emit.getType<LLVM::LLVMPointerType>(),
                                              emit.getI8Type(), bytes, alignof(int64_t));
  LLVM::MemsetOp::create(emit, memory, emit.zero(emit.getI8Type()), bytes, /*isVolatile=*/false);
  return memory;
}

BoundFunctions::BoundFunctions(Emitter &emit, FunctionCompiler &compiler, Operation *op)
    : emit(emit), call(op),
      context(allocateZeros(emit, sizeof(int64_t) * ContextLayout(call.operands.captures).words)),
      functions(allocateZeros(emit, sizeof(flashrt_functions))) {
  describeCaptures();
  const auto store = [&](size_t offset, Value value) {
    LLVM::StoreOp::create(emit, value,
                          emitAddress(emit, functions, emit.getI8Type(), emit.index(offset)));
  };
  const auto address = [&](LLVM::LLVMFuncOp function) -> Value {
    return LLVM::AddressOfOp::create(emit, function);
  };
  const auto flag = [&](bool truth) -> Value {
    return arith::ConstantIntOp::create(emit, truth, 32);
  };
#define SET(field, value) store(offsetof(flashrt_functions, field), value)
  SET(struct_size, arith::ConstantIntOp::create(emit, sizeof(flashrt_functions), 64));
  SET(context, context);
  const auto [score, visible] = call.options.functions;
  if (score)
    SET(score, address(compiler.compileScore(call)));
  if (score && call.gradients) {
    allocateSums();
    SET(score_gradient, address(compiler.compileScoreGradient(call)));
    SET(orders_gradients, flag(!partialSums.empty()));
  }
  if (visible) {
    const FunctionArgs used = Dependences(call.options.functions.getBlock())[visible];
    SET(visible, address(compiler.compileVisible(call)));
    SET(classify, address(compiler.compileClassify(call)));
    SET(visible_ignores_sequence, flag(!used.contains(FunctionArg::Batch)));
    SET(visible_ignores_head, flag(!used.contains(FunctionArg::Head)));
  }
#undef SET
}

void BoundFunctions::storeWord(int word, Value value) {
  const Type i64 = emit.getI64Type();
  LLVM::StoreOp::create(emit, emit.convert(value, i64),
                        emitAddress(emit, context, i64, emit.index(word)));
}

/// A function that strays is sent to element 0, which an empty buffer lacks. So that gets a word of
/// the context in its place, and the stray is reported all the same.
Value BoundFunctions::addressOf(Value buffer) {
  const auto type = cast<MemRefType>(buffer.getType());
  auto metadata = memref::ExtractStridedMetadataOp::create(emit, buffer);
  const int64_t bytes = type.getElementType().isIndex()
                            ? sizeof(int64_t)
                            : llvm::divideCeil(type.getElementTypeBitWidth(), 8);
  const Value offset = emit.mul(emit.index(metadata.getConstifiedMixedOffset()), emit.index(bytes));
  const Value first =
      emit.add(memref::ExtractAlignedPointerAsIndexOp::create(emit, buffer), offset);
  const auto hasElements = llvm::map_to_vector(llvm::seq(type.getRank()), [&](int64_t dim) {
    return emit.less(emit.index(0), emit.dim(buffer, dim));
  });
  const Type i64 = emit.getI64Type();
  const Value spare = LLVM::PtrToIntOp::create(
      emit, i64, emitAddress(emit, context, i64, emit.index(ContextLayout::Spare)));
  return emit.select(emit.all(hasElements), first, emit.toIndex(spare));
}

void BoundFunctions::describeCaptures() {
  const ContextLayout layout(call.operands.captures);
  for (auto [number, capture] : llvm::enumerate(call.operands.captures)) {
    storeWord(layout.starts[number] + ContextLayout::Address, addressOf(capture));
    const int64_t rank = cast<MemRefType>(capture.getType()).getRank();
    const SmallVector<OpFoldResult> strides =
        memref::ExtractStridedMetadataOp::create(emit, capture).getConstifiedMixedStrides();
    for (int dim : llvm::seq(rank)) {
      storeWord(layout.sizeOf(number, dim), emit.dim(capture, dim));
      storeWord(layout.strideOf(number, dim), emit.index(strides[dim]));
    }
  }
}

void BoundFunctions::allocateSums() {
  const auto size = [&](Extent extent) {
    return emit.index(call.shape.createSize(emit, emit.getLoc(), extent));
  };
  const Value keyHeads = size(Extent::KeyHeads);
  storeWord(ContextLayout::KeyHeads, keyHeads);
  storeWord(ContextLayout::GroupSize, emit.div(size(Extent::QueryHeads), keyHeads));
  const ContextLayout layout(call.operands.captures);
  for (auto [number, sums] :
       llvm::zip_equal(call.gradients->differentiatedCaptures, call.gradients->captureSums)) {
    const SumCopies copies(call.options.functions.score, number);
    const Value count = emit.mul(copies.perSequence ? size(Extent::Batch) : emit.index(1),
                                 copies.perKeyHead ? keyHeads : emit.index(1));
    SmallVector<OpFoldResult> sizes = memref::getMixedSizes(emit, emit.getLoc(), sums);
    sizes.insert(sizes.begin(), getAsOpFoldResult(count));
    const Value partial = memref::AllocOp::create(emit, sizes, emit.getF32Type());
    linalg::FillOp::create(emit, emit.f32(0), partial);
    storeWord(layout.starts[number] + ContextLayout::Sums, addressOf(partial));
    partialSums.push_back(partial);
  }
}

void BoundFunctions::finish() {
  for (auto [place, partial] : llvm::enumerate(partialSums)) {
    linalg::ReduceOp::create(emit, partial, call.gradients->captureSums[place],
                             ArrayRef<int64_t>{0}, [&](OpBuilder &, Location, ValueRange in) {
                               linalg::YieldOp::create(emit, emit.add(in[0], in[1]));
                             });
    memref::DeallocOp::create(emit, partial);
  }
  const Type i64 = emit.getI64Type();
  const Value fault = LLVM::LoadOp::create(
      emit, i64, emitAddress(emit, context, i64, emit.index(ContextLayout::Fault)));
  emit.require(emit.equal(fault, emit.zero(i64)),
               "a function reads outside a capture, or divides an integer by zero");
}
