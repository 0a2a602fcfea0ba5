// Combinations of shape, addressing and features that nobody thought of. A seed fixes each.
#include "Case.h"

namespace conformance {
namespace {

class Dice {
public:
  explicit Dice(int seed) : seed(seed) {}

  int64_t below(int64_t bound) {
    return int64_t(uniform({throws++, 0, 0, 0}, seed) * double(bound));
  }
  bool oneIn(int64_t count) { return below(count) == 0; }
  int64_t pick(std::initializer_list<int64_t> choices) {
    return choices.begin()[below(int64_t(choices.size()))];
  }

private:
  int seed;
  int64_t throws = 0;
};

void drawShape(Case &c, Dice &dice, int64_t longest) {
  c.dtype = flashrt_dtype(dice.below(3));
  c.batch = 1 + dice.below(3);
  c.kvHeads = 1 + dice.below(2);
  c.heads = c.kvHeads * dice.pick({1, 1, 2, 3, 4});
  c.width = dice.pick({8, 16, 24, 32, 64});
  c.valueWidth = dice.oneIn(4) ? dice.pick({8, 40, 64}) : c.width;
  c.queries = 1 + dice.below(dice.oneIn(3) ? 4 : longest / 2);
  c.keys = 1 + dice.below(longest);
  c.threads = int32_t(1 + dice.below(3));
  if (dice.oneIn(2)) {
    for (int64_t b = 0; b < c.batch; ++b) {
      c.queryLengths.push_back(dice.below(c.queries + 1));
      c.keyLengths.push_back(dice.below(c.keys + 1));
    }
    c.pageSize = dice.pick({0, 0, 5, 16});
  }
  c.emptyRows = flashrt_empty_rows(dice.below(FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS + 1));
  c.hiddenScore = lowest;
  if (dice.oneIn(2))
    c.storage.order = {0, 2, 1, 3};
  c.storage.step = dice.oneIn(8) ? 2 : 1;
  c.indexType = dice.oneIn(2) ? FLASHRT_I32 : FLASHRT_I64;
}

void drawFeatures(Case &c, Dice &dice) {
  c.causal = dice.oneIn(2);
  c.bottomRight = dice.oneIn(2);
  c.left = dice.oneIn(3) ? dice.below(c.keys) : FLASHRT_UNBOUNDED;
  c.right = dice.oneIn(4) ? dice.below(c.keys) : FLASHRT_UNBOUNDED;
  c.cap = dice.oneIn(5) ? 3 : 0;
  c.alibi = dice.oneIn(5);
  c.sinks = dice.oneIn(5);
  c.lse = !dice.oneIn(4);
  for (bool &axis : c.broadcast)
    axis = dice.oneIn(3);
  c.biasLikeQuery = dice.oneIn(2);
  if (dice.oneIn(4))
    c.bias = noise(4);

  // Constant over runs of tokens, so that whole tiles are hidden as well as single keys.
  auto runs = [&](int values) -> Field {
    return [values, run = dice.pick({1, 7, 50, 140}), seed = int(dice.below(1000))](At at) {
      return int(values * uniform({at.b, at.h, at.i / run, at.j / run}, seed));
    };
  };
  for (Field *field : {&c.mask, &c.queryValid, &c.keyValid})
    if (dice.oneIn(4))
      *field = runs(3);
  if (dice.oneIn(5)) {
    c.querySegments = runs(2);
    c.keySegments = runs(2);
  }
}

void drawTraining(Case &c, Dice &dice) {
  c.pageSize = 0;
  c.lse = c.backward = true;
  c.dropout = dice.oneIn(2) ? 0.3F : 0;
  c.probabilities = dice.oneIn(4);
  if (dice.oneIn(2))
    c.gradLse = noise(7);
}

} // namespace

void addRandomTests(Suite &suite) {
  for (int seed = 0; seed < 240; ++seed) {
    const bool big = seed >= 40;
    Dice dice(seed);
    Case c;
    drawShape(c, dice, big ? 400 : 100);
    drawFeatures(c, dice);
    c.viaFunctions = seed % 3 == 0;
    addTypedCase(suite, "random/" + std::to_string(seed), c, big);
    if (seed % 2 == 0) {
      drawTraining(c, dice);
      addTypedCase(suite, "gradient/random/" + std::to_string(seed), c, big);
    }
  }
}

} // namespace conformance
