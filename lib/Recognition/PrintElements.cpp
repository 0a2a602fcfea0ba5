// --flash-print-elements.
#include "Match.h"

#include "flash/Recognition/Passes.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/Support/Format.h"

namespace mlir::flash {
#define GEN_PASS_DEF_PRINTELEMENTSPASS
#include "flash/Recognition/Passes.h.inc"

namespace {

class ElementPrinter {
public:
  ElementPrinter(Block &block, AsmState &state, raw_ostream &os)
      : block(block), cx(block), state(state), os(os) {}

  void printAll();

private:
  void printTensor(Value tensor);
  void printMatch(const Attention &match);
  void printRange(ArrayRef<Expr> vars);
  void print(Expr e);

  /// Names the variables of an axis: `i`, or `h0` and `h1` if it has two.
  void name(ArrayRef<Expr> vars, const Twine &stem) {
    for (auto [number, var] : llvm::enumerate(vars))
      names[var] = (vars.size() == 1 ? stem.str() : (stem + Twine(number)).str());
  }

  Block &block;
  MatchContext cx;
  AsmState &state;
  raw_ostream &os;
  DenseMap<Expr, std::string> names;
};

} // namespace

void ElementPrinter::print(Expr e) {
  flash::print(os, e, [&](Expr leaf) {
    if (leaf->is(Kind::Var))
      os << names.lookup(leaf);
    else
      leaf->value.printAsOperand(os, state);
  });
}

void ElementPrinter::printRange(ArrayRef<Expr> vars) {
  llvm::interleaveComma(vars, os, [&](Expr var) {
    os << names.lookup(var) << " < ";
    print(var->extent());
  });
}

static StringRef describe(Combiner combiner) {
  switch (combiner) {
  case Combiner::Sum:
    return "sum";
  case Combiner::Max:
    return "max";
  case Combiner::MaxNum:
    return "maxnum";
  case Combiner::Any:
    return "any";
  case Combiner::All:
    return "all";
  }
  llvm_unreachable("unknown combiner");
}

void ElementPrinter::printTensor(Value tensor) {
  if (!isa<RankedTensorType>(tensor.getType()) ||
      cx.analysis.extents(tensor).size() > Frame::kMaxRank)
    return;
  const Frame frame(cx.b, cx.analysis.extents(tensor));
  for (auto [number, axis] : llvm::enumerate(frame.getAxes()))
    name(axis, "i" + Twine(number));
  Expr load = cx.b.load(tensor, frame.getIndices());
  print(load);
  os << " = ";

  const std::optional<Combiner> combiner = getCombiner(tensor);
  if (auto softmax = tensor.getDefiningOp<linalg::SoftmaxOp>()) {
    os << "softmax over i" << softmax.getDimension() << " of ";
    print(cx.analysis.element(softmax.getInput(), load->operands));
  } else if (combiner && cx.analysis.reducedExtents(load).size() <= Frame::kMaxLoops) {
    const Axis loops = Frame::declare(cx.b, cx.analysis.reducedExtents(load), Frame::kKeySlots);
    name(loops, "k");
    os << describe(*combiner) << " from ";
    print(cx.analysis.initialValue(load));
    os << (loops.empty() ? "" : " over ");
    printRange(loops);
    os << " of ";
    if (Expr term = cx.analysis.reducedTerm(load, loops))
      print(term);
    else
      os << "a term that is not understood";
  } else {
    print(cx.analysis.element(tensor, load->operands));
  }
  os << '\n';
}

void ElementPrinter::printMatch(const Attention &match) {
  const Roles &roles = match.roles;
  for (const auto &[axis, letter] : {std::pair(roles.batch, "b"),
                                     {roles.keyHeads, "h"},
                                     {roles.group, "g"},
                                     {roles.queries, "i"},
                                     {roles.keys, "j"},
                                     {roles.depth, "d"},
                                     {roles.width, "e"}})
    name(axis, letter);
  os << " is attention over ";
  printRange(
      flatten({roles.batch, roles.heads(), roles.queries, roles.keys, roles.depth, roles.width}));
  os << '\n';

  auto line = [&](StringRef label, Expr e) {
    os << "  " << llvm::left_justify(label, 14) << " = ";
    print(e);
    os << '\n';
  };
  auto operand = [&](StringRef label, Expr e, const Pieces &pieces) {
    if (pieces.list.empty())
      line(label, e);
    for (const Pieces::Piece &piece : pieces.list) {
      name(piece.keys, "j");
      line((label + " piece").str(), piece.element);
    }
  };
  line("query", match.scores.query);
  operand("key", match.scores.key, match.scores.keyPieces);
  operand("value", match.weights.values, match.valuePieces);
  const Visibility &v = match.masking.visibility;
  for (auto [label, e] : {std::pair("kept", match.scores.kept),
                          {"added", match.scores.added},
                          {"sink", match.weights.sink},
                          {"slopes", match.masking.slopes},
                          {match.scores.argument ? "score function" : "bias", match.masking.bias},
                          {"offset", v.offset},
                          {"query_valid", v.queryValid},
                          {"key_valid", v.keyValid},
                          {"query_segments", v.querySegments},
                          {"key_segments", v.keySegments},
                          {"other masks", v.mask}})
    if (e)
      line(label, e);
}

void ElementPrinter::printAll() {
  for (Operation &op : block)
    for (Value result : op.getResults())
      if (getCombiner(result) || isa<linalg::SoftmaxOp>(op) ||
          llvm::is_contained(block.back().getOperands(), result))
        printTensor(result);

  for (Value softmax : findSoftmaxes(cx, block)) {
    const FailureOr<SmallVector<Attention, 1>> matches = matchAttention(cx, softmax);
    if (failed(matches)) {
      softmax.printAsOperand(os, state);
      os << " is left alone: " << cx.reason << '\n';
      continue;
    }
    for (const Attention &match : *matches) {
      match.root.printAsOperand(os, state);
      printMatch(match);
    }
  }
}

namespace {

struct PrintElementsPass : impl::PrintElementsPassBase<PrintElementsPass> {
  void runOnOperation() override {
    getOperation()->walk([](FunctionOpInterface function) {
      std::string text;
      llvm::raw_string_ostream os(text);
      AsmState state(function);
      os << '@' << function.getName() << '\n';
      function->walk<WalkOrder::PreOrder>(
          [&](Block *block) { ElementPrinter(*block, state, os).printAll(); });
      llvm::errs() << text;
    });
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace mlir::flash
