// Decides what each variable counts.
//
//   The logits vary along it   Keys or values do   It counts
//   no                         yes                 the width of the values
//   yes                        no                  queries, or heads within a group
//   yes                        yes                 sequences, or KV heads
//
// Either choice within a pair gives the same result. The right one makes masks into structure and
// operands into views.
#include "Match.h"

namespace mlir::flash {
namespace {

/// Where the variables lie in the tensor that the queries first appear in.
class QueryStorage {
public:
  QueryStorage(MatchContext &cx, Expr query) {
    const auto origins = cx.analysis.originsOf(stripCasts(query));
    if (!origins.empty())
      indices = origins.front().indices;
  }

  size_t axisOf(Expr var) const {
    return llvm::find_if(indices, [&](Expr e) { return e->dependsOn(var->vars); }) -
           indices.begin();
  }

  /// Whether `var` is folded with one of `others`, other than as tokens are with the batch.
  bool isFoldedWith(Expr var, VarSet others) const {
    const size_t axis = axisOf(var);
    return axis > 0 && axis < indices.size() && indices[axis]->dependsOn(others & ~var->vars);
  }

  /// Whether the tensor looks like [batch, var, 1, depth].
  bool hasOneQueryAfter(Expr var) const {
    return indices.size() == 4 && axisOf(var) == 1 && indices[2]->isInteger(0);
  }

private:
  ArrayRef<Expr> indices;
};

} // namespace

/// The variables that a mask compares with a key's position.
static VarSet comparedWithKeys(Expr added, VarSet keyVars) {
  VarSet compared = 0;
  walk(added, [&](Expr e) {
    if (e->is(Kind::Sum) && llvm::any_of(e->operands, [&](Expr term) {
          return term->is(Kind::Var) && term->dependsOn(keyVars);
        }))
      for (Expr term : e->operands)
        compared |= term->is(Kind::Var) ? term->vars : 0;
    return e->dependsOn(keyVars) && !e->is(Kind::Load);
  });
  return compared;
}

/// The variables of the conditions in an added term, those written into constants included.
static VarSet variablesOfMasks(MatchContext &cx, const Roles &roles, const Scores &scores) {
  VarSet vars = 0;
  for (Expr term : termsOf(scores.added))
    walk(term->is(Kind::Select) ? term : recoverConstant(cx, roles, term), [&](Expr e) {
      if (e->type.isInteger(1) && !(scores.argument && contains(e, scores.argument)))
        vars |= e->vars;
      return isa<FloatType>(e->type);
    });
  return vars;
}

/// Which of the variables that only the queries have count the queries themselves. The rest count
/// heads within a group. By the first rule that applies, a variable counts
///
///   heads     if the sinks vary along it;
///   queries   if a mask compares it with the key's position, and heads if it compares another;
///   heads     if the queries store it folded with a KV head or with the width;
///   queries   if it is as long as the keys;
///   heads     if it shares an axis of the result with a KV head, or stands where the heads of a
///             single query would;
///   queries   otherwise.
///
/// The queries are one axis of the result: one as long as the keys, or else the longest.
static Axis findQueries(ExprBuilder &b, const Frame &frame, const QueryStorage &storage,
                        const Roles &roles, VarSet rows, VarSet shared, VarSet sinkVars,
                        VarSet compared) {
  Expr keyCount = sizeOf(b, roles.keys);
  auto countsQueries = [&](Expr var, const Axis &axis) {
    if (var->dependsOn(sinkVars))
      return false;
    if (compared & rows)
      return var->dependsOn(compared);
    if (storage.isFoldedWith(var, shared | varsOf(roles.depth)))
      return false;
    if (var->extent() == keyCount)
      return true;
    return !(varsOf(axis) & shared) && !storage.hasOneQueryAfter(var);
  };
  auto rank = [&](const Axis &axis) {
    return std::pair(sizeOf(b, axis) == keyCount, sizeOf(b, axis)->bounds.hi);
  };

  Axis best;
  for (const Axis &axis : frame.getAxes()) {
    const Axis candidate = llvm::filter_to_vector<2>(
        axis, [&](Expr var) { return var->dependsOn(rows) && countsQueries(var, axis); });
    if (!candidate.empty() && (best.empty() || rank(candidate) >= rank(best)))
      best = candidate;
  }
  return best;
}

/// Which of the variables that queries and keys share counts KV heads, or null. The rest count
/// sequences. The best sign of a head is that it is folded with its group; then that no mask varies
/// along it; then that it is stored further in.
static Expr findKeyHead(const QueryStorage &storage, ArrayRef<Expr> shared, const Axis &group,
                        VarSet maskVars) {
  auto signs = [&](Expr var) {
    return std::tuple(storage.isFoldedWith(var, varsOf(group)), !var->dependsOn(maskVars),
                      storage.axisOf(var));
  };
  Expr head = nullptr;
  for (Expr var : shared)
    if (!head || signs(var) >= signs(head))
      head = var;
  if (shared.size() != 1 || storage.isFoldedWith(head, varsOf(group)))
    return head;

  // With one sequence or one KV head, there is no other variable to compare it with.
  const bool isApartFromGroup =
      !group.empty() && storage.axisOf(head) + 1 < storage.axisOf(group[0]);
  return head->dependsOn(maskVars) || storage.axisOf(head) == 0 || isApartFromGroup ? nullptr
                                                                                    : head;
}

FailureOr<Roles> assignRoles(MatchContext &cx, const Frame &frame, ArrayRef<Expr> keys,
                             const Weights &weights, const Scores &scores) {
  Roles roles{.keys = Axis(keys), .depth = scores.depth};
  const VarSet sinkVars = weights.sink ? weights.sink->vars : 0;
  const VarSet logitVars =
      weights.logits->vars | scores.query->vars | scores.key->vars | scores.added->vars | sinkVars;
  const VarSet storedVars = scores.key->vars | weights.values->vars;
  Axis shared, rows;
  for (Expr var : flatten(frame.getAxes())) {
    if (var->dependsOn(logitVars))
      (var->dependsOn(storedVars) ? shared : rows).push_back(var);
    else if (var->dependsOn(storedVars))
      roles.width.push_back(var);
  }
  if (rows.empty() && weights.values->dependsOn(varsOf(shared) & ~scores.key->vars))
    return cx.dismiss("each query has values of its own");
  if (sinkVars & varsOf(keys))
    return cx.miss("a term that varies by key is added to its sum");

  const QueryStorage storage(cx, scores.query);
  roles.queries = findQueries(cx.b, frame, storage, roles, varsOf(rows), varsOf(shared), sinkVars,
                              comparedWithKeys(scores.added, varsOf(keys)));
  roles.group = llvm::filter_to_vector<2>(
      rows, [&](Expr var) { return !var->dependsOn(varsOf(roles.queries)); });

  Roles allInBatch = roles;
  allInBatch.batch = shared;
  Expr head = findKeyHead(storage, shared, roles.group, variablesOfMasks(cx, allInBatch, scores));
  for (Expr var : shared)
    (var == head || var->dependsOn(sinkVars) ? roles.keyHeads : roles.batch).push_back(var);
  return roles;
}

} // namespace mlir::flash
