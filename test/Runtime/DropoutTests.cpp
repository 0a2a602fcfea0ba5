// Dropout in the forward pass, and the probabilities that show it.
#include "Call.h"
#include "flashrt/dropout.h"

#include <algorithm>

namespace conformance {
namespace {

/// The vectors that Philox's authors publish with Random123.
void checkKnownAnswers() {
  using namespace flashrt::philox;
  auto check = [](Block counter, Key key, Block answer) {
    expect(std::ranges::equal(generate(counter, key).words, answer.words), "Philox misses ",
           std::hex, answer.words[0]);
  };
  check({}, {}, {{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}});
  check({{~0U, ~0U, ~0U, ~0U}}, {~0U, ~0U}, {{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}});
  check({{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}}, {0xa4093822, 0x299f31d0},
        {{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}});
}

std::vector<bool> marksOf(const Case &c, flashrt_device device) {
  std::vector<bool> marks;
  for (double probability : Call(c, device).run().probabilities)
    marks.push_back(std::signbit(probability));
  return marks;
}

/// A quarter is dropped, and a sixteenth in both of two places, whatever differs between them.
void checkIndependence(flashrt_device device) {
  constexpr int64_t side = 48, head = side * side;
  const Case c{
      .batch = 2, .heads = 2, .queries = side, .width = 8, .dropout = 0.25F, .probabilities = true};
  const std::vector<bool> marks = marksOf(c, device);
  auto expectShare = [&](const std::vector<bool> &others, size_t shift, double expected) {
    double share = 0;
    for (size_t index = 0; index + shift < marks.size(); ++index)
      share += marks[index] && others[index + shift] ? 1 : 0;
    share /= double(marks.size() - shift);
    expect(std::abs(share - expected) < 0.015, "at a shift of ", shift, " the share is ", share);
  };
  expectShare(marks, 0, 0.25);
  for (int64_t shift : {int64_t{1}, int64_t{8}, side, 8 * side, head, 2 * head})
    expectShare(marks, shift, 0.0625);
  for (int64_t Case::*number : {&Case::seed, &Case::seedOffset}) {
    for (int64_t step : {int64_t{1}, int64_t{1} << 32}) {
      Case other = c;
      other.*number += step;
      expectShare(marksOf(other, device), 0, 0.0625);
    }
  }
}

void checkSliceOfHeads(flashrt_device device) {
  Case c{.heads = 3, .queries = 20, .dropout = 0.5F, .probabilities = true};
  const std::vector<bool> whole = marksOf(c, device);
  c.heads = c.kvHeads = 1;
  c.firstHead = 2;
  const std::vector<bool> slice = marksOf(c, device);
  expect(std::equal(slice.rbegin(), slice.rend(), whole.rbegin()), "the slice draws otherwise");
}

} // namespace

void addDropoutTests(Suite &suite) {
  const flashrt_device device = suite.device;
  suite.add("dropout/known-answers", checkKnownAnswers);
  suite.add("dropout/independence", [=] { checkIndependence(device); });
  suite.add("dropout/slice-of-heads", [=] { checkSliceOfHeads(device); });

  // Each case is run in training, and once more as when debugging.
  auto add = [&](const std::string &name, Case c) {
    c.dropout = c.dropout > 0 ? c.dropout : 0.3F;
    addCase(suite, "dropout/" + name, c);
    c.probabilities = true;
    c.dtype = FLASHRT_F16;
    addTypedCase(suite, "dropout/" + name + "/probabilities", c);
  };
  add("plain", {.batch = 2, .heads = 2, .queries = 40, .keys = 140, .firstHead = 5});
  add("window", {.heads = 3,
                 .kvHeads = 1,
                 .queries = 45,
                 .keys = 170,
                 .bottomRight = true,
                 .left = 37,
                 .right = 3});
  add("decode",
      {.heads = 4, .kvHeads = 2, .queries = 2, .keys = 150, .alibi = true, .sinks = true});
  add("split", {.queries = 1, .keys = 4200, .width = 16, .threads = 4});
  add("packed", {.heads = 2,
                 .queryLengths = {20, 0, 3, 35},
                 .keyLengths = {33, 5, 0, 35},
                 .causal = true,
                 .cap = 4,
                 .bias = noise(4)});
  add("staged",
      {.queryLengths = {9, 20}, .keyLengths = {30, 11}, .storage = {.step = 2}, .staged = true});
  add("lowest-bias",
      {.queries = 20, .bias = [](At at) { return at.i % 2 ? 0 : lowest; }, .lse = false});
  for (flashrt_empty_rows mode : {FLASHRT_EMPTY_ROWS_MEAN, FLASHRT_EMPTY_ROWS_FILL})
    add("empty-rows/" + std::to_string(mode),
        {.queries = 30, .causal = true, .offsets = {-9}, .emptyRows = mode, .hiddenScore = -1e9F});
  addCase(suite, "dropout/off/probabilities",
          {.queries = 20, .causal = true, .probabilities = true});
  addTypedCase(suite, "dropout/paddle",
               {.batch = 2,
                .heads = 2,
                .queries = 40,
                .width = 8,
                .dropout = 0.9F,
                .probabilities = true,
                .backward = true,
                .dtype = FLASHRT_BF16});
}

} // namespace conformance
