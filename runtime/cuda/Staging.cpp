#include "cuda/Staging.h"

#include "common/Functions.h"

#include <algorithm>
#include <cstring>

namespace flashrt::cuda {
namespace {

CUdeviceptr deviceAddress(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

/// The operand with its broadcast axes cut to one element.
Operand distinctPart(Operand operand, const flashrt_view &view) {
  for (int axis = 0; axis < 4; ++axis)
    operand.sizes[axis] = view.strides[axis] == 0 ? 1 : operand.sizes[axis];
  return operand;
}

/// A view travels as it lies if it has no gaps. One that has gaps is gathered into rows first, and
/// so are Q, K, V and the output if they are transposed, which lets the tensor cores take them.
bool travelsAsItLies(const Problem &problem, const Operand &operand) {
  const flashrt_view &view = problem.*operand.view;
  int64_t bytes = elementSize(view.dtype);
  for (int64_t size : distinctPart(operand, view).sizes)
    bytes *= size;
  return byteSpan(problem, operand).size() <= bytes &&
         (!operand.row->types.likeQuery || view.strides[3] == 1);
}

void makeRowMajor(flashrt_view &view, const Operand &operand) {
  int64_t stride = 1;
  for (int axis = 3; axis >= 0; --axis) {
    if (view.strides[axis] == 0)
      continue;
    view.strides[axis] = stride;
    stride *= operand.sizes[axis];
  }
}

flashrt_view placedAt(flashrt_view view, void *data) {
  view.data = data;
  return view;
}

void copyElements(const flashrt_view &to, const flashrt_view &from, const Operand &operand) {
  const auto [n0, n1, n2, n3] = distinctPart(operand, from).sizes;
  const int64_t bytes = elementSize(to.dtype);
  const int64_t run = to.strides[3] == 1 && from.strides[3] == 1 ? n3 : 1;
  for (int64_t i0 = 0; i0 < n0; ++i0)
    for (int64_t i1 = 0; i1 < n1; ++i1)
      for (int64_t i2 = 0; i2 < n2; ++i2)
        for (int64_t i3 = 0; i3 < n3; i3 += run)
          std::memcpy(static_cast<char *>(to.data) + bytes * offsetOf(to, i0, i1, i2, i3),
                      static_cast<char *>(from.data) + bytes * offsetOf(from, i0, i1, i2, i3),
                      bytes * run);
}

} // namespace

Staging::~Staging() {
  for (CUdeviceptr allocation : allocations)
    driver().cuMemFree(allocation);
}

Status Staging::allocate(uint64_t bytes, void *&memory) {
  allocations.reserve(allocations.size() + 1);
  CUdeviceptr allocation = 0;
  FLASHRT_TRY_DRIVER(cuMemAlloc, &allocation, bytes);
  allocations.push_back(allocation);
  memory = reinterpret_cast<void *>(allocation);
  return {};
}

Status Staging::upload(const Operand &operand) {
  const flashrt_view &source = host.*operand.view;
  flashrt_view &copy = device.*operand.view;
  const bool direct = travelsAsItLies(host, operand);
  if (!direct)
    makeRowMajor(copy, operand);
  const Range span = byteSpan(device, operand);
  void *memory = nullptr;
  FLASHRT_TRY(allocate(span.size(), memory));
  copy.data = static_cast<char *>(memory) - span.begin;

  // Packed results may hold tokens that belong to no sequence, which must come back unchanged.
  if (operand.isWritten() && !host.packedQueries() && !(host.backward && host.packedKeys()))
    return {};
  std::vector<char> gathered(direct ? 0 : span.size());
  if (!direct)
    copyElements(placedAt(copy, gathered.data()), source, operand);
  FLASHRT_TRY_DRIVER(cuMemcpyHtoD, deviceAddress(memory),
                     direct ? static_cast<char *>(source.data) + span.begin : gathered.data(),
                     span.size());
  return {};
}

/// The functions may have been compiled for its strides, so it travels as it lies, gaps and all.
/// Its gradient starts from zeros, in rows.
Status Staging::upload(flashrt_capture &capture) {
  const int64_t elements = countElements(capture);
  if (elements == 0)
    return {};
  Range span{0, capture.element_size};
  std::vector<int64_t> &strides = gradientStrides.emplace_back(capture.rank);
  for (int64_t axis = capture.rank - 1, stride = 1; axis >= 0; stride *= capture.sizes[axis--]) {
    const int64_t reach = (capture.sizes[axis] - 1) * capture.strides[axis] * capture.element_size;
    (reach < 0 ? span.begin : span.end) += reach;
    strides[axis] = stride;
  }
  void *memory = nullptr;
  FLASHRT_TRY(allocate(span.size(), memory));
  FLASHRT_TRY_DRIVER(cuMemcpyHtoD, deviceAddress(memory),
                     static_cast<const char *>(capture.data) + span.begin, span.size());
  capture.data = static_cast<char *>(memory) - span.begin;
  if (!isDifferentiated(host, capture))
    return {};
  FLASHRT_TRY(allocate(elements * sizeof(float), memory));
  FLASHRT_TRY_DRIVER(cuMemsetD32Async, deviceAddress(memory), 0, elements, nullptr);
  capture.gradient = static_cast<float *>(memory);
  capture.gradient_strides = strides.data();
  return {};
}

Status Staging::downloadCaptureGradients() {
  for (size_t number = 0; const flashrt_capture &capture : capturesOf(host)) {
    const float *onCard = captures[number++].gradient;
    std::vector<float> sums(isDifferentiated(host, capture) ? countElements(capture) : 0);
    if (sums.empty())
      continue;
    FLASHRT_TRY_DRIVER(cuMemcpyDtoH, sums.data(), deviceAddress(onCard),
                       sums.size() * sizeof(float));
    addToGradient(capture, sums.data());
  }
  return {};
}

Status Staging::upload() {
  if (host.stream)
    FLASHRT_TRY_DRIVER(cuStreamSynchronize, static_cast<CUstream>(host.stream));
  device.stream = device.workspace = nullptr;
  device.workspace_size = 0;
  const bool sharesKeys = host.valuesInKeys();
  for (const Operand &operand : operandsOf(host))
    if (!byteSpan(host, operand).empty() && !(sharesKeys && operand.view == &Problem::value))
      FLASHRT_TRY(upload(operand));
  if (sharesKeys)
    device.value = device.key;
  if (!host.hasFunctions())
    return {};
  captures.assign(capturesOf(host).begin(), capturesOf(host).end());
  for (flashrt_capture &capture : captures)
    FLASHRT_TRY(upload(capture));
  functions = *host.functions;
  functions.captures = captures.data();
  device.functions = &functions;
  return {};
}

Status Staging::addWorkspace(uint64_t bytes) {
  device.workspace_size = bytes;
  return bytes > 0 ? allocate(bytes, device.workspace) : Status{};
}

Status Staging::download() {
  for (const Operand &operand : operandsOf(host)) {
    const Range span = byteSpan(device, operand);
    if (!operand.isWritten() || span.empty())
      continue;
    const flashrt_view &target = host.*operand.view;
    const flashrt_view &copy = device.*operand.view;
    const bool direct = travelsAsItLies(host, operand);
    std::vector<char> gathered(direct ? 0 : span.size());
    FLASHRT_TRY_DRIVER(cuMemcpyDtoH,
                       direct ? static_cast<char *>(target.data) + span.begin : gathered.data(),
                       deviceAddress(copy.data) + span.begin, span.size());
    if (!direct)
      copyElements(target, placedAt(copy, gathered.data()), operand);
  }
  return downloadCaptureGradients();
}

} // namespace flashrt::cuda
