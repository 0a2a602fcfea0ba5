// The yardstick for rounding error. It reads a case's meaning and no buffer, so its agreement with
// the reference also vouches for the reference's addressing.
#include "Case.h"

#include "flashrt/dropout.h"

#include <algorithm>
#include <numeric>

namespace conformance {
namespace {

using Floats = std::vector<float>;

/// How far the key lies behind the query's position.
__int128_t distanceOf(const Case &c, At at) { return __int128_t{c.offset(at.b)} + at.i - at.j; }

bool isVisible(const Case &c, At at) {
  const __int128_t behind = distanceOf(c, at);
  const At query{at.b, 0, at.i, 0}, key{at.b, 0, 0, at.j};
  return (!c.causal || behind >= 0) && (c.left < 0 || behind <= c.left) &&
         (c.right < 0 || -behind <= c.right) && (!c.queryValid || c.queryValid(query) != 0) &&
         (!c.keyValid || c.keyValid(key) != 0) && (!c.mask || c.maskAt(at)) &&
         (!c.keySegments || c.querySegments(query) == c.keySegments(key));
}

float scaleOf(const Case &c) {
  return std::isnan(c.scale) ? 1 / std::sqrt(float(c.width)) : c.scale;
}

float withTerms(const Case &c, At at, float score) {
  if (c.alibi)
    score -= c.slopeAt(at.b, at.h) * std::abs(float(distanceOf(c, at)));
  return c.bias ? score + c.biasAt(at) : score;
}

float scoreOf(const Case &c, At at, float dot) {
  float product = dot * scaleOf(c);
  if (c.cap != 0)
    product = float(c.cap * std::tanh(double(product) / c.cap));
  if (isVisible(c, at))
    return withTerms(c, at, product);
  if (c.emptyRows == FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS)
    return withTerms(c, at, c.hiddenScore);
  if (c.emptyRows == FLASHRT_EMPTY_ROWS_PENALTY)
    return withTerms(c, at, product) + c.hiddenScore;
  return c.emptyRows == FLASHRT_EMPTY_ROWS_FILL ? c.hiddenScore : -INFINITY;
}

float peakOf(const Floats &scores) {
  float peak = -INFINITY;
  for (float score : scores)
    peak = std::isnan(score) ? score : std::max(peak, score);
  return peak;
}

float dot(const Floats &row, const float *other) {
  return std::inner_product(row.begin(), row.end(), other, 0.0F);
}

void addTimes(float factor, const float *row, int64_t width, float *sum) {
  for (int64_t d = 0; d < width; ++d)
    sum[d] += factor * row[d];
}

int64_t volume(const Index &sizes) { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

/// An axis of size one takes every index.
int64_t placeIn(const Index &sizes, At at) {
  const int64_t head = at.b % sizes[0] * sizes[1] + at.h % sizes[1];
  return (head * sizes[2] + at.i % sizes[2]) * sizes[3] + at.j % sizes[3];
}

/// One sequence's queries over one KV head.
class Group {
public:
  Group(const Case &c, int64_t b, int64_t g, Result &result) : c(c), result(result) {
    for (int64_t j = 0; j < c.keyCount(b); ++j) {
      append(keys, &Case::keyAt, {b, g, j, 0}, c.width);
      append(values, &Case::valueAt, {b, g, j, 0}, c.valueWidth);
    }
    gradKeys.resize(keys.size());
    gradValues.resize(values.size());
  }

  void forward(At row) {
    softmax(row);
    Floats output(c.valueWidth, isNan ? NAN : 0);
    for (At at = row; at.j < std::ssize(weights); ++at.j) {
      if (weights[at.j] != 0)
        addTimes(keptWeight(at.j), &values[at.j * c.valueWidth], c.valueWidth, output.data());
      if (c.probabilities)
        result.probabilities[placeIn(scoreSizes, at)] =
            factors[at.j] == 0 ? -weights[at.j] : weights[at.j];
    }
    emit(output, result.output);
  }

  /// Of the row that forward() last took.
  void backward(At row, const double *output) {
    Floats gradOutput, gradQuery(c.width);
    append(gradOutput, &Case::gradOutputAt, row, c.valueWidth);
    float gradLse = c.gradLse ? float(c.gradLse(row)) : 0;
    if (seesKey)
      gradLse -= dot(gradOutput, Floats(output, output + c.valueWidth).data());
    if (c.sinks)
      result.gradSinks[row.h] += sinkWeight * gradLse;
    for (At at = row; at.j < std::ssize(weights); ++at.j) {
      if (weights[at.j] == 0)
        continue;
      const float *key = &keys[at.j * c.width], *value = &values[at.j * c.valueWidth];
      addTimes(keptWeight(at.j), gradOutput.data(), c.valueWidth, &gradValues[at.j * c.valueWidth]);
      if (!seesKey || (c.emptyRows == FLASHRT_EMPTY_ROWS_FILL && !isVisible(c, at)))
        continue;
      float gradScore = weights[at.j] * (factors[at.j] * dot(gradOutput, value) + gradLse);
      if (c.bias)
        result.gradBias[placeIn(biasSizes, at)] += gradScore;
      if (c.emptyRows == FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS && !isVisible(c, at))
        continue;
      if (c.cap != 0)
        gradScore *=
            1 - float(std::pow(std::tanh(double(dot(query, key)) * scaleOf(c) / c.cap), 2));
      gradScore = roundTo(c.dtype, gradScore) * scaleOf(c);
      addTimes(gradScore, key, c.width, gradQuery.data());
      addTimes(gradScore, query.data(), c.width, &gradKeys[at.j * c.width]);
    }
    emit(gradQuery, result.gradQuery);
  }

  void finishBackward() const {
    emit(gradKeys, result.gradKey);
    emit(gradValues, result.gradValue);
  }

private:
  void append(Floats &to, float (Case::*element)(At) const, At at, int64_t width) const {
    for (; at.j < width; ++at.j)
      to.push_back((c.*element)(at));
  }

  void emit(const Floats &elements, std::vector<double> &to) const {
    for (float element : elements)
      to.push_back(roundTo(c.dtype, element));
  }

  float keptWeight(int64_t j) const { return roundTo(c.dtype, weights[j]) * factors[j]; }

  Floats rowScores(At row) const {
    Floats scores;
    for (At at = row; at.j < c.keyCount(row.b); ++at.j) {
      const float score = scoreOf(c, at, dot(query, &keys[at.j * c.width]));
      scores.push_back(score <= FLASHRT_ROUNDED_SCORE ? roundTo(c.scoreType, score) : score);
    }
    return scores;
  }

  /// The weights of a row without scores. Returns whether any is above zero.
  bool weighHiddenKeys(At row) {
    for (At at = row; at.j < std::ssize(weights); ++at.j)
      weights[at.j] = c.emptyRows == FLASHRT_EMPTY_ROWS_MEAN &&
                      (!isVisible(c, at) || (c.bias && c.biasAt(at) == -INFINITY));
    const float count = std::accumulate(weights.begin(), weights.end(), 0.0F);
    for (float &weight : weights)
      weight /= std::max(count, 1.0F);
    return count > 0;
  }

  void softmax(At row) {
    query.clear();
    append(query, &Case::queryAt, row, c.width);
    weights = rowScores(row);
    seesKey = peakOf(weights) != -INFINITY;
    const bool mean = !seesKey && weighHiddenKeys(row);
    const float sink = c.sinks ? c.sinkAt(row.h) : -INFINITY;
    isNan = !seesKey && !mean && sink == -INFINITY &&
            (weights.empty() ? c.emptyRows == FLASHRT_EMPTY_ROWS_NAN && !c.keyLengths.empty()
                             : c.emptyRows != FLASHRT_EMPTY_ROWS_ZERO);
    if (seesKey) {
      const float peak = std::max(peakOf(weights), sink);
      float sum = std::exp(sink - peak);
      for (float &weight : weights)
        sum += weight = std::exp(weight - peak);
      for (float &weight : weights)
        weight /= sum;
      sinkWeight = std::exp(sink - peak) / sum;
      result.lse.push_back(peak + std::log(sum));
    } else {
      sinkWeight = sink == -INFINITY ? 0 : 1;
      result.lse.push_back(sink);
    }
    factors.assign(weights.size(), 1);
    for (size_t j = 0; j < factors.size() && c.dropout > 0 && !mean; ++j)
      factors[j] = dropout.keeps(row.b, c.firstHead + row.h, row.i, j) ? dropout.keptScale : 0;
  }

  const Case &c;
  Result &result;
  const Index scoreSizes = c.scoreSizes(), biasSizes = c.biasSizes();
  const flashrt::Dropout dropout = flashrt::Dropout::make(c.dropout, c.seed, c.seedOffset);
  Floats keys, values, gradKeys, gradValues;

  // The current row.
  Floats query, weights, factors;
  float sinkWeight = 0;
  bool seesKey = false, isNan = false;
};

} // namespace

Result plainAttention(const Case &c, const std::vector<double> &output) {
  Result result;
  result.probabilities.resize(c.probabilities ? volume(c.scoreSizes()) : 0);
  result.gradBias.resize(c.backward && c.bias ? volume(c.biasSizes()) : 0);
  result.gradSinks.resize(c.backward && c.sinks ? c.heads : 0);
  const int64_t size = c.heads / c.kvHeads;
  for (int64_t b = 0; b < c.sequences(); ++b) {
    for (int64_t g = 0; g < c.kvHeads; ++g) {
      Group group(c, b, g, result);
      for (int64_t h = g * size; h < (g + 1) * size; ++h) {
        for (int64_t i = 0; i < c.queryCount(b); ++i) {
          group.forward({b, h, i, 0});
          if (c.backward)
            group.backward({b, h, i, 0}, &output.at(result.output.size() - c.valueWidth));
        }
      }
      if (c.backward)
        group.finishBackward();
    }
  }
  return result;
}

} // namespace conformance
