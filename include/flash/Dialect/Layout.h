// The order of the axes of a query, key, value or result.
#ifndef FLASH_DIALECT_LAYOUT_H
#define FLASH_DIALECT_LAYOUT_H

#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>

namespace mlir::flash {

/// The dimension that holds each axis. Packed tokens have no batch axis, and their sequence axis
/// counts the tokens of all sequences.
struct Layout {
  static constexpr int kAbsent = -1;

  int batch = 0;
  int head = 1;
  int sequence = 2;
  int width = 3;

  static constexpr Layout bhsd() { return {0, 1, 2, 3}; }
  static constexpr Layout bshd() { return {0, 2, 1, 3}; }
  static constexpr Layout sbhd() { return {1, 2, 0, 3}; }
  static constexpr Layout thd() { return {kAbsent, 1, 0, 2}; }

  /// Reads a permutation of "bhsd" or of "thd".
  static std::optional<Layout> parse(llvm::StringRef letters);
  std::string str() const;

  bool isPacked() const { return batch == kAbsent; }
  int getRank() const { return isPacked() ? 3 : 4; }
  bool operator==(const Layout &) const = default;
};

struct Layouts {
  Layout query, key, value, result;

  static constexpr Layouts all(Layout layout) { return {layout, layout, layout, layout}; }
  bool operator==(const Layouts &) const = default;
};

inline llvm::hash_code hash_value(const Layout &layout) {
  return llvm::hash_combine(layout.batch, layout.head, layout.sequence, layout.width);
}

inline llvm::hash_code hash_value(const Layouts &layouts) {
  return llvm::hash_combine(layouts.query, layouts.key, layouts.value, layouts.result);
}

} // namespace mlir::flash

#endif // FLASH_DIALECT_LAYOUT_H
