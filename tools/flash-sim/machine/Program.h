// A kernel decoded for execution, and the counts gathered while it runs.
#pragma once

#include "ptx/Syntax.h"

#include <memory>
#include <set>
#include <string>
#include <unordered_map>

namespace flashsim {

class Warp;
struct Instruction;

inline constexpr int kLanes = 32;
using LaneMask = uint32_t;
inline constexpr LaneMask kAllLanes = ~0u;

/// An index into a warp's register file, which is an array of planes of one word per lane. A 64-bit
/// value takes two planes, low words first. Predicates are all ones or all zeros. Constants and
/// special registers have planes too, so that every operand is read in the same way.
using Slot = uint32_t;

using Handler = void (*)(Warp &, const Instruction &, LaneMask);

struct Instruction {
  enum Flag : uint16_t {
    Guarded = 1,
    GuardNegated = 2,
    Aligned = 4,      ///< The whole warp executes it together.
    MemberMask = 8,   ///< The lanes named by its last operand execute it together.
    Watched = 16,     ///< Touches a register that a wgmma also uses.
    Copy = 32,        ///< A plain move between registers.
    Branch = 64,      ///< `offset` is the target.
    Exit = 128,       ///< Control does not continue past it, unless it is guarded.
    TensorCore = 256, ///< mma or wgmma.
    Wgmma = 512,      ///< Keeps using its registers after it has issued.
    Atomic = 1024,    ///< Does not race with another atomic.
    AsyncCopy = 2048, ///< cp.async.
    Continued = 4096, ///< A later step of the same PTX instruction.
  };

  Handler run;
  const Slot *operands; ///< Results, then sources.
  int64_t offset;       ///< Added to an address.
  uint32_t mode;        ///< For the handler to interpret.
  Slot guard;
  uint16_t flags;
  uint8_t results, sources;
};

/// Where an instruction came from, and what it did.
struct Site {
  std::string_view text, opcode;
  bool inMainLoop = false; ///< On a path from one tensor-core instruction to another.
  uint64_t bankConflicts = 0;
  uint64_t variantsSeen = 0; ///< See Warp::useForm.
  std::string problem;       ///< Why the instruction could not be decoded.
};

struct Traffic {
  uint64_t bytes = 0, sectors = 0;
};

struct Profile {
  uint64_t launches = 0, blocks = 0;
  Traffic globalRead, globalWritten;
  std::vector<uint64_t> executed; ///< By instruction, in warps.
  std::set<std::string> forms;
};

/// A module's source, with its variables placed in global memory.
struct Module {
  std::string source;
  ModuleSyntax syntax;
  std::unordered_map<std::string_view, uint64_t> addresses;
};

enum class Special : uint8_t {
  ThreadIndex,
  BlockSize,
  BlockIndex,
  GridSize,
  Lane,
  WarpIndex,
  LanesBelow,
  LanesUpTo,
  LanesAbove,
  LanesFrom,
  OwnLane,
  DynamicSharedSize,
};

struct Program {
  struct Constant {
    Slot slot;
    uint64_t value;
  };
  struct SpecialRegister {
    Slot slot;
    Special which;
    int axis;
  };

  std::shared_ptr<const Module> module;
  const Function *function = nullptr;

  std::vector<Instruction> code;
  std::vector<Site> sites; ///< One per instruction.
  std::vector<Slot> operandPool;
  std::vector<Constant> constants;
  std::vector<SpecialRegister> specials;
  Slot planes = 0;
  Slot watchedPlanes = 0; ///< The registers that wgmma uses come first.

  std::vector<uint32_t> parameterOffsets;
  uint32_t parameterBytes = 0, localBytes = 0;
  uint32_t staticSharedBytes = 0; ///< With the padding that aligns dynamic shared memory.

  Profile profile;
};

/// Throws PtxError if the kernel is malformed. An unknown instruction faults only when it runs.
std::shared_ptr<Program> decodeKernel(std::shared_ptr<const Module> module, const Function &kernel);

} // namespace flashsim
