// The loops are scalar. They are ordered, merged and flagged so that LLVM vectorises the innermost,
// which it does as well for dynamic sizes as for static ones.
#include "LoopNest.h"

#include "Effects.h"
#include "SupportCalls.h"

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/Support/CheckedArithmetic.h"

namespace mlir::flash::runner {

static Value valueOf(ImplicitLocOpBuilder &builder, OpFoldResult number) {
  return getValueOrCreateConstantIndexOp(builder, builder.getLoc(), number);
}

static Value offsetPointer(ImplicitLocOpBuilder &builder, Value pointer, Type element,
                           OpFoldResult offset) {
  if (isZeroInteger(offset))
    return pointer;
  const Value wide =
      arith::IndexCastOp::create(builder, builder.getI64Type(), valueOf(builder, offset));
  return LLVM::GEPOp::create(builder, pointer.getType(), storageType(element), pointer, wide);
}

/// base + count * step
static OpFoldResult multiplyAdd(ImplicitLocOpBuilder &builder, OpFoldResult base,
                                OpFoldResult count, OpFoldResult step) {
  const OpFoldResult term = multiply(builder, count, step);
  if (isZeroInteger(base) || isZeroInteger(term))
    return isZeroInteger(base) ? term : base;
  return getAsOpFoldResult(
      builder.createOrFold<arith::AddIOp>(valueOf(builder, base), valueOf(builder, term)));
}

OpFoldResult multiply(ImplicitLocOpBuilder &builder, OpFoldResult left, OpFoldResult right) {
  const auto a = getConstantIntValue(left);
  const auto b = getConstantIntValue(right);
  // Only a tensor that no memory could hold overflows, and the guards stop its graph.
  if ((a && b) || a == 0 || b == 0)
    return builder.getIndexAttr(llvm::checkedMul(a.value_or(0), b.value_or(0)).value_or(INT64_MAX));
  if (a == 1 || b == 1)
    return a == 1 ? right : left;
  return arith::MulIOp::create(builder, valueOf(builder, left), valueOf(builder, right),
                               arith::IntegerOverflowFlags::nsw)
      .getResult();
}

SmallVector<OpFoldResult> loopSizes(ImplicitLocOpBuilder &builder, linalg::LinalgOp op) {
  SmallVector<OpFoldResult> sizes(op.getNumLoops());
  for (const bool dynamic : {false, true})
    for (OpOperand &operand : op->getOpOperands())
      for (auto [axis, index] : llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults()))
        if (auto loop = dyn_cast<AffineDimExpr>(index);
            loop && !sizes[loop.getPosition()] &&
            ShapedType::isDynamic(op.getShape(&operand)[axis]) == dynamic)
          sizes[loop.getPosition()] =
              memref::getMixedSize(builder, builder.getLoc(), operand.get(), axis);
  return sizes;
}

Type storageType(Type element) {
  // LLVM does not vectorise loads of i1, which take a byte each anyway.
  if (element.isInteger(1))
    return IntegerType::get(element.getContext(), 8);
  if (LLVM::isCompatibleType(element))
    return element;
  return LLVMTypeConverter(element.getContext()).convertType(element);
}

Walk Walk::of(ImplicitLocOpBuilder &builder, Value buffer, AffineMap map) {
  auto layout = memref::ExtractStridedMetadataOp::create(builder, buffer);
  const SmallVector<OpFoldResult> axisStrides = layout.getConstifiedMixedStrides();

  // A linear map is known from its values at the origin and one step along each loop.
  SmallVector<int64_t> point(map.getNumDims());
  const SmallVector<int64_t, 4> origin = map.compose(point);
  OpFoldResult offset = layout.getConstifiedMixedOffset();
  for (auto [index, stride] : llvm::zip_equal(origin, axisStrides))
    offset = multiplyAdd(builder, offset, builder.getIndexAttr(index), stride);

  Walk walk;
  walk.element = getElementTypeOrSelf(buffer);
  for (int64_t &step : point) {
    step = 1;
    OpFoldResult &sum = walk.strides.emplace_back(builder.getIndexAttr(0));
    for (auto [from, to, stride] : llvm::zip_equal(origin, map.compose(point), axisStrides))
      sum = multiplyAdd(builder, sum, builder.getIndexAttr(to - from), stride);
    step = 0;
  }

  Value address = memref::ExtractAlignedPointerAsIndexOp::create(builder, buffer);
  address = arith::IndexCastOp::create(builder, builder.getI64Type(), address);
  const Value start =
      LLVM::IntToPtrOp::create(builder, builder.getType<LLVM::LLVMPointerType>(), address);
  walk.pointer = offsetPointer(builder, start, walk.element, offset);
  return walk;
}

/// The loops whose steps write different elements, in the order of the first result's axes.
static SmallVector<unsigned> independentLoops(linalg::LinalgOp op) {
  const auto writes = [](Operation &step) { return mayHaveEffect<MemoryEffects::Write>(&step); };
  if (op.getNumDpsInits() == 0 || llvm::any_of(*op.getBlock(), writes))
    return {};
  const SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  const auto results = ArrayRef(maps).take_back(op.getNumDpsInits());
  SmallVector<unsigned> loops;
  for (AffineExpr index : results[0].getResults()) {
    auto loop = dyn_cast<AffineDimExpr>(index);
    const auto hasIndex = [&](AffineMap map) { return map.getResultPosition(index).has_value(); };
    if (loop && op.getIteratorTypesArray()[loop.getPosition()] == utils::IteratorType::parallel &&
        llvm::all_of(results, hasIndex) && !llvm::is_contained(loops, loop.getPosition()))
      loops.push_back(loop.getPosition());
  }
  return loops;
}

LoopNest::LoopNest(ImplicitLocOpBuilder &builder, linalg::LinalgOp op) : op(op) {
  const SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (auto [number, operand] : llvm::enumerate(op->getOperands())) {
    Walk walk;
    // Kernels promise that their pointers do not alias, so an op that works in place gets only one.
    for (size_t earlier = 0; earlier < number; ++earlier)
      if (op->getOperand(earlier) == operand && maps[earlier] == maps[number])
        walk = walks[earlier];
    if (!walk.pointer && isa<MemRefType>(operand.getType()))
      walk = Walk::of(builder, operand, maps[number]);
    walks.push_back(walk);
  }

  const SmallVector<OpFoldResult> sizes = loopSizes(builder, op);
  const SmallVector<unsigned> independent = independentLoops(op);
  for (const unsigned position : independent)
    append(builder, outer, {position, sizes[position]});
  for (unsigned position = 0; position < sizes.size(); ++position)
    if (!llvm::is_contained(independent, position))
      append(builder, serial, {position, sizes[position]});

  // A reduction is innermost if it reads memory in order; otherwise neighbouring sums share lanes.
  const bool reducesInOrder = !serial.empty() && llvm::any_of(walks, [&](const Walk &walk) {
    return walk.pointer && isOneInteger(walk.strides[serial.back().position]);
  });
  if (!outer.empty() && !reducesInOrder)
    lanes = outer.pop_back_val();

  count = builder.getIndexAttr(1);
  for (const Loop &loop : outer)
    count = multiply(builder, count, loop.size);
  work = lanes ? multiply(builder, count, lanes->size) : count;
  if (outer.empty())
    count = work;
  for (const Loop &loop : serial)
    work = multiply(builder, work, loop.size);
}

/// Adds `loop` to `loops`, as part of the last one if it continues that in every operand.
void LoopNest::append(ImplicitLocOpBuilder &builder, SmallVectorImpl<Loop> &loops,
                      Loop loop) const {
  const auto size = getConstantIntValue(loop.size);
  if (size == 1)
    return;
  const auto continues = [&](const Walk &walk) {
    if (!walk.pointer)
      return true;
    const auto stride = getConstantIntValue(walk.strides[loop.position]);
    return stride && getConstantIntValue(walk.strides[loops.back().position]) == *size * *stride;
  };
  if (size && !loops.empty() && !op.hasIndexSemantics() && llvm::all_of(walks, continues))
    loop.size = multiply(builder, loops.pop_back_val().size, loop.size);
  loops.push_back(loop);
}

void LoopNest::advance(ImplicitLocOpBuilder &builder, Cursor &cursor, Loop loop,
                       Value index) const {
  cursor.indices[loop.position] = index;
  for (auto [pointer, walk] : llvm::zip_equal(cursor.pointers, walks))
    if (pointer)
      pointer = offsetPointer(builder, pointer, walk.element,
                              multiply(builder, index, walk.strides[loop.position]));
}

void LoopNest::emit(ImplicitLocOpBuilder &builder, Value begin, Value end) const {
  const OpBuilder::InsertionGuard restore(builder);
  const Value zero = arith::ConstantIndexOp::create(builder, 0);
  const Value one = arith::ConstantIndexOp::create(builder, 1);
  const auto enterLoop = [&](Value from, Value to) {
    auto loop = scf::ForOp::create(builder, from, to, one);
    builder.setInsertionPointToStart(loop.getBody());
    return loop.getInductionVar();
  };

  Cursor cursor{llvm::map_to_vector(walks, [](const Walk &walk) { return walk.pointer; }),
                SmallVector<Value>(op.getNumLoops(), zero)};
  if (!outer.empty()) {
    Value rest = enterLoop(begin, end);
    for (const Loop &loop : llvm::reverse(llvm::drop_begin(outer))) {
      const Value size = valueOf(builder, loop.size);
      advance(builder, cursor, loop, arith::RemUIOp::create(builder, rest, size));
      rest = arith::DivUIOp::create(builder, rest, size);
    }
    advance(builder, cursor, outer.front(), rest);
  }
  for (const Loop &loop : serial)
    advance(builder, cursor, loop, enterLoop(zero, valueOf(builder, loop.size)));
  if (lanes)
    advance(builder, cursor, *lanes,
            outer.empty() ? enterLoop(begin, end) : enterLoop(zero, valueOf(builder, lanes->size)));
  emitBody(builder, cursor);
}

void LoopNest::emitBody(ImplicitLocOpBuilder &builder, const Cursor &cursor) const {
  const Location loc = builder.getLoc();
  IRMapping values;
  for (BlockArgument argument : op.getBlock()->getArguments()) {
    const Type type = argument.getType();
    Value element = op->getOperand(argument.getArgNumber());
    if (const Value pointer = cursor.pointers[argument.getArgNumber()];
        pointer && !argument.use_empty()) {
      element = LLVM::LoadOp::create(builder, storageType(type), pointer);
      element = type.isInteger(1) ? arith::TruncIOp::create(builder, type, element)
                                  : reinterpret(builder, loc, element, type);
    }
    values.map(argument, element);
  }

  const auto accumulators = op.getRegionOutputArgs();
  for (Operation &step : op.getBlock()->without_terminator()) {
    Operation *copy = builder.clone(step, values);
    // A reduction states no order, and a sum vectorises only if it may be regrouped.
    if (auto sum = dyn_cast<arith::AddFOp>(copy);
        sum && op.getNumReductionLoops() > 0 && llvm::any_of(accumulators, [&](Value total) {
          return llvm::is_contained(step.getOperands(), total);
        }))
      sum.setFastmath(sum.getFastmath() | arith::FastMathFlags::reassoc);
  }

  for (auto [result, pointer] :
       llvm::zip_equal(op.getBlock()->getTerminator()->getOperands(),
                       ArrayRef(cursor.pointers).take_back(op.getNumDpsInits()))) {
    Value element = values.lookupOrDefault(result);
    const Type type = storageType(element.getType());
    element = element.getType().isInteger(1) ? arith::ExtUIOp::create(builder, type, element)
                                             : reinterpret(builder, loc, element, type);
    LLVM::StoreOp::create(builder, element, pointer);
  }
  builder.getInsertionBlock()->walk([&](linalg::IndexOp index) {
    index.replaceAllUsesWith(cursor.indices[index.getDim()]);
    index.erase();
  });
}

} // namespace mlir::flash::runner
