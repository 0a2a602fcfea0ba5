// The derivative of a score function, in reverse mode: one rule for each scalar op. Gradients are
// in f32 whatever the ops' types, and pass through roundings.
#include "flash/Dialect/Functions.h"

#include "flash/Dialect/Marks.h"
#include "llvm/ADT/StringMap.h"

#include <numbers>

using namespace mlir;
using namespace mlir::flash;

namespace {

/// One op, seen from its operand number `k`.
struct Step {
  Value operand(unsigned number) const { return value(op->getOperand(number)); }
  Value x() const { return operand(k); }
  Value other() const { return operand(1 - k); }
  Value y() const { return value(op->getResult(0)); }
  Value number(double constant) const { return emit.f32(static_cast<float>(constant)); }

  Value times(Value factor) const { return emit.mul(gradient, factor); }
  Value over(Value divisor) const { return emit.div(gradient, divisor); }
  Value onlyIf(Value condition) const { return emit.select(condition, gradient, number(0)); }
  Value minus(Value value) const { return arith::NegFOp::create(emit, value); }

  /// 1 / sqrt(1 + sign * x^2)
  Value inverseRoot(double sign) const {
    return math::RsqrtOp::create(emit,
                                 emit.add(number(1), emit.mul(number(sign), emit.mul(x(), x()))));
  }

  Value value(Value original) const {
    const Value emitted = values.lookup(original);
    return isa<FloatType>(emitted.getType()) ? emit.toF32(emitted) : emitted;
  }

  Emitter &emit;
  const IRMapping &values;
  Operation *op;
  unsigned k;
  Value gradient;
};

using Rule = Value (*)(const Step &);

} // namespace

static Value passOn(const Step &s) { return s.gradient; }
static Value stop(const Step &s) { return s.number(0); }

/// Of a maximum or a minimum. A tie gives each operand half, as in PyTorch and JAX.
static Value passToChosen(const Step &s) {
  const Value isFirst = s.emit.equal(s.operand(0), s.y());
  return s.emit.select(s.emit.equal(s.x(), s.other()), s.times(s.number(0.5)),
                       s.onlyIf(s.k == 0 ? isFirst : s.emit.negate(isFirst)));
}

/// 0^p is flat in p, and x^0 in x, though the formulas give 0 * infinity there.
static Value passThroughPower(const Step &s) {
  const Value zero = s.number(0), base = s.operand(0), exponent = s.operand(1);
  if (s.k == 1) {
    const Value isFlat = s.emit.all({s.emit.equal(base, zero), s.emit.atMost(zero, exponent)});
    return s.emit.select(isFlat, zero,
                         s.times(s.emit.mul(s.y(), math::LogOp::create(s.emit, base))));
  }
  const Value lower = math::PowFOp::create(s.emit, base, s.emit.sub(exponent, s.number(1)));
  return s.emit.select(s.emit.equal(exponent, zero), zero, s.times(s.emit.mul(exponent, lower)));
}

static Value passThroughErf(const Step &s) {
  const Value bell = math::ExpOp::create(s.emit, s.minus(s.emit.mul(s.x(), s.x())));
  return s.times(s.emit.mul(bell, s.number(2 * std::numbers::inv_sqrtpi)));
}

static Value passThroughAngle(const Step &s) {
  const Value square = s.emit.add(s.emit.mul(s.x(), s.x()), s.emit.mul(s.other(), s.other()));
  const Value share = s.times(s.emit.div(s.k == 0 ? s.other() : s.minus(s.other()), square));
  return s.emit.select(s.emit.equal(square, s.number(0)), s.number(0), share);
}

static Value passThroughAbs(const Step &s) {
  const Value zero = s.number(0);
  return s.emit.select(s.emit.less(s.x(), zero), s.minus(s.gradient),
                       s.op->hasAttr(kRisesAtZeroAttrName) ? s.gradient
                                                           : s.onlyIf(s.emit.less(zero, s.x())));
}

static Rule findRule(Operation *op) {
  using std::numbers::ln10, std::numbers::ln2;
  using S = const Step &;
  // clang-format off
  static const llvm::StringMap<Rule> kRules = {
      {"arith.addf", passOn}, {"arith.extf", passOn}, {"arith.truncf", passOn},
      {"arith.subf", [](S s) { return s.k == 0 ? s.gradient : s.minus(s.gradient); }},
      {"arith.negf", [](S s) { return s.minus(s.gradient); }},
      {"arith.mulf", [](S s) { return s.times(s.other()); }},
      {"arith.divf", [](S s) { return s.k == 0 ? s.over(s.other()) : s.minus(s.times(s.emit.div(s.y(), s.x()))); }},
      {"arith.select", [](S s) { return s.onlyIf(s.k == 1 ? s.operand(0) : s.emit.negate(s.operand(0))); }},
      {"arith.maximumf", passToChosen}, {"arith.maxnumf", passToChosen},
      {"arith.minimumf", passToChosen}, {"arith.minnumf", passToChosen},
      {"math.fma", [](S s) { return s.k == 2 ? s.gradient : s.times(s.other()); }},
      {"math.absf", passThroughAbs}, {"math.powf", passThroughPower}, {"math.erf", passThroughErf},
      {"math.exp", [](S s) { return s.times(s.y()); }},
      {"math.exp2", [](S s) { return s.times(s.emit.mul(s.y(), s.number(ln2))); }},
      {"math.expm1", [](S s) { return s.times(s.emit.add(s.y(), s.number(1))); }},
      {"math.log", [](S s) { return s.over(s.x()); }},
      {"math.log2", [](S s) { return s.over(s.emit.mul(s.x(), s.number(ln2))); }},
      {"math.log10", [](S s) { return s.over(s.emit.mul(s.x(), s.number(ln10))); }},
      {"math.log1p", [](S s) { return s.over(s.emit.add(s.x(), s.number(1))); }},
      {"math.sqrt", [](S s) { return s.over(s.emit.add(s.y(), s.y())); }},
      {"math.rsqrt", [](S s) { return s.times(s.emit.div(s.emit.mul(s.y(), s.number(-0.5)), s.x())); }},
      {"math.tanh", [](S s) { return s.times(s.emit.sub(s.number(1), s.emit.mul(s.y(), s.y()))); }},
      {"math.atan", [](S s) { return s.over(s.emit.add(s.number(1), s.emit.mul(s.x(), s.x()))); }},
      {"math.atan2", passThroughAngle},
      {"math.tan", [](S s) { return s.times(s.emit.add(s.number(1), s.emit.mul(s.y(), s.y()))); }},
      {"math.asin", [](S s) { return s.times(s.inverseRoot(-1)); }},
      {"math.acos", [](S s) { return s.minus(s.times(s.inverseRoot(-1))); }},
      {"math.asinh", [](S s) { return s.times(s.inverseRoot(1)); }},
      {"math.sinh", [](S s) { return s.times(math::CoshOp::create(s.emit, s.x())); }},
      {"math.cosh", [](S s) { return s.times(math::SinhOp::create(s.emit, s.x())); }},
      {"arith.remf", [](S s) { return s.k == 0 ? s.gradient : s.minus(s.times(math::TruncOp::create(s.emit, s.emit.div(s.other(), s.x())))); }},
      {"math.sin", [](S s) { return s.times(math::CosOp::create(s.emit, s.x())); }},
      {"math.cos", [](S s) { return s.minus(s.times(math::SinOp::create(s.emit, s.x()))); }},
      {"math.floor", stop}, {"math.ceil", stop}, {"math.trunc", stop},
      {"math.round", stop}, {"math.roundeven", stop}};
  // clang-format on
  return kRules.lookup(op->getName().getStringRef());
}

/// The floats of a score function that vary with its argument, or with one of the captures.
static DenseSet<Value> findVarying(Value score, ArrayRef<int64_t> captures) {
  DenseSet<Value> varying{getArgument(*score.getParentBlock(), FunctionArg::Score)};
  for (Operation *op : findSteps(score)) {
    const auto number = isa<ReadOp>(op) ? cast<ReadOp>(op).getCaptureAttr() : nullptr;
    const bool varies =
        number ? llvm::is_contained(captures, number.getInt())
               : llvm::any_of(op->getOperands(), [&](Value x) { return varying.contains(x); });
    if (varies && op->getNumResults() == 1 && isa<FloatType>(op->getResult(0).getType()))
      varying.insert(op->getResult(0));
  }
  return varying;
}

Operation *flash::findOpWithoutDerivative(Value score, ArrayRef<int64_t> captures) {
  if (!score)
    return nullptr;
  const DenseSet<Value> varying = findVarying(score, captures);
  DenseSet<Value> reached{score};
  const SmallVector<Operation *> steps = findSteps(score);
  for (Operation *op : llvm::reverse(steps)) {
    if (isa<ReadOp>(op) || !reached.contains(op->getResult(0)) ||
        !varying.contains(op->getResult(0)))
      continue;
    if (!findRule(op))
      return op;
    reached.insert_range(op->getOperands());
  }
  return nullptr;
}

ScoreGradients flash::emitScoreGradients(Emitter &emit, Value score, const IRMapping &values,
                                         Value gradient, ArrayRef<int64_t> captures) {
  const DenseSet<Value> varying = findVarying(score, captures);
  DenseMap<Value, Value> gradients{{score, gradient}};
  const Value zero = emit.f32(0);
  ScoreGradients found;
  const SmallVector<Operation *> steps = findSteps(score);
  for (Operation *op : llvm::reverse(steps)) {
    const Value incoming = gradients.lookup(op->getResult(0));
    if (!incoming || !varying.contains(op->getResult(0)))
      continue;
    if (auto read = dyn_cast<ReadOp>(op)) {
      found.reads.emplace_back(read, incoming);
      continue;
    }
    for (auto [k, operand] : llvm::enumerate(op->getOperands())) {
      if (!varying.contains(operand))
        continue;
      // A hidden key, or an arm that a select drops, may hold anything.
      Value share = findRule(op)({emit, values, op, static_cast<unsigned>(k), incoming});
      if (share != incoming)
        share = emit.select(emit.equal(incoming, zero), zero, share);
      Value &sum = gradients[operand];
      sum = sum ? emit.add(sum, share) : share;
    }
  }
  found.argument = gradients.lookup(getArgument(*score.getParentBlock(), FunctionArg::Score));
  if (!found.argument)
    found.argument = zero;
  return found;
}
