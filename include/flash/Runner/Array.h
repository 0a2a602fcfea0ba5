// The values that go into and come out of a compiled graph. Nothing here needs MLIR.
#ifndef FLASH_RUNNER_ARRAY_H
#define FLASH_RUNNER_ARRAY_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Error.h"

#include <limits>
#include <memory>
#include <random>
#include <string>

namespace mlir::flash {

enum class ElementType {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F16,
  BF16,
  F32,
  F64,
  F8E4M3FN
};

inline bool isFloat(ElementType type) { return type >= ElementType::F16; }
/// NumPy lacks these, so files hold them as float32.
inline bool isSavedAsF32(ElementType type) {
  return type == ElementType::BF16 || type == ElementType::F8E4M3FN;
}
size_t byteSize(ElementType type);
llvm::StringRef nameOf(ElementType type);

struct ArrayType {
  /// A size that the graph leaves open.
  static constexpr int64_t kDynamic = std::numeric_limits<int64_t>::min();

  ElementType element = ElementType::F32;
  llvm::SmallVector<int64_t, 4> shape;
  /// Whether the graph leaves it to its ops to read these integers as signed or unsigned.
  bool signless = false;
  /// Whether this is an argument that the graph may write to: a memref, and not a tensor.
  bool inPlace = false;

  /// Whether an array of shape `sizes` fits this one.
  bool admits(llvm::ArrayRef<int64_t> sizes) const;

  /// How many bytes an array of this type takes; nothing if a size is negative or that overflows.
  std::optional<uint64_t> bytes() const;

  /// As MLIR writes it: 2x?xf32.
  std::string str() const;
};

/// A row-major array. Copies share the elements.
class Array {
public:
  Array(ArrayType type, std::shared_ptr<void> elements)
      : type(std::move(type)), elements(std::move(elements)) {}

  /// An array whose elements are not yet set.
  static llvm::Expected<Array> allocate(const ArrayType &type);

  /// Floats are standard normal. Integers and booleans are 1 three times in four and otherwise 0,
  /// which is valid as a mask, a token or a length.
  static llvm::Expected<Array> random(const ArrayType &type, std::mt19937_64 &generator);

  const ArrayType &getType() const { return type; }
  llvm::ArrayRef<int64_t> getShape() const { return type.shape; }
  ElementType getElementType() const { return type.element; }
  int64_t size() const;
  void *data() const { return elements.get(); }

  double get(int64_t index) const;
  /// An integer element, exactly. A u64 comes back as its bits.
  int64_t getInteger(int64_t index) const;
  void set(int64_t index, double value);

  /// Converts between float types, or between integer and boolean ones. Fails if an integer does
  /// not fit.
  llvm::Expected<Array> convertTo(ElementType target) const;

  /// The same bits as elements of `wanted`, if those are signless and these are unsigned and as
  /// wide. Otherwise this array.
  Array asSignless(const ArrayType &wanted) const;

  /// The coordinates of an element: [1, 0, 7].
  std::string describeIndex(int64_t index) const;

  /// Prints the type, then the elements as nested lists with one row to a line.
  void print(llvm::raw_ostream &stream) const;

private:
  ArrayType type;
  std::shared_ptr<void> elements;
};

/// How far an array is from what was expected.
struct Difference {
  /// The largest difference of two elements, over the largest finite expected magnitude. Infinite
  /// for unequal integers, and for a NaN or an infinity that only one side has.
  double relative = 0;
  /// Where that is.
  int64_t index = 0;
  /// The same difference, undivided.
  double absolute = 0;
};

/// Compares arrays of one shape. A NaN matches only a NaN, and an infinity only itself.
Difference compare(const Array &actual, const Array &expected);

} // namespace mlir::flash

#endif // FLASH_RUNNER_ARRAY_H
