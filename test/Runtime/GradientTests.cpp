// The backward pass. FormulaTests.cpp adds a case for each term of the formula, and RandomTests.cpp
// their combinations; here are shapes, addressing, faults, and the check of the reference itself.
#include "Call.h"

namespace conformance {
namespace {

using std::to_string;

void addGradient(Suite &suite, const std::string &name, Case c, bool big = false) {
  c.backward = true;
  addCase(suite, "gradient/" + name, c, big);
}

void addShapes(Suite &suite) {
  for (int64_t length : {1, 7, 16, 33, 64, 65, 129})
    addGradient(suite, "length/" + to_string(length),
                {.queries = length, .width = 16, .causal = length % 2 == 1});
  for (auto [width, valueWidth] : {std::pair(1, 3),
                                   {20, 8},
                                   {40, 72},
                                   {64, 64},
                                   {128, 128},
                                   {192, 128},
                                   {255, 250},
                                   {256, 256}})
    addGradient(suite, "width/" + to_string(width) + "x" + to_string(valueWidth),
                {.queries = 35, .keys = 70, .width = width, .valueWidth = valueWidth});
  for (auto [width, valueWidth] : {std::pair(257, 1023), {512, 512}, {1024, 1024}})
    addTypedCase(suite, "gradient/wide/" + to_string(width) + "x" + to_string(valueWidth),
                 {.queries = 100,
                  .keys = 135,
                  .width = width,
                  .valueWidth = valueWidth,
                  .causal = true,
                  .bottomRight = true,
                  .backward = true,
                  .dtype = flashrt_dtype(valueWidth % 3)},
                 true);
  for (int64_t group : {1, 3, 8, 71})
    addGradient(suite, "group/" + to_string(group),
                {.heads = 2 * group,
                 .kvHeads = 2,
                 .queries = 1 + 20 / group,
                 .keys = 45,
                 .alibi = true,
                 .sinks = true});
  addGradient(suite, "tall",
              {.heads = 2, .kvHeads = 1, .queries = 140, .width = 64, .causal = true});
  addGradient(suite, "long/window",
              {.heads = 3,
               .kvHeads = 1,
               .queries = 700,
               .width = 16,
               .causal = true,
               .left = 200,
               .threads = 3},
              true);
  addGradient(
      suite, "long/padding",
      {.queries = 500, .width = 16, .keyValid = [](At at) { return at.j > 290 || at.j < 9; }},
      true);
  for (int axes = 0; axes < 16; ++axes)
    addTypedCase(suite, "gradient/bias-summed/" + to_string(axes),
                 {.batch = 2,
                  .heads = 4,
                  .kvHeads = 2,
                  .queries = 18,
                  .keys = axes % 5 == 0 ? 135 : 21,
                  .width = 8,
                  .bottomRight = true,
                  .right = 2,
                  .bias = noise(4),
                  .broadcast = {(axes & 1) != 0, (axes & 2) != 0, (axes & 4) != 0, (axes & 8) != 0},
                  .backward = true,
                  .dtype = flashrt_dtype(axes % 3)});
}

void addAddressing(Suite &suite) {
  Case packed{.heads = 2,
              .kvHeads = 1,
              .queryLengths = {35, 1, 20},
              .keyLengths = {70, 9, 20},
              .causal = true,
              .bottomRight = true};
  addGradient(suite, "packed", packed);
  packed.bias = noise(4);
  packed.sinks = true;
  packed.dropout = 0.2F;
  addGradient(suite, "packed/bias-and-dropout", packed);
  packed.staged = true;
  packed.broadcast = {true, false, false, false};
  addGradient(suite, "packed/staged", packed);
  addGradient(suite, "packed/keys-only", {.queries = 18, .keyLengths = {30, 4}, .staged = true});
  addGradient(suite, "packed/queries-only", {.keys = 18, .queryLengths = {30, 4}});
  addGradient(suite, "dropout",
              {.batch = 2,
               .heads = 3,
               .kvHeads = 1,
               .queries = 30,
               .keys = 140,
               .bottomRight = true,
               .left = 99,
               .dropout = 0.4F,
               .firstHead = 7});
  // Beside an lse that is rounded so coarsely, the first key seems to have all the weight.
  Case nearlySole{.queries = 20, .keys = 2, .dropout = 0.1F};
  nearlySole.query = [](At) { return 0; };
  nearlySole.bias = [](At at) { return at.j == 0 ? -10000 : -10008; };
  addGradient(suite, "dropout/nearly-sole-key", nearlySole);
  for (flashrt_empty_rows mode : {FLASHRT_EMPTY_ROWS_MEAN, FLASHRT_EMPTY_ROWS_FILL})
    addGradient(suite, "dropout/empty-rows/" + to_string(mode),
                {.queries = 30,
                 .keys = 140,
                 .causal = true,
                 .offsets = {-9},
                 .emptyRows = mode,
                 .hiddenScore = -1e9F,
                 .dropout = 0.4F});

  const std::pair<std::string, Storage> storages[] = {{"bshd", {.order = {0, 2, 1, 3}}},
                                                      {"transposed", {.order = {0, 1, 3, 2}}},
                                                      {"unaligned", {.gap = 3, .shift = 1}},
                                                      {"reversed", {.step = 2, .reversed = true}}};
  for (const auto &[name, storage] : storages)
    addGradient(suite, "strides/" + name,
                {.heads = 2,
                 .queries = 33,
                 .keys = 65,
                 .width = 16,
                 .bias = noise(4),
                 .gradLse = noise(7),
                 .storage = storage});
  addGradient(suite, "strides/one-cache-for-all",
              {.batch = 2, .heads = 2, .queries = 17, .broadcastKeys = {true, true, false, false}});
  for (const std::string operand : {"grad_output", "grad_query", "grad_key", "grad_value"})
    addTypedCase(
        suite, "gradient/far/" + operand,
        {.batch = 2, .queries = 17, .backward = true, .farOperand = operand, .dtype = FLASHRT_F16});
}

void addFaults(Suite &suite) {
  addGradient(suite, "empty-sequences",
              {.heads = 2, .queryLengths = {0, 20, 4, 0, 9}, .keyLengths = {7, 0, 30, 0, 9}});
  addGradient(
      suite, "empty-sequences-in-decode",
      {.heads = 8, .kvHeads = 2, .queryLengths = {1, 0, 1, 1}, .keyLengths = {40, 9, 0, 3}});
  addGradient(suite, "no-batch",
              {.batch = 0,
               .queries = 4,
               .sinks = true,
               .bias = noise(4),
               .broadcast = {true, false, false, false}});
  addGradient(suite, "no-queries", {.queries = 0, .keys = 4});
  addGradient(suite, "no-keys",
              {.heads = 2, .queries = 20, .keys = 0, .sinks = true, .gradLse = noise(7)});
  addGradient(suite, "mean-of-no-keys",
              {.queries = 3, .keys = 0, .emptyRows = FLASHRT_EMPTY_ROWS_MEAN});
  addGradient(suite, "more-queries-than-keys",
              {.queries = 150, .keys = 20, .causal = true, .bottomRight = true, .left = 6});
  addGradient(suite, "every-key-biased-lowest",
              {.queries = 40,
               .keys = 140,
               .bias = [](At at) { return at.i % 2 ? 0 : lowest; },
               .gradLse = noise(7)});
  addGradient(suite, "every-key-biased-lowest/split",
              {.heads = 2,
               .kvHeads = 1,
               .queries = 1,
               .keys = 4200,
               .width = 16,
               .bias = [](At) { return lowest; },
               .threads = 4});
  // With Q of zero these scores are exact, so all of an error would be the fault of the saved lse.
  for (double shift : {-60000.0, 3000.0})
    addGradient(suite, "scores-near/" + to_string(int(shift)),
                {.queries = 20,
                 .keys = 140,
                 .bias = [=](At at) { return shift + double((at.i * at.j) % 7); },
                 .query = [](At) { return 0; }});
  addTypedCase(suite, "gradient/many-heads",
               {.batch = 257,
                .heads = 256,
                .queries = 1,
                .keys = 2,
                .width = 8,
                .backward = true,
                .dtype = FLASHRT_F16},
               true);
}

/// Only the backward pass is run again, since the forward pass may round by the number of threads.
void checkDeterminism(flashrt_device device, bool big) {
  Case c{.batch = 2,
         .heads = 2,
         .kvHeads = 1,
         .queries = big ? 900 : 70,
         .width = 16,
         .causal = true,
         .sinks = true,
         .bias = noise(4),
         .broadcast = {true, false, true, false},
         .dropout = 0.1F,
         .backward = true,
         .threads = 1,
         .dtype = FLASHRT_F16};
  Call call(c, device);
  const Result first = call.run();
  for (int32_t threads : {2, 5}) {
    call.params.threads = 1;
    expectOk(call.forward());
    call.params.threads = threads;
    expectOk(call.backward());
    expect(call.collect() == first, "the run with ", threads, " threads differs from the first");
  }
}

/// The sum that the case's gradients are the gradients of.
double lossOf(const Case &c, const Result &result) {
  double loss = 0;
  for (int64_t b = 0, row = 0; b < c.sequences(); ++b) {
    for (int64_t h = 0; h < c.heads; ++h) {
      for (int64_t i = 0; i < c.queryCount(b); ++i, ++row) {
        loss += c.gradLse ? c.gradLse({b, h, i, 0}) * result.lse[row] : 0;
        for (int64_t d = 0; d < c.valueWidth; ++d)
          loss += c.gradOutputAt({b, h, i, d}) * result.output[row * c.valueWidth + d];
      }
    }
  }
  return loss;
}

/// Moves each element of each input both ways. The case is dense.
void checkFiniteDifferences(Case c) {
  c.backward = true;
  const Result gradients = Call::exact(c).run();
  c.backward = false;
  Call call = Call::exact(c);
  auto check = [&](const char *name, const Index &sizes, const std::vector<double> &gradient) {
    for (int64_t place = 0; place < std::ssize(gradient); ++place) {
      const int64_t row = place / sizes[3];
      auto &element = *static_cast<float *>(
          call.tensor(name).hostAddress({row / sizes[2] / sizes[1], row / sizes[2] % sizes[1],
                                         row % sizes[2], place % sizes[3]}));
      const float own = element, step = 0x1p-7F;
      element = own + step;
      const double above = lossOf(c, call.run());
      element = own - step;
      const double slope = (above - lossOf(c, call.run())) / (2 * step);
      element = own;
      expect(std::abs(slope - gradient[place]) < 3e-4 * (1 + std::abs(slope)), "the gradient of ",
             name, " at ", place, " is ", gradient[place], " but the slope is ", slope);
    }
  };
  check("query", {c.batch, c.heads, c.queries, c.width}, gradients.gradQuery);
  check("key", {c.batch, c.kvHeads, c.keys, c.width}, gradients.gradKey);
  check("value", {c.batch, c.kvHeads, c.keys, c.valueWidth}, gradients.gradValue);
  check("bias", c.biasSizes(), gradients.gradBias);
  check("sinks", {c.heads, 1, 1, 1}, gradients.gradSinks);
}

void addFiniteDifferences(Suite &suite) {
  // The first rows see no key.
  Case c{.batch = 2,
         .heads = 4,
         .kvHeads = 2,
         .queries = 5,
         .keys = 4,
         .width = 3,
         .valueWidth = 2,
         .causal = true,
         .offsets = {-1, -2},
         .cap = 2,
         .alibi = true,
         .bias = noise(4),
         .hiddenScore = -10000,
         .dropout = 0.3F};
  auto add = [&](const std::string &name) {
    suite.add("gradient/finite-differences/" + name, [c] { checkFiniteDifferences(c); });
  };
  for (c.emptyRows = 0; c.emptyRows <= FLASHRT_EMPTY_ROWS_PENALTY; ++c.emptyRows)
    add("empty-rows/" + to_string(c.emptyRows));
  c.emptyRows = FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS;
  add("fill-then-bias");
  c.emptyRows = FLASHRT_EMPTY_ROWS_MEAN;
  c.sinks = true;
  c.gradLse = noise(7);
  c.broadcast = {true, false, true, false};
  add("sinks-and-lse");
}

} // namespace

void addGradientTests(Suite &suite) {
  addShapes(suite);
  addAddressing(suite);
  addFaults(suite);
  const flashrt_device device = suite.device;
  suite.add("gradient/determinism", [=] { checkDeterminism(device, false); });
  suite.add("gradient/determinism/long", [=] { checkDeterminism(device, true); }, true);
  if (device == FLASHRT_DEVICE_REFERENCE)
    addFiniteDifferences(suite);
}

} // namespace conformance
