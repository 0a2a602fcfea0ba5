//   for each sequence b, and each i of its n new tokens:
//     j = lengths[b] - n + i
//     cache[table[b, j / P], :, j % P, :] = tokens[b, :, i, :], quantised if need be
#include "CacheAppend.h"

#include "flash/Dialect/RunTimeChecks.h"

using namespace mlir;
using namespace mlir::flash;

namespace {

/// Where a token lies: in a sequence or a page, and at a position or a slot.
struct Place {
  Value outer, inner;
};

class Append {
public:
  Append(Emitter &emit, CacheAppendOp op)
      : emit(emit), op(op), from(op.getTokenLayout()), to(op.getCacheLayout()),
        batch(emit.dim(op.getLengths(), 0)), tokenCount(emit.dim(op.getTokens(), from.sequence)),
        pageCount(emit.dim(op.getCache(), to.batch)),
        pageSize(emit.dim(op.getCache(), to.sequence)),
        capacity(emit.mul(emit.dim(op.getPageTable(), 1), pageSize)) {}

  void checkTables();
  void checkSlotsDiffer();
  Emitter::Carried write();

private:
  Value count(Value b) { return op.getStarts() ? emitCount(emit, op.getStarts(), b) : tokenCount; }

  Place source(Value b, Value i) {
    return {b, op.getStarts() ? emit.add(emit.loadIndex(op.getStarts(), b), i) : i};
  }

  Value position(Value b, Value i) {
    const Value length = emit.loadIndex(op.getLengths(), b);
    return emit.add(emit.sub(length, count(b)), i);
  }

  Place target(Value b, Value j) {
    return {emit.loadIndex(op.getPageTable(), {b, emit.div(j, pageSize)}), emit.rem(j, pageSize)};
  }

  /// Writes one head of a token into the pools.
  Emitter::Carried writeRow(Place source, Place target, Value head, ValueRange pools);
  Value quantize(Value element, Value scale);

  Type getStoredType() { return op.getCache().getType().getElementType(); }
  float getLimit() { return isa<IntegerType>(getStoredType()) ? 127 : 448; }

  Emitter &emit;
  CacheAppendOp op;
  Layout from, to;
  Value batch, tokenCount, pageCount, pageSize, capacity;
};

} // namespace

static SmallVector<Value, 4> getIndices(Layout layout, Place place, Value head, Value d) {
  SmallVector<Value, 4> indices(layout.getRank());
  if (!layout.isPacked())
    indices[layout.batch] = place.outer;
  indices[layout.head] = head;
  indices[layout.sequence] = place.inner;
  indices[layout.width] = d;
  return indices;
}

void Append::checkTables() {
  emit.forEachSequence(batch, [&](Value b) {
    const Value n = op.getStarts() ? emitCheckedCount(emit, op.getStarts(), b, tokenCount, "starts")
                                   : tokenCount;
    const Value length = emit.loadIndex(op.getLengths(), b);
    emit.require(emit.atMost(n, length), "lengths must count the new tokens");
    emit.require(emit.atMost(length, capacity),
                 "lengths holds a length that does not fit the page table");
    emit.forEach(n, [&](Value i) {
      emit.require(emit.within(target(b, position(b, i)).outer, pageCount),
                   "page_table names a page outside the pool");
    });
  });
}

/// Each token signs its slot in a register of the pool, and then all read theirs back. No other
/// entry is touched, so the register needs no clearing, and the cost is that of the new tokens.
void Append::checkSlotsDiffer() {
  const Value size = emit.mul(pageCount, pageSize);
  auto slotOf = [&](Value b, Value i) {
    const Place slot = target(b, position(b, i));
    return emit.add(emit.mul(slot.outer, pageSize), slot.inner);
  };
  auto signatureOf = [&](Value b, Value i) { return emit.add(emit.mul(b, tokenCount), i); };

  const Value blank = emit.empty(getAsOpFoldResult(size), emit.getIndexType());
  const Value signatures = emit.fold(batch, blank, [&](Value b, ValueRange outer) {
    return emit.fold(count(b), outer, [&](Value i, ValueRange inner) -> Emitter::Carried {
      const Value slot = slotOf(b, i);
      return {tensor::InsertOp::create(emit, signatureOf(b, i), inner[0], slot)};
    });
  })[0];
  emit.forEachSequence(batch, [&](Value b) {
    emit.forEach(count(b), [&](Value i) {
      const Value found = emit.load(signatures, slotOf(b, i));
      emit.require(emit.equal(found, signatureOf(b, i)),
                   "page_table sends two new tokens to one slot");
    });
  });
}

Value Append::quantize(Value element, Value scale) {
  const Value x = emit.toF32(element), zero = emit.f32(0), isFinite = emit.isFinite(x);
  const Value cut =
      emit.max(emit.min(emit.div(x, scale), emit.f32(getLimit())), emit.f32(-getLimit()));
  const Value divides = emit.all({emit.isFinite(scale), emit.negate(emit.equal(scale, zero))});
  const Value ratio = emit.select(divides, cut, zero);
  if (isa<FloatType>(getStoredType()))
    return emit.convert(emit.select(isFinite, ratio, emit.nan()), getStoredType());
  if (!op.getScales())
    emit.require(isFinite,
                 "a token is not finite, which i8 holds only with a scale for each token");
  return emit.convert(math::RoundEvenOp::create(emit, ratio), getStoredType());
}

Emitter::Carried Append::writeRow(Place source, Place target, Value head, ValueRange pools) {
  const Value width = emit.dim(op.getTokens(), from.width);
  const auto read = [&](Value d) {
    return emit.load(op.getTokens(), getIndices(from, source, head, d));
  };
  Emitter::Carried written(pools);
  Value scale = emit.f32(1);
  if (const Value given = op.getScale()) {
    const bool broadcasts = cast<ShapedType>(given.getType()).getDimSize(0) == 1;
    scale = emit.load(given, broadcasts ? emit.index(0) : head);
  } else if (op.getScales()) {
    const Value greatest = emit.fold(width, emit.f32(0), [&](Value d, ValueRange before) {
      return Emitter::Carried{emit.max(before[0], math::AbsFOp::create(emit, emit.toF32(read(d))))};
    })[0];
    scale = emit.div(greatest, emit.f32(getLimit()));
    written[1] = tensor::InsertOp::create(emit, scale, pools[1],
                                          ValueRange{target.outer, head, target.inner});
  }
  written[0] = emit.fold(width, pools[0], [&](Value d, ValueRange cache) -> Emitter::Carried {
    const Value element = op.quantizes() ? quantize(read(d), scale) : read(d);
    return {tensor::InsertOp::create(emit, element, cache[0], getIndices(to, target, head, d))};
  })[0];
  return written;
}

Emitter::Carried Append::write() {
  const auto initial = llvm::map_to_vector(op.getPools(), std::mem_fn(&OpOperand::get));
  const Value heads = emit.dim(op.getTokens(), from.head);
  return emit.fold(batch, initial, [&](Value b, ValueRange outer) {
    return emit.fold(count(b), outer, [&](Value i, ValueRange inner) {
      const Place origin = source(b, i), slot = target(b, position(b, i));
      return emit.fold(heads, inner, [&](Value head, ValueRange pools) {
        return writeRow(origin, slot, head, pools);
      });
    });
  });
}

Emitter::Carried flash::emitCacheAppend(Emitter &emit, CacheAppendOp op) {
  emitAppendSizeChecks(emit, op);
  Append append(emit, op);
  append.checkTables();
  append.checkSlotsDiffer();
  return append.write();
}
