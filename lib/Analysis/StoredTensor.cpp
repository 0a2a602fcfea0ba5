#include "flash/Analysis/StoredTensor.h"

#include "flash/Analysis/ExprBuilder.h"
#include "flashrt/thresholds.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"

#include <cmath>
#include <cstring>

namespace mlir::flash {

std::optional<StoredTensor> StoredTensor::get(ElementsAttr elements) {
  StoredTensor stored;
  stored.type = elements.getShapedType();
  stored.count = stored.type.getNumElements();
  const Type element = stored.type.getElementType();
  if (!element.isSignlessInteger() && !element.isIndex() &&
      !isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(element))
    return std::nullopt;
  stored.width = element.isIndex() ? 64 : element.getIntOrFloatBitWidth();
  if (!llvm::is_contained({1U, 8U, 16U, 32U, 64U}, stored.width) || stored.count == 0)
    return std::nullopt;

  if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(elements)) {
    if (dense.isSplat() || stored.width == 1)
      stored.splatOrBits = dense;
    else
      stored.bytes = dense.getRawData().data();
    return stored;
  }
  auto resource = dyn_cast<DenseResourceElementsAttr>(elements);
  if (!resource || std::ssize(resource.getData()) != stored.count * ((stored.width + 7) / 8))
    return std::nullopt;
  stored.bytes = resource.getData().data();
  return stored;
}

std::optional<StoredTensor> StoredTensor::get(Expr read) {
  ElementsAttr elements = read->table;
  if (read->is(Kind::Load))
    matchPattern(read->value, m_Constant(&elements));
  return elements ? get(elements) : std::nullopt;
}

double StoredTensor::operator[](int64_t index) const {
  if (splatOrBits && width == 1)
    return splatOrBits.getValues<bool>()[index];

  const char *at =
      splatOrBits ? splatOrBits.getRawData().data() : bytes + index * llvm::divideCeil(width, 8);
  auto read = [&](auto number) {
    std::memcpy(&number, at, sizeof number);
    return number;
  };
  const Type element = type.getElementType();
  if (auto real = dyn_cast<FloatType>(element)) {
    if (width == 16)
      return APFloat(real.getFloatSemantics(), APInt(16, read(uint16_t()))).convertToDouble();
    return width == 32 ? read(float()) : read(double());
  }
  const int64_t n = width == 1    ? read(int8_t()) & 1
                    : width == 8  ? read(int8_t())
                    : width == 16 ? read(int16_t())
                    : width == 32 ? read(int32_t())
                                  : read(int64_t());
  return std::abs(static_cast<double>(n)) < 0x1p52 ? static_cast<double>(n) : NAN;
}

std::optional<SmallVector<int64_t>> StoredTensor::fitAffine() const {
  auto isSmallInteger = [](double x) { return std::abs(x) < 0x1p31 && x == std::trunc(x); };
  const ArrayRef<int64_t> shape = getShape();
  const double first = (*this)[0];
  if (!isSmallInteger(first))
    return std::nullopt;

  SmallVector<int64_t> fit;
  for (auto [size, stride] : llvm::zip_equal(shape, computeStrides(shape))) {
    const double step = size > 1 ? (*this)[stride] - first : 0;
    if (!isSmallInteger(step))
      return std::nullopt;
    fit.push_back(static_cast<int64_t>(step));
  }
  for (int64_t index = 0; index < count; ++index) {
    double expected = first;
    for (int64_t rest = index, axis = shape.size(); axis-- > 0; rest /= shape[axis])
      expected += static_cast<double>(fit[axis]) * static_cast<double>(rest % shape[axis]);
    if ((*this)[index] != expected)
      return std::nullopt;
  }
  fit.push_back(static_cast<int64_t>(first));
  return fit;
}

std::optional<StoredTensor::TwoValues> StoredTensor::fitTwoValues() const {
  double low = (*this)[0], high = low;
  for (int64_t index = 0; index < count; ++index) {
    const double x = (*this)[index];
    if (std::isnan(x) || (x != low && x != high && low != high))
      return std::nullopt;
    std::tie(low, high) = std::pair(std::min(low, x), std::max(high, x));
  }
  if (low == high || (low > flashrt::greatestHiddenScore && (low != 0 || high != 1)))
    return std::nullopt;

  const ArrayRef<int64_t> matrix = getShape().take_back(2);
  if (matrix.size() < 2 || matrix[0] == 1 || matrix[1] == 1 || matrix[0] * matrix[1] != count)
    return TwoValues{high, low};
  auto distance = [&](int64_t index) { return index % matrix[1] - index / matrix[1]; };
  for (TwoValues fit : {TwoValues{high, low}, TwoValues{low, high}}) {
    int64_t lo = matrix[1], hi = -matrix[0];
    for (int64_t index = 0; index < count; ++index)
      if ((*this)[index] == fit.inside)
        std::tie(lo, hi) = std::pair(std::min(lo, distance(index)), std::max(hi, distance(index)));
    fit.band = {lo, hi};
    if (llvm::all_of(llvm::seq(count), [&](int64_t index) {
          return ((*this)[index] == fit.inside) == (lo <= distance(index) && distance(index) <= hi);
        }))
      return fit;
  }
  return TwoValues{high, low};
}

Interval StoredTensor::bounds() const {
  Interval bounds{kInfinity, -kInfinity};
  for (int64_t index = 0; index < count; ++index) {
    const double x = (*this)[index];
    if (std::isnan(x))
      return {};
    bounds = bounds | Interval{x, x};
  }
  return bounds;
}

namespace {

/// An expression as straight-line code over doubles.
class Program {
public:
  /// Returns the step that computes `e`, if it can be computed.
  std::optional<unsigned> append(Expr e) {
    if (auto known = numbering.find(e); known != numbering.end())
      return known->second;
    if (e->is(Kind::Dim) || e->is(Kind::Scalar) || e->is(Kind::Opaque) ||
        (e->is(Kind::Integer) && std::isinf(e->bounds.magnitude())))
      return std::nullopt;

    Step step{e};
    if (e->is(Kind::Load) || e->is(Kind::Table)) {
      step.stored = StoredTensor::get(e);
      if (!step.stored)
        return std::nullopt;
      largestConstant = std::max(largestConstant, step.stored->size());
    }
    for (Expr input : e->inputs()) {
      const std::optional<unsigned> number = append(input);
      if (!number)
        return std::nullopt;
      step.inputs.push_back(*number);
    }
    steps.push_back(std::move(step));
    values.push_back(0);
    return numbering[e] = steps.size() - 1;
  }

  /// Runs every step but the variables, which the caller has set in `values`.
  LogicalResult run() {
    for (auto [step, value] : llvm::zip_equal(steps, values)) {
      if (!step.node->is(Kind::Var))
        value = compute(step);
      if (std::isnan(value))
        return failure();
    }
    return success();
  }

  SmallVector<double> values;
  int64_t largestConstant = 0;

private:
  struct Step {
    Expr node;
    SmallVector<unsigned, 4> inputs;
    std::optional<StoredTensor> stored;
  };

  double compute(const Step &step) const {
    const Expr e = step.node;
    auto in = [&](size_t k) { return k < step.inputs.size() ? values[step.inputs[k]] : 0; };
    auto holds = [&](unsigned input) { return values[input] != 0; };
    switch (e->kind) {
    case Kind::Integer:
      return e->integer();
    case Kind::Boolean:
      return e->isTrue();
    case Kind::Real:
      return e->real;
    case Kind::Load:
    case Kind::Table: {
      int64_t index = 0;
      for (auto [axis, size] : llvm::enumerate(step.stored->getShape())) {
        if (in(axis) < 0 || in(axis) >= size)
          return NAN;
        index = index * size + static_cast<int64_t>(in(axis));
      }
      return (*step.stored)[index];
    }
    case Kind::Sum:
    case Kind::Product: {
      double total = e->is(Kind::Sum) ? e->numbers.back() : 1;
      for (size_t k = 0; k < step.inputs.size(); ++k)
        total = e->is(Kind::Sum) ? total + in(k)*e->numbers[k] : total * in(k);
      return std::abs(total) < 0x1p52 ? total : NAN;
    }
    case Kind::FloorDiv:
      return std::floor(in(0) / in(1));
    case Kind::NonNegative:
      return in(0) >= 0;
    case Kind::Less:
      return in(0) < in(1);
    case Kind::Equal:
      return in(0) == in(1);
    case Kind::Compare:
      return evaluateComparison(e->predicate(), in(0), in(1));
    case Kind::Not:
      return in(0) == 0;
    case Kind::And:
      return llvm::all_of(step.inputs, holds);
    case Kind::Or:
      return llvm::any_of(step.inputs, holds);
    case Kind::Select:
      return in(0) != 0 ? in(1) : in(2);
    default:
      return roundTo(evaluateFloat(e->kind, in(0), in(1)), e->type);
    }
  }

  SmallVector<Step> steps;
  DenseMap<Expr, unsigned> numbering;
};

} // namespace

std::optional<std::vector<float>> tabulate(Expr e, ArrayRef<Expr> vars) {
  Program program;
  const std::optional<unsigned> result = program.append(e);
  if (!result || (e->vars & ~varsOf(vars)))
    return std::nullopt;

  // A stored triangle may be combined with a small table for each sequence or head.
  constexpr double kSlack = 16;
  constexpr double kMaxPoints = 1 << 26; // 256 MiB, or a mask for 8,192 tokens.
  double count = 1;
  SmallVector<std::pair<unsigned, int64_t>> axes;
  for (Expr var : vars) {
    if (!var->extent()->is(Kind::Integer))
      return std::nullopt;
    axes.emplace_back(*program.append(var), var->extent()->integer());
    count *= axes.back().second;
  }
  if (count == 0 || count > std::min(kSlack * program.largestConstant, kMaxPoints))
    return std::nullopt;

  std::vector<float> table(static_cast<size_t>(count));
  for (float &entry : table) {
    if (failed(program.run()))
      return std::nullopt;
    entry = static_cast<float>(program.values[*result]);
    for (auto [step, size] : llvm::reverse(axes)) {
      if (++program.values[step] < size)
        break;
      program.values[step] = 0;
    }
  }
  return table;
}

Interval FloatBounds::of(Expr e) {
  if (auto found = known.find(e); found != known.end())
    return found->second;
  const Interval bounds = compute(e);
  return known[e] = bounds;
}

Interval FloatBounds::compute(Expr e) {
  auto rounded = [&](Interval x) {
    return Interval{roundTo(x.lo, e->type), roundTo(x.hi, e->type)};
  };
  auto in = [&](unsigned k) { return of(e->operand(k)); };
  switch (e->kind) {
  case Kind::Real:
    return std::isnan(e->real) ? Interval() : Interval{e->real, e->real};
  case Kind::Load:
  case Kind::Table: {
    const std::optional<StoredTensor> stored = StoredTensor::get(e);
    return stored ? stored->bounds() : Interval();
  }
  case Kind::Select:
    return in(1) | in(2);
  case Kind::ToFloat: {
    const Interval integer = e->input()->bounds;
    return rounded({std::max(integer.lo, -0x1p63), std::min(integer.hi, 0x1p63)});
  }
  case Kind::Cast:
    return rounded(in(0));
  case Kind::Neg:
    return {-in(0).hi, -in(0).lo};
  case Kind::Add:
    return rounded(in(0) + in(1));
  case Kind::Mul:
    return rounded(in(0) * in(1));
  case Kind::Div:
    return in(1).lo > 0 || in(1).hi < 0 ? rounded(in(0) * Interval{1 / in(1).hi, 1 / in(1).lo})
                                        : Interval();
  case Kind::Max:
    return {std::max(in(0).lo, in(1).lo), std::max(in(0).hi, in(1).hi)};
  case Kind::MaxNum: // Either operand alone, if the other is NaN.
    return {e->rhs()->isConstant() ? in(1).lo : (in(0) | in(1)).lo, std::max(in(0).hi, in(1).hi)};
  case Kind::Exp:
  case Kind::Exp2:
    return {0, kInfinity};
  case Kind::Tanh:
    return {-1, 1};
  default:
    return {};
  }
}

} // namespace mlir::flash
