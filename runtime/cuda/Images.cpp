#include "cuda/Images.h"

#include <algorithm>

namespace flashrt::cuda {
namespace {

/// The code of one family for one element type.
struct Images {
  std::string_view family;
  flashrt_dtype dtype;
  const char *forward;
  const char *backward;
  const char *quantized = nullptr; ///< Forward, for 8-bit keys and values.
};

constexpr Images table[] = {
    {"cuda_hopper", FLASHRT_F16, flashrt_image_hopper_f16, nullptr},
    {"cuda_hopper", FLASHRT_BF16, flashrt_image_hopper_bf16, nullptr},
    {"cuda_ampere", FLASHRT_F16, flashrt_image_ampere_f16, flashrt_image_ampere_backward_f16,
     flashrt_image_quantized_f16},
    {"cuda_ampere", FLASHRT_BF16, flashrt_image_ampere_bf16, flashrt_image_ampere_backward_bf16,
     flashrt_image_quantized_bf16},
    {"cuda_turing", FLASHRT_F16, flashrt_image_turing_f16, nullptr,
     flashrt_image_turing_quantized_f16},
    {"cuda_latent", FLASHRT_F16, flashrt_image_latent_f16, nullptr},
    {"cuda_latent", FLASHRT_BF16, flashrt_image_latent_bf16, nullptr},
    {"cuda_turing_latent", FLASHRT_F16, flashrt_image_turing_latent_f16, nullptr},
    {"cuda_plain", FLASHRT_F32, flashrt_image_plain, flashrt_image_plain_backward},
    {"cuda_plain", FLASHRT_F16, flashrt_image_plain, flashrt_image_plain_backward},
    {"cuda_plain", FLASHRT_BF16, flashrt_image_plain, flashrt_image_plain_backward}};

constexpr const Images *find(const Kernel &kernel, flashrt_dtype dtype) {
  return std::ranges::find_if(table, [&](const Images &images) {
    return images.family == kernel.name && images.dtype == dtype;
  });
}

constexpr bool hasCodeForEachType(const Kernel &kernel) {
  for (flashrt_dtype dtype = 0; size_t(dtype) < dtypeNames.size(); ++dtype)
    if (kernel.dtypes.contains(dtype) && find(kernel, dtype) == std::end(table))
      return kernel.targets.contains(Target::Cpu);
  return true;
}

static_assert(std::ranges::all_of(kernels, hasCodeForEachType),
              "a CUDA kernel claims an element type for which it has no image");
static_assert(floatDtypes.without({FLASHRT_F32, FLASHRT_F16, FLASHRT_BF16}).empty(),
              "add the new floating-point type to withFormat() in kernels/Formats.cuh");

} // namespace

const char *imageOf(const Variant &variant, flashrt_dtype dtype) {
  const Images *images = find(capabilitiesOf(variant.family), dtype);
  return variant.widensKeys ? images->quantized : images->forward;
}

const char *imageOf(const BackwardVariant &variant, flashrt_dtype dtype) {
  return find(capabilitiesOf(variant.family), dtype)->backward;
}

} // namespace flashrt::cuda
