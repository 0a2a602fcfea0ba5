#include "Call.h"
#include "flashrt/capabilities.h"

#include <algorithm>

namespace conformance {
namespace {

struct Error {
  double size = 0;
  size_t index = 0;
};

/// The largest difference, measured in `unit(expected)`. NaN is infinitely far from any number.
template <typename Unit>
Error largestError(const std::vector<double> &actual, const std::vector<double> &expected,
                   Unit unit) {
  expect(actual.size() == expected.size(), "results differ in size");
  Error worst;
  for (size_t index = 0; index < actual.size(); ++index) {
    if (actual[index] == expected[index] ||
        (std::isnan(actual[index]) && std::isnan(expected[index])))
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

double largestOf(const std::vector<double> &elements, double least) {
  for (double element : elements)
    if (std::isfinite(element))
      least = std::max(least, std::abs(element));
  return least;
}

void judgeProbabilities(const Case &c, const Result &result, const Result &plain,
                        const Result &expected) {
  compare(
      "probabilities", c.scoreSizes()[3], result.probabilities, plain.probabilities,
      expected.probabilities, [](double) { return 1; }, 4e-6, c.hugeScores ? 0.05 : 1e-4);
  for (size_t index = 0; index < expected.probabilities.size(); ++index)
    if (std::signbit(result.probabilities[index]) != std::signbit(expected.probabilities[index]))
      expect(false, "probability ", index, " has the wrong mark");
}

void judgeGradients(const Case &c, const Result &result, const Result &plain,
                    const Result &expected) {
  const double floors[] = {8e-6, 0x1p-10, 0x1p-7};
  const double floor = floors[c.dtype];
  auto check = [&](const char *name, int64_t width, std::vector<double> Result::*member) {
    // Terms of size one may cancel, as they do wholly in a row that sees one key.
    const double largest = largestOf(expected.*member, 1);
    compare(
        name, width, result.*member, plain.*member, expected.*member,
        [&](double) { return largest; }, floor, c.hugeScores ? 0.1 : 2e-4 + 16 * floor);
  };
  check("grad_value", c.valueWidth, &Result::gradValue);
  check("grad_query", c.width, &Result::gradQuery);
  check("grad_key", c.width, &Result::gradKey);
  check("grad_bias", c.biasSizes()[3], &Result::gradBias);
  check("grad_sinks", 1, &Result::gradSinks);
}

} // namespace

void judge(const Case &c, const Result &result) {
  const Result plain = plainAttention(c, result.output);
  const Result expected = Call::exact(c).run();

  const double largest = largestOf(expected.output, 1e-30);
  // For the short types, the error of rounding the largest output.
  const double roundings[] = {2e-6, 0x1p-11, 0x1p-8};
  compare(
      "output", c.valueWidth, result.output, plain.output, expected.output,
      [&](double) { return largest; }, roundings[FLASHRT_F32],
      c.hugeScores ? 0.05 : 1e-4 + 8 * roundings[c.dtype]);
  if (c.lse)
    compare(
        "lse", 1, result.lse, plain.lse, expected.lse, [](double lse) { return 1 + std::abs(lse); },
        4e-6, 1e-4);
  if (c.probabilities)
    judgeProbabilities(c, result, plain, expected);
  if (c.backward)
    judgeGradients(c, result, plain, expected);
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
