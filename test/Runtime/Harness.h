// The little that the conformance suite needs of a test framework.
#ifndef FLASH_TEST_RUNTIME_HARNESS_H
#define FLASH_TEST_RUNTIME_HARNESS_H

#include "flashrt/flashrt.h"

#include <functional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace conformance {

/// Thrown by a test that does not apply to the device.
struct Skipped : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Fails the running test unless `condition` holds.
template <typename... Parts>
void expect(bool condition, const Parts &...parts) {
  if (condition)
    return;
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

void expectOk(flashrt_status status);

/// Expects a failure whose reason contains `reason`.
void expectError(flashrt_status status, flashrt_status expected, const std::string &reason);

struct Test {
  std::string name;
  std::function<void()> body;
  bool big; // Too slow for a simulator.
};

struct Suite {
  flashrt_device device = FLASHRT_DEVICE_CPU;
  std::vector<Test> tests;

  void add(const std::string &name, const std::function<void()> &body, bool big = false) {
    tests.push_back({name, body, big});
  }
};

void addFormulaTests(Suite &suite);
void addAddressingTests(Suite &suite);
void addCacheTests(Suite &suite);
void addTokenTests(Suite &suite);
void addHiddenKeyTests(Suite &suite);
void addFaultTests(Suite &suite);
void addFunctionTests(Suite &suite);
void addDropoutTests(Suite &suite);
void addGradientTests(Suite &suite);
void addRandomTests(Suite &suite);
void addBadInputTests(Suite &suite);
void addPlannerTests(Suite &suite);
void addContractTests(Suite &suite);
void addCudaTests(Suite &suite);

} // namespace conformance

#endif // FLASH_TEST_RUNTIME_HARNESS_H
