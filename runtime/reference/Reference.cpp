// Attention and its gradients as the formula states them, one row at a time in double precision. So
// that it can judge the kernels it shares none of their arithmetic, not even that on indices.
#include "common/Backend.h"
#include "flashrt/operands.h"
#include "reference/Rounding.h"

#include <array>
#include <limits>
#include <numeric>
#include <vector>

namespace flashrt::reference {
namespace {

// The reference refuses no problem, so it must not compile while it would ignore an operand.
constexpr Features operandFeatures = {
    Feature::RuntimeScale, Feature::Alibi,    Feature::Bias,          Feature::Sinks,
    Feature::Offsets,      Feature::Padding,  Feature::Segments,      Feature::Mask,
    Feature::Dropout,      Feature::Lse,      Feature::Probabilities, Feature::Packed,
    Feature::Paged,        Feature::Backward, Feature::QuantizedCache};
static_assert(std::ranges::all_of(operand::rows,
                                  [](const operand::Row &row) {
                                    return !row.feature || operandFeatures.contains(*row.feature);
                                  }),
              "the reference lacks an operand of the table");

using Wide = __int128_t; // Holds any sum of a few i64.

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
  switch (Dtype(view.dtype)) {
  case FLASHRT_I32:
    return static_cast<const int32_t *>(view.data)[at(view, indices)];
  case FLASHRT_I64:
    return static_cast<const int64_t *>(view.data)[at(view, indices)];
  case FLASHRT_F32:
  case FLASHRT_F16:
  case FLASHRT_BF16:
  case FLASHRT_BOOL:
  case FLASHRT_I8:
  case FLASHRT_F8E4M3FN:
    break;
  }
  throw std::logic_error("type " + std::to_string(view.dtype) + " is no integer");
}

void appendRow(std::vector<double> &rows, const flashrt_view &view, int64_t start, int64_t width,
               double scale = 1) {
  for (int64_t d = 0; d < width; ++d)
    rows.push_back(scale * loadReal(view.data, view.dtype, start + d * view.strides[3]));
}

void storeRow(const flashrt_view &view, int64_t start, const double *row, int64_t width) {
  for (int64_t d = 0; d < width; ++d)
    storeReal(view.data, view.dtype, start + d * view.strides[3], row[d]);
}

double dot(const std::vector<double> &row, const double *other) {
  return std::inner_product(row.begin(), row.end(), other, 0.0);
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

/// Sums in double precision for an optional f32 view, whose axes of stride zero are summed over.
class Sums {
public:
  Sums(const flashrt_view &view, std::array<int64_t, 4> full) : view(view), sizes(full) {
    for (int axis = 0; axis < 4; ++axis)
      sizes[axis] = view.strides[axis] == 0 ? 1 : full[axis];
    sums.resize(view.data ? sizes[0] * sizes[1] * sizes[2] * sizes[3] : 0);
  }

  void add(std::array<int64_t, 4> indices, double term) {
    int64_t place = 0;
    for (int axis = 0; axis < 4; ++axis)
      place = place * sizes[axis] + indices[axis] % sizes[axis];
    if (view.data)
      sums[place] += term;
  }

  void store() const {
    for (int64_t place = 0; place < std::ssize(sums); ++place) {
      int64_t offset = 0, rest = place;
      for (int axis = 3; axis >= 0; rest /= sizes[axis--])
        offset += rest % sizes[axis] * view.strides[axis];
      storeReal(view.data, FLASHRT_F32, offset, sums[place]);
    }
  }

private:
  flashrt_view view;
  std::array<int64_t, 4> sizes;
  std::vector<double> sums;
};

/// One sequence's queries over one KV head.
class Attention {
public:
  Attention(const Problem &p, int64_t b, int64_t g) : p(p), b(b), g(g) {
    locateTokens();
    for (int64_t j = 0; j < keyCount; ++j) {
      appendRow(keys, p.key, keyRow(p.key, j), p.key_width, scaleOf(p.key_scale, j));
      appendRow(values, p.value, keyRow(p.value, j), p.value_width, scaleOf(p.value_scale, j));
    }
  }

  void forward() const {
    for (int64_t h = g * group; h < (g + 1) * group; ++h) {
      for (int64_t i = 0; i < p.query_length && p.probabilities.data; ++i)
        for (int64_t j = 0; j < p.key_length; ++j)
          storeReal(p.probabilities.data, FLASHRT_F32, at(p.probabilities, {b, h, i, j}), 0);
      for (int64_t i = 0; i < queryCount; ++i)
        forwardRow(h, i);
    }
  }

  /// Recomputes each row, and so reads neither the saved output nor the saved lse.
  void backward(Sums &gradBias, Sums &gradSinks) {
    gradKeys.resize(keys.size());
    gradValues.resize(values.size());
    for (int64_t h = g * group; h < (g + 1) * group; ++h)
      for (int64_t i = 0; i < queryCount; ++i)
        backwardRow(h, i, gradBias, gradSinks);
    for (int64_t j = 0; j < keyCount; ++j) {
      storeRow(p.grad_key, keyRow(p.grad_key, j), &gradKeys[j * p.key_width], p.key_width);
      storeRow(p.grad_value, keyRow(p.grad_value, j), &gradValues[j * p.value_width],
               p.value_width);
    }
  }

private:
  struct Softmax {
    std::vector<double> weights; // Before dropout.
    std::vector<double> factors; // What dropout multiplies them by.
    std::vector<int64_t> keys;   // Those that take part. The others may hold anything.
    double sinkWeight = 0;       // The derivative of lse by the sink.
    double lse = 0;
    bool hasScores = false; // Whether any is above minus infinity.
    bool isNan = false;
  };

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

  int64_t queryRow(const flashrt_view &view, int64_t h, int64_t i) const {
    return at(view, {p.packedQueries() ? 0 : b, h, firstQuery + i});
  }

  int64_t keyRow(const flashrt_view &view, int64_t j) const {
    int64_t outer = b, token = j;
    if (p.paged()) {
      const int64_t page = j / p.page_size;
      outer = p.atoms ? p.atoms[b].pages[page] : integer(p.page_table, {b, page});
      token = j % p.page_size;
    } else if (p.key_starts.data) {
      outer = 0;
      token = integer(p.key_starts, {b}) + j;
    }
    return at(view, {outer, g, token});
  }

  double scaleOf(const flashrt_view &view, int64_t j) const {
    return view.data ? loadReal(view.data, view.dtype, keyRow(view, j)) : 1;
  }

  bool visible(int64_t h, int64_t i, int64_t j) const {
    const Wide ahead = i + offset - j;
    return (p.window_left == FLASHRT_UNBOUNDED || ahead <= p.window_left) &&
           (p.window_right == FLASHRT_UNBOUNDED || -ahead <= p.window_right) &&
           allows(p.query_valid, {b, i}) && allows(p.key_valid, {b, j}) &&
           allows(p.mask, {b, h, i, j}) && passesFunction(h, i, j) &&
           (!p.key_segments.data ||
            integer(p.query_segments, {b, i}) == integer(p.key_segments, {b, j}));
  }

  bool passesFunction(int64_t h, int64_t i, int64_t j) const {
    uint8_t flag = 1;
    if (p.hasMaskFunction())
      p.functions->visible(p.functions->context, b, h, i, j, 1, &flag);
    return flag != 0;
  }

  /// A score function works in f32, as does its gradient.
  double applyFunction(double s, int64_t h, int64_t i, int64_t j) const {
    if (!p.hasScoreFunction())
      return s;
    auto result = float(s);
    p.functions->score(p.functions->context, b, h, i, j, 1, &result);
    return result;
  }

  double passThroughFunction(double gradient, const std::vector<double> &query, int64_t h,
                             int64_t i, int64_t j) const {
    if (!p.hasScoreFunction())
      return gradient;
    auto s = float(score(query, h, i, j)), result = float(gradient);
    p.functions->score_gradient(p.functions->context, b, h, i, j, 1, &s, &result);
    return result;
  }

  double scale() const { return p.runtime_scale.data ? real(p.runtime_scale, {}) : p.scale; }

  double score(const std::vector<double> &query, int64_t h, int64_t i, int64_t j) const {
    const double s = scale() * dot(query, &keys[j * p.key_width]);
    return addTerms(p.cap != 0 ? p.cap * std::tanh(s / p.cap) : s, h, i, j);
  }

  double addTerms(double s, int64_t h, int64_t i, int64_t j) const {
    if (p.slopes.data)
      s = addTerm(s, -real(p.slopes, {b, h}) * std::abs(float(i + offset - j)));
    return p.bias.data ? addTerm(s, real(p.bias, {b, h, i, j})) : s;
  }

  /// The score that enters the softmax; minus infinity if the key is left out.
  double finalScore(const std::vector<double> &query, int64_t h, int64_t i, int64_t j) const {
    double s = minusInfinity;
    if (visible(h, i, j))
      s = applyFunction(score(query, h, i, j), h, i, j);
    else if (p.empty_rows == FLASHRT_EMPTY_ROWS_FILL)
      s = p.hidden_score;
    else if (p.empty_rows == FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS)
      s = addTerms(p.hidden_score, h, i, j);
    else if (p.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY)
      s = addTerm(score(query, h, i, j), p.hidden_score);
    if (p.score_type == FLASHRT_F32 || !(float(s) <= FLASHRT_ROUNDED_SCORE))
      return s;
    const ShortFloat format(p.score_type);
    return format.decode(format.encode(float(s)));
  }

  /// Under `mean`, a row without scores weighs alike the keys that a mask or the bias hides.
  void averageHiddenKeys(int64_t h, int64_t i, Softmax &row) const {
    for (int64_t j = 0; j < keyCount; ++j)
      if (!visible(h, i, j) || (p.bias.data && real(p.bias, {b, h, i, j}) == minusInfinity))
        row.keys.push_back(j);
    for (int64_t j : row.keys)
      row.weights[j] = 1 / double(row.keys.size());
  }

  /// Whether a row with nothing at all in its softmax is NaN.
  bool emptyIsNan() const {
    if (keyCount == 0)
      return p.empty_rows == FLASHRT_EMPTY_ROWS_NAN && (p.key_starts.data || p.paged());
    return p.empty_rows != FLASHRT_EMPTY_ROWS_ZERO;
  }

  Softmax softmax(const std::vector<double> &query, int64_t h, int64_t i) const {
    const double sink = p.sinks.data ? real(p.sinks, {h}) : minusInfinity;
    Softmax row{std::vector<double>(keyCount), std::vector<double>(keyCount, 1)};
    std::vector<double> scores(keyCount);
    double peak = sink;
    for (int64_t j = 0; j < keyCount; ++j) {
      scores[j] = finalScore(query, h, i, j);
      peak = std::max(peak, scores[j]);
      row.hasScores |= scores[j] != minusInfinity;
    }

    row.lse = minusInfinity;
    if (row.hasScores || sink != minusInfinity) {
      double sum = std::exp(sink - peak);
      for (double s : scores)
        sum += std::exp(s - peak);
      for (int64_t j = 0; j < keyCount; ++j) {
        row.weights[j] = scores[j] == minusInfinity ? 0 : std::exp(scores[j] - peak) / sum;
        if (visible(h, i, j) ? scores[j] != minusInfinity : float(row.weights[j]) != 0)
          row.keys.push_back(j);
      }
      row.sinkWeight = sink == minusInfinity ? 0 : std::exp(sink - peak) / sum;
      row.lse = peak + std::log(sum);
    }
    if (!row.hasScores && p.empty_rows == FLASHRT_EMPTY_ROWS_MEAN)
      averageHiddenKeys(h, i, row);
    row.isNan =
        std::isnan(row.lse) || (row.keys.empty() && row.lse == minusInfinity && emptyIsNan());

    const bool isMean = !row.hasScores && !row.keys.empty();
    if (p.dropout > 0 && !isMean) {
      const Dropout dropout = dropoutOf(p);
      for (int64_t j = 0; j < keyCount; ++j)
        row.factors[j] = dropout.keeps(b, p.first_head + h, i, j) ? 1 / (1 - double(p.dropout)) : 0;
    }
    return row;
  }

  std::vector<double> outputOf(const Softmax &row) const {
    std::vector<double> output(p.value_width, row.isNan ? NAN : 0);
    for (int64_t j : row.keys)
      for (int64_t d = 0; d < p.value_width; ++d)
        output[d] += row.weights[j] * row.factors[j] * values[j * p.value_width + d];
    return output;
  }

  void forwardRow(int64_t h, int64_t i) const {
    std::vector<double> query;
    appendRow(query, p.query, queryRow(p.query, h, i), p.key_width);
    const Softmax row = softmax(query, h, i);
    storeRow(p.output, queryRow(p.output, h, i), outputOf(row).data(), p.value_width);
    if (p.lse.data)
      storeReal(p.lse.data, FLASHRT_F32, queryRow(p.lse, h, i), row.lse);
    for (int64_t j = 0; j < keyCount && p.probabilities.data; ++j)
      storeReal(p.probabilities.data, FLASHRT_F32, at(p.probabilities, {b, h, i, j}),
                row.factors[j] == 0 ? -row.weights[j] : row.weights[j]);
  }

  void backwardRow(int64_t h, int64_t i, Sums &gradBias, Sums &gradSinks) {
    std::vector<double> query, gradOutput, gradQuery(p.key_width);
    appendRow(query, p.query, queryRow(p.query, h, i), p.key_width);
    appendRow(gradOutput, p.grad_output, queryRow(p.grad_output, h, i), p.value_width);
    const Softmax row = softmax(query, h, i);

    // Raising any score raises lse, which lowers every weight. A mean depends on no score.
    double gradLse =
        p.grad_lse.data ? loadReal(p.grad_lse.data, FLASHRT_F32, queryRow(p.grad_lse, h, i)) : 0;
    if (row.hasScores)
      gradLse -= dot(gradOutput, outputOf(row).data());
    if (row.sinkWeight != 0)
      gradSinks.add({h}, row.sinkWeight * gradLse);

    for (int64_t j : row.keys) {
      const double *key = &keys[j * p.key_width], *value = &values[j * p.value_width];
      for (int64_t d = 0; d < p.value_width; ++d)
        gradValues[j * p.value_width + d] += row.weights[j] * row.factors[j] * gradOutput[d];
      if (!row.hasScores || (p.empty_rows == FLASHRT_EMPTY_ROWS_FILL && !visible(h, i, j)))
        continue;
      const double gradScore = passThroughFunction(
          row.weights[j] * (row.factors[j] * dot(gradOutput, value) + gradLse), query, h, i, j);
      gradBias.add({b, h, i, j}, gradScore);
      if (p.empty_rows == FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS && !visible(h, i, j))
        continue;
      double gradDot = gradScore * scale();
      if (p.cap != 0)
        gradDot /= std::pow(std::cosh(scale() * dot(query, key) / p.cap), 2);
      for (int64_t d = 0; d < p.key_width; ++d) {
        gradQuery[d] += gradDot * key[d];
        gradKeys[j * p.key_width + d] += gradDot * query[d];
      }
    }
    storeRow(p.grad_query, queryRow(p.grad_query, h, i), gradQuery.data(), p.key_width);
  }

  const Problem &p;
  const int64_t b, g;
  const int64_t group = p.query_heads / p.kv_heads;
  int64_t firstQuery = 0;
  int64_t queryCount = p.query_length;
  int64_t keyCount = p.key_length;
  Wide offset = 0;
  std::vector<double> keys, values, gradKeys, gradValues;
};

class ReferenceBackend final : public Backend {
  Status choose(const Problem &, const Kernel *&kernel) const override {
    static constexpr Kernel anything{"reference"};
    kernel = &anything;
    return {};
  }

  Status forward(const Problem &problem, const Kernel &) const override {
    for (int64_t b = 0; b < problem.batch; ++b)
      for (int64_t g = 0; g < problem.kv_heads; ++g)
        Attention(problem, b, g).forward();
    return {};
  }

  Status backward(const Problem &p, const Kernel &) const override {
    Sums gradBias(p.grad_bias, {p.batch, p.query_heads, p.query_length, p.key_length});
    Sums gradSinks(p.query_heads > 0 ? p.grad_sinks : flashrt_view{}, {p.query_heads, 1, 1, 1});
    for (int64_t b = 0; b < p.batch; ++b)
      for (int64_t g = 0; g < p.kv_heads; ++g)
        Attention(p, b, g).backward(gradBias, gradSinks);
    gradBias.store();
    gradSinks.store();
    return {};
  }
};

} // namespace
} // namespace flashrt::reference

const flashrt::Backend &flashrt::referenceBackend() {
  static const reference::ReferenceBackend backend;
  return backend;
}
