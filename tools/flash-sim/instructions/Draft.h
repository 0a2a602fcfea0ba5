// A kernel between decoding and execution, while its registers are still PTX's virtual ones.
#pragma once

#include "machine/Program.h"

namespace flashsim {

/// An index into Draft::registers.
enum class Reg : uint32_t {};

struct VirtualRegister {
  enum Kind : uint8_t { Declared, Temporary, Constant, SpecialRegister };
  Kind kind = Declared;
  bool wide = false;
  uint64_t value = 0; ///< Of a constant.
  Special special = {};
  int axis = 0;
  bool predicate = false;
};

struct Step : Instruction {
  std::vector<Reg> registers; ///< Results, then sources.
  Reg guardRegister = {};
};

struct Draft {
  std::vector<VirtualRegister> registers;
  std::vector<Step> steps;
};

/// Fills in the program's code, giving each register a slot.
void assignSlots(const Draft &draft, Program &program);

} // namespace flashsim
