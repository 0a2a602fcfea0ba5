// Bad input gets a status and a reason that gives the clashing values, and nothing is written.
#include "Call.h"

#include <algorithm>
#include <set>

namespace conformance {
namespace {

using Params = flashrt_attention_params;

const Case dense{.heads = 4, .kvHeads = 2, .queries = 5, .dtype = FLASHRT_F16};
const Case packed{.queryLengths = {3, 4, 5}, .keyLengths = {6, 7, 8}, .dtype = FLASHRT_F16};
const Case paged{
    .queryLengths = {3, 4, 5}, .keyLengths = {6, 7, 8}, .pageSize = 4, .dtype = FLASHRT_F16};

const Case training{
    .heads = 2, .queries = 5, .dropout = 0.5F, .backward = true, .dtype = FLASHRT_F16};

void addBadGradients(Suite &suite) {
  auto add = [&](const std::string &name, void (*spoil)(Call &), const char *reason) {
    suite.add("bad/gradient/" + name, [=, device = suite.device] {
      Call call(training, device);
      call.requireKernel();
      spoil(call);
      expectError(call.backward(), FLASHRT_INVALID_ARGUMENT, reason);
      expect(call.tensor("grad_query").isBlank(), "a gradient was written");
    });
  };
  add("struct-size", [](Call &c) { c.gradients.struct_size = 8; }, "flashrt_gradients_init()");
  add("no-lse", [](Call &c) { c.params.lse.data = nullptr; }, "lse.data is null");
  add("null", [](Call &c) { c.gradients.grad_key.data = nullptr; }, "grad_key.data is null");
  add(
      "type", [](Call &c) { c.gradients.grad_output.dtype = FLASHRT_F32; },
      "grad_output is f32 but query is f16");
  add("overlap", [](Call &c) { c.gradients.grad_value.strides[1] = 0; }, "grad_value overlaps");
  add(
      "shared", [](Call &c) { c.gradients.grad_value = c.gradients.grad_key; },
      "grad_key overlaps grad_value");
  add("no-bias", [](Call &c) { c.gradients.grad_bias = c.params.lse; }, "grad_bias needs bias");
  add("no-sinks", [](Call &c) { c.gradients.grad_sinks = c.params.lse; }, "grad_sinks needs sinks");
  suite.add("bad/gradient/paged", [device = suite.device] {
    expectError(Call(paged, device).backward(), FLASHRT_INVALID_ARGUMENT, "paged keys take");
  });
}

void addBadParams(Suite &suite) {
  auto add = [&](const std::string &name, const Case &c, void (*spoil)(Params &),
                 const char *reason) {
    suite.add("bad/" + name, [=, device = suite.device] {
      Call call(c, device);
      spoil(call.params);
      expectError(call.forward(), FLASHRT_INVALID_ARGUMENT, reason);
      expect(call.tensor("output").isBlank(), "the output was written");
    });
  };
  add("struct-size", dense, [](Params &p) { p.struct_size = 8; }, "struct_size is 8");
  add("device", dense, [](Params &p) { p.device = 9; }, "no device number 9");
  add("batch", dense, [](Params &p) { p.batch = -1; }, "batch must be at least 0, but is -1");
  add("width", dense, [](Params &p) { p.key_width = 0; }, "key_width must be at least 1");
  add("groups", dense, [](Params &p) { p.kv_heads = 3; }, "3 KV heads evenly among 4");
  add(
      "mixed-types", dense, [](Params &p) { p.value.dtype = FLASHRT_BF16; },
      "value is bf16 but query is f16");
  add("unknown-type", dense, [](Params &p) { p.query.dtype = 77; }, "but is an unknown type");
  add("mask-type", dense, [](Params &p) { p.mask = p.query; }, "mask must be bool, but is f16");
  add("null", dense, [](Params &p) { p.key.data = nullptr; }, "key.data is null");
  add(
      "unaligned", dense, [](Params &p) { p.key.data = static_cast<char *>(p.key.data) + 1; },
      "not aligned to its 2-byte");
  add(
      "overlap", dense, [](Params &p) { p.output.strides[2] = 0; },
      "output overlaps itself: its sizes are 1, 4, 5 and 32, and its strides 640, 160, 0 and 1");
  add("in-place", dense, [](Params &p) { p.query = p.output; }, "output overlaps query");
  add(
      "vast-stride", dense, [](Params &p) { p.key.strides[2] = INT64_MIN; },
      "key would not fit in memory");
  add(
      "vast-size", dense, [](Params &p) { p.batch = p.query_length = int64_t{1} << 28; },
      "query would not fit in memory");
  add("scale", dense, [](Params &p) { p.scale = INFINITY; }, "scale must be finite");
  add("cap", dense, [](Params &p) { p.cap = -2; }, "cap must be positive");
  add("window", dense, [](Params &p) { p.window_left = -2; }, "window_left must be at least -1");
  add(
      "hidden-score", dense, [](Params &p) { p.empty_rows = FLASHRT_EMPTY_ROWS_FILL; },
      "hidden_score must be finite and at most -9984");
  add("lone-segments", packed, [](Params &p) { p.key_segments = p.key_starts; }, "together");
  add("score-type", dense, [](Params &p) { p.score_type = FLASHRT_I32; }, "score_type must be");
  add("reserved", dense, [](Params &p) { p.reserved = 1; }, "reserved must be 0");
  add("page-size", paged, [](Params &p) { p.page_size = 0; }, "page_size must be at least 1");
  add("no-lengths", paged, [](Params &p) { p.key_lengths = {}; }, "page_table needs key_lengths");
  add("paged-and-packed", paged, [](Params &p) { p.key_starts = p.query_starts; }, "both paged");
  for (const float probability : {-0.25F, 1.0F, NAN})
    suite.add("bad/dropout/" + std::to_string(probability), [=, device = suite.device] {
      Call call(training, device);
      call.params.dropout = probability;
      expectError(call.forward(), FLASHRT_INVALID_ARGUMENT, "at least 0 and below 1, but is");
      expectError(call.backward(), FLASHRT_INVALID_ARGUMENT, "at least 0 and below 1, but is");
    });
  add("no-seed", dense, [](Params &p) { p.dropout = 0.5F; }, "dropout needs dropout_seed");
  add("seed-type", training, [](Params &p) { p.dropout_seed.dtype = FLASHRT_I32; }, "must be i64");
  add(
      "first-head", training, [](Params &p) { p.first_head = -1; },
      "first_head must be at least 0");
  add("paged-probabilities", paged, [](Params &p) { p.probabilities = p.lse; }, "paged keys take");

  suite.add("bad/null-params", [] {
    expectError(flashrt_attention_forward(nullptr), FLASHRT_INVALID_ARGUMENT, "params is null");
  });
  if (suite.device == FLASHRT_DEVICE_CPU)
    suite.add("bad/too-wide", [device = suite.device] {
      Call call({.queries = 1, .width = 1025, .dtype = FLASHRT_F16}, device);
      expectError(call.forward(), FLASHRT_UNSUPPORTED, "widths of 1025 and 1025");
    });
}

/// Draws strides and places for output and value within one buffer, and counts the uses of its
/// elements. Validation reads none of them.
void checkOverlaps(flashrt_device device) {
  Call call({.batch = 2, .heads = 3, .queries = 2, .width = 3, .lse = false}, device);
  std::vector<float> buffer(400);
  std::map<std::string, int> verdicts;
  for (int64_t round = 0; round < 3000; ++round) {
    auto draw = [&](flashrt_view &view, int64_t which) {
      auto below = [&](int bound, int64_t axis) {
        return int(bound * uniform({round, which, axis, 0}, 9));
      };
      const int64_t first = 150 + below(100, 4);
      view.data = &buffer[first];
      for (int axis = 0; axis < 4; ++axis)
        view.strides[axis] = below(49, axis) - 24;
      std::multiset<int64_t> elements;
      for (int n = 0; n < 36; ++n)
        elements.insert(first + n / 18 * view.strides[0] + n / 6 % 3 * view.strides[1] +
                        n / 3 % 2 * view.strides[2] + n % 3 * view.strides[3]);
      return elements;
    };
    const auto written = draw(call.params.output, 0), read = draw(call.params.value, 1);
    std::string verdict;
    if (std::ranges::adjacent_find(written) != written.end())
      verdict = "output overlaps itself";
    else if (std::ranges::any_of(read, [&](int64_t element) { return written.contains(element); }))
      verdict = "output overlaps value";
    expectError(flashrt_attention_validate(&call.params, nullptr),
                verdict.empty() ? FLASHRT_OK : FLASHRT_INVALID_ARGUMENT, verdict);
    ++verdicts[verdict];
  }
  expect(verdicts.size() == 3, "some verdict never came up");
}

constexpr double stale = 999;

/// Each token's lse and then its output, from a call that finds both stale.
std::vector<double> runOnStale(Call &call, const Case &c) {
  Tensor &output = call.tensor("output"), &lse = call.tensor("lse");
  const int64_t tokens = call.params.query_tokens;
  for (int64_t token = 0; token < tokens; ++token) {
    lse.set({0, 0, token, 0}, stale);
    for (int64_t d = 0; d < c.valueWidth; ++d)
      output.set({0, 0, token, d}, stale);
  }
  expectOk(call.forward());
  std::vector<double> rows;
  for (int64_t token = 0; token < tokens; ++token) {
    rows.push_back(lse.take({0, 0, token, 0}));
    for (int64_t d = 0; d < c.valueWidth; ++d)
      rows.push_back(output.take({0, 0, token, d}));
  }
  expect(output.isBlank() && lse.isBlank(), "memory beside the results was written");
  return rows;
}

struct BadTable {
  std::function<void(Call &)> spoil;
  const char *reason;
  int64_t firstLost, endOfLost; // The queries of the sequences that break a rule.
  bool spoilsTwo = false;       // A card may then report either.
};

/// Validation names the culprit, and a call on the host refuses likewise. One on a card cannot. It
/// gives NaN in just the culprit's rows, and leaves the reason for later.
void checkBadTable(const Case &c, const BadTable &table, flashrt_device device) {
  Call call(c, device);
  expectOk(call.validate());
  const std::vector<double> good = runOnStale(call, c);
  expectOk(flashrt_deferred_error(device, nullptr));

  table.spoil(call);
  expectError(call.validate(), FLASHRT_INVALID_ARGUMENT, table.reason);
  if (device != FLASHRT_DEVICE_CUDA) {
    expectError(call.forward(), FLASHRT_INVALID_ARGUMENT, table.reason);
    expect(call.tensor("output").isBlank(), "the output was written");
  } else {
    const std::vector<double> rows = runOnStale(call, c);
    expectError(flashrt_deferred_error(device, nullptr), FLASHRT_INVALID_ARGUMENT,
                table.spoilsTwo ? "sequence " : table.reason);
    for (size_t index = 0; index < rows.size(); ++index) {
      const int64_t token = int64_t(index) / (1 + c.valueWidth);
      const bool lost = token >= table.firstLost && token < table.endOfLost;
      expect(lost ? std::isnan(rows[index]) : rows[index] == good[index], "token ", token,
             " holds ", rows[index]);
    }
  }
  expectOk(flashrt_deferred_error(device, nullptr));
}

void addBadTables(Suite &suite) {
  auto add = [&](const std::string &name, const Case &c, const BadTable &table) {
    suite.add("bad/" + name, [=, device = suite.device] { checkBadTable(c, table, device); });
  };
  auto set = [](const char *table, Index index, double value) {
    return [=](Call &call) { call.tensor(table).set(index, value); };
  };
  // The packed starts are 2, 5, 9, 14 of 16 queries, and 2, 8, 15, 23 of 25 keys.
  add("decreasing-starts", packed,
      {set("query_starts", {2}, 4), "sequence 1: query_starts decreases from 5 to 4", 4, 14, true});
  add("negative-start", packed,
      {set("key_starts", {0}, -1e9), "sequence 0: key_starts begins at -1", 2, 5});
  add("overrunning-queries", packed,
      {set("query_starts", {3}, 1e9),
       "sequence 2: query_starts ends at 1000000000 but query_tokens is 16", 9, 16});
  add("overrunning-keys", packed,
      {set("key_starts", {3}, 26), "sequence 2: key_starts ends at 26", 9, 14});
  add("length-above-bound", packed,
      {set("key_starts", {3}, 24), "sequence 2: its length is 9 but key_length is 8", 9, 14});
  add("page-too-high", paged,
      {set("page_table", {1, 1}, 1e9),
       "sequence 1: its page 1 has id 1000000000 but page_count is 8", 5, 9});
  add("page-negative", paged,
      {set("page_table", {2, 0}, -7), "sequence 2: its page 0 has id -7", 9, 14});
  add("paged-length", paged,
      {set("key_lengths", {1}, 1e9), "sequence 1: it has 1000000000 keys", 5, 9});
  add("paged-length-negative", paged,
      {set("key_lengths", {0}, -1), "sequence 0: it has -1 keys", 2, 5});

  Case wide = paged;
  wide.indexType = FLASHRT_I64;
  add("page-beyond-32-bits", wide,
      {set("page_table", {1, 0}, 0x1p32), "sequence 1: its page 0 has id 4294967296", 5, 9});

  Case atoms = paged;
  atoms.atomQueries = 8;
  add("atom-page", atoms, {set("page_table", {1, 0}, 8), "atom 1: its page 0 has id 8", 5, 9});
  add("atom-queries", atoms,
      {[](Call &call) { call.atom(2).query_count = 8; },
       "atom 2: its queries run from 9 to 17 but query_tokens is 16", 9, 16});
  add("atom-keys", atoms,
      {[](Call &call) { call.atom(0).page_count = 1; }, "atom 0: 6 keys do not fit in 1 pages of 4",
       2, 5});
}

} // namespace

void addBadInputTests(Suite &suite) {
  addBadParams(suite);
  addBadGradients(suite);
  addBadTables(suite);
  suite.add("bad/overlaps", [device = suite.device] { checkOverlaps(device); });
}

} // namespace conformance
