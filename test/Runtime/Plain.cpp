// The yardstick for rounding error. It reads a case's meaning and no buffer, so its agreement with
// the reference also vouches for the reference's addressing.
#include "Case.h"

#include <algorithm>
#include <numeric>

namespace conformance {
namespace {

using Floats = std::vector<float>;

bool isVisible(const Case &c, At at) {
  const int64_t behind = at.i + c.offset(at.b) - at.j;
  const At query{at.b, 0, at.i, 0}, key{at.b, 0, 0, at.j};
  return (!c.causal || behind >= 0) && (c.left < 0 || behind <= c.left) &&
         (c.right < 0 || -behind <= c.right) && (!c.queryValid || c.queryValid(query) != 0) &&
         (!c.keyValid || c.keyValid(key) != 0) && (!c.mask || c.maskAt(at)) &&
         (!c.keySegments || c.querySegments(query) == c.keySegments(key));
}

float scoreOf(const Case &c, At at, float dot) {
  float score = dot * (std::isnan(c.scale) ? 1 / std::sqrt(float(c.width)) : c.scale);
  if (c.cap != 0)
    score = c.cap * std::tanh(score / c.cap);
  if (c.alibi)
    score -= Case::slopeAt(at.b, at.h) * float(std::abs(at.i + c.offset(at.b) - at.j));
  return c.bias ? score + c.biasAt(at) : score;
}

float peakOf(const Floats &scores) {
  return scores.empty() ? -INFINITY : *std::ranges::max_element(scores);
}

Floats rowScores(const Case &c, At row, const Floats &keys) {
  Floats query, excluded, substituted;
  for (int64_t d = 0; d < c.width; ++d)
    query.push_back(c.queryAt({row.b, row.h, row.i, d}));
  for (At at = row; at.j < c.keyCount(row.b); ++at.j) {
    const float dot = std::inner_product(query.begin(), query.end(), &keys[at.j * c.width], 0.0F);
    const float score = scoreOf(c, at, dot);
    const float hidden = c.hiddenScore + (c.emptyRows == FLASHRT_EMPTY_ROWS_PENALTY ? score : 0);
    const bool visible = isVisible(c, at);
    excluded.push_back(visible ? score : -INFINITY);
    substituted.push_back(visible ? score : hidden);
  }
  const bool starved = peakOf(excluded) <= FLASHRT_STARVED_SCORE;
  return starved && c.emptyRows >= FLASHRT_EMPTY_ROWS_FILL ? substituted : excluded;
}

void appendRow(const Case &c, int64_t h, Floats weights, const Floats &values, Result &result) {
  const float sink = c.sinks ? Case::sinkAt(h) : -INFINITY;
  if (peakOf(weights) == -INFINITY) {
    const bool mean = c.emptyRows == FLASHRT_EMPTY_ROWS_MEAN;
    std::ranges::fill(weights, mean ? 1 / float(weights.size()) : 0);
    result.lse.push_back(sink);
  } else {
    const float peak = std::max(peakOf(weights), sink);
    float sum = std::exp(sink - peak);
    for (float &weight : weights)
      sum += weight = std::exp(weight - peak);
    for (float &weight : weights)
      weight = roundTo(c.dtype, weight / sum);
    result.lse.push_back(peak + std::log(sum));
  }
  Floats output(c.valueWidth);
  for (size_t j = 0; j < weights.size(); ++j)
    for (int64_t d = 0; d < c.valueWidth; ++d)
      output[d] += weights[j] * values[j * c.valueWidth + d];
  for (float element : output)
    result.output.push_back(roundTo(c.dtype, element));
}

} // namespace

Result plainAttention(const Case &c) {
  Result result;
  const int64_t group = c.heads / c.kvHeads;
  for (int64_t b = 0; b < c.sequences(); ++b) {
    for (int64_t g = 0; g < c.kvHeads; ++g) {
      Floats keys, values;
      for (int64_t j = 0; j < c.keyCount(b); ++j) {
        for (int64_t d = 0; d < c.width; ++d)
          keys.push_back(c.keyAt({b, g, j, d}));
        for (int64_t d = 0; d < c.valueWidth; ++d)
          values.push_back(c.valueAt({b, g, j, d}));
      }
      for (int64_t h = g * group; h < (g + 1) * group; ++h)
        for (int64_t i = 0; i < c.queryCount(b); ++i)
          appendRow(c, h, rowScores(c, {b, h, i, 0}, keys), values, result);
    }
  }
  return result;
}

} // namespace conformance
