// The arrays of operands.def as constant data, for code that treats them all alike. It needs no
// library.
#ifndef FLASHRT_OPERANDS_H
#define FLASHRT_OPERANDS_H

#include "flashrt/capabilities.h"

#include <algorithm>
#include <cstdlib>
#include <span>

namespace flashrt::operand {

enum class Role {
  Input,    ///< Query, key and value.
  Scale,    ///< Multiplies the rows of 8-bit keys or values.
  Term,     ///< Enters the scores, the positions or a row's sum.
  Mask,     ///< Hides keys.
  Table,    ///< Says where packed or paged tokens lie.
  Seed,     ///< Of dropout. Its feature is needed only if the probability is not 0.
  Result,   ///< Written by the forward pass, and then required by the backward pass.
  Probe,    ///< Written by the forward pass, for debugging.
  Incoming, ///< The gradient of a result, read by the backward pass.
  Gradient  ///< That of an input or term, written by the backward pass.
};

/// In a view with an axis of tokens, the axis b follows their addressing too: it is absent where
/// they are packed, and counts pages where they are paged.
enum class Axis {
  Batch,       ///< b
  QueryHeads,  ///< h
  KeyHeads,    ///< g
  QueryTokens, ///< q: the queries where they lie, dense or packed.
  KeyTokens,   ///< k: the keys where they lie: dense, packed, or in the slots of a page.
  Queries,     ///< i: counted from the start of their sequence.
  Keys,        ///< j: likewise.
  KeyWidth,    ///< d
  ValueWidth,  ///< dv
  Starts,      ///< b+1
  Pages,       ///< pages: of one sequence.
  SeedWords    ///< 2
};

/// Up to four axes, from their names with spaces between.
class Axes {
public:
  consteval Axes(std::string_view names) {
    while (!names.empty()) {
      const size_t end = std::min(names.find(' '), names.size());
      list.at(count++) = parse(names.substr(0, end));
      names.remove_prefix(std::min(end + 1, names.size()));
    }
  }

  constexpr size_t size() const { return count; }
  constexpr const Axis *begin() const { return list.data(); }
  constexpr const Axis *end() const { return list.data() + count; }
  constexpr Axis operator[](size_t index) const { return list[index]; }
  constexpr bool contains(Axis axis) const { return std::find(begin(), end(), axis) != end(); }

private:
  static consteval Axis parse(std::string_view name) {
    constexpr std::string_view names[] = {"b", "h", "g",  "q",   "k",     "i",
                                          "j", "d", "dv", "b+1", "pages", "2"};
    for (size_t index = 0; index < std::size(names); ++index)
      if (names[index] == name)
        return static_cast<Axis>(index);
    std::abort(); // No constant, so that an unknown name does not compile.
  }

  std::array<Axis, 4> list{};
  size_t count = 0;
};

struct Types {
  Dtypes dtypes;
  bool likeQuery = false; ///< Whether a float of 16 bits or more must be of the query's type.

  constexpr Types operator|(Types other) const {
    return {dtypes.with(other.dtypes), likeQuery || other.likeQuery};
  }
};

struct Row {
  const char *field;
  std::string_view member;
  size_t offset; ///< Of its flashrt_view, in its struct.
  Role role;
  Axes axes;
  Types types;
  std::optional<Feature> feature;

  /// Whether its struct is flashrt_attention_gradients.
  constexpr bool isInGradients() const { return role == Role::Incoming || role == Role::Gradient; }

  constexpr bool belongsTo(bool backward) const {
    return backward ? role != Role::Probe : !isInGradients();
  }

  constexpr bool isWritten(bool backward) const {
    return backward ? role == Role::Gradient : role == Role::Result || role == Role::Probe;
  }

  constexpr bool isRequired(bool backward) const {
    return belongsTo(backward) && (!feature || (backward && role == Role::Result));
  }

  constexpr bool hasTokens() const {
    return axes.contains(Axis::QueryTokens) || axes.contains(Axis::KeyTokens);
  }

  /// Whether an axis of size 1 stands for any size. In a gradient it then holds the sum.
  constexpr bool mayBroadcast() const {
    return role == Role::Scale || role == Role::Term || role == Role::Mask ||
           (role == Role::Gradient && !hasTokens());
  }
};

/// The words of the table's last two columns.
namespace columns {
using enum Feature;
inline constexpr std::optional<Feature> None;
inline constexpr Types F32{{FLASHRT_F32}}, F16{{FLASHRT_F16}}, BF16{{FLASHRT_BF16}},
    Bool{{FLASHRT_BOOL}}, I32{{FLASHRT_I32}}, I64{{FLASHRT_I64}}, I8{{FLASHRT_I8}},
    F8E4M3FN{{FLASHRT_F8E4M3FN}}, LikeQuery{floatDtypes, true};

inline constexpr Row table[] = {
#define FLASHRT_ROW(Struct, field, member, role, axes, types, feature)                             \
  {#field, #member, offsetof(Struct, field), Role::role, Axes(axes), types, feature},
#define FLASHRT_VIEW(...) FLASHRT_ROW(flashrt_attention_params, __VA_ARGS__)
#define FLASHRT_GRADIENT(...) FLASHRT_ROW(flashrt_attention_gradients, __VA_ARGS__)
#include "flashrt/operands.def"
#undef FLASHRT_ROW
};
} // namespace columns

/// In the table's order.
inline constexpr std::span rows = columns::table;

/// The row of this field, or null.
constexpr const Row *find(std::string_view field) {
  for (const Row &row : rows)
    if (row.field == field)
      return &row;
  return nullptr;
}

/// The operand or result whose gradient a row of flashrt_attention_gradients is.
constexpr const Row &primalOf(const Row &gradient) {
  return *find(std::string_view(gradient.field).substr(std::string_view("grad_").size()));
}

/// Null if the row has none.
constexpr const Row *gradientOf(const Row &primal) {
  for (const Row &row : rows)
    if (row.isInGradients() && &primalOf(row) == &primal)
      return &row;
  return nullptr;
}

static_assert(std::ranges::all_of(rows,
                                  [](const Row &row) {
                                    return !row.isInGradients() ||
                                           std::ranges::equal(row.axes, primalOf(row).axes);
                                  }),
              "a gradient has the axes of what it is named after");

} // namespace flashrt::operand

#endif // FLASHRT_OPERANDS_H
