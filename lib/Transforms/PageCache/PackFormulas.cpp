// Rebuilds a value from the formula of its elements. For the positions of n new tokens:
//
//   past + i    ==>    (position - i) + i  =  position    ==>    positions[t]
#include "Packer.h"

#include "flash/Analysis/ScalarEmitter.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flash::paging {

/// Finds, for each part of a formula that reads the decoder's values, one that reads the step's.
class Packer::Translator {
public:
  Translator(Packer &packer, Operation *user, bool mayUseRows, Packed &refusal)
      : packer(packer), decoder(packer.decoder), b(decoder.b), user(user), mayUseRows(mayUseRows),
        refusal(refusal), replacements{{decoder.past, b.sub(packer.position, decoder.token)}} {}

  Expr translate(Expr e) {
    if (!replaceReads(e))
      return nullptr;
    Expr result = b.substitute(e, replacements);
    const auto isOfCall = [&](Expr part) {
      return !part->isConstant() &&
             llvm::is_contained({decoder.sequence, decoder.token, decoder.batch, decoder.count},
                                part);
    };
    return findNode(result, isOfCall) ? nullptr : result;
  }

private:
  bool replaceReads(Expr e) {
    if (const auto found = replaced.find(e); found != replaced.end())
      return found->second;
    const bool done = replaceAnew(e);
    return replaced[e] = done;
  }

  bool replaceAnew(Expr e) {
    if (llvm::is_contained({decoder.past, decoder.batch, decoder.count}, e))
      return true;
    if (e->is(Kind::Dim) || e->is(Kind::Scalar)) {
      const Packed packed = take(e->value, {});
      if (!packed || (packed.hasRows && e->is(Kind::Dim)))
        return false;
      replacements[e] = e->is(Kind::Dim) ? b.dim(packed.value, e->axis())
                        : packed.hasRows ? b.load(packed.value, packer.row)
                                         : b.scalar(packed.value);
      return true;
    }
    // The last tensor that holds a part leaves the least to compute again.
    if (e->isPartial) {
      const SmallVector<Expr> own = listVars(e);
      const auto isInScope = [&](Expr index) {
        return llvm::all_of(listVars(index),
                            [&](Expr var) { return llvm::is_contained(own, var); });
      };
      const SmallVector<ElementAnalysis::Origin> origins = decoder.elements.originsOf(e);
      for (auto [tensor, indices] : llvm::reverse(origins))
        if (llvm::all_of(indices, isInScope) && replaceByRead(e, tensor, indices))
          return true;
    }
    if (e->is(Kind::Load))
      return replaceByRead(e, e->value, e->operands);
    return llvm::all_of(e->inputs(), [&](Expr input) { return replaceReads(input); });
  }

  /// Where the rows are last tokens, x[:, -1] is each row's own.
  bool isOwn(Expr index, Expr length) {
    if (index->vars && (index == decoder.sequence || index == decoder.token))
      return length == index->extent();
    return packer.tokens && decoder.token->vars && length == decoder.count &&
           decoder.areEqual(index, b.add(length, -1));
  }

  /// The read must stay within its token: b and i may each be the index of one dimension.
  bool replaceByRead(Expr e, Value tensor, ArrayRef<Expr> indices) {
    Placement placement;
    SmallVector<Expr> at;
    for (auto [dim, index] : llvm::enumerate(indices)) {
      auto which = index == decoder.sequence ? &Placement::sequences : &Placement::tokens;
      const bool isOwnToken = isOwn(index, decoder.elements.extent(tensor, dim));
      if (isOwnToken && !(placement.*which))
        placement.*which = decoder.analysis.getAxis(tensor, dim);
      else if (isOwnToken || contains(index, e))
        return false;
      at.push_back(isOwnToken ? b.integer(0) : translate(index));
      if (!at.back())
        return false;
    }
    const Packed packed = take(tensor, placement);
    if (packed.hasRows) {
      SmallVector<Expr> kept{packer.row};
      const Shape shape = *decoder.getShape(tensor, placement);
      for (auto [index, size] : llvm::zip_equal(at, shape))
        if (size != 1)
          kept.push_back(index);
      at = kept;
    }
    if (packed)
      replacements[e] = b.load(packed.value, at);
    return bool(packed);
  }

  Packed take(Value value, const Placement &placement) {
    if (decoder.elements.placeOf(value) >= decoder.elements.placeOf(user))
      return {};
    const Packed packed = packer.pack(value, placement);
    if (!packed)
      refusal = packed;
    else if (packed.hasRows && !mayUseRows)
      return {};
    return packed;
  }

  Packer &packer;
  Decoder &decoder;
  ExprBuilder &b;
  Operation *user;
  bool mayUseRows;
  Packed &refusal;
  DenseMap<Expr, Expr> replacements;
  DenseMap<Expr, bool> replaced;
};

Expr Packer::translate(Expr e, Operation *user, bool mayUseRows, Packed &refusal) {
  return Translator(*this, user, mayUseRows, refusal).translate(e);
}

Packed Packer::packFormula(Expr e, ArrayRef<Expr> axes, Type element, Operation *user) {
  Packed refusal;
  e = translate(e, user, /*mayUseRows=*/true, refusal);
  if (!e)
    return refusal;

  const bool hasRows = e->dependsOn(row->vars | position->vars);
  SmallVector<Expr> loops(hasRows, row);
  Shape shape;
  for (Expr axis : axes) {
    shape.push_back(lengthOf(axis));
    if (axis->vars || !hasRows)
      loops.push_back(axis);
  }
  const RankedTensorType type =
      hasRows ? getRowsType(shape, element) : RankedTensorType::get(shape, element);
  if (e->is(Kind::Load) && e->operands == ArrayRef(loops) && e->value.getType() == type)
    return {e->value, hasRows};

  const Value empty =
      hasRows ? emptyRows(shape, element) : tensor::EmptyOp::create(emit, shape, element);
  if (!e->vars) {
    const Value scalar = ScalarEmitter(emit, emit.getLoc()).emit(e, element);
    return {linalg::FillOp::create(emit, scalar, empty).getResult(0)};
  }
  SmallVector<Access> inputs;
  if (e->dependsOn(position->vars))
    inputs.push_back({rows.positions, {0}});
  return {emit.generic(inputs, Access::identity(empty),
                       [&](ValueRange in) {
                         ScalarEmitter scalars(emit, emit.getLoc());
                         if (!inputs.empty())
                           scalars.bind(position, in[0]);
                         for (auto [loop, var] : llvm::enumerate(loops))
                           if (e->dependsOn(var->vars))
                             scalars.bind(var, emit.loopIndex(loop));
                         return scalars.emit(e, element);
                       }),
          hasRows};
}

Packed Packer::packElements(Value value, const Placement &placement) {
  Operation *user =
      value.getDefiningOp() ? value.getDefiningOp() : &decoder.function.front().front();
  const std::optional<Shape> shape = decoder.getShape(value, placement);
  const Type element = getElementTypeOrSelf(value);
  if (!shape || shape->size() > Frame::kMaxRank || !element.isSignlessIntOrIndexOrFloat())
    return {};
  if (!isa<ShapedType>(value.getType())) {
    Packed packed = packFormula(decoder.elements.scalar(value), {}, element, user);
    if (packed && !packed.hasRows)
      packed.value = emit.load(packed.value, {});
    return packed;
  }

  ExprBuilder &b = decoder.b;
  SmallVector<Expr> axes;
  for (auto [dim, size] : llvm::enumerate(*shape))
    axes.push_back(b.variable(dim, b.integer(size)));
  SmallVector<Expr> indices = axes;
  for (auto [axis, var] : {std::pair(placement.sequences, decoder.sequence),
                           std::pair(placement.tokens, decoder.token)}) {
    if (axis && !axis->isWholeDim())
      return {};
    if (axis)
      indices[axis->dim] = var;
  }
  return packFormula(decoder.elements.element(value, indices), axes, element, user);
}

} // namespace mlir::flash::paging
