#include "common/Functions.h"
#include "common/Operands.h"
#include "common/TableReader.h"
#include "common/Validation.h"

namespace flashrt {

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
  case Rule::Function:
    return invalid(functionFault);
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
  case Rule::NewTokens:
    return report("starts runs from ", x, " to ", y, " but there are ", z, " tokens");
  case Rule::ShortLength:
    return report("lengths must count its ", x, " new tokens, but holds ", y);
  case Rule::LongLength:
    return report("its length of ", x, " does not fit the ", y, " slots of the page table");
  case Rule::SharedSlot:
    return report("page_table sends two new tokens to one slot, number ", y, " of page ", x);
  case Rule::NotFinite:
    return report("head ", y, " of its new token ", x,
                  " is not finite, which i8 holds only with a scale for each token");
  case Rule::TokenOutside:
    return report("tokens names its position ", x, ", outside a batch of ", y, " by ", z);
  case Rule::SlotOutside:
    return report("slots names token ", y, " at position ", x, " but there are ", z);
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
  TableReader reader(card, problem.stream);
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
