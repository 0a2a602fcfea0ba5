#include "Call.h"

#include "Card.h"
#include "common/Problem.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace conformance {
namespace {

using flashrt::ceilDiv;

/// Packed axes have this many tokens at each end that belong to no sequence.
constexpr int64_t strayTokens = 2;

std::vector<int64_t> startsOf(const std::vector<int64_t> &lengths) {
  std::vector<int64_t> starts = {strayTokens};
  for (int64_t length : lengths)
    starts.push_back(starts.back() + length);
  return starts;
}

Field listed(const std::vector<int64_t> &list) {
  return [list](At at) { return double(list[at.b]); };
}

} // namespace

template <typename Visit>
void Call::forEachRow(Visit visit) const {
  for (int64_t b = 0; b < c.sequences(); ++b)
    for (int64_t h = 0; h < c.heads; ++h)
      for (int64_t i = 0; i < c.queryCount(b); ++i)
        visit(At{b, h, i, 0},
              c.queryLengths.empty() ? Index{b, h, i, 0} : Index{0, h, queryStarts[b] + i, 0});
}

Call::Call(const Case &c, flashrt_device device, flashrt_dtype elementType,
           std::optional<flashrt_dtype> cacheType)
    : c(c), queryStarts(startsOf(c.queryLengths)), keyStarts(startsOf(c.keyLengths)) {
  flashrt_gradients_init(&gradients);
  flashrt_attention_init(&params);
  params.device = device;
  params.threads = c.threads;
  params.batch = c.sequences();
  params.query_heads = c.heads;
  params.kv_heads = c.kvHeads;
  params.query_length = c.scoreSizes()[2];
  params.key_length = c.scoreSizes()[3];
  params.key_width = c.width;
  params.value_width = c.valueWidth;
  addQueries(elementType);
  addKeys(elementType, cacheType);
  addScoreTerms();
  addMasks();
  addDropout();
  if (c.backward)
    addGradients(elementType);
  if (c.viaFunctions)
    addFunctions();
  if (c.atomQueries > 0)
    addAtoms();
  if (c.workspace && !c.staged)
    addWorkspace();
}

Tensor &Call::addTensor(const std::string &name, flashrt_dtype dtype, const Index &sizes,
                        Storage storage) {
  storage.far = name == c.farOperand;
  const bool onCard = params.device == FLASHRT_DEVICE_CUDA && !c.staged;
  return tensors.try_emplace(name, dtype, sizes, storage, onCard).first->second;
}

flashrt_view Call::addFilled(const std::string &name, flashrt_dtype dtype, const Index &sizes,
                             const Field &field, const Storage &storage) {
  Tensor &tensor = addTensor(name, dtype, sizes, storage);
  for (int64_t b = 0; b < sizes[0]; ++b)
    for (int64_t h = 0; h < sizes[1]; ++h)
      for (int64_t i = 0; i < sizes[2]; ++i)
        for (int64_t j = 0; j < sizes[3]; ++j)
          tensor.set({b, h, i, j}, field({b, h, i, j}));
  return tensor.view();
}

void Call::addQueries(flashrt_dtype dtype) {
  int64_t outer = params.batch, tokens = c.queries;
  if (!c.queryLengths.empty()) {
    params.query_starts =
        addFilled("query_starts", c.indexType, {outer + 1, 1, 1, 1}, listed(queryStarts));
    outer = 1;
    tokens = params.query_tokens = queryStarts.back() + strayTokens;
  }
  Tensor &query = addTensor("query", dtype, {outer, c.heads, tokens, c.width}, c.storage);
  forEachRow([&](At at, Index index) {
    for (; at.j < c.width; index[3] = ++at.j)
      query.set(index, c.queryAt(at));
  });
  params.query = query.view();
  params.output =
      addTensor("output", dtype, {outer, c.heads, tokens, c.valueWidth}, c.storage).view();
  if (c.lse)
    params.lse = addTensor("lse", FLASHRT_F32, {outer, c.heads, tokens, 1}, c.storage).view();
}

/// Deals out shuffled pages, of which a few stay unused. The table's unused entries are -1.
std::vector<std::vector<int64_t>> Call::addPageTable() {
  params.page_size = c.pageSize;
  params.page_count = 2;
  for (int64_t length : c.keyLengths)
    params.page_count += ceilDiv(length, c.pageSize);
  std::vector<int64_t> free(params.page_count);
  std::iota(free.begin(), free.end(), 0);
  std::shuffle(free.begin(), free.end(), std::minstd_rand(free.size()));

  const int64_t columns = ceilDiv(params.key_length, c.pageSize);
  Tensor &table = addTensor("page_table", c.indexType, {params.batch, columns, 1, 1});
  std::vector<std::vector<int64_t>> pages(params.batch);
  for (int64_t b = 0; b < params.batch; ++b) {
    for (int64_t index = 0; index < ceilDiv(c.keyLengths[b], c.pageSize); ++index) {
      pages[b].push_back(b > 0 && index < c.sharedPages ? pages[0].at(index) : free.back());
      free.pop_back();
      table.set({b, index, 0, 0}, double(pages[b].back()));
    }
  }
  params.page_table = table.view();
  params.key_lengths =
      addFilled("key_lengths", c.indexType, {params.batch, 1, 1, 1}, listed(c.keyLengths));
  return pages;
}

void Call::addKeys(flashrt_dtype dtype, std::optional<flashrt_dtype> cacheType) {
  int64_t outer = params.batch, tokens = c.keys;
  std::function<Index(At)> place = [](At at) { return Index{at.b, at.h, at.i, 0}; };
  if (c.pageSize > 0) {
    place = [pages = addPageTable(), size = c.pageSize](At at) {
      return Index{pages[at.b][at.i / size], at.h, at.i % size, 0};
    };
    outer = params.page_count;
    tokens = c.pageSize;
  } else if (!c.keyLengths.empty()) {
    params.key_starts =
        addFilled("key_starts", c.indexType, {outer + 1, 1, 1, 1}, listed(keyStarts));
    place = [this](At at) { return Index{0, at.h, keyStarts[at.b] + at.i, 0}; };
    outer = 1;
    tokens = params.key_tokens = keyStarts.back() + strayTokens;
  }

  Storage storage = c.storage;
  storage.broadcast = c.broadcastKeys;
  const auto forEachKey = [&](const auto &visit) {
    for (int64_t b = 0; b < params.batch; ++b)
      for (int64_t g = 0; g < c.kvHeads; ++g)
        for (int64_t j = 0; j < c.keyCount(b); ++j)
          visit(At{b, g, j, 0}, place({b, g, j, 0}));
  };
  const auto add = [&](const char *name, int64_t width, const Field &rows,
                       float (Case::*element)(At) const) {
    Tensor &tensor =
        addTensor(name, cacheType.value_or(dtype), {outer, c.kvHeads, tokens, width}, storage);
    forEachKey([&](At at, Index index) {
      const float scale = cacheType ? c.scaleAt(rows, at) : 1;
      for (; at.j < width; index[3] = ++at.j)
        tensor.set(index, (c.*element)(at) / scale);
    });
    return tensor.view();
  };
  const auto addScales = [&](const char *name, const Field &rows) {
    if (!cacheType || c.scales == Scales::None)
      return flashrt_view{};
    const bool perHead = c.scales == Scales::PerHead;
    Tensor &tensor = addTensor(name, FLASHRT_F32, {outer, c.kvHeads, tokens, 1},
                               {.step = storage.step, .broadcast = {perHead, false, perHead}});
    forEachKey([&](At at, Index index) { tensor.set(index, c.scaleAt(rows, at)); });
    return tensor.view();
  };
  params.key = add("key", c.width, c.key, &Case::keyAt);
  params.key_scale = addScales("key_scale", c.key);
  params.value = c.valuesInKeys ? params.key : add("value", c.valueWidth, c.value, &Case::valueAt);
  params.value_scale = c.valuesInKeys ? params.key_scale : addScales("value_scale", c.value);
}

void Call::addScoreTerms() {
  params.cap = c.cap;
  params.scale = c.runtimeScale ? 123 : c.scale;
  if (c.runtimeScale)
    params.runtime_scale =
        addFilled("runtime_scale", FLASHRT_F32, {1, 1, 1, 1}, [&](At) { return c.scale; });
  if (c.alibi)
    params.slopes = addFilled("slopes", FLASHRT_F32, {params.batch, c.heads, 1, 1},
                              [&](At at) { return c.slopeAt(at.b, at.h); });
  if (c.sinks)
    params.sinks =
        addFilled("sinks", FLASHRT_F32, {c.heads, 1, 1, 1}, [&](At at) { return c.sinkAt(at.b); });
  if (c.bias)
    params.bias =
        addFilled("bias", c.biasLikeQuery ? c.dtype : FLASHRT_F32,
                  {params.batch, c.heads, params.query_length, params.key_length},
                  [&](At at) { return c.biasAt(at); },
                  {.step = c.storage.step, .shift = c.storage.shift, .broadcast = c.broadcast});
}

void Call::addMasks() {
  params.causal = c.causal;
  params.alignment = c.bottomRight ? FLASHRT_ALIGN_BOTTOM_RIGHT : FLASHRT_ALIGN_TOP_LEFT;
  params.window_left = c.left;
  params.window_right = c.right;
  params.empty_rows = c.emptyRows;
  params.hidden_score = c.hiddenScore;
  params.score_type = c.scoreType;
  if (!c.offsets.empty()) {
    Tensor &offsets = addTensor("offsets", c.indexType, {params.batch, 1, 1, 1});
    for (int64_t b = 0; b < params.batch; ++b)
      offsets.setInteger({b}, c.offsets[b]);
    params.offsets = offsets.view();
  }

  const Storage storage{.step = c.storage.step};
  auto perQuery = [&](const char *name, flashrt_dtype dtype, const Field &field) {
    auto element = [&](At at) { return field({at.b, 0, at.h, 0}); };
    return field
               ? addFilled(name, dtype, {params.batch, params.query_length, 1, 1}, element, storage)
               : flashrt_view{};
  };
  auto perKey = [&](const char *name, flashrt_dtype dtype, const Field &field) {
    auto element = [&](At at) { return field({at.b, 0, 0, at.h}); };
    return field ? addFilled(name, dtype, {params.batch, params.key_length, 1, 1}, element, storage)
                 : flashrt_view{};
  };
  params.query_valid = perQuery("query_valid", FLASHRT_BOOL, c.queryValid);
  params.key_valid = perKey("key_valid", FLASHRT_BOOL, c.keyValid);
  params.query_segments = perQuery("query_segments", c.indexType, c.querySegments);
  params.key_segments = perKey("key_segments", c.indexType, c.keySegments);
  if (c.mask)
    params.mask = addFilled(
        "mask", FLASHRT_BOOL, {params.batch, c.heads, params.query_length, params.key_length},
        [&](At at) { return c.maskAt(at); }, {.step = c.storage.step, .broadcast = c.broadcast});
}

void Call::addDropout() {
  params.dropout = c.dropout;
  params.first_head = c.firstHead;
  if (c.dropout > 0)
    params.dropout_seed = addFilled("dropout_seed", FLASHRT_I64, {2, 1, 1, 1},
                                    listed({c.seed, c.seedOffset}), {.step = c.storage.step});
  if (c.probabilities)
    params.probabilities =
        addTensor("probabilities", FLASHRT_F32, c.scoreSizes(), c.storage).view();
}

void Call::addGradients(flashrt_dtype dtype) {
  // Each has other strides than the view that it is named after.
  Storage storage = c.storage;
  storage.gap += 8;
  auto add = [&](const char *name, flashrt_dtype type, Index sizes, int64_t width) {
    sizes[3] = width;
    return addTensor(name, type, sizes, storage).view();
  };
  const Index queries = c.queryLengths.empty() ? Index{params.batch, c.heads, c.queries}
                                               : Index{1, c.heads, params.query_tokens};
  const Index keys = c.keyLengths.empty() ? Index{params.batch, c.kvHeads, c.keys}
                                          : Index{1, c.kvHeads, params.key_tokens};
  gradients.grad_output = add("grad_output", dtype, queries, c.valueWidth);
  gradients.grad_query = add("grad_query", dtype, queries, c.width);
  gradients.grad_key = add("grad_key", dtype, keys, c.width);
  gradients.grad_value = add("grad_value", dtype, keys, c.valueWidth);
  if (c.gradLse)
    gradients.grad_lse = add("grad_lse", FLASHRT_F32, queries, 1);
  if (c.sinks)
    gradients.grad_sinks = add("grad_sinks", FLASHRT_F32, {c.heads, 1, 1}, 1);
  storage.broadcast = c.broadcast;
  if (c.bias)
    gradients.grad_bias = add("grad_bias", FLASHRT_F32, c.scoreSizes(), params.key_length);

  Tensor &gradOutput = tensor("grad_output");
  forEachRow([&](At at, Index index) {
    if (c.gradLse)
      tensor("grad_lse").set(index, c.gradLse(at));
    for (; at.j < c.valueWidth; index[3] = ++at.j)
      gradOutput.set(index, c.gradOutputAt(at));
  });
}

void Call::addFunctions() {
  const Index sizes = c.biasSizes();
  if (params.mask.data)
    functions.takeMask(params, sizes);
  const bool weighsHiddenScores = c.emptyRows != FLASHRT_EMPTY_ROWS_ZERO &&
                                  c.emptyRows != FLASHRT_EMPTY_ROWS_NAN &&
                                  c.emptyRows != FLASHRT_EMPTY_ROWS_FILL;
  if (!params.bias.data || params.bias.dtype != FLASHRT_F32 || weighsHiddenScores)
    return;
  functions.takeBias(params, gradients, sizes);
  if (c.backward) // It is added to.
    for (int64_t b = 0; b < sizes[0]; ++b)
      for (int64_t h = 0; h < sizes[1]; ++h)
        for (int64_t i = 0; i < sizes[2]; ++i)
          for (int64_t j = 0; j < sizes[3]; ++j)
            tensor("grad_bias").set({b, h, i, j}, 0);
}

void Call::addAtoms() {
  std::vector<flashrt_atom> list;
  for (int64_t b = 0; b < params.batch; ++b) {
    const auto *pages =
        static_cast<const int32_t *>(params.page_table.data) + b * params.page_table.strides[0];
    for (int64_t i = 0; i < c.queryCount(b); i += c.atomQueries)
      list.push_back({pages, int32_t(queryStarts[b] + i),
                      int32_t(std::min(c.atomQueries, c.queryCount(b) - i)),
                      int32_t(ceilDiv(c.keyCount(b), c.pageSize)), int32_t(c.keyCount(b)),
                      int32_t(c.offset(b) + i), 0});
  }
  useAtoms(list, c.atomQueries);
}

void Call::useAtoms(const std::vector<flashrt_atom> &list, int64_t maxQueries) {
  params.batch = int64_t(list.size());
  params.query_length = maxQueries;
  params.query_starts = params.page_table = params.key_lengths = params.offsets = {};
  const Tensor &tensor = addTensor("atoms", FLASHRT_I32, {params.batch, 1, 1, 8});
  std::ranges::copy(list, &atom(0));
  atoms = static_cast<const flashrt_atom *>(tensor.view().data);
}

flashrt_atom &Call::atom(int64_t index) {
  return *static_cast<flashrt_atom *>(tensor("atoms").hostAddress({index, 0, 0, 0}));
}

void Call::addWorkspace() {
  uint64_t bytes = 0, backwardBytes = 0;
  flashrt_attention_workspace_size(&params, &bytes);
  if (c.backward)
    flashrt_attention_backward_workspace_size(&params, &gradients, &backwardBytes);
  bytes = std::max(bytes, backwardBytes);
  if (bytes == 0)
    return;
  params.workspace = addTensor("workspace", FLASHRT_BOOL, {1, 1, 1, int64_t(bytes)}).view().data;
  params.workspace_size = bytes;
}

void Call::requireKernel() const {
  // The CPU and the reference claim everything that the suite asks.
  if (params.device != FLASHRT_DEVICE_CUDA)
    return;
  uint64_t bytes = 0;
  if (flashrt_attention_supported(&params, nullptr) == FLASHRT_UNSUPPORTED ||
      (c.backward && flashrt_attention_backward_workspace_size(&params, &gradients, &bytes) ==
                         FLASHRT_UNSUPPORTED))
    throw Skipped(flashrt_last_error());
}

void Call::upload() {
  for (const auto &[name, tensor] : tensors)
    tensor.upload();
}

void Call::download(std::initializer_list<const char *> names) {
  if (params.device == FLASHRT_DEVICE_CUDA)
    card::synchronize();
  for (const char *name : names)
    if (tensors.contains(name))
      tensor(name).download();
}

flashrt_status Call::validate() {
  upload();
  return flashrt_attention_validate(&params, atoms);
}

flashrt_status Call::forward() {
  upload();
  if (c.staged)
    return flashrt_attention_forward_staged(&params);
  const flashrt_status status =
      atoms ? flashrt_attention_forward_atoms(&params, atoms) : flashrt_attention_forward(&params);
  download({"output", "lse", "probabilities"});
  return status;
}

flashrt_status Call::backward() {
  upload();
  if (c.staged)
    return flashrt_attention_backward_staged(&params, &gradients);
  const flashrt_status status = flashrt_attention_backward(&params, &gradients);
  download({"grad_query", "grad_key", "grad_value", "grad_bias", "grad_sinks"});
  return status;
}

void Call::collectGradients(Result &result) {
  auto takeRow = [&](const char *name, Index index, int64_t width, std::vector<double> &to) {
    for (Tensor &from = tensor(name); index[3] < width; ++index[3])
      to.push_back(from.take(index));
  };
  forEachRow([&](At, Index index) { takeRow("grad_query", index, c.width, result.gradQuery); });
  for (int64_t b = 0; b < c.sequences(); ++b) {
    for (int64_t g = 0; g < c.kvHeads; ++g) {
      for (int64_t j = 0; j < c.keyCount(b); ++j) {
        const Index index = c.keyLengths.empty() ? Index{b, g, j} : Index{0, g, keyStarts[b] + j};
        takeRow("grad_key", index, c.width, result.gradKey);
        takeRow("grad_value", index, c.valueWidth, result.gradValue);
      }
    }
  }
  if (c.bias)
    result.gradBias = tensor("grad_bias").takeAll(c.biasSizes());
  if (gradients.grad_sinks.data)
    result.gradSinks = tensor("grad_sinks").takeAll({c.heads, 1, 1, 1});
}

Result Call::collect() {
  Result result;
  Tensor &output = tensor("output");
  Tensor *lse = c.lse ? &tensor("lse") : nullptr;
  forEachRow([&](At, Index index) {
    if (lse)
      result.lse.push_back(lse->take(index));
    for (; index[3] < c.valueWidth; ++index[3])
      result.output.push_back(output.take(index));
  });
  if (c.probabilities)
    result.probabilities = tensor("probabilities").takeAll(c.scoreSizes());
  if (c.backward)
    collectGradients(result);
  for (const char *name : {"output", "lse", "probabilities", "grad_query", "grad_key", "grad_value",
                           "grad_bias", "grad_sinks"})
    expect(!tensors.contains(name) || tensor(name).isBlank(), "memory beside ", name,
           " was written");
  return result;
}

Result Call::run() {
  requireKernel();
  // Blank memory is NaN, and would pass for a row that ought to be.
  if (c.emptyRows != FLASHRT_EMPTY_ROWS_ZERO)
    forEachRow([&, &output = tensor("output")](At, Index index) {
      for (; index[3] < c.valueWidth; ++index[3])
        output.set(index, 999);
    });
  expectOk(forward());
  if (c.backward)
    expectOk(backward());
  return collect();
}

} // namespace conformance
