// Recovers structure from constants. Each guess is checked against every stored element.
#include "Match.h"

#include "llvm/ADT/IntEqClasses.h"

#include <cmath>

namespace mlir::flash {
namespace {

/// Values at every point of some variables, in row-major order. NaN marks one that does not matter.
struct Grid {
  Axis vars;
  std::vector<float> values;

  /// Drops the variables along which nothing changes, from the first on.
  void shrink() {
    for (size_t k = 0, outer = 1; k < vars.size();) {
      const size_t size = vars[k]->extent()->integer(), inner = values.size() / outer / size;
      std::vector<float> merged(outer * inner, NAN);
      bool same = true;
      for (size_t at = 0; at < values.size() && same; ++at) {
        float &target = merged[at / (size * inner) * inner + at % inner];
        same = std::isnan(target) || std::isnan(values[at]) || target == values[at];
        target = std::fmax(target, values[at]);
      }
      if (same) {
        values = std::move(merged);
        vars.erase(vars.begin() + k);
      } else {
        outer *= size;
        ++k;
      }
    }
  }

  Expr toExpr(ExprBuilder &b, Type element) {
    shrink();
    const auto type = RankedTensorType::get(
        llvm::map_to_vector(vars, [](Expr var) { return var->extent()->integer(); }), element);
    auto store = [&](auto zero) {
      SmallVector<decltype(zero)> elements;
      for (float x : values)
        elements.push_back(std::isnan(x) ? zero : static_cast<decltype(zero)>(x));
      return b.table(DenseElementsAttr::get(type, ArrayRef(elements)), vars);
    };
    return element.isF32() ? store(0.0F) : element.isInteger(1) ? store(false) : store(int32_t(0));
  }
};

/// A grid whose last variables are the queries and the keys, as a stack of matrices.
struct Matrices {
  static std::optional<Matrices> get(ExprBuilder &b, const Roles &roles, const Grid &grid) {
    const Axis last = flatten({roles.queries, roles.keys});
    if (roles.queries.empty() || ArrayRef(grid.vars).take_back(last.size()) != ArrayRef(last))
      return std::nullopt;
    const int64_t rows = sizeOf(b, roles.queries)->integer();
    const int64_t columns = sizeOf(b, roles.keys)->integer();
    // Distances and the numbers of segments are kept as floats too.
    if ((rows + columns) * (std::ssize(grid.values) / rows / columns) > 1 << 24)
      return std::nullopt;
    return Matrices{Axis(ArrayRef(grid.vars).drop_back(last.size())), grid.values,
                    std::ssize(grid.values) / rows / columns, rows, columns};
  }

  /// Whether `test(matrix, row, column, value)` holds everywhere.
  template <typename Test>
  bool all(Test test) const {
    const float *value = values.data();
    for (int64_t n = 0; n < count; ++n)
      for (int64_t i = 0; i < rows; ++i)
        for (int64_t j = 0; j < columns; ++j)
          if (!test(n, i, j, *value++))
            return false;
    return true;
  }

  Axis outer;
  ArrayRef<float> values;
  int64_t count, rows, columns;
};

/// The tightest conjunction of a band, padding and segments that admits every visible key. If that
/// admits no others, the parts that it can do without are dropped.
class MaskFit {
public:
  explicit MaskFit(const Matrices &m)
      : m(m), queryValid(m.count * m.rows), keyValid(m.count * m.columns),
        first(m.count, m.columns), last(m.count, -m.rows) {
    // A segment is a set of keys and queries that visibility connects.
    llvm::IntEqClasses segments(keyValid.size() + queryValid.size());
    m.all([&](int64_t n, int64_t i, int64_t j, double visible) {
      if (visible != 0) {
        queryValid[n * m.rows + i] = keyValid[n * m.columns + j] = 1;
        first[n] = std::min<float>(first[n], j - i);
        last[n] = std::max<float>(last[n], j - i);
        segments.join(n * m.columns + j, keyValid.size() + n * m.rows + i);
      }
      return true;
    });
    for (size_t at = 0; at < keyValid.size() + queryValid.size(); ++at)
      (at < keyValid.size() ? keySegments : querySegments).push_back(segments.findLeader(at));
  }

  Expr recover(ExprBuilder &b, const Roles &roles) {
    // One band for all, or one width at an offset for each.
    float width = 0;
    for (auto [lo, hi] : llvm::zip_equal(first, last))
      width = std::max(width, hi - lo);
    const std::vector<float> ownLast = last;
    llvm::fill(last, *llvm::max_element(last));
    span = last[0] - *llvm::min_element(first);
    if (!fits()) {
      std::tie(last, span) = std::pair(ownLast, width);
      if (!fits())
        return nullptr;
    }
    for (bool *part : {&hasSegments, &hasQueryValid, &hasKeyValid, &hasLeft, &hasRight}) {
      *part = false;
      *part = !fits();
    }

    const Type i1 = IntegerType::get(b.getContext(), 1), i32 = IntegerType::get(b.getContext(), 32);
    auto table = [&](const Axis &axis, const std::vector<float> &values, Type type) {
      return Grid{flatten({m.outer, axis}), values}.toExpr(b, type);
    };
    Expr beyond =
        b.sub(b.sub(indexOf(b, roles.keys), indexOf(b, roles.queries)), table({}, last, i32));
    SmallVector<Expr> parts;
    if (hasRight)
      parts.push_back(b.nonNegative(b.mul(beyond, -1)));
    if (hasLeft)
      parts.push_back(b.nonNegative(b.add(beyond, static_cast<int64_t>(span))));
    if (hasQueryValid)
      parts.push_back(table(roles.queries, queryValid, i1));
    if (hasKeyValid)
      parts.push_back(table(roles.keys, keyValid, i1));
    if (hasSegments)
      parts.push_back(
          b.equal(table(roles.queries, querySegments, i32), table(roles.keys, keySegments, i32)));
    return b.all(parts);
  }

private:
  bool fits() const {
    return m.all([&](int64_t n, int64_t i, int64_t j, double visible) {
      const int64_t query = n * m.rows + i, key = n * m.columns + j;
      return (visible != 0) ==
             ((!hasRight || j - i <= last[n]) && (!hasLeft || j - i >= last[n] - span) &&
              (!hasQueryValid || queryValid[query] != 0) && (!hasKeyValid || keyValid[key] != 0) &&
              (!hasSegments || querySegments[query] == keySegments[key]));
    });
  }

  const Matrices &m;
  std::vector<float> queryValid, keyValid, querySegments, keySegments;
  std::vector<float> first, last; ///< The least and greatest visible `key - query` of each matrix.
  float span = 0;
  bool hasRight = true, hasLeft = true, hasQueryValid = true, hasKeyValid = true,
       hasSegments = true;
};

} // namespace

/// Null if the grid has no structure.
static Expr fitMask(ExprBuilder &b, const Roles &roles, const Grid &grid) {
  const std::optional<Matrices> matrices = Matrices::get(b, roles, grid);
  return matrices ? MaskFit(*matrices).recover(b, roles) : nullptr;
}

/// `-slope * |position - key|`, if that gives the grid to within the rounding of f32; or null.
static Expr fitAlibi(MatchContext &cx, const Roles &roles, const Grid &grid) {
  ExprBuilder &b = cx.b;
  const std::optional<Matrices> m = Matrices::get(b, roles, grid);
  if (!m)
    return nullptr;
  constexpr double kTolerance = 4 * 0x1p-24;
  for (int64_t offset : {int64_t(0), m->columns - m->rows}) {
    std::vector<float> slopes(m->count, NAN);
    if (!m->all([&](int64_t n, int64_t i, int64_t j, double value) {
          const double distance = std::abs(i + offset - j);
          if (std::isnan(value) || distance == 0)
            return std::isnan(value) || value == 0;
          slopes[n] = std::isnan(slopes[n]) ? -value / distance : slopes[n];
          return std::isfinite(value) &&
                 std::abs(slopes[n] * distance + value) <= kTolerance * std::abs(value);
        }))
      continue;
    Expr ahead = b.sub(b.add(indexOf(b, roles.queries), offset), indexOf(b, roles.keys));
    Expr minusDistance = b.select(b.nonNegative(ahead), b.mul(ahead, -1), ahead);
    return b.apply(Kind::Mul, Grid{m->outer, slopes}.toExpr(b, cx.f32),
                   b.toFloat(minusDistance, cx.f32));
  }
  return nullptr;
}

static Expr recover(MatchContext &cx, const Roles &roles, Expr e) {
  ExprBuilder &b = cx.b;
  Grid grid;
  for (Expr var : flatten({roles.batch, roles.heads(), roles.queries, roles.keys}))
    if (e->dependsOn(var->vars))
      grid.vars.push_back(var);
  std::optional<std::vector<float>> values = tabulate(e, grid.vars);
  if (!values)
    return e;
  grid.values = std::move(*values);
  const size_t stored = grid.values.size();
  grid.shrink();
  auto smallest = [&] { return grid.values.size() < stored ? grid.toExpr(b, e->type) : e; };
  if (e->type.isInteger(1)) {
    Expr structure = fitMask(b, roles, grid);
    return structure ? structure : smallest();
  }

  // A bias, perhaps with a mask of one value written into it.
  const double hidden = *llvm::min_element(grid.values);
  if (Expr alibi = fitAlibi(cx, roles, grid))
    return alibi;
  if (!hides(hidden) || grid.vars.empty() ||
      llvm::any_of(grid.values, [&](double x) { return hides(x) && x != hidden; }))
    return smallest();

  Grid visible = grid;
  for (auto [flag, value] : llvm::zip_equal(visible.values, grid.values)) {
    flag = value != hidden;
    value = value != hidden ? value : NAN;
  }
  visible.shrink();
  grid.shrink();
  Expr condition = fitMask(b, roles, visible), bias = fitAlibi(cx, roles, grid);
  return b.select(condition ? condition : visible.toExpr(b, IntegerType::get(b.getContext(), 1)),
                  bias ? bias : grid.toExpr(b, cx.f32), b.real(hidden, cx.f32));
}

Expr recoverConstant(MatchContext &cx, const Roles &roles, Expr e) {
  if (!e->isPartial || !e->vars)
    return e;
  Expr &known = cx.recoveredConstants[{e, varsOf(roles.queries), varsOf(roles.keys)}];
  if (!known)
    known = recover(cx, roles, e);
  return known;
}

} // namespace mlir::flash
