// --flash-legalize: tries the rewrites in Rewrites.h on each op until a kernel takes it.
#include "Rewrites.h"
#include "flash/Dialect/AttentionShape.h"
#include "flash/Dialect/Emitter.h"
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
    for (Operation *op : findAttentionCalls(getOperation())) {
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

  /// Adapts the op to a kernel, or leaves it alone and says why it cannot.
  std::string fit(RewriterBase &rewriter, Operation *op) const {
    const bool mayPad = canPadWidths(op);
    const auto fits = [&](const ProblemKind &kind) { return findObstacle(kind, mayPad).empty(); };
    const auto ungrouped = [](ProblemKind kind) {
      kind.features = kind.features.without({Feature::GroupedHeads});
      return kind;
    };

    // Plan first, so that an op which is decomposed in the end is decomposed as it came. Expanding
    // heads copies, so it is the last resort.
    AttentionCall planned(op);
    SmallVector<const Simplification *> steps;
    for (const Simplification &step : getSimplifications()) {
      if (fits(ungrouped(getProblemKind(planned))))
        break;
      if (step.plan(planned))
        steps.push_back(&step);
    }
    ProblemKind kind = getProblemKind(planned);
    if (!fits(ungrouped(kind)))
      return findObstacle(ungrouped(getProblemKind(op)), mayPad);
    if (!fits(kind)) {
      if (failed(expandKv(rewriter, op)))
        return findObstacle(kind, mayPad);
      kind = ungrouped(kind);
    }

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
