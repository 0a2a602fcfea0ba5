// Times one problem through libflashrt's C interface, for flash-bench. Arguments are NAME=VALUE
// with the names of flash-bench's shapes; the last line of output is the median in milliseconds.
#include "flashrt/capabilities.h"
#include "reference/Rounding.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <span>
#include <sstream>
#include <stdexcept>
#include <sys/mman.h>
#include <vector>

namespace {

class Arguments {
public:
  Arguments(int argc, char **argv) {
    for (const std::string word : std::vector<const char *>(argv + 1, argv + argc))
      values[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }

  std::string text(const std::string &name) const {
    return values.contains(name) ? values.at(name) : "";
  }

  int64_t number(const std::string &name, int64_t otherwise = 0) const {
    return text(name).empty() ? otherwise : std::stoll(text(name));
  }

private:
  std::map<std::string, std::string> values;
};

// NOLINTNEXTLINE(bugprone-random-generator-seed): every run should time the same problem.
std::mt19937 generator;

/// Memory that lasts as long as the program. Like NumPy, this asks for huge pages.
void *allocate(size_t bytes) {
  void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    throw std::runtime_error("cannot allocate " + std::to_string(bytes) + " bytes");
  madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

/// A [outer, heads, tokens, width] view of random numbers, which repeat at an odd period.
flashrt_view randomView(flashrt_dtype dtype, int64_t outer, int64_t heads, int64_t tokens,
                        int64_t width, bool tokensFirst) {
  const int64_t size = flashrt::elementSize(dtype), count = outer * heads * tokens * width;
  const int64_t period = std::min<int64_t>(count, 65521);
  char *data = static_cast<char *>(allocate(count * size));
  std::normal_distribution<double> normal;
  for (int64_t index = 0; index < period; ++index) {
    if (flashrt::quantizedDtypes.contains(dtype)) // Any code but those of NaN.
      data[index] = char(generator() % 0x7f | (generator() & 0x80));
    else
      flashrt::reference::storeReal(data, dtype, index, normal(generator));
  }
  for (int64_t index = period; index < count; index += period)
    std::memcpy(data + index * size, data, std::min(period, count - index) * size);
  return {data,
          dtype,
          0,
          {heads * tokens * width, tokensFirst ? width : tokens * width,
           tokensFirst ? heads * width : width, 1}};
}

void addShuffledPages(flashrt_attention_params &params) {
  const int64_t perSequence = (params.key_length + params.page_size - 1) / params.page_size;
  params.page_count = params.batch * perSequence;
  auto *table = static_cast<int64_t *>(allocate((params.page_count + 1) * sizeof(int64_t)));
  std::iota(table, table + params.page_count, 0);
  std::shuffle(table, table + params.page_count, generator);
  table[params.page_count] = params.key_length;
  params.page_table = {table, FLASHRT_I64, 0, {perSequence, 1}};
  params.key_lengths = {table + params.page_count, FLASHRT_I64};
}

void addPadding(flashrt_attention_params &params, const std::string &lengths) {
  auto *valid = static_cast<char *>(allocate(params.batch * params.key_length));
  std::istringstream list(lengths);
  std::string length;
  for (int64_t b = 0; b < params.batch && std::getline(list, length, ','); ++b)
    std::fill_n(valid + b * params.key_length,
                std::min<int64_t>(std::stoll(length), params.key_length), 1);
  params.key_valid = {valid, FLASHRT_BOOL, 0, {params.key_length, 1}};
}

flashrt_attention_params makeProblem(const Arguments &arguments) {
  flashrt_attention_params p;
  flashrt_attention_init(&p);
  p.threads = int32_t(arguments.number("threads"));
  p.batch = arguments.number("batch", 1);
  p.query_heads = arguments.number("heads", 1);
  p.kv_heads = arguments.number("kv_heads", p.query_heads);
  p.query_length = arguments.number("queries", 1);
  p.key_length = arguments.number("keys", p.query_length);
  p.key_width = p.value_width = arguments.number("width", 64);
  p.causal = int32_t(arguments.number("causal"));
  p.alignment = FLASHRT_ALIGN_BOTTOM_RIGHT;
  p.window_left = arguments.number("window") - 1;
  p.page_size = arguments.number("page_size");
  if (p.page_size > 0)
    addShuffledPages(p);
  if (!arguments.text("lengths").empty())
    addPadding(p, arguments.text("lengths"));

  const flashrt_dtype dtype = flashrt::parseDtype(arguments.text("dtype")).value_or(FLASHRT_F32);
  const bool tokensFirst = arguments.text("layout") == "bshd";
  for (flashrt_view *view : {&p.query, &p.output})
    *view = randomView(dtype, p.batch, p.query_heads, p.query_length, p.key_width, tokensFirst);
  const std::optional<flashrt_dtype> cache = flashrt::parseDtype(arguments.text("cache"));
  const int64_t outer = p.page_size > 0 ? p.page_count : p.batch;
  const int64_t tokens = p.page_size > 0 ? p.page_size : p.key_length;
  for (flashrt_view *view : {&p.key, &p.value})
    *view = randomView(cache.value_or(dtype), outer, p.kv_heads, tokens, p.key_width, tokensFirst);
  if (cache) {
    for (flashrt_view *view : {&p.key_scale, &p.value_scale}) {
      *view = randomView(FLASHRT_F32, outer, p.kv_heads, tokens, 1, false);
      for (float &scale : std::span(static_cast<float *>(view->data), outer * p.kv_heads * tokens))
        scale = (4 + scale) / 300;
    }
  }
  if (arguments.number("bias") != 0) {
    p.bias = randomView(dtype, 1, p.query_heads, p.query_length, p.key_length, false);
    p.bias.strides[0] = 0;
  }
  p.dropout = arguments.text("dropout").empty() ? 0 : std::stof(arguments.text("dropout"));
  p.dropout_seed = {allocate(2 * sizeof(int64_t)), FLASHRT_I64, 0, {1}};
  return p;
}

/// Also gives the problem an lse to save.
flashrt_attention_gradients makeGradients(flashrt_attention_params &p, bool tokensFirst) {
  flashrt_attention_gradients g;
  flashrt_gradients_init(&g);
  const flashrt_dtype dtype = p.query.dtype;
  p.lse = randomView(FLASHRT_F32, p.batch, p.query_heads, p.query_length, 1, false);
  for (flashrt_view *view : {&g.grad_output, &g.grad_query})
    *view = randomView(dtype, p.batch, p.query_heads, p.query_length, p.key_width, tokensFirst);
  for (flashrt_view *view : {&g.grad_key, &g.grad_value})
    *view = randomView(dtype, p.batch, p.kv_heads, p.key_length, p.key_width, tokensFirst);
  return g;
}

using Gradients = std::optional<flashrt_attention_gradients>;

double millisecondsPerCall(const flashrt_attention_params &params, const Gradients &gradients,
                           int64_t calls) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t call = 0; call < calls; ++call)
    if (flashrt_attention_forward(&params) != FLASHRT_OK ||
        (gradients && flashrt_attention_backward(&params, &*gradients) != FLASHRT_OK))
      throw std::runtime_error(flashrt_last_error());
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  return time.count() / double(calls);
}

} // namespace

int main(int argc, char **argv) try {
  const Arguments arguments(argc, argv);
  flashrt_attention_params params = makeProblem(arguments);
  Gradients gradients;
  if (arguments.number("backward") != 0)
    gradients = makeGradients(params, arguments.text("layout") == "bshd");
  millisecondsPerCall(params, gradients, 1);
  // Short calls are timed a millisecond's worth at a time.
  const int64_t calls = 1 + int64_t(1 / millisecondsPerCall(params, gradients, 1));
  std::vector<double> times(std::max<int64_t>(arguments.number("runs", 5), 1));
  for (double &time : times)
    time = millisecondsPerCall(params, gradients, calls);
  std::ranges::sort(times);
  std::printf("%.6f\n", times[times.size() / 2]);
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
