// The rules that tables of lengths and pages must keep. The host checks them before a call and a
// card after one, so device code may use all of this header.
#ifndef FLASHRT_COMMON_TABLEFAULT_H
#define FLASHRT_COMMON_TABLEFAULT_H

#include "common/Problem.h"

namespace flashrt {

/// A rule that one sequence's tables break, with the numbers that describe() prints.
struct TableFault {
  enum class Rule : int32_t {
    None,
    StartIsNegative, // Numbers: the start.
    StartsDecrease,  // The start and the end.
    EndsPastTokens,  // The end and the count of tokens.
    TooLong,         // The length and its bound.
    KeyCount,        // The count and its bound.
    PageId,          // The page's index, its id and the count of pages.
    QueryCount,      // From here on only atoms. The count and its bound.
    QueryRun,        // Its two ends and the count of tokens.
    TooFewPages,     // The counts of keys and of pages, and the page size.
    NullPages,
    Function,     // No table's rule: a score or mask function has gone wrong, in any sequence.
    NewTokens,    // From here on common/Tokens.h. Its two starts and the count of tokens.
    ShortLength,  // The counts of new tokens and of keys.
    LongLength,   // The length and what a row of the table holds.
    SharedSlot,   // The page's id and the slot.
    NotFinite,    // The token and the head.
    TokenOutside, // The position, the batch size and the length; `sequence` is the entry's.
    SlotOutside,  // The position, the entry and the count of tokens.
  };

  Rule rule = Rule::None;
  bool ofKeys = false; // Whether the starts are those of the keys.
  bool ofAtom = false;
  int64_t sequence = 0;
  int64_t numbers[3] = {};

  FLASHRT_HOST_DEVICE explicit operator bool() const { return rule != Rule::None; }
};

/// The fault in sequence b's run of packed queries, or keys, if they are packed by starts.
FLASHRT_HOST_DEVICE TableFault startsFault(const Problem &problem, int64_t b, bool ofKeys) {
  using Rule = TableFault::Rule;
  const flashrt_view &starts = ofKeys ? problem.key_starts : problem.query_starts;
  if (!starts.data)
    return {};
  const int64_t tokens = ofKeys ? problem.key_tokens : problem.query_tokens;
  const int64_t bound = ofKeys ? problem.key_length : problem.query_length;
  const int64_t begin = loadIndex(starts, b), end = loadIndex(starts, b + 1);
  if (begin < 0)
    return {Rule::StartIsNegative, ofKeys, false, b, {begin}};
  if (end < begin)
    return {Rule::StartsDecrease, ofKeys, false, b, {begin, end}};
  if (end > tokens)
    return {Rule::EndsPastTokens, ofKeys, false, b, {end, tokens}};
  if (end - begin > bound)
    return {Rule::TooLong, ofKeys, false, b, {end - begin, bound}};
  return {};
}

FLASHRT_HOST_DEVICE TableFault keyCountFault(const Problem &problem, int64_t b, int64_t keys) {
  if (keys >= 0 && keys <= problem.key_length)
    return {};
  const bool ofAtom = problem.atoms != nullptr;
  return {TableFault::Rule::KeyCount, true, ofAtom, b, {keys, problem.key_length}};
}

FLASHRT_HOST_DEVICE TableFault atomFault(const Problem &problem, int64_t b) {
  using Rule = TableFault::Rule;
  const flashrt_atom &atom = problem.atoms[b];
  if (atom.query_count < 0 || atom.query_count > problem.query_length)
    return {Rule::QueryCount, false, true, b, {atom.query_count, problem.query_length}};
  const int64_t end = int64_t{atom.first_query} + atom.query_count;
  if (atom.first_query < 0 || end > problem.query_tokens)
    return {Rule::QueryRun, false, true, b, {atom.first_query, end, problem.query_tokens}};
  if (const TableFault fault = keyCountFault(problem, b, atom.key_count))
    return fault;
  if (atom.key_count > atom.page_count * problem.page_size)
    return {Rule::TooFewPages, true, true, b, {atom.key_count, atom.page_count, problem.page_size}};
  if (atom.key_count > 0 && !atom.pages)
    return {Rule::NullPages, true, true, b};
  return {};
}

/// The first fault of sequence b, leaving its page ids aside.
FLASHRT_HOST_DEVICE TableFault lengthFault(const Problem &problem, int64_t b) {
  if (problem.atoms)
    return atomFault(problem, b);
  if (const TableFault fault = startsFault(problem, b, /*ofKeys=*/false))
    return fault;
  if (problem.key_lengths.data)
    return keyCountFault(problem, b, loadIndex(problem.key_lengths, b));
  return startsFault(problem, b, /*ofKeys=*/true);
}

/// How many page ids sequence b uses. It must have no lengthFault().
FLASHRT_HOST_DEVICE int64_t usedPages(const Problem &problem, int64_t b) {
  if (!problem.paged())
    return 0;
  const int64_t keys =
      problem.atoms ? problem.atoms[b].key_count : loadIndex(problem.key_lengths, b);
  return ceilDiv(keys, problem.page_size);
}

FLASHRT_HOST_DEVICE TableFault pageFault(const Problem &problem, int64_t b, int64_t index) {
  const bool ofAtom = problem.atoms != nullptr;
  const int64_t id =
      ofAtom ? problem.atoms[b].pages[index] : loadIndex(problem.page_table, b, index);
  if (id >= 0 && id < problem.page_count)
    return {};
  return {TableFault::Rule::PageId, true, ofAtom, b, {index, id, problem.page_count}};
}

} // namespace flashrt

#endif // FLASHRT_COMMON_TABLEFAULT_H
