// ld, st, atom and red. In each, the address is the first source and `mode` is its space.

#include "instructions/Lanewise.h"
#include "instructions/Memory.h"
#include "machine/Simd.h"

#include <cstring>

namespace flashsim {
namespace {

constexpr uint32_t kMaxAccessBytes = 16;

enum class Use { Read, Write, Update };

/// Lanes often share addresses. Two of them leave the record as any larger number would.
void recordReads(SharedMemory &shared, Accessor by, const uint32_t *addresses, LaneMask mask,
                 uint32_t size) {
  while (mask) {
    const uint32_t address = addresses[firstLane(mask)];
    const LaneMask readers = mask & simd::equalBits(addresses, address);
    const LaneMask others = readers & (readers - 1);
    by.access.lane = firstLane(readers);
    shared.read(by, address, size);
    if (others) {
      by.access.lane = firstLane(others);
      shared.read(by, address, size);
    }
    mask &= ~readers;
  }
}

/// Calls `visit(lane, pointer)` for the lanes in `mask`, whose addresses are all in shared memory.
/// For a write, `values` holds what each lane will store.
template <Use How, class Visit>
[[gnu::always_inline]] inline void
accessShared(Warp &warp, const Instruction &in, LaneMask mask, uint32_t size,
             const std::byte (*values)[kMaxAccessBytes], Visit visit) {
  SharedMemory &shared = warp.block.shared;
  const uint32_t *base = warp.lanes(in.operands[in.results]);
  uint32_t addresses[kLanes];
  for (int lane = 0; lane < kLanes; ++lane)
    addresses[lane] = base[lane] + in.offset;
  checkSharedRequest(warp, addresses, mask, size);

  Accessor by = warp.accessor(0);
  if constexpr (How == Use::Read) {
    recordReads(shared, by, addresses, mask, size);
    forLanes(mask, [&](int lane) { visit(lane, shared.data(addresses[lane])); });
  } else {
    forLanes(mask, [&](int lane) {
      by.access.lane = lane;
      by.value = How == Use::Write ? values[lane] : nullptr;
      shared.write(by, addresses[lane], size);
      visit(lane, shared.data(addresses[lane]));
    });
  }
}

/// Finds the lanes' memory in the other spaces. Returns the lanes that turn out to address shared
/// memory, which are left to the caller.
LaneMask locateLanes(Warp &warp, const Instruction &in, LaneMask mask, uint32_t size, Use how,
                     std::byte **pointers) {
  const uint32_t *base = warp.lanes(in.operands[in.results]);
  uint64_t addresses[kLanes];
  for (int lane = 0; lane < kLanes; ++lane)
    addresses[lane] = laneValue<uint64_t>(base, lane) + in.offset;
  LaneMask global = 0, shared = 0;
  forLanes(mask, [&](int lane) {
    const bool generic = Space(in.mode) == Space::Generic;
    const Space space = generic ? spaceOf(addresses[lane]) : Space(in.mode);
    if (space == Space::Global) {
      pointers[lane] = locateGlobal(warp, lane, addresses[lane], size, size);
      global |= 1u << lane;
    } else if (space == Space::Shared) {
      shared |= 1u << lane;
    } else if (space == Space::Param && how != Use::Read) {
      warp.fault(lane, {"out-of-bounds access: a kernel's parameters cannot be written"});
    } else {
      const uint64_t offset = addresses[lane] - (generic ? windowOf(space) : 0);
      pointers[lane] = locate(warp, lane, space, offset, size, size);
    }
  });
  if (warp.block.counting) {
    const auto count = [&](Traffic &traffic) {
      traffic.bytes += std::popcount(global) * size;
      countSectors(traffic, addresses, global);
    };
    if (how != Use::Write)
      count(warp.program.profile.globalRead);
    if (how != Use::Read)
      count(warp.program.profile.globalWritten);
  }
  return shared;
}

template <Use How, class Visit>
[[gnu::always_inline]] inline void access(Warp &warp, const Instruction &in, LaneMask mask,
                                          uint32_t size, const std::byte (*values)[kMaxAccessBytes],
                                          Visit visit) {
  LaneMask shared = mask;
  if (Space(in.mode) != Space::Shared) {
    std::byte *pointers[kLanes];
    shared = locateLanes(warp, in, mask, size, How, pointers);
    forLanes(mask & ~shared, [&](int lane) { visit(lane, pointers[lane]); });
  }
  if (shared)
    accessShared<How>(warp, in, shared, size, values, visit);
}

/// An access of `Bytes` bytes to elements of type T. Wider elements count as words, one per plane.
template <class T, int Bytes>
struct Transfer {
  static constexpr int kParts = Bytes / sizeof(T);

  static Slot slotOf(const Slot *elements, int count, int part) {
    return count == kParts ? elements[part] : elements[part / 2] + part % 2;
  }

  static void load(Warp &warp, const Instruction &in, LaneMask mask) {
    T values[kLanes][kParts] = {};
    access<Use::Read>(warp, in, mask, Bytes, nullptr, [&](int lane, const std::byte *from) {
      std::memcpy(values[lane], from, Bytes);
    });
    Plane planes[kParts];
    for (int lane = 0; lane < kLanes; ++lane)
      for (int part = 0; part < kParts; ++part)
        planes[part].lanes[lane] = values[lane][part];
    for (int part = 0; part < kParts; ++part)
      warp.write(slotOf(in.operands, in.results, part), planes[part].lanes, mask);
  }

  static void store(Warp &warp, const Instruction &in, LaneMask mask) {
    std::byte values[kLanes][kMaxAccessBytes];
    for (int part = 0; part < kParts; ++part) {
      const uint32_t *plane = warp.lanes(slotOf(in.operands + 1, in.sources - 1, part));
      for (int lane = 0; lane < kLanes; ++lane)
        std::memcpy(values[lane] + part * sizeof(T), plane + lane, sizeof(T));
    }
    access<Use::Write>(warp, in, mask, Bytes, values,
                       [&](int lane, std::byte *to) { std::memcpy(to, values[lane], Bytes); });
  }

  static Handler handler(bool stores) { return stores ? store : load; }
};

Handler transferHandler(unsigned elementBytes, unsigned count, bool stores) {
  const auto choose = [&]<class T>(T, unsigned parts) {
    if (parts > 4)
      Decoder::reject({"accesses of more than 16 bytes are not simulated"});
    return (parts == 1   ? Transfer<T, sizeof(T)>::handler
            : parts == 2 ? Transfer<T, 2 * sizeof(T)>::handler
                         : Transfer<T, 4 * sizeof(T)>::handler)(stores);
  };
  return elementBytes == 1   ? choose(uint8_t(), count)
         : elementBytes == 2 ? choose(uint16_t(), count)
                             : choose(uint32_t(), count * elementBytes / 4);
}

/// A named kernel parameter is the same for every lane. `mode` is the size of an element.
void loadParameter(Warp &warp, const Instruction &in, LaneMask mask) {
  const uint32_t size = in.mode * in.results;
  const std::byte *from = locate(warp, firstLane(mask), Space::Param,
                                 warp.wide(in.operands[in.results], 0) + in.offset, size, size);
  for (int i = 0; i < in.results; ++i) {
    uint64_t value = 0;
    std::memcpy(&value, from + i * in.mode, in.mode);
    warp.fill(in.operands[i], value, mask);
    if (in.mode == 8)
      warp.fill(in.operands[i] + 1, value >> 32, mask);
  }
}

/// Blocks run one at a time and memory has no caches, so ordering and hints change nothing.
void ignoreOrderingAndHints(Decoder &d) {
  d.ignore({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "cta", "cluster", "gpu",
            "sys", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  while (d.takePrefixed("L1::") || d.takePrefixed("L2::")) {
  }
}

void setAddress(Step &step, const Address &address) {
  step.offset = address.offset;
  step.mode = uint32_t(address.space);
}

void loadOrStore(Decoder &d, bool stores) {
  const unsigned count = 1 << (d.takeOneOf({"v2", "v4"}) + 1);
  const Type type = d.takeType();
  const Handler handler = transferHandler(type.bytes(), count, stores);
  const Address address = d.address(stores ? 0 : 1, d.takeSpace());
  if (stores) {
    Decoder::Regs sources = d.sources(d.operand(1), count, type);
    sources.insert(sources.begin(), address.base);
    setAddress(d.emit(handler, {}, sources), address);
    return;
  }

  // Loads fill a word with zeros. Any other extension is a step of its own.
  const Decoder::Regs results = d.results(d.operand(0), count, type);
  Decoder::Regs loaded = results;
  for (Reg &reg : loaded)
    if (d.isWide(reg) ? type.bits < 64 : type.kind == Type::Signed && type.bits < 32)
      reg = d.temporary();
  const bool uniform = address.space == Space::Param && d.isConstant(address.base);
  Step &step = d.emit(uniform ? loadParameter : handler, loaded, {address.base});
  setAddress(step, address);
  if (uniform)
    step.mode = type.bytes();
  for (unsigned i = 0; i < count; ++i)
    if (loaded[i] != results[i])
      emitExtend(d, results[i], loaded[i], type);
}

enum Update { Add, And, Or, Xor, Min, Max, Exchange, CompareAndSwap, Increment, Decrement };

template <class T>
T updated(Update update, Type::Kind kind, T old, T b, T c) {
  using Real = std::conditional_t<sizeof(T) == 8, double, float>;
  using Signed = std::make_signed_t<T>;
  const bool less = kind == Type::Signed ? Signed(b) < Signed(old) : b < old;
  switch (update) {
  case Add:
    return kind == Type::Float ? std::bit_cast<T>(std::bit_cast<Real>(old) + std::bit_cast<Real>(b))
                               : old + b;
  case And:
    return old & b;
  case Or:
    return old | b;
  case Xor:
    return old ^ b;
  case Min:
    return less ? b : old;
  case Max:
    return less ? old : b;
  case Exchange:
    return b;
  case CompareAndSwap:
    return old == b ? c : old;
  case Increment:
    return old >= b ? 0 : old + 1;
  default:
    return old == 0 || old > b ? b : old - 1;
  }
}

/// The sources after the address are b, c, and constants for the update and the type's kind.
template <class T>
void atomic(Warp &warp, const Instruction &in, LaneMask mask) {
  const auto source = [&](int index) { return warp.lanes(in.operands[2 + index]); };
  access<Use::Update>(warp, in, mask, sizeof(T), nullptr, [&](int lane, std::byte *at) {
    T old;
    std::memcpy(&old, at, sizeof old);
    const T value = updated(Update(*source(2)), Type::Kind(*source(3)), old,
                            laneValue<T>(source(0), lane), laneValue<T>(source(1), lane));
    std::memcpy(at, &value, sizeof value);
    setLaneValue(warp.lanes(in.operands[0]), lane, old);
  });
}

void atomicOrReduction(Decoder &d, bool returns) {
  const int update =
      d.expectOneOf({"add", "and", "or", "xor", "min", "max", "exch", "cas", "inc", "dec"});
  const Type type = d.takeType();
  if (type.bits < 32)
    Decoder::reject({"16-bit atomics are not simulated"});
  const Address address = d.address(returns, d.takeSpace());
  const Reg b = d.source(returns + 1, type), c = update == CompareAndSwap ? d.source(3, type) : b;
  setAddress(d.emit(type.bits == 64 ? atomic<uint64_t> : atomic<uint32_t>,
                    {returns ? d.result(0, type) : d.temporary(type.bits == 64)},
                    {address.base, b, c, d.constant(update), d.constant(type.kind)},
                    Instruction::Atomic),
             address);
}

} // namespace

bool decodeLoadStore(Decoder &d) {
  const std::string_view op = d.opcode();
  if (op == "ld" || op == "ldu" || op == "st")
    loadOrStore(d, op == "st");
  else if (op == "atom" || op == "red")
    atomicOrReduction(d, op == "atom");
  else if (op == "prefetch" || op == "prefetchu")
    d.ignore({"global", "local", "const", "param", "L1", "L2", "tensormap"});
  else
    return false;
  ignoreOrderingAndHints(d);
  return true;
}

} // namespace flashsim
