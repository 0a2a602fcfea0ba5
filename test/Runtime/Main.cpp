// Holds one backend of libflashrt to the reference, through the C interface alone.
#include "Harness.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <map>
#include <optional>
#include <unistd.h>

using namespace conformance;

namespace {

constexpr const char *usage = R"(usage: flashrt-conformance [OPTION]... [FILTER]...
  --device NAME  cpu (the default), cuda or reference
  --big          also run the cases that are too slow for a simulator
  --skip TEXT    leave out the tests whose names contain TEXT
  --half 0|1     run only the even or the odd tests of those chosen
  --list         print the names instead of running the tests
  --verbose      print each test's name as it starts
A test runs if its name contains any FILTER. Exits with 77 if the device is absent.
)";

struct Options {
  flashrt_device device = FLASHRT_DEVICE_CPU;
  bool big = false, list = false, verbose = false;
  std::optional<int> half;
  std::vector<std::string> filters, skips;

  bool parse(int argc, char **argv) {
    const std::map<std::string, flashrt_device> devices = {{"cpu", FLASHRT_DEVICE_CPU},
                                                           {"cuda", FLASHRT_DEVICE_CUDA},
                                                           {"reference", FLASHRT_DEVICE_REFERENCE}};
    const std::map<std::string, bool *> flags = {
        {"--big", &big}, {"--list", &list}, {"--verbose", &verbose}};
    const std::map<std::string, int> halves = {{"0", 0}, {"1", 1}};
    for (int index = 1; index < argc; ++index) {
      const std::string word = argv[index];
      const bool hasValue = index + 1 < argc;
      if (word == "--device" && hasValue && devices.contains(argv[index + 1]))
        device = devices.at(argv[++index]);
      else if (word == "--skip" && hasValue)
        skips.emplace_back(argv[++index]);
      else if (word == "--half" && hasValue && halves.contains(argv[index + 1]))
        half = halves.at(argv[++index]);
      else if (flags.contains(word))
        *flags.at(word) = true;
      else if (word.starts_with("-"))
        return false;
      else
        filters.push_back(word);
    }
    return true;
  }

  bool selects(const Test &test) const {
    auto matches = [&](const std::string &text) {
      return test.name.find(text) != std::string::npos;
    };
    return (big || !test.big) && std::ranges::none_of(skips, matches) &&
           (filters.empty() || std::ranges::any_of(filters, matches));
  }
};

std::atomic<const Test *> running;

/// So that whoever ends a hung run learns where it hung.
void nameRunningTest(int) {
  if (const Test *test = running)
    for (const std::string_view text : {{"stopped in "}, std::string_view(test->name), {"\n"}})
      std::ignore = write(STDOUT_FILENO, text.data(), text.size());
  _exit(1);
}

int run(const Suite &suite, bool verbose) {
  int passed = 0, failed = 0;
  std::map<std::string, int> skipped;
  for (const Test &test : suite.tests) {
    running = &test;
    if (verbose)
      std::printf("%s\n", test.name.c_str());
    std::fflush(stdout);
    try {
      test.body();
      ++passed;
    } catch (const Skipped &reason) {
      ++skipped[reason.what()];
    } catch (const std::exception &error) {
      std::printf("FAIL %s: %s\n", test.name.c_str(), error.what());
      ++failed;
    }
  }
  for (const auto &[reason, count] : skipped)
    std::printf("%d skipped: %s\n", count, reason.c_str());
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed == 0 && passed > 0 ? 0 : 1;
}

} // namespace

void conformance::expectOk(flashrt_status status) {
  expect(status == FLASHRT_OK, "status ", status, ": ", flashrt_last_error());
}

void conformance::expectError(flashrt_status status, flashrt_status expected,
                              const std::string &reason) {
  const std::string given = flashrt_last_error();
  expect(status == expected && given.find(reason) != std::string::npos, "expected status ",
         expected, " with '", reason, "', but got ", status, " with '", given, "'");
}

int main(int argc, char **argv) {
  Options options;
  if (!options.parse(argc, argv)) {
    std::fputs(usage, stderr);
    return 2;
  }
  Suite suite{options.device, {}};
  for (auto addTests :
       {addFormulaTests, addAddressingTests, addCacheTests, addTokenTests, addHiddenKeyTests,
        addFaultTests, addFunctionTests, addDropoutTests, addGradientTests, addRandomTests,
        addBadInputTests, addPlannerTests, addContractTests, addCudaTests})
    addTests(suite);
  std::erase_if(suite.tests, [&](const Test &test) { return !options.selects(test); });
  if (int index = 0; options.half)
    std::erase_if(suite.tests, [&](const Test &) { return index++ % 2 != options.half; });

  if (options.list) {
    for (const Test &test : suite.tests)
      std::printf("%s\n", test.name.c_str());
    return 0;
  }
  if (flashrt_device_available(suite.device) != FLASHRT_OK) {
    std::printf("nothing was run: %s\n", flashrt_last_error());
    return 77;
  }
  std::signal(SIGTERM, nameRunningTest);
  return run(suite, options.verbose);
}
