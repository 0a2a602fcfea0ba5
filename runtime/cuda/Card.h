// The card that a call runs on, and the kernels that are loaded there.
#ifndef FLASHRT_CUDA_CARD_H
#define FLASHRT_CUDA_CARD_H

#include "cuda/Driver.h"
#include "cuda/Variants.h"
#include "flashrt/functions.h"

#include <map>
#include <vector>

namespace flashrt::cuda {

struct CardProperties {
  Target target;
  int multiprocessors;
  SharedMemory shared;
  int l2Cache; ///< In bytes.
};

struct Launch {
  const char *image;
  const char *kernel;
  std::array<int64_t, 3> grid;
  int warps;
  int sharedBytes;
  int leastRegisters = 0; ///< For each thread. It is an error if the kernel was compiled to fewer.
};

/// A call runs in the thread's current context. If there is none, this object makes one current
/// while it lives: the stream's, or else the primary context of the first card.
class Card {
public:
  Card() = default;
  Card(const Card &) = delete;
  Card &operator=(const Card &) = delete;
  ~Card();

  Status open(void *stream);

  const CardProperties &properties() const;

  /// Has later launches run with these functions spliced in, and with this frame.
  void useFunctions(const flashrt_ptx &functions, std::vector<int64_t> words);

  /// Launches a kernel that takes one parameter. The first use of an image in a context loads it,
  /// and the first of a kernel with some functions has the driver compile it.
  Status launch(const Launch &launch, void *parameter, void *stream) const;

  /// The address of an image's variable in this context.
  Status findVariable(const char *image, const char *name, CUdeviceptr &address) const;

private:
  struct Context;
  using Kernels = std::map<std::pair<const char *, std::string_view>, CUfunction>;

  Status findModule(const Launch &launch, CUmodule &module) const;
  Status findKernel(const Launch &launch, CUfunction &found) const;

  Status pushContext(void *stream, CUcontext &chosen);

  Context *context = nullptr;
  Kernels *kernels = nullptr; ///< The context's, for the functions in use.
  flashrt_ptx ptx{};
  std::vector<int64_t> frame; ///< Empty without functions.
  bool pushed = false;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_CARD_H
