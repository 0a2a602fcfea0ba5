// The calls of flashrt/tokens.h.
#include "Card.h"
#include "Case.h"
#include "common/Problem.h"
#include "flashrt/capabilities.h"
#include "flashrt/tokens.h"

#include <list>

namespace conformance {
namespace {

/// Arrays on one device, and a call on them.
class Arrays {
public:
  explicit Arrays(flashrt_device device) : device(device) {}

  Tensor &add(flashrt_dtype dtype, const Index &sizes, const Storage &storage = {}) {
    return tensors.emplace_back(dtype, sizes, storage, device == FLASHRT_DEVICE_CUDA);
  }

  Tensor &addTable(flashrt_dtype dtype, const std::vector<std::vector<int64_t>> &rows) {
    Tensor &table = add(dtype, {std::ssize(rows), std::ssize(rows[0]), 1, 1});
    for (int64_t row = 0; row < std::ssize(rows); ++row)
      for (int64_t column = 0; column < std::ssize(rows[0]); ++column)
        table.setInteger({row, column}, rows[row][column]);
    return table;
  }

  /// Gives the call's own failure, or else the one that it left on the card.
  template <typename Params>
  flashrt_status run(flashrt_status (*call)(const Params *), Params &params) {
    params.struct_size = sizeof params;
    params.device = device;
    for (const Tensor &tensor : tensors)
      tensor.upload();
    const flashrt_status status = call(&params);
    if (device == FLASHRT_DEVICE_CUDA)
      card::synchronize();
    for (Tensor &tensor : tensors)
      tensor.download();
    return status != FLASHRT_OK ? status : flashrt_deferred_error(device, nullptr);
  }

  const flashrt_device device;

private:
  std::list<Tensor> tensors;
};

bool isSame(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

/// Three sequences append 5, 0 and 2 packed tokens, or 2 each, to pages of 4.
class Appending : public Arrays {
public:
  static constexpr int64_t heads = 2, width = 37, pages = 7, pageSize = 4;

  Appending(flashrt_device device, flashrt_dtype from, flashrt_dtype to, Scales kind, bool packed,
            const Field &field = noise(1))
      : Arrays(device), from(from), to(to), kind(kind), field(field),
        counts(packed ? std::vector<int64_t>{5, 0, 2} : std::vector<int64_t>{2, 2, 2}),
        table(addTable(FLASHRT_I32, ids)), lengths(addTable(FLASHRT_I64, {{7}, {2}, {5}})),
        starts(addTable(FLASHRT_I32, {{1}, {6}, {6}, {8}})),
        cache(add(to, {pages, heads, pageSize, width},
                  {.order = {0, 2, 1, 3}, .step = packed ? 1 : 2})),
        scales(add(FLASHRT_F32, {pages, heads, pageSize, 1})) {
    params = {.batch = 3,
              .heads = heads,
              .width = width,
              .token_count = packed ? 9 : 2,
              .page_count = pages,
              .page_size = pageSize,
              .table_width = 2,
              .cache = cache.view(),
              .page_table = table.view(),
              .lengths = lengths.view()};
    Tensor &tokens =
        add(from, {packed ? 1 : 3, heads, params.token_count, width}, {.step = packed ? 1 : 3});
    forEachRow([&](At at, Index) {
      for (const int64_t token = at.i + (at.b == 0 ? 1 : 6); at.j < width; ++at.j)
        tokens.set(packed ? Index{0, at.h, token, at.j} : Index{at.b, at.h, at.i, at.j},
                   elementAt(at));
    });
    params.tokens = tokens.view();
    if (packed)
      params.starts = starts.view();
    if (kind == Scales::PerToken)
      params.scales = scales.view();
    if (kind == Scales::PerHead) {
      Tensor &given = add(FLASHRT_F32, {heads, 1, 1, 1});
      for (int64_t g = 0; g < heads; ++g)
        given.set({g}, givenScale(g));
      params.scale = given.view();
    }
  }

  flashrt_status run() { return Arrays::run(flashrt_cache_append, params); }

  /// The pools must hold the tokens of every sequence but `skipped`, and nothing else.
  void check(int64_t skipped = -1) {
    forEachRow([&](At at, Index slot) {
      if (at.b != skipped)
        checkRow(at, slot);
    });
    if (skipped < 0)
      checkBlank();
  }

  void checkBlank() const {
    expect(cache.isBlank() && scales.isBlank(), "other slots were written");
  }

private:
  static float givenScale(int64_t g) { return g == 0 ? 0.003F : 0.25F; }
  float elementAt(At at) const { return roundTo(from, field(at)); }

  template <typename Visit>
  void forEachRow(const Visit &visit) const {
    constexpr int64_t ends[] = {7, 2, 5};
    for (int64_t b = 0; b < 3; ++b)
      for (int64_t i = 0, j = ends[b] - counts[b]; i < counts[b]; ++i, ++j)
        for (int64_t g = 0; g < heads; ++g)
          visit(At{b, g, i, 0}, Index{ids[b][j / pageSize], g, j % pageSize, 0});
  }

  void checkRow(At at, Index slot) {
    const float limit = to == FLASHRT_I8 ? 127 : 448;
    float scale = kind == Scales::PerHead ? givenScale(at.h) : 1;
    if (kind == Scales::PerToken) {
      float greatest = 0;
      for (At each = at; each.j < width; ++each.j)
        greatest =
            std::isnan(elementAt(each)) ? NAN : std::max(greatest, std::abs(elementAt(each)));
      scale = greatest / limit;
      expect(isSame(scales.take(slot), scale), "a scale is not ", scale);
    }
    for (; at.j < width; slot[3] = ++at.j) {
      float wanted = elementAt(at);
      if (from != to && !std::isfinite(wanted))
        wanted = to == FLASHRT_I8 ? 0 : NAN;
      else if (from != to)
        wanted = scale == 0 || !std::isfinite(scale)
                     ? 0
                     : roundTo(to, std::clamp(wanted / scale, -limit, limit));
      const double found = cache.take(slot);
      expect(isSame(found, wanted), elementAt(at), " over ", scale, " is ", found, ", not ",
             wanted);
    }
  }

  const flashrt_dtype from, to;
  const Scales kind;
  const Field field;
  const std::vector<int64_t> counts;
  const std::vector<std::vector<int64_t>> ids = {{5, 2}, {0, -1}, {6, 3}};

public:
  Tensor &table, &lengths, &starts, &cache, &scales;
  flashrt_append_params params;
};

/// Each head of each token is of one kind.
double awkward(At at) {
  switch ((at.b + 2 * at.i + at.h) % 6) {
  case 0:
    return 0;
  case 1: // Halves of the steps of both types, given a scale of 1 or 0.25.
    return std::ldexp(double(at.j - 18), int(at.j % 2) * -7 - 3);
  case 2:
    return 1e-41 * double(at.j);
  case 3:
    return 3e4 * noise(1)(at);
  default:
    return std::ldexp(noise(1)(at), -int(at.j % 20));
  }
}

double nonFinite(At at) {
  if (at.b == 2 && at.i == 1 && at.j == 30)
    return at.h == 0 ? NAN : -INFINITY;
  return noise(1)(at);
}

void addAppends(Suite &suite) {
  const flashrt_device device = suite.device;
  for (const flashrt_dtype from : {FLASHRT_F32, FLASHRT_F16, FLASHRT_BF16, FLASHRT_I8}) {
    const std::string name = "append/" + std::string(flashrt::dtypeName(from));
    suite.add(name + "/copy", [=] {
      for (const bool packed : {false, true}) {
        Appending appending(device, from, from, Scales::None, packed);
        expectOk(appending.run());
        appending.check();
      }
    });
    if (from == FLASHRT_I8)
      continue;
    for (const flashrt_dtype to : {FLASHRT_I8, FLASHRT_F8E4M3FN})
      suite.add(name + "/" + std::string(flashrt::dtypeName(to)), [=] {
        for (const Scales kind : {Scales::None, Scales::PerHead, Scales::PerToken}) {
          for (const bool packed : {false, true}) {
            Appending appending(device, from, to, kind, packed, awkward);
            expectOk(appending.run());
            appending.check();
          }
          Appending appending(device, from, to, kind, true, nonFinite);
          if (to == FLASHRT_I8 && kind != Scales::PerToken) {
            expectError(appending.run(), FLASHRT_INVALID_ARGUMENT,
                        "of its new token 1 is not finite");
          } else {
            expectOk(appending.run());
            appending.check();
          }
        }
      });
  }
}

void addBadAppends(Suite &suite) {
  // `isDeferred` if a card that does not validate finds the fault, which is that of sequence 2.
  const auto add = [&](const std::string &name, const std::function<void(Appending &)> &spoil,
                       const std::string &reason, bool isDeferred = false) {
    suite.add("append/bad/" + name, [=, device = suite.device] {
      for (int validates = 1; validates >= (isDeferred ? 0 : 1); --validates) {
        Appending appending(device, FLASHRT_F16, FLASHRT_I8, Scales::PerToken, true);
        appending.params.validates = validates;
        spoil(appending);
        expectError(appending.run(), FLASHRT_INVALID_ARGUMENT, reason);
        if (device == FLASHRT_DEVICE_CUDA && !validates)
          appending.check(/*skipped=*/2);
        else
          appending.checkBlank();
      }
    });
  };
  add(
      "starts", [](Appending &a) { a.starts.setInteger({3}, 10); },
      "sequence 2: starts runs from 6 to 10 but there are 9 tokens", true);
  add(
      "short", [](Appending &a) { a.lengths.setInteger({2}, INT64_MIN); },
      "sequence 2: lengths must count its 2 new tokens", true);
  add(
      "long", [](Appending &a) { a.lengths.setInteger({2}, 9); },
      "sequence 2: its length of 9 does not fit the 8 slots", true);
  add(
      "page", [](Appending &a) { a.table.setInteger({2, 1}, 7); },
      "sequence 2: its page 1 has id 7 but page_count is 7", true);
  add(
      "shared-slot", [](Appending &a) { a.table.setInteger({2, 0}, 5); },
      "two new tokens to one slot, number 3 of page 5");
  add(
      "types", [](Appending &a) { a.params.tokens.dtype = FLASHRT_F8E4M3FN; },
      "cannot write f8E4M3FN into a cache of i8");
  add(
      "two-scales", [](Appending &a) { a.params.scale = a.params.scales; },
      "at most one of scale and scales");
  add("overlap", [](Appending &a) { a.params.scales.strides[2] = 0; }, "scales overlaps itself");
  add("null", [](Appending &a) { a.params.cache.data = nullptr; }, "cache.data is null");
}

/// Four tokens of 3 x 8 elements, in a batch of 2 x 3.
void checkPadding(flashrt_device device, flashrt_dtype dtype, const Storage &storage, bool pads,
                  bool isBad) {
  Arrays arrays(device);
  std::vector<std::vector<int64_t>> slots = {{2, -1, 0}, {-5, 1, 3}};
  std::vector<std::vector<int64_t>> tokens = {{0, 2}, {1, 1}, {0, 0}, {1, 2}};
  if (isBad) {
    slots[1][2] = 4;
    tokens[3][1] = 3;
  }
  Tensor &padded = arrays.add(dtype, {2, 3, 3, 8}, storage),
         &packed = arrays.add(dtype, {1, 4, 3, 8});
  const auto forEachElement = [&](const auto &visit) {
    for (int64_t index = 0; index < int64_t{6} * 24; ++index) {
      const Index place{index / 72, index / 24 % 3, index / 8 % 3, index % 8};
      const int64_t t = std::min<int64_t>(slots[place[0]][place[1]], 3);
      visit(place, t, Index{0, t, place[2], place[3]}, t < 0 ? 0 : double(24 * t + index % 24 + 1));
    }
  };
  forEachElement([&](Index place, int64_t t, Index token, double element) {
    if (t >= 0)
      pads ? packed.set(token, element) : padded.set(place, element);
  });

  flashrt_padding_params params{.batch = 2,
                                .length = 3,
                                .token_count = 4,
                                .element_size = flashrt::elementSize(dtype),
                                .token_rank = 2,
                                .token_sizes = {3, 8},
                                .padded = padded.view().data,
                                .packed = packed.view().data,
                                .table =
                                    arrays.addTable(FLASHRT_I64, pads ? slots : tokens).view()};
  const flashrt_view ofPadded = padded.view(), ofPacked = packed.view();
  std::copy_n(ofPadded.strides, 4, params.padded_strides);
  std::copy_n(ofPacked.strides + 1, 3, params.packed_strides);
  Tensor &result = pads ? padded : packed;
  if (isBad && device == FLASHRT_DEVICE_CUDA) // Blank memory would pass for a bad token's NaN.
    result.set(pads ? Index{1, 2, 0, 0} : Index{0, 3, 0, 0}, 1);

  const flashrt_status status = arrays.run(pads ? flashrt_pad : flashrt_unpad, params);
  if (isBad)
    expectError(status, FLASHRT_INVALID_ARGUMENT,
                pads ? "sequence 1: slots names token 4 at position 2 but there are 4"
                     : "sequence 1: tokens names its position 3, outside a batch of 2 by 3");
  else
    expectOk(status);
  if (!isBad || device == FLASHRT_DEVICE_CUDA)
    forEachElement([&](Index place, int64_t t, Index token, double element) {
      if ((pads || t >= 0) && !(isBad && t == 3))
        expect(result.take(pads ? place : token) == element, "element ", element, " is misplaced");
    });
  expect(result.isBlank(), "other memory was written");
}

} // namespace

void addTokenTests(Suite &suite) {
  addAppends(suite);
  addBadAppends(suite);
  for (const bool pads : {true, false})
    suite.add(pads ? "tokens/pad" : "tokens/unpad", [pads, device = suite.device] {
      for (const flashrt_dtype dtype : {FLASHRT_F32, FLASHRT_F16, FLASHRT_I8})
        for (const Storage &storage : {Storage{},
                                       {.order = {1, 0, 2, 3}, .gap = 2},
                                       {.shift = 1},
                                       {.order = {3, 0, 2, 1}, .reversed = true}})
          for (const bool isBad : {false, true})
            checkPadding(device, dtype, storage, pads, isBad);
    });
}

} // namespace conformance
