// The calls of flashrt/tokens.h on the card. Each is one launch.
#ifndef FLASHRT_CUDA_TOKENMOVES_H
#define FLASHRT_CUDA_TOKENMOVES_H

#include "common/Tokens.h"
#include "cuda/Card.h"

namespace flashrt::cuda {

Status launchAppend(const Card &card, Append append);
Status launchPadding(const Card &card, Padding padding);

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_TOKENMOVES_H
