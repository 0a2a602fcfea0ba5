// Each integer and condition gets the least and the greatest value that it may have in the box:
//
//   A value that depends on       is bounded by
//   neither i nor j               computing it
//   one, through reads or floats  a loop over that side of the box, so exactly
//   any, through integer ops      the op's rule on its operands' bounds
//   both, and is a read           a loop over the stretch of the table that its indices span
//   anything else                 the range of its type
//
// For `m[i] == m[j] || i - j < 8`, two loops find the range of m over the queries and over the
// keys. The box is hidden if those are disjoint, and the least i is at least 8 past the greatest j.
#include "ClassifyBoxes.h"

#include "flashrt/functions.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::flash;

namespace {

/// Both ends are included, and are indices. False is 0, and true is 1.
struct Bounds {
  Value lo, hi;
};

/// Over a larger stretch of a table, cutting the box is cheaper than reading it again and again.
constexpr int64_t kMostTableEntries = 4096;

class BoxClassifier {
public:
  BoxClassifier(Emitter &emit, FunctionFrame &frame, Block &block, ValueRange box)
      : emit(emit), frame(frame), block(block), dependences(block) {
    fixed.map(getArgument(block, FunctionArg::Batch), box[0]);
    fixed.map(getArgument(block, FunctionArg::Head), box[1]);
    known[getArgument(block, FunctionArg::Query)] = {box[2], box[3]};
    known[getArgument(block, FunctionArg::Key)] = {box[4], box[5]};
  }

  Bounds bound(Value value);

private:
  bool varies(Value value, FunctionArg along) const { return dependences[value].contains(along); }
  bool varies(Value value) const {
    return varies(value, FunctionArg::Query) || varies(value, FunctionArg::Key);
  }

  Value toNumber(Value scalar);
  Bounds boundsOf(Type type);
  Bounds choose(Value condition, Bounds a, Bounds b);
  Bounds truth(Value always, Value sometimes) { return {toNumber(always), toNumber(sometimes)}; }
  Bounds opposite(Bounds x) {
    return {emit.sub(emit.index(1), x.hi), emit.sub(emit.index(1), x.lo)};
  }

  Bounds sweep(Value first, Value count, function_ref<Bounds(Value)> boundsAt);
  Bounds sweepSide(Value value, FunctionArg side);
  Bounds sweepTable(ReadOp read);
  Bounds combine(Operation *op, Value (Emitter::*apply)(Value, Value));
  Bounds compare(arith::CmpIOp op);
  Bounds divide(Operation *op);
  Bounds applyRule(Operation *op);

  Emitter &emit;
  FunctionFrame &frame;
  Block &block;
  const Dependences dependences;
  IRMapping fixed; ///< The values that are the same throughout the box.
  DenseMap<Value, Bounds> known;
};

} // namespace

Value BoxClassifier::toNumber(Value scalar) {
  return scalar.getType().isInteger(1) ? emit.select(scalar, emit.index(1), emit.index(0))
                                       : emit.toIndex(scalar);
}

Bounds BoxClassifier::boundsOf(Type type) {
  const unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  if (width == 1)
    return {emit.index(0), emit.index(1)};
  return {emit.index(llvm::minIntN(width)), emit.index(llvm::maxIntN(width))};
}

Bounds BoxClassifier::choose(Value condition, Bounds a, Bounds b) {
  return {emit.select(condition, a.lo, b.lo), emit.select(condition, a.hi, b.hi)};
}

/// The union of the bounds at `count` indices from `first`.
Bounds BoxClassifier::sweep(Value first, Value count, function_ref<Bounds(Value)> boundsAt) {
  const Emitter::Carried found =
      emit.fold(count, {emit.index(INT64_MAX), emit.index(INT64_MIN), frame.isSound},
                [&](Value n, ValueRange before) -> Emitter::Carried {
                  frame.isSound = before[2];
                  const Bounds at = boundsAt(emit.add(first, n));
                  return {emit.min(before[0], at.lo), emit.max(before[1], at.hi), frame.isSound};
                });
  frame.isSound = found[2];
  return {found[0], found[1]};
}

Bounds BoxClassifier::sweepSide(Value value, FunctionArg side) {
  const Value argument = getArgument(block, side);
  const Bounds range = known.at(argument);
  return sweep(range.lo, emit.add(emit.sub(range.hi, range.lo), emit.index(1)), [&](Value index) {
    IRMapping values = fixed;
    values.map(argument, index);
    frame.evaluate(value, values);
    const Value number = toNumber(values.lookup(value));
    return Bounds{number, number};
  });
}

Bounds BoxClassifier::sweepTable(ReadOp read) {
  const auto ranges = llvm::map_to_vector(read.getIndices(), [&](Value x) { return bound(x); });
  const Value limit = emit.index(kMostTableEntries);
  SmallVector<Value> counts, conditions, indices;
  Value entries = emit.index(1);
  for (auto [dim, range] : llvm::enumerate(ranges)) {
    counts.push_back(emit.add(emit.sub(range.hi, range.lo), emit.index(1)));
    entries = emit.mul(entries, counts.back());
    conditions.append({emit.within(range.lo, frame.getSize(read, dim)),
                       emit.within(range.hi, frame.getSize(read, dim)),
                       emit.atMost(counts.back(), limit), emit.atMost(entries, limit)});
  }
  const Value isRead = emit.all(conditions);
  const std::function<Bounds()> nest = [&]() -> Bounds {
    const size_t dim = indices.size();
    if (dim == ranges.size()) {
      const Value number = toNumber(frame.load(read, indices));
      return {number, number};
    }
    return sweep(ranges[dim].lo, emit.select(isRead, counts[dim], emit.index(0)), [&](Value index) {
      indices.push_back(index);
      const Bounds inner = nest();
      indices.pop_back();
      return inner;
    });
  };
  const Bounds found = nest();
  return choose(isRead, found, boundsOf(read.getType()));
}

/// A sum, difference or product is extreme at a corner. In 128 bits, one that would wrap shows.
Bounds BoxClassifier::combine(Operation *op, Value (Emitter::*apply)(Value, Value)) {
  const Bounds a = bound(op->getOperand(0)), b = bound(op->getOperand(1));
  const auto widen = [&](Value x) {
    return emit.convert(emit.convert(x, emit.getI64Type()), emit.getIntegerType(128));
  };
  const auto narrow = [&](Value x) { return emit.toIndex(emit.convert(x, emit.getI64Type())); };
  Bounds wide;
  for (Value x : {a.lo, a.hi}) {
    for (Value y : {b.lo, b.hi}) {
      const Value corner = (emit.*apply)(widen(x), widen(y));
      wide = wide.lo ? Bounds{emit.min(wide.lo, corner), emit.max(wide.hi, corner)}
                     : Bounds{corner, corner};
    }
  }
  const Bounds all = boundsOf(op->getResult(0).getType());
  const Value fits =
      emit.all({emit.atMost(widen(all.lo), wide.lo), emit.atMost(wide.hi, widen(all.hi))});
  return choose(fits, {narrow(wide.lo), narrow(wide.hi)}, all);
}

Bounds BoxClassifier::compare(arith::CmpIOp op) {
  using enum arith::CmpIPredicate;
  Bounds a = bound(op.getLhs()), b = bound(op.getRhs());
  const arith::CmpIPredicate predicate = op.getPredicate();
  if (predicate == eq || predicate == ne) {
    const Bounds equal = truth(emit.all({emit.equal(a.lo, b.hi), emit.equal(a.hi, b.lo)}),
                               emit.all({emit.atMost(a.lo, b.hi), emit.atMost(b.lo, a.hi)}));
    return predicate == eq ? equal : opposite(equal);
  }
  if (op.getLhs().getType().isInteger(1))
    return boundsOf(op.getType());
  if (llvm::is_contained({sgt, sle, ugt, ule}, predicate))
    std::swap(a, b);
  Bounds less = truth(emit.less(a.hi, b.lo), emit.less(a.lo, b.hi));
  if (llvm::is_contained({ult, ule, ugt, uge}, predicate))
    less = choose(emit.atMost(emit.index(0), emit.min(a.lo, b.lo)), less, boundsOf(op.getType()));
  return llvm::is_contained({slt, sgt, ult, ugt}, predicate) ? less : opposite(less);
}

/// By one positive number, a quotient grows with the dividend however it rounds.
Bounds BoxClassifier::divide(Operation *op) {
  const Bounds a = bound(op->getOperand(0)), b = bound(op->getOperand(1));
  const Value isPlain = emit.all({emit.equal(b.lo, b.hi), emit.less(emit.index(0), b.lo)});
  const Value divisor = emit.select(isPlain, b.lo, emit.index(1));
  const auto quotient = [&](Value x) -> Value {
    return emit.create(emit.getLoc(), op->getName().getIdentifier(), {x, divisor}, x.getType())
        ->getResult(0);
  };
  return choose(isPlain, {quotient(a.lo), quotient(a.hi)}, boundsOf(op->getResult(0).getType()));
}

Bounds BoxClassifier::applyRule(Operation *op) {
  const Type type = op->getResult(0).getType();
  const bool isLogic = type.isInteger(1);
  const auto in = [&](unsigned number) { return bound(op->getOperand(number)); };
  const auto endwise = [&](Value (Emitter::*pick)(Value, Value)) {
    const Bounds a = in(0), b = in(1);
    return Bounds{(emit.*pick)(a.lo, b.lo), (emit.*pick)(a.hi, b.hi)};
  };
  if (auto test = dyn_cast<arith::CmpIOp>(op))
    return compare(test);
  if (auto read = dyn_cast<ReadOp>(op))
    return sweepTable(read);
  if (isa<arith::SelectOp>(op)) {
    const Bounds condition = in(0), a = in(1), b = in(2);
    const Bounds either{emit.min(a.lo, b.lo), emit.max(a.hi, b.hi)};
    return choose(emit.equal(condition.lo, emit.index(1)), a,
                  choose(emit.equal(condition.hi, emit.index(0)), b, either));
  }
  if (isLogic && isa<arith::AndIOp, arith::OrIOp>(op))
    return endwise(isa<arith::AndIOp>(op) ? &Emitter::min : &Emitter::max);
  if (isLogic && isa<arith::XOrIOp>(op)) {
    const Bounds a = in(0), b = in(1);
    return choose(emit.less(b.lo, b.hi), b,
                  choose(emit.equal(b.lo, emit.index(0)), a, opposite(a)));
  }
  const Type from = op->getOperand(0).getType();
  if (isLogic || isa<FloatType>(from))
    return boundsOf(type);
  if (from.isInteger(1))
    return isa<arith::ExtUIOp, arith::IndexCastUIOp>(op) ? in(0) : boundsOf(type);

  return TypeSwitch<Operation *, Bounds>(op)
      .Case([&](arith::AddIOp) { return combine(op, &Emitter::add); })
      .Case([&](arith::SubIOp) { return combine(op, &Emitter::sub); })
      .Case([&](arith::MulIOp) { return combine(op, &Emitter::mul); })
      .Case([&](arith::MinSIOp) { return endwise(&Emitter::min); })
      .Case([&](arith::MaxSIOp) { return endwise(&Emitter::max); })
      .Case<arith::DivSIOp, arith::FloorDivSIOp, arith::CeilDivSIOp>(
          [&](Operation *) { return divide(op); })
      .Case([&](math::AbsIOp) {
        const Bounds a = in(0), all = boundsOf(type);
        const Value zero = emit.index(0);
        const Bounds size{emit.max(emit.max(a.lo, emit.sub(zero, a.hi)), zero),
                          emit.max(emit.sub(zero, a.lo), a.hi)};
        return choose(emit.less(all.lo, a.lo), size, all);
      })
      .Case<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>([&](Operation *) {
        const Bounds a = in(0), all = boundsOf(type);
        return choose(emit.all({emit.atMost(all.lo, a.lo), emit.atMost(a.hi, all.hi)}), a, all);
      })
      .Default([&](Operation *) { return boundsOf(type); });
}

Bounds BoxClassifier::bound(Value value) {
  if (const auto found = known.find(value); found != known.end())
    return found->second;
  const auto isPlainArithmetic = [&](Operation *step) {
    return !varies(step->getResult(0)) ||
           isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::CmpIOp, arith::IndexCastOp>(
               step);
  };
  const bool byQuery = varies(value, FunctionArg::Query), byKey = varies(value, FunctionArg::Key);
  Bounds bounds;
  if (!byQuery && !byKey) {
    frame.evaluate(value, fixed);
    bounds.lo = bounds.hi = toNumber(fixed.lookup(value));
  } else if (byQuery != byKey && !llvm::all_of(findSteps(value), isPlainArithmetic)) {
    bounds = sweepSide(value, byQuery ? FunctionArg::Query : FunctionArg::Key);
  } else {
    bounds = applyRule(value.getDefiningOp());
  }
  return known[value] = bounds;
}

/// A box in which something goes wrong is left to the function itself, which reports it.
Value flash::emitClassification(Emitter &emit, FunctionFrame &frame, Value visible,
                                ValueRange box) {
  static_assert(FLASHRT_HIDDEN == 0 && FLASHRT_PARTIAL == 1 && FLASHRT_FULL == 2);
  const Bounds bounds = BoxClassifier(emit, frame, *visible.getParentBlock(), box).bound(visible);
  const Value coverage =
      emit.select(frame.isSound, emit.add(bounds.lo, bounds.hi), emit.index(FLASHRT_PARTIAL));
  return emit.convert(coverage, emit.getI32Type());
}
