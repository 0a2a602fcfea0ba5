#include "cuda/Variants.h"

#include "common/Backend.h"
#include "common/Operands.h"
#include "cuda/Images.h"
#include "cuda/TensorMaps.h"

#include <algorithm>
#include <cstdlib>

namespace flashrt::cuda {
namespace {

consteval const Kernel &capabilitiesOf(std::string_view name) {
  return *std::ranges::find(kernels, name, &Kernel::name);
}

constexpr Family hopper{capabilitiesOf("cuda_hopper"), flashrt_image_hopper_f16,
                        flashrt_image_hopper_bf16};
constexpr Family ampere{capabilitiesOf("cuda_ampere"), flashrt_image_ampere_f16,
                        flashrt_image_ampere_bf16};
constexpr Family turing{capabilitiesOf("cuda_turing"), flashrt_image_turing_f16, nullptr};
constexpr Family plain{capabilitiesOf("cuda_plain"), flashrt_image_plain, flashrt_image_plain};
constexpr Family ampereBackward{ampere.capabilities, flashrt_image_ampere_backward_f16,
                                flashrt_image_ampere_backward_bf16};
constexpr Family plainBackward{plain.capabilities, flashrt_image_plain_backward,
                               flashrt_image_plain_backward};

#define FLASHRT_BACKWARD_VARIANT(NAME, ...)                                                        \
  {#NAME "_dq", #NAME "_dkv", #NAME "_dbias", ampereBackward, {__VA_ARGS__}},
#define FLASHRT_HOPPER_VARIANT(NAME, ...) {#NAME, hopper, {__VA_ARGS__}},
#define FLASHRT_AMPERE_VARIANT(NAME, ...) {#NAME, ampere, {__VA_ARGS__}},
#define FLASHRT_TURING_VARIANT(NAME, ...) {#NAME, turing, {__VA_ARGS__}},
// clang-format off
constexpr Variant variants[] = {
    FLASHRT_HOPPER_TILINGS(FLASHRT_HOPPER_VARIANT)
    FLASHRT_AMPERE_TILINGS(FLASHRT_AMPERE_VARIANT)
    FLASHRT_TURING_TILINGS(FLASHRT_TURING_VARIANT)
    {"plain", plain, kPlainTiling}};
constexpr BackwardVariant backwardVariants[] = {
    FLASHRT_BACKWARD_TILINGS(FLASHRT_BACKWARD_VARIANT)
    {"plain_dq", "plain_dkv", "plain_dbias", plainBackward,
     {kPlainTiling.keyWidth, kPlainTiling.keys, kPlainTiling.rows}}};
// clang-format on

/// What a tiling covers if it is not general.
constexpr Features basicFeatures = {
    Feature::GroupedHeads, Feature::Causal,      Feature::Window, Feature::Offsets,
    Feature::RuntimeScale, Feature::Cap,         Feature::Sinks,  Feature::Lse,
    Feature::Packed,       Feature::Paged,       Feature::Atoms,  Feature::Probabilities,
    Feature::Backward,     Feature::EmptyRowsNan};

/// Whether every row of Q, K, V, the output and their gradients can be copied 16 bytes at a time.
bool rowsAreAligned(const Problem &problem) {
  return std::ranges::all_of(operandsOf(problem), [&](const Operand &operand) {
    if (operand.isOptional() || operand.empty() || !operand.dtypes.contains(FLASHRT_F16))
      return true;
    const flashrt_view &view = problem.*operand.view;
    bool aligned = reinterpret_cast<uintptr_t>(view.data) % 16 == 0 && view.strides[3] == 1;
    for (int axis = 0; axis < 3; ++axis)
      aligned &= operand.sizes[axis] == 1 || view.strides[axis] % 8 == 0;
    return aligned;
  });
}

/// The kernels count in 32 bits, except where they form addresses.
Status checkLimits(const Problem &problem) {
  constexpr int64_t most = (int64_t{1} << 30) - 1;
  const int64_t group = problem.kv_heads > 0 ? std::max<int64_t>(problem.groupSize(), 1) : 1;
  const struct {
    const char *name;
    int64_t value;
    int64_t limit;
  } sizes[] = {{"batch", problem.batch, most},
               {"query_heads", problem.query_heads, most},
               {"query_length", problem.query_length, most / group},
               {"query_tokens", problem.packedQueries() ? problem.query_tokens : 0, most / group},
               {"key_length", problem.key_length, most},
               {"key_tokens", problem.packedKeys() ? problem.key_tokens : 0, most},
               {"page_count", problem.paged() ? problem.page_count : 0, most},
               {"key_width", problem.key_width, 1 << 20},
               {"value_width", problem.value_width, 1 << 20}};
  for (const auto &[name, value, limit] : sizes)
    if (value > limit)
      return failure(FLASHRT_UNSUPPORTED, "on CUDA ", name, " can be at most ", limit, ", but is ",
                     value);
  return {};
}

/// In shared memory, a row of 16-bit elements takes whole panels.
int rowBytes(int width) { return 128 * int(ceilDiv(width, 64)); }

class Chooser {
public:
  Chooser(const Problem &problem, const CardProperties &card)
      : problem(problem), card(card), kind(kindOf(problem)), aligned(rowsAreAligned(problem)) {}

  bool canRun(const Variant &variant) const {
    const Tiling &tiling = variant.tiling;
    if (misfit(variant.family.capabilities, card.target, kind) != Misfit::None)
      return false;
    if (variant.isHopper() && !fitsTensorMaps(problem))
      return false;
    return variant.isPlain() ||
           (aligned && variant.sharedBytes() <= card.sharedPerBlock &&
            kind.keyWidth <= tiling.keyWidth && kind.valueWidth <= tiling.valueWidth &&
            (tiling.general || kind.features.without(basicFeatures).empty()));
  }

  bool canRun(const BackwardVariant &variant) const {
    return misfit(variant.family.capabilities, card.target, kind) == Misfit::None &&
           (variant.isPlain() ||
            (aligned && std::max(kind.keyWidth, kind.valueWidth) <= variant.tiling.width));
  }

  /// A tall tiling pays if it has the rows to fill its tiles and the tiles to fill the card, and
  /// leaves room for a second block, to which the driver adds 1 KiB.
  bool suits(const Variant &variant) const {
    const Tiling &tiling = variant.tiling;
    if (variant.isHopper())
      return wantsHopper();
    if (tiling.general)
      return true;
    const double tokens = problem.packedQueries()
                              ? double(problem.query_tokens)
                              : double(problem.batch) * double(problem.query_length);
    return problem.query_length * problem.query_heads > tiling.rows / 2 * problem.kv_heads &&
           tokens * double(problem.query_heads) >= tiling.rows * card.multiprocessors &&
           2 * (variant.sharedBytes() + 1024) <= card.sharedPerMultiprocessor;
  }

private:
  /// It neither stacks a group's heads nor splits keys, so few queries are better off elsewhere.
  bool wantsHopper() const {
    const char *option = std::getenv("FLASHRT_CUDA_HOPPER");
    const bool enabled = option && *option ? std::string_view(option) != "0"
                                           : findKernel(card.target, kind) == &hopper.capabilities;
    return enabled && problem.query_length > 64;
  }

  const Problem &problem;
  const CardProperties &card;
  const ProblemKind kind;
  const bool aligned;
};

} // namespace

bool Variant::isPlain() const { return &family == &plain; }
bool Variant::isHopper() const { return &family == &hopper; }

int Variant::sharedBytes() const {
  if (isPlain())
    return kPlainSharedBytes;
  const int stage = tiling.keys * (rowBytes(tiling.keyWidth) + rowBytes(tiling.valueWidth));
  return tiling.rows * rowBytes(tiling.keyWidth) + tiling.stages * stage +
         (tiling.general ? 0 : kControlBytes);
}

Status chooseVariant(const Problem &problem, const CardProperties &card, const Variant *&chosen) {
  FLASHRT_TRY(checkLimits(problem));
  const Chooser chooser(problem, card);
  const auto take = [&](auto wanted) {
    chosen = std::ranges::find_if(variants, [&](const Variant &variant) {
      return wanted(variant) && chooser.canRun(variant);
    });
    return chosen != std::end(variants);
  };

  if (const char *request = std::getenv("FLASHRT_CUDA_KERNEL"); request && *request) {
    const auto isNamed = [&](const Variant &variant) {
      return std::strstr(variant.name, request) &&
             (!variant.isHopper() || std::strstr(request, "hopper"));
    };
    if (std::ranges::none_of(variants, isNamed))
      return invalid("FLASHRT_CUDA_KERNEL is '", request, "', which is in no kernel's name");
    if (take(isNamed))
      return {};
  }
  if (take([&](const Variant &variant) { return chooser.suits(variant); }))
    return {};
  return failure(FLASHRT_UNSUPPORTED, whyNoKernel(card.target, kindOf(problem)));
}

bool BackwardVariant::isPlain() const { return &family == &plainBackward; }

int BackwardVariant::rowSharedBytes() const {
  return isPlain() ? kPlainSharedBytes : 2 * (kBackwardRows + tiling.keys) * rowBytes(tiling.width);
}

int BackwardVariant::keySharedBytes() const {
  return isPlain() ? kPlainSharedBytes
                   : 2 * (tiling.walkedRows + tiling.keys) * rowBytes(tiling.width) +
                         tiling.walkedRows * rowBytes(2 * tiling.keys);
}

Status chooseVariant(const Problem &problem, const CardProperties &card,
                     const BackwardVariant *&chosen) {
  FLASHRT_TRY(checkLimits(problem));
  const Chooser chooser(problem, card);
  const char *request = std::getenv("FLASHRT_CUDA_KERNEL");
  const bool wantsPlain = request && std::string_view(request) == "plain";
  chosen = std::ranges::find_if(backwardVariants, [&](const BackwardVariant &variant) {
    return (variant.isPlain() || !wantsPlain) && chooser.canRun(variant);
  });
  if (chosen == std::end(backwardVariants))
    return failure(FLASHRT_UNSUPPORTED, whyNoKernel(card.target, kindOf(problem)));
  return {};
}

} // namespace flashrt::cuda
