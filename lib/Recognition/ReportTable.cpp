// The report as people read it.
#include "Report.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

namespace mlir::flash {

constexpr size_t kColumns = 80, kLabelColumns = 12;

/// Each term, and what it means. A term is explained if the report has used it.
constexpr std::pair<StringRef, StringRef> kLegend[] = {
    {"B=",
     "B batch, H query heads, Hkv key and value heads, Sq queries, Sk keys, D and Dv the head "
     "dimensions of keys and values; ? is dynamic."},
    {"layout ", "A layout orders the axes: batch, heads, sequence or packed tokens, dimension. "
                "Four of them are those of query, key, value and result."},
    {"window ", "window L/R: a query sees L keys before its position and R after."},
    {"bottom right", "bottom right: the last query is aligned with the last key, as over a cache."},
    {"function",
     "function: compiled into the kernel. s is the score after scale, cap and bias; b, h, i and j "
     "are the sequence, head, query and key; argN is an argument of the graph."},
    {"dense ", "dense: a boolean mask that is read element by element."},
    {"empty rows ",
     "empty rows: what a query that sees no key gives, as in the source: NaN, the "
     "mean of the values, or a softmax over keys hidden by a finite fill or penalty."},
    {"decomposed ", "decomposed: it was recognised, but the target has no kernel for it, so it "
                    "runs as plain linalg."}};

/// Prints `text` after a label, and carries on below itself. Only an overlong word is broken.
static void printWrapped(raw_ostream &os, StringRef label, StringRef text, size_t indent) {
  const size_t room = kColumns - indent;
  for (; !text.empty(); label = "") {
    size_t end = text.size() <= room ? text.size() : text.take_front(room + 1).rfind(' ');
    if (end == StringRef::npos) {
      end = room;
      while (end > 1 && (text[end] & 0xC0) == 0x80) // Not within a character of UTF-8.
        --end;
    }
    os << llvm::left_justify(label, indent) << text.take_front(end) << '\n';
    text = text.drop_front(end).ltrim(' ');
  }
}

/// `layers.10.attn` as `layers.`, `10` and `.attn`: text and numbers take turns.
static SmallVector<StringRef> splitAtNumbers(StringRef text) {
  SmallVector<StringRef> parts;
  while (!text.empty()) {
    parts.push_back(parts.size() % 2 ? text.take_while(llvm::isDigit)
                                     : text.take_until(llvm::isDigit));
    text = text.drop_front(parts.back().size());
  }
  return parts;
}

/// `7`, `{0-11}`, `{0,2,4}` or `{0,2,...,22}`.
static std::string describeNumbers(ArrayRef<StringRef> numbers) {
  if (numbers.size() == 1)
    return numbers[0].str();
  uint64_t next = 0;
  bool counts = llvm::to_integer(numbers[0], next, 10);
  for (const StringRef number : numbers)
    counts &= number == llvm::utostr(next++);
  if (counts)
    return llvm::formatv("{{{0}-{1}}", numbers.front(), numbers.back());
  if (numbers.size() > 4)
    return llvm::formatv("{{{0},{1},...,{2}}", numbers[0], numbers[1], numbers.back());
  return "{" + llvm::join(numbers, ",") + "}";
}

/// One text for locations that differ only in their numbers.
static std::string foldLocations(ArrayRef<const ReportRow *> rows) {
  SmallVector<llvm::SetVector<StringRef>, 0> columns(splitAtNumbers(rows[0]->location).size());
  for (const ReportRow *row : rows)
    for (auto [column, part] : llvm::zip(columns, splitAtNumbers(row->location)))
      column.insert(part);
  std::string text;
  for (const llvm::SetVector<StringRef> &column : columns)
    text += describeNumbers(column.getArrayRef());
  return rows.size() == 1 ? text : text + " (" + std::to_string(rows.size()) + " times)";
}

static std::string describeTiles(const MaskPicture &tiles) {
  if (tiles.rows.empty())
    return {};
  std::string text = llvm::formatv("{0:P0} skipped and {1:P0} full, at {2} queries by {3} keys",
                                   tiles.shareOf(MaskPicture::Hidden),
                                   tiles.shareOf(MaskPicture::Full), tiles.queries, tiles.keys);
  if (const double share = tiles.shareOf(MaskPicture::Unknown); share > 0)
    text += llvm::formatv("; {0:P0} decided at run time", share);
  return text;
}

static auto listFacts(const ReportRow &row) {
  const bool isAttention = !row.sizes.empty();
  decltype(ReportEntry::facts) facts{{"shape", isAttention ? row.shape() : ""},
                                     {"layout", row.layout},
                                     {"mask", isAttention ? row.maskText() : ""},
                                     {"features", llvm::join(row.features, ", ")},
                                     {"score", row.scoreFunction},
                                     {"visible", row.maskFunction},
                                     {"tiles", describeTiles(row.tiles)},
                                     {"quadratic", row.quadratic},
                                     {"kernel", row.kernel},
                                     {"because", row.reason}};
  std::erase_if(facts, [](const auto &fact) { return fact.second.empty(); });
  return facts;
}

SmallVector<ReportEntry, 0> foldRows(ArrayRef<ReportRow> rows) {
  // The facts, and the location without numbers.
  using Key = std::pair<decltype(ReportEntry::facts), std::string>;
  llvm::MapVector<Key, SmallVector<const ReportRow *>, std::map<Key, unsigned>> groups;
  for (const ReportRow &row : rows) {
    std::string pattern;
    for (auto [index, part] : llvm::enumerate(splitAtNumbers(row.location)))
      pattern += index % 2 ? "0" : part;
    groups[{listFacts(row), pattern}].push_back(&row);
  }
  SmallVector<ReportEntry, 0> entries;
  for (const auto &[key, alike] : groups) {
    const StringRef miss = alike[0]->isDecomposed() ? "decomposed" : "left alone";
    entries.push_back({alike[0]->isFused() ? "fused" : miss, foldLocations(alike), key.first});
  }
  return entries;
}

std::string summarize(ArrayRef<ReportRow> rows) {
  const size_t fused = llvm::count_if(rows, std::mem_fn(&ReportRow::isFused));
  const size_t decomposed = llvm::count_if(rows, std::mem_fn(&ReportRow::isDecomposed));
  return llvm::formatv("{0} fused, {1}{2} left alone", fused,
                       decomposed ? std::to_string(decomposed) + " decomposed, " : "",
                       rows.size() - fused - decomposed);
}

SmallVector<StringRef> explainTerms(ArrayRef<ReportEntry> entries) {
  std::string text;
  for (const ReportEntry &entry : entries) {
    text += (entry.verdict + " ").str();
    for (const auto &[label, fact] : entry.facts)
      text += (label + " " + fact + "\n").str();
  }
  SmallVector<StringRef> meanings;
  for (auto [term, meaning] : kLegend)
    if (StringRef(text).contains(term))
      meanings.push_back(meaning);
  return meanings;
}

void printTable(raw_ostream &os, ArrayRef<ReportRow> rows) {
  const SmallVector<ReportEntry, 0> entries = foldRows(rows);
  os << summarize(rows) << '\n';
  for (const ReportEntry &entry : entries) {
    os << '\n';
    printWrapped(os, entry.verdict, entry.location, kLabelColumns);
    for (const auto &[label, fact] : entry.facts)
      printWrapped(os, ("  " + label).str(), fact, kLabelColumns);
  }
  const SmallVector<StringRef> meanings = explainTerms(entries);
  os << (meanings.empty() ? "" : "\nlegend\n");
  for (StringRef meaning : meanings)
    printWrapped(os, "", meaning, 2);
}

} // namespace mlir::flash
