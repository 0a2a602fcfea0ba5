// Attention over a cache that is never concatenated with the new tokens:
//
//   p = softmax(concat(q . k1, q . k2))            p = softmax(q . concat(k1, k2))
//   y = p[:n] . v1 + p[n:] . v2             ==>    y = p . concat(v1, v2)
//
// This joins the products with the values, and Scores.cpp those with the keys. Two ops and a merge
// would save the copies, but an lse next to a finite mask is too coarse to weigh them by.
#include "Match.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::flash {

Pieces::Pieces(MatchContext &cx, ArrayRef<Piece> pieces, ArrayRef<Expr> keys) : list(pieces) {
  ExprBuilder &b = cx.b;
  auto storedAs = [](const Piece &piece) { return stripWidening(piece.element)->type; };
  const bool agree = llvm::all_equal(llvm::map_range(pieces, storedAs));
  const Type type = agree ? storedAs(pieces[0]) : cx.f32;
  for (Piece &piece : list) {
    piece.element = b.cast(piece.element, type);
    Expr whole =
        piece.keys.empty() ? piece.element : b.substitute(piece.element, piece.keys[0], keys[0]);
    standIn = standIn ? b.apply(Kind::Add, standIn, whole) : whole;
  }
}

/// Usually some piece's part holds for the others too: `j <= i` among the new tokens is true of the
/// whole cache before them. Otherwise each part is confined to its piece, with its masks outermost.
Expr Pieces::join(ExprBuilder &b, ArrayRef<Expr> parts, Expr key) const {
  SmallVector<Expr> offsets{b.integer(0)};
  for (const Piece &piece : list)
    offsets.push_back(b.add(offsets.back(), sizeOf(b, piece.keys)));
  auto at = [&](size_t n, Expr part, Expr index) {
    return list[n].keys.empty() ? part : b.substitute(part, list[n].keys[0], index);
  };
  auto extended = [&](size_t n, Expr part) { return at(n, part, b.sub(key, offsets[n])); };
  auto within = [&](size_t n, Expr whole) {
    return b.substitute(whole, key, b.add(offsets[n], indexOf(b, list[n].keys)));
  };
  const auto all = llvm::seq(parts.size());
  for (const size_t n : all)
    if (Expr whole = extended(n, parts[n]);
        llvm::all_of(all, [&](size_t other) { return within(other, whole) == parts[other]; }))
      return whole;

  const bool isCondition = parts[0]->type.isInteger(1);
  Expr zero = isCondition ? nullptr : b.real(0, parts[0]->type), whole = zero;
  for (const size_t n : all) {
    Expr isOwn = b.all({b.negate(b.less(key, offsets[n])), b.less(key, offsets[n + 1])});
    auto inRange = [&](Expr part) {
      return at(n, part, b.select(isOwn, b.sub(key, offsets[n]), b.integer(0)));
    };
    auto confine = [&](Expr condition) {
      return b.all(llvm::map_to_vector(conjunctsOf(condition), [&](Expr test) {
        Expr plain = extended(n, test);
        auto passes = [&](size_t other) { return other == n || within(other, plain)->isTrue(); };
        return llvm::all_of(all, passes) ? plain : b.any({b.negate(isOwn), inRange(test)});
      }));
    };
    if (isCondition) {
      whole = whole ? b.all({whole, confine(parts[n])}) : confine(parts[n]);
      continue;
    }
    for (Expr term : termsOf(parts[n])) {
      auto isHidden = [](Expr arm) { return arm->is(Kind::Real) && hides(arm->real); };
      Expr confined = b.select(isOwn, inRange(term), zero);
      for (const bool truth : {true, false})
        if (term->is(Kind::Select) && isHidden(term->arm(!truth)))
          confined = b.select(confine(truth ? term->condition() : b.negate(term->condition())),
                              b.select(isOwn, inRange(term->arm(truth)), zero), term->arm(!truth));
      whole = b.apply(Kind::Add, whole, confined);
    }
  }
  return whole;
}

Value findSumOfProducts(Value softmax) {
  Block *block = softmax.getParentBlock();
  llvm::SmallSetVector<Operation *, 8> pending;
  bool slices = false, sums = false;
  Value reached = softmax;
  for (unsigned steps = 0; steps < kMaxOpsToProduct; ++steps) {
    for (Operation *user : reached.getUsers())
      if (!isa<tensor::DimOp>(user))
        pending.insert(block->findAncestorOpInBlock(*user));
    if (pending.empty() || pending.contains(nullptr))
      return nullptr;
    Operation *op = *llvm::min_element(pending, std::mem_fn(&Operation::isBeforeInBlock));
    pending.remove(op);
    if (op->getNumResults() != 1)
      return nullptr;
    reached = op->getResult(0);
    const bool isSum = getCombiner(reached) == Combiner::Sum;
    if (!isSum && !isElementwiseOrView(op))
      return nullptr;
    slices |= isa<tensor::ExtractSliceOp>(op);
    sums |= isSum;
    if (sums && pending.empty())
      return slices ? reached : nullptr;
  }
  return nullptr;
}

namespace {

/// One product, `probability * value` summed over its own keys.
struct Part {
  Pieces::Piece value;
  Expr probability;

  /// Where the probability lies in `tensor`, if it has been read from there.
  ArrayRef<Expr> indicesIn(ElementAnalysis &analysis, Value tensor) const {
    for (Expr e = probability;; e = e->input()) {
      for (const ElementAnalysis::Origin &origin : analysis.originsOf(e))
        if (origin.tensor == tensor)
          return origin.indices;
      if (!e->is(Kind::Cast))
        return {};
    }
  }
};

} // namespace

/// Sorts the addends of `sum` into the products, and the total of the rest. A single key makes a
/// product that needs no reduction, and one product may be what another starts from.
static SmallVector<Part> findParts(MatchContext &cx, Expr sum, Value softmax, Expr &addend) {
  ExprBuilder &b = cx.b;
  auto weighs = [&](Expr e) {
    return findNode(e, [&](Expr part) { return part->is(Kind::Load) && part->value == softmax; });
  };
  SmallVector<Part> parts;
  SmallVector<Expr> pending{sum};
  for (unsigned steps = 0; !pending.empty(); ++steps) {
    Expr next = pending.pop_back_val(), term = stripCasts(next);
    if (term->is(Kind::Add) && steps < kMaxBranches) {
      pending.append({term->rhs(), term->lhs()});
      continue;
    }
    Axis keys;
    Expr start = nullptr;
    if (isReduction(term, Combiner::Sum) &&
        cx.analysis.placeOf(term->value) > cx.analysis.placeOf(softmax)) {
      const SmallVector<Expr> extents = cx.analysis.reducedExtents(term);
      if (extents.size() > 1)
        return {};
      keys = Frame::declare(b, extents, Frame::kKeySlots);
      start = cx.analysis.initialValue(term);
      term = cx.analysis.reducedTerm(term, keys);
    }
    if (!term)
      return {};
    if (!weighs(term)) {
      addend = b.apply(Kind::Add, addend, b.cast(next, cx.f32));
      continue;
    }
    term = stripCasts(term);
    if (!term->is(Kind::Mul) || (weighs(term->lhs()) && weighs(term->rhs())))
      return {};
    const unsigned k = weighs(term->lhs()) ? 0 : 1;
    parts.push_back({{keys, term->operand(1 - k)}, term->operand(k)});
    if (start)
      pending.push_back(start);
  }
  return parts;
}

/// If the parts read adjacent slices that make up one axis of `tensor`, puts them in that order and
/// returns the tensor's indices, with null for that axis.
static SmallVector<Expr> tile(MatchContext &cx, Value tensor, MutableArrayRef<Part> parts) {
  ExprBuilder &b = cx.b;
  auto indicesOf = [&](const Part &part) { return part.indicesIn(cx.analysis, tensor); };
  if (llvm::any_of(parts, [&](const Part &part) { return indicesOf(part).empty(); }))
    return {};
  SmallVector<Expr> indices(indicesOf(parts[0]));
  const size_t axis = std::ranges::mismatch(indices, indicesOf(parts[1])).in1 - indices.begin();
  if (axis == indices.size())
    return {};

  Expr offset = b.integer(0);
  for (Part *slot = parts.begin(); slot != parts.end(); ++slot) {
    Part *next = std::find_if(slot, parts.end(), [&](const Part &part) {
      indices[axis] = b.add(offset, indexOf(b, part.value.keys));
      return indicesOf(part) == ArrayRef(indices);
    });
    if (next == parts.end())
      return {};
    std::swap(*slot, *next);
    offset = b.add(offset, sizeOf(b, slot->value.keys));
  }
  indices[axis] = nullptr;
  return offset == cx.analysis.extent(tensor, axis) ? indices : SmallVector<Expr>();
}

FailureOr<JoinedSum> joinProducts(MatchContext &cx, Expr sum, Value softmax) {
  ExprBuilder &b = cx.b;
  JoinedSum joined{.addend = b.real(0, cx.f32)};
  SmallVector<Part> parts = findParts(cx, sum, softmax, joined.addend);
  if (parts.size() < 2)
    return failure(); // The reason why it is no single product stands.

  // The tensor that was sliced is the last that all the parts come from.
  Expr probability = parts[0].probability;
  for (Expr e = probability; e; e = e->is(Kind::Cast) ? e->input() : nullptr) {
    const SmallVector<ElementAnalysis::Origin> origins = cx.analysis.originsOf(e);
    for (const ElementAnalysis::Origin &origin : llvm::reverse(origins)) {
      SmallVector<Expr> indices = tile(cx, origin.tensor, parts);
      if (indices.empty())
        continue;
      auto *axis = llvm::find(indices, nullptr);
      joined.keys = Frame::declare(b, cx.analysis.extent(origin.tensor, axis - indices.begin()),
                                   Frame::kKeySlots);
      if (joined.keys.empty())
        return failure();
      *axis = joined.keys[0];
      joined.values = Pieces(
          cx, llvm::map_to_vector(parts, [](const Part &part) { return part.value; }), joined.keys);
      Expr whole = cx.analysis.element(origin.tensor, indices);
      whole = b.cast(b.cast(whole, stripWidening(probability)->type), cx.f32);
      joined.term = b.apply(Kind::Mul, whole, b.cast(joined.values.standIn, cx.f32));
      return joined;
    }
  }
  return cx.miss("it goes into several products with values, which are added, but they are not "
                 "known to take each key once");
}

} // namespace mlir::flash
