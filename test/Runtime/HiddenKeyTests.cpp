// What hidden keys do to a row under each `empty_rows`, what `score_type` rounds, and where NaN and
// infinity go.
#include "Case.h"

#include "flashrt/capabilities.h"

#include <utility>

namespace conformance {
namespace {

constexpr flashrt_empty_rows zero = FLASHRT_EMPTY_ROWS_ZERO, notANumber = FLASHRT_EMPTY_ROWS_NAN,
                             mean = FLASHRT_EMPTY_ROWS_MEAN, fill = FLASHRT_EMPTY_ROWS_FILL,
                             penalty = FLASHRT_EMPTY_ROWS_PENALTY,
                             fillThenBias = FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS;

const std::pair<std::string, flashrt_empty_rows> modes[] = {
    {"zero", zero}, {"nan", notANumber},  {"mean", mean},
    {"fill", fill}, {"penalty", penalty}, {"fill-then-bias", fillThenBias}};

/// Multiples of a half from -1 to 1. Their products sum exactly, even beside 10000, so all agree on
/// which way a score rounds.
Field halves(int seed) {
  return [seed](At at) { return std::floor(5 * uniform(at, seed)) / 2 - 1; };
}

/// `rest`, but `value` wherever `where` holds.
Field with(double value, const std::function<bool(At)> &where, const Field &rest) {
  return [=](At at) { return where(at) ? value : rest(at); };
}

/// Two sequences whose scores are exact.
Case exactScores(flashrt_empty_rows mode) {
  return {.batch = 2,
          .heads = 2,
          .kvHeads = 1,
          .keys = 150,
          .width = 16,
          .scale = 1,
          .emptyRows = mode,
          .hiddenScore = -10000,
          .query = halves(1),
          .key = halves(2)};
}

/// Adds the case in each type. A simulator has time for two.
void addTypes(Suite &suite, const std::string &name, Case c) {
  for (flashrt_dtype dtype : {FLASHRT_F32, FLASHRT_F16, FLASHRT_BF16}) {
    c.dtype = dtype;
    addTypedCase(suite, name, c, dtype == FLASHRT_BF16);
  }
}

/// Adds the case with many queries, and with the few of a decoding step.
void addForward(Suite &suite, const std::string &name, Case c) {
  for (int64_t queries : {37, 3}) {
    c.queries = queries;
    addTypes(suite, "hidden/" + name + "/" + std::to_string(queries) + "q", c);
  }
}

/// The same, and with its probabilities and gradients.
void addPasses(Suite &suite, const std::string &name, Case c) {
  addForward(suite, name, c);
  c.queries = 19;
  c.probabilities = c.backward = true;
  c.gradLse = noise(7);
  addTypes(suite, "gradient/hidden/" + name, c);
}

void addNanRows(Suite &suite) {
  Case c = exactScores(notANumber);
  c.causal = true;
  c.offsets = {-2, 140};
  c.gradOutput = with(NAN, [](At at) { return at.b == 0 && at.i < 2; }, noise(6));
  addPasses(suite, "nan-rows", c);
  c.gradOutput = noise(6);
  c.sinks = true;
  addPasses(suite, "nan-rows/sinks", c);
  c.sinkShift = -INFINITY;
  addPasses(suite, "nan-rows/sinks-of-minus-infinity", c);

  for (const auto &[name, mode] : modes) {
    c = exactScores(mode);
    c.bias = [](At at) { return at.i == 1 ? -INFINITY : 0; };
    c.keyValid = [](At at) { return at.b == 0 || at.j < 140; };
    addPasses(suite, "infinite-bias/" + name, c);
  }
  addTypes(suite, "hidden/nan-rows/tall",
           {.queries = 150,
            .keys = 140,
            .width = 128,
            .causal = true,
            .bottomRight = true,
            .emptyRows = notANumber});
}

void addAddressing(Suite &suite) {
  for (const auto &[name, mode] : modes) {
    Case c = exactScores(mode);
    c.queryLengths = {30, 2, 3, 0, 1};
    c.keyLengths = {20, 140, 0, 5, 9};
    c.causal = true;
    c.offsets = {-4, -1, 0, 0, 8};
    c.backward = true;
    addTypes(suite, "gradient/hidden/packed/" + name, c);
    c.backward = false;
    c.pageSize = 16;
    addTypes(suite, "hidden/paged/" + name, c);
    c.atomQueries = 16;
    addTypes(suite, "hidden/atoms/" + name, c);

    c = exactScores(mode);
    c.keys = 0;
    c.queries = 3;
    addTypes(suite, "hidden/no-keys/" + name, c);
    c.keys = 2100;
    c.queries = 1;
    c.threads = 4;
    c.mask = [](At at) { return at.b + at.h > 0 && at.j % 50 > 0; };
    addTypes(suite, "hidden/split/" + name, c);
  }
}

/// Hidden keys that a finite mask does not hide, in odd rows only.
void addWeakMasks(Suite &suite) {
  const Field oddRows = [](At at) { return at.j > 0 ? halves(1)(at) : 128.0 * double(at.i % 2); };
  const Field lateKeys = [](At at) { return at.j > 0 ? halves(2)(at) : at.i % 70 == 69 ? 78 : 0; };
  for (const auto &[name, mode] : {modes[3], modes[4]}) {
    Case c = exactScores(mode);
    c.hiddenScore = -9984; // 128 * 78
    c.query = oddRows;
    c.key = lateKeys;
    c.causal = true;
    addPasses(suite, "large-future-key/" + name, c);
    c.causal = false;
    c.keyValid = [](At at) { return at.j % 70 != 69; };
    addPasses(suite, "large-padded-key/" + name, c);
    c.mask = std::exchange(c.keyValid, {});
    addForward(suite, "large-masked-key/" + name, c);

    c = exactScores(mode);
    c.causal = true;
    c.bias = [](At at) { return at.i % 2 == 1 ? -9998 : 0; };
    c.dropout = 0.25F;
    c.sinks = true;
    c.sinkShift = -10000;
    addPasses(suite, "low-visible-scores/" + name, c);
  }

  for (const auto &[name, mode] : {modes[4], modes[5]}) {
    Case c = exactScores(mode);
    c.causal = true;
    c.bias = [](At at) { return at.i % 2 == 1 && at.j == 140 ? 10002 : 0; };
    addPasses(suite, "large-hidden-bias/" + name, c);
    c.bias = {};
    c.alibi = true;
    c.slopeFactor = -256;
    c.batch = c.heads = 1;
    addForward(suite, "negative-slope/" + name, c);
  }

  Case c = exactScores(penalty);
  c.query = oddRows;
  c.key = with(100, [](At at) { return at.i == 2000 && at.j == 0; }, halves(2));
  c.keyValid = [](At at) { return at.j < 1900; };
  c.queries = 2;
  c.keys = 2100;
  c.threads = 4;
  addTypes(suite, "hidden/large-padded-key/split", c);
  c.keyLengths = {2100, 30};
  c.pageSize = 16;
  addTypes(suite, "hidden/large-padded-key/paged", c);

  // Rows that see no key weigh the bias alone, and a NaN in a key does not reach them.
  c = exactScores(fillThenBias);
  c.keyValid = [](At at) { return at.b == 0 && at.j != 7; };
  c.key = with(NAN, [](At at) { return at.i == 7; }, c.key);
  c.bias = halves(4);
  c.cap = 4;
  addPasses(suite, "bias-after-fill", c);
}

/// Where every visible product is -infinity, only the hidden keys are left.
void addInfiniteQueries(Suite &suite) {
  for (const auto &[name, mode] : {modes[1], modes[2], modes[3]}) {
    Case c = exactScores(mode);
    c.query = with(-INFINITY, [](At at) { return at.i % 2 == 1 && at.j == 0; }, halves(1));
    c.key = with(1, [](At at) { return at.j == 0; }, halves(2));
    c.keyValid = [](At at) { return at.b == 0 || at.j % 40 != 5; };
    addPasses(suite, "infinite-query/" + name, c);
    c.bias = [](At at) { return at.j == 131 ? -INFINITY : 0; };
    addForward(suite, "infinite-query/and-bias/" + name, c);
  }
}

void addScoreTypes(Suite &suite) {
  for (flashrt_dtype type : {FLASHRT_F16, FLASHRT_BF16}) {
    const std::string prefix = "score-type/" + std::string(flashrt::dtypeName(type));
    Case c = exactScores(zero);
    c.scoreType = type;
    c.scale = 8;
    c.causal = c.bottomRight = true;
    c.bias = [](At at) { return std::array{0, -10000, -268}[at.i % 3]; };
    addPasses(suite, prefix + "/bias", c);
    c.bias = {};
    c.emptyRows = penalty;
    c.queryValid = [](At at) { return at.i % 2 == 0; };
    addPasses(suite, prefix + "/penalty", c);
  }
  // From -65520 down, f16 overflows. Row 1 keeps some keys, and row 2 none.
  for (const auto &[name, mode] : modes) {
    Case c = exactScores(mode);
    c.scoreType = FLASHRT_F16;
    c.hiddenScore = -1e9F;
    c.keyValid = [](At at) { return at.b == 0 || at.j < 140; };
    c.bias = [](At at) { return std::array{0, -65520, -70000}[at.i % 3]; };
    addPasses(suite, "score-type/overflow/" + name, c);
  }
}

/// What `key_valid` hides has no effect, whatever it holds.
void addHoles(Suite &suite) {
  const auto isHole = [](int64_t j) { return j % 20 == 3 || j > 140; };
  const auto garbage = [=](const Field &rest) -> Field {
    return [=](At at) { return !isHole(at.i) ? rest(at) : at.i % 40 == 3 ? INFINITY : NAN; };
  };
  for (const auto &[name, mode] : modes) {
    Case c = exactScores(mode);
    c.keyValid = [=](At at) { return !isHole(at.j); };
    c.value = garbage(c.value);
    if (mode != penalty) // There a hidden key's product is part of its score.
      c.key = garbage(c.key);
    addPasses(suite, "holes/" + name, c);
  }

  Case c = exactScores(zero);
  c.keyValid = [=](At at) { return !isHole(at.j); };
  c.key = garbage(c.key);
  c.value = garbage(c.value);
  c.queryValid = [](At at) { return at.i != 1; };
  c.query = with(NAN, [](At at) { return at.i == 1; }, c.query);
  c.width = c.valueWidth = 20;
  c.cap = 5;
  addPasses(suite, "holes/cap-and-odd-width", c);
  c.width = c.valueWidth = 64;
  c.keyLengths = {150, 70};
  c.pageSize = 16;
  addForward(suite, "holes/paged", c);
}

/// A NaN reaches just the rows that the formula takes it to.
void addNanSources(Suite &suite) {
  Case base = exactScores(zero);
  base.causal = base.bottomRight = true;
  const auto oneRow = [](At at) { return at.b == 1 && at.i == 1 && at.j == 3; };
  const auto lastKey = [](At at) { return at.b == 1 && at.i == 149 && at.j == 3; };
  auto add = [&](const std::string &name, const std::function<void(Case &)> &spoil) {
    Case c = base;
    spoil(c);
    addForward(suite, "nan-in/" + name, c);
  };
  add("query", [&](Case &c) { c.query = with(NAN, oneRow, c.query); });
  add("capped-query", [&](Case &c) { c.query = with(NAN, oneRow, c.query), c.cap = 3; });
  add("key", [&](Case &c) { c.key = with(NAN, lastKey, c.key); });
  add("bias", [&](Case &c) { c.bias = with(NAN, oneRow, halves(4)); });
  add("infinite-score", [&](Case &c) { c.bias = with(INFINITY, oneRow, halves(4)); });
  add("sinks", [&](Case &c) { c.sinks = true, c.sinkShift = NAN; });
  add("value", [&](Case &c) { c.value = with(NAN, oneRow, c.value); });

  base.emptyRows = penalty;
  add("hidden-key", [&](Case &c) { c.key = with(NAN, lastKey, c.key); });
  add("capped-hidden-key", [&](Case &c) { c.key = with(INFINITY, lastKey, c.key), c.cap = 4; });
  add("hidden-bias", [&](Case &c) {
    c.bias = with(NAN, [](At at) { return at.i == 0 && at.j == 149; }, halves(4));
  });
}

} // namespace

void addHiddenKeyTests(Suite &suite) {
  addNanRows(suite);
  addAddressing(suite);
  addWeakMasks(suite);
  addInfiniteQueries(suite);
  addScoreTypes(suite);
  addHoles(suite);
  addNanSources(suite);
}

} // namespace conformance
