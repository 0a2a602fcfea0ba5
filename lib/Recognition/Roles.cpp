// Decides what each variable counts.
//
// What depends on a variable fixes most of its role: the values alone, their width; keys or values,
// a sequence or a KV head; neither, a query or a head within its group. Either choice within those
// pairs gives the same result. The right one makes masks into structure and operands into views.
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
static VarSet variablesOfMasks(MatchContext &cx, const Roles &roles, Expr added) {
  VarSet vars = 0;
  for (Expr term : termsOf(added))
    walk(term->is(Kind::Select) ? term : recoverConstant(cx, roles, term), [&](Expr e) {
      vars |= e->type.isInteger(1) ? e->vars : 0;
      return isa<FloatType>(e->type);
    });
  return vars;
}

FailureOr<Roles> assignRoles(MatchContext &cx, const Frame &frame, ArrayRef<Expr> keys,
                             const Weights &weights, const Scores &scores) {
  ExprBuilder &b = cx.b;
  Roles roles;
  roles.keys.assign(keys.begin(), keys.end());
  roles.depth = scores.depth;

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
    return cx.miss("each query has values of its own");

  // Queries, or heads within a group?
  const QueryStorage storage(cx, scores.query);
  const VarSet compared = comparedWithKeys(scores.added, varsOf(keys)) & varsOf(rows);
  const VarSet headMarks = varsOf(shared) | varsOf(roles.depth);
  Axis longest;
  for (const Axis &axis : frame.getAxes()) {
    Axis candidate;
    for (Expr var : axis) {
      const bool looksLikeHead =
          var->dependsOn(sinkVars) || storage.isFoldedWith(var, headMarks) ||
          (var->operand(0) != sizeOf(b, keys) &&
           ((varsOf(axis) & varsOf(shared)) || storage.hasOneQueryAfter(var)));
      if (llvm::is_contained(rows, var) && !var->dependsOn(sinkVars) &&
          (compared ? var->dependsOn(compared) : !looksLikeHead))
        candidate.push_back(var);
    }
    auto rank = [&](const Axis &a) {
      return std::pair(sizeOf(b, a) == sizeOf(b, keys), sizeOf(b, a)->bounds.hi);
    };
    if (!candidate.empty() && (longest.empty() || rank(candidate) >= rank(longest)))
      longest = candidate;
  }
  roles.queries = longest;
  for (Expr var : rows)
    if (!llvm::is_contained(roles.queries, var))
      roles.group.push_back(var);

  // Sequences, or KV heads? Masks differ by sequence, and a head is stored inside its sequence.
  roles.batch = shared;
  const VarSet maskVars = variablesOfMasks(cx, roles, scores.added);
  roles.batch.clear();
  auto headLikeness = [&](Expr var) {
    return std::tuple(storage.isFoldedWith(var, varsOf(roles.group)), !var->dependsOn(maskVars),
                      storage.axisOf(var));
  };
  Expr head = nullptr;
  for (Expr var : shared)
    if (!head || headLikeness(var) >= headLikeness(head))
      head = var;
  if (shared.size() == 1 && !storage.isFoldedWith(head, varsOf(roles.group)) &&
      (head->dependsOn(maskVars) || storage.axisOf(head) == 0 ||
       (!roles.group.empty() && storage.axisOf(head) + 1 < storage.axisOf(roles.group[0]))))
    head = nullptr;
  for (Expr var : shared)
    (var == head || var->dependsOn(sinkVars) ? roles.keyHeads : roles.batch).push_back(var);

  if (sinkVars & varsOf(keys))
    return cx.miss("a term that varies by key is added to its sum");
  return roles;
}

} // namespace mlir::flash
