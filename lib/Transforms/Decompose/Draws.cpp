#include "Draws.h"

#include "flashrt/dropout.h"

using namespace mlir;
using namespace mlir::flash;
using flashrt::Dropout;

using Block128 = std::array<Value, 4>;

static Value word(Emitter &emit, uint32_t bits) {
  return arith::ConstantIntOp::create(emit, static_cast<int32_t>(bits), 32);
}

static Value low(Emitter &emit, Value wide) {
  return arith::TruncIOp::create(emit, emit.getI32Type(), wide);
}

static Value high(Emitter &emit, Value wide) {
  return low(emit, arith::ShRUIOp::create(emit, wide, arith::ConstantIntOp::create(emit, 32, 64)));
}

static Block128 generate(Emitter &emit, Block128 block, std::array<Value, 2> key) {
  using namespace flashrt::philox;
  auto product = [&](uint32_t multiplier, Value factor) {
    const Value wide = arith::ExtUIOp::create(emit, emit.getI64Type(), factor);
    return emit.mul(wide, arith::ConstantIntOp::create(emit, multiplier, 64));
  };
  auto mix = [&](Value a, Value b, Value c) -> Value {
    return arith::XOrIOp::create(emit, arith::XOrIOp::create(emit, a, b), c);
  };
  for (int round = 0; round < rounds; ++round) {
    const Value p0 = product(multiplier0, block[0]), p1 = product(multiplier1, block[2]);
    block = {mix(high(emit, p1), block[1], key[0]), low(emit, p1),
             mix(high(emit, p0), block[3], key[1]), low(emit, p0)};
    key = {emit.add(key[0], word(emit, keyStep0)), emit.add(key[1], word(emit, keyStep1))};
  }
  return block;
}

Draws::Draws(Emitter &emit, float probability, Value seed) : emit(emit), probability(probability) {
  const Value secret = emit.load(seed, emit.index(0)), offset = emit.load(seed, emit.index(1));
  const Value zero = word(emit, 0);
  const Block128 counter = {low(emit, offset), high(emit, offset), zero, zero};
  const Block128 hash = generate(emit, counter, {low(emit, secret), high(emit, secret)});
  key = {hash[0], hash[1]};
}

Value Draws::factor(Value b, Value head, Value i, Value j) const {
  auto masked = [&](Value number, uint32_t mask) {
    const Value narrow = emit.convert(number, emit.getI32Type());
    return emit.createOrFold<arith::AndIOp>(emit.getLoc(), narrow, word(emit, mask));
  };
  auto byBit = [&](Value index, uint32_t bit, Value clear, Value set) {
    return emit.select(emit.equal(masked(index, bit), word(emit, 0)), clear, set);
  };
  const Block128 block =
      generate(emit,
               {masked(j, ~Dropout::sharedKeyBits), masked(i, ~Dropout::sharedQueryBits),
                masked(head, ~0U), masked(b, ~0U)},
               key);
  const Value early = byBit(j, 8, block[0], block[1]), late = byBit(j, 8, block[2], block[3]);
  const Value pair = byBit(i, 8, early, late);
  const Value even = masked(pair, 0xffff), odd = arith::ShRUIOp::create(emit, pair, word(emit, 16));
  const Value draw = byBit(j, 1, even, odd);
  const Dropout rule = Dropout::make(probability, /*seed=*/0, /*offset=*/0);
  const Value isKept = emit.atMost(word(emit, rule.threshold), draw),
              scale = emit.f32(rule.keptScale);
  return emit.select(isKept, scale, emit.f32(0));
}
