//   for each sequence b, and each i of its n new tokens:
//     j = lengths[b] - n + i
//     cache[table[b, j / P], :, j % P, :] = tokens[b, :, i, :]
#include "flash/Transforms/CacheAppend.h"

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

  void checkSizes();
  void checkTables();
  void checkSlotsDiffer();
  Value writeTensor();
  void writeBuffer();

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

  /// Emits a loop over a token's elements that carries `state`. The body gets an element and its
  /// indices in the cache.
  Emitter::Carried copy(Place source, Place target, ValueRange state,
                        function_ref<Emitter::Carried(Value, ValueRange, ValueRange)> body);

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

void Append::checkSizes() {
  const Value tokens = op.getTokens(), cache = op.getCache();
  for (auto [own, other] : {std::pair(from.head, to.head), std::pair(from.width, to.width)})
    emit.require(emit.equal(emit.dim(tokens, own), emit.dim(cache, other)),
                 "tokens and cache differ in head count or width");
  const Value sequences = op.getStarts() ? emit.sub(emit.dim(op.getStarts(), 0), emit.index(1))
                                         : emit.dim(tokens, from.batch);
  for (Value other : {sequences, emit.dim(op.getPageTable(), 0)})
    emit.require(emit.equal(batch, other), "tokens, page_table and lengths differ in batch size");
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

  Value signatures;
  if (op.getResult()) {
    const Value blank = emit.empty(getAsOpFoldResult(size), emit.getIndexType());
    signatures = emit.fold(batch, blank, [&](Value b, ValueRange outer) {
      return emit.fold(count(b), outer, [&](Value i, ValueRange inner) -> Emitter::Carried {
        const Value slot = slotOf(b, i);
        return {tensor::InsertOp::create(emit, signatureOf(b, i), inner[0], slot)};
      });
    })[0];
  } else {
    signatures = memref::AllocOp::create(emit, getAsOpFoldResult(size), emit.getIndexType());
    emit.forEach(batch, [&](Value b) {
      emit.forEach(count(b), [&](Value i) {
        const Value slot = slotOf(b, i);
        memref::StoreOp::create(emit, signatureOf(b, i), signatures, slot);
      });
    });
  }
  emit.forEachSequence(batch, [&](Value b) {
    emit.forEach(count(b), [&](Value i) {
      const Value found = emit.load(signatures, slotOf(b, i));
      emit.require(emit.equal(found, signatureOf(b, i)),
                   "page_table sends two new tokens to one slot");
    });
  });
  if (!op.getResult())
    memref::DeallocOp::create(emit, signatures);
}

Emitter::Carried Append::copy(Place source, Place target, ValueRange state,
                              function_ref<Emitter::Carried(Value, ValueRange, ValueRange)> body) {
  const Value tokens = op.getTokens();
  return emit.fold(emit.dim(tokens, from.head), state, [&](Value head, ValueRange outer) {
    return emit.fold(emit.dim(tokens, from.width), outer, [&](Value d, ValueRange inner) {
      return body(emit.load(tokens, getIndices(from, source, head, d)),
                  getIndices(to, target, head, d), inner);
    });
  });
}

Value Append::writeTensor() {
  auto insert = [&](Value element, ValueRange indices, ValueRange cache) -> Emitter::Carried {
    return {tensor::InsertOp::create(emit, element, cache[0], indices)};
  };
  return emit.fold(batch, op.getCache(), [&](Value b, ValueRange outer) {
    return emit.fold(count(b), outer, [&](Value i, ValueRange cache) {
      const Place origin = source(b, i);
      return copy(origin, target(b, position(b, i)), cache, insert);
    });
  })[0];
}

void Append::writeBuffer() {
  auto store = [&](Value element, ValueRange indices, ValueRange) -> Emitter::Carried {
    memref::StoreOp::create(emit, element, op.getCache(), indices);
    return {};
  };
  auto enterIf = [&](Value condition) {
    emit.setInsertionPointToStart(scf::IfOp::create(emit, condition).thenBlock());
  };
  const Value zero = emit.index(0), one = emit.index(1);
  auto buildSequence = [&](OpBuilder &, Location, ValueRange indices) {
    const Value b = indices[0];
    const Value n = emit.min(count(b), tokenCount);
    emit.forEach(n, [&](Value i) {
      const OpBuilder::InsertionGuard guard(emit);
      const Place origin = source(b, i);
      const Value j = position(b, i);
      enterIf(emit.all({emit.within(origin.inner, tokenCount), emit.within(j, capacity)}));
      const Place slot = target(b, j);
      enterIf(emit.within(slot.outer, pageCount));
      copy(origin, slot, {}, store);
    });
  };
  scf::ParallelOp::create(emit, zero, batch, one, buildSequence);
}

Value flash::emitCacheAppend(Emitter &emit, CacheAppendOp op, bool checkTables) {
  Append append(emit, op);
  append.checkSizes();
  if (checkTables) {
    append.checkTables();
    append.checkSlotsDiffer();
  }
  if (op.getResult())
    return append.writeTensor();
  append.writeBuffer();
  return nullptr;
}
