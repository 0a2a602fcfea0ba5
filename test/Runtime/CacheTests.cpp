// Keys and values of 8 bits, and values that lie in their keys. The reference is given the same
// numbers as separate arrays of f32.
#include "Call.h"
#include "flashrt/capabilities.h"
#include "reference/Rounding.h"

namespace conformance {
namespace {

Field times(double factor, const Field &field) {
  return [=](At at) { return factor * field(at); };
}

void useFunctions(Case &c) {
  c.bias = noise(4);
  c.mask = [](At at) { return (at.j / 64 + at.h) % 2 == 0 || at.j % 9 == 0; };
  c.viaFunctions = true;
}

/// Every type of queries with both types of cache. A simulator gets four of the six, in turn.
void addQuantizedCase(Suite &suite, const std::string &name, Case c) {
  const bool flips = name.size() % 2 == 1;
  for (const flashrt_dtype dtype : {FLASHRT_F32, FLASHRT_F16, FLASHRT_BF16}) {
    for (const flashrt_dtype cache : {FLASHRT_I8, FLASHRT_F8E4M3FN}) {
      c.dtype = dtype;
      c.cacheType = cache;
      const bool big =
          dtype != FLASHRT_F16 && ((dtype == FLASHRT_F32) == (cache == FLASHRT_I8)) == flips;
      addTypedCase(suite, "quantized/" + name + "/" + std::string(flashrt::dtypeName(cache)), c,
                   big);
    }
  }
}

/// The same for a step of decoding and for a chunk of prefill, which take other tiles on the CPU.
void addBothSteps(Suite &suite, const std::string &name, Case c) {
  for (const int64_t queries : {1, 21}) {
    c.queries = queries;
    addQuantizedCase(suite, name + (queries == 1 ? "/decode" : "/prefill"), c);
  }
  // Without an output in f32, the CPU multiplies fewer limbs.
  c.queries = 1;
  c.lse = false;
  c.dtype = FLASHRT_F16;
  c.cacheType = FLASHRT_I8;
  addTypedCase(suite, "quantized/" + name + "/decode-without-lse/i8", c, /*big=*/true);
}

void addQuantized(Suite &suite) {
  const Case base{.batch = 2,
                  .heads = 4,
                  .kvHeads = 2,
                  .keys = 141,
                  .width = 64,
                  .causal = true,
                  .bottomRight = true};
  const auto addChanged = [&](const std::string &name, const std::function<void(Case &)> &change) {
    Case c = base;
    change(c);
    addBothSteps(suite, name, c);
  };
  for (const int64_t width : {5, 24, 64, 128, 200})
    addChanged("width-" + std::to_string(width), [&](Case &c) {
      c.width = width;
      c.valueWidth = width == 128 ? 96 : width;
    });
  addChanged("width-192", [](Case &c) { c.width = c.valueWidth = 192; });
  // Every code and every limb is at its limit, so the sums of integers are as great as they can be.
  addChanged("greatest-sums", [](Case &c) {
    c.width = c.valueWidth = 576;
    c.keys = 40;
    c.scales = Scales::None;
    c.scale = 0x1p-17;
    c.query = [](At at) { return at.h % 2 == 0 ? 1 : -1; };
    c.key = c.value = [](At at) { return at.i % 3 == 0 ? 127 : -128; };
  });
  // The heads of a tile begin and end in the middle of different runs of keys.
  addChanged("heads-see-other-keys", [](Case &c) {
    c.heads = 9;
    c.kvHeads = 3;
    c.valueWidth = 128;
    c.keyLengths = {150, 128};
    c.pageSize = 16;
    c.mask = [](At at) { return at.j >= at.h / 3 * 59 && at.j < 100 + at.h * 7; };
  });
  addChanged("run-of-padding", [](Case &c) {
    c.keyValid = [](At at) { return at.j < 27 || at.j > 70; };
    c.value = [](At at) { return at.i < 27 || at.i > 70 ? noise(3)(at) : NAN; };
  });
  addChanged("groups-of-7", [](Case &c) { c.heads = 14; });
  for (const int factor : {4, 100, 10000})
    addChanged("one-column-times-" + std::to_string(factor), [&](Case &c) {
      c.query = [=](At at) { return noise(1)(at) * (at.j == 5 ? factor : 1); };
      c.key = [=](At at) { return noise(2)(at) / (at.j == 5 ? factor : 1); };
    });
  addChanged("negative-scales", [](Case &c) { c.negatesScales = true; });
  addChanged("odd-queries", [](Case &c) {
    c.heads = c.kvHeads = 4;
    c.query = [](At at) {
      const double factors[] = {0, 1e-37, at.j == 5 ? 30.0 : 1, at.j == 5 && at.b == 0 ? NAN : 1};
      return factors[at.h] * noise(1)(at);
    };
  });
  // Beside one key, every other weighs less than 2^-17.
  addChanged("sink-key", [](Case &c) {
    c.bias = [](At at) { return at.j == 0 ? 12 : 0; };
    c.query = times(0.01, noise(1));
    c.value = [](At at) { return 1 + noise(3)(at) / 8; };
  });
  for (const double sink : {0.0, 1.0})
    addChanged(sink == 0 ? "sink-without-value" : "sink-with-faint-value", [&](Case &c) {
      c.scales = Scales::None;
      c.keys = 48;
      c.bias = [](At at) { return at.j == 0 ? 9 : 0; };
      c.query = times(0.01, noise(1));
      c.value = [=](At at) { return at.i == 0 ? sink : 100 + 10 * noise(3)(at); };
    });
  addChanged("window", [](Case &c) { c.left = 37; });
  addChanged("per-head", [](Case &c) { c.scales = Scales::PerHead; });
  addChanged("no-scales", [](Case &c) {
    c.scales = Scales::None;
    c.key = times(100, noise(2));
    c.value = times(100, noise(3));
    c.scale = 0.001;
  });
  addChanged("strided", [](Case &c) { c.storage = {.step = 2, .shift = 1, .reversed = true}; });
  addChanged("packed", [](Case &c) { c.keyLengths = {30, 0, 150}; });
  for (const int64_t pageSize : {1, 16, 48})
    addChanged("pages-of-" + std::to_string(pageSize), [&](Case &c) {
      c.keyLengths = {150, 22, 70};
      c.pageSize = pageSize;
      c.storage.order = {0, 2, 1, 3};
      c.scales = pageSize == 48 ? Scales::PerHead : Scales::PerToken;
      c.staged = pageSize == 1;
    });
  addChanged("functions", useFunctions);
  addChanged("terms", [](Case &c) {
    c.left = 70;
    c.cap = 20;
    c.alibi = c.sinks = c.probabilities = true;
    c.bias = noise(4);
    c.dropout = 0.2;
  });

  // A scale alone is outside the range of f16, or so is its product with a weight.
  addChanged("far-scales", [](Case &c) {
    c.key = times(1e8, noise(2));
    c.scale = 2e-9;
    c.value = times(1e-3, noise(3));
  });
  addChanged("vast-hidden-values", [](Case &c) {
    c.mask = [](At at) { return at.j % 7 != 3; };
    c.value = [](At at) { return noise(3)(at) * (at.i % 7 == 3 ? 1e20 : 1); };
  });
  addChanged("padding-holds-nan", [](Case &c) {
    c.keyValid = [](At at) { return at.j % 5 != 2; };
    c.key = [](At at) { return at.i % 5 == 2 ? NAN : noise(2)(at); };
    c.value = [](At at) { return at.i % 5 == 2 ? NAN : noise(3)(at); };
  });
  addChanged("scale-is-nan", [](Case &c) {
    c.key = [](At at) { return at.b == 0 && at.h == 0 && at.i == 9 ? NAN : noise(2)(at); };
    c.value = [](At at) { return at.b == 1 && at.h == 1 && at.i == 9 ? NAN : noise(3)(at); };
  });

  // The hidden keys matter only by their scales.
  addChanged("penalty", [](Case &c) {
    c.emptyRows = FLASHRT_EMPTY_ROWS_PENALTY;
    c.hiddenScore = -10000;
    c.keyValid = [](At at) { return at.j != 77; };
    c.query = [](At at) { return 1 + noise(1)(at) / 8; };
    c.key = [](At at) { return at.i == 77 ? 4000 : noise(2)(at); };
  });
  // So the second pass takes some KV heads, and not those between them.
  for (const int64_t pageSize : {0, 16})
    addChanged("penalty-for-some-heads/pages-of-" + std::to_string(pageSize), [&](Case &c) {
      c.heads = c.kvHeads = 6;
      c.keyLengths = {141, 40};
      c.pageSize = pageSize;
      c.threads = 1;
      c.emptyRows = FLASHRT_EMPTY_ROWS_PENALTY;
      c.hiddenScore = -10000;
      c.keyValid = [](At at) { return at.j != 7; };
      c.query = [](At at) { return at.h % 3 == 1 ? 0 : 1 + noise(1)(at) / 8; };
      c.key = [](At at) { return at.i == 7 ? 4000 : noise(2)(at); };
    });
  addChanged("mean", [](Case &c) {
    c.emptyRows = FLASHRT_EMPTY_ROWS_MEAN;
    c.keyValid = [](At at) { return at.b == 0; };
  });
  addQuantizedCase(
      suite, "split-keys",
      {.heads = 3, .kvHeads = 1, .queries = 1, .keys = 1100, .width = 64, .threads = 2});
  // With more threads, libomp 14 loses a few KiB once, which the sanitizer would report.
  for (const int32_t threads : {2, 3, 4})
    addQuantizedCase(suite, "split-unevenly/threads-" + std::to_string(threads),
                     {.heads = 8,
                      .kvHeads = 2,
                      .queries = 1,
                      .keyLengths = {2300, 0, 129, 900},
                      .width = 64,
                      .pageSize = 16,
                      .causal = true,
                      .bottomRight = true,
                      .left = 2000,
                      .threads = threads});

  // One key, whose value is every code, so that the output is that code's number.
  for (const flashrt_dtype dtype : {FLASHRT_F32, FLASHRT_F16, FLASHRT_BF16})
    for (const flashrt_dtype cache : {FLASHRT_I8, FLASHRT_F8E4M3FN})
      addTypedCase(suite, "quantized/every-code/" + std::string(flashrt::dtypeName(cache)),
                   {.queries = 1,
                    .width = 256,
                    .value =
                        [cache](At at) {
                          const auto code = uint8_t(at.j);
                          return flashrt::reference::loadReal(&code, cache, 0);
                        },
                    .cacheType = cache,
                    .scales = Scales::None,
                    .dtype = dtype});
}

void addRefusals(Suite &suite) {
  const auto add = [&](const std::string &name, const std::function<flashrt_status(Call &)> &run,
                       const std::string &reason) {
    suite.add("quantized/bad/" + name, [=, device = suite.device] {
      Call call({.queries = 3, .backward = true, .cacheType = FLASHRT_I8}, device);
      expectError(run(call), FLASHRT_INVALID_ARGUMENT, reason);
    });
  };
  add("backward", &Call::backward, "keys and values of i8 have no backward pass");
  add(
      "two-types",
      [](Call &call) {
        call.params.value.dtype = FLASHRT_F8E4M3FN;
        return call.forward();
      },
      "value is f8E4M3FN but key is i8");
  add(
      "scales-of-floats",
      [](Call &call) {
        call.params.key = call.params.value = call.params.query;
        return call.forward();
      },
      "are for 8-bit keys and values, but those are f32");
}

void addLatent(Suite &suite) {
  const Case base{.heads = 16,
                  .kvHeads = 1,
                  .queries = 1,
                  .keys = 70,
                  .width = 576,
                  .valueWidth = 512,
                  .causal = true,
                  .bottomRight = true,
                  .valuesInKeys = true};
  const auto addChanged = [&](const std::string &name, const std::function<void(Case &)> &change) {
    Case c = base;
    change(c);
    addCase(suite, "latent/" + name, c);
  };
  addChanged("decode", [](Case &) {});
  addChanged("few-heads", [](Case &c) {
    c.heads = 3;
    c.keys = 600;
    c.staged = true;
  });
  addChanged("paged", [](Case &c) {
    c.queryLengths = {5, 1};
    c.keyLengths = {67, 33};
    c.pageSize = 16;
    c.sinks = true;
  });
  addChanged("narrower", [](Case &c) {
    c.heads = 2;
    c.queries = 19;
    c.width = 288;
    c.valueWidth = 264;
    c.bias = noise(4);
    c.dropout = 0.1;
  });
  addChanged("functions", useFunctions);
  addChanged("second-pass", [](Case &c) {
    c.heads = 2;
    c.queries = 10;
    c.keys = 40;
    c.keyValid = [](At at) { return at.j > 33; };
    c.emptyRows = FLASHRT_EMPTY_ROWS_FILL;
    c.hiddenScore = -1e9;
  });
  addChanged("quantized", [](Case &c) {
    c.keys = 33;
    c.cacheType = FLASHRT_F8E4M3FN;
  });
  addCase(suite, "latent/backward",
          {.heads = 2,
           .kvHeads = 1,
           .queries = 20,
           .width = 48,
           .valueWidth = 32,
           .backward = true,
           .valuesInKeys = true});
}

} // namespace

void addCacheTests(Suite &suite) {
  addQuantized(suite);
  addRefusals(suite);
  addLatent(suite);
}

} // namespace conformance
