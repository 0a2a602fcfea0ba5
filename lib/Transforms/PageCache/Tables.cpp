// For starts [0, 3, 4] and lengths [3, 9], the pasts are [0, 8] and the positions [0, 1, 2, 8].
#include "Step.h"

namespace mlir::flash::paging {

Tables::Tables(Emitter &emit, Value starts, Value table, Value lengths, ValueRange perToken,
               std::optional<int64_t> limit, int64_t pageSize)
    : starts(starts), lengths(lengths), emit(emit), table(table),
      sequenceCount(emit.dim(lengths, 0)), pageSize(pageSize) {
  const auto require = [&](Value condition, const Twine &otherwise) {
    cf::AssertOp::create(emit, condition, otherwise.str());
  };
  const Value zero = emit.index(0), one = emit.index(1);
  require(emit.equal(emit.dim(starts, 0), emit.add(sequenceCount, one)),
          "starts must have one entry more than lengths");
  require(emit.equal(emit.dim(table, 0), sequenceCount),
          "the page table must have a row for each of the lengths");
  tokenCount = emit.loadIndex(starts, sequenceCount);
  require(emit.equal(emit.loadIndex(starts, zero), zero), "starts must begin at 0");
  for (Value argument : perToken)
    require(emit.equal(emit.dim(argument, 0), tokenCount),
            "starts must end at the number of tokens");

  const auto countOf = [&](Value b) {
    return emit.sub(emit.loadIndex(starts, emit.add(b, one)), emit.loadIndex(starts, b));
  };
  longest = emit.fold(sequenceCount, zero, [&](Value b, ValueRange most) {
    const Value count = countOf(b), length = emit.loadIndex(lengths, b);
    require(emit.atMost(zero, count), "starts must not decrease");
    require(emit.atMost(count, length), "lengths must count the new tokens too");
    if (limit)
      require(emit.atMost(length, emit.index(*limit)),
              "the model was exported for at most " + Twine(*limit) + " tokens");
    return Emitter::Carried{emit.max(most[0], count)};
  })[0];

  pasts = emit.generic({Access::identity(lengths)},
                       Access::identity(emit.empty({sequenceCount}, emit.getIndexType())),
                       [&](ValueRange length) {
                         return emit.sub(emit.toIndex(length[0]), countOf(emit.loopIndex(0)));
                       });
  positions = emit.empty({tokenCount}, emit.getIndexType());
  positions = emit.fold(sequenceCount, positions, [&](Value b, ValueRange before) {
    const Value start = emit.loadIndex(starts, b), past = emit.load(pasts, b);
    return emit.fold(countOf(b), before, [&](Value i, ValueRange sofar) {
      return Emitter::Carried{
          tensor::InsertOp::create(emit, emit.add(past, i), sofar[0], emit.add(start, i))};
    });
  })[0];
}

/// A sequence without new tokens has the slot -1, and so reads zeros.
Rows Tables::getLastTokens() {
  const Value zero = emit.index(0), one = emit.index(1);
  const Value slots = emit.generic(
      {}, Access::identity(emit.empty({sequenceCount, emit.getIndexAttr(1)}, emit.getI64Type())),
      [&](ValueRange) {
        const Value b = emit.loopIndex(0), end = emit.loadIndex(starts, emit.add(b, one));
        const Value past = emit.select(emit.less(emit.loadIndex(starts, b), end), end, zero);
        return emit.convert(emit.sub(past, one), emit.getI64Type());
      });
  const Value last = emit.generic(
      {Access::identity(lengths)},
      Access::identity(emit.empty({sequenceCount}, emit.getIndexType())),
      [&](ValueRange length) { return emit.max(emit.sub(emit.toIndex(length[0]), one), zero); });
  return {sequenceCount, last, slots};
}

/// Kernels check every entry up to a sequence's length, and load whole tiles. The sequence's oldest
/// visible page stands in, so that nothing of another sequence is ever read, not even a NaN.
Value Tables::getTable(std::optional<int64_t> window) {
  if (!window)
    return table;
  Value &held = windowTables[*window];
  if (held)
    return held;
  const Value width = emit.dim(table, 1), last = emit.sub(width, emit.index(1));
  return held =
             emit.generic({{pasts, {0}}},
                          Access::identity(emit.empty({sequenceCount, width}, emit.getI32Type())),
                          [&](ValueRange past) {
                            const Value oldest = emit.div(emit.sub(past[0], emit.index(*window)),
                                                          emit.index(pageSize));
                            const Value entry = emit.min(emit.max(emit.loopIndex(1), oldest), last);
                            return emit.load(table, {emit.loopIndex(0), entry});
                          });
}

} // namespace mlir::flash::paging
