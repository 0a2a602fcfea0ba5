#include "Tensor.h"

#include "Card.h"
#include "Harness.h"
#include "common/Problem.h"
#include "reference/Rounding.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>

namespace conformance {

using flashrt::elementSize;

constexpr int64_t guardSize = 1024;

/// The least code that holds the size, or else NaN.
static uint8_t encodeFloat8(double value) {
  int code = 0;
  for (int step = 64; step > 0; step /= 2)
    code += flashrt::reference::decodeFloat8(code + step - 1) >= std::abs(value) ? 0 : step;
  return code | (std::signbit(value) ? 0x80 : 0);
}

template <typename Visit>
void Tensor::forEachSlab(Visit visit) const {
  for (int64_t slab = 0; slab < slabCount; ++slab)
    visit(slab * slabStride, slabSize);
}

Tensor::Tensor(flashrt_dtype dtype, const Index &sizes, const Storage &storage, bool onCard)
    : dtype(dtype) {
  int64_t extent = storage.step, first = storage.shift;
  for (int depth = 3; depth >= 0; --depth) {
    const int axis = storage.order[depth];
    if (storage.broadcast[axis])
      continue;
    const int64_t count = std::max<int64_t>(sizes[axis], 1);
    if (depth == 0 && storage.far && count > 1) {
      strides[axis] = ((int64_t{1} << 31) / (count - 1) / 256 + 1) * 256;
      slabCount = count;
      slabStride = strides[axis] * elementSize(dtype);
      break;
    }
    const bool backwards = storage.reversed && depth >= 2;
    strides[axis] = backwards ? -extent : extent;
    first += backwards ? (count - 1) * extent : 0;
    extent = extent * count + (depth == 3 ? storage.gap : 0);
  }
  origin = guardSize + first * elementSize(dtype);
  slabSize = 2 * guardSize + (extent + storage.shift) * elementSize(dtype);
  size = (slabCount - 1) * slabStride + slabSize;

  void *memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  expect(memory != MAP_FAILED, "cannot map ", size, " bytes");
  host = static_cast<char *>(memory);
  blank();
  if (onCard)
    mirror = card::allocate(size);
}

Tensor::~Tensor() {
  munmap(host, size);
  if (mirror)
    card::release(mirror);
}

flashrt_view Tensor::view() const {
  flashrt_view view{(mirror ? mirror : host) + origin, dtype};
  std::ranges::copy(strides, view.strides);
  return view;
}

void *Tensor::hostAddress(const Index &index) const {
  int64_t offset = 0;
  for (int axis = 0; axis < 4; ++axis)
    offset += index[axis] * strides[axis];
  return host + origin + offset * elementSize(dtype);
}

void Tensor::set(const Index &index, double value) {
  void *element = hostAddress(index);
  if (dtype == FLASHRT_BOOL) // Only the lowest bit counts, so the others are set to mislead.
    *static_cast<uint8_t *>(element) = value != 0 ? 0x01 : 0xfe;
  else if (dtype == FLASHRT_I32 || dtype == FLASHRT_I64)
    setInteger(index, int64_t(value));
  else if (dtype == FLASHRT_I8)
    *static_cast<int8_t *>(element) = int8_t(std::isnan(value) ? 0 : value);
  else if (dtype == FLASHRT_F8E4M3FN)
    *static_cast<uint8_t *>(element) = encodeFloat8(value);
  else
    flashrt::reference::storeReal(element, dtype, 0, value);
}

void Tensor::setInteger(const Index &index, int64_t value) {
  if (dtype == FLASHRT_I32)
    *static_cast<int32_t *>(hostAddress(index)) = int32_t(value);
  else
    *static_cast<int64_t *>(hostAddress(index)) = value;
}

double Tensor::take(const Index &index) {
  void *element = hostAddress(index);
  const double value = flashrt::reference::loadReal(element, dtype, 0);
  std::memset(element, 0xff, elementSize(dtype));
  return value;
}

std::vector<double> Tensor::takeAll(const Index &sizes) {
  std::vector<double> elements;
  for (int64_t row = 0; row < sizes[0] * sizes[1] * sizes[2]; ++row)
    for (int64_t column = 0; column < sizes[3]; ++column)
      elements.push_back(
          take({row / sizes[2] / sizes[1], row / sizes[2] % sizes[1], row % sizes[2], column}));
  return elements;
}

bool Tensor::isBlank() const {
  bool blank = true;
  forEachSlab([&](int64_t offset, int64_t bytes) {
    blank &= std::count(host + offset, host + offset + bytes, '\xff') == bytes;
  });
  return blank;
}

void Tensor::blank() {
  forEachSlab([&](int64_t offset, int64_t bytes) { std::memset(host + offset, 0xff, bytes); });
}

void Tensor::upload() const {
  if (mirror)
    forEachSlab([&](int64_t at, int64_t bytes) { card::upload(mirror + at, host + at, bytes); });
}

void Tensor::download() {
  if (mirror)
    forEachSlab([&](int64_t at, int64_t bytes) { card::download(host + at, mirror + at, bytes); });
}

} // namespace conformance
