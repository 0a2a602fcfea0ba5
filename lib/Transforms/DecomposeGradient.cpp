// The formula of flash.attention_grad. The softmax is computed anew and the saved results go
// unread, since an lse near the lowest float has lost its row's sum.
#include "DecomposeAttention.h"

using namespace mlir;
using namespace mlir::flash;

static constexpr auto whole = Access::identity;

/// Sums over the axes that broadcast. What lies past the bounds is left as it is.
Value Decomposition::gradBias(AttentionGradOp gradient, Value gradScores) {
  const Type f32 = emit.getF32Type();
  Access sums = accessOptional(*shape.find("bias"));
  const bool isBounded = sums.tensor != operands.bias;
  sums.tensor = emit.zerosLike(sums.tensor, f32);
  const Value summed = emit.generic({whole(gradScores)}, sums,
                                    [&](ValueRange in) { return emit.add(in[1], in[0]); });
  if (!isBounded)
    return summed;
  Value target = gradient.getBiasDestination();
  if (!target)
    target = emit.zerosLike(operands.bias, f32);
  const SmallVector<OpFoldResult> zeros(4, emit.getIndexAttr(0)), ones(4, emit.getIndexAttr(1));
  return tensor::InsertSliceOp::create(emit, summed, target, zeros,
                                       tensor::getMixedSizes(emit, op->getLoc(), summed), ones);
}

SmallVector<Value> Decomposition::backward(AttentionGradOp gradient) {
  using enum Extent;
  const Value zero = emit.f32(0), one = emit.f32(1), minusInfinity = emit.minusInfinity();
  // A term of weight 0 has no effect, even if it is NaN.
  auto weighted = [&](Value weight, Value term) {
    return emit.select(emit.equal(weight, zero), zero, emit.mul(weight, term));
  };

  const Softmax rows = softmax();
  const Value weights = probabilities(rows), gradOutput = densify("grad_output");
  const Value gradWeights = applyDropout(rows, dotRows(gradOutput, densify("value")));

  // The weights that move with the scores: not those of a mean, nor those that a fill decides.
  Value moving = weights;
  if (options.emptyRows == EmptyRows::Mean || options.emptyRows == EmptyRows::Fill)
    moving = map({Queries, Keys}, {whole(weights), whole(rows.visibleScores)}, [&](ValueRange in) {
      return emit.select(emit.equal(in[1], minusInfinity), zero, in[0]);
    });

  // Raising any score raises lse, which lowers every weight.
  const Value gradLse =
      gradient.getGradLse() ? densify("grad_lse") : emit.filled(sizes({Queries}), zero);
  const Value lowered = options.emptyRows == EmptyRows::Mean ? moving : weights;
  const Value gradRows =
      emit.generic({whole(lowered), whole(gradWeights)}, whole(gradLse),
                   [&](ValueRange in) { return emit.sub(in[2], weighted(in[0], in[1])); });
  const Value gradScores =
      map({Queries, Keys}, {whole(moving), whole(gradWeights), whole(gradRows)},
          [&](ValueRange in) { return weighted(in[0], emit.add(in[1], in[2])); });

  const Value factor = scale();
  const Value gradDots =
      map({Queries, Keys}, {whole(gradScores), whole(rows.dots)}, [&](ValueRange in) {
        if (!options.cap)
          return emit.mul(in[0], factor);
        const Value t =
            math::TanhOp::create(emit, emit.div(emit.mul(in[1], factor), emit.f32(*options.cap)));
        return weighted(in[0], emit.mul(factor, emit.sub(one, emit.mul(t, t))));
      });

  const Value gradQueries = sumRows(J, gradDots, moving, rows.keys, KeyWidth);
  const Value gradKeys = sumRows(I, gradDots, moving, rows.queries, KeyWidth);
  const Value gradValues = sumRows(I, applyDropout(rows, weights), weights, gradOutput, ValueWidth);
  SmallVector<Value> results = {writeResult("grad_query", op->getOpResult(0), gradQueries),
                                writeResult("grad_key", op->getOpResult(1), gradKeys),
                                writeResult("grad_value", op->getOpResult(2), gradValues)};
  if (gradient.getGradBias())
    results.push_back(gradBias(gradient, gradScores));
  if (!gradient.getGradSinks())
    return results;

  // The lse of a row that sees no key is its sink.
  const Access sums{emit.zerosLike(operands.sinks, emit.getF32Type()), rows.sinks.loops};
  results.push_back(
      emit.generic({whole(rows.peaks), rows.sinks, whole(rows.masses), whole(gradRows)}, sums,
                   [&](ValueRange in) {
                     const Value mass = emit.select(emit.equal(in[0], minusInfinity), one, in[2]);
                     const Value share = emit.div(emit.weigh(in[1], emit.max(in[0], in[1])), mass);
                     return emit.add(in[4], weighted(share, in[3]));
                   }));
  return results;
}
