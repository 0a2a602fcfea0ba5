// wgmma. Each warp computes its 16 rows as soon as it issues the instruction. That is as good as
// computing them late, because until the wait any use of the registers, and any write to the
// operands in shared memory, is a fault.

#include "Settings.h"
#include "instructions/Fragment.h"
#include "instructions/Memory.h"

namespace flashsim {
namespace {

constexpr unsigned kWarpsPerGroup = 4;
constexpr uint32_t kChunk = SharedMemory::kChunk;
constexpr int kMaxColumns = 256;

enum Mode : uint32_t { RegisterA = 1, TransposedA = 2, TransposedB = 4, Negated = 8 };

/// An operand in shared memory, as its matrix descriptor lays it out.
class SharedOperand {
public:
  SharedOperand(uint64_t descriptor, bool mnMajor)
      : start(field(descriptor, 0)), leading(field(descriptor, 16)), stride(field(descriptor, 32)),
        baseOffset(descriptor >> 49 & 7), width(descriptor >> 62 ? 256 >> (descriptor >> 62) : 16),
        mnMajor(mnMajor) {}

  /// The addresses of the 8 rows of 16 bytes that hold elements (8 * mn.., 8 * k..).
  void locate(uint32_t mn, uint32_t k, uint32_t *rows) const {
    const uint32_t perAtom = width / kChunk;
    uint32_t first;
    if (width == kChunk)
      first = mn * stride + k * leading;
    else if (mnMajor)
      first =
          (mn & (perAtom - 1)) * kChunk + (mn >> std::countr_zero(perAtom)) * leading + k * stride;
    else
      first = mn * stride + k * kChunk;
    for (uint32_t row = 0; row < 8; ++row)
      rows[row] = swizzle(start + first + row * width, width);
  }

  /// Reads those rows as a plane of a fragment, whose columns are k.
  void read(SharedMemory &shared, const uint32_t *rows, Plane &plane) const {
    for (int row = 0; row < 8; ++row)
      std::memcpy(plane.lanes + 4 * row, shared.data(rows[row]), kChunk);
    if (mnMajor)
      simd::transposeHalves(plane.lanes);
  }

  void useForm(Warp &warp, bool isB, uint32_t extent) const {
    if (baseOffset)
      warp.fault(0, {"unknown instruction: a descriptor's base offset is not simulated"});
    const bool wide = mnMajor && extent * 2 > width; // Only then does the leading offset matter.
    warp.useForm(std::countr_zero(width) + 4 * isB, kAllLanes, [&] {
      return cat({"wgmma ", isB ? "B" : "A", mnMajor ? " MN-major, " : " K-major, ",
                  swizzleName(width), wide ? ", several atoms" : ""});
    });
  }

private:
  static uint32_t field(uint64_t descriptor, int shift) {
    return (descriptor >> shift & 0x3fff) << 4;
  }

  uint32_t start, leading, stride, baseOffset, width;
  bool mnMajor;
};

uint64_t uniformDescriptor(Warp &warp, Slot slot) {
  uint32_t differences = 0;
  for (int lane = 0; lane < kLanes; ++lane)
    differences |= (warp.lanes(slot)[lane] ^ warp.lanes(slot)[0]) |
                   (warp.lanes(slot + 1)[lane] ^ warp.lanes(slot + 1)[0]);
  if (differences)
    warp.fault(0, {"invalid matrix descriptor: it differs between the threads of a warp"});
  return warp.wide(slot, 0);
}

/// Checks the rows and records that the warpgroup's open group reads them.
void claimShared(Warp &warp, const uint32_t *rows, unsigned count) {
  SharedMemory &shared = warp.block.shared;
  uint32_t lowest = ~0u, highest = 0;
  for (unsigned i = 0; i < count; ++i) {
    lowest = std::min(lowest, rows[i]);
    highest = std::max(highest, rows[i]);
  }
  shared.checkBounds(warp, 0, lowest, kChunk, kChunk);
  shared.checkBounds(warp, 0, highest, kChunk, kChunk);
  const uint8_t agent = kFirstWarpgroup + warp.index / kWarpsPerGroup;
  const Access access{warp.wgmma.committed + 1, agent, Access::kWholeWarp, warp.at};
  shared.readChunks({warp, warp.clock, access, true}, rows, count);
}

void reportInFlight(Warp &warp, int lane, const WgmmaState::Register &reg, bool writes) {
  warp.fault(lane, {"missing wgmma wait: ", reg.written ? "accumulator " : "A fragment ",
                    writes ? "written" : "read", " too early, while in use by ",
                    describeSite(warp.program, reg.pc)});
}

void claimRegisters(Warp &warp, const Slot *slots, unsigned count, bool written) {
  WgmmaState &state = warp.wgmma;
  for (unsigned i = 0; i < count; ++i) {
    if (slots[i] >= state.registers.size())
      continue; // A constant.
    WgmmaState::Register &reg = state.registers[slots[i]];
    if (reg.touchedAt == state.fences)
      warp.fault(0, {"missing wgmma fence: no wgmma.fence follows the last use of ",
                     written ? "its accumulator" : "its A fragment"});
    if (reg.group > state.completed && reg.written != written)
      reportInFlight(warp, 0, reg, written);
    reg = {state.committed + 1, warp.at, written, reg.touchedAt};
  }
}

/// The results are D. The sources are A (a descriptor or four registers), B, and scale-d.
template <bool BFloat>
[[gnu::flatten]] void multiply(Warp &warp, const Instruction &in, LaneMask mask) {
  if (mask != kAllLanes || (warp.index | (kWarpsPerGroup - 1)) >= warp.block.warps.size())
    warp.fault(firstLane(mask), {"wgmma needs all 128 threads of its warpgroup"});
  warp.useForm(0, mask, [] { return BFloat ? "wgmma bf16" : "wgmma f16"; });
  const Slot *d = in.operands, *sources = d + in.results, *last = sources + in.sources - 1;
  const uint32_t tiles = in.results / 4;
  SharedMemory &shared = warp.block.shared;
  claimRegisters(warp, d, in.results, true);

  Plane fragments[4];
  if (in.mode & RegisterA) {
    warp.useForm(1, mask, [] { return "wgmma A in registers"; });
    claimRegisters(warp, sources, 4, false);
    for (int i = 0; i < 4; ++i)
      fragments[i] = simd::load<Plane>(warp.lanes(sources[i]));
  } else {
    const SharedOperand a(uniformDescriptor(warp, sources[0]), in.mode & TransposedA);
    a.useForm(warp, false, 64);
    uint32_t rows[4 * 8];
    for (int i = 0; i < 4; ++i)
      a.locate(2 * (warp.index % kWarpsPerGroup) + i % 2, i / 2, rows + 8 * i);
    claimShared(warp, rows, 4 * 8);
    for (int i = 0; i < 4; ++i)
      a.read(shared, rows + 8 * i, fragments[i]);
  }
  if (in.mode & Negated)
    warp.useForm(3, mask, [] { return "wgmma negated"; });
  Accumulator::Rows a[2][2];
  for (int i = 0; i < 4; ++i) {
    for (uint32_t &pair : fragments[i].lanes)
      pair ^= in.mode & Negated ? 0x80008000 : 0;
    a[i / 2][i % 2] = Accumulator::widenA<BFloat>(fragments[i].lanes);
  }

  const SharedOperand b(uniformDescriptor(warp, last[-1]), in.mode & TransposedB);
  b.useForm(warp, true, 8 * tiles);
  uint32_t rows[2 * kMaxColumns];
  for (uint32_t i = 0; i < 2 * tiles; ++i)
    b.locate(i / 2, i % 2, rows + 8 * i);
  claimShared(warp, rows, 2 * 8 * tiles);
  Plane planes[2 * kMaxColumns / 8];
  for (uint32_t i = 0; i < 2 * tiles; ++i)
    b.read(shared, rows + 8 * i, planes[i]);

  static constexpr Plane kZeros = {};
  const bool accumulates = warp.lanes(*last)[0];
  if (!accumulates)
    warp.useForm(2, mask, [] { return "wgmma without accumulating"; });
  for (uint32_t n = 0; n < tiles; ++n) {
    Accumulator tile;
    for (int plane = 0; plane < 4; ++plane)
      tile.load(plane, accumulates ? warp.lanes(d[4 * n + plane]) : kZeros.lanes);
    for (int step = 0; step < 2; ++step)
      tile.multiply(a[step], Accumulator::widenB<BFloat>(planes[2 * n + step].lanes));
    for (int plane = 0; plane < 4; ++plane)
      tile.store(plane, warp.lanes(d[4 * n + plane]));
  }
}

void fence(Warp &warp, const Instruction &, LaneMask) { ++warp.wgmma.fences; }

void commit(Warp &warp, const Instruction &, LaneMask) {
  ++warp.wgmma.committed;
  warp.block.noteProgress();
}

/// `offset` is the number of groups that may stay in flight. A group belongs to the whole
/// warpgroup, so it cannot complete before all four warps have committed it.
void wait(Warp &warp, const Instruction &in, LaneMask) {
  WgmmaState &state = warp.wgmma;
  if (state.committed <= state.completed + in.offset)
    return;
  const uint32_t group = state.committed - in.offset, warpgroup = warp.index / kWarpsPerGroup;
  for (const Warp &other : warp.block.warps)
    if (other.index / kWarpsPerGroup == warpgroup && other.wgmma.committed < group) {
      warp.retry();
      return;
    }
  state.completed = group;
  uint32_t &known = warp.clock.known[kFirstWarpgroup + warpgroup];
  known = std::max(known, group);
}

void decodeMultiply(Decoder &d) {
  const std::string shape(d.takePrefixed("m64n").value_or(""));
  const int columns = std::strtol(shape.c_str(), nullptr, 10);
  const Type result = d.takeType(), a = d.takeType(), b = d.takeType();
  if (!shape.ends_with("k16") || columns < 8 || columns > kMaxColumns || columns % 8 ||
      result != kF32 || !a.isHalf() || a != b)
    Decoder::reject({"only m64nNk16 of f16 or bf16, with f32 accumulators, is simulated"});
  const bool inRegisters = d.operand(1).kind == Operand::List;
  Decoder::Regs sources =
      inRegisters ? d.sources(d.operand(1), 4) : d.sources(d.operand(1), 1, kB64);
  sources.push_back(d.source(2, kB64));
  sources.push_back(d.source(3, kPredicate));
  const uint32_t mode = inRegisters * RegisterA | (!inRegisters && d.immediate(6)) * TransposedA |
                        bool(d.immediate(inRegisters ? 6 : 7)) * TransposedB |
                        (d.immediate(4) != d.immediate(5)) * Negated;
  d.emit(a.kind == Type::BFloat ? multiply<true> : multiply<false>,
         d.results(d.operand(0), columns / 2), sources,
         Instruction::Aligned | Instruction::TensorCore | Instruction::Wgmma)
      .mode = mode;
}

} // namespace

void checkWgmmaRegisters(Warp &warp, const Instruction &in, LaneMask mask) {
  WgmmaState &state = warp.wgmma;
  const auto watched = [&](int operand) {
    return in.operands[operand] < state.registers.size() ? &state.registers[in.operands[operand]]
                                                         : nullptr;
  };
  // nvcc copies accumulators between virtual registers at will, and ptxas removes the copies. So a
  // copy is not a use: its destination stands for the same register from then on.
  if (in.flags & Instruction::Copy && watched(0) && watched(1)) {
    *watched(0) = *watched(1);
    return;
  }
  for (int operand = in.results + in.sources; operand-- > 0;) {
    WgmmaState::Register *reg = watched(operand);
    if (!reg)
      continue;
    const bool writes = operand < in.results;
    if (reg->group > state.completed && (reg->written || (writes && !settings().lenient)))
      reportInFlight(warp, firstLane(mask), *reg, writes);
    reg->touchedAt = state.fences;
  }
}

bool decodeWgmma(Decoder &d) {
  if (d.opcode() != "wgmma")
    return false;
  d.expect("sync");
  d.expect("aligned");
  enum { Multiply, Fence, Commit };
  switch (d.expectOneOf({"mma_async", "fence", "commit_group", "wait_group"})) {
  case Multiply:
    decodeMultiply(d);
    break;
  case Fence:
    d.emit(fence, {}, {}, Instruction::Aligned);
    break;
  case Commit:
    d.emit(commit, {}, {}, Instruction::Aligned);
    break;
  default:
    d.emit(wait, {}, {}, Instruction::Aligned).offset = d.immediate(0);
  }
  return true;
}

} // namespace flashsim
