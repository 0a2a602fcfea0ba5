// The entry point that describes a tensor to the TMA unit.

#include "machine/TensorMap.h"

#include "Settings.h"
#include "driver/Driver.h"

#include <cstring>

namespace flashsim {

static void checkLimit(bool holds, Pieces rule) {
  if (!holds)
    refuse(InvalidValue, {"cuTensorMapEncodeTiled: ", cat(rule)});
}

/// The limits are those that cuda.h documents, but for its sketch of strides that each include the
/// one before: transposed tensors have others, and CuTe and Triton pass them on as they are.
FLASH_SIM_API cuTensorMapEncodeTiled(void *out, unsigned type, uint32_t rank, DevicePointer address,
                                     const uint64_t *sizes, const uint64_t *strides,
                                     const uint32_t *box, const uint32_t *elementStrides,
                                     unsigned interleave, unsigned swizzleMode, unsigned promotion,
                                     unsigned fillMode) {
  // By CUtensorMapDataType; those from the seventh on are floating-point.
  constexpr uint32_t kElementBytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
  constexpr unsigned kFirstFloat = 6;
  return enter([&] {
    require(settings().architecture->capability >= 90, NotSupported);
    require(out && sizes && box && elementStrides && (strides || rank == 1));
    require(promotion <= 3 && fillMode <= 1);
    if (type >= std::size(kElementBytes) || interleave != 0 || swizzleMode > 3)
      refuse(NotSupported,
             {"sub-byte types, interleaving and wide swizzle atoms are not simulated"});
    checkLimit(reinterpret_cast<uintptr_t>(out) % TensorMap::kAlignment == 0,
               {"the tensor map must be aligned to 64 bytes"});
    checkLimit(rank >= 1 && rank <= TensorMap::kMaxRank, {"the rank must be 1 to 5, not ", rank});
    checkLimit(address % 16 == 0, {"the address must be a multiple of 16, not ", Hex{address}});
    checkLimit(!fillMode || type >= kFirstFloat, {"only floating-point types can fill with NaN"});

    TensorMap map{.magic = TensorMap::kMagic,
                  .address = address,
                  .strides = {kElementBytes[type]},
                  .rank = uint16_t(rank),
                  .swizzleBytes = uint16_t(16 << swizzleMode),
                  .fillsWithNan = fillMode != 0};
    for (uint32_t axis = 0; axis < rank; ++axis) {
      checkLimit(sizes[axis] >= 1 && sizes[axis] <= uint64_t(1) << 32,
                 {"a size must be 1 to 2^32, not ", sizes[axis]});
      checkLimit(box[axis] >= 1 && box[axis] <= 256,
                 {"a box side must be 1 to 256, not ", box[axis]});
      checkLimit(elementStrides[axis] >= 1 && elementStrides[axis] <= 8,
                 {"an element stride must be 1 to 8, not ", elementStrides[axis]});
      map.sizes[axis] = sizes[axis];
      map.box[axis] = box[axis];
      if (axis == 0)
        continue;
      const uint64_t stride = map.strides[axis] = strides[axis - 1];
      checkLimit(stride % 16 == 0 && stride < uint64_t(1) << 40,
                 {"a stride must be a multiple of 16 below 2^40, not ", stride});
      if (elementStrides[axis] != 1)
        refuse(NotSupported, {"element strides other than one are not simulated"});
    }
    const uint32_t rowBytes = box[0] * kElementBytes[type];
    checkLimit(rowBytes % 16 == 0, {"a box row must be a multiple of 16 bytes, not ", rowBytes});
    checkLimit(
        swizzleMode == 0 || rowBytes <= map.swizzleBytes,
        {"a box row of ", rowBytes, " bytes is wider than its ", swizzleName(map.swizzleBytes)});
    std::memset(out, 0, TensorMap::kBytes);
    std::memcpy(out, &map, sizeof map);
  });
}

} // namespace flashsim
