// Expresses an existing tensor's elements under other axes, by slices and reshapes alone.
//
//   qkv[b * S + i, 768 + 64 * h + d]   becomes   extract_slice qkv[0, 768] [B * S, 768]
//                                                expand_shape into [B, S, 12, 64]
#include "flash/Analysis/Materializer.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flash {

/// How to take one axis of the origin apart. It is expanded into as many parts as there are runs,
/// and a slice of each part leaves one run of adjacent variables.
struct Materializer::Cut {
  struct Part {
    Axis run;
    Expr stride, size, offset;
  };
  SmallVector<Part, 2> parts;
};

/// Appends `stride` for each variable of an index, and returns what is left; null unless linear.
static Expr findStrides(ExprBuilder &b, Expr index,
                        SmallVectorImpl<std::pair<Expr, Expr>> &digits) {
  for (Expr var : listVars(index)) {
    Expr rest = b.substitute(index, var, b.integer(0));
    Expr stride = b.divideExactly(b.sub(index, rest), var);
    if (!stride || stride->vars || stride->bounds.lo < 0)
      return nullptr;
    digits.emplace_back(var, stride);
    index = rest;
  }
  return index;
}

std::optional<SmallVector<Materializer::Cut, 0>> Materializer::planView(Origin origin,
                                                                        ArrayRef<Axis> axes) {
  const Axis wanted = flatten(axes);
  ArrayRef<Expr> ahead = wanted;
  SmallVector<Cut, 0> cuts;
  for (auto [index, extent] : llvm::zip_equal(origin.indices, extents(origin.tensor))) {
    SmallVector<std::pair<Expr, Expr>> digits;
    Expr offset = findStrides(b, index, digits);
    if (!offset || digits.size() > ahead.size())
      return std::nullopt;

    // The variables must come in the wanted order, each stride a multiple of the next.
    Cut &cut = cuts.emplace_back();
    for (Expr var : ahead.take_front(digits.size())) {
      const auto *digit = llvm::find_if(digits, [&](auto pair) { return pair.first == var; });
      if (digit == digits.end())
        return std::nullopt;
      if (cut.parts.empty() || cut.parts.back().stride != b.mul(digit->second, var->extent()))
        cut.parts.emplace_back();
      cut.parts.back().run.push_back(var);
      cut.parts.back().stride = digit->second;
    }
    ahead = ahead.drop_front(digits.size());
    if (cut.parts.empty())
      cut.parts.push_back({{}, b.integer(1)});

    Expr span = extent;
    for (Cut::Part &part : cut.parts) {
      Expr step = &part == &cut.parts.back() ? b.integer(1) : part.stride;
      part.size = b.divideExactly(span, step);
      if (!part.size)
        return std::nullopt;
      part.offset = b.floorDiv(offset, step);
      part.stride = b.divideExactly(part.stride, step);
      offset = b.sub(offset, b.mul(part.offset, step));
      span = step;
      // The first part is in range because the index is.
      if (&part != &cut.parts.front() &&
          !b.isBelow(b.add(part.offset, b.mul(indexOf(b, part.run), part.stride)), part.size))
        return std::nullopt;
    }
  }
  return ahead.empty() ? std::optional(cuts) : std::nullopt;
}

std::optional<unsigned> Materializer::rankView(Expr e, ArrayRef<Axis> axes, Type element) {
  for (auto [rank, origin] : llvm::enumerate(availableOrigins(e)))
    if (getElementTypeOrSelf(origin.tensor) == element && planView(origin, axes))
      return rank;
  return std::nullopt;
}

Value Materializer::tryView(Expr e, ArrayRef<Axis> axes, Type element) {
  if (e->is(Kind::Table) && e->table.getElementType() == element)
    if (const Axis vars = flatten(axes); e->operands == ArrayRef(vars)) {
      const auto loops = llvm::map_to_vector(vars, [](Expr var) { return Axis{var}; });
      return regroup(arith::ConstantOp::create(builder, cast<TypedAttr>(e->table)), loops, axes);
    }
  const std::optional<unsigned> rank = rankView(e, axes, element);
  if (!rank)
    return nullptr;
  const Origin origin = availableOrigins(e)[*rank];
  return createView(origin.tensor, *planView(origin, axes), axes);
}

Value Materializer::createView(Value tensor, ArrayRef<Cut> cuts, ArrayRef<Axis> axes) {
  SmallVector<SmallVector<Expr>> groups;
  SmallVector<Cut::Part> parts;
  for (const Cut &cut : cuts) {
    groups.push_back(llvm::map_to_vector(cut.parts, [](const Cut::Part &p) { return p.size; }));
    parts.append(cut.parts);
  }
  tensor = expand(tensor, groups);

  if (llvm::any_of(parts,
                   [&](const Cut::Part &part) { return sizeOf(b, part.run) != part.size; })) {
    SmallVector<OpFoldResult> offsets, sizes, strides;
    for (const Cut::Part &part : parts) {
      offsets.push_back(size(part.offset));
      sizes.push_back(size(sizeOf(b, part.run)));
      strides.push_back(size(part.stride));
    }
    tensor = tensor::ExtractSliceOp::create(builder, tensor, offsets, sizes, strides);
  }
  return regroup(tensor, llvm::map_to_vector(parts, [](const Cut::Part &p) { return p.run; }),
                 axes);
}

/// Expands each axis into axes of its group's sizes.
Value Materializer::expand(Value tensor, ArrayRef<SmallVector<Expr>> groups) {
  SmallVector<Expr> before, after;
  SmallVector<ReassociationIndices> reassociation;
  for (const SmallVector<Expr> &group : groups) {
    reassociation.push_back(
        llvm::to_vector<2>(llvm::seq<int64_t>(after.size(), after.size() + group.size())));
    before.push_back(b.product(group));
    after.append(group);
  }
  const Type element = getElementTypeOrSelf(tensor);
  tensor = castTo(tensor, typeOf(before, element));
  if (before.size() == after.size())
    return tensor;
  return tensor::ExpandShapeOp::create(builder, typeOf(after, element), tensor, reassociation,
                                       llvm::map_to_vector(after, [&](Expr e) { return size(e); }));
}

/// Reshapes between two groupings of the same variables, through the coarsest that refines both.
Value Materializer::regroup(Value tensor, ArrayRef<Axis> from, ArrayRef<Axis> to) {
  const Type element = getElementTypeOrSelf(tensor);
  const RankedTensorType type =
      typeOf(llvm::map_to_vector(to, [&](const Axis &axis) { return sizeOf(b, axis); }), element);
  if (from.empty() || to.empty()) {
    const SmallVector<ReassociationIndices> none;
    if (from.empty())
      return to.empty() ? tensor : tensor::ExpandShapeOp::create(builder, type, tensor, none);
    const SmallVector<Expr> ones(from.size(), b.integer(1));
    return tensor::CollapseShapeOp::create(builder, type, castTo(tensor, typeOf(ones, element)),
                                           none);
  }

  SmallVector<SmallVector<Expr>> expansion(from.size());
  SmallVector<ReassociationIndices> collapse(to.size());
  int64_t fine = 0;
  for (size_t f = 0, t = 0, usedF = 0, usedT = 0; f < from.size() || t < to.size(); ++fine) {
    const ArrayRef<Expr> x =
        f < from.size() ? ArrayRef(from[f]).drop_front(usedF) : ArrayRef<Expr>();
    const ArrayRef<Expr> y = t < to.size() ? ArrayRef(to[t]).drop_front(usedT) : ArrayRef<Expr>();
    const size_t shared = std::min(x.size(), y.size());
    expansion[std::min(f, from.size() - 1)].push_back(sizeOf(b, x.take_front(shared)));
    collapse[std::min(t, to.size() - 1)].push_back(fine);
    usedF = shared == x.size() ? 0 : usedF + shared;
    usedT = shared == y.size() ? 0 : usedT + shared;
    f += f < from.size() && shared == x.size();
    t += t < to.size() && shared == y.size();
  }
  tensor = expand(tensor, expansion);
  return fine == type.getRank() ? tensor
                                : tensor::CollapseShapeOp::create(builder, type, tensor, collapse);
}

} // namespace mlir::flash
