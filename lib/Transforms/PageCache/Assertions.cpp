// An exporter asserts for which sizes a graph holds, and that indices are in range.
//
//   about                            the step
//   the numbers of new tokens and    drops it, having proved that they do not matter
//     of sequences
//   the cache's length               checks it at each token's position
//   data                             checks it for each token
#include "Step.h"

namespace mlir::flash::paging {

/// `all(x)` or `not any(x)`, as a condition on one element of x. Conditions of other kinds stay.
static Expr openReduction(Expr condition, Decoder &decoder) {
  ElementAnalysis &elements = decoder.elements;
  ExprBuilder &b = decoder.b;
  const bool isNone = condition->is(Kind::Not);
  Expr reduction = isNone ? condition->input() : condition;
  if (!isReduction(reduction, isNone ? Combiner::Any : Combiner::All))
    return condition;
  const SmallVector<Expr> extents = elements.reducedExtents(reduction);
  Expr term = extents.size() > Frame::kMaxLoops
                  ? nullptr
                  : elements.reducedTerm(reduction, Frame::declare(b, extents, 0));
  if (!term)
    return condition;
  const std::array parts = {elements.initialValue(reduction), term};
  return isNone ? b.negate(b.any(parts)) : b.all(parts);
}

LogicalResult requireForEachToken(Expr condition, StringRef message, Operation *user,
                                  Decoder &decoder, Packer &packer, Emitter &emit) {
  ExprBuilder &b = decoder.b;
  for (Expr part : conjunctsOf(condition)) {
    part = openReduction(part, decoder);

    // A cache that is updated has room for at least the tokens so far, and needs no more.
    Expr capacity = decoder.capacity;
    if (capacity && !capacity->isConstant() && part->is(Kind::NonNegative) &&
        Polynomial(part->input()).coefficientOf(capacity) > 0)
      continue;
    if (capacity && !capacity->isConstant())
      part = b.substitute(part, capacity, b.add(decoder.past, decoder.count));

    // The variables of a reduction run over the sequences, the tokens or the features.
    DenseMap<Expr, Expr> renamed;
    SmallVector<Expr> features;
    VarSet unused = decoder.sequence->vars | decoder.token->vars;
    for (Expr var : listVars(part)) {
      if (var == decoder.past)
        continue;
      for (Expr own : {decoder.sequence, decoder.token})
        if (own->dependsOn(unused) && own->extent() == var->extent() &&
            renamed.try_emplace(var, own).second)
          unused &= ~own->vars;
      if (!renamed.contains(var))
        features.push_back(var);
    }
    part = b.substitute(part, renamed);

    if (!part->readsData && !part->dependsOn(decoder.token->vars)) {
      DenseMap<Expr, Expr> ones;
      for (Expr size : {decoder.batch, decoder.count})
        if (!size->isConstant())
          ones[size] = b.integer(1);
      Expr alone = b.substitute(part, ones);
      if (alone != part && alone->isConstant())
        continue;
      if (b.substitute(alone, decoder.past, b.integer(0))->isFalse())
        return decoder.refuse(user->getLoc(), "the graph does not take an empty cache: " + message);
      part = b.substitute(alone, decoder.past, decoder.getPosition());
    }
    if (part->isTrue())
      continue;

    const auto isStatic = [](Expr var) { return var->extent()->isConstant(); };
    const Packed holds = llvm::all_of(features, isStatic)
                             ? packer.packFormula(part, features, emit.getI1Type(), user)
                             : Packed();
    if (!holds)
      return refuse(decoder, holds, user->getLoc(), "an assertion");
    const Value all =
        emit.generic({Access::identity(holds.value)}, {emit.filled({}, emit.all({})), {}},
                     [&](ValueRange in) { return emit.all({in[0], in[1]}); });
    cf::AssertOp::create(emit, emit.load(all, {}), message);
  }
  return success();
}

} // namespace mlir::flash::paging
