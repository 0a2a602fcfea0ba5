// Attention as the formula states it, one row at a time in double precision. So that it can judge
// the kernels it shares none of their arithmetic, not even that on indices.
#include "common/Backend.h"
#include "reference/Rounding.h"

#include <limits>
#include <vector>

namespace flashrt::reference {
namespace {

constexpr double minusInfinity = -std::numeric_limits<double>::infinity();

int64_t at(const flashrt_view &view, std::initializer_list<int64_t> indices) {
  int64_t offset = 0;
  for (const int64_t *stride = view.strides; int64_t index : indices)
    offset += index * *stride++;
  return offset;
}

double real(const flashrt_view &view, std::initializer_list<int64_t> indices) {
  return loadReal(view.data, view.dtype, at(view, indices));
}

int64_t integer(const flashrt_view &view, std::initializer_list<int64_t> indices) {
  if (view.dtype == FLASHRT_I64)
    return static_cast<const int64_t *>(view.data)[at(view, indices)];
  return static_cast<const int32_t *>(view.data)[at(view, indices)];
}

/// An absent view allows everything.
bool allows(const flashrt_view &view, std::initializer_list<int64_t> indices) {
  return !view.data || static_cast<const uint8_t *>(view.data)[at(view, indices)] % 2 == 1;
}

/// Scores are f32 by definition. That is more than rounding once a term is large enough to swallow
/// the score that it is added to, or to overflow.
double addTerm(double score, double term) {
  const double sum = score + term;
  return std::abs(sum) < 0x1p24 ? sum : double(float(sum));
}

/// One sequence's queries over one KV head.
class Attention {
public:
  Attention(const Problem &p, int64_t b, int64_t g) : p(p), b(b) {
    locateTokens();
    for (int64_t j = 0; j < keyCount; ++j) {
      appendRow(keys, p.key, g, j, p.key_width);
      appendRow(values, p.value, g, j, p.value_width);
    }
  }

  void computeHead(int64_t h) const {
    for (int64_t i = 0; i < queryCount; ++i)
      computeRow(h, i);
  }

private:
  void locateTokens() {
    if (p.atoms) {
      firstQuery = p.atoms[b].first_query;
      queryCount = p.atoms[b].query_count;
      keyCount = p.atoms[b].key_count;
      offset = p.atoms[b].position;
      return;
    }
    if (p.query_starts.data) {
      firstQuery = integer(p.query_starts, {b});
      queryCount = integer(p.query_starts, {b + 1}) - firstQuery;
    }
    if (p.key_starts.data)
      keyCount = integer(p.key_starts, {b + 1}) - integer(p.key_starts, {b});
    if (p.page_table.data)
      keyCount = integer(p.key_lengths, {b});
    if (p.alignment == FLASHRT_ALIGN_BOTTOM_RIGHT)
      offset = keyCount - queryCount;
    if (p.offsets.data)
      offset = integer(p.offsets, {b});
  }

  void appendRow(std::vector<double> &rows, const flashrt_view &view, int64_t g, int64_t j,
                 int64_t width) const {
    int64_t outer = b, token = j;
    if (p.paged()) {
      const int64_t page = j / p.page_size;
      outer = p.atoms ? p.atoms[b].pages[page] : integer(p.page_table, {b, page});
      token = j % p.page_size;
    } else if (p.key_starts.data) {
      outer = 0;
      token = integer(p.key_starts, {b}) + j;
    }
    for (int64_t d = 0; d < width; ++d)
      rows.push_back(real(view, {outer, g, token, d}));
  }

  bool visible(int64_t h, int64_t i, int64_t j) const {
    const int64_t position = i + offset;
    return position - j <= p.window_left && j - position <= p.window_right &&
           allows(p.query_valid, {b, i}) && allows(p.key_valid, {b, j}) &&
           allows(p.mask, {b, h, i, j}) &&
           (!p.key_segments.data ||
            integer(p.query_segments, {b, i}) == integer(p.key_segments, {b, j}));
  }

  double score(const std::vector<double> &query, int64_t h, int64_t i, int64_t j) const {
    double s = 0;
    for (int64_t d = 0; d < p.key_width; ++d)
      s += query[d] * keys[j * p.key_width + d];
    s *= p.runtime_scale.data ? real(p.runtime_scale, {}) : p.scale;
    if (p.cap != 0)
      s = p.cap * std::tanh(s / p.cap);
    if (p.slopes.data)
      s -= real(p.slopes, {b, h}) * double(std::abs(i + offset - j));
    return p.bias.data ? addTerm(s, real(p.bias, {b, h, i, j})) : s;
  }

  /// The scores that enter the softmax; minus infinity where a key is left out.
  std::vector<double> maskedScores(int64_t h, int64_t i) const {
    std::vector<double> query(p.key_width), scores(keyCount, minusInfinity);
    for (int64_t d = 0; d < p.key_width; ++d)
      query[d] = real(p.query, {queryBatch, h, firstQuery + i, d});
    bool starved = true;
    for (int64_t j = 0; j < keyCount; ++j) {
      if (visible(h, i, j))
        scores[j] = score(query, h, i, j);
      starved &= scores[j] <= FLASHRT_STARVED_SCORE;
    }
    for (int64_t j = 0; j < keyCount && starved; ++j) {
      if (p.empty_rows == FLASHRT_EMPTY_ROWS_FILL && !visible(h, i, j))
        scores[j] = p.hidden_score;
      if (p.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY && !visible(h, i, j))
        scores[j] = addTerm(score(query, h, i, j), p.hidden_score);
    }
    return scores;
  }

  void computeRow(int64_t h, int64_t i) const {
    const std::vector<double> scores = maskedScores(h, i);
    const double sink = p.sinks.data ? real(p.sinks, {h}) : minusInfinity;
    double peak = sink;
    bool seesKey = false;
    for (double s : scores) {
      peak = std::max(peak, s);
      seesKey |= s != minusInfinity;
    }

    std::vector<double> weights(keyCount);
    double lse = sink;
    if (seesKey) {
      double sum = std::exp(sink - peak);
      for (int64_t j = 0; j < keyCount; ++j)
        sum += weights[j] = std::exp(scores[j] - peak);
      for (double &weight : weights)
        weight /= sum;
      lse = peak + std::log(sum);
    } else if (p.empty_rows == FLASHRT_EMPTY_ROWS_MEAN) {
      weights.assign(keyCount, 1 / double(keyCount));
    }

    std::vector<double> output(p.value_width);
    for (int64_t j = 0; j < keyCount; ++j)
      for (int64_t d = 0; d < p.value_width && weights[j] != 0; ++d)
        output[d] += weights[j] * values[j * p.value_width + d];
    const int64_t token = firstQuery + i;
    for (int64_t d = 0; d < p.value_width; ++d)
      storeReal(p.output.data, p.output.dtype, at(p.output, {queryBatch, h, token, d}), output[d]);
    if (p.lse.data)
      storeReal(p.lse.data, FLASHRT_F32, at(p.lse, {queryBatch, h, token}), lse);
  }

  const Problem &p;
  const int64_t b;
  const int64_t queryBatch = p.packedQueries() ? 0 : b;
  int64_t firstQuery = 0;
  int64_t queryCount = p.query_length;
  int64_t keyCount = p.key_length;
  int64_t offset = 0;
  std::vector<double> keys, values;
};

class ReferenceBackend final : public Backend {
  Status choose(const Problem &, const Kernel *&kernel) const override {
    static constexpr Kernel anything{"reference"};
    kernel = &anything;
    return {};
  }

  Status forward(const Problem &problem, const Kernel &) const override {
    const int64_t group = problem.query_heads / problem.kv_heads;
    for (int64_t b = 0; b < problem.batch; ++b) {
      for (int64_t g = 0; g < problem.kv_heads; ++g) {
        const Attention attention(problem, b, g);
        for (int64_t h = g * group; h < (g + 1) * group; ++h)
          attention.computeHead(h);
      }
    }
    return {};
  }
};

} // namespace
} // namespace flashrt::reference

const flashrt::Backend &flashrt::referenceBackend() {
  static const reference::ReferenceBackend backend;
  return backend;
}
