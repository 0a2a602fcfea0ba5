#include "Call.h"
#include "flashrt/capabilities.h"

#include <algorithm>

namespace conformance {
namespace {

struct Error {
  double size = 0;
  size_t index = 0;
};

/// The largest difference, measured in `unit(expected)`. A NaN is infinitely wrong.
template <typename Unit>
Error largestError(const std::vector<double> &actual, const std::vector<double> &expected,
                   Unit unit) {
  expect(actual.size() == expected.size(), "results differ in size");
  Error worst;
  for (size_t index = 0; index < actual.size(); ++index) {
    if (actual[index] == expected[index])
      continue;
    const double size = std::abs(actual[index] - expected[index]) / unit(expected[index]);
    if (std::isnan(size))
      return {INFINITY, index};
    if (size > worst.size)
      worst = {size, index};
  }
  return worst;
}

/// `floor` is allowed on top of twice the error of `plain`, which must itself be below `ceiling`:
/// otherwise a fault in the reference would excuse any result.
template <typename Unit>
void compare(const char *name, int64_t width, const std::vector<double> &actual,
             const std::vector<double> &plain, const std::vector<double> &expected, Unit unit,
             double floor, double ceiling) {
  const double yardstick = largestError(plain, expected, unit).size;
  expect(yardstick <= ceiling, "the reference's ", name, " is ", yardstick, " from the plain one");
  const Error error = largestError(actual, expected, unit);
  if (error.size > 2 * yardstick + floor)
    expect(false, name, " of row ", error.index / width, " at ", error.index % width, " is ",
           actual[error.index], " instead of ", expected[error.index], "; the error is ",
           error.size, " where plain attention's is ", yardstick);
}

} // namespace

void judge(const Case &c, const Result &result) {
  const Result plain = plainAttention(c);
  const Result expected = Call::exact(c).run();

  double largest = 1e-30;
  for (double element : expected.output)
    largest = std::max(largest, std::abs(element));
  // For the short types the floor is the error of rounding the largest output.
  const double floors[] = {2e-6, 0x1p-11, 0x1p-8};
  const double floor = floors[c.dtype];
  compare(
      "output", c.valueWidth, result.output, plain.output, expected.output,
      [&](double) { return largest; }, floor, c.hugeScores ? 0.05 : 1e-4 + 8 * floor);
  if (c.lse)
    compare(
        "lse", 1, result.lse, plain.lse, expected.lse, [](double lse) { return 1 + std::abs(lse); },
        4e-6, 1e-4);
}

void addTypedCase(Suite &suite, const std::string &name, const Case &c, bool big) {
  suite.add(
      name + "/" + std::string(flashrt::dtypeName(c.dtype)),
      [c, device = suite.device] { judge(c, Call(c, device).run()); }, big);
}

void addCase(Suite &suite, const std::string &name, const Case &c, bool big) {
  Case typed = c;
  for (flashrt_dtype dtype : {FLASHRT_F32, FLASHRT_F16, FLASHRT_BF16}) {
    typed.dtype = dtype;
    addTypedCase(suite, name, typed, big);
  }
}

} // namespace conformance
