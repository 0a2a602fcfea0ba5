// Score and mask functions, through the C interface.
#include "Call.h"

namespace conformance {
namespace {

/// It hides whole tiles, leaves others whole, and cuts the rest.
double blocks(At at) { return (at.i / 64 + at.j / 128 + at.h) % 2 == 0 || at.j == 2 * at.i; }

void addCases(Suite &suite) {
  const std::pair<std::string, Case> kinds[] = {
      {"dense", {.heads = 2, .kvHeads = 1, .queries = 140, .keys = 270, .cap = 4, .alibi = true}},
      {"shared", {.batch = 2, .heads = 2, .queries = 70, .broadcast = {true, true, false, false}}},
      {"by-key", {.heads = 2, .queries = 70, .broadcast = {false, false, true, false}}},
      {"by-head", {.batch = 2, .heads = 2, .queries = 70, .broadcast = {true, false, true, true}}},
      {"packed", {.queryLengths = {70, 0, 3}, .keyLengths = {130, 5, 0}, .causal = true}},
      {"staged", {.queries = 20, .storage = {.step = 2, .gap = 3}, .staged = true}},
      {"fill",
       {.queries = 70,
        .causal = true,
        .keyValid = [](At at) { return at.j > 9; },
        .emptyRows = FLASHRT_EMPTY_ROWS_FILL,
        .hiddenScore = -1e9}},
      {"penalty", {.queries = 70, .emptyRows = FLASHRT_EMPTY_ROWS_PENALTY, .hiddenScore = -1e4}},
      {"split", {.heads = 4, .kvHeads = 1, .queries = 1, .keys = 1100}},
      {"paged", {.queryLengths = {80, 70}, .keyLengths = {200, 77}, .pageSize = 16}}};
  int turn = 0;
  for (auto [name, c] : kinds) {
    c.bias = noise(4);
    c.mask = blocks;
    c.viaFunctions = true;
    c.width = c.valueWidth = std::array{64, 128, 32, 256, 96}[turn % 5];
    c.dtype = ++turn % 2 ? FLASHRT_F16 : FLASHRT_BF16;
    addTypedCase(suite, "functions/" + name, c);
    c.backward = true;
    if (c.pageSize == 0)
      addTypedCase(suite, "gradient/functions/" + name, c);
  }
}

const Case small{.queries = 9, .bias = noise(4), .mask = blocks, .viaFunctions = true};

/// A card cannot fail a launch, so there the results are NaN and the reason waits.
void checkStray(flashrt_device device, int capture, bool staged) {
  Case c = small;
  c.staged = staged;
  Call call(c, device);
  --call.functions.sizes[capture][3];
  call.tensor("output").set({}, 999);
  flashrt_status status = call.forward();
  if (device == FLASHRT_DEVICE_CUDA && !staged) {
    expectOk(status);
    expect(std::isnan(call.tensor("output").take({})), "the output is a plausible number");
    status = flashrt_deferred_error(device, nullptr);
  }
  expectError(status, FLASHRT_INVALID_ARGUMENT, "a function reads outside a capture");
  ++call.functions.sizes[capture][3];
  judge(c, call.run());
  expectOk(flashrt_deferred_error(device, nullptr));
}

/// The sum of a capture's gradient is added to what was there.
void checkAddition(flashrt_device device) {
  Case c = small;
  c.backward = true;
  Call call(c, device);
  call.tensor("grad_bias").set({}, 8);
  Result result = call.run();
  result.gradBias[0] -= 8;
  judge(c, result);
}

void checkRefusals(flashrt_device device) {
  const auto refuses = [&](const char *reason, const auto &spoil) {
    Call call(small, device);
    spoil(call, call.functions.code, call.functions.captures[0]);
    expectError(call.forward(), FLASHRT_INVALID_ARGUMENT, reason);
  };
  refuses("elements of 3 bytes", [](auto &, auto &, auto &table) { table.element_size = 3; });
  refuses("null for their sizes", [](auto &, auto &, auto &table) { table.sizes = nullptr; });
  refuses("data of capture 0 is null", [](auto &, auto &, auto &table) { table.data = nullptr; });
  refuses("a size of -1", [](auto &call, auto &, auto &) { call.functions.sizes[1][2] = -1; });
  refuses("does not hold 2", [](auto &, auto &code, auto &) { code.captures = nullptr; });
  if (device != FLASHRT_DEVICE_CUDA) {
    refuses("functions->visible,", [](auto &, auto &code, auto &) { code.visible = nullptr; });
    return;
  }
  refuses("functions->ptx.score,", [](auto &, auto &code, auto &) { code.ptx.score = nullptr; });
  refuses("needs a workspace", [](auto &call, auto &, auto &) { call.params.workspace = nullptr; });
}

} // namespace

void addFunctionTests(Suite &suite) {
  const flashrt_device device = suite.device;
  addCases(suite);
  for (bool staged : {false, true}) {
    const std::string name = staged ? "functions/stray/staged/" : "functions/stray/";
    suite.add(name + "score", [=] { checkStray(device, TableFunctions::Bias, staged); });
    suite.add(name + "mask", [=] { checkStray(device, TableFunctions::Mask, staged); });
  }
  suite.add("gradient/functions/added", [=] { checkAddition(device); });
  suite.add("functions/refusals", [=] { checkRefusals(device); });
}

} // namespace conformance
