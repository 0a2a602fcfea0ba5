// --flash-legalize: tries the rewrites in Rewrites.h on each op until a kernel takes it.
#include "Rewrites.h"
#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/Functions.h"
#include "flash/Transforms/KernelChoice.h"
#include "flash/Transforms/Passes.h"

namespace mlir::flash {
#define GEN_PASS_DEF_LEGALIZEPASS
#include "flash/Transforms/Passes.h.inc"
} // namespace mlir::flash

using namespace mlir;
using namespace mlir::flash;
using flashrt::Feature;
using flashrt::ProblemKind;

namespace {

/// How an op reaches a kernel. It is made first, so that one which cannot is decomposed as it came.
struct Plan {
  SmallVector<const Simplification *> steps;
  ProblemKind kind; ///< After those, and before its widths are padded.
  bool expandsKv = false;
  std::string obstacle;
};

struct Planner {
  flashrt::Target machine;
  ArrayRef<std::string> withhold;

  /// Why no kernel takes the problem, even with its widths padded if `mayPad`; empty if one does.
  std::string findObstacle(const ProblemKind &kind, bool mayPad) const {
    for (const std::string &name : withhold) {
      if (name == "kernels")
        return "kernels are withheld";
      if (kind.features.contains(*flashrt::parseFeature(name)))
        return "it needs '" + name + "', which is withheld";
    }
    if (kind.keyWidth == 0 || kind.valueWidth == 0)
      return "no kernel takes a width of 0";
    if (mayPad && flashrt::padToFit(machine, kind))
      return {};
    return flashrt::whyNoKernel(machine, kind);
  }

  /// An op that keeps the score or the mask function from being compiled for the machine; or null.
  Operation *findUncompiled(Operation *op, Feature function) const {
    const auto [score, visible] = AttentionCall(op).options.functions;
    if (machine == flashrt::Target::Cpu)
      return nullptr;
    return findLibraryCall(function == Feature::ScoreFunction ? score : visible);
  }

  /// Whether the op has a function that the kernels for its type and widths cannot take.
  bool isLacking(Operation *op, Feature feature) const {
    const ProblemKind kind = getProblemKind(op);
    const auto fitsWith = [&](flashrt::Features features) {
      return findObstacle({kind.dtype, kind.keyWidth, kind.valueWidth, features, kind.valuesInKeys},
                          canPadWidths(op))
          .empty();
    };
    return kind.features.contains(feature) && fitsWith({}) &&
           (!fitsWith({feature}) || findUncompiled(op, feature));
  }

  /// `stored` are functions that are yet to become a mask or a bias.
  Plan plan(Operation *op, flashrt::Features stored = {}) const {
    const auto kindOf = [&](const AttentionCall &call) {
      ProblemKind kind = getProblemKind(call);
      for (auto [function, operand] : {std::pair(Feature::MaskFunction, Feature::Mask),
                                       {Feature::ScoreFunction, Feature::Bias}})
        if (stored.contains(function))
          kind.features = kind.features.without({function}).with({operand});
      return kind;
    };
    const bool mayPad = canPadWidths(op);
    const auto fits = [&](const ProblemKind &kind) { return findObstacle(kind, mayPad).empty(); };
    const auto ungrouped = [](ProblemKind kind) {
      kind.features = kind.features.without({Feature::GroupedHeads});
      return kind;
    };

    // Expanding heads copies, so it is the last resort.
    Plan plan;
    AttentionCall planned(op);
    for (const Simplification &step : getSimplifications()) {
      if (fits(ungrouped(kindOf(planned))))
        break;
      if (step.plan(planned))
        plan.steps.push_back(&step);
    }
    plan.kind = kindOf(planned);
    plan.expandsKv = !fits(plan.kind);
    if (plan.expandsKv)
      plan.kind = ungrouped(plan.kind);
    if (!fits(plan.kind))
      plan.obstacle = findObstacle(ungrouped(kindOf(AttentionCall(op))), mayPad);
    for (Feature function : {Feature::MaskFunction, Feature::ScoreFunction})
      if (Operation *step = stored.contains(function) ? nullptr : findUncompiled(op, function))
        plan.obstacle = "its function has '" + step->getName().getStringRef().str() +
                        "', which cannot be compiled for a card";
    return plan;
  }
};

class LegalizePass : public flash::impl::LegalizePassBase<LegalizePass> {
public:
  using Base::Base;

  LogicalResult initialize(MLIRContext *context) override {
    auto refuse = [&](StringRef kind, StringRef name, ArrayRef<std::string_view> known) {
      return emitError(UnknownLoc::get(context))
             << "unknown " << kind << " '" << name << "'; choose from " << llvm::join(known, ", ");
    };
    const std::optional<flashrt::Target> parsed = flashrt::parseTarget(target.getValue());
    if (!parsed)
      return refuse("target", target, flashrt::targetNames);
    machine = *parsed;
    for (const std::string &name : withhold) {
      if (name != "kernels" && !flashrt::parseFeature(name)) {
        SmallVector<std::string_view> known = {"kernels"};
        llvm::append_range(known, flashrt::featureNames);
        return refuse("feature", name, known);
      }
    }
    return success();
  }

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    const Planner planner{machine, withhold};
    for (Operation *op : findAttentionCalls(getOperation())) {
      if (planner.isLacking(op, Feature::MaskFunction))
        op = tabulateMask(rewriter, op);
      if (planner.isLacking(op, Feature::ScoreFunction))
        op = tabulateScores(rewriter, op);
      const std::string obstacle = fit(rewriter, op);
      if (obstacle.empty())
        continue;
      if (strict || op->getNumResults() == 0) {
        emitError(op->getLoc()) << op->getName() << " does not fit: " << obstacle;
        signalPassFailure();
        continue;
      }
      emitRemark(op->getLoc()) << op->getName() << " is decomposed: " << obstacle;
      if (failed(decompose(rewriter, op)))
        signalPassFailure();
    }
  }

private:
  /// Adapts the op to a kernel, or leaves it alone and says why it cannot.
  std::string fit(RewriterBase &rewriter, Operation *op) const {
    const Planner planner{machine, withhold};
    const auto [steps, kind, expandsKv, obstacle] = planner.plan(op);
    const bool mayPad = canPadWidths(op);
    if (!obstacle.empty())
      return obstacle;
    if (expandsKv && failed(expandKv(rewriter, op)))
      return planner.findObstacle(getProblemKind(op), mayPad);

    for (const Simplification *step : steps)
      op = step->apply(rewriter, op);
    if (mayPad) {
      const ProblemKind padded = *flashrt::padToFit(machine, kind);
      if (padded.keyWidth != kind.keyWidth || padded.valueWidth != kind.valueWidth)
        padWidths(rewriter, op, kind, padded);
    }
    return {};
  }

  flashrt::Target machine = flashrt::Target::Cpu;
};

} // namespace

KernelChoice flash::chooseKernel(Operation *op, flashrt::Target target) {
  const Planner planner{target};
  flashrt::Features stored;
  if (planner.isLacking(op, Feature::MaskFunction) && op->getNumResults() != 0)
    stored = stored.with({Feature::MaskFunction});
  if (planner.isLacking(op, Feature::ScoreFunction) && canTabulateScores(AttentionCall(op)))
    stored = stored.with({Feature::ScoreFunction});
  const Plan plan = planner.plan(op, stored);
  if (!plan.obstacle.empty())
    return {.obstacle = plan.obstacle};
  const ProblemKind kind = canPadWidths(op) ? *flashrt::padToFit(target, plan.kind) : plan.kind;
  return {.kernel = std::string(flashrt::findKernel(target, kind)->name),
          .storesFunctions = !stored.empty()};
}
