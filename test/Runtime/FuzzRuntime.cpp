// A libFuzzer target for the C interface. It builds a small problem over buffers of exactly the
// size that its views span, with tables and options of any content, and runs whatever is accepted.
// Then it overwrites bytes of the parameters, for the functions that read no buffer.
#include "flashrt/flashrt.h"

#include <fuzzer/FuzzedDataProvider.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <vector>

namespace {

using Sizes = std::array<int64_t, 4>;

/// Returns whether the call succeeded. Bad input must be named as such, and with a reason.
bool accepted(flashrt_status status) {
  const bool hasReason = *flashrt_last_error() != '\0';
  if (status == FLASHRT_DEVICE_ERROR || hasReason != (status != FLASHRT_OK))
    std::abort();
  return status == FLASHRT_OK;
}

class Trial {
public:
  Trial(const uint8_t *data, size_t size) : input(data, size) {
    flashrt_attention_init(&p);
    flashrt_gradients_init(&g);
    drawScalars();
    drawTables();
    drawTokens();
    drawTerms();
  }

  void run() {
    accepted(flashrt_attention_validate(&p, nullptr));
    if (accepted(flashrt_attention_forward(&p)))
      accepted(flashrt_attention_backward(&p, &g));
    runAtoms();

    for (int count = 0; count < 8 && input.remaining_bytes() > 0; ++count) {
      overwrite(p);
      overwrite(g);
      p.functions = nullptr; // These calls read through it, so it cannot be any bits.
      uint64_t bytes = 0;
      accepted(flashrt_attention_supported(&p, nullptr));
      accepted(flashrt_attention_workspace_size(&p, &bytes));
      accepted(flashrt_attention_backward_workspace_size(&p, &g, &bytes));
    }
  }

private:
  int64_t upTo(int64_t most) { return input.ConsumeIntegralInRange<int64_t>(0, most); }
  bool oneIn(int64_t count) { return upTo(count - 1) == count - 1; }

  /// Usually `usual`, and otherwise any bits.
  template <typename T>
  T mostly(T usual) {
    if (oneIn(16))
      input.ConsumeData(&usual, sizeof usual);
    return usual;
  }

  int64_t integer(int64_t usual) {
    return oneIn(16) ? input.PickValueInArray<int64_t>({-1, INT32_MAX, INT64_MIN, INT64_MAX})
                     : mostly(usual);
  }

  template <typename Struct>
  void overwrite(Struct &target) {
    const int64_t word = integer(upTo(5));
    std::memcpy(reinterpret_cast<char *>(&target) + 4 * upTo(sizeof target / 4 - 2), &word,
                oneIn(2) ? 4 : 8);
  }

  /// Row-major, with some axes reversed or broadcast, and any stride where the size is 0 or 1.
  flashrt_view view(flashrt_dtype dtype, const Sizes &sizes) {
    const int64_t bytes[] = {4, 2, 2, 1, 4, 8, 1, 1};
    flashrt_view result{nullptr, dtype};
    int64_t extent = 1, first = 0;
    for (int axis = 3; axis >= 0; --axis) {
      const int64_t style = upTo(15);
      if (sizes[axis] <= 1) {
        result.strides[axis] = style == 15 ? integer(0) : extent;
      } else if (style != 15) {
        result.strides[axis] = style == 14 ? -extent : extent;
        first += style == 14 ? (sizes[axis] - 1) * extent : 0;
        extent *= sizes[axis];
      }
    }
    auto &buffer = buffers.emplace_back(extent * bytes[dtype], input.ConsumeIntegral<char>());
    result.data = buffer.data() + first * bytes[dtype];
    return result;
  }

  flashrt_view maybe(flashrt_dtype dtype, const Sizes &sizes) {
    return oneIn(3) ? view(dtype, sizes) : flashrt_view{};
  }

  template <typename Usual>
  flashrt_view table(int64_t rows, int64_t columns, Usual usual) {
    auto &buffer = buffers.emplace_back(std::max<int64_t>(rows * columns, 1) * sizeof(int64_t));
    for (int64_t index = 0; index < rows * columns; ++index) {
      const int64_t element = integer(usual());
      std::memcpy(&buffer[index * sizeof element], &element, sizeof element);
    }
    return {buffer.data(), FLASHRT_I64, 0, {columns, 1}};
  }

  flashrt_view starts(int64_t length, int64_t &tokens) {
    return table(p.batch + 1, 1, [&] { return tokens += upTo(length); });
  }

  void drawScalars() {
    p.device = oneIn(4) ? FLASHRT_DEVICE_REFERENCE : FLASHRT_DEVICE_CPU;
    p.threads = 1;
    p.batch = (upTo(3) + 1) % 4;
    p.kv_heads = (upTo(2) + 1) % 3;
    p.query_heads = p.kv_heads * ((upTo(3) + 1) % 4);
    p.query_length = upTo(30);
    p.key_length = upTo(140);
    p.key_width = oneIn(8) ? 64 : 1 + upTo(19);
    p.value_width = oneIn(8) ? 64 : 1 + upTo(19);
    p.scale = mostly(p.scale);
    p.cap = mostly(float(upTo(1)));
    p.causal = int32_t(upTo(1));
    p.alignment = int32_t(upTo(1));
    p.window_left = integer(oneIn(3) ? upTo(40) : FLASHRT_UNBOUNDED);
    p.window_right = integer(oneIn(3) ? upTo(40) : FLASHRT_UNBOUNDED);
    p.empty_rows = oneIn(3) ? int32_t(upTo(3)) : 0;
    p.hidden_score = mostly(-1e9F);
    p.dropout = mostly(oneIn(3) ? 0.5F : 0);
    p.first_head = int32_t(integer(0));
  }

  void drawTables() {
    if (oneIn(3))
      p.query_starts = starts(p.query_length, p.query_tokens);
    if (oneIn(4)) {
      p.key_starts = starts(p.key_length, p.key_tokens);
    } else if (oneIn(4)) {
      p.page_size = 16 + upTo(20);
      p.page_count = 1 + upTo(3);
      p.page_table = table(p.batch, (p.key_length + p.page_size - 1) / p.page_size,
                           [&] { return upTo(p.page_count - 1); });
      p.key_lengths = table(p.batch, 1, [&] { return upTo(p.key_length); });
    }
    if (oneIn(3))
      p.offsets = table(p.batch, 1, [&] { return upTo(100) - 20; });
    p.dropout_seed = table(2, 1, [] { return 0; });
  }

  void drawTokens() {
    const auto dtype = flashrt_dtype(upTo(2));
    auto queries = [&](int64_t width) {
      return p.query_starts.data ? Sizes{1, p.query_heads, p.query_tokens, width}
                                 : Sizes{p.batch, p.query_heads, p.query_length, width};
    };
    auto keys = [&](int64_t width) {
      if (p.page_table.data)
        return Sizes{p.page_count, p.kv_heads, p.page_size, width};
      return p.key_starts.data ? Sizes{1, p.kv_heads, p.key_tokens, width}
                               : Sizes{p.batch, p.kv_heads, p.key_length, width};
    };
    for (flashrt_view *each : {&p.query, &g.grad_query})
      *each = view(dtype, queries(p.key_width));
    for (flashrt_view *each : {&p.output, &g.grad_output})
      *each = view(dtype, queries(p.value_width));
    for (flashrt_view *each : {&p.key, &g.grad_key})
      *each = view(dtype, keys(p.key_width));
    for (flashrt_view *each : {&p.value, &g.grad_value})
      *each = view(dtype, keys(p.value_width));
    if (oneIn(4)) {
      const flashrt_dtype cache = oneIn(2) ? FLASHRT_I8 : FLASHRT_F8E4M3FN;
      p.key = view(cache, keys(p.key_width));
      p.value = view(cache, keys(p.value_width));
      p.key_scale = maybe(FLASHRT_F32, keys(1));
      p.value_scale = maybe(FLASHRT_F32, keys(1));
    }
    if (p.value_width <= p.key_width && oneIn(8))
      p.value = p.key;
    p.lse = view(FLASHRT_F32, queries(1));
    g.grad_lse = maybe(FLASHRT_F32, queries(1));
  }

  void drawTerms() {
    const Sizes scores{p.batch, p.query_heads, p.query_length, p.key_length};
    const Sizes queries{p.batch, p.query_length, 1, 1}, keys{p.batch, p.key_length, 1, 1};
    p.runtime_scale = maybe(FLASHRT_F32, {1, 1, 1, 1});
    p.slopes = maybe(FLASHRT_F32, {p.batch, p.query_heads, 1, 1});
    p.bias = maybe(flashrt_dtype(upTo(2)), scores);
    p.sinks = maybe(FLASHRT_F32, {p.query_heads, 1, 1, 1});
    p.query_valid = maybe(FLASHRT_BOOL, queries);
    p.key_valid = maybe(FLASHRT_BOOL, keys);
    p.query_segments = maybe(FLASHRT_I32, queries);
    p.mask = maybe(FLASHRT_BOOL, scores);
    p.probabilities = maybe(FLASHRT_F32, scores);
    if (p.query_segments.data)
      p.key_segments = view(FLASHRT_I32, keys);
    if (p.bias.data)
      g.grad_bias = view(FLASHRT_F32, scores);
    if (p.sinks.data)
      g.grad_sinks = view(FLASHRT_F32, {p.query_heads, 1, 1, 1});
  }

  void runAtoms() {
    if (!p.page_table.data || !p.query_starts.data)
      return;
    auto field = [&](int64_t most) { return int32_t(integer(upTo(most))); };
    std::vector<flashrt_atom> atoms(p.batch);
    std::vector<std::vector<int32_t>> pages;
    for (flashrt_atom &atom : atoms) {
      std::vector<int32_t> &list = pages.emplace_back(upTo(9));
      for (int32_t &page : list)
        page = field(p.page_count - 1);
      atom = {list.data(),
              field(p.query_tokens),
              field(p.query_length),
              int32_t(list.size()),
              field(p.key_length),
              field(100),
              0};
    }
    flashrt_attention_params params = p;
    params.query_starts = params.page_table = params.key_lengths = params.offsets = {};
    accepted(flashrt_attention_forward_atoms(&params, atoms.data()));

    int64_t count = 0;
    params = p;
    params.page_table.dtype = FLASHRT_I32;
    accepted(flashrt_plan_atoms(&params, field(9), field(9), atoms.data(), p.batch, &count));
  }

  FuzzedDataProvider input;
  flashrt_attention_params p;
  flashrt_attention_gradients g;
  std::vector<std::vector<char>> buffers;
};

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Trial(data, size).run();
  return 0;
}
