// PTX as written. Names and texts point into the module's source, which must outlive them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace flashsim {

/// PTX that is malformed, or that the simulator does not know.
struct PtxError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Type {
  enum Kind : uint8_t { Bits, Unsigned, Signed, Float, BFloat, Predicate };
  Kind kind;
  uint8_t bits;      ///< Of one element.
  bool pair = false; ///< f16x2 and bf16x2.

  unsigned bytes() const { return bits / 8 * (pair ? 2 : 1); }
  bool isInteger() const { return kind <= Signed; }
  bool isFloat() const { return kind == Float || kind == BFloat; }
  bool isHalf() const { return isFloat() && bits == 16; }
  bool operator==(const Type &) const = default;
};

inline constexpr Type kB32{Type::Bits, 32}, kB64{Type::Bits, 64}, kF16{Type::Float, 16},
    kF32{Type::Float, 32}, kF64{Type::Float, 64}, kPredicate{Type::Predicate, 32};

/// `name` has no leading dot.
std::optional<Type> parseType(std::string_view name);

enum class Space : uint8_t { Generic, Global, Shared, Local, Param, Register };

struct Operand {
  enum Kind : uint8_t {
    Name,    ///< `name`, `!name` or `name+value`
    Integer, ///< `value`
    Single,  ///< `value` holds an f32's bits
    Double,  ///< `value` holds an f64's bits
    List,    ///< `{items}` or `(items)`
    Pair,    ///< `a|b`
    Address, ///< `[items]`
  };
  Kind kind = Name;
  bool negated = false;
  std::string_view name;
  int64_t value = 0;
  std::vector<Operand> items;
};

struct Variable {
  std::string_view name;
  Space space = Space::Register;
  Type type = kB32;
  uint64_t bytes = 0; ///< Zero for an array of open size.
  uint32_t alignment = 1;
  uint32_t family = 0; ///< N in `%r<N>`.
  std::vector<std::byte> initial;
};

struct Statement {
  enum Kind : uint8_t { Instruction, Label, Declaration, OpenScope, CloseScope };
  Kind kind = Instruction;
  std::string_view text;
  std::string_view name; ///< The label, or the opcode with its modifiers.
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  std::vector<Variable> variables;
};

struct Function {
  std::string_view name;
  bool isKernel = false;
  std::vector<Variable> results, parameters;
  uint32_t maxThreads = 0;        ///< .maxntid
  uint32_t requiredBlock[3] = {}; ///< .reqntid
  uint32_t minBlocks = 1;         ///< .minnctapersm
  uint32_t maxRegisters = 0;      ///< .maxnreg
  std::string_view body;          ///< With its braces. Parsed only if the function is used.
};

struct ModuleSyntax {
  std::vector<Function> functions;
  std::vector<Variable> variables;
};

ModuleSyntax parseModule(std::string_view source);
std::vector<Statement> parseBody(std::string_view body);

} // namespace flashsim
