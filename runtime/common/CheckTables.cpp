#include "common/Operands.h"
#include "common/Validation.h"

#include <vector>

namespace flashrt {
namespace {

/// Makes tables readable by the host, copying those that lie on a card.
class TableReader {
public:
  TableReader(const Problem &problem, const Backend *card) : card(card), stream(problem.stream) {}

  /// Points `data` at a readable copy of the bytes in `span`, which lasts as long as the reader.
  template <typename T>
  Status fetch(T *&data, Range span) {
    if (!card || span.empty())
      return {};
    char *copy = copies.emplace_back(span.size()).data();
    FLASHRT_TRY(
        card->read(copy, reinterpret_cast<const char *>(data) + span.begin, span.size(), stream));
    data = reinterpret_cast<T *>(copy - span.begin);
    return {};
  }

private:
  const Backend *card;
  void *stream;
  std::vector<std::vector<char>> copies;
};

} // namespace

Status describe(const TableFault &fault) {
  using Rule = TableFault::Rule;
  const auto report = [&](const auto &...parts) {
    return invalid(fault.ofAtom ? "atom " : "sequence ", fault.sequence, ": ", parts...);
  };
  const char *kind = fault.ofKeys ? "key" : "query";
  const int64_t x = fault.numbers[0], y = fault.numbers[1], z = fault.numbers[2];
  switch (fault.rule) {
  case Rule::None:
    break;
  case Rule::StartIsNegative:
    return report(kind, "_starts begins at ", x);
  case Rule::StartsDecrease:
    return report(kind, "_starts decreases from ", x, " to ", y);
  case Rule::EndsPastTokens:
    return report(kind, "_starts ends at ", x, " but ", kind, "_tokens is ", y);
  case Rule::TooLong:
    return report("its length is ", x, " but ", kind, "_length is ", y);
  case Rule::KeyCount:
    return report("it has ", x, " keys but key_length is ", y);
  case Rule::PageId:
    return report("its page ", x, " has id ", y, " but page_count is ", z);
  case Rule::QueryCount:
    return report("it has ", x, " queries but query_length is ", y);
  case Rule::QueryRun:
    return report("its queries run from ", x, " to ", y, " but query_tokens is ", z);
  case Rule::TooFewPages:
    return report(x, " keys do not fit in ", y, " pages of ", z);
  case Rule::NullPages:
    return report("its list of pages is null");
  }
  return {};
}

Status checkLengths(const Problem &problem) {
  for (int64_t b = 0; b < problem.batch; ++b)
    if (const TableFault fault = lengthFault(problem, b))
      return describe(fault);
  return {};
}

Status checkTables(const Problem &original, const Backend *card) {
  if (!original.hasTables())
    return {};
  Problem problem = original;
  TableReader reader(problem, card);
  for (const Operand &operand : operandsOf(problem))
    if (operand.row->role == operand::Role::Table)
      FLASHRT_TRY(reader.fetch((problem.*operand.view).data, byteSpan(problem, operand)));

  if (problem.atoms)
    FLASHRT_TRY(reader.fetch(problem.atoms, {0, problem.batch * int64_t{sizeof(flashrt_atom)}}));

  FLASHRT_TRY(checkLengths(problem));
  for (int64_t b = 0; b < problem.batch; ++b) {
    const int64_t pages = usedPages(problem, b);
    if (card && problem.atoms) // These atoms are the reader's copy.
      FLASHRT_TRY(reader.fetch(const_cast<flashrt_atom &>(problem.atoms[b]).pages,
                               {0, pages * elementSize(FLASHRT_I32)}));
    for (int64_t index = 0; index < pages; ++index)
      if (const TableFault fault = pageFault(problem, b, index))
        return describe(fault);
  }
  return {};
}

} // namespace flashrt
