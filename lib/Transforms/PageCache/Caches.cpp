// An argument is a cache if, with `past` tokens in it,
//
//   keys[j]        = argument[j]    = result[j]            for j < past
//   keys[past + i] = a new key      = result[past + i]
//
// Then, by induction over the calls, attention sees the new keys of all earlier ones. The element
// analysis answers both lines, so it does not matter which ops the graph spells them with.
#include "Decoder.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flash::paging {

/// A cache, or why the keys or values are none.
struct Decoder::Trace {
  StringRef fault;
  Cache cache = {};
  Value argument, result;
  int keyDim = 0;
};

static bool isArgumentRead(Expr e) { return e->is(Kind::Load) && isa<BlockArgument>(e->value); }

static Expr extentOf(ElementAnalysis &elements, AttentionOp attention, Extent extent) {
  const AttentionShape shape(attention);
  const auto [view, axis] = shape.getSource(extent);
  return elements.extent(view->value, axis->dim);
}

Decoder::Decoder(func::FuncOp function, bool isStrict)
    : function(function), analysis(function.front()), elements(analysis.getElements()),
      b(elements.getBuilder()), isStrict(isStrict) {}

LogicalResult Decoder::refuse(Location loc, const Twine &why) {
  (isStrict ? emitError(loc) : emitRemark(loc)) << "the cache is not paged: " << why;
  return failure();
}

void Decoder::restart() {
  analysis.restart(premises);
  returned.clear();
  askedOfResults.clear();
  batch = extentOf(elements, layers.front().attention, Extent::Batch);
  count = extentOf(elements, layers.front().attention, Extent::Queries);
  sequence = b.variable(kSequenceSlot, batch);
  token = b.variable(kTokenSlot, count);
  if (past && past->is(Kind::Dim))
    past = elements.extent(past->value, past->axis());
}

/// The result that keeps this element of an argument in its place, and that the next call can take.
Value Decoder::findReturned(Expr load, int keyDim) {
  // All layers ask at the same indices.
  if (askedOfResults.insert(load->operands).second)
    for (Value result : function.front().getTerminator()->getOperands())
      if (auto type = dyn_cast<RankedTensorType>(result.getType());
          type && size_t(type.getRank()) == load->operands.size())
        returned.try_emplace(elements.element(result, load->operands), result);

  const Value result = returned.lookup(load);
  SmallVector<Expr> sizes = elements.extents(load->value);
  if (!capacity)
    sizes[keyDim] = b.add(sizes[keyDim], count);
  return result && elements.extents(result) == sizes ? result : nullptr;
}

Decoder::Trace Decoder::trace(AttentionOp attention, StringRef side) {
  const AttentionShape shape(attention);
  const View &view = *shape.find(side);
  Expr heads = extentOf(elements, attention, Extent::KeyHeads);
  Expr width = extentOf(elements, attention, side == "key" ? Extent::KeyWidth : Extent::ValueWidth);
  if (!heads->isConstant() || !width->isConstant())
    return {"have a dynamic number of heads, or a dynamic width"};
  Cache cache{.head = b.variable(0, heads), .column = b.variable(1, width)};

  Expr before = b.sub(b.add(past, -1), b.variable(kDistanceSlot, past));
  cache.old = read(view, cache.head, before, cache.column);
  cache.fresh = read(view, cache.head, getPosition(), cache.column);
  Expr load = stripCasts(cache.old);
  const auto isFixed = [&](Expr index) {
    return !index->readsData && !contains(index, past) && !index->dependsOn(before->vars);
  };
  if (!isArgumentRead(load) || !llvm::is_contained(load->operands, before) ||
      size_t(llvm::count_if(load->operands, isFixed)) + 1 != load->operands.size() ||
      findNode(cache.fresh, [&](Expr e) { return isArgumentRead(e) && e->value == load->value; }))
    return {"are not the whole of an argument that is extended by concatenation, or updated at "
            "positions that an argument gives"};

  const int keyDim = llvm::find(load->operands, before) - load->operands.begin();
  const Value result = findReturned(load, keyDim);
  SmallVector<Expr> indices(load->operands);
  indices[keyDim] = getPosition();
  if (!result || b.substitute(cache.old, load, elements.element(result, indices)) != cache.fresh)
    return {
        "are not returned whole, as the next call would need them", cache, load->value, {}, keyDim};
  return {"", cache, load->value, result, keyDim};
}

/// If the first layer's keys are an argument with the new ones after it, sets `past` to its length.
/// All layers' caches then have that length, since they started empty together.
bool Decoder::findGrowingCaches() {
  Expr first = nullptr;
  for (const Layer &layer : layers) {
    past = b.sub(extentOf(elements, layer.attention, Extent::Keys), count);
    for (const StringRef side : {"key", "value"}) {
      const Trace found = past->bounds.hi > 0 ? trace(layer.attention, side) : Trace();
      if (found.argument && elements.extent(found.argument, found.keyDim) == past) {
        first = first ? first : past;
        premises.equalSizes.emplace_back(past, first);
      } else if (!first) {
        return false;
      }
    }
  }
  past = first;
  return true;
}

/// Looks for an argument that tells where the first layer's new keys go. It may hold each token's
/// position, or each sequence's length before or after the call.
bool Decoder::findUpdatedCaches() {
  const AttentionOp attention = layers.front().attention;
  capacity = extentOf(elements, attention, Extent::Keys);
  // The keys may be cut from the cache at the last position.
  Expr key = b.variable(kKeySlot, capacity), zero = b.integer(0);
  if (Expr load = stripCasts(read(*AttentionShape(attention).find("key"), zero, key, zero));
      load->is(Kind::Load) && llvm::is_contained(load->operands, key))
    capacity =
        elements.extent(load->value, llvm::find(load->operands, key) - load->operands.begin());
  Expr start = past = b.variable(kPastSlot, b.add(b.sub(capacity, count), 1));
  if (!start->is(Kind::Var))
    return false;

  const auto holds = [&](Value argument, std::function<Expr(ArrayRef<Expr>)> contents) {
    premises.contents = {{argument, std::move(contents)}};
    restart();
    return trace(attention, "key").argument && droppedArguments.insert(argument).second;
  };
  for (BlockArgument argument : function.getArguments()) {
    const Type element = getElementTypeOrSelf(argument);
    const SmallVector<Expr> sizes = isa<RankedTensorType>(argument.getType())
                                        ? elements.extents(argument)
                                        : SmallVector<Expr>();
    const auto isSmall = [&](Expr size) {
      return size->isInteger(1) || size == batch || size == count;
    };
    if (!(element.isIndex() || element.isInteger(32) || element.isInteger(64)) ||
        isa<BaseMemRefType, UnrankedTensorType>(argument.getType()) ||
        !llvm::all_of(sizes, isSmall))
      continue;
    for (size_t dim : llvm::reverse(llvm::seq(sizes.size())))
      if (sizes[dim] == count && token->vars &&
          holds(argument, [=, this](ArrayRef<Expr> at) { return b.add(start, at[dim]); }))
        return true;
    for (Expr length : {start, b.add(start, count)})
      if (holds(argument, [=](ArrayRef<Expr>) { return length; }))
        return true;
  }
  premises.contents.clear();
  restart();
  return false;
}

/// A model with a table of positions asserts that the tokens fit, and cuts its slices of the table
/// as Python would. Those are plain only to an analysis that knows the bound.
void Decoder::findLimit() {
  if (capacity && capacity->isConstant())
    limit = capacity->integer();
  if (!past->is(Kind::Dim))
    return;
  Expr most = nullptr;
  for (auto assertion : function.front().getOps<cf::AssertOp>()) {
    for (Expr fact : conjunctsOf(elements.scalar(assertion.getArg()))) {
      if (!fact->is(Kind::NonNegative))
        continue;
      Expr tokens = b.add(fact->input(), b.add(past, count));
      if (tokens->isConstant() && tokens->integer() < limit.value_or(INT32_MAX)) {
        limit = tokens->integer();
        most = b.sub(tokens, count);
      }
    }
  }
  if (Expr bounded = most ? b.variable(kPastSlot, b.add(most, 1)) : nullptr;
      bounded && bounded->vars)
    premises.equalSizes.emplace_back(std::exchange(past, bounded), bounded);
}

/// A function may return its positions, advanced for the next call.
void Decoder::findReturnedPositions() {
  for (Value result : function.front().getTerminator()->getOperands()) {
    for (const auto &[argument, contents] : premises.contents) {
      if (result.getType() != argument.getType() || !isa<RankedTensorType>(result.getType()) ||
          elements.extents(result) != elements.extents(argument))
        continue;
      const SmallVector<Expr> indices = Frame(b, elements.extents(result)).getIndices();
      if (Expr now = contents(indices);
          now->isPosition && elements.element(result, indices) == b.add(now, count))
        droppedResults.insert(result);
    }
  }
}

/// A padding mask is an argument with a number for each key, of which 0 or 1 hides that key from
/// every query. A step has no padding, so the mask holds the other number.
void Decoder::findMasks() {
  for (const Layer &layer : layers) {
    const Formula formula = getFormula(layer.attention);
    walk(formula.visible, [&](Expr load) {
      const auto isPerKey = [&](Expr index) {
        return index == formula.key || index == sequence || index->isInteger(0);
      };
      if (!isArgumentRead(load) || droppedArguments.contains(load->value) ||
          llvm::count(load->operands, formula.key) != 1 || !llvm::all_of(load->operands, isPerKey))
        return true;
      const auto number = [&](int n) {
        return isa<FloatType>(load->type) ? b.real(n, load->type)
               : load->type.isIndex()     ? b.integer(n)
                                          : b.boolean(n);
      };
      const int dim = llvm::find(load->operands, formula.key) - load->operands.begin();
      for (const int hides : {0, 1}) {
        if (!b.substitute(formula.visible, load, number(hides))->isFalse())
          continue;
        premises.contents[load->value] = [this, dim, real = number(1 - hides),
                                          padding = number(hides)](ArrayRef<Expr> at) {
          return b.select(b.less(at[dim], b.add(past, count)), real, padding);
        };
        if (Expr length = elements.extent(load->value, dim); !length->isConstant())
          premises.equalSizes.emplace_back(length, capacity ? capacity : b.add(past, count));
        droppedArguments.insert(load->value);
        break;
      }
      return false;
    });
  }
}

/// The step runs ops in another order, and some not at all.
LogicalResult Decoder::checkOps() {
  const WalkResult walked = function.front().walk([&](Operation *op) {
    if (isAttentionCall(op) && (!isa<AttentionOp>(op) || op->getParentOp() != function))
      return WalkResult(refuse(op->getLoc(), "only dense attention, outside any loop or branch, "
                                             "can be paged"));
    if (!isa<cf::AssertOp>(op) && !op->hasTrait<OpTrait::HasRecursiveMemoryEffects>() &&
        !isMemoryEffectFree(op))
      return WalkResult(
          refuse(op->getLoc(), "'" + op->getName().getStringRef() + "' may have side effects"));
    return WalkResult::advance();
  });
  return failure(walked.wasInterrupted());
}

LogicalResult Decoder::analyze() {
  if (failed(checkOps()))
    return failure();
  for (AttentionOp attention : function.front().getOps<AttentionOp>())
    layers.push_back({attention});
  if (layers.empty())
    return refuse(function.getLoc(), "the function has no flash.attention; run --flash-fuse first");

  // Only calls with a token matter, and slices from the end are then plain.
  restart();
  for (Expr size : {batch, count})
    if (size->is(Kind::Dim))
      premises.facts.push_back(b.nonNegative(b.add(size, -1)));
  restart();
  const Location first = layers.front().attention.getLoc();
  if (!findGrowingCaches() && !findUpdatedCaches())
    return refuse(first, "these keys are not the whole of an argument that is extended by "
                         "concatenation, or updated at positions that an argument gives");
  restart();
  if (!capacity && !past->is(Kind::Dim))
    return refuse(first, "the cache has a fixed length, so the graph holds for one position only; "
                         "export it with a dynamic length");
  // A limit may be asserted of a mask's length, and may be needed to see that it is a mask.
  for (auto find : {&Decoder::findMasks, &Decoder::findLimit, &Decoder::findMasks}) {
    (this->*find)();
    restart();
  }
  for (Expr size : {batch, count})
    if (!size->is(Kind::Dim) && !(size->isConstant() && size->integer() > 0))
      return refuse(first, "the numbers of sequences and of new tokens are not those of an input");

  for (Layer &layer : layers) {
    const Location loc = layer.attention.getLoc();
    Expr keys = extentOf(elements, layer.attention, Extent::Keys);
    for (auto [side, cache] : {std::pair("key", &layer.keys), std::pair("value", &layer.values)}) {
      if (extentOf(elements, layer.attention, Extent::Batch) != batch ||
          extentOf(elements, layer.attention, Extent::Queries) != count ||
          (keys != b.add(past, count) && keys != capacity))
        return refuse(loc, "this attention is over other tokens than the first");
      const Trace found = trace(layer.attention, side);
      if (!found.fault.empty())
        return refuse(loc, "these " + Twine(side) + "s " + found.fault);
      *cache = found.cache;
      droppedArguments.insert(found.argument);
      droppedResults.insert(found.result);
    }
  }
  findReturnedPositions();
  findPlacements();
  return success();
}

} // namespace mlir::flash::paging
