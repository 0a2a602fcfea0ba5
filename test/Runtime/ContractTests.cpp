// What the C interface promises beyond values: rounding, threads, determinism and memory.
#include "Call.h"
#include "reference/Rounding.h"

#include <fstream>
#include <future>
#include <latch>

namespace conformance {
namespace {

/// Averages four values that are equal or one step apart, which f32 does exactly. Their exponents
/// cover all of f16, subnormals included, and the middle of bf16.
void checkRounding(flashrt_device device, flashrt_dtype dtype, int64_t queries) {
  const flashrt::reference::ShortFloat format(dtype);
  const int64_t first = dtype == FLASHRT_F16 ? 0 : 0x2000, step = dtype == FLASHRT_F16 ? 123 : 63;
  const Field neighbours = [=](At at) {
    const int64_t index = at.b * 64 + at.j, sign = index % 5 == 0 ? 0x8000 : 0;
    return format.decode(uint16_t(sign + first + step * index + (at.i < at.h ? 1 : 0)));
  };
  const Case c{.batch = 4,
               .heads = 4,
               .queries = queries,
               .keys = 4,
               .width = 64,
               .query = [](At) { return 0; },
               .value = neighbours,
               .dtype = dtype};
  const Result actual = Call(c, device).run(), exact = Call::exact(c).run();
  for (size_t index = 0; index < exact.output.size(); ++index)
    expect(actual.output[index] == roundTo(dtype, exact.output[index]), exact.output[index],
           " was rounded to ", actual.output[index]);
}

void checkConcurrentCallers(flashrt_device device) {
  constexpr int callers = 8;
  std::latch start(callers);
  auto caller = [&](int index) {
    start.arrive_and_wait();
    const Case c{.heads = 2,
                 .queries = 1 + 9 * index,
                 .keys = 140,
                 .causal = index % 2 == 0,
                 .query = noise(10 + index),
                 .dtype = FLASHRT_F16};
    Call call(c, device);
    flashrt_attention_params bad = call.params;
    bad.batch = -1 - index;
    for (int round = 0; round < 3; ++round) {
      judge(c, call.run());
      expectError(flashrt_attention_forward(&bad), FLASHRT_INVALID_ARGUMENT,
                  "but is " + std::to_string(bad.batch));
    }
  };
  std::vector<std::future<void>> outcomes(callers);
  for (int index = 0; index < callers; ++index)
    outcomes[index] = std::async(std::launch::async, caller, index);
  for (std::future<void> &outcome : outcomes)
    outcome.get();
}

void checkDeterminism(flashrt_device device) {
  const Case c{.heads = 2,
               .kvHeads = 1,
               .queryLengths = {1, 60, 2},
               .keyLengths = {5000, 70, 900},
               .width = 16,
               .pageSize = 16,
               .causal = true,
               .bottomRight = true,
               .threads = 4,
               .dtype = FLASHRT_BF16};
  Call call(c, device);
  const Result first = call.run();
  for (int round = 0; round < 4; ++round)
    expect(call.run() == first, "run ", round + 2, " differs from the first");
}

/// A field of /proc/self/status, in KiB.
int64_t memoryFigure(const std::string &name) {
  std::ifstream status("/proc/self/status");
  int64_t figure = -1;
  for (std::string word; figure < 0 && status >> word;)
    if (word == name)
      status >> figure;
  expect(figure >= 0, "cannot read ", name);
  return figure;
}

/// The bytes beyond its operands that one pass of the call takes.
int64_t memoryOf(Call &call, flashrt_status (Call::*pass)()) {
  std::ofstream("/proc/self/clear_refs") << "5"; // Resets the peak.
  const int64_t before = memoryFigure("VmRSS:");
  expectOk((call.*pass)());
  return call.params.device == FLASHRT_DEVICE_CUDA ? int64_t(call.params.workspace_size)
                                                   : 1024 * (memoryFigure("VmHWM:") - before);
}

/// A matrix of scores would take 64 MiB at the first length, and 1 GiB at the second.
void checkBackwardMemory(flashrt_device device) {
  for (int64_t tokens : {4096, 16384}) {
    Call call({.queries = tokens,
               .width = 16,
               .causal = true,
               .backward = true,
               .threads = 2,
               .dtype = FLASHRT_F16},
              device);
    call.requireKernel();
    expectOk(call.forward());
    const int64_t extra = memoryOf(call, &Call::backward), limit = (12 << 20) + 1024 * tokens;
    expect(extra <= limit, tokens, " tokens took ", extra, " bytes beyond the operands");
  }
}

void checkLongSequence(flashrt_device device) {
  constexpr int64_t tokens = 32768, checked = 4, limit = 64 << 20;
  Case c{.queries = tokens, .width = 16, .causal = true, .lse = false, .dtype = FLASHRT_F16};
  Call call(c, device);
  const int64_t extra = memoryOf(call, &Call::forward);
  expect(extra <= limit, "the call took ", extra, " bytes beyond its operands");

  // The last rows are a small problem of their own.
  Result result = call.collect();
  result.output.erase(result.output.begin(), result.output.end() - checked * c.width);
  c.queries = checked;
  c.bottomRight = true;
  c.query = [all = c.query](At at) { return all({at.b, at.h, at.i + tokens - checked, at.j}); };
  judge(c, result);
}

} // namespace

void addContractTests(Suite &suite) {
  const flashrt_device device = suite.device;
  for (int64_t queries : {1, 17}) {
    const std::string name = "contract/rounding/" + std::to_string(queries) + "q";
    suite.add(name + "/f16", [=] { checkRounding(device, FLASHRT_F16, queries); });
    suite.add(name + "/bf16", [=] { checkRounding(device, FLASHRT_BF16, queries); });
  }
  suite.add("contract/concurrent-callers", [=] { checkConcurrentCallers(device); });
  suite.add("contract/determinism", [=] { checkDeterminism(device); });
  if (device == FLASHRT_DEVICE_REFERENCE)
    return;
  suite.add("contract/long-sequence", [=] { checkLongSequence(device); }, true);
  suite.add("contract/long-sequence/backward", [=] { checkBackwardMemory(device); }, true);
}

} // namespace conformance
