// What --flash-report has to say, apart from how it is shown.
#ifndef FLASH_RECOGNITION_REPORT_H
#define FLASH_RECOGNITION_REPORT_H

#include "flash/Analysis/ElementAnalysis.h"
#include "flash/Dialect/AttentionShape.h"

namespace mlir::flash {

/// A grid of boxes of queries and keys.
struct MaskPicture {
  enum Cell : char { Hidden, Partial, Full, Unknown };

  int64_t queries = 0, keys = 0;
  SmallVector<std::string, 0> rows;

  double shareOf(Cell kind) const;
};

class MaskDescriber {
public:
  /// Stands for a size that is dynamic.
  static constexpr int64_t kAssumedLength = 4096;

  MaskDescriber(ElementAnalysis &analysis, const AttentionCall &call);

  /// Of a score or mask function; empty for null.
  std::string formula(Value result);

  MaskPicture draw();
  MaskPicture sampleTiles();

  /// Why the op takes a query-by-key tensor; empty if it does not.
  std::string explainQuadratic();

private:
  int64_t queryCount() const { return at[2]->vars ? at[2]->extent()->integer() : 1; }
  int64_t keyCount() const { return at[3]->vars ? at[3]->extent()->integer() : 1; }

  Expr readBack(Value result);
  Expr findVisible();
  MaskPicture classify(int64_t height, int64_t width);

  ElementAnalysis &analysis;
  ExprBuilder &b;
  const AttentionCall &call;
  SmallVector<Expr, 4> at; ///< b, h, i and j.
  DenseMap<Expr, Expr> assumedSizes;
};

/// An attention op, or a softmax that was left alone.
struct ReportRow {
  Operation *op;
  std::string location;
  SmallVector<std::pair<StringRef, int64_t>> sizes; ///< None for a softmax.
  std::string element, layout, kernel;
  SmallVector<std::string> mask, features;
  std::string reason; ///< Why it reaches no kernel; empty if it does.
  bool mayBeAttention = true;
  std::string scoreFunction, maskFunction, quadratic;
  MaskPicture tiles;   ///< Only with a mask function.
  MaskPicture picture; ///< Only for HTML.

  bool isFused() const { return reason.empty(); }
  bool isDecomposed() const { return !isFused() && !sizes.empty(); }

  std::string shape() const;
  std::string maskText() const;
  std::string featureText() const;
};

/// Rows that differ only in the numbers within their locations, as layers do.
struct ReportEntry {
  StringRef verdict;
  std::string location;
  std::vector<std::pair<StringRef, std::string>> facts; ///< With their labels.
};

SmallVector<ReportEntry, 0> foldRows(ArrayRef<ReportRow> rows);

/// How many were fused, and how many not.
std::string summarize(ArrayRef<ReportRow> rows);

/// A sentence or two for each term that occurs.
SmallVector<StringRef> explainTerms(ArrayRef<ReportEntry> entries);

/// For a terminal of 80 columns: equal layers once, and a legend of the terms that occur.
void printTable(raw_ostream &os, ArrayRef<ReportRow> rows);

void printPage(raw_ostream &os, ArrayRef<ReportRow> rows);

} // namespace mlir::flash

#endif // FLASH_RECOGNITION_REPORT_H
