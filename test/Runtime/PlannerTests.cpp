// Planning atoms, and asking which sizes suit a target.
#include "Call.h"

#include <algorithm>

namespace conformance {
namespace {

/// The call's parameters with its lengths on the host, where the planner reads them.
flashrt_attention_params withHostLengths(Call &call) {
  flashrt_attention_params params = call.params;
  params.query_starts.data = call.tensor("query_starts").hostAddress({});
  params.key_lengths.data = call.tensor("key_lengths").hostAddress({});
  return params;
}

std::vector<flashrt_atom> plan(Call &call, int32_t maxQueries, int32_t workers) {
  const flashrt_attention_params params = withHostLengths(call);
  int64_t count = -1;
  expectOk(flashrt_plan_atoms(&params, maxQueries, workers, nullptr, 0, &count));
  std::vector<flashrt_atom> atoms(count);
  expectOk(flashrt_plan_atoms(&params, maxQueries, workers, atoms.data(), count, &count));
  return atoms;
}

Case mixedBatch(std::vector<int64_t> queries, std::vector<int64_t> keys) {
  return {.heads = 2,
          .kvHeads = 1,
          .queryLengths = std::move(queries),
          .keyLengths = std::move(keys),
          .pageSize = 16,
          .causal = true,
          .bottomRight = true,
          .dtype = FLASHRT_F16};
}

void checkPlannedValues(flashrt_device device) {
  const Case c = mixedBatch({1, 90, 0, 1, 7}, {140, 100, 5, 0, 7});
  for (int32_t maxQueries : {32, 25}) {
    Call call(c, device);
    call.useAtoms(plan(call, maxQueries, 4), maxQueries);
    expectOk(call.validate());
    judge(c, call.run());
  }
}

/// Workers that each take the next atom when they are free should finish within a tenth.
void checkBalance(flashrt_device device) {
  constexpr int workers = 8;
  Call call(mixedBatch({1, 1, 1500, 1, 200, 1}, {3000, 20, 1500, 900, 2500, 4000}), device);
  std::vector<int64_t> loads(workers);
  int64_t total = 0;
  for (const flashrt_atom &atom : plan(call, 1024, workers)) {
    const int64_t scores = int64_t{atom.query_count} * (atom.position + atom.query_count);
    *std::ranges::min_element(loads) += scores;
    total += scores;
  }
  const int64_t most = std::ranges::max(loads);
  expect(total > 0 && 10 * most * workers <= 11 * total, "one worker has ", most, " of ", total);
}

void checkBadPlans(flashrt_device device) {
  Call call(mixedBatch({40, 1}, {40, 9}), device);
  flashrt_attention_params params = withHostLengths(call);
  flashrt_atom atom{};
  int64_t count = 0;
  auto expectRefusal = [&](int32_t maxQueries, const char *reason) {
    expectError(flashrt_plan_atoms(&params, maxQueries, 1, &atom, 1, &count),
                FLASHRT_INVALID_ARGUMENT, reason);
    expect(atom.query_count == 0, "an atom was written");
  };
  expectRefusal(0, "must be positive");
  expectRefusal(16, "4 atoms but capacity is 1");
  call.tensor("key_lengths").set({1}, 41);
  expectRefusal(16, "sequence 1: it has 41 keys");
  params.page_table.dtype = FLASHRT_I64;
  expectRefusal(16, "page_table has i64");
}

/// The sizes that docs/runtime.md and docs/cuda.md give for each kernel's tiles.
void checkBlockSizes() {
  const struct {
    const char *target;
    flashrt_dtype dtype;
    int64_t width, queries, pageSize;
  } cases[] = {{"cpu", FLASHRT_F32, 64, 576, 128},    {"cpu", FLASHRT_F16, 80, 384, 128},
               {"cpu", FLASHRT_BF16, 128, 288, 128},  {"cpu", FLASHRT_F32, 256, 192, 128},
               {"sm_75", FLASHRT_F16, 128, 64, 32},   {"sm_80", FLASHRT_F16, 64, 128, 128},
               {"sm_80", FLASHRT_BF16, 128, 128, 64}, {"sm_86", FLASHRT_F16, 256, 128, 32},
               {"sm_90", FLASHRT_F32, 64, 64, 32}};
  flashrt_block_sizes sizes{};
  for (const auto &[target, dtype, width, queries, pageSize] : cases) {
    expectOk(flashrt_preferred_block_sizes(target, dtype, width, width, &sizes));
    expect(sizes.queries == queries && sizes.page_size == pageSize, target, " gave ", sizes.queries,
           " and ", sizes.page_size, " at a width of ", width);
  }
  expectError(flashrt_preferred_block_sizes("sm_60", FLASHRT_F16, 64, 64, &sizes),
              FLASHRT_INVALID_ARGUMENT, "no target named 'sm_60'");
  expectError(flashrt_preferred_block_sizes("cpu", FLASHRT_F32, 1025, 64, &sizes),
              FLASHRT_UNSUPPORTED, "widths of 1025 and 64; the limits are 1024 and 1024");
  expectError(flashrt_preferred_block_sizes("cpu", 40, 64, 64, &sizes), FLASHRT_UNSUPPORTED,
              "an unknown type");
}

} // namespace

void addPlannerTests(Suite &suite) {
  const flashrt_device device = suite.device;
  suite.add("planner/values", [=] { checkPlannedValues(device); });
  suite.add("planner/balance", [=] { checkBalance(device); });
  suite.add("planner/bad-input", [=] { checkBadPlans(device); });
  suite.add("planner/block-sizes", checkBlockSizes);
}

} // namespace conformance
