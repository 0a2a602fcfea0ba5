// The report as one page of HTML, which draws each distinct mask and loads nothing.
#include "Report.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

namespace mlir::flash {

constexpr StringLiteral kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Flash report</title>
<style>
:root { color-scheme: light dark; --text: #1c2430; --faint: #5b6675; --line: #d5dae1; --page: #fff;
  --full: #1f4e8c; --partial: #8fb4e3; --unknown: #f3d9a4; --warn: #a33b12 }
@media (prefers-color-scheme: dark) {
  :root { --text: #e3e8ef; --faint: #9aa5b4; --line: #3a434f; --page: #15191f;
    --full: #7db2f5; --partial: #35598a; --unknown: #6b5526; --warn: #ff9b73 } }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62em; margin: 0 auto; padding: 1.5em;
  color: var(--text); background: var(--page) }
h1 { font-size: 1.6em; margin: 0 }
h2 { font-size: 1em; margin: 0 0 .4em; overflow-wrap: anywhere }
section { display: flex; flex-wrap: wrap; gap: 1em 2em; border-top: 1px solid var(--line); padding: 1.3em 0 }
section > div { flex: 1 1 20em; min-width: 0; display: grid; gap: 1.2em; align-content: start }
figure { margin: 0; width: 192px }
svg { display: block; width: 192px; height: 192px; outline: 1px solid var(--line); shape-rendering: crispEdges }
figcaption { margin-top: .4em; font-size: .85em }
figcaption, dt, footer, h2 span, .key { color: var(--faint) }
h2 span { font-weight: normal; margin-right: .4em }
dl { display: grid; grid-template-columns: 5.5em 1fr; margin: 0 }
dd { margin: 0; min-width: 0; overflow-wrap: anywhere }
dd.score, dd.visible { font-family: ui-monospace, monospace; font-size: .92em; align-self: center }
dd.quadratic, dd.because { color: var(--warn) }
footer { border-top: 1px solid var(--line); font-size: .9em }
.key span { white-space: nowrap; margin-right: 1em }
i { display: inline-block; width: .9em; height: .9em; margin-right: .35em; outline: 1px solid var(--line) }
.full { fill: var(--full); background: var(--full) }
.partial { fill: var(--partial); background: var(--partial) }
.unknown { fill: var(--unknown); background: var(--unknown) }
</style>
<h1>Flash report</h1>
)";

constexpr StringLiteral kKey = R"(<p class="key"><span><i class="full"></i>visible</span>
<span><i class="partial"></i>partly visible</span> <span><i class="unknown"></i>decided at run time</span>
<span><i></i>hidden</span><br>Queries run down, and keys across. A picture shows the causal mask, the
window and the mask function. Padding, segments and dense masks hide more.</p>
)";

static StringRef classOf(MaskPicture::Cell cell) {
  switch (cell) {
  case MaskPicture::Hidden:
    return "";
  case MaskPicture::Partial:
    return "partial";
  case MaskPicture::Full:
    return "full";
  case MaskPicture::Unknown:
    return "unknown";
  }
  llvm_unreachable("not a cell");
}

static std::string drawFigure(const MaskPicture &picture) {
  if (picture.rows.empty())
    return {};
  std::string text = llvm::formatv(
      R"(<figure><svg viewBox="0 0 {0} {1}" preserveAspectRatio="none" role="img" aria-label="mask">)",
      picture.rows[0].size(), picture.rows.size());
  for (auto [y, row] : llvm::enumerate(picture.rows)) {
    for (size_t x = 0, end; x < row.size(); x = end) {
      end = std::min(row.find_first_not_of(row[x], x), row.size());
      if (row[x] != MaskPicture::Hidden)
        text += llvm::formatv(R"(<rect class="{0}" x="{1}" y="{2}" width="{3}" height="1"/>)",
                              classOf(MaskPicture::Cell(row[x])), x, y, end - x);
    }
  }
  text += llvm::formatv("</svg>\n<figcaption>{0:N} queries by {1:N} keys</figcaption></figure>\n",
                        picture.queries, picture.keys);
  return text;
}

static std::string escape(StringRef text) {
  std::string escaped;
  llvm::raw_string_ostream os(escaped);
  llvm::printHTMLEscaped(text, os);
  return escaped;
}

void printPage(raw_ostream &os, ArrayRef<ReportRow> rows) {
  llvm::MapVector<std::string, SmallVector<ReportRow, 0>, std::map<std::string, unsigned>> figures;
  for (const ReportRow &row : rows)
    figures[drawFigure(row.picture)].push_back(row);
  os << kHead << "<p>" << summarize(rows) << "</p>\n";
  if (figures.size() > figures.count(""))
    os << kKey;
  for (const auto &[figure, alike] : figures) {
    os << "<section>\n" << figure << "<div>\n";
    for (const ReportEntry &entry : foldRows(alike)) {
      os << "<article><h2><span>" << entry.verdict << "</span>" << escape(entry.location)
         << "</h2><dl>\n";
      for (const auto &[label, fact] : entry.facts)
        os << llvm::formatv(R"(<dt>{0}</dt><dd class="{0}">{1}</dd>)", label, escape(fact)) << '\n';
      os << "</dl></article>\n";
    }
    os << "</div></section>\n";
  }
  os << "<footer>\n";
  for (StringRef meaning : explainTerms(foldRows(rows)))
    os << "<p>" << escape(meaning) << "</p>\n";
  os << "</footer>\n</html>\n";
}

} // namespace mlir::flash
