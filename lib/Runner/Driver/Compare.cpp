#include "Steps.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/WithColor.h"

#include <cmath>

namespace mlir::flash::driver {

/// What rounding explains, given the shortest float that the graph holds.
static double defaultTolerance(ModuleOp module) {
  double allowed = 1e-4;
  module.walk([&](Operation *op) {
    for (const Type type : op->getOperandTypes())
      if (const Type element = getElementTypeOrSelf(type); element.isF16() || element.isBF16())
        allowed = std::max(allowed, element.isF16() ? 1e-2 : 5e-2);
  });
  return allowed;
}

Judge::Judge(ModuleOp module, const RunOptions &options)
    : tolerance(options.tolerance ? *options.tolerance : defaultTolerance(module)),
      absoluteTolerance(options.absoluteTolerance), fused(isFused(options.compile)) {}

bool Judge::matches(const Twine &name, const Array &result, const Array &expected,
                    const Twine &source) const {
  if (result.getShape() != expected.getShape())
    return succeeded(
        report(llvm::formatv("{0} is {1}, but {2} holds {3}", name, result.getType().str(), source,
                             expected.getType().str())));
  const Difference difference = compare(result, expected);
  const auto brief = [](double value) { return llvm::format("%.2g", value); };
  const auto exact = [](double value) {
    return llvm::format("%.9g", std::isnan(value) ? NAN : value); // A NaN's sign means nothing.
  };
  if (difference.relative > tolerance && difference.absolute <= absoluteTolerance) {
    llvm::outs() << name << " matches " << source << ": they differ by "
                 << brief(difference.absolute) << '\n';
    return true;
  }
  if (difference.relative <= tolerance) {
    llvm::outs() << name << " matches " << source << ": they differ by "
                 << brief(difference.relative) << " of the largest value\n";
    return true;
  }

  const double got = result.get(difference.index), wanted = expected.get(difference.index);
  raw_ostream &error = llvm::WithColor::error();
  error << name << " differs from " << source;
  if (std::isfinite(difference.relative))
    error << " by " << brief(difference.relative) << " of the largest value, over the tolerance of "
          << brief(tolerance);
  error << ": element " << result.describeIndex(difference.index) << " is " << exact(got)
        << ", not " << exact(wanted) << '\n';
  if (fused && std::isfinite(got) && !std::isfinite(wanted))
    llvm::WithColor::note() << "fusion may remove a NaN or an infinity that comes only from a "
                               "hidden value times zero, or from overflow in a 16-bit type; any "
                               "other must stay\n";
  return false;
}

} // namespace mlir::flash::driver
