// Instructions that only move bits between registers: mov, selp, cvta and isspacep.

#include "instructions/Lanewise.h"
#include "instructions/Memory.h"

namespace flashsim {
namespace {

template <int Planes>
void copyPlanes(Warp &warp, const Instruction &in, LaneMask mask) {
  if (in.operands[0] == in.operands[1])
    return;
  for (int plane = 0; plane < Planes; ++plane)
    warp.write(in.operands[0] + plane, warp.lanes(in.operands[1] + plane), mask);
}

void pack(Decoder &d, Type type) {
  const size_t count = d.operand(1).items.size();
  Decoder::Regs parts = d.sources(d.operand(1), count == 4 ? 4 : 2);
  const Handler join = lanewise([](uint32_t low, uint32_t high, uint32_t bits) {
    return (low & ((1u << bits) - 1)) | high << bits;
  });
  if (count == 4)
    parts = {d.compute(join, {parts[0], parts[1], d.constant(type.bits / 4)}),
             d.compute(join, {parts[2], parts[3], d.constant(type.bits / 4)})};
  if (type.bits == 64)
    d.emit(lanewise([](uint32_t low, uint32_t high) { return low | uint64_t(high) << 32; }),
           {d.result(0, type)}, parts);
  else
    d.emit(join, {d.result(0)}, {parts[0], parts[1], d.constant(type.bits / 2)});
}

void unpack(Decoder &d, Type type) {
  const size_t count = d.operand(0).items.size() == 4 ? 4 : 2;
  const Decoder::Regs parts = d.results(d.operand(0), count);
  const Handler shift = byWidth(type, []<class T>(T) {
    return lanewise([](T whole, uint32_t bits) { return uint32_t(whole >> bits); });
  });
  for (size_t i = 0; i < count; ++i)
    d.emit(shift, {parts[i]}, {d.source(1, type), d.constant(i * type.bits / count)});
}

void move(Decoder &d) {
  const Type type = d.takeType();
  if (d.operand(0).items.size() > 1)
    unpack(d, type);
  else if (d.operand(1).items.size() > 1)
    pack(d, type);
  else
    emitMove(d, d.result(0, type), d.source(1, type), type.bits == 64);
}

void select(Decoder &d) {
  const Type type = d.takeType();
  const Handler handler = byWidth(type, []<class T>(T) {
    return lanewise([](T a, T b, uint32_t predicate) { return predicate ? a : b; });
  });
  d.emit(handler, {d.result(0, type)},
         {d.source(1, type), d.source(2, type), d.source(3, kPredicate)});
}

void convertAddress(Decoder &d) {
  const bool toSpace = d.take("to");
  const uint64_t window = windowOf(d.takeSpace());
  d.expect("u64");
  d.emit(lanewise([](uint64_t address, uint64_t shift) { return address + shift; }),
         {d.result(0, kB64)}, {d.source(1, kB64), d.constant(toSpace ? -window : window)});
}

void testSpace(Decoder &d) {
  d.emit(lanewise([](uint64_t address, uint32_t space) {
           return truth(spaceOf(address) == Space(space));
         }),
         {d.result(0)}, {d.source(1, kB64), d.constant(uint32_t(d.takeSpace()))});
}

} // namespace

void emitMove(Decoder &d, Reg to, Reg from, bool wide) {
  d.emit(wide ? copyPlanes<2> : copyPlanes<1>, {to}, {from}, wide ? 0 : Instruction::Copy);
}

bool decodeMove(Decoder &d) {
  if (d.opcode() == "mov")
    move(d);
  else if (d.opcode() == "selp")
    select(d);
  else if (d.opcode() == "cvta")
    convertAddress(d);
  else if (d.opcode() == "isspacep")
    testSpace(d);
  else
    return false;
  return true;
}

} // namespace flashsim
