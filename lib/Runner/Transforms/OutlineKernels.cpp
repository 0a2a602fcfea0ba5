#include "Bodies.h"
#include "Effects.h"
#include "Kernels.h"
#include "LoopNest.h"
#include "Passes.h"
#include "ShortSums.h"
#include "SupportCalls.h"

#include "flash/Runner/flashhost.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::flash::runner {

#define GEN_PASS_DEF_OUTLINEKERNELS
#include "Passes.h.inc"

namespace {

/// The zero fill or broadcast that last wrote the product's destination, if the product can do that
/// work itself, tile by tile.
linalg::LinalgOp findStart(linalg::LinalgOp product) {
  Operation *previous = product->getPrevNode();
  // Absorbing the start delays it, so nothing between the two may read or write memory.
  while (previous &&
         !mayHaveEffect<MemoryEffects::Read, MemoryEffects::Write, MemoryEffects::Free>(previous))
    previous = previous->getPrevNode();

  auto start = dyn_cast_or_null<linalg::LinalgOp>(previous);
  const Value result = product.getDpsInits()[0];
  if (!start || !isCopy(start) || start.getDpsInits()[0] != result ||
      llvm::count(product->getOperands(), result) != 1)
    return {};
  const bool readsBuffer = isa<MemRefType>(start->getOperand(0).getType()) &&
                           start->getOperand(0) != result &&
                           isLinear(start.getIndexingMapsArray()[0]);
  return isZeroFill(start) || readsBuffer ? start : linalg::LinalgOp();
}

int64_t typeCode(Type element) {
  return TypeSwitch<Type, int64_t>(element)
      .Case([](Float32Type) { return FLASH_HOST_F32; })
      .Case([](Float16Type) { return FLASH_HOST_F16; })
      .Case([](BFloat16Type) { return FLASH_HOST_BF16; })
      .DefaultUnreachable("no product has this type");
}

/// Stores `words`, each a pointer or an index, in an array on the stack.
Value storeWords(ImplicitLocOpBuilder &builder, ArrayRef<OpFoldResult> words) {
  const Type i64 = builder.getI64Type();
  const Type pointer = builder.getType<LLVM::LLVMPointerType>();
  const Value size = arith::ConstantIntOp::create(builder, i64, words.size());
  const Value array = LLVM::AllocaOp::create(builder, pointer, i64, size);
  for (auto [position, word] : llvm::enumerate(words)) {
    Value value = getValueOrCreateConstantIntOp(builder, builder.getLoc(), word);
    if (value.getType().isIndex())
      value = arith::IndexCastOp::create(builder, i64, value);
    LLVM::StoreOp::create(
        builder, value,
        LLVM::GEPOp::create(builder, pointer, i64, array,
                            ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(position)}));
  }
  return array;
}

void callProduct(ImplicitLocOpBuilder &builder, Kernels &kernels, linalg::LinalgOp op,
                 linalg::LinalgOp start) {
  const SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  const OpFoldResult zero = builder.getIndexAttr(0);
  std::array<Walk, FLASH_HOST_ROLES> walks;
  walks[FLASH_HOST_LEFT] = Walk::of(builder, op->getOperand(0), maps[0]);
  walks[FLASH_HOST_RIGHT] = Walk::of(builder, op->getOperand(1), maps[1]);
  walks[FLASH_HOST_RESULT] = walks[FLASH_HOST_START] =
      Walk::of(builder, op->getOperand(2), maps[2]);
  if (start && isZeroFill(start)) {
    walks[FLASH_HOST_START].pointer = nullptr;
  } else if (start) {
    const SmallVector<AffineMap> copyMaps = start.getIndexingMapsArray();
    const AffineMap map = copyMaps[0].compose(inversePermutation(copyMaps[1])).compose(maps[2]);
    walks[FLASH_HOST_START] = Walk::of(builder, start->getOperand(0), map);
  }

  // Parallel loops go in the result's order, in which they are most likely to merge.
  SmallVector<unsigned> order;
  for (AffineExpr index : maps[2].getResults())
    if (auto loop = dyn_cast<AffineDimExpr>(index))
      order.push_back(loop.getPosition());
  const int64_t parallelLoops = order.size();
  op.getReductionDims(order);

  // The words of flash_host_loop[] and of flash_host_product.
  const SmallVector<OpFoldResult> sizes = loopSizes(builder, op);
  SmallVector<OpFoldResult> loops, product;
  for (const unsigned loop : order) {
    loops.push_back(sizes[loop]);
    for (const Walk &walk : walks)
      loops.push_back(walk.strides[loop]);
  }
  for (const Walk &walk : walks)
    product.push_back(walk.pointer ? walk.pointer : zero);
  for (const Walk &walk : walks)
    product.push_back(builder.getIndexAttr(typeCode(walk.element)));
  product.append({builder.getIndexAttr(parallelLoops), builder.getIndexAttr(order.size())});

  kernels.call(builder, [&] {
    product.push_back(storeWords(builder, loops));
    callSupport(builder, op.getLoc(), op->getParentOfType<ModuleOp>(), "flash_host_multiply",
                storeWords(builder, product));
  });
}

void callLoops(ImplicitLocOpBuilder &builder, Kernels &kernels, linalg::LinalgOp op) {
  const LoopNest nest(builder, op);
  const auto valueOf = [&](OpFoldResult number) {
    return getValueOrCreateConstantIndexOp(builder, op.getLoc(), number);
  };
  const auto work = getConstantIntValue(nest.work);
  if (isOneInteger(nest.count) || (work && *work < FLASH_HOST_PARALLEL_WORK))
    return kernels.call(builder, [&] {
      nest.emit(builder, valueOf(builder.getIndexAttr(0)), valueOf(nest.count));
    });
  kernels.callInParallel(builder, valueOf(nest.count), valueOf(nest.work),
                         [&](Value begin, Value end) { nest.emit(builder, begin, end); });
}

bool hasFixedStrides(linalg::LinalgOp op) {
  return llvm::all_of(op.getIndexingMapsArray(), isLinear) &&
         llvm::all_of(op->getOperandTypes(), [](Type type) {
           auto buffer = dyn_cast<MemRefType>(type);
           return !buffer || buffer.isStrided();
         });
}

bool goesToBlas(linalg::LinalgOp op) { return hasFixedStrides(op) && isProduct(op); }

SmallVector<linalg::LinalgOp> findOpsOnBuffers(ModuleOp module) {
  SmallVector<linalg::LinalgOp> ops;
  module.walk([&](linalg::LinalgOp op) {
    if (op.hasPureBufferSemantics())
      ops.push_back(op);
  });
  return ops;
}

struct OutlineKernelsPass : impl::OutlineKernelsBase<OutlineKernelsPass> {
  void runOnOperation() override {
    for (linalg::LinalgOp op : findOpsOnBuffers(getOperation()))
      if (!goesToBlas(op))
        widenShortSums(op);

    const SmallVector<linalg::LinalgOp> ops = findOpsOnBuffers(getOperation());
    DenseMap<Operation *, linalg::LinalgOp> starts;
    DenseSet<Operation *> absorbed;
    for (linalg::LinalgOp op : ops)
      if (goesToBlas(op))
        absorbed.insert(starts[op] = findStart(op));

    Kernels kernels(getOperation());
    for (linalg::LinalgOp op : ops) {
      ImplicitLocOpBuilder builder(op.getLoc(), op);
      if (absorbed.contains(op))
        continue;
      if (auto product = starts.find(op); product != starts.end()) {
        callProduct(builder, kernels, op, product->second);
        if (product->second)
          product->second->erase();
      } else if (hasFixedStrides(op)) {
        callLoops(builder, kernels, op);
      } else if (IRRewriter rewriter(builder); failed(linalg::linalgOpToLoops(rewriter, op))) {
        op.emitOpError("cannot be turned into loops");
        return signalPassFailure();
      }
      op->erase();
    }
  }
};

} // namespace
} // namespace mlir::flash::runner
