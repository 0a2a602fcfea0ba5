#include "TableFunctions.h"

#include <algorithm>
#include <atomic>
#include <string>
#include <utility>

namespace conformance {
namespace {

constexpr int wordOf(int capture, int word) {
  return FLASHRT_FRAME_CAPTURES + capture * (FLASHRT_CAPTURE_AXES + 2 * 4) + word;
}

/// Where an element lies in its table, and its number there.
struct Place {
  int64_t offset = 0, element = 0, elements = 1;

  Place(int64_t *frame, int capture, const Index &at) {
    for (int axis = 0; axis < 4; ++axis) {
      const int64_t *words = frame + wordOf(capture, FLASHRT_CAPTURE_AXES + 2 * axis);
      const int64_t size = words[0], index = std::min(at[axis], size - 1);
      if (size > 1 && at[axis] >= size)
        std::atomic_ref<int64_t>{frame[FLASHRT_FRAME_FAULT]}.store(1);
      offset += index * words[1];
      element = element * size + index;
      elements *= size;
    }
  }
};

template <typename T>
T read(void *context, int capture, const Index &at) {
  auto *frame = static_cast<int64_t *>(context);
  return reinterpret_cast<T *>(
      frame[wordOf(capture, FLASHRT_CAPTURE_DATA)])[Place(frame, capture, at).offset];
}

void addBias(void *context, int64_t b, int64_t h, int64_t i, int64_t first, int64_t count,
             float *scores) {
  for (int64_t n = 0; n < count; ++n)
    scores[n] += read<float>(context, TableFunctions::Bias, {b, h, i, first + n});
}

// NOLINTNEXTLINE(readability-non-const-parameter): the type is that of score_gradient.
void sumGradients(void *context, int64_t b, int64_t h, int64_t i, int64_t first, int64_t count,
                  const float *, float *gradients) {
  auto *frame = static_cast<int64_t *>(context);
  auto *sums = reinterpret_cast<float *>(frame[wordOf(TableFunctions::Bias, FLASHRT_CAPTURE_SUMS)]);
  const int64_t copy = b * frame[FLASHRT_FRAME_KV_HEADS] + h / frame[FLASHRT_FRAME_GROUP_SIZE];
  for (int64_t n = 0; n < count; ++n) {
    const Place place(frame, TableFunctions::Bias, {b, h, i, first + n});
    sums[copy * place.elements + place.element] += gradients[n];
  }
}

void readMask(void *context, int64_t b, int64_t h, int64_t i, int64_t first, int64_t count,
              uint8_t *flags) {
  for (int64_t n = 0; n < count; ++n)
    flags[n] = read<uint8_t>(context, TableFunctions::Mask, {b, h, i, first + n}) & 1;
}

/// Place, in PTX: it leaves `address` and `number`.
std::string placeInPtx(int capture, int elementSize) {
  const auto word = [&](int number) {
    return "[flashrt_frame+" + std::to_string(8 * wordOf(capture, number)) + "];\n";
  };
  std::string text = ".reg .b64 address, stride;\n.reg .b32 size, index, number;\n"
                     ".reg .pred stray;\nmov.b32 number, 0;\nld.param.b64 address, " +
                     word(FLASHRT_CAPTURE_DATA);
  for (int axis = FLASHRT_CAPTURE_AXES;
       const std::string at : {"%batch", "%head", "%query", "%key"}) {
    text += "ld.param.b32 size, " + word(axis++);
    text += "ld.param.b32 index, " + word(axis++);
    text += "mul.wide.s32 stride, index, " + std::to_string(elementSize) + ";\n";
    text += "setp.gt.s32 stray, size, 1;\nsetp.ge.and.s32 stray, " + at + ", size, stray;\n";
    text += "@stray mov.b32 %failed, 1;\nsub.s32 index, size, 1;\nmin.s32 index, index, " + at;
    text += ";\nmad.lo.s32 number, number, size, index;\n{\n.reg .b64 wide;\n"
            "cvt.s64.s32 wide, index;\nmad.lo.s64 address, wide, stride, address;\n}\n";
  }
  return text;
}

void take(TableFunctions &functions, int capture, flashrt_view &view, const Index &sizes) {
  functions.captures[capture].data = view.data;
  functions.sizes[capture] = sizes;
  std::ranges::copy(std::exchange(view, {}).strides, functions.strides[capture].begin());
}

} // namespace

void TableFunctions::takeBias(flashrt_attention_params &params,
                              flashrt_attention_gradients &gradients, const Index &tableSizes) {
  static const std::string place = placeInPtx(Bias, sizeof(float));
  static const std::string score = place + ".reg .f32 term;\nld.global.nc.f32 term, [address];\n"
                                           "add.f32 %score, %score, term;";
  static const std::string element = place + "mov.b32 %element, number;";
  take(*this, Bias, params.bias, tableSizes);
  params.functions = &code;
  code.score = addBias;
  code.score_gradient = sumGradients;
  code.ptx.score = code.ptx.score_gradient = score.c_str();
  code.ptx.capture_gradient = element.c_str();
  code.ptx.gradient_reads = code.orders_gradients = 1;
  captures[Bias].gradient = static_cast<float *>(gradients.grad_bias.data);
  captures[Bias].gradient_strides = gradientStrides.data();
  std::ranges::copy(std::exchange(gradients.grad_bias, {}).strides, gradientStrides.begin());
}

void TableFunctions::takeMask(flashrt_attention_params &params, const Index &tableSizes) {
  static const std::string visible = placeInPtx(Mask, 1) + "ld.global.nc.u8 %visible, [address];\n"
                                                           "and.b32 %visible, %visible, 1;";
  take(*this, Mask, params.mask, tableSizes);
  params.functions = &code;
  code.visible = readMask;
  code.ptx.visible = visible.c_str();
  code.visible_ignores_sequence = tableSizes[0] == 1;
  code.visible_ignores_head = tableSizes[1] == 1;
}

} // namespace conformance
