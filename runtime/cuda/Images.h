// The compiled kernels, which the build embeds as uncompressed fat binaries.
#ifndef FLASHRT_CUDA_IMAGES_H
#define FLASHRT_CUDA_IMAGES_H

#include "cuda/Variants.h"

extern "C" {
extern const char flashrt_image_tables[];
extern const char flashrt_image_auxiliary[];
extern const char flashrt_image_plain[];
extern const char flashrt_image_turing_f16[];
extern const char flashrt_image_ampere_f16[];
extern const char flashrt_image_ampere_bf16[];
extern const char flashrt_image_plain_backward[];
extern const char flashrt_image_ampere_backward_f16[];
extern const char flashrt_image_ampere_backward_bf16[];
extern const char flashrt_image_turing_quantized_f16[];
extern const char flashrt_image_quantized_f16[];
extern const char flashrt_image_quantized_bf16[];
extern const char flashrt_image_turing_latent_f16[];
extern const char flashrt_image_latent_f16[];
extern const char flashrt_image_latent_bf16[];
extern const char flashrt_image_hopper_f16[];
extern const char flashrt_image_hopper_bf16[];
}

namespace flashrt::cuda {

/// The variant must take elements of `dtype`.
const char *imageOf(const Variant &variant, flashrt_dtype dtype);
const char *imageOf(const BackwardVariant &variant, flashrt_dtype dtype);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_IMAGES_H
