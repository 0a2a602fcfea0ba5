#include "common/Functions.h"

#include "flashrt/thresholds.h"

#include <bit>
#include <cstdlib>

namespace flashrt {
namespace {

Status checkCapture(const flashrt_capture &capture, int64_t number) {
  const auto bad = [&](const auto &...why) { return invalid("capture ", number, " has ", why...); };
  if (!std::has_single_bit(uint32_t(capture.element_size)) || uint32_t(capture.element_size) > 8)
    return bad("elements of ", capture.element_size, " bytes, and not of 1, 2, 4 or 8");
  if (capture.rank < 0)
    return bad("a rank of ", capture.rank);
  if (capture.rank > 0 &&
      (!capture.sizes || !capture.strides || (capture.gradient && !capture.gradient_strides)))
    return bad("axes, but null for their sizes or strides");
  double elements = 1, reach = 0;
  for (int axis = 0; axis < capture.rank; ++axis) {
    if (capture.sizes[axis] < 0)
      return bad("a size of ", capture.sizes[axis]);
    const double last = double(std::max<int64_t>(capture.sizes[axis] - 1, 0));
    elements *= last + 1;
    reach += last * std::abs(double(capture.strides[axis])) * capture.element_size;
  }
  if (elements > double(farAway) || reach > double(farAway))
    return bad("more than 2^60 elements, or spans more than 2^60 bytes");
  return {};
}

/// The functions must come in the form that the device takes.
Status checkCode(const Problem &problem) {
  const flashrt_functions &functions = *problem.functions;
  const flashrt_ptx &ptx = functions.ptx;
  const bool onCard = problem.device == FLASHRT_DEVICE_CUDA;
  const auto need = [&](const char *name, bool hasMachineCode, const char *text) -> Status {
    if (onCard ? text != nullptr : hasMachineCode)
      return {};
    return invalid("this call needs functions->", onCard ? "ptx." : "", name, ", which is null");
  };
  if (problem.hasMaskFunction())
    FLASHRT_TRY(need("visible", functions.visible, ptx.visible));
  if (!problem.hasScoreFunction())
    return {};
  FLASHRT_TRY(need("score", functions.score, ptx.score));
  if (problem.backward)
    FLASHRT_TRY(need("score_gradient", functions.score_gradient, ptx.score_gradient));
  if (ptx.gradient_reads < 0 || ptx.gradient_reads > INT32_MAX)
    return invalid("functions->ptx.gradient_reads is ", ptx.gradient_reads);
  return ptx.gradient_reads > 0 ? need("capture_gradient", true, ptx.capture_gradient) : Status{};
}

int64_t countCopies(const Problem &problem, size_t number) {
  const auto has = [&](uint64_t bits) { return number < 64 && (bits >> number & 1) != 0; };
  return (has(problem.functions->captures_by_sequence) ? 1 : problem.batch) *
         (has(problem.functions->captures_by_head) ? 1 : problem.kv_heads);
}

} // namespace

Status checkFunctions(const Problem &problem) {
  const flashrt_functions *functions = problem.functions;
  if (!functions)
    return {};
  if (functions->struct_size != sizeof *functions)
    return invalid("functions->struct_size is ", functions->struct_size, " but this library's is ",
                   sizeof *functions);
  if (functions->reserved != 0)
    return invalid("functions->reserved must be 0, but is ", functions->reserved);
  if (functions->capture_count < 0 || (functions->capture_count > 0 && !functions->captures))
    return invalid("functions->captures does not hold ", functions->capture_count, " captures");
  for (int64_t number = 0; number < functions->capture_count; ++number)
    FLASHRT_TRY(checkCapture(functions->captures[number], number));
  const bool swallows =
      problem.empty_rows == FLASHRT_EMPTY_ROWS_PENALTY && problem.hidden_score <= swallowingTerm;
  if (problem.hasScoreFunction() && problem.weighsHiddenKeys() &&
      problem.empty_rows != FLASHRT_EMPTY_ROWS_FILL && !swallows)
    return invalid("a score function needs empty_rows to be zero, nan, fill or a penalty of -1e30 "
                   "or less");
  return checkCode(problem);
}

Status checkCaptureBuffers(const Problem &problem) {
  for (int64_t number = 0; const flashrt_capture &capture : capturesOf(problem)) {
    const auto address = reinterpret_cast<uintptr_t>(capture.data);
    if (countElements(capture) > 0 && (address == 0 || address % capture.element_size != 0))
      return invalid("the data of capture ", number, " is null, or not aligned to an element");
    ++number;
  }
  return {};
}

std::span<const flashrt_capture> capturesOf(const Problem &problem) {
  if (!problem.hasFunctions())
    return {};
  return {problem.functions->captures, size_t(problem.functions->capture_count)};
}

int64_t countElements(const flashrt_capture &capture) {
  int64_t count = 1;
  for (int64_t size : std::span(capture.sizes, capture.rank))
    count *= size;
  return count;
}

void addToGradient(const flashrt_capture &capture, const float *sums) {
  for (int64_t element = 0, count = countElements(capture); element < count; ++element) {
    int64_t offset = 0, rest = element;
    for (int axis = capture.rank - 1; axis >= 0; rest /= capture.sizes[axis--])
      offset += rest % capture.sizes[axis] * capture.gradient_strides[axis];
    capture.gradient[offset] += sums[element];
  }
}

std::vector<int64_t> makeFrame(const Problem &problem, const void *spare,
                               std::span<std::vector<float>> sums) {
  std::vector<int64_t> words(FLASHRT_FRAME_CAPTURES);
  words[FLASHRT_FRAME_GROUP_SIZE] = problem.groupSize();
  words[FLASHRT_FRAME_KV_HEADS] = problem.kv_heads;
  for (size_t number = 0; const flashrt_capture &capture : capturesOf(problem)) {
    static_assert(FLASHRT_CAPTURE_DATA == 0 && FLASHRT_CAPTURE_SUMS == 1);
    words.push_back(reinterpret_cast<intptr_t>(countElements(capture) > 0 ? capture.data : spare));
    words.push_back(sums.empty() ? 0 : reinterpret_cast<intptr_t>(sums[number++].data()));
    for (int axis = 0; axis < capture.rank; ++axis)
      words.insert(words.end(), {capture.sizes[axis], capture.strides[axis]});
  }
  return words;
}

/// A function that strays adds to element 0, so even the sums of an empty capture have one.
HostFrame::HostFrame(const Problem &problem) : problem(problem), bound(*problem.functions) {
  for (const flashrt_capture &capture : capturesOf(problem)) {
    const int64_t elements = countElements(capture), copies = countCopies(problem, sums.size());
    if (!isDifferentiated(problem, capture))
      sums.emplace_back(1);
    else if (double(elements) * double(copies) < double(farAway))
      sums.emplace_back(elements * copies + 1);
    else
      throw std::bad_alloc();
  }
  static constexpr int64_t spare = 0;
  words = makeFrame(problem, &spare, sums);
  if (bound.context)
    bound.visible_identity = 0;
  else
    bound.context = words.data();
}

Status HostFrame::finish() {
  if (words[FLASHRT_FRAME_FAULT] != 0)
    return invalid(functionFault);
  for (size_t number = 0; const flashrt_capture &capture : capturesOf(problem)) {
    std::vector<float> &copies = sums[number++];
    const size_t elements = countElements(capture);
    if (copies.size() == 1)
      continue;
    for (size_t first = elements; first + 1 < copies.size(); first += elements)
      for (size_t element = 0; element < elements; ++element)
        copies[element] += copies[first + element];
    addToGradient(capture, copies.data());
  }
  return {};
}

} // namespace flashrt
