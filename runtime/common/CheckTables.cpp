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

/// `kind` is "query" or "key".
Status checkStarts(const char *kind, const flashrt_view &starts, int64_t batch, int64_t tokens,
                   int64_t bound) {
  for (int64_t b = 0; b < batch; ++b) {
    const int64_t begin = loadIndex(starts, b), end = loadIndex(starts, b + 1);
    if (begin < 0)
      return invalid("sequence ", b, ": ", kind, "_starts begins at ", begin);
    if (end < begin)
      return invalid("sequence ", b, ": ", kind, "_starts decreases from ", begin, " to ", end);
    if (end > tokens)
      return invalid("sequence ", b, ": ", kind, "_starts ends at ", end, " but ", kind,
                     "_tokens is ", tokens);
    if (end - begin > bound)
      return invalid("sequence ", b, ": its length is ", end - begin, " but ", kind, "_length is ",
                     bound);
  }
  return {};
}

/// `owner` is "sequence" or "atom", and `pages` is its list of ids.
Status checkPages(const Problem &problem, const char *owner, int64_t b, const flashrt_view &pages,
                  int64_t keys) {
  for (int64_t index = 0, used = ceilDiv(keys, problem.page_size); index < used; ++index)
    if (const int64_t page = loadIndex(pages, b, index); page < 0 || page >= problem.page_count)
      return invalid(owner, " ", b, ": its page ", index, " has id ", page, " but page_count is ",
                     problem.page_count);
  return {};
}

Status checkKeyCount(const Problem &problem, const char *owner, int64_t b, int64_t keys) {
  if (keys < 0 || keys > problem.key_length)
    return invalid(owner, " ", b, ": it has ", keys, " keys but key_length is ",
                   problem.key_length);
  return {};
}

Status checkAtom(const Problem &problem, int64_t b, TableReader &reader) {
  flashrt_atom atom = problem.atoms[b];
  if (atom.query_count < 0 || atom.query_count > problem.query_length)
    return invalid("atom ", b, ": it has ", atom.query_count, " queries but query_length is ",
                   problem.query_length);
  const int64_t end = int64_t{atom.first_query} + atom.query_count;
  if (atom.first_query < 0 || end > problem.query_tokens)
    return invalid("atom ", b, ": its queries run from ", atom.first_query, " to ", end,
                   " but query_tokens is ", problem.query_tokens);
  FLASHRT_TRY(checkKeyCount(problem, "atom", b, atom.key_count));
  const int64_t used = ceilDiv(atom.key_count, problem.page_size);
  if (used > atom.page_count)
    return invalid("atom ", b, ": ", atom.key_count, " keys do not fit in ", atom.page_count,
                   " pages of ", problem.page_size);
  if (used > 0 && !atom.pages)
    return invalid("atom ", b, ": its list of pages is null");
  FLASHRT_TRY(reader.fetch(atom.pages, {0, used * elementSize(FLASHRT_I32)}));
  const flashrt_view pages{const_cast<int32_t *>(atom.pages), FLASHRT_I32, 0, {0, 1}};
  return checkPages(problem, "atom", b, pages, atom.key_count);
}

} // namespace

Status checkLengths(const Problem &problem) {
  if (problem.query_starts.data)
    FLASHRT_TRY(checkStarts("query", problem.query_starts, problem.batch, problem.query_tokens,
                            problem.query_length));
  if (problem.key_starts.data)
    FLASHRT_TRY(checkStarts("key", problem.key_starts, problem.batch, problem.key_tokens,
                            problem.key_length));
  for (int64_t b = 0; b < problem.batch && problem.key_lengths.data; ++b)
    FLASHRT_TRY(checkKeyCount(problem, "sequence", b, loadIndex(problem.key_lengths, b)));
  return {};
}

Status checkTables(const Problem &original, const Backend *card) {
  if (!original.packedQueries() && !original.packedKeys() && !original.paged())
    return {};
  Problem problem = original;
  TableReader reader(problem, card);
  for (const Operand &operand : operandsOf(problem))
    for (flashrt_view *table :
         {&problem.query_starts, &problem.key_starts, &problem.page_table, &problem.key_lengths})
      if (table == &(problem.*operand.view))
        FLASHRT_TRY(reader.fetch(table->data, byteSpan(problem, operand)));

  FLASHRT_TRY(checkLengths(problem));
  for (int64_t b = 0; b < problem.batch && problem.page_table.data; ++b)
    FLASHRT_TRY(
        checkPages(problem, "sequence", b, problem.page_table, loadIndex(problem.key_lengths, b)));
  if (problem.atoms) {
    FLASHRT_TRY(reader.fetch(problem.atoms, {0, problem.batch * int64_t{sizeof(flashrt_atom)}}));
    for (int64_t b = 0; b < problem.batch; ++b)
      FLASHRT_TRY(checkAtom(problem, b, reader));
  }
  return {};
}

} // namespace flashrt
