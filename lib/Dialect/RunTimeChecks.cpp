#include "flash/Dialect/RunTimeChecks.h"

using namespace mlir;
using namespace mlir::flash;

void flash::emitSizeChecks(Emitter &emit, Operation *op) {
  const AttentionShape shape(op);
  auto sizeOf = [&](Extent extent) {
    return emit.index(shape.createSize(emit, op->getLoc(), extent));
  };
  for (const View &view : shape.getViews()) {
    for (const View::Axis &axis : view.axes) {
      if (view.broadcasts(axis))
        continue;
      const auto [source, sourceAxis] = shape.getSource(axis.extent);
      const bool isDynamic = view.getType().isDynamicDim(axis.dim);
      const bool isVerified = !isDynamic && ShapedType::isStatic(shape.getStaticSize(axis.extent));
      const bool isInferred = isDynamic && view.value.getDefiningOp() == op;
      if (isVerified || isInferred)
        continue;
      if (sourceAxis == &axis && axis.surplus == 0)
        continue;
      const Value size = emit.sub(emit.dim(view.value, axis.dim), emit.index(axis.surplus));
      if (sourceAxis == &axis)
        emit.require(emit.atMost(emit.index(0), size), view.name + " is empty");
      else if (source)
        emit.require(emit.equal(size, sizeOf(axis.extent)), getName(axis.extent) +
                                                                " differs between " + source->name +
                                                                " and " + view.name);
      else if (!view.mayBroadcast)
        emit.require(emit.equal(size, sizeOf(axis.extent)),
                     view.name + " differs from the bound on the " + getName(axis.extent));
      else
        emit.require(emit.atMost(sizeOf(axis.extent), size),
                     view.name + " is shorter than the bound on the " + getName(axis.extent));
    }
  }

  const AttentionCall call(op);
  if (call.gradients)
    for (auto [number, sums] :
         llvm::zip_equal(call.gradients->differentiatedCaptures, call.gradients->captureSums))
      for (int64_t dim : llvm::seq(cast<ShapedType>(sums.getType()).getRank()))
        emit.require(emit.equal(emit.dim(sums, dim), emit.dim(call.operands.captures[number], dim)),
                     "a capture and its gradient differ in size");

  if (Value first = call.operands.firstHead)
    emit.require(emit.within(first, emit.index(int64_t{1} << 31)), "first_head is out of range");

  if (ShapedType::isStaticShape(
          {shape.getStaticSize(Extent::QueryHeads), shape.getStaticSize(Extent::KeyHeads)}))
    return;
  const Value keyHeads = sizeOf(Extent::KeyHeads);
  emit.require(emit.less(emit.index(0), keyHeads), "there is no key head");
  emit.require(emit.equal(emit.rem(sizeOf(Extent::QueryHeads), keyHeads), emit.index(0)),
               "query heads are not a multiple of key heads");
}

void flash::emitAppendSizeChecks(Emitter &emit, CacheAppendOp op) {
  const Layout from = op.getTokenLayout(), to = op.getCacheLayout();
  const Value tokens = op.getTokens(), cache = op.getCache();
  const auto match = [&](Value array, int64_t dim, int64_t ofCache, const Twine &otherwise) {
    emit.require(emit.equal(emit.dim(array, dim), emit.dim(cache, ofCache)), otherwise);
  };
  match(tokens, from.head, to.head, "tokens and cache differ in head count");
  match(tokens, from.width, to.width, "tokens and cache differ in width");
  if (const Value scale = op.getScale();
      scale && cast<ShapedType>(scale.getType()).getDimSize(0) != 1)
    match(scale, 0, to.head, "scale and cache differ in head count");
  if (const Value scales = op.getScales())
    for (auto [dim, ofCache] : llvm::enumerate(std::array{to.batch, to.head, to.sequence}))
      match(scales, dim, ofCache, "scales and cache differ in pages, heads or slots");

  const Value sequences = op.getStarts() ? emit.sub(emit.dim(op.getStarts(), 0), emit.index(1))
                                         : emit.dim(tokens, from.batch);
  for (Value other : {sequences, emit.dim(op.getPageTable(), 0)})
    emit.require(emit.equal(emit.dim(op.getLengths(), 0), other),
                 "tokens, page_table and lengths differ in batch size");
}

Value flash::emitCount(Emitter &emit, Value starts, Value b) {
  const Value end = emit.loadIndex(starts, emit.add(b, emit.index(1)));
  return emit.sub(end, emit.loadIndex(starts, b));
}

Value flash::emitCheckedCount(Emitter &emit, Value starts, Value b, Value tokens, StringRef name) {
  const Value first = emit.loadIndex(starts, b);
  const Value end = emit.loadIndex(starts, emit.add(b, emit.index(1)));
  emit.require(emit.atMost(first, end), name + " decreases");
  emit.require(emit.all({emit.atMost(emit.index(0), first), emit.atMost(end, tokens)}),
               name + " reaches outside the tokens");
  return emit.sub(end, first);
}

void flash::emitTableChecks(Emitter &emit, Operation *op) {
  const AttentionOperands operands = AttentionCall(op).operands;
  if (!operands.queryStarts && !operands.keyStarts && !operands.pageTable)
    return;
  const AttentionShape shape(op);
  auto sizeOf = [&](Extent extent) {
    return emit.index(shape.createSize(emit, op->getLoc(), extent));
  };
  for (Value bound : {operands.maxQueryLength, operands.maxKeyLength})
    if (bound)
      emit.require(emit.atMost(emit.index(0), bound), "a bound on the lengths is negative");

  emit.forEachSequence(sizeOf(Extent::Batch), [&](Value b) {
    auto checkStarts = [&](StringRef name, Value starts, Extent tokens, Value bound) {
      if (starts)
        emit.require(emit.atMost(emitCheckedCount(emit, starts, b, sizeOf(tokens), name), bound),
                     name + " holds a sequence that is longer than its bound");
    };
    checkStarts("query_starts", operands.queryStarts, Extent::QueryTokens, operands.maxQueryLength);
    checkStarts("key_starts", operands.keyStarts, Extent::KeyTokens, operands.maxKeyLength);
    if (!operands.pageTable)
      return;
    const Value length = emit.loadIndex(operands.keyLengths, b);
    emit.require(emit.within(length, emit.add(sizeOf(Extent::Keys), emit.index(1))),
                 "key_lengths holds a length that does not fit the page table");
    emit.forEach(length, [&](Value j) {
      const Value entry = emit.div(j, sizeOf(Extent::PageSize));
      const Value page = emit.loadIndex(operands.pageTable, {b, entry});
      emit.require(emit.within(page, sizeOf(Extent::Pages)),
                   "page_table names a page outside the pool");
    });
  });
}

Value flash::emitCheckedPlace(Emitter &emit, UnpadOp op, Value token, int64_t dim) {
  const bool isBatch = dim == op.getAxes()[0];
  const Value place = emit.loadIndex(op.getTokens(), {token, emit.index(isBatch ? 0 : 1)});
  emit.require(emit.within(place, emit.dim(op.getPadded(), dim)),
               isBatch ? "tokens names a sequence outside the batch"
                       : "tokens names a position outside the sequence");
  return place;
}

void flash::emitSlotCheck(Emitter &emit, PadOp op, Value slot) {
  emit.require(emit.less(slot, emit.dim(op.getPacked(), 0)),
               "slots names a token beyond the packed ones");
}
