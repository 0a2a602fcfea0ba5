// mma, ldmatrix and stmatrix. Fragment.h describes their layouts.

#include "instructions/Fragment.h"
#include "instructions/Memory.h"

namespace flashsim {
namespace {

constexpr uint32_t kRowBytes = 16;
constexpr int kRows = 8;

void requireWholeWarp(Warp &warp, LaneMask mask) {
  if (mask != kAllLanes)
    warp.fault(firstLane(mask), {"a matrix instruction needs all 32 threads of its warp"});
}

/// The operands are D, A, B and C, with `Steps` times 8 steps of k.
template <bool BFloat, int Steps>
[[gnu::flatten]] void mma(Warp &warp, const Instruction &in, LaneMask mask) {
  requireWholeWarp(warp, mask);
  warp.useForm(0, mask, [] { return cat({"mma m16n8k", 8 * Steps, BFloat ? " bf16" : " f16"}); });
  const Slot *d = in.operands, *a = d + 4, *b = a + 2 * Steps, *c = b + Steps;
  Accumulator tile;
  for (int plane = 0; plane < 4; ++plane)
    tile.load(plane, warp.lanes(c[plane]));
  for (int step = 0; step < Steps; ++step)
    tile.multiply({Accumulator::widenA<BFloat>(warp.lanes(a[2 * step])),
                   Accumulator::widenA<BFloat>(warp.lanes(a[2 * step + 1]))},
                  Accumulator::widenB<BFloat>(warp.lanes(b[step])));
  for (int plane = 0; plane < 4; ++plane)
    tile.store(plane, warp.lanes(d[plane]));
}

enum Mode : uint32_t { GenericAddress = 1, Transposed = 2 };

/// Lanes 8m to 8m + 7 give the addresses of the rows of matrix m.
template <bool Stores>
void moveMatrices(Warp &warp, const Instruction &in, LaneMask mask) {
  requireWholeWarp(warp, mask);
  const int count = Stores ? in.sources - 1 : in.results;
  const Slot *registers = in.operands + Stores;
  warp.useForm(0, mask, [&] {
    return cat({Stores ? "stmatrix x" : "ldmatrix x", count, in.mode & Transposed ? " trans" : ""});
  });
  const Slot base = in.operands[in.results];
  const LaneMask addressing = kAllLanes >> (kLanes - kRows * count);
  if (in.mode & GenericAddress)
    forLanes(addressing, [&](int lane) { sharedAddress(warp, base, in.offset, true, lane); });
  uint32_t addresses[kLanes];
  for (int lane = 0; lane < kLanes; ++lane)
    addresses[lane] = warp.lanes(base)[lane] + in.offset;
  checkSharedRequest(warp, addresses, addressing, kRowBytes);

  SharedMemory &shared = warp.block.shared;
  const Accessor by = warp.accessor(Access::kWholeWarp);
  for (int matrix = 0; matrix < count; ++matrix) {
    const uint32_t *rows = addresses + kRows * matrix;
    uint32_t *plane = warp.lanes(registers[matrix]);
    if constexpr (Stores) {
      Plane values = simd::load<Plane>(plane);
      if (in.mode & Transposed)
        simd::transposeHalves(values.lanes);
      for (int row = 0; row < kRows; ++row) {
        shared.write(by, rows[row], kRowBytes);
        std::memcpy(shared.data(rows[row]), values.lanes + 4 * row, kRowBytes);
      }
    } else {
      for (int row = 0; row < kRows; ++row)
        std::memcpy(plane + 4 * row, shared.data(rows[row]), kRowBytes);
      if (in.mode & Transposed)
        simd::transposeHalves(plane);
    }
  }
  if constexpr (!Stores)
    shared.readChunks(by, addresses, kRows * count);
}

void decodeMma(Decoder &d) {
  const size_t steps = 1 + d.expectOneOf({"m16n8k8", "m16n8k16"});
  d.expect("row");
  d.expect("col");
  const Type result = d.takeType(), a = d.takeType(), b = d.takeType(), c = d.takeType();
  if (result != kF32 || c != kF32 || !a.isHalf() || a != b)
    Decoder::reject({"only f16 and bf16 products with f32 accumulators are simulated"});
  Decoder::Regs sources = d.sources(d.operand(1), 2 * steps);
  for (const Reg reg : d.sources(d.operand(2), steps))
    sources.push_back(reg);
  for (const Reg reg : d.sources(d.operand(3), 4, kF32))
    sources.push_back(reg);
  constexpr Handler kHandlers[2][2] = {{mma<false, 1>, mma<false, 2>},
                                       {mma<true, 1>, mma<true, 2>}};
  d.emit(kHandlers[a.kind == Type::BFloat][steps - 1], d.results(d.operand(0), 4), sources,
         Instruction::Aligned | Instruction::TensorCore);
}

void decodeMatrixMove(Decoder &d, bool stores) {
  d.expect("m8n8");
  d.expect("b16");
  const size_t count = 1 << d.expectOneOf({"x1", "x2", "x4"});
  const Address address = d.address(stores ? 0 : 1, d.takeSpace());
  Decoder::Regs results, sources;
  if (stores)
    sources = d.sources(d.operand(1), count);
  else
    results = d.results(d.operand(0), count);
  sources.insert(sources.begin(), address.base);
  Step &step = d.emit(stores ? moveMatrices<true> : moveMatrices<false>, results, sources,
                      Instruction::Aligned);
  step.offset = address.offset;
  step.mode = (address.space != Space::Shared) * GenericAddress | d.take("trans") * Transposed;
}

} // namespace

bool decodeMatrix(Decoder &d) {
  const std::string_view op = d.opcode();
  if (op == "mma")
    decodeMma(d);
  else if (op == "ldmatrix" || op == "stmatrix")
    decodeMatrixMove(d, op == "stmatrix");
  else
    return false;
  d.expect("sync");
  d.expect("aligned");
  return true;
}

} // namespace flashsim
