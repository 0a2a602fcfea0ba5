// The conformance suite's cases for what only the CUDA backend has: tilings, the workspace,
// streams.
#include "../Call.h"
#include "../Card.h"

#include <cmath>
#include <cstring>

namespace conformance {
namespace {

Case inHalf(Case c) {
  c.dtype = FLASHRT_F16;
  return c;
}

/// The slots of a dense cache beyond the last query's position hold NaN.
void checkStaticCache(int64_t width, bool backward) {
  const Case c = inHalf({.queries = 80,
                         .keys = 400,
                         .width = width,
                         .causal = true,
                         .offsets = {61},
                         .backward = backward});
  Call call(c, FLASHRT_DEVICE_CUDA);
  for (int64_t j = c.queries + c.offsets[0]; j < c.keys; ++j)
    for (const char *name : {"key", "value"})
      call.tensor(name).set({0, 0, j, 0}, NAN);
  judge(c, call.run());
}

/// Long enough to go round a ring of tiles more than once, and with more work items than the few
/// multiprocessors that the simulator is told to report.
void addTilingTests(Suite &suite) {
  // The second and fourth sequences have no queries, and nothing but NaN in their keys and values.
  const auto spoiled = [](const Field &field) -> Field {
    return [=](At at) { return at.b % 2 == 1 ? NAN : field(at); };
  };
  for (int64_t width : {64, 96, 128, 256}) {
    const std::string name = "cuda/tiles/" + std::to_string(width);
    const auto add = [&](const char *kind, Case c, flashrt_dtype dtype) {
      c.width = c.valueWidth = width;
      c.dtype = dtype;
      addTypedCase(suite, name + kind, c);
    };
    add("/long", {.queries = 70, .keys = 900, .workspace = false}, FLASHRT_BF16);
    add("/window",
        {.heads = 2, .kvHeads = 1, .queries = 330, .causal = true, .left = 150, .cap = 8},
        FLASHRT_F16);
    add("/nan-in-neighbours",
        {.heads = 2,
         .queryLengths = {130, 0, 75, 0, 3},
         .keyLengths = {141, 140, 9, 140, 0},
         .key = spoiled(noise(2)),
         .value = spoiled(noise(3))},
        FLASHRT_F16);
    suite.add(name + "/nan-after-position/f16", [=] { checkStaticCache(width, false); });
    suite.add("cuda/gradient/nan-after-position/" + std::to_string(width) + "/f16",
              [=] { checkStaticCache(width, true); });
  }
}

/// Each general tiling has its own copy of the code that reads these operands.
void addOperandTests(Suite &suite) {
  Case c{.heads = 2,
         .kvHeads = 1,
         .queries = 70,
         .keys = 90,
         .causal = true,
         .alibi = true,
         .bias = noise(4),
         .mask = [](At at) { return uniform(at, 5) < 0.8; },
         .keyValid = [](At at) { return at.j > 10 && at.j % 7 != 0; },
         .querySegments = [](At at) { return double(at.i % 2); },
         .keySegments = [](At at) { return double(at.j % 2); },
         .emptyRows = FLASHRT_EMPTY_ROWS_FILL,
         .hiddenScore = -1e9,
         .dtype = FLASHRT_F16};
  for (int64_t width : {32, 64, 96, 128, 192, 256}) {
    c.width = width;
    c.valueWidth = width == 192 ? 128 : width;
    addTypedCase(suite, "cuda/operands/" + std::to_string(width), c);
  }
}

/// Masks that hide some tiles, cut some and leave others whole, and terms that can be read 16 bytes
/// at a time but for a ragged last tile.
void addMaskTests(Suite &suite) {
  const auto isHole = [](int64_t j) { return (j > 100 && j < 260) || j == 300; };
  const Field documents = [](At at) { return std::floor(double(at.i + at.j + 70 * at.b) / 150); };
  const std::pair<std::string, Case> kinds[] = {
      {"holes",
       {.keyValid = [=](At at) { return !isHole(at.j); },
        .key = [=, rest = noise(2)](At at) { return isHole(at.i) ? NAN : rest(at); },
        .value = [=, rest = noise(3)](At at) { return isHole(at.i) ? NAN : rest(at); }}},
      {"documents",
       {.batch = 2, .causal = true, .querySegments = documents, .keySegments = documents}},
      // Ids in no order: some ranges of them overlap without an id in common.
      {"shuffled-documents",
       {.keyValid = [](At at) { return at.j != 10; },
        .querySegments = [](At at) { return double(at.i / 70 * 3 % 5) - 2; },
        .keySegments = [](At at) { return double(at.j / 70 * 2 % 5) - 2; }}},
      {"blocks-by-head",
       {.heads = 2,
        .kvHeads = 1,
        .mask =
            [](At at) { return (at.i / 128 + at.j / 128 + at.h) % 2 == 0 || at.j == 2 * at.i; }}},
      {"padded-queries",
       {.queryValid = [](At at) { return at.i > 140; }, .emptyRows = FLASHRT_EMPTY_ROWS_MEAN}},
      {"half-bias", {.alibi = true, .bias = noise(4), .biasLikeQuery = true}},
      {"f32-bias", {.bias = noise(4)}}};
  int turn = 0;
  for (auto [name, c] : kinds) {
    c.queries = 200;
    c.keys = 336;
    for (int64_t width : {64, 128}) {
      c.width = c.valueWidth = width;
      c.dtype = ++turn / 2 % 2 ? FLASHRT_F16 : FLASHRT_BF16;
      addTypedCase(suite, "cuda/masks/" + name + "/" + std::to_string(width), c);
    }
    c.width = c.valueWidth = 32;
    c.workspace = false;
    addTypedCase(suite, "cuda/masks/" + name + "/no-workspace", c);
    c.workspace = c.backward = true;
    addTypedCase(suite, "cuda/gradient/masks/" + name, c);
  }

  // The map shares the workspace with 4 bytes for each row, and without keys it has no cells.
  for (int64_t keys : {0, 5})
    for (bool backward : {false, true})
      addTypedCase(suite,
                   std::string(backward ? "cuda/gradient" : "cuda") + "/masks/odd-rows/" +
                       std::to_string(keys),
                   {.heads = 1,
                    .queries = 5,
                    .keys = keys,
                    .sinks = true,
                    .querySegments = documents,
                    .keySegments = documents,
                    .backward = backward});

  // A walk looks 32 tiles ahead. The slots of a last page hold NaN.
  addTypedCase(suite, "cuda/masks/long-gap",
               inHalf({.queries = 70, .keys = 4500, .width = 8, .keyValid = [](At at) {
                         return at.j < 10 || at.j > 4400;
                       }}));
  for (int64_t pageSize : {8, 48, 256})
    addTypedCase(suite, "cuda/tiles/paged/" + std::to_string(pageSize),
                 inHalf({.queryLengths = {140, 70},
                         .keyLengths = {300, 77},
                         .width = 128,
                         .pageSize = pageSize,
                         .causal = true,
                         .bottomRight = true}));
}

/// Each backward tiling, over several tiles of rows and of keys.
void addBackwardTests(Suite &suite) {
  for (int64_t width : {64, 96, 128, 256}) {
    const auto add = [&](const std::string &kind, Case c, flashrt_dtype dtype) {
      c.width = width;
      c.valueWidth = width - 8;
      c.backward = true;
      c.dtype = dtype;
      addTypedCase(suite, "cuda/gradient/" + kind + "/" + std::to_string(width), c);
    };
    add("window",
        {.heads = 2,
         .kvHeads = 1,
         .queries = 170,
         .causal = true,
         .left = 75,
         .cap = 8,
         .dropout = 0.2F},
        FLASHRT_BF16);
    // Only some rows of the first tile see no key, and they alone weigh the last keys.
    add("operands",
        {.queries = 100,
         .keys = 140,
         .causal = true,
         .alibi = true,
         .sinks = width == 128,
         .bias = noise(4),
         .mask = [](At at) { return uniform(at, 5) < 0.8; },
         .keyValid = [](At at) { return at.j > 10 && at.j % 7 != 0; },
         .emptyRows = FLASHRT_EMPTY_ROWS_FILL,
         .hiddenScore = -1e9,
         .gradLse = noise(7)},
        FLASHRT_F16);
  }
  addTypedCase(suite, "cuda/gradient/wider-than-a-piece",
               {.queries = 18, .keys = 40, .width = 131, .valueWidth = 261, .backward = true});
  addTypedCase(suite, "cuda/dropout/split-window",
               inHalf({.heads = 2,
                       .kvHeads = 1,
                       .queries = 3,
                       .keys = 900,
                       .bottomRight = true,
                       .left = 700,
                       .dropout = 0.3F}));
}

void addScheduleTests(Suite &suite) {
  addCase(suite, "cuda/ragged/prefill-among-decodes",
          {.heads = 6,
           .kvHeads = 2,
           .queryLengths = {1, 0, 1, 90, 1, 1, 22, 0, 1},
           .keyLengths = {40, 7, 1, 100, 33, 2, 22, 0, 70},
           .pageSize = 5,
           .causal = true,
           .bottomRight = true});
  Case unequal{.heads = 4,
               .kvHeads = 2,
               .queryLengths = {1, 2, 0, 1, 1},
               .keyLengths = {40, 1700, 900, 0, 600},
               .width = 8,
               .pageSize = 16,
               .sinks = true};
  addCase(suite, "cuda/ragged/long-among-short", unequal);
  unequal.queryLengths = std::vector<int64_t>(70, 1);
  unequal.keyLengths = std::vector<int64_t>(70, 20);
  unequal.queryLengths[3] = unequal.keyLengths[3] = 90;
  unequal.keyLengths[66] = 3000;
  unequal.heads = 10;
  unequal.kvHeads = 5;
  addTypedCase(suite, "cuda/ragged/long-decode-among-prefills", inHalf(unequal));
  // Each sequence's real keys lie elsewhere, and the third has none.
  const Field padding = [](At at) { return at.j >= 700 * at.b && at.j < 1400 - 100 * at.b; };
  addCase(suite, "cuda/ragged/padded",
          {.batch = 3,
           .queries = 1,
           .keys = 1500,
           .width = 8,
           .keyValid = padding,
           .emptyRows = FLASHRT_EMPTY_ROWS_MEAN});
  addCase(suite, "cuda/wider-than-a-piece",
          {.queries = 18, .keys = 40, .width = 261, .valueWidth = 131});
  addCase(suite, "cuda/wider-than-a-piece/split",
          {.queries = 1, .keys = 520, .width = 8, .valueWidth = 259});
  // Weights in f16 move a result by a quarter of its last place, so some round the other way in any
  // kernel. With a single row, plain attention's own error would be too small a sample to show
  // that.
  addTypedCase(
      suite, "cuda/more-splits-than-lanes",
      inHalf({.heads = 8, .kvHeads = 1, .queries = 1, .keys = 9000, .width = 8, .sinks = true}));
}

const Case decode = inHalf({.heads = 4, .kvHeads = 1, .queries = 1, .keys = 1500});

void addWorkspaceTests(Suite &suite) {
  suite.add("cuda/workspace/too-small", [] {
    Case c = decode;
    c.keyLengths = {c.keys};
    c.pageSize = 4; // So that the Hopper kernel, which splits no keys, cannot take it.
    Call call(c, FLASHRT_DEVICE_CUDA);
    const uint64_t whole = call.params.workspace_size;
    expect(whole > 0, "this decode should ask for a workspace");
    // Sliding the start up leaves any overrun in the guard zone behind the tensor.
    const uint64_t cut = whole / 32 * 16;
    call.params.workspace = static_cast<char *>(call.params.workspace) + cut;
    call.params.workspace_size -= cut;
    judge(c, call.run());
    Tensor &workspace = call.tensor("workspace");
    workspace.download();
    std::memset(workspace.hostAddress({0, 0, 0, int64_t(cut)}), 0xff, whole - cut);
    expect(workspace.isBlank(), "memory beside the workspace was written");
  });
  suite.add("cuda/gradient/workspace-too-small", [] {
    Call call(inHalf({.heads = 2, .queries = 5, .backward = true}), FLASHRT_DEVICE_CUDA);
    --call.params.workspace_size;
    expectError(call.backward(), FLASHRT_INVALID_ARGUMENT, "workspace of 160 bytes, but has 159");
    call.params.workspace = nullptr;
    expectError(call.backward(), FLASHRT_INVALID_ARGUMENT, "workspace of 160 bytes, but has 0");
  });
  suite.add("cuda/workspace/misaligned", [] {
    Call call(decode, FLASHRT_DEVICE_CUDA);
    call.params.workspace = static_cast<char *>(call.params.workspace) + 8;
    expectError(call.forward(), FLASHRT_INVALID_ARGUMENT, "workspace is not aligned");
  });
}

/// A capture fails if the call allocates, synchronises or uses another stream.
void checkGraph(const Case &c) {
  Call call(c, FLASHRT_DEVICE_CUDA);
  expectOk(call.validate());
  const card::Graph graph([&](void *stream) {
    call.params.stream = stream;
    expectOk(flashrt_attention_forward(&call.params));
  });
  for (int replay = 0; replay < 2; ++replay) {
    Tensor &output = call.tensor("output"), &lse = call.tensor("lse");
    output.download();
    expect(output.isBlank(), "the output was written outside the graph");
    graph.replay();
    output.download();
    lse.download();
    judge(c, call.collect());
    output.upload();
    lse.upload();
  }
}

void checkTrainingGraph() {
  const Case c = inHalf({.heads = 2,
                         .queries = 70,
                         .sinks = true,
                         .bias = noise(4),
                         .dropout = 0.1F,
                         .backward = true});
  Call call(c, FLASHRT_DEVICE_CUDA);
  expectOk(call.validate());
  const card::Graph graph([&](void *stream) {
    call.params.stream = stream;
    expectOk(flashrt_attention_forward(&call.params));
    expectOk(flashrt_attention_backward(&call.params, &call.gradients));
  });
  graph.replay();
  for (const char *name :
       {"output", "lse", "grad_query", "grad_key", "grad_value", "grad_bias", "grad_sinks"})
    call.tensor(name).download();
  judge(c, call.collect());
}

/// The second sequence's keys overrun their axis.
void checkGradientsOfBadTable() {
  const Case c = inHalf({.queryLengths = {3, 4}, .keyLengths = {6, 7}, .backward = true});
  Call call(c, FLASHRT_DEVICE_CUDA);
  expectOk(call.forward());
  call.tensor("key_starts").set({2}, 99);
  const std::pair<const char *, int64_t> secondStarts[] = {
      {"grad_query", 5}, {"grad_key", 8}, {"grad_value", 8}};
  for (const auto &[name, start] : secondStarts)
    call.tensor(name).set({0, 0, start, 0}, 999);
  expectOk(call.backward());
  expectError(flashrt_deferred_error(FLASHRT_DEVICE_CUDA, nullptr), FLASHRT_INVALID_ARGUMENT,
              "sequence 1: key_starts ends at 99");
  for (const auto &[name, start] : secondStarts) {
    expect(std::isfinite(call.tensor(name).take({0, 0, start - 1, 0})), name, " lost a good row");
    expect(std::isnan(call.tensor(name).take({0, 0, start, 0})), name, " has a plausible number");
  }
}

/// Each tiling has its own code for a cap. The largest leave scores as they are.
void addCapTests(Suite &suite) {
  for (const char *cap : {"1e-38", "0.01", "64", "65", "1e7", "3e38"}) {
    Case c{.queries = 70, .width = 64, .causal = true, .cap = std::strtof(cap, nullptr)};
    addCase(suite, std::string("cuda/cap/") + cap, c);
    c.backward = true;
    addCase(suite, std::string("cuda/gradient/cap/") + cap, c);
  }
}

/// Three times as many work items as an H100 has multiprocessors, so that its blocks persist.
void addPersistentTests(Suite &suite) {
  const Case dense = inHalf({.heads = 400, .kvHeads = 50, .queries = 66, .keys = 130, .width = 40});
  suite.add("cuda/persistent/graph", [=] { checkGraph(dense); }, true);
  for (int64_t width : {72, 136})
    addTypedCase(suite, "cuda/persistent/packed/" + std::to_string(width),
                 {.heads = 100,
                  .kvHeads = 20,
                  .queryLengths = {130, 0, 3, 0, 1},
                  .keyLengths = {140, 9, 0, 0, 200},
                  .width = width,
                  .causal = true,
                  .bottomRight = true,
                  .left = 20,
                  .dtype = FLASHRT_BF16},
                 true);
}

/// check_kernels.py runs these one at a time, and reads the simulator's counts.
void addCountedTests(Suite &suite) {
  for (int64_t width : {64, 128})
    for (bool causal : {false, true})
      addTypedCase(suite, "cuda/counted/" + std::to_string(width) + (causal ? "/causal" : "/plain"),
                   inHalf({.queries = 2048, .width = width, .causal = causal, .workspace = false}),
                   true);
  for (int64_t width : {64, 128})
    for (bool causal : {false, true})
      addTypedCase(
          suite, "cuda/counted/backward/" + std::to_string(width) + (causal ? "/causal" : "/plain"),
          inHalf({.queries = 512, .width = width, .causal = causal, .backward = true}), true);
  for (int64_t width : {64, 128, 256}) // Each block takes one step.
    addTypedCase(
        suite, "cuda/counted/one-step/" + std::to_string(width),
        inHalf({.queryLengths = {384}, .keyLengths = {1}, .width = width, .pageSize = 128}), true);
  addTypedCase(suite, "cuda/counted/finite-mask",
               inHalf({.queries = 256,
                       .width = 128,
                       .causal = true,
                       .emptyRows = FLASHRT_EMPTY_ROWS_PENALTY,
                       .hiddenScore = -10000}),
               true);
  const Case grouped{.heads = 8, .kvHeads = 2, .queries = 1, .keys = 4096, .width = 128};
  Case paged = grouped;
  paged.keyLengths = {grouped.keys};
  paged.pageSize = 16;
  addTypedCase(suite, "cuda/counted/decode/dense", inHalf(grouped), true);
  addTypedCase(suite, "cuda/counted/decode/paged", inHalf(paged), true);
  for (auto [name, c] : {std::pair("dense", grouped), {"paged", paged}}) {
    c.cacheType = FLASHRT_I8;
    addTypedCase(suite, std::string("cuda/counted/decode/i8-") + name, inHalf(c), true);
    Case latent{.heads = 16,
                .kvHeads = 1,
                .queries = 1,
                .keys = 2048,
                .width = 576,
                .valueWidth = 512,
                .pageSize = c.pageSize,
                .valuesInKeys = true};
    latent.keyLengths.resize(c.keyLengths.size(), latent.keys);
    addTypedCase(suite, std::string("cuda/counted/decode/latent-") + name, inHalf(latent), true);
  }
  paged.keyLengths = {300, 300, 300, 300, 16384, 300, 300, 300};
  paged.width = paged.valueWidth = 32;
  addTypedCase(suite, "cuda/counted/decode/ragged", inHalf(paged), true);
  Case padded = paged, packed = paged;
  padded.keyLengths = {};
  padded.pageSize = packed.pageSize = 0;
  padded.batch = 8;
  padded.keys = 16384;
  padded.keyValid = [](At at) { return at.b == 4 || at.j >= 16084; };
  addTypedCase(suite, "cuda/counted/decode/padded", inHalf(padded), true);
  packed.queryLengths = std::vector<int64_t>(8, 1);
  packed.workspace = false;
  suite.add(
      "cuda/counted/decode/loose-bound/f16",
      [c = inHalf(packed)] {
        Call call(c, FLASHRT_DEVICE_CUDA);
        call.params.query_length = 100;
        call.addWorkspace();
        judge(c, call.run());
      },
      true);
  for (int64_t batch : {5, 10})
    addTypedCase(suite, "cuda/counted/decode/batch-" + std::to_string(batch),
                 inHalf({.batch = batch, .queries = 1, .keys = 4096, .width = 128}), true);

  // Each mask leaves a quarter of the scores.
  const Field documents = [](At at) { return std::floor(double(at.i + at.j) / 128); };
  const std::pair<std::string, Case> features[] = {
      {"none", {}},
      {"padding",
       {.keyValid = [](At at) { return at.j / 128 == 1; }, .emptyRows = FLASHRT_EMPTY_ROWS_MEAN}},
      {"documents", {.querySegments = documents, .keySegments = documents}},
      {"blocks", {.mask = [](At at) { return (at.i / 128 + at.j / 128) % 4 == 0; }}},
      {"function",
       {.mask = [](At at) { return (at.i / 128 + at.j / 128) % 4 == 0; }, .viaFunctions = true}},
      {"terms", {.alibi = true, .bias = noise(4), .biasLikeQuery = true}}};
  for (auto [name, c] : features) {
    c.queries = c.keys = 512;
    c.width = c.valueWidth = 128;
    addTypedCase(suite, "cuda/counted/features/" + name, inHalf(c), true);
  }
  addTypedCase(suite, "cuda/counted/many-documents",
               inHalf({.queries = 4096,
                       .keys = 4096,
                       .width = 32,
                       .querySegments = documents,
                       .keySegments = documents}),
               true);
  addTypedCase(suite, "cuda/counted/decode/long",
               inHalf({.heads = 4, .kvHeads = 1, .queries = 1, .keys = 32768, .width = 64}), true);
}

} // namespace

void addCudaTests(Suite &suite) {
  if (suite.device != FLASHRT_DEVICE_CUDA)
    return;
  addTilingTests(suite);
  addOperandTests(suite);
  addMaskTests(suite);
  addBackwardTests(suite);
  addScheduleTests(suite);
  addWorkspaceTests(suite);
  addPersistentTests(suite);
  addCountedTests(suite);
  addCapTests(suite);
  suite.add("cuda/gradient/bad-table", checkGradientsOfBadTable);
  suite.add("cuda/too-long", [] {
    Call call(decode, FLASHRT_DEVICE_CUDA);
    call.params.key_length = int64_t{1} << 30;
    expectError(call.forward(), FLASHRT_UNSUPPORTED, "key_length can be at most 1073741823");
  });
  suite.add("cuda/gradient/graph", checkTrainingGraph);
  suite.add("cuda/graph/decode", [] { checkGraph(decode); });
  suite.add("cuda/graph/functions", [] {
    checkGraph(inHalf({.queries = 70, .bias = noise(4), .mask = noise(5), .viaFunctions = true}));
  });
  suite.add("cuda/graph/prefill", [] { checkGraph(inHalf({.heads = 5, .queries = 70})); });
}

} // namespace conformance
