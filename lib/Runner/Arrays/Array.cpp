#include "flash/Runner/Array.h"

#include "../Library/Memory.h"
#include "../Library/ShortFloats.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>
#include <numeric>

namespace mlir::flash {

namespace {

struct Float8 {
  uint8_t bits;

  explicit Float8(float value) {
    llvm::APFloat number(value);
    bool isInexact = false;
    number.convert(llvm::APFloat::Float8E4M3FN(), llvm::APFloat::rmNearestTiesToEven, &isInexact);
    bits = number.bitcastToAPInt().getZExtValue();
  }
  explicit operator float() const {
    return llvm::APFloat(llvm::APFloat::Float8E4M3FN(), llvm::APInt(8, bits)).convertToFloat();
  }
};

} // namespace

/// Calls `visit` with `data` as a pointer to elements of `type`.
template <typename Visit>
static auto withElements(ElementType type, void *data, Visit visit) {
  switch (type) {
  case ElementType::I8:
    return visit(static_cast<int8_t *>(data));
  case ElementType::I16:
    return visit(static_cast<int16_t *>(data));
  case ElementType::I32:
    return visit(static_cast<int32_t *>(data));
  case ElementType::I64:
    return visit(static_cast<int64_t *>(data));
  case ElementType::Bool:
  case ElementType::U8:
    return visit(static_cast<uint8_t *>(data));
  case ElementType::U16:
    return visit(static_cast<uint16_t *>(data));
  case ElementType::U32:
    return visit(static_cast<uint32_t *>(data));
  case ElementType::U64:
    return visit(static_cast<uint64_t *>(data));
  case ElementType::F16:
    return visit(static_cast<flashhost::Half *>(data));
  case ElementType::BF16:
    return visit(static_cast<flashhost::BFloat *>(data));
  case ElementType::F32:
    return visit(static_cast<float *>(data));
  case ElementType::F8E4M3FN:
    return visit(static_cast<Float8 *>(data));
  case ElementType::F64:
    break;
  }
  return visit(static_cast<double *>(data));
}

/// Converts a number, through float if either type is a short one.
template <typename To, typename From>
static To convert(From value) {
  if constexpr (std::is_class_v<To> || std::is_class_v<From>)
    return static_cast<To>(static_cast<float>(value));
  else
    return static_cast<To>(value);
}

size_t byteSize(ElementType type) {
  return withElements(type, nullptr, [](auto *elements) { return sizeof(*elements); });
}

llvm::StringRef nameOf(ElementType type) {
  static constexpr const char *kNames[] = {"i1",   "i8",   "i16", "i32",  "i64", "ui8", "ui16",
                                           "ui32", "ui64", "f16", "bf16", "f32", "f64", "f8E4M3FN"};
  return kNames[static_cast<int>(type)];
}

bool ArrayType::admits(llvm::ArrayRef<int64_t> sizes) const {
  return std::ranges::equal(shape, sizes, [](int64_t wanted, int64_t size) {
    return wanted == kDynamic || wanted == size;
  });
}

std::optional<uint64_t> ArrayType::bytes() const {
  // As in NumPy, a size of zero does not excuse the others, whose product strides still reach.
  int64_t total = byteSize(element);
  for (const int64_t size : shape)
    if (size < 0 || llvm::MulOverflow(total, std::max<int64_t>(size, 1), total))
      return std::nullopt;
  return llvm::is_contained(shape, 0) ? 0 : total;
}

std::string ArrayType::str() const {
  std::string text;
  for (const int64_t size : shape)
    text += (size == kDynamic ? "?" : std::to_string(size)) + "x";
  return text + nameOf(element).str();
}

llvm::Expected<Array> Array::allocate(const ArrayType &type) {
  const std::optional<uint64_t> bytes = type.bytes();
  void *memory = bytes ? flashhost::allocatePages(*bytes) : nullptr;
  if (!memory)
    return llvm::createStringError("cannot allocate an array of " + type.str());
  return Array(type, std::shared_ptr<void>(memory, std::free));
}

llvm::Expected<Array> Array::random(const ArrayType &type, std::mt19937_64 &generator) {
  llvm::Expected<Array> array = allocate(type);
  std::normal_distribution<float> normal;
  for (int64_t i = 0, count = array ? array->size() : 0; i < count; ++i)
    array->set(i, isFloat(type.element) ? normal(generator) : generator() % 4 != 0);
  return array;
}

int64_t Array::size() const {
  return std::accumulate(type.shape.begin(), type.shape.end(), int64_t{1}, std::multiplies());
}

double Array::get(int64_t index) const {
  return withElements(type.element, data(),
                      [&](auto *elements) { return convert<double>(elements[index]); });
}

int64_t Array::getInteger(int64_t index) const {
  return withElements(type.element, data(),
                      [&](auto *elements) { return convert<int64_t>(elements[index]); });
}

void Array::set(int64_t index, double value) {
  withElements(type.element, data(), [&]<typename Element>(Element *elements) {
    elements[index] = convert<Element>(value);
  });
}

static bool isUnsigned(ElementType type) {
  return type == ElementType::Bool || (type >= ElementType::U8 && type <= ElementType::U64);
}

static std::string formatElement(const Array &array, int64_t index) {
  if (array.getElementType() == ElementType::U64)
    return std::to_string(static_cast<uint64_t>(array.getInteger(index)));
  if (!isFloat(array.getElementType()))
    return std::to_string(array.getInteger(index));
  if (std::isnan(array.get(index)))
    return "nan";
  std::string text;
  llvm::raw_string_ostream(text) << llvm::format("%g", array.get(index));
  return text;
}

llvm::Expected<Array> Array::convertTo(ElementType target) const {
  if (target == type.element)
    return *this;
  if (isFloat(target) != isFloat(type.element))
    return llvm::createStringError("cannot convert " + nameOf(type.element) + " to " +
                                   nameOf(target));
  llvm::Expected<Array> result = allocate({target, type.shape});
  for (int64_t i = 0, count = result ? size() : 0; i < count; ++i) {
    if (isFloat(target)) {
      result->set(i, get(i));
      continue;
    }
    const int64_t value = getInteger(i);
    withElements(target, result->data(), [&]<typename Element>(Element *elements) {
      elements[i] = convert<Element>(value);
    });
    if (result->getInteger(i) != value || (target == ElementType::Bool && value > 1) ||
        (value < 0 && isUnsigned(target) != isUnsigned(type.element)))
      return llvm::createStringError("the value " + formatElement(*this, i) + " at " +
                                     describeIndex(i) + " does not fit " + nameOf(target));
  }
  return result;
}

Array Array::asSignless(const ArrayType &wanted) const {
  const bool applies = wanted.signless && isUnsigned(type.element) &&
                       type.element != ElementType::Bool && wanted.element != ElementType::Bool &&
                       byteSize(wanted.element) == byteSize(type.element);
  return applies ? Array({wanted.element, type.shape}, elements) : *this;
}

std::string Array::describeIndex(int64_t index) const {
  std::string text;
  for (const int64_t extent : llvm::reverse(type.shape)) {
    text.insert(0, std::to_string(index % extent) + (text.empty() ? "" : ", "));
    index /= extent;
  }
  return "[" + text + "]";
}

static void printFrom(llvm::raw_ostream &stream, const Array &array, size_t axis, int64_t &next) {
  const size_t rank = array.getShape().size();
  if (axis == rank) {
    stream << formatElement(array, next++);
    return;
  }
  stream << '[';
  for (int64_t i = 0; i < array.getShape()[axis]; ++i) {
    if (i > 0)
      (stream << (axis + 1 == rank ? ", " : ",\n")).indent(axis + 1 == rank ? 0 : axis + 1);
    printFrom(stream, array, axis + 1, next);
  }
  stream << ']';
}

void Array::print(llvm::raw_ostream &stream) const {
  stream << type.str() << '\n';
  int64_t next = 0;
  if (size() == 0)
    stream << "[]";
  else
    printFrom(stream, *this, 0, next);
  stream << '\n';
}

Difference compare(const Array &actual, const Array &expected) {
  const bool exact = !isFloat(actual.getElementType()) && !isFloat(expected.getElementType());
  Difference worst;
  double scale = 0;
  for (int64_t i = 0, count = actual.size(); i < count; ++i) {
    const double got = actual.get(i);
    const double wanted = expected.get(i);
    double gap = std::abs(got - wanted);
    if (exact)
      // The bits tell large integers apart, and the values -1 from the largest unsigned one.
      gap = actual.getInteger(i) == expected.getInteger(i) && got == wanted ? 0 : INFINITY;
    else if (std::isnan(gap))
      gap = got == wanted || (std::isnan(got) && std::isnan(wanted)) ? 0 : INFINITY;
    if (gap > worst.absolute)
      worst = {.index = i, .absolute = gap};
    if (std::isfinite(wanted))
      scale = std::max(scale, std::abs(wanted));
  }
  // When zeros are expected, the difference is absolute.
  worst.relative = worst.absolute / (scale > 0 ? scale : 1);
  return worst;
}

} // namespace mlir::flash
