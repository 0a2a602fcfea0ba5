// nvcc names thousands of registers, of 128 bytes a warp each. Letting those that are never live
// together share a slot keeps a warp's register file in the processor's cache.

#include "instructions/Draft.h"

#include <algorithm>
#include <utility>

namespace flashsim {
namespace {

/// A range of steps, with both ends included.
struct Interval {
  uint32_t first = ~0u, last = 0;
  bool empty() const { return first > last; }
};

/// For each step, the union of the overlapping backward branches around it. Control only moves
/// forward from one such region to another, so a value is dead outside the regions that mention it.
std::vector<Interval> findLoopRegions(const std::vector<Step> &steps) {
  std::vector<Interval> regions(steps.size());
  Interval open;
  for (uint32_t pc = steps.size(); pc-- > 0;) {
    if (pc < open.first)
      open = {pc, pc};
    if (steps[pc].flags & Instruction::Branch)
      open.first = std::min<uint32_t>(open.first, steps[pc].offset);
    if (pc == open.first)
      std::fill(regions.begin() + pc, regions.begin() + open.last + 1, open);
  }
  return regions;
}

std::vector<Interval> findLifetimes(const Draft &draft) {
  const std::vector<Step> &steps = draft.steps;
  std::vector<Interval> lifetimes(draft.registers.size());
  std::vector<bool> definedFirst(lifetimes.size());
  std::vector<uint32_t> targetsUpTo(steps.size()); // How many branch targets lie at or before.
  for (uint32_t pc = 0; pc < steps.size(); ++pc) {
    const Step &step = steps[pc];
    const bool guarded = step.flags & Instruction::Guarded;
    const auto mention = [&](Reg reg, bool defines) {
      Interval &lifetime = lifetimes[size_t(reg)];
      if (lifetime.empty()) {
        lifetime.first = pc;
        definedFirst[size_t(reg)] = defines;
      }
      lifetime.last = pc;
    };
    if (guarded)
      mention(step.guardRegister, false);
    for (size_t i = step.registers.size(); i-- > 0;)
      mention(step.registers[i], i < step.results && !guarded);
    if (step.flags & Instruction::Branch)
      targetsUpTo[step.offset] = 1;
  }
  for (size_t pc = 1; pc < steps.size(); ++pc)
    targetsUpTo[pc] += targetsUpTo[pc - 1];

  const std::vector<Interval> regions = findLoopRegions(steps);
  for (size_t reg = 0; reg < lifetimes.size(); ++reg) {
    Interval &lifetime = lifetimes[reg];
    if (lifetime.empty() || draft.registers[reg].kind == VirtualRegister::Temporary)
      continue;
    if (!definedFirst[reg] || targetsUpTo[lifetime.first] != targetsUpTo[lifetime.last])
      lifetime = {regions[lifetime.first].first, regions[lifetime.last].last};
  }
  return lifetimes;
}

/// The accumulators and A fragments of wgmma, and the registers that they are copied to.
std::vector<bool> findWatched(const Draft &draft) {
  std::vector<bool> watched(draft.registers.size());
  for (bool grew = true; std::exchange(grew, false);) {
    const auto watch = [&](Reg reg) {
      const VirtualRegister &info = draft.registers[size_t(reg)];
      if (info.kind == VirtualRegister::Declared && !info.wide && !watched[size_t(reg)])
        watched[size_t(reg)] = grew = true;
    };
    for (const Step &step : draft.steps) {
      if (step.flags & Instruction::Wgmma) // The last two sources are B and scale-d.
        std::for_each(step.registers.begin(), step.registers.end() - 2, watch);
      else if (step.flags & Instruction::Copy && watched[size_t(step.registers[1])])
        watch(step.registers[0]);
    }
  }
  return watched;
}

std::vector<Slot> allocate(const Draft &draft, Program &program) {
  const std::vector<Interval> lifetimes = findLifetimes(draft);
  const std::vector<bool> watched = findWatched(draft);
  std::vector<Slot> slots(draft.registers.size());
  const auto fresh = [&](size_t reg) {
    return std::exchange(program.planes, program.planes + 1 + draft.registers[reg].wide);
  };
  for (size_t reg = 0; reg < slots.size(); ++reg)
    if (watched[reg])
      slots[reg] = fresh(reg);
  program.watchedPlanes = program.planes;

  std::vector<std::vector<uint32_t>> starting(draft.steps.size()), ending(draft.steps.size());
  for (size_t reg = 0; reg < slots.size(); ++reg) {
    const VirtualRegister &info = draft.registers[reg];
    if (watched[reg] || lifetimes[reg].empty())
      continue;
    if (info.kind == VirtualRegister::Constant) {
      program.constants.push_back({slots[reg] = fresh(reg), info.value});
    } else if (info.kind == VirtualRegister::SpecialRegister) {
      program.specials.push_back({slots[reg] = fresh(reg), info.special, info.axis});
    } else {
      starting[lifetimes[reg].first].push_back(reg);
      ending[lifetimes[reg].last].push_back(reg);
    }
  }

  std::vector<Slot> unused[2]; // Narrow and wide.
  for (size_t pc = 0; pc < draft.steps.size(); ++pc) {
    for (const uint32_t reg : starting[pc]) {
      std::vector<Slot> &pool = unused[draft.registers[reg].wide];
      if (pool.empty())
        pool.push_back(fresh(reg));
      slots[reg] = pool.back();
      pool.pop_back();
    }
    for (const uint32_t reg : ending[pc])
      unused[draft.registers[reg].wide].push_back(slots[reg]);
  }
  return slots;
}

} // namespace

void assignSlots(const Draft &draft, Program &program) {
  const std::vector<Slot> slots = allocate(draft, program);
  for (const Step &step : draft.steps)
    for (const Reg reg : step.registers)
      program.operandPool.push_back(slots[size_t(reg)]);

  const Slot *operands = program.operandPool.data();
  for (const Step &step : draft.steps) {
    Instruction &instruction = program.code.emplace_back(static_cast<const Instruction &>(step));
    instruction.operands = operands;
    if (step.flags & Instruction::Guarded)
      instruction.guard = slots[size_t(step.guardRegister)];
    for (const Slot *end = operands + step.registers.size(); operands != end; ++operands)
      if (*operands < program.watchedPlanes && !(step.flags & Instruction::Wgmma))
        instruction.flags |= Instruction::Watched;
  }
}

} // namespace flashsim
