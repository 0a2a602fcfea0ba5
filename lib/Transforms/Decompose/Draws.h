// The rule of flashrt/dropout.h, in arith.
#ifndef FLASH_LIB_TRANSFORMS_DECOMPOSE_DRAWS_H
#define FLASH_LIB_TRANSFORMS_DECOMPOSE_DRAWS_H

#include "flash/Dialect/Emitter.h"

namespace mlir::flash {

/// The draws of one op.
class Draws {
public:
  /// `seed` is a tensor that holds the seed and the offset.
  Draws(Emitter &emit, float probability, Value seed);

  /// 1 / (1 - probability) if the element at these indices is kept, and else 0.
  Value factor(Value b, Value head, Value i, Value j) const;

private:
  Emitter &emit;
  float probability;
  std::array<Value, 2> key;
};

} // namespace mlir::flash

#endif // FLASH_LIB_TRANSFORMS_DECOMPOSE_DRAWS_H
