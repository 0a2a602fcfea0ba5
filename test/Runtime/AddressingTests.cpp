// Packed tokens, paged caches, atoms, and keys that are split among workers.
#include "Case.h"

namespace conformance {
namespace {

void addPacked(Suite &suite) {
  Case c{.heads = 2, .kvHeads = 1, .queryLengths = {5, 70, 1, 33}, .keyLengths = {9, 70, 131, 20}};
  addCase(suite, "packed/plain", c);
  c.staged = true;
  addCase(suite, "packed/staged", c);
  c.staged = false;
  c.causal = true;
  c.bias = noise(4);
  addCase(suite, "packed/causal-with-bias", c);
  c.bottomRight = c.alibi = c.sinks = true;
  c.left = 24;
  c.indexType = FLASHRT_I64;
  c.storage.order = {0, 2, 1, 3};
  addCase(suite, "packed/window", c);
  c.mask = [](At at) { return uniform(at, 5) < 0.7; };
  c.queryValid = [](At at) { return at.i != 3; };
  c.keyValid = [](At at) { return at.j % 5 != 0; };
  c.offsets = {0, -3, 100, 4};
  addCase(suite, "packed/masks", c);
  addCase(suite, "packed/queries-only", {.heads = 2, .keys = 40, .queryLengths = {3, 0, 50}});
  addCase(suite, "packed/keys-only", {.heads = 2, .queries = 20, .keyLengths = {3, 0, 50}});
}

void addPaged(Suite &suite) {
  // Prefill chunks and decoding steps in one call.
  Case mixed{.heads = 4,
             .kvHeads = 2,
             .queryLengths = {1, 37, 1, 2},
             .keyLengths = {150, 70, 1, 129},
             .causal = true,
             .bottomRight = true,
             .storage = {.order = {0, 2, 1, 3}}};
  for (int64_t pageSize : {1, 3, 16, 48, 128, 256}) {
    mixed.pageSize = pageSize;
    addCase(suite, "paged/size-" + std::to_string(pageSize), mixed);
  }
  mixed.pageSize = 16;
  mixed.staged = true;
  addCase(suite, "paged/staged", mixed);
  mixed.staged = false;
  mixed.left = 40;
  mixed.cap = 20;
  mixed.alibi = mixed.sinks = true;
  mixed.indexType = FLASHRT_I64;
  mixed.storage = {};
  addCase(suite, "paged/window", mixed);
  addCase(suite, "paged/shared-pages",
          {.heads = 2, .queries = 2, .keyLengths = {70, 32, 45}, .pageSize = 16, .sharedPages = 2});
  addCase(suite, "paged/tall",
          {.heads = 2,
           .kvHeads = 1,
           .queryLengths = {70, 1},
           .keyLengths = {200, 90},
           .width = 64,
           .pageSize = 16,
           .causal = true,
           .bottomRight = true});

  // Decoding takes several KV heads through each page at once, though each sees other keys.
  Case together{
      .heads = 21,
      .kvHeads = 3,
      .queries = 1,
      .keyLengths = {300, 45},
      .pageSize = 16,
      .mask = [](At at) { return at.j % 128 >= 5 * (at.h / 7) && at.j < 300 - 90 * (at.h / 7); },
      .keyValid = [](At at) { return at.j % 50 != 20; },
      .value = [](At at) { return at.i % 50 == 20 ? NAN : uniform(at, 3); },
      .storage = {.order = {0, 2, 1, 3}},
      .threads = 1};
  for (int64_t width : {32, 20}) {
    together.width = together.valueWidth = width;
    addCase(suite, "paged/kv-heads-together/" + std::to_string(width), together);
  }
  // Here each head has a stretch of the page to itself.
  together.storage = {};
  together.width = together.valueWidth = 32;
  for (int64_t pageSize : {5, 32, 48, 64, 112}) {
    together.pageSize = pageSize;
    addCase(suite, "paged/kv-heads-in-turn/" + std::to_string(pageSize), together);
  }

  // As DeepSpeed calls it: Q is a slice of fused QKV, and K and V interleave.
  for (int64_t pageSize : {32, 64, 128})
    addCase(suite, "atoms/size-" + std::to_string(pageSize),
            {.heads = 2,
             .kvHeads = 1,
             .queryLengths = {1, 75, 3},
             .keyLengths = {140, 80, 3},
             .width = 48,
             .pageSize = pageSize,
             .atomQueries = 64,
             .causal = true,
             .bottomRight = true,
             .storage = {.order = {0, 2, 1, 3}, .gap = 96}});
}

void addSplit(Suite &suite) {
  Case c{.heads = 4, .kvHeads = 1, .queries = 1, .keys = 4200, .width = 16, .threads = 4};
  addCase(suite, "split/dense", c);
  c.workspace = false;
  addCase(suite, "split/no-workspace", c);
  c.workspace = c.sinks = c.causal = c.bottomRight = true;
  c.queries = 5;
  c.left = 3000;
  addCase(suite, "split/window-with-sinks", c);
  c.queryLengths = {1, 2, 1};
  c.keyLengths = {3100, 0, 17};
  addCase(suite, "split/packed", c);
  c.pageSize = 16;
  addCase(suite, "split/paged", c);

  addCase(suite, "split/paged-kv-heads",
          {.heads = 15,
           .kvHeads = 5,
           .queryLengths = {1, 4},
           .keyLengths = {1100, 30},
           .width = 16,
           .pageSize = 16,
           .causal = true,
           .bottomRight = true,
           .alibi = true,
           .threads = 2});
  for (flashrt_empty_rows mode : {FLASHRT_EMPTY_ROWS_MEAN, FLASHRT_EMPTY_ROWS_FILL})
    addCase(suite, "split/some-kv-heads-empty/" + std::to_string(mode),
            {.heads = 22,
             .kvHeads = 11,
             .queries = 5,
             .keys = 600,
             .width = 8,
             .mask = [](At at) { return at.h % 7 != 3 && at.j % 200 > at.h; },
             .emptyRows = mode,
             .hiddenScore = lowest,
             .storage = {.order = {0, 2, 1, 3}},
             .threads = 2},
            true);

  Case empty{.batch = 2,
             .heads = 4,
             .kvHeads = 1,
             .queries = 1,
             .keys = 4200,
             .width = 16,
             .keyValid = [](At at) { return at.b == 0 && at.j > 4000; },
             .emptyRows = FLASHRT_EMPTY_ROWS_MEAN,
             .threads = 4};
  addCase(suite, "split/empty-rows-mean", empty);
  empty.emptyRows = FLASHRT_EMPTY_ROWS_PENALTY;
  empty.hiddenScore = -10000;
  empty.hugeScores = true;
  addCase(suite, "split/empty-rows-penalty", empty);
}

} // namespace

void addAddressingTests(Suite &suite) {
  addPacked(suite);
  addPaged(suite);
  addSplit(suite);
}

} // namespace conformance
