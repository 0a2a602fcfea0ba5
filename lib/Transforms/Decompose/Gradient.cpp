// The formula of flash.attention_grad. The softmax is computed anew and the saved results go
// unread, since an lse near the lowest float has lost its row's sum.
#include "Attention.h"
#include "CaptureSums.h"
#include "flash/Dialect/Functions.h"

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

Value Decomposition::passThroughFunction(Value gradScores, Value arguments) {
  const Value score = options.functions.score;
  return map({Extent::Queries, Extent::Keys}, {whole(gradScores), whole(arguments)},
             [&](ValueRange in) {
               const IRMapping values =
                   emitFunctions(emit, score, getFunctionArguments(in[1]), operands.captures);
               return emitScoreGradients(emit, score, values, in[0], /*captures=*/{}).argument;
             });
}

SmallVector<Value> Decomposition::backward(AttentionGradOp gradient) {
  using enum Extent;
  const Value zero = emit.f32(0), one = emit.f32(1), minusInfinity = emit.minusInfinity();

  const Softmax rows = softmax();
  const Value weights = probabilities(rows), gradOutput = densify("grad_output");
  const Value gradWeights = applyDropout(rows, dotRows(gradOutput, densify("value")));

  // Which keys have a weight that moves with the bias, and which one that moves with the product.
  //
  //   a hidden key under   mean   fill   fill_then_bias   penalty
  //   moves with its bias  no     no     yes              yes
  //   and its product      no     no     no               yes
  const EmptyRows kind = options.emptyRows;
  const Value visible = flags({whole(rows.visibleScores)}, [&](ValueRange in) {
    return emit.negate(emit.equal(in[0], minusInfinity));
  });
  const Value byProduct = kind == EmptyRows::Penalty ? rows.counted : visible;
  const Value byBias = kind == EmptyRows::FillThenBias ? rows.counted : byProduct;

  // Raising any score raises lse, which lowers every weight but those of a mean.
  const Value gradLse =
      gradient.getGradLse() ? densify("grad_lse") : emit.filled(sizes({Queries}), zero);
  const Value lowered = kind == EmptyRows::Mean ? visible : rows.counted;
  const Value gradRows = emit.generic(
      {whole(lowered), whole(weights), whole(gradWeights)}, whole(gradLse), [&](ValueRange in) {
        return emit.sub(in[3], emit.select(in[0], emit.mul(in[1], in[2]), zero));
      });
  Value gradScores =
      map({Queries, Keys}, {whole(byBias), whole(weights), whole(gradWeights), whole(gradRows)},
          [&](ValueRange in) {
            return emit.select(in[0], emit.mul(in[1], emit.add(in[2], in[3])), zero);
          });
  const Value arguments = options.functions.score ? computeScores(rows.dots, Scores::Own) : nullptr;
  const SmallVector<Value> captureSums = emitCaptureSums(emit, *this, gradScores, arguments);
  if (arguments)
    gradScores = passThroughFunction(gradScores, arguments);

  const Value factor = scale();
  const Value gradDots = map(
      {Queries, Keys}, {whole(byProduct), whole(gradScores), whole(rows.dots)}, [&](ValueRange in) {
        Value slope = factor;
        if (options.cap) {
          const Value scaled = emit.mul(in[2], factor);
          const Value t = math::TanhOp::create(emit, emit.div(scaled, emit.f32(*options.cap)));
          slope = emit.mul(factor, emit.sub(one, emit.mul(t, t)));
        }
        return emit.select(in[0], emit.mul(in[1], slope), zero);
      });

  const Value gradQueries = sumRows(J, gradDots, byProduct, rows.keys, KeyWidth);
  const Value gradKeys = sumRows(I, gradDots, byProduct, rows.queries, KeyWidth);
  const Value gradValues =
      sumRows(I, applyDropout(rows, weights), rows.counted, gradOutput, ValueWidth);
  SmallVector<Value> results = {writeResult(op->getOpResult(0), gradQueries),
                                writeResult(op->getOpResult(1), gradKeys),
                                writeResult(op->getOpResult(2), gradValues)};
  if (gradient.getGradBias())
    results.push_back(gradBias(gradient, gradScores));
  results.append(captureSums);
  if (!gradient.getGradSinks())
    return results;

  // The lse of a row that sees no key is its sink.
  const Access sums{emit.zerosLike(operands.sinks, emit.getF32Type()), rows.sinks.loops};
  results.insert(results.end() - captureSums.size(),
                 emit.generic({whole(rows.peaks), rows.sinks, whole(rows.masses), whole(gradRows)},
                              sums, [&](ValueRange in) {
                                const Value mass =
                                    emit.select(emit.equal(in[0], minusInfinity), one, in[2]);
                                const Value share =
                                    emit.div(emit.weigh(in[1], emit.max(in[0], in[1])), mass);
                                const Value added = emit.add(in[4], emit.mul(share, in[3]));
                                return emit.select(emit.equal(in[1], minusInfinity), in[4], added);
                              }));
  return results;
}
