// A problem described by its meaning, apart from any buffer.
#ifndef FLASH_TEST_RUNTIME_CASE_H
#define FLASH_TEST_RUNTIME_CASE_H

#include "Harness.h"
#include "Tensor.h"

#include <cmath>
#include <limits>
#include <optional>

namespace conformance {

constexpr float lowest = std::numeric_limits<float>::lowest();

struct At {
  int64_t b, h, i, j;
};

/// An operand as a function of its indices; absent when empty.
using Field = std::function<double(At)>;

/// A fixed pseudo-random number in [0, 1) for each place and seed.
double uniform(At at, int seed);

/// Pseudo-random numbers with a mean of zero and a variance of one.
Field noise(int seed);

/// The nearest number that `dtype` holds.
float roundTo(flashrt_dtype dtype, double value);

enum class Scales { None, PerHead, PerToken };

struct Case {
  int64_t batch = 1; // Ignored if a list of lengths is given.
  int64_t heads = 1;
  int64_t kvHeads = heads;
  int64_t queries = 0;
  int64_t keys = queries;
  std::vector<int64_t> queryLengths; // Makes the queries packed.
  std::vector<int64_t> keyLengths;   // Makes the keys packed, or paged if there is a page size.
  int64_t width = 32;
  int64_t valueWidth = width;
  int64_t pageSize = 0;
  int64_t sharedPages = 0; // All sequences start with the same so many pages.
  int64_t atomQueries = 0; // If positive, the call is made with atoms of at most so many queries.

  bool causal = false;
  bool bottomRight = false;
  int64_t left = FLASHRT_UNBOUNDED;
  int64_t right = FLASHRT_UNBOUNDED;
  std::vector<int64_t> offsets;

  float scale = NAN;
  bool runtimeScale = false;
  float cap = 0;
  bool alibi = false;
  float slopeFactor = 1;
  bool sinks = false;
  float sinkShift = 0;
  Field bias;
  bool biasLikeQuery = false; // Otherwise it is f32.
  Field mask;
  std::array<bool, 4> broadcast = {}; // Of the bias and the mask.
  bool viaFunctions = false;  // The mask, and an f32 bias, are captures that functions read.
  Field queryValid, keyValid; // Of b and i, and of b and j.
  Field querySegments, keySegments;
  flashrt_empty_rows emptyRows = FLASHRT_EMPTY_ROWS_ZERO;
  float hiddenScore = 0;
  flashrt_dtype scoreType = FLASHRT_F32;

  float dropout = 0;
  int64_t seed = 0x123456789abc, seedOffset = -3;
  int32_t firstHead = 0;
  bool probabilities = false;
  bool backward =
      false; // Runs after the forward pass, and gives the gradients of bias and sinks too.
  Field gradOutput = noise(6), gradLse;

  Field query = noise(1), key = noise(2), value = noise(3); // With the token as i and d as j.
  Storage storage;                                          // Of query, key, value and output.
  std::string farOperand;                                   // The one whose storage is `far`.
  std::array<bool, 4> broadcastKeys = {};                   // Of key and value.
  std::optional<flashrt_dtype> cacheType;                   // Of 8 bits, for key and value.
  Scales scales = Scales::PerToken;                         // Only with a `cacheType`.
  bool negatesScales = false;                               // Those of every 23rd token.
  bool valuesInKeys = false; // The values are the keys' first columns.
  flashrt_dtype indexType = FLASHRT_I32;
  bool lse = true;
  bool workspace = true;
  bool staged = false;
  int32_t threads = 0;
  bool hugeScores = false; // So large that f32 holds few digits of their fractions.
  flashrt_dtype dtype = FLASHRT_F32;

  int64_t sequences() const;
  int64_t queryCount(int64_t b) const { return queryLengths.empty() ? queries : queryLengths[b]; }
  int64_t keyCount(int64_t b) const { return keyLengths.empty() ? keys : keyLengths[b]; }
  int64_t offset(int64_t b) const;
  /// The bounds of b, h, i and j, and the same with the broadcast axes cut to one.
  Index scoreSizes() const;
  Index biasSizes() const;

  // Elements as the operands hold them, rounded and broadcast.
  float queryAt(At at) const;
  float keyAt(At at) const;
  float valueAt(At at) const;
  /// Of a row of `key` or `value`. Its elements in an 8-bit cache are those above divided by this.
  float scaleAt(const Field &rows, At at) const;
  float gradOutputAt(At at) const;
  float biasAt(At at) const;
  bool maskAt(At at) const;
  float slopeAt(int64_t b, int64_t h) const { return slopeFactor / float(2 + (b + 3 * h) % 29); }
  float sinkAt(int64_t h) const { return 3 * float(h % 4) - 2 + sinkShift; }
};

/// Rows in the order of sequence, head and token. What the case does not ask for is empty.
struct Result {
  std::vector<double> output, lse;
  std::vector<double> probabilities; // Over scoreSizes().
  std::vector<double> gradQuery, gradKey, gradValue, gradSinks;
  std::vector<double> gradBias; // Over biasSizes().

  bool operator==(const Result &) const = default;
};

/// The textbook computation with f32 arithmetic, and probabilities and output in the case's type.
/// Its backward pass starts from the `output` that the device's did.
Result plainAttention(const Case &c, const std::vector<double> &output);

/// Holds a result to the reference's, within twice the error of plain attention.
void judge(const Case &c, const Result &result);

/// Adds a test that runs and judges the case, once for each element type.
void addCase(Suite &suite, const std::string &name, const Case &c, bool big = false);

/// Adds such a test for the case's own element type.
void addTypedCase(Suite &suite, const std::string &name, const Case &c, bool big = false);

} // namespace conformance

#endif // FLASH_TEST_RUNTIME_CASE_H
