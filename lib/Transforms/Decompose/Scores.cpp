// From the products of queries and keys to the scores that enter the softmax.
#include "Attention.h"

#include "flash/Dialect/Functions.h"
#include "flashrt/thresholds.h"

#include <limits>

using namespace mlir;
using namespace mlir::flash;
using flashrt::Feature;

static constexpr auto whole = Access::identity;

// Like a kernel, the decomposition lists what it has, so that it cannot ignore a new operand.
static constexpr flashrt::Features kFeatures = {
    Feature::RuntimeScale, Feature::Alibi,    Feature::Bias,          Feature::Sinks,
    Feature::Offsets,      Feature::Padding,  Feature::Segments,      Feature::Mask,
    Feature::Dropout,      Feature::Lse,      Feature::Probabilities, Feature::Packed,
    Feature::Paged,        Feature::Backward, Feature::QuantizedCache};
static_assert(std::ranges::all_of(flashrt::operand::rows,
                                  [](const OperandRow &row) {
                                    return !row.feature || kFeatures.contains(*row.feature);
                                  }),
              "the decomposition lacks an operand of the table");

// accessOptional() reads terms and masks along the four loops over the scores.
static constexpr bool runsAlongScores(const OperandRow &row) {
  using enum flashrt::operand::Axis;
  return (row.role != OperandRole::Term && row.role != OperandRole::Mask) ||
         std::ranges::all_of(row.axes, [](auto axis) {
           return axis == Batch || axis == QueryHeads || axis == Queries || axis == Keys;
         });
}
static_assert(std::ranges::all_of(flashrt::operand::rows, runsAlongScores),
              "the decomposition cannot read an operand with these axes");

Value Decomposition::scale() {
  if (operands.runtimeScale)
    return emit.load(operands.runtimeScale, {});
  if (options.scale)
    return emit.f32(*options.scale);
  const Value width = emit.convert(emit.index(size(Extent::KeyWidth)), emit.getF64Type());
  const Value one = arith::ConstantOp::create(emit, emit.getF64FloatAttr(1));
  return emit.toF32(emit.div(one, math::SqrtOp::create(emit, width)));
}

/// pos - i. It may be any i64, so that adding a position to it could overflow.
Value Decomposition::offset(const Elements &elements) {
  if (Value given = elements.offsets)
    return emit.toIndex(given);
  if (options.alignment == Alignment::TopLeft)
    return emit.index(0);
  const Value b = emit.loopIndex(B), keys = keyCount(b);
  return emit.sub(keys, queryCount(b));
}

Value Decomposition::applyCap(Value scaledDot) {
  if (!options.cap)
    return scaledDot;
  const Value cap = emit.f32(*options.cap);
  return emit.mul(cap, math::TanhOp::create(emit, emit.div(scaledDot, cap)));
}

/// ALiBi and the bias.
Value Decomposition::addTerms(Value product, const Elements &elements) {
  Value s = product;
  if (Value slope = elements.slopes) {
    const Type f64 = emit.getF64Type();
    const Value i = emit.loopIndex(I), lead = emit.convert(emit.sub(i, emit.loopIndex(J)), f64);
    const Value distance = emit.toF32(emit.add(lead, emit.convert(offset(elements), f64)));
    s = emit.sub(s, emit.mul(slope, math::AbsFOp::create(emit, distance)));
  }
  if (Value bias = elements.bias)
    s = emit.add(s, emit.toF32(bias));
  return s;
}

SmallVector<Value> Decomposition::getFunctionArguments(Value score) {
  return {score, emit.loopIndex(B), emit.loopIndex(H), emit.loopIndex(I), emit.loopIndex(J)};
}

Value Decomposition::applyFunction(Value function, Value score) {
  return emitFunctions(emit, function, getFunctionArguments(score), operands.captures)
      .lookup(function);
}

/// What a key scores if a mask hides it, given what it would score otherwise.
Value Decomposition::hiddenScore(Value own, const Elements &elements) {
  switch (options.emptyRows) {
  case EmptyRows::Zero:
  case EmptyRows::Nan:
  case EmptyRows::Mean:
    return emit.minusInfinity();
  case EmptyRows::Fill:
    return emit.f32(options.hiddenScore);
  case EmptyRows::FillThenBias:
    return addTerms(emit.f32(options.hiddenScore), elements);
  case EmptyRows::Penalty:
    return emit.add(own, emit.f32(options.hiddenScore));
  }
  llvm_unreachable("unknown kind of empty rows");
}

/// The window is offset - left <= j - i <= offset + right. Its ends stop at those of i64, which
/// changes no answer, since j - i is far from them.
Value Decomposition::isVisible(const Elements &elements) {
  using Limits = std::numeric_limits<int64_t>;
  SmallVector<Value> conditions;
  const std::optional<int64_t> left = options.windowLeft;
  const std::optional<int64_t> right = options.mask == Mask::Causal ? 0 : options.windowRight;
  if (left || right) {
    const Value j = emit.loopIndex(J), ahead = emit.sub(j, emit.loopIndex(I));
    const Value centre = offset(elements);
    if (left) {
      const Value bounded = emit.max(centre, emit.index(Limits::min() + *left));
      conditions.push_back(emit.atMost(emit.sub(bounded, emit.index(*left)), ahead));
    }
    if (right) {
      const Value bounded = emit.min(centre, emit.index(Limits::max() - *right));
      conditions.push_back(emit.atMost(ahead, emit.add(bounded, emit.index(*right))));
    }
  }
  for (Value flag : {elements.queryValid, elements.keyValid, elements.booleanMask})
    if (flag)
      conditions.push_back(flag);
  if (Value segment = elements.querySegments)
    conditions.push_back(emit.equal(segment, elements.keySegments));
  if (const Value visible = options.functions.visible)
    conditions.push_back(applyFunction(visible, emit.f32(0)));
  return emit.all(conditions);
}

Value Decomposition::roundLow(Value score) {
  if (!options.scoreType)
    return score;
  const Value rounded = emit.toF32(emit.convert(score, options.scoreType));
  return emit.select(emit.atMost(score, emit.f32(flashrt::roundedScore)), rounded, score);
}

/// What lies past the end of a sequence scores -infinity in any case.
Value Decomposition::computeScores(Value dots, Scores which) {
  SmallVector<Access> inputs;
  SmallVector<const OperandRow *> rows;
  for (const View &view : shape.getViews()) {
    if (view.row->role == OperandRole::Term || view.row->role == OperandRole::Mask) {
      inputs.push_back(accessOptional(view));
      rows.push_back(view.row);
    }
  }
  inputs.push_back(whole(dots));

  const Value factor = scale();
  return map({Extent::Queries, Extent::Keys}, inputs, [&](ValueRange in) {
    Elements elements;
    for (auto [row, element] : llvm::zip(rows, in))
      elements[*row] = element;
    const Value minusInfinity = emit.minusInfinity();
    const Value own = addTerms(applyCap(emit.mul(in[rows.size()], factor)), elements);
    const Value function = options.functions.score;
    Value visible = isVisible(elements), ifHidden;
    Value ifVisible = function ? applyFunction(function, own) : own;
    switch (which) {
    case Scores::Own:
      return own;
    case Scores::Visible:
      ifHidden = minusInfinity;
      break;
    case Scores::All:
      ifHidden = hiddenScore(ifVisible, elements);
      break;
    case Scores::Hidden:
      if (Value bias = elements.bias)
        visible = emit.all({visible, emit.negate(emit.equal(emit.toF32(bias), minusInfinity))});
      ifVisible = minusInfinity;
      ifHidden = emit.f32(0);
      break;
    }
    const Value s = roundLow(emit.select(visible, ifVisible, ifHidden));
    return emit.select(isInSequence(), s, minusInfinity);
  });
}
