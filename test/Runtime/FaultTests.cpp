// Inputs on which other attention libraries have gone wrong. Unused cache slots, unused pages and
// the gaps between strided elements hold NaN in every test of the suite.
#include "Call.h"

namespace conformance {
namespace {

void addEmptySequences(Suite &suite) {
  addCase(suite, "fault/empty-sequences",
          {.heads = 2, .queryLengths = {0, 20, 4, 0, 9}, .keyLengths = {7, 0, 30, 0, 9}});
  Case step{.heads = 8, .kvHeads = 2, .queryLengths = {1, 0, 1, 1}, .keyLengths = {40, 9, 0, 3}};
  addCase(suite, "fault/empty-sequences-in-decode", step);
  step.pageSize = 16;
  addCase(suite, "fault/empty-sequences-in-paged-decode", step);
  addCase(suite, "fault/no-batch", {.batch = 0, .queries = 4});
  addCase(suite, "fault/no-queries", {.queries = 0, .keys = 4});
  addCase(suite, "fault/no-keys", {.heads = 2, .queries = 20, .keys = 0, .sinks = true});
  addCase(suite, "fault/mean-of-no-keys",
          {.queries = 3, .keys = 0, .emptyRows = FLASHRT_EMPTY_ROWS_MEAN});
  addCase(suite, "fault/nan-in-unused-slots",
          {.heads = 2, .queryLengths = {1, 20}, .keyLengths = {1, 65}, .pageSize = 64});
}

void addLargeIndices(Suite &suite) {
  for (const std::string operand : {"query", "key", "value", "output"}) {
    Case c{.batch = 2, .queries = 17, .farOperand = operand, .dtype = FLASHRT_F16};
    addTypedCase(suite, "fault/far-sequence/" + operand, c);
    c.storage.order = {2, 0, 1, 3};
    addTypedCase(suite, "fault/far-token/" + operand, c);
  }
  addCase(suite, "fault/far-page",
          {.queries = 1, .keyLengths = {60, 50}, .pageSize = 4, .farOperand = "key"});
  addTypedCase(
      suite, "fault/many-heads",
      {.batch = 257, .heads = 256, .queries = 1, .keys = 2, .width = 8, .dtype = FLASHRT_F16},
      true);
  addTypedCase(suite, "fault/many-sequences",
               {.batch = 65537, .queries = 1, .keys = 2, .width = 8, .dtype = FLASHRT_BF16}, true);
}

void addStrides(Suite &suite) {
  const std::pair<std::string, Storage> storages[] = {
      {"bshd", {.order = {0, 2, 1, 3}}},       {"sbhd", {.order = {2, 0, 1, 3}}},
      {"transposed", {.order = {0, 1, 3, 2}}}, {"sliced", {.gap = 64}},
      {"unaligned", {.gap = 3, .shift = 1}},   {"every-other", {.step = 2}},
      {"reversed", {.reversed = true}}};
  for (int64_t queries : {65, 1}) {
    const std::string suffix = "/" + std::to_string(queries) + "q";
    Case c{.batch = 2, .heads = 2, .queries = queries, .keys = 129, .width = 16};
    for (const auto &[name, storage] : storages) {
      c.storage = storage;
      addCase(suite, ("fault/strides/" + name).append(suffix), c);
    }
    c.storage = {};
    c.broadcastKeys = {true, true, false, false};
    addCase(suite, "fault/strides/one-cache-for-all" + suffix, c);
    c.broadcastKeys = {false, false, true, false};
    addCase(suite, "fault/strides/one-key-repeated" + suffix, c);
  }
}

/// Numbers whose sums and products overflow, where they are legal.
void addExtremeIntegers(Suite &suite) {
  suite.add("gradient/extreme-integers/unused-strides", [device = suite.device] {
    const Case c{.queries = 20, .keys = 1, .backward = true};
    Call call(c, device);
    for (flashrt_view *view : {&call.params.key, &call.params.value, &call.gradients.grad_key})
      std::fill_n(view->strides, 3, INT64_MIN);
    judge(c, call.run());
  });

  constexpr int64_t most = INT64_MAX, least = INT64_MIN, far = int64_t{1} << 62;
  const std::pair<std::string, Case> bands[] = {
      {"offsets", {.causal = true, .offsets = {least, most}}},
      {"open-window", {.offsets = {least, most}}},
      {"far-left", {.left = far - 4, .offsets = {far, far - 9}}},
      {"far-right", {.right = far + 4, .offsets = {-far, -far - 9}}},
      {"farthest-left", {.causal = true, .left = most, .offsets = {most, most - 7}}},
      {"farthest-right", {.left = most, .right = most, .offsets = {least, least + 7}}},
      {"alibi", {.offsets = {least, most}, .alibi = true}}};
  for (auto [name, c] : bands) {
    c.batch = 2;
    c.queries = c.keys = 20;
    c.indexType = FLASHRT_I64;
    addCase(suite, "fault/extreme-integers/" + name, c);
    c.backward = true;
    addCase(suite, "gradient/extreme-integers/" + name, c);
  }
}

/// Noise, but for a first element that adds `size` times the other operand's to every score.
Field withFirst(double size, int seed) {
  return [size, rest = noise(seed)](At at) { return at.j == 0 ? size : rest(at); };
}

void addExtremeScores(Suite &suite) {
  for (int64_t queries : {40, 1}) {
    const std::string suffix = "/" + std::to_string(queries) + "q";
    Case c{.queries = queries,
           .keys = 140,
           .width = 16,
           .causal = true,
           .bottomRight = true,
           .scale = 1,
           .query = withFirst(256, 1),
           .key = withFirst(-256, 2),
           .hugeScores = true};
    addCase(suite, "fault/scores-below-50000" + suffix, c);
    c.key = withFirst(320, 2);
    addCase(suite, "fault/scores-beyond-f16" + suffix, c);
    addCase(suite, "fault/every-key-biased-lowest" + suffix,
            {.queries = queries, .keys = 140, .bias = [](At at) { return at.i % 2 ? 0 : lowest; }});
  }
  Case split{.heads = 2,
             .kvHeads = 1,
             .queries = 1,
             .keys = 4200,
             .width = 16,
             .bias = [](At) { return lowest; },
             .threads = 4};
  addCase(suite, "fault/every-key-biased-lowest/split", split);
  split.bias = [](At at) { return (at.h == 0 ? at.j > 100 : at.j < 4100) ? -INFINITY : 0; };
  addCase(suite, "fault/merge-with-empty-parts", split);
}

} // namespace

void addFaultTests(Suite &suite) {
  addEmptySequences(suite);
  addLargeIndices(suite);
  addStrides(suite);
  addExtremeScores(suite);
  addExtremeIntegers(suite);
  Case tall{.heads = 2, .queries = 150, .keys = 20, .causal = true, .bottomRight = true};
  addCase(suite, "fault/more-queries-than-keys", tall);
  tall.left = 6;
  addCase(suite, "fault/more-queries-than-keys/window", tall);
}

} // namespace conformance
