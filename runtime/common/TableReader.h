#ifndef FLASHRT_COMMON_TABLEREADER_H
#define FLASHRT_COMMON_TABLEREADER_H

#include "common/Backend.h"

#include <vector>

namespace flashrt {

/// Makes tables readable by the host, copying those that lie on a card.
class TableReader {
public:
  /// `card` is null if they lie on the host.
  TableReader(const Backend *card, void *stream) : card(card), stream(stream) {}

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

} // namespace flashrt

#endif // FLASHRT_COMMON_TABLEREADER_H
