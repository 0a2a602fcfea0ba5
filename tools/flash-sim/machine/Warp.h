// A warp: 32 lanes that execute each instruction together, or in turns where they have diverged.
#pragma once

#include "Message.h"
#include "machine/Program.h"
#include "machine/SharedMemory.h"

#include <bit>
#include <utility>

namespace flashsim {

class Block;

inline int firstLane(LaneMask mask) { return std::countr_zero(mask); }

template <class Visit>
[[gnu::always_inline]] inline void forLanes(LaneMask mask, Visit visit) {
  for (; mask; mask &= mask - 1)
    visit(firstLane(mask));
}

struct alignas(128) Plane {
  uint32_t lanes[kLanes];
};

/// One cp.async of a warp.
struct AsyncCopy {
  LaneMask pending;
  uint32_t pc, bytes;
  uint32_t group[kLanes], to[kLanes], bytesRead[kLanes];
  const std::byte *from[kLanes];
};

/// A warp's view of its wgmma operations. Groups are numbered from one.
struct WgmmaState {
  struct Register {
    uint32_t group = 0;     ///< The last group that uses it,
    uint32_t pc = 0;        ///< through this wgmma,
    bool written = false;   ///< as an accumulator.
    uint32_t touchedAt = 0; ///< The value of `fences` when another instruction last used it.
  };
  uint32_t fences = 0, committed = 0, completed = 0;
  std::vector<Register> registers; ///< By slot.
};

class Warp {
public:
  enum class State : uint8_t {
    Ready,
    Polling, ///< It found a condition false, and will test it again.
    AtBarrier,
    Finished,
  };

  Warp(Block &block, unsigned index);
  /// Prepares for the block's next position in the grid.
  void reset();
  /// Executes until the warp waits, finishes, or has had its share of time.
  void run();

  uint32_t *lanes(Slot slot) { return file[slot].lanes; }
  uint64_t wide(Slot slot, int lane) {
    return lanes(slot)[lane] | uint64_t(lanes(slot + 1)[lane]) << 32;
  }
  void write(Slot slot, const uint32_t *values, LaneMask mask) {
    if (mask == kAllLanes) [[likely]]
      std::copy_n(values, kLanes, lanes(slot));
    else
      writeSome(slot, values, mask);
  }
  void fill(Slot slot, uint32_t value, LaneMask mask);
  std::byte *local(int lane) { return localMemory.data() + lane * program.localBytes; }

  void branch(uint32_t target, LaneMask taken);
  void exit(LaneMask mask);
  /// Stops running after the current instruction.
  void suspend(State until);
  /// Stops running, and executes the current instruction again later.
  void retry();
  /// Lets lanes that have diverged from the polling ones run, in case they are the ones awaited.
  void switchPath();

  /// Ends the warp's current span of time, so that others can be ordered after its accesses.
  void tick() { ++clock.known[index]; }
  /// For an access by the current instruction.
  Accessor accessor(unsigned lane) {
    return {*this, clock, {clock.known[index] + 1, uint8_t(index), lane, at}};
  }

  Site &site() { return program.sites[at]; }
  /// Records that this instruction uses a matrix or copy form, and faults if it is not calibrated.
  /// `name` is called once for each `variant`, a number below 64 that the instruction chooses.
  template <class Name>
  void useForm(unsigned variant, LaneMask mask, Name name) {
    if (!(site().variantsSeen >> variant & 1)) [[unlikely]]
      recordForm(variant, mask, name());
  }
  [[noreturn]] void fault(int lane, Pieces message) const;

  Block &block;
  Program &program;
  const unsigned index;
  State state = State::Ready;
  LaneMask alive = 0, active = 0;
  uint32_t at = 0; ///< The instruction being executed, or the last one.
  Clock clock = {};

  std::vector<AsyncCopy> copies;
  uint32_t copyGroups[kLanes] = {}; ///< How many each lane has committed.
  WgmmaState wgmma;
  uint32_t registerLimit = 0; ///< As setmaxnreg leaves it.

  /// The last mbarrier wait, if it passed without the warp learning of a new phase.
  struct {
    bool happened = false;
    uint32_t pc = 0, address = 0, phase = 0;
  } earlyWait;

private:
  /// Lanes that are not running.
  struct Path {
    uint32_t pc;
    LaneMask lanes;
    bool waiting; ///< For other lanes to reach the same instruction.
  };

  bool admit(const Instruction &in, LaneMask &mask);
  void park(Path path);
  void choosePath();
  void resume(size_t path);
  void watchForJoin();
  void endTimeSlice();
  void writeSome(Slot slot, const uint32_t *values, LaneMask mask);
  void recordForm(unsigned variant, LaneMask mask, const std::string &form);
  uint32_t specialValue(const Program::SpecialRegister &special, int lane) const;

  std::vector<Plane> file;
  std::vector<std::byte> localMemory;
  std::vector<Path> parked;
  uint32_t pc = 0;
  uint32_t attentionPc = 0; ///< From here on, `run` must look up from straight-line execution.
  uint32_t loopsLeft = 0;
  uint64_t lastStateHash = 0;
};

/// "PTX line 12: add.s32 %r1, %r2, 4"
std::string describeSite(const Program &program, uint32_t pc);
size_t lineOf(const Program &program, uint32_t pc);
/// An instruction's text on one line, with long register lists shortened.
std::string textOf(const Program &program, uint32_t pc);

/// Faults if an ordinary instruction uses a register that a wgmma in flight owns.
void checkWgmmaRegisters(Warp &warp, const Instruction &in, LaneMask mask);

} // namespace flashsim
