// What each family of instructions sees of the statement that it decodes. A family takes the
// modifiers that it understands and emits steps; a modifier left over makes the instruction
// unknown, so that none is ever ignored by accident.
#pragma once

#include "Message.h"
#include "instructions/Draft.h"

namespace flashsim {

/// A memory operand: a register, or a constant that holds a variable's address, plus an offset.
struct Address {
  Reg base; ///< 64 bits wide, unless the space is shared.
  int64_t offset;
  Space space;
};

class Decoder {
public:
  using Regs = std::vector<Reg>;

  /// The opcode up to its first dot.
  std::string_view opcode() const { return parts.front(); }

  bool take(std::string_view modifier);
  /// Returns the index of the choice that was present, or -1.
  int takeOneOf(std::initializer_list<std::string_view> choices);
  /// Takes the first remaining modifier that starts with `prefix`, and returns the rest of it.
  std::optional<std::string_view> takePrefixed(std::string_view prefix);
  /// Takes modifiers that make no difference to a simulated result, such as cache hints.
  void ignore(std::initializer_list<std::string_view> modifiers);
  int expectOneOf(std::initializer_list<std::string_view> choices);
  void expect(std::string_view modifier) { expectOneOf({modifier}); }
  Type takeType();
  /// The first remaining type, which is left in place.
  Type peekType() const;
  Space takeSpace();

  size_t operandCount() const { return statement->operands.size(); }
  const Operand &operand(size_t index) const;
  int64_t immediate(size_t index) const;

  Reg source(const Operand &operand, Type type);
  Reg source(size_t index, Type type = kB32) { return source(operand(index), type); }
  Reg result(const Operand &operand, Type type);
  Reg result(size_t index, Type type = kB32) { return result(operand(index), type); }
  /// A braced list, or one operand, of `count` elements.
  Regs sources(const Operand &operand, size_t count, Type type = kB32);
  Regs results(const Operand &operand, size_t count, Type type = kB32);
  /// The two halves of `a|b`; without a `b`, the second is a register that nothing reads.
  std::pair<Reg, Reg> resultPair(size_t index, Type first);
  Address address(size_t index, Space space);

  Reg constant(uint64_t value);
  Reg temporary(bool wide = false);
  /// Each thread's carry flag, as 0 or 1.
  Reg carry();
  bool isWide(Reg reg) const { return draft.registers[size_t(reg)].wide; }
  bool isPredicate(Reg reg) const { return draft.registers[size_t(reg)].predicate; }
  bool isConstant(Reg reg) const {
    return draft.registers[size_t(reg)].kind == VirtualRegister::Constant;
  }

  /// The reference holds until the next step is emitted.
  Step &emit(Handler handler, const Regs &results, const Regs &sources, uint16_t flags = 0);
  /// Emits a step whose result is a new temporary.
  Reg compute(Handler handler, const Regs &sources, bool wide = false);

  [[noreturn]] static void reject(Pieces reason) { throw PtxError(cat(reason)); }

protected:
  struct Symbol {
    Space space;
    Reg reg;         ///< The register, or a constant that holds the variable's address.
    uint32_t family; ///< How many numbered registers start at `reg`.
  };

  virtual ~Decoder() = default;
  virtual Symbol resolve(std::string_view name) = 0;

  void begin(const Statement &next);
  void rejectLeftoverModifiers() const;
  Reg addRegister(const VirtualRegister &info);

  Draft draft;
  const Statement *statement = nullptr;
  std::optional<Reg> guard;

private:
  std::vector<std::string_view> parts;
  std::unordered_map<uint64_t, Reg> constants;
  std::optional<Reg> carryFlag;
};

// Each returns false, having taken nothing, if the instruction is not of its family.
bool decodeInteger(Decoder &d);
bool decodeFloat(Decoder &d);
bool decodeCompare(Decoder &d);
bool decodeConvert(Decoder &d);
bool decodeMove(Decoder &d);
bool decodeLoadStore(Decoder &d);
bool decodeCollective(Decoder &d);
bool decodeBarrier(Decoder &d);
bool decodeMbarrier(Decoder &d);
bool decodeAsyncCopy(Decoder &d);
bool decodeTensorCopy(Decoder &d);
bool decodeMatrix(Decoder &d);
bool decodeWgmma(Decoder &d);

// Steps that several families share.
void emitMove(Decoder &d, Reg to, Reg from, bool wide);
Reg emitNot(Decoder &d, Reg predicate);
/// Extends the integer of `type` in `from` to the whole of `to`.
void emitExtend(Decoder &d, Reg to, Reg from, Type type);
/// One element of an f16, bf16 or packed register, as f32.
Reg emitWidenHalf(Decoder &d, Reg from, Type type, int element);
/// Rounds two f32 values to nearest and packs them.
void emitPackHalves(Decoder &d, Reg to, Reg low, Reg high, Type type);
/// Applies `.ftz`, `.sat` and `.relu` to an f32 value, where asked to.
Reg emitClamps(Decoder &d, Reg value, bool flush, bool saturate, bool relu);

} // namespace flashsim
