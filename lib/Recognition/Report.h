// What --flash-report has to say, apart from how it is shown.
#ifndef FLASH_RECOGNITION_REPORT_H
#define FLASH_RECOGNITION_REPORT_H

#include "mlir/IR/Operation.h"

namespace mlir::flash {

/// An attention op, or a softmax that was left alone.
struct ReportRow {
  Operation *op;
  std::string location;
  SmallVector<std::pair<StringRef, int64_t>> sizes; ///< None for a softmax.
  std::string element, layout, kernel;
  SmallVector<std::string> mask, features;
  std::string reason; ///< Why it reaches no kernel; empty if it does.
  bool mayBeAttention = true;

  bool isFused() const { return reason.empty(); }
  bool isDecomposed() const { return !isFused() && !sizes.empty(); }

  std::string shape() const;
  std::string maskText() const;
  std::string featureText() const;
};

/// For a terminal of 80 columns: equal layers once, and a legend of the terms that occur.
void printTable(raw_ostream &os, ArrayRef<ReportRow> rows);

} // namespace mlir::flash

#endif // FLASH_RECOGNITION_REPORT_H
