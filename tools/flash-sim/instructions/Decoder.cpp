#include "instructions/Decoder.h"

#include <algorithm>
#include <bit>
#include <span>

namespace flashsim {

void Decoder::begin(const Statement &next) {
  statement = &next;
  guard.reset();
  parts.clear();
  for (std::string_view rest = next.name; !rest.empty() || parts.empty();) {
    parts.push_back(rest.substr(0, rest.find('.')));
    rest.remove_prefix(std::min(rest.size(), parts.back().size() + 1));
  }
  if (next.guard)
    guard = resolve(next.guard->name).reg;
}

void Decoder::rejectLeftoverModifiers() const {
  if (parts.size() > 1)
    reject({"the modifier .", parts[1], " is not simulated here"});
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::find(parts.begin() + 1, parts.end(), modifier);
  if (found == parts.end())
    return false;
  parts.erase(found);
  return true;
}

int Decoder::takeOneOf(std::initializer_list<std::string_view> choices) {
  for (const std::string_view &choice : choices)
    if (take(choice))
      return &choice - choices.begin();
  return -1;
}

std::optional<std::string_view> Decoder::takePrefixed(std::string_view prefix) {
  for (size_t i = 1; i < parts.size(); ++i)
    if (const std::string_view part = parts[i]; part.starts_with(prefix) && take(part))
      return part.substr(prefix.size());
  return std::nullopt;
}

void Decoder::ignore(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers)
    take(modifier);
}

int Decoder::expectOneOf(std::initializer_list<std::string_view> choices) {
  const int index = takeOneOf(choices);
  if (index < 0) {
    std::string names;
    for (const std::string_view choice : choices)
      names += cat({names.empty() ? "." : " or .", choice});
    reject({"it is simulated only with ", names});
  }
  return index;
}

Type Decoder::peekType() const {
  for (size_t i = 1; i < parts.size(); ++i)
    if (const std::optional<Type> type = parseType(parts[i]))
      return *type;
  reject({"its type is missing or not simulated"});
}

Type Decoder::takeType() {
  const Type type = peekType();
  parts.erase(std::find_if(parts.begin() + 1, parts.end(), parseType));
  return type;
}

Space Decoder::takeSpace() {
  if (take("global") || take("const"))
    return Space::Global;
  // Every cluster has one block, so the cluster's shared memory is the block's.
  if (take("shared") || take("shared::cta") || take("shared::cluster"))
    return Space::Shared;
  if (take("local"))
    return Space::Local;
  return takePrefixed("param") ? Space::Param : Space::Generic;
}

const Operand &Decoder::operand(size_t index) const {
  if (index >= operandCount())
    reject({"it has too few operands"});
  return statement->operands[index];
}

int64_t Decoder::immediate(size_t index) const {
  if (operand(index).kind != Operand::Integer)
    reject({"operand ", index + 1, " must be an integer constant"});
  return operand(index).value;
}

Reg Decoder::source(const Operand &operand, Type type) {
  switch (operand.kind) {
  case Operand::Integer:
    return constant(type == kPredicate ? -uint64_t(operand.value != 0) : operand.value);
  case Operand::Single:
    if (type == kF64)
      return constant(
          std::bit_cast<uint64_t>(double(std::bit_cast<float, uint32_t>(operand.value))));
    return constant(operand.value);
  case Operand::Double:
    if (type == kF32)
      return constant(std::bit_cast<uint32_t>(float(std::bit_cast<double>(operand.value))));
    return constant(operand.value);
  case Operand::Name:
    break;
  default:
    if (operand.kind != Operand::List || operand.items.size() != 1)
      reject({"an operand has the wrong form"});
    return source(operand.items[0], type);
  }
  const Reg reg = resolve(operand.name).reg;
  if (type.bits == 64 && !isWide(reg))
    reject({operand.name, " is not a 64-bit register"});
  if (operand.value != 0) {
    const VirtualRegister info = draft.registers[size_t(reg)];
    if (info.kind != VirtualRegister::Constant || constant(info.value) != reg)
      reject({"cannot add an offset to ", operand.name});
    return constant(info.value + operand.value);
  }
  return operand.negated ? emitNot(*this, reg) : reg;
}

Reg Decoder::result(const Operand &operand, Type type) {
  if (operand.name == "_")
    return temporary(type.bits == 64);
  const Reg reg = source(operand, type);
  if (draft.registers[size_t(reg)].kind != VirtualRegister::Declared)
    reject({"its result must go to a register"});
  return reg;
}

static std::span<const Operand> elements(const Operand &operand, size_t count) {
  const bool isList = operand.kind == Operand::List;
  if ((isList ? operand.items.size() : 1) != count)
    Decoder::reject({"an operand must have ", count, " elements"});
  return {isList ? operand.items.data() : &operand, count};
}

Decoder::Regs Decoder::sources(const Operand &operand, size_t count, Type type) {
  Regs regs;
  for (const Operand &element : elements(operand, count))
    regs.push_back(source(element, type));
  return regs;
}

Decoder::Regs Decoder::results(const Operand &operand, size_t count, Type type) {
  Regs regs;
  for (const Operand &element : elements(operand, count))
    regs.push_back(result(element, type));
  return regs;
}

std::pair<Reg, Reg> Decoder::resultPair(size_t index, Type first) {
  const Operand &pair = operand(index);
  if (pair.kind != Operand::Pair)
    return {result(pair, first), temporary()};
  return {result(pair.items[0], first), result(pair.items[1], kPredicate)};
}

Address Decoder::address(size_t index, Space space) {
  const Operand &brackets = operand(index);
  if (brackets.kind != Operand::Address || brackets.items.empty())
    reject({"operand ", index + 1, " must be an address"});
  const Operand &at = brackets.items[0];
  if (at.kind != Operand::Name)
    return {constant(0), at.value, space};
  const Symbol symbol = resolve(at.name);
  // A variable knows its own space: the parameters of calls, for one, live in local memory.
  if (symbol.space != Space::Register)
    return {symbol.reg, at.value, symbol.space};
  if (space == Space::Shared || isWide(symbol.reg))
    return {symbol.reg, at.value, space};
  const Reg wide = temporary(true);
  emitExtend(*this, wide, symbol.reg, kB32);
  return {wide, at.value, space};
}

Reg Decoder::addRegister(const VirtualRegister &info) {
  draft.registers.push_back(info);
  return Reg(draft.registers.size() - 1);
}

Reg Decoder::constant(uint64_t value) {
  const auto [entry, added] = constants.try_emplace(value);
  if (added)
    entry->second = addRegister({VirtualRegister::Constant, true, value});
  return entry->second;
}

Reg Decoder::temporary(bool wide) { return addRegister({VirtualRegister::Temporary, wide}); }

Reg Decoder::carry() {
  if (!carryFlag)
    carryFlag = addRegister({});
  return *carryFlag;
}

Step &Decoder::emit(Handler handler, const Regs &results, const Regs &sources, uint16_t flags) {
  Step &step = draft.steps.emplace_back();
  step.run = handler;
  step.flags = flags;
  step.results = results.size();
  step.sources = sources.size();
  step.registers = results;
  step.registers.insert(step.registers.end(), sources.begin(), sources.end());
  if (guard) {
    step.guardRegister = *guard;
    step.flags |=
        Instruction::Guarded | (statement->guard->negated ? Instruction::GuardNegated : 0);
  }
  return step;
}

Reg Decoder::compute(Handler handler, const Regs &sources, bool wide) {
  const Reg reg = temporary(wide);
  emit(handler, {reg}, sources);
  return reg;
}

} // namespace flashsim
