#include "cuda/Variants.h"

#include <algorithm>

namespace flashrt::cuda {
namespace {

consteval const Kernel &rowNamed(std::string_view name) {
  return *std::ranges::find(kernels, name, &Kernel::name);
}

/// What an Ampere tiling has if it is not general. It leaves the rows that `empty_rows` or
/// `score_type` may change to a general one, and the probabilities have kernels of their own.
constexpr Features tallFeatures = {
    Feature::GroupedHeads, Feature::Causal,        Feature::Window,          Feature::Offsets,
    Feature::RuntimeScale, Feature::Cap,           Feature::Sinks,           Feature::Lse,
    Feature::Packed,       Feature::Paged,         Feature::Atoms,           Feature::Probabilities,
    Feature::EmptyRowsNan, Feature::EmptyRowsMean, Feature::EmptyRowsFinite, Feature::ScoreType,
    Feature::Alibi,        Feature::Bias,          Feature::Padding,         Feature::Segments,
    Feature::Mask,         Feature::ScoreFunction, Feature::MaskFunction};

constexpr Variant onAmpere(const char *name, Tiling tiling) {
  return {name, Family::Ampere, tiling.general ? ampereFeatures : tallFeatures, tiling};
}

#define FLASHRT_HOPPER_VARIANT(NAME, ...) {#NAME, Family::Hopper, hopperFeatures, {__VA_ARGS__}},
#define FLASHRT_AMPERE_VARIANT(NAME, ...) onAmpere(#NAME, {__VA_ARGS__}),
#define FLASHRT_TURING_VARIANT(NAME, ...) {#NAME, Family::Turing, turingFeatures, {__VA_ARGS__}},
#define FLASHRT_QUANTIZED_VARIANT(NAME, ...)                                                       \
  {#NAME, Family::Ampere, turingFeatures, {__VA_ARGS__}, true},
#define FLASHRT_TURING_QUANTIZED_VARIANT(NAME, ...)                                                \
  {#NAME, Family::Turing, turingFeatures, {__VA_ARGS__}, true},
#define FLASHRT_LATENT_VARIANT(NAME, ...) {#NAME, Family::Latent, latentFeatures, {__VA_ARGS__}},
#define FLASHRT_TURING_LATENT_VARIANT(NAME, ...)                                                   \
  {#NAME, Family::TuringLatent, latentFeatures, {__VA_ARGS__}},
#define FLASHRT_BACKWARD_VARIANT(NAME, ...)                                                        \
  {#NAME "_dq", #NAME "_dkv", Family::Ampere, {__VA_ARGS__}},
#define FLASHRT_BIAS_GRADIENT(NAME, ...) {{#NAME "_dbias", #NAME "_dcaptures"}, {__VA_ARGS__}},
// clang-format off
constexpr Variant forwardTable[] = {
    FLASHRT_HOPPER_TILINGS(FLASHRT_HOPPER_VARIANT)
    FLASHRT_AMPERE_TILINGS(FLASHRT_AMPERE_VARIANT)
    FLASHRT_TURING_TILINGS(FLASHRT_TURING_VARIANT)
    FLASHRT_QUANTIZED_TILINGS(FLASHRT_QUANTIZED_VARIANT)
    FLASHRT_TURING_QUANTIZED_TILINGS(FLASHRT_TURING_QUANTIZED_VARIANT)
    FLASHRT_LATENT_TILINGS(FLASHRT_LATENT_VARIANT)
    FLASHRT_TURING_LATENT_TILINGS(FLASHRT_TURING_LATENT_VARIANT)
    {"plain", Family::Plain, plainFeatures, kPlainTiling}};
constexpr BackwardVariant backwardTable[] = {
    FLASHRT_BACKWARD_TILINGS(FLASHRT_BACKWARD_VARIANT)
    {"plain_dq", "plain_dkv", Family::Plain,
     {kPlainTiling.keyWidth, kPlainTiling.keys, kPlainTiling.rows}}};
constexpr std::pair<BackwardVariant::Terms, BackwardTiling> biasGradientTable[] = {
    FLASHRT_BIAS_GRADIENT_TILINGS(FLASHRT_BIAS_GRADIENT)};
// clang-format on

/// In shared memory, a row of 16-bit elements takes whole panels.
int rowBytes(int width) { return 128 * ((width + 63) / 64); }

/// From sm_80 on, the driver keeps this much shared memory for each block.
constexpr int kDriverBytes = 1024;

SharedMemory sharedMemoryOf(Target target) {
  const auto ofKibibytes = [](int total) -> SharedMemory {
    return {1024 * total - kDriverBytes, 1024 * total};
  };
  switch (target) {
  case Target::Cpu:
    break;
  case Target::Sm75:
    return {64 << 10, 64 << 10};
  case Target::Sm80:
    return ofKibibytes(164);
  case Target::Sm86:
  case Target::Sm89:
  case Target::Sm120:
    return ofKibibytes(100);
  case Target::Sm90:
  case Target::Sm100:
    return ofKibibytes(228);
  }
  return {};
}

} // namespace

const Kernel &capabilitiesOf(Family family) {
  switch (family) {
  case Family::Hopper:
    return rowNamed("cuda_hopper");
  case Family::Ampere:
    return rowNamed("cuda_ampere");
  case Family::Turing:
    return rowNamed("cuda_turing");
  case Family::Latent:
    return rowNamed("cuda_latent");
  case Family::TuringLatent:
    return rowNamed("cuda_turing_latent");
  case Family::Plain:
    return rowNamed("cuda_plain");
  }
  __builtin_unreachable();
}

int Variant::sharedBytes() const {
  if (family == Family::Plain)
    return kPlainSharedBytes;
  const int keys = tiling.stages * tiling.keys;
  const int ofKeyWidth = (tiling.rows + keys) * rowBytes(tiling.keyWidth);
  if (capabilitiesOf(family).needsValuesInKeys)
    return ofKeyWidth + tiling.partBytes() + kControlBytes;
  const int tiles = ofKeyWidth + keys * rowBytes(tiling.valueWidth);
  if (widensKeys)
    return tiles + tiling.scaleBytes() + kControlBytes;
  return tiles + (family == Family::Turing ? 0 : kControlBytes);
}

int Variant::residentBlocks(SharedMemory shared) const {
  const int byRegisters = tiling.blocks > 0 ? tiling.blocks : 8 / tiling.warps;
  const int reserved =
      family == Family::Turing || family == Family::TuringLatent ? 0 : kDriverBytes;
  return std::max(std::min(byRegisters, shared.perMultiprocessor / (sharedBytes() + reserved)), 1);
}

bool Variant::takes(const ProblemKind &kind, Target target, SharedMemory shared) const {
  if (misfit(capabilitiesOf(family), target, kind) != Misfit::None ||
      !kind.features.without(features).empty())
    return false;
  return family == Family::Plain ||
         (widensKeys == kind.features.contains(Feature::QuantizedCache) &&
          sharedBytes() <= shared.perBlock && kind.keyWidth <= tiling.keyWidth &&
          kind.valueWidth <= tiling.valueWidth);
}

bool Variant::lacksRoomToPay(SharedMemory shared) const {
  return family == Family::Ampere && !tiling.general && tiling.warps * residentBlocks(shared) < 8;
}

/// The first that is wide enough. Its tiles take as much shared memory as this variant's own.
BackwardVariant::Terms BackwardVariant::terms() const {
  if (family == Family::Plain)
    return {"plain_dbias", "plain_dcaptures"};
  return std::ranges::find_if(biasGradientTable,
                              [&](const auto &row) { return row.second.width >= tiling.width; })
      ->first;
}

int BackwardVariant::rowSharedBytes() const {
  if (family == Family::Plain)
    return kPlainSharedBytes;
  return 2 * (kBackwardRows + tiling.keys) * rowBytes(tiling.width) + kControlBytes;
}

int BackwardVariant::keySharedBytes() const {
  if (family == Family::Plain)
    return kPlainSharedBytes;
  return 2 * (tiling.walkedRows + tiling.keys) * rowBytes(tiling.width) +
         tiling.walkedRows * rowBytes(2 * tiling.keys) + kControlBytes;
}

bool BackwardVariant::takes(const ProblemKind &kind, Target target) const {
  return misfit(capabilitiesOf(family), target, kind) == Misfit::None &&
         (family == Family::Plain || std::max(kind.keyWidth, kind.valueWidth) <= tiling.width);
}

std::span<const Variant> variants() { return forwardTable; }
std::span<const BackwardVariant> backwardVariants() { return backwardTable; }

const Tiling &tilingOnFullCard(Target target, const ProblemKind &kind) {
  const SharedMemory shared = sharedMemoryOf(target);
  return std::ranges::find_if(forwardTable,
                              [&](const Variant &variant) {
                                return &capabilitiesOf(variant.family) ==
                                           findKernel(target, kind) &&
                                       variant.takes(kind, target, shared) &&
                                       !variant.lacksRoomToPay(shared);
                              })
      ->tiling;
}

} // namespace flashrt::cuda
