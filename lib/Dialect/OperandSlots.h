// Joins three lists: the table of operands, the members of the plain structs, and each op's
// operands in AttentionOps.td. If they disagree, this does not compile.
#ifndef FLASH_LIB_DIALECT_OPERANDSLOTS_H
#define FLASH_LIB_DIALECT_OPERANDSLOTS_H

#include "flash/Dialect/AttentionInterface.h"
#include "flashrt/operands.h"

namespace mlir::flash {

/// A member of one of the two structs of operands.
struct OperandSlot {
  std::string_view member;
  const OperandRow *row; ///< Null for an index.
  Value AttentionOperands::*inOperands = nullptr;
  Value GradientOperands::*inGradients = nullptr;
  SmallVector<Value, 0> AttentionOperands::*listInOperands = nullptr;
  SmallVector<Value, 0> GradientOperands::*listInGradients = nullptr;

  /// Whether the forward ops, or else the gradient op, can have such an operand.
  constexpr bool belongsTo(bool backward) const {
    return inGradients ? backward : !(backward && row && row->isWritten(/*backward=*/false));
  }

  template <typename Operands, typename Gradients>
  auto &in(Operands &operands, Gradients &gradients) const {
    return inOperands ? operands.*inOperands : gradients.*inGradients;
  }

  bool isList() const { return listInOperands || listInGradients; }

  template <typename Operands, typename Gradients>
  auto &listIn(Operands &operands, Gradients &gradients) const {
    return listInOperands ? operands.*listInOperands : gradients.*listInGradients;
  }
};

inline constexpr OperandSlot kOperandSlots[] = {
#define FLASHRT_VIEW(field, member, ...)                                                           \
  {#member, flashrt::operand::find(#field), &AttentionOperands::member},
#define FLASHRT_INDEX(field, member) {#member, nullptr, &AttentionOperands::member},
#include "flashrt/operands.def"
    {"output", flashrt::operand::find("output"), nullptr, &GradientOperands::output},
    {"lse", flashrt::operand::find("lse"), nullptr, &GradientOperands::lse},
#define FLASHRT_GRADIENT(field, member, ...)                                                       \
  {#member, flashrt::operand::find(#field), nullptr, &GradientOperands::member},
#include "flashrt/operands.def"
};

/// The operands that are lists. The runtime never sees them, so they have no row.
inline constexpr OperandSlot kListSlots[] = {
    {.member = "captures", .row = nullptr, .listInOperands = &AttentionOperands::captures},
    {.member = "captureSums", .row = nullptr, .listInGradients = &GradientOperands::captureSums}};

constexpr bool isSameName(std::string_view snake, std::string_view camel) {
  const auto consume = [&](int letter) {
    if (!snake.starts_with(static_cast<char>(letter)))
      return false;
    snake.remove_prefix(1);
    return true;
  };
  for (const char letter : camel) {
    const bool isCapital = letter >= 'A' && letter <= 'Z';
    if (isCapital ? !consume('_') || !consume(letter - 'A' + 'a') : !consume(letter))
      return false;
  }
  return snake.empty();
}

// These have no definition. A call of one is no constant, and so its name appears in an error.
void theTableLacksThisOperand();
void theTableGivesThisOperandOtherTypes();
void theTableGivesThisOperandAnotherRank();

/// The slot of an operand as AttentionOps.td declares it. An index has no types and no ranks.
consteval const OperandSlot *findSlot(std::string_view name, flashrt::Dtypes dtypes = {},
                                      std::initializer_list<size_t> ranks = {}) {
  const OperandSlot *slot = std::ranges::find_if(
      kOperandSlots, [&](const OperandSlot &slot) { return isSameName(name, slot.member); });
  if (slot == std::end(kOperandSlots))
    theTableLacksThisOperand();
  const flashrt::Dtypes listed = slot->row ? slot->row->types.dtypes : flashrt::Dtypes();
  if (!listed.without(dtypes).empty() || !dtypes.without(listed).empty())
    theTableGivesThisOperandOtherTypes();
  if (!slot->row)
    return slot;
  // Packed tokens have no batch axis.
  const size_t rank = slot->row->axes.size();
  if (std::max(ranks) != rank || std::min(ranks) != rank - slot->row->hasTokens())
    theTableGivesThisOperandAnotherRank();
  return slot;
}

consteval const OperandSlot *findList(std::string_view name) {
  for (const OperandSlot &slot : kListSlots)
    if (isSameName(name, slot.member))
      return &slot;
  theTableLacksThisOperand();
  return nullptr;
}

/// Whether an op has every array of its pass, except tables, in which the ops differ.
consteval bool isComplete(std::span<const OperandSlot *const> own) {
  const bool backward = std::ranges::any_of(
      own, [](const OperandSlot *slot) { return slot->inGradients != nullptr; });
  return std::ranges::all_of(kOperandSlots, [&](const OperandSlot &slot) {
    return !slot.row || slot.row->role == flashrt::operand::Role::Table ||
           !slot.belongsTo(backward) || std::ranges::find(own, &slot) != own.end();
  });
}

} // namespace mlir::flash

#endif // FLASH_LIB_DIALECT_OPERANDSLOTS_H
