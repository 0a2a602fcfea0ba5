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
<title>Flash report</title>
<style>
body { font: 15px/1.4 sans-serif; margin: 2em; color: #222; background: #fff }
section { display: flex; flex-wrap: wrap; gap: 2em; border-top: 1px solid #ccc; padding: 1.5em 0 }
figure { margin: 0; width: 256px }
svg { width: 256px; height: 256px; outline: 1px solid #888; shape-rendering: crispEdges }
pre { margin: 0 }
.full { fill: #1f4e8c; background: #1f4e8c }
.partial { fill: #9dbde6; background: #9dbde6 }
.unknown { fill: #e8b04a; background: #e8b04a }
i { display: inline-block; width: 1em; height: 1em; outline: 1px solid #888; vertical-align: middle }
</style>
<h1>Flash report</h1>
<p>Queries run down, and keys across. <i class="full"></i> visible, <i class="partial"></i> partly
visible, <i class="unknown"></i> decided at run time, <i></i> hidden. The pictures show the causal
mask, the window and the mask function. Padding, segments and dense masks hide more.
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
  std::string text =
      llvm::formatv(R"(<figure><svg viewBox="0 0 {0} {1}" preserveAspectRatio="none">)",
                    picture.rows[0].size(), picture.rows.size());
  for (auto [y, row] : llvm::enumerate(picture.rows)) {
    for (size_t x = 0, end; x < row.size(); x = end) {
      end = std::min(row.find_first_not_of(row[x], x), row.size());
      if (row[x] != MaskPicture::Hidden)
        text += llvm::formatv(R"(<rect class="{0}" x="{1}" y="{2}" width="{3}" height="1"/>)",
                              classOf(MaskPicture::Cell(row[x])), x, y, end - x);
    }
  }
  text += llvm::formatv("</svg>\n<figcaption>{0} queries by {1} keys</figcaption></figure>\n",
                        picture.queries, picture.keys);
  return text;
}

void printPage(raw_ostream &os, ArrayRef<ReportRow> rows) {
  llvm::MapVector<std::string, SmallVector<ReportRow, 0>, std::map<std::string, unsigned>> figures;
  for (const ReportRow &row : rows)
    figures[drawFigure(row.picture)].push_back(row);
  os << kHead;
  for (const auto &[figure, alike] : figures) {
    std::string table;
    llvm::raw_string_ostream text(table);
    printTable(text, alike);
    os << "<section>\n" << figure << "<pre>";
    llvm::printHTMLEscaped(table, os);
    os << "</pre></section>\n";
  }
  os << "</html>\n";
}

} // namespace mlir::flash
