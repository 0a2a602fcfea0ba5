// The checks of the calls in flashrt/tokens.h.
#include "common/Operands.h"
#include "common/TableReader.h"
#include "common/Tokens.h"
#include "common/Validation.h"

#include <cmath>
#include <tuple>

namespace flashrt {
namespace {

constexpr Dtypes indexDtypes = {FLASHRT_I32, FLASHRT_I64};
constexpr Dtypes cacheDtypes = floatDtypes.with(quantizedDtypes);

template <typename Struct>
Status readStruct(const Struct *given, Struct &known) {
  if (!given)
    return invalid("params is null");
  if (given->struct_size != sizeof known)
    return invalid("struct_size is ", given->struct_size, " but this library's is ", sizeof known);
  known = *given;
  return checkRange("validates", known.validates, 0, 1);
}

struct Array {
  const char *name;
  flashrt_view &view;
  Dtypes dtypes;
  std::array<int64_t, 4> sizes;
  bool isOptional = false, isWritten = false;

  bool hasElements() const {
    return (view.data || !isOptional) && std::ranges::count(sizes, 0) == 0;
  }
  SizedView sized() const { return {view, sizes}; }

  /// Also clears the strides that lead to no element, which may hold anything.
  Status check() const {
    if (view.data || !isOptional)
      FLASHRT_TRY(checkType(name, dtypes, view));
    for (int axis = 0; axis < 4; ++axis)
      view.strides[axis] = hasElements() && sizes[axis] > 1 ? view.strides[axis] : 0;
    return hasElements() ? checkMemory(name, sized()) : Status{};
  }
};

/// The tables come first.
std::array<Array, 7> arraysOf(Append &a) {
  const int64_t sequences = a.starts.data ? 1 : a.batch;
  return {
      {{"starts", a.starts, indexDtypes, {a.batch + 1, 1, 1, 1}, true},
       {"page_table", a.page_table, indexDtypes, {a.batch, a.table_width, 1, 1}},
       {"lengths", a.lengths, indexDtypes, {a.batch, 1, 1, 1}},
       {"tokens", a.tokens, cacheDtypes, {sequences, a.heads, a.token_count, a.width}},
       {"scale", a.scale, {FLASHRT_F32}, {a.heads, 1, 1, 1}, true},
       {"cache", a.cache, cacheDtypes, {a.page_count, a.heads, a.page_size, a.width}, false, true},
       {"scales", a.scales, {FLASHRT_F32}, {a.page_count, a.heads, a.page_size, 1}, true, true}}};
}

Array tableOf(Padding &p) {
  return {"table",
          p.table,
          indexDtypes,
          {p.pads ? p.batch : p.token_count, p.pads ? p.length : 2, 1, 1}};
}

Status checkOverlaps(std::span<const Array> arrays) {
  for (const Array &result : arrays) {
    if (!result.isWritten || !result.hasElements())
      continue;
    if (overlapsItself(result.sized()))
      return invalid(result.name, " overlaps itself");
    for (const Array &other : arrays)
      if (&other != &result && other.hasElements() && overlap(result.sized(), other.sized()))
        return invalid(result.name, " overlaps ", other.name);
  }
  return {};
}

/// One of the two arrays of a Padding, whose first axes have the sizes `outer`.
Status checkTokenArray(const char *name, const Padding &p, const void *data,
                       std::span<int64_t> strides, std::initializer_list<int64_t> outer) {
  double span = 0, count = 1;
  for (size_t axis = 0; axis < outer.size() + p.token_rank; ++axis) {
    const int64_t size =
        axis < outer.size() ? outer.begin()[axis] : p.token_sizes[axis - outer.size()];
    strides[axis] = size > 1 ? strides[axis] : 0;
    span += std::abs(double(strides[axis])) * double(size - 1);
    count *= double(std::max<int64_t>(size, 1));
  }
  if (std::max(span, count) > double(mostElements))
    return invalid(name, " would not fit in memory");
  if (!data && p.tokenSize() > 0 && std::ranges::count(outer, 0) == 0)
    return invalid(name, " is null");
  if (reinterpret_cast<uintptr_t>(data) % p.element_size != 0)
    return invalid(name, " is not aligned to its ", p.element_size, "-byte elements");
  return {};
}

} // namespace

Status makeAppend(const flashrt_append_params *params, Append &append) {
  FLASHRT_TRY(readStruct<flashrt_append_params>(params, append));
  FLASHRT_TRY(checkRange("batch", append.batch, 0));
  FLASHRT_TRY(checkRange("heads", append.heads, 0));
  FLASHRT_TRY(checkRange("width", append.width, 0));
  FLASHRT_TRY(checkRange("token_count", append.token_count, 0));
  FLASHRT_TRY(checkRange("page_count", append.page_count, 0));
  FLASHRT_TRY(checkRange("page_size", append.page_size, 0, INT32_MAX));
  FLASHRT_TRY(checkRange("table_width", append.table_width, 0, INT32_MAX));
  const auto arrays = arraysOf(append);
  for (const Array &array : arrays)
    FLASHRT_TRY(array.check());

  const flashrt_dtype from = append.tokens.dtype, to = append.cache.dtype;
  if (from != to && !(floatDtypes.contains(from) && quantizedDtypes.contains(to)))
    return invalid("cannot write ", dtypeName(from), " into a cache of ", dtypeName(to));
  if (append.scale.data && append.scales.data)
    return invalid("at most one of scale and scales can be given");
  if ((append.scale.data || append.scales.data) && !append.quantizes())
    return invalid("tokens of the cache's own type take no scale");
  return checkOverlaps(arrays);
}

Status checkTables(Append append, const Backend *card) {
  TableReader reader(card, append.stream);
  for (const auto arrays = arraysOf(append); const Array &table : std::span(arrays).first(3))
    FLASHRT_TRY(reader.fetch(table.view.data, byteSpan(table.view, table.sizes)));

  // A sequence's new tokens fill a run of slots in each of their pages. Sorted, two runs that share
  // a slot are neighbours.
  struct Run {
    int64_t page, begin, end, sequence;
    auto operator<=>(const Run &) const = default;
  };
  std::vector<Run> runs;
  for (int64_t b = 0; b < append.batch; ++b) {
    FLASHRT_TRY(describe(append.lengthFault(b)));
    for (int64_t i = 0, count = append.newTokens(b).count; i < count;) {
      Slot first{};
      FLASHRT_TRY(describe(append.findSlot(b, i, first)));
      const int64_t taken = std::min(count - i, append.page_size - first.slot);
      runs.push_back({first.page, first.slot, first.slot + taken, b});
      i += taken;
    }
  }
  std::ranges::sort(runs);
  for (size_t index = 1; index < runs.size(); ++index)
    if (const Run &a = runs[index - 1], &b = runs[index]; a.page == b.page && b.begin < a.end)
      return describe({TableFault::Rule::SharedSlot, true, false, b.sequence, {b.page, b.begin}});
  return {};
}

Status makePadding(const flashrt_padding_params *params, bool pads, Padding &padding) {
  FLASHRT_TRY(readStruct<flashrt_padding_params>(params, padding));
  padding.pads = pads;
  FLASHRT_TRY(checkRange("batch", padding.batch, 0));
  FLASHRT_TRY(checkRange("length", padding.length, 0));
  FLASHRT_TRY(checkRange("token_count", padding.token_count, 0));
  FLASHRT_TRY(checkRange("token_rank", padding.token_rank, 0, FLASHRT_MAX_TOKEN_RANK));
  for (const int64_t size : std::span(padding.token_sizes, padding.token_rank))
    FLASHRT_TRY(checkRange("each of token_sizes", size, 0));
  if (const int64_t size = padding.element_size; size != 1 && size != 2 && size != 4 && size != 8)
    return invalid("element_size must be 1, 2, 4 or 8, but is ", size);
  FLASHRT_TRY(checkTokenArray("padded", padding, padding.padded, padding.padded_strides,
                              {padding.batch, padding.length}));
  FLASHRT_TRY(checkTokenArray("packed", padding, padding.packed, padding.packed_strides,
                              {padding.token_count}));
  if (padding.padded && padding.padded == padding.packed && padding.token_count > 0 &&
      padding.batch * padding.length * padding.tokenSize() > 0)
    return invalid("padded overlaps packed");
  return tableOf(padding).check();
}

Status checkTables(Padding padding, const Backend *card) {
  TableReader reader(card, padding.stream);
  FLASHRT_TRY(reader.fetch(padding.table.data, byteSpan(padding.table, tableOf(padding).sizes)));
  for (int64_t index = 0; index < padding.moveCount(); ++index)
    FLASHRT_TRY(describe(padding.move(index).fault));
  return {};
}

} // namespace flashrt
