// Each term of the formula on dense operands, alone and together, and the edges of tiles.
#include "Case.h"

namespace conformance {
namespace {

using std::to_string;

/// Adds the case with many queries, with the few of a decoding step, and with its gradients.
void addShapes(Suite &suite, const std::string &name, Case c) {
  c.batch = 2;
  c.heads = 2;
  c.kvHeads = 1;
  c.keys = 150;
  for (int64_t queries : {70, 3}) {
    c.queries = queries;
    addCase(suite, "formula/" + name + "/" + to_string(queries) + "q", c);
  }
  c.queries = 37;
  c.lse = c.backward = true;
  c.gradLse = noise(7);
  for (flashrt_dtype dtype : {FLASHRT_F32, FLASHRT_F16, FLASHRT_BF16}) {
    c.dtype = dtype;
    addTypedCase(suite, "gradient/formula/" + name, c, dtype == FLASHRT_BF16);
  }
}

void addScores(Suite &suite) {
  addShapes(suite, "plain", {.lse = false});
  addShapes(suite, "scale", {.scale = 0.4F});
  addShapes(suite, "negative-scale", {.causal = true, .bottomRight = true, .scale = -0.3F});
  addShapes(suite, "zero-scale", {.causal = true, .scale = 0});
  addShapes(suite, "runtime-scale", {.scale = 0.25F, .runtimeScale = true});
  addShapes(suite, "tight-cap", {.scale = 1, .cap = 2});
  addShapes(suite, "loose-cap", {.cap = 50});
  addShapes(suite, "vast-cap", {.cap = 3e38F});
  addShapes(suite, "tiny-cap", {.cap = 1e-40F});
  addShapes(suite, "alibi", {.bottomRight = true, .alibi = true});
  addShapes(suite, "sinks", {.causal = true, .offsets = {-2, 9}, .sinks = true});
  addShapes(suite, "bias", {.bias = noise(4)});
  addShapes(suite, "short-bias", {.bias = noise(4), .biasLikeQuery = true});
  addShapes(suite, "bias-per-key", {.bias = noise(4), .broadcast = {false, true, true, false}});
  addShapes(suite, "bias-per-query", {.bias = noise(4), .broadcast = {true, false, false, true}});
  addShapes(suite, "infinite-bias",
            {.bias = [](At at) { return at.i == 1 || at.j < 130 ? -INFINITY : 0; }});
  addShapes(suite, "rising-scores", {.bias = [](At at) { return double(at.j) - 150; }});
}

void addMasks(Suite &suite) {
  const Field coin = [](At at) { return uniform(at, 5) < 0.6; };
  addShapes(suite, "causal", {.causal = true});
  addShapes(suite, "causal-bottom-right", {.causal = true, .bottomRight = true});
  addShapes(suite, "offsets", {.causal = true, .offsets = {-20, 300}, .indexType = FLASHRT_I64});
  addShapes(suite, "window", {.bottomRight = true, .left = 17, .right = 5});
  addShapes(suite, "window-left", {.bottomRight = true, .left = 40});
  addShapes(suite, "window-right", {.right = 40});
  addShapes(suite, "window-of-one", {.left = 0, .right = 0});
  addShapes(suite, "window-causal", {.causal = true, .bottomRight = true, .left = 31, .right = 9});
  addShapes(suite, "window-huge", {.bottomRight = true, .left = INT64_MAX, .right = INT64_MAX});
  addShapes(suite, "right-padding", {.keyValid = [](At at) { return at.j < 20 + 109 * at.b; }});
  addShapes(suite, "left-padding", {.keyValid = [](At at) { return at.j > 20 + 109 * at.b; }});
  addShapes(suite, "holes", {.queryValid = coin, .keyValid = coin});
  addShapes(suite, "query-padding", {.queryValid = [](At at) { return at.i < 2 * at.b; }});
  addShapes(suite, "segments",
            {.querySegments = [](At at) { return int((at.i + at.b) / 25); },
             .keySegments = [](At at) { return int(at.j / 70); }});
  addShapes(suite, "recurring-wide-segments",
            {.querySegments = [](At at) { return double(at.i % 4 - 1) * 0x1p32; },
             .keySegments = [](At at) { return double(at.j % 3 - 1) * 0x1p32; },
             .indexType = FLASHRT_I64});
  addShapes(suite, "mask", {.mask = coin});
  addShapes(suite, "mask-per-key", {.mask = coin, .broadcast = {false, true, true, false}});
  addShapes(suite, "mask-per-query", {.mask = coin, .broadcast = {true, false, false, true}});
  addShapes(suite, "mask-of-blocks",
            {.mask = [](At at) { return (at.i / 64 + at.j / 128 + at.b) % 2 == 0; },
             .broadcast = {false, true, false, false}});
  addShapes(suite, "everything",
            {.causal = true,
             .bottomRight = true,
             .left = 120,
             .scale = 0.3F,
             .runtimeScale = true,
             .cap = 5,
             .alibi = true,
             .sinks = true,
             .bias = noise(4),
             .mask = coin,
             .queryValid = [](At at) { return at.i != 1; },
             .keyValid = [](At at) { return at.j % 7 != 0; },
             .querySegments = [](At at) { return double(at.i % 2); },
             .keySegments = [](At at) { return double(at.j % 2); }});
}

void addEmptyRows(Suite &suite) {
  // The first rows of one sequence see no key, and no row of the other does.
  Case c{.causal = true, .keyValid = [](At at) { return at.b == 0 && at.j > 1; }};
  auto add = [&](const char *name, flashrt_empty_rows mode, float hiddenScore) {
    c.emptyRows = mode;
    c.hiddenScore = hiddenScore;
    addShapes(suite, std::string("empty-rows-") + name, c);
  };
  add("zero", FLASHRT_EMPTY_ROWS_ZERO, 0);
  add("mean", FLASHRT_EMPTY_ROWS_MEAN, 0);
  add("fill", FLASHRT_EMPTY_ROWS_FILL, -1e9F);
  add("swallowing-penalty", FLASHRT_EMPTY_ROWS_PENALTY, lowest);
  c.hugeScores = true;
  add("penalty", FLASHRT_EMPTY_ROWS_PENALTY, -10000);
  c.hugeScores = false;
  c.sinks = true;
  add("mean-with-sinks", FLASHRT_EMPTY_ROWS_MEAN, 0);
  c.sinks = false;
  c.bias = [](At at) { return at.j % 3 == 2 ? lowest : 0; };
  add("stacked-penalties", FLASHRT_EMPTY_ROWS_PENALTY, lowest);
  add("fill-above-bias", FLASHRT_EMPTY_ROWS_FILL, -10000);
  c.bias = [](At at) { return at.j < 4 ? -INFINITY : 0; };
  add("mean-by-infinite-bias", FLASHRT_EMPTY_ROWS_MEAN, 0);
}

void addEdges(Suite &suite) {
  for (int64_t length : {1, 2, 7, 8, 9, 15, 16, 17, 33, 63, 64, 65, 127, 128, 129, 257})
    addCase(suite, "length/" + to_string(length),
            {.queries = length, .width = 16, .causal = length % 2 == 1});
  for (int64_t width : {1, 3, 8, 20, 40, 64, 72, 80, 96, 128, 160, 200, 255, 256})
    for (int64_t queries : {1, 19})
      addCase(suite, "width/" + to_string(width) + "/" + to_string(queries) + "q",
              {.heads = 2, .kvHeads = 1, .queries = queries, .keys = 37, .width = width});
  for (int64_t width = 1; width <= 256; ++width)
    addTypedCase(suite, "every-width/" + to_string(width),
                 {.queries = width % 2 == 0 ? 20 : 2,
                  .keys = 21,
                  .width = width,
                  .valueWidth = 257 - width,
                  .dtype = flashrt_dtype(width % 3)},
                 true);
  // Full tiles of the widest heads, and decoding with its keys split.
  for (auto [width, valueWidth] : {std::pair(257, 1023), {512, 512}, {1024, 1024}, {1024, 8}}) {
    const std::string name = "wide/" + to_string(width) + "x" + to_string(valueWidth);
    Case c{.queries = 200, .keys = 135, .width = width, .valueWidth = valueWidth, .threads = 1};
    c.dtype = flashrt_dtype(valueWidth % 3);
    addTypedCase(suite, name, c, true);
    c.queries = 3, c.keys = 600, c.threads = 3;
    addTypedCase(suite, name + "/split", c, true);
  }
  for (int64_t group : {1, 2, 3, 4, 5, 6, 7, 8, 12, 71})
    addCase(suite, "group/" + to_string(group),
            {.heads = 2 * group, .kvHeads = 2, .queries = 1, .keys = 45, .alibi = true});

  // Enough rows for the largest tiles, at the widths that kernels specialise on.
  for (auto [width, valueWidth] : {std::pair(64, 64), {128, 128}, {192, 128}, {256, 256}}) {
    const std::string name = "tall/" + to_string(width) + "x" + to_string(valueWidth);
    addCase(suite, name, {.queries = 130, .keys = 140, .width = width, .valueWidth = valueWidth});
    addCase(suite, name + "/causal",
            {.heads = 2,
             .kvHeads = 1,
             .queries = 70,
             .keys = 270,
             .width = width,
             .valueWidth = valueWidth,
             .causal = true,
             .bottomRight = true});
  }
  addCase(suite, "long/causal", {.heads = 3, .kvHeads = 1, .queries = 700, .causal = true}, true);
  addCase(suite, "long/window",
          {.heads = 2, .queries = 900, .width = 64, .causal = true, .left = 255, .threads = 3},
          true);
  addCase(suite, "long/segments",
          {.queries = 800,
           .querySegments = [](At at) { return int(at.i / 300); },
           .keySegments = [](At at) { return int(at.j / 300); }},
          true);
}

} // namespace

void addFormulaTests(Suite &suite) {
  addScores(suite);
  addMasks(suite);
  addEmptyRows(suite);
  addEdges(suite);
}

} // namespace conformance
