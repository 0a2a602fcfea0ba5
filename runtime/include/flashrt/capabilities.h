// Which kernel covers which problem on which target. Dispatch, the compiler's legalizer and report,
// the tests and every "unsupported" message read this one table. It needs no library.
#ifndef FLASHRT_CAPABILITIES_H
#define FLASHRT_CAPABILITIES_H

#include "flashrt/flashrt.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace flashrt {

/// A set of small enumerators.
template <typename Enum>
class EnumSet {
public:
  constexpr EnumSet() = default;
  constexpr EnumSet(std::initializer_list<Enum> members) {
    for (Enum member : members)
      insert(member);
  }

  constexpr void insert(Enum member, bool condition = true) { bits |= condition ? bit(member) : 0; }
  constexpr bool contains(Enum member) const { return (bits & bit(member)) != 0; }
  constexpr bool empty() const { return bits == 0; }
  constexpr EnumSet with(EnumSet other) const {
    other.bits |= bits;
    return other;
  }
  constexpr EnumSet without(EnumSet other) const {
    other.bits = bits & ~other.bits;
    return other;
  }

private:
  static constexpr uint32_t bit(Enum member) {
    return static_cast<unsigned>(member) < 32 ? 1U << static_cast<unsigned>(member) : 0;
  }

  uint32_t bits = 0;
};

enum class Target { Cpu, Sm75, Sm80, Sm86, Sm89, Sm90, Sm100, Sm120 };

/// What a problem may need beyond unmasked attention over a dense batch.
enum class Feature {
  GroupedHeads,
  Causal,
  Window,
  Offsets,
  RuntimeScale,
  Cap,
  Alibi,
  Bias,
  Sinks,
  Padding,
  Segments,
  Mask,
  EmptyRowsMean,
  EmptyRowsFinite, // Fill, penalty and fill-then-bias.
  Lse,
  Packed,
  Paged,
  Atoms,
  Dropout,
  Probabilities,
  Backward,
  EmptyRowsNan,
  ScoreType,
  ScoreFunction,
  MaskFunction,
  QuantizedCache, // Keys and values of 8 bits, and their scales.
};

// An enumerator without a name does not compile.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
// clang-format off
constexpr std::string_view nameOf(Target target) {
  switch (target) {
  case Target::Cpu: return "cpu";
  case Target::Sm75: return "sm_75";
  case Target::Sm80: return "sm_80";
  case Target::Sm86: return "sm_86";
  case Target::Sm89: return "sm_89";
  case Target::Sm90: return "sm_90";
  case Target::Sm100: return "sm_100";
  case Target::Sm120: return "sm_120";
  }
  return {};
}

constexpr std::string_view nameOf(Feature feature) {
  switch (feature) {
  case Feature::GroupedHeads: return "grouped-heads";
  case Feature::Causal: return "causal";
  case Feature::Window: return "window";
  case Feature::Offsets: return "offsets";
  case Feature::RuntimeScale: return "runtime-scale";
  case Feature::Cap: return "cap";
  case Feature::Alibi: return "alibi";
  case Feature::Bias: return "bias";
  case Feature::Sinks: return "sinks";
  case Feature::Padding: return "padding";
  case Feature::Segments: return "segments";
  case Feature::Mask: return "mask";
  case Feature::EmptyRowsMean: return "empty-rows-mean";
  case Feature::EmptyRowsFinite: return "empty-rows-finite";
  case Feature::Lse: return "lse";
  case Feature::Packed: return "packed";
  case Feature::Paged: return "paged";
  case Feature::Atoms: return "atoms";
  case Feature::Dropout: return "dropout";
  case Feature::Probabilities: return "probabilities";
  case Feature::Backward: return "backward";
  case Feature::EmptyRowsNan: return "empty-rows-nan";
  case Feature::ScoreType: return "score-type";
  case Feature::ScoreFunction: return "score-function";
  case Feature::MaskFunction: return "mask-function";
  case Feature::QuantizedCache: return "quantized-cache";
  }
  return {};
}
// clang-format on
#pragma GCC diagnostic pop

namespace detail {
template <typename Enum>
constexpr size_t countOf() {
  size_t count = 0;
  while (!nameOf(static_cast<Enum>(count)).empty())
    ++count;
  return count;
}

template <typename Enum>
constexpr auto namesOf() {
  static_assert(countOf<Enum>() <= 32, "EnumSet has 32 bits");
  std::array<std::string_view, countOf<Enum>()> names;
  for (size_t index = 0; index < names.size(); ++index)
    names[index] = nameOf(static_cast<Enum>(index));
  return names;
}
} // namespace detail

inline constexpr auto targetNames = detail::namesOf<Target>();
inline constexpr auto featureNames = detail::namesOf<Feature>();
inline constexpr std::array<std::string_view, 8> dtypeNames = {"f32", "f16", "bf16", "bool",
                                                               "i32", "i64", "i8",   "f8E4M3FN"};

using Targets = EnumSet<Target>;
using Features = EnumSet<Feature>;
using Dtypes = EnumSet<flashrt_dtype>;

inline constexpr Dtypes floatDtypes = {FLASHRT_F32, FLASHRT_F16, FLASHRT_BF16};
inline constexpr Dtypes quantizedDtypes = {FLASHRT_I8, FLASHRT_F8E4M3FN};

constexpr std::string_view dtypeName(flashrt_dtype dtype) {
  return size_t(dtype) < dtypeNames.size() ? dtypeNames[dtype] : "an unknown type";
}

namespace detail {
template <typename Enum, size_t Count>
constexpr std::optional<Enum> parse(const std::array<std::string_view, Count> &names,
                                    std::string_view name) {
  for (size_t index = 0; index < Count; ++index)
    if (names[index] == name)
      return static_cast<Enum>(index);
  return std::nullopt;
}
} // namespace detail

constexpr std::optional<Target> parseTarget(std::string_view name) {
  return detail::parse<Target>(targetNames, name);
}
constexpr std::optional<Feature> parseFeature(std::string_view name) {
  return detail::parse<Feature>(featureNames, name);
}
constexpr std::optional<flashrt_dtype> parseDtype(std::string_view name) {
  return detail::parse<flashrt_dtype>(dtypeNames, name);
}

struct Kernel {
  const char *name;
  Targets targets;
  Dtypes dtypes;
  int64_t maxKeyWidth;
  int64_t maxValueWidth;
  int64_t widthMultiple; // Of both widths.
  Features features;
  bool needsValuesInKeys = false;
};

inline constexpr Dtypes halfDtypes = {FLASHRT_F16, FLASHRT_BF16};
inline constexpr Targets ampereAndLater = {Target::Sm80, Target::Sm86,  Target::Sm89,
                                           Target::Sm90, Target::Sm100, Target::Sm120};
inline constexpr Targets cudaTargets = ampereAndLater.with({Target::Sm75});

// Each kernel lists what it has, so a new feature is refused until a kernel claims it.
inline constexpr Features cpuFeatures = {Feature::GroupedHeads,  Feature::Causal,
                                         Feature::Window,        Feature::Offsets,
                                         Feature::RuntimeScale,  Feature::Cap,
                                         Feature::Alibi,         Feature::Bias,
                                         Feature::Sinks,         Feature::Padding,
                                         Feature::Segments,      Feature::Mask,
                                         Feature::EmptyRowsMean, Feature::EmptyRowsFinite,
                                         Feature::Lse,           Feature::Packed,
                                         Feature::Paged,         Feature::Atoms,
                                         Feature::Dropout,       Feature::Probabilities,
                                         Feature::Backward,      Feature::EmptyRowsNan,
                                         Feature::ScoreType,     Feature::ScoreFunction,
                                         Feature::MaskFunction,  Feature::QuantizedCache};
inline constexpr Features turingFeatures = {Feature::GroupedHeads,  Feature::Causal,
                                            Feature::Window,        Feature::Offsets,
                                            Feature::RuntimeScale,  Feature::Cap,
                                            Feature::Alibi,         Feature::Bias,
                                            Feature::Sinks,         Feature::Padding,
                                            Feature::Segments,      Feature::Mask,
                                            Feature::EmptyRowsMean, Feature::EmptyRowsFinite,
                                            Feature::Lse,           Feature::Packed,
                                            Feature::Paged,         Feature::Atoms,
                                            Feature::Dropout,       Feature::Probabilities,
                                            Feature::EmptyRowsNan,  Feature::ScoreType,
                                            Feature::ScoreFunction, Feature::MaskFunction,
                                            Feature::QuantizedCache};
inline constexpr Features ampereFeatures = turingFeatures.with({Feature::Backward});
inline constexpr Features plainFeatures = turingFeatures.with({Feature::Backward});
inline constexpr Features latentFeatures = turingFeatures.without({Feature::QuantizedCache});
inline constexpr Features hopperFeatures = {
    Feature::GroupedHeads,  Feature::Causal,       Feature::Window,        Feature::Offsets,
    Feature::RuntimeScale,  Feature::Cap,          Feature::Sinks,         Feature::Lse,
    Feature::Packed,        Feature::EmptyRowsNan, Feature::EmptyRowsMean, Feature::EmptyRowsFinite,
    Feature::ScoreType,     Feature::Alibi,        Feature::Bias,          Feature::Padding,
    Feature::Segments,      Feature::Mask,         Feature::Paged,         Feature::Atoms,
    Feature::ScoreFunction, Feature::MaskFunction};

/// In order of preference: a problem gets the first row that covers it. On CUDA, rows of Q, K, V or
/// the output that are not contiguous and aligned to 16 bytes go to cuda_plain.
inline constexpr Kernel kernels[] = {
    {"cpu_tiled", {Target::Cpu}, floatDtypes, 1024, 1024, 1, cpuFeatures},
    {"cuda_ampere", ampereAndLater, halfDtypes, 256, 256, 8, ampereFeatures},
    // Until it has passed tools/gpu-check on a card, this runs only if FLASHRT_CUDA_HOPPER is 1.
    // Moving it above cuda_ampere makes it the default.
    {"cuda_hopper", {Target::Sm90}, halfDtypes, 256, 256, 8, hopperFeatures},
    {"cuda_turing", {Target::Sm75}, {FLASHRT_F16}, 256, 256, 8, turingFeatures},
    {"cuda_latent", ampereAndLater, halfDtypes, 576, 512, 8, latentFeatures, true},
    {"cuda_turing_latent", {Target::Sm75}, {FLASHRT_F16}, 576, 512, 8, latentFeatures, true},
    {"cuda_plain", cudaTargets, floatDtypes, 1 << 20, 1 << 20, 1, plainFeatures},
};

/// All that the choice of a kernel depends on.
struct ProblemKind {
  flashrt_dtype dtype; // Of the queries.
  int64_t keyWidth;
  int64_t valueWidth;
  Features features;
  bool valuesInKeys = false; // The values are the first columns of the keys, in the same memory.
};

/// The first test that a kernel fails. A later one is a nearer miss.
enum class Misfit { Target, Dtype, TooWide, Features, WidthMultiple, None };

constexpr Misfit misfit(const Kernel &kernel, Target target, const ProblemKind &kind) {
  if (!kernel.targets.contains(target) || (kernel.needsValuesInKeys && !kind.valuesInKeys))
    return Misfit::Target;
  if (!kernel.dtypes.contains(kind.dtype))
    return Misfit::Dtype;
  if (kind.keyWidth > kernel.maxKeyWidth || kind.valueWidth > kernel.maxValueWidth)
    return Misfit::TooWide;
  if (!kind.features.without(kernel.features).empty())
    return Misfit::Features;
  if (kind.keyWidth % kernel.widthMultiple != 0 || kind.valueWidth % kernel.widthMultiple != 0)
    return Misfit::WidthMultiple;
  return Misfit::None;
}

/// Returns null if no kernel fits.
constexpr const Kernel *findKernel(Target target, const ProblemKind &kind) {
  for (const Kernel &kernel : kernels)
    if (misfit(kernel, target, kind) == Misfit::None)
      return &kernel;
  return nullptr;
}

/// The problem with its widths rounded up so that a kernel fits, if that is enough.
constexpr std::optional<ProblemKind> padToFit(Target target, const ProblemKind &kind) {
  for (const Kernel &kernel : kernels) {
    const int64_t step = kernel.widthMultiple;
    ProblemKind padded = kind;
    padded.keyWidth = (kind.keyWidth + step - 1) / step * step;
    padded.valueWidth = (kind.valueWidth + step - 1) / step * step;
    padded.valuesInKeys &= padded.keyWidth == kind.keyWidth && padded.valueWidth == kind.valueWidth;
    if (misfit(kernel, target, padded) == Misfit::None)
      return padded;
  }
  return std::nullopt;
}

/// Says why the nearest kernel does not fit, as a lowercase fragment; empty if one does fit.
inline std::string whyNoKernel(Target target, const ProblemKind &kind) {
  const Kernel *nearest = &kernels[0];
  for (const Kernel &kernel : kernels)
    if (misfit(kernel, target, kind) >= misfit(*nearest, target, kind))
      nearest = &kernel;

  auto widths = [](int64_t key, int64_t value) {
    return std::to_string(key) + " and " + std::to_string(value);
  };
  std::string reason = "no kernel for " + std::string(nameOf(target));
  const std::string takesWidths =
      " takes key and value widths of " + widths(kind.keyWidth, kind.valueWidth);
  switch (misfit(*nearest, target, kind)) {
  case Misfit::Target:
    return reason + " exists";
  case Misfit::Dtype:
    return reason + " takes " + std::string(dtypeName(kind.dtype)) + " elements";
  case Misfit::TooWide:
    return reason + takesWidths + "; the limits are " +
           widths(nearest->maxKeyWidth, nearest->maxValueWidth);
  case Misfit::Features:
    reason += " supports";
    for (size_t index = 0; index < featureNames.size(); ++index)
      if (kind.features.without(nearest->features).contains(static_cast<Feature>(index)))
        reason += " '" + std::string(featureNames[index]) + "'";
    return reason;
  case Misfit::WidthMultiple:
    return reason + takesWidths + "; both must be multiples of " +
           std::to_string(nearest->widthMultiple);
  case Misfit::None:
    break;
  }
  return {};
}

} // namespace flashrt

#endif // FLASHRT_CAPABILITIES_H
