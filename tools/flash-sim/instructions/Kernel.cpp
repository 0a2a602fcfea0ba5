// Decodes a whole kernel: its scopes, variables and control flow. Calls are expanded in place.

#include "Settings.h"
#include "instructions/Decoder.h"
#include "machine/Warp.h"

#include <algorithm>
#include <charconv>

namespace flashsim {
namespace {

void branch(Warp &warp, const Instruction &in, LaneMask mask) { warp.branch(in.offset, mask); }
void exitThreads(Warp &warp, const Instruction &, LaneMask mask) { warp.exit(mask); }

void trap(Warp &warp, const Instruction &, LaneMask mask) {
  warp.fault(firstLane(mask), {"trap: the kernel aborted itself"});
}

void unknown(Warp &warp, const Instruction &, LaneMask mask) {
  warp.fault(firstLane(mask), {"unknown instruction: ", warp.site().problem});
}

/// Returns the offset of a new object at the end of an area of `used` bytes.
uint32_t place(uint32_t &used, uint64_t bytes, uint32_t alignment) {
  const uint32_t offset = (used + alignment - 1) / alignment * alignment;
  used = offset + bytes;
  return offset;
}

void markMainLoop(Program &program) {
  const size_t size = program.code.size();
  const auto reachedFromTensorCores = [&](bool backwards) {
    std::vector<std::vector<uint32_t>> edges(size);
    std::vector<uint32_t> work;
    for (uint32_t pc = 0; pc < size; ++pc) {
      const Instruction &in = program.code[pc];
      const auto link = [&](uint32_t to) {
        edges[backwards ? to : pc].push_back(backwards ? pc : to);
      };
      if (in.flags & Instruction::Branch)
        link(in.offset);
      if (in.flags & Instruction::Guarded ||
          !(in.flags & (Instruction::Branch | Instruction::Exit)))
        link(pc + 1);
      if (in.flags & Instruction::TensorCore)
        work.push_back(pc);
    }
    std::vector<bool> reached(size);
    while (!work.empty()) {
      const uint32_t pc = work.back();
      work.pop_back();
      if (!reached[pc])
        work.insert(work.end(), edges[pc].begin(), edges[pc].end());
      reached[pc] = true;
    }
    return reached;
  };
  const std::vector<bool> after = reachedFromTensorCores(false);
  const std::vector<bool> before = reachedFromTensorCores(true);
  for (size_t pc = 0; pc < size; ++pc)
    program.sites[pc].inMainLoop = after[pc] && before[pc];
}

class KernelDecoder : Decoder {
public:
  explicit KernelDecoder(Program &program) : program(program) {}

  void run() {
    dynamicShared = addRegister({VirtualRegister::Constant, true});
    scopes.emplace_back();
    for (const Variable &parameter : program.function->parameters) {
      const uint32_t offset = place(program.parameterBytes, parameter.bytes, parameter.alignment);
      program.parameterOffsets.push_back(offset);
      scopes.back().symbols[parameter.name] = {Space::Param, constant(offset)};
    }
    expand(*program.function);
    guard.reset();
    emit(exitThreads, {}, {}, Instruction::Exit);
    program.sites.push_back({"}", "ret"});
    if (draft.steps.size() > kMaxInstructions)
      reject({"it has more than ", kMaxInstructions, " instructions"});

    for (Step &step : draft.steps)
      if (step.flags & Instruction::Branch)
        step.offset = labelTargets[step.offset];
    draft.registers[size_t(dynamicShared)].value = place(sharedEnd, 0, dynamicAlignment);
    program.staticSharedBytes = sharedEnd - settings().architecture->reservedShared();
    assignSlots(draft, program);
    markMainLoop(program);
    program.profile.executed.resize(program.code.size());
  }

private:
  struct Scope {
    std::unordered_map<std::string_view, Symbol> symbols;
    std::unordered_map<std::string_view, uint32_t> labels;
  };
  struct Frame {
    const Function *function;
    uint32_t returnLabel;
  };

  uint32_t newLabel() {
    labelTargets.push_back(0);
    return labelTargets.size() - 1;
  }

  uint32_t findLabel(std::string_view name) const {
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope)
      if (const auto found = scope->labels.find(name); found != scope->labels.end())
        return found->second;
    reject({"there is no label ", name});
  }

  /// Labels can be used before they appear, so a scope learns its own as it opens.
  void openScope(const Statement *open) {
    scopes.emplace_back();
    for (int depth = 1; depth > 0;) {
      const Statement &next = *++open;
      depth += (next.kind == Statement::OpenScope) - (next.kind == Statement::CloseScope);
      if (depth == 1 && next.kind == Statement::Label)
        scopes.back().labels[next.name] = newLabel();
    }
  }

  Symbol declare(const Variable &variable) {
    const auto at = [&](uint32_t &used) {
      return constant(place(used, variable.bytes, variable.alignment));
    };
    switch (variable.space) {
    case Space::Register: {
      const Reg first = Reg(draft.registers.size());
      for (uint32_t i = 0; i < std::max(variable.family, 1u); ++i)
        addRegister({.wide = variable.type.bits == 64, .predicate = variable.type == kPredicate});
      return {Space::Register, first, variable.family};
    }
    case Space::Shared:
      if (variable.bytes != 0)
        return {Space::Shared, at(sharedEnd)};
      dynamicAlignment = std::max(dynamicAlignment, variable.alignment);
      return {Space::Shared, dynamicShared};
    case Space::Global:
      if (!program.module->addresses.contains(variable.name))
        reject({"the global variable ", variable.name, " must be declared outside functions"});
      return {Space::Global, constant(program.module->addresses.at(variable.name))};
    default:
      return {Space::Local, at(program.localBytes)};
    }
  }

  std::optional<Reg> special(std::string_view name) {
    static constexpr std::string_view kNames[] = {
        // In the order of Special.
        "%tid",         "%ntid",        "%ctaid",       "%nctaid",
        "%laneid",      "%warpid",      "%lanemask_lt", "%lanemask_le",
        "%lanemask_gt", "%lanemask_ge", "%lanemask_eq", "%dynamic_smem_size"};
    if (name == "WARP_SZ")
      return constant(kLanes);
    const size_t dot = name.find('.');
    const auto *found = std::ranges::find(kNames, name.substr(0, dot));
    const int axis = dot == name.npos ? 0 : name.back() - 'x';
    if (found == std::end(kNames) || axis < 0 || axis > 2)
      return std::nullopt;
    return addRegister({VirtualRegister::SpecialRegister, false, 0, Special(found - kNames), axis});
  }

  Symbol resolve(std::string_view name) override {
    const size_t stem = name.find_last_not_of("0123456789") + 1;
    uint32_t number = ~0u;
    std::from_chars(name.data() + stem, name.data() + name.size(), number);
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
      auto found = scope->symbols.find(name.substr(0, stem));
      if (found != scope->symbols.end() && number < found->second.family)
        return {Space::Register, Reg(uint32_t(found->second.reg) + number)};
      found = scope->symbols.find(name);
      if (found != scope->symbols.end() && found->second.family == 0)
        return found->second;
    }
    // The module's variables are declared on first use, so that they cost other kernels nothing.
    for (const Variable &variable : program.module->syntax.variables)
      if (variable.name == name)
        return scopes.front().symbols[name] = declare(variable);
    if (const std::optional<Reg> reg = special(name))
      return scopes.front().symbols[name] = {Space::Register, *reg};
    reject({name, " is not declared, or is a special register that is not simulated"});
  }

  void expand(const Function &function) {
    frames.push_back({&function, newLabel()});
    const std::vector<Statement> body = parseBody(function.body);
    for (const Statement &next : body) {
      switch (next.kind) {
      case Statement::OpenScope:
        openScope(&next);
        break;
      case Statement::CloseScope:
        scopes.pop_back();
        break;
      case Statement::Label:
        labelTargets[findLabel(next.name)] = draft.steps.size();
        break;
      case Statement::Declaration:
        for (const Variable &variable : next.variables)
          scopes.back().symbols[variable.name] = declare(variable);
        break;
      case Statement::Instruction:
        instruction(next);
        break;
      }
    }
    labelTargets[frames.back().returnLabel] = draft.steps.size();
    frames.pop_back();
  }

  /// Binds the callee's parameters and results to the caller's variables.
  const Function &bindCall(Scope &bindings) {
    const size_t nameIndex = operand(0).kind == Operand::List;
    const std::string_view name = operand(nameIndex).name;
    const std::vector<Function> &functions = program.module->syntax.functions;
    const auto callee = std::ranges::find(functions, name, &Function::name);
    if (callee == functions.end())
      reject({name, " is not defined in this module"});
    if (guard || std::ranges::count(frames, &*callee, &Frame::function))
      reject({"guarded and recursive calls are not simulated"});
    const auto bind = [&](const std::vector<Variable> &formals, size_t index) {
      if (!formals.empty() && operand(index).items.size() != formals.size())
        reject({"its arguments do not match ", name});
      for (size_t i = 0; i < formals.size(); ++i)
        bindings.symbols[formals[i].name] = resolve(operand(index).items[i].name);
    };
    bind(callee->results, 0);
    bind(callee->parameters, nameIndex + 1);
    return *callee;
  }

  bool decodeControl() {
    if (opcode() == "bra")
      emit(branch, {}, {}, Instruction::Branch).offset = findLabel(operand(0).name);
    else if (opcode() == "ret" && frames.size() > 1)
      emit(branch, {}, {}, Instruction::Branch).offset = frames.back().returnLabel;
    else if (opcode() == "ret" || opcode() == "exit")
      emit(exitThreads, {}, {}, Instruction::Exit);
    else if (opcode() == "trap")
      emit(trap, {}, {}, Instruction::Exit);
    else
      return false;
    ignore({"uni"});
    return true;
  }

  void instruction(const Statement &next) {
    static constexpr bool (*kFamilies[])(Decoder &) = {
        decodeMove,      decodeFloat,      decodeInteger, decodeCompare,  decodeConvert,
        decodeLoadStore, decodeCollective, decodeBarrier, decodeMbarrier, decodeTensorCopy,
        decodeAsyncCopy, decodeMatrix,     decodeWgmma};
    const size_t first = draft.steps.size();
    Site site{next.text, next.name};
    const Function *callee = nullptr;
    Scope bindings;
    try {
      begin(next);
      if (opcode() == "call")
        callee = &bindCall(bindings);
      else if (decodeControl() ||
               std::ranges::any_of(kFamilies, [&](auto decode) { return decode(*this); }))
        rejectLeftoverModifiers();
      else
        reject({opcode(), " is not simulated"});
    } catch (const PtxError &error) {
      draft.steps.resize(first);
      emit(unknown, {}, {});
      site.problem = error.what();
    }
    program.sites.resize(draft.steps.size(), site);
    for (size_t pc = first + 1; pc < draft.steps.size(); ++pc)
      draft.steps[pc].flags |= Instruction::Continued;
    if (callee) {
      scopes.push_back(std::move(bindings));
      expand(*callee);
      scopes.pop_back();
    }
  }

  Program &program;
  std::vector<Scope> scopes;
  std::vector<Frame> frames;
  std::vector<uint32_t> labelTargets;
  uint32_t sharedEnd = settings().architecture->reservedShared();
  uint32_t dynamicAlignment = 1;
  Reg dynamicShared = {};
};

} // namespace

std::shared_ptr<Program> decodeKernel(std::shared_ptr<const Module> module,
                                      const Function &kernel) {
  auto program = std::make_shared<Program>();
  program->module = std::move(module);
  program->function = &kernel;
  KernelDecoder(*program).run();
  return program;
}

} // namespace flashsim
