// A paged op is causal, and counts from each token's position. With j = position - distance:
//
//   a condition that always holds        drops out
//   distance <= w                        is a window
//   a bias of slope[h] * j               is ALiBi, since a row's scores may shift together
//   the rest                             is a mask or score function of the position
#include "Step.h"

#include "flash/Analysis/ScalarEmitter.h"
#include "flash/Dialect/Functions.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flash::paging {

/// How much a term in f32 grows with each step of the distance, if that depends on the head alone.
static Expr findGrowth(ExprBuilder &b, Expr term, Expr distance, Expr head) {
  if (!term->type.isF32())
    return nullptr;
  const auto growthOf = [&](Expr part) { return findGrowth(b, part, distance, head); };
  switch (term->kind) {
  case Kind::ToFloat: {
    const int64_t step = Polynomial(term->input()).coefficientOf(distance);
    Expr rest = b.sub(term->input(), b.mul(distance, step));
    return rest->dependsOn(distance->vars) || rest->readsData ? nullptr : b.real(step, term->type);
  }
  case Kind::Neg: {
    Expr growth = growthOf(term->input());
    return growth ? b.apply(Kind::Neg, growth) : nullptr;
  }
  case Kind::Mul:
    for (auto [factor, rest] : {std::pair(term->lhs(), term->rhs()), {term->rhs(), term->lhs()}})
      if (Expr growth = factor->dependsOn(~head->vars) ? nullptr : growthOf(rest))
        return b.apply(Kind::Mul, factor, growth);
    return nullptr;
  default:
    return nullptr;
  }
}

namespace {

/// Writes expressions of the head, the position and the key into the region of a paged op.
class FunctionWriter {
public:
  FunctionWriter(Clauses &clauses, Emitter &emit, const Formula &formula, Expr position,
                 const Tables &tables)
      : captures(clauses.operands.captures), outside(emit), inside(emit),
        block(createFunctionBlock(clauses.functions, emit.getLoc())),
        scalars(atEnd(inside, block), emit.getLoc()) {
    // Functions also run on hidden keys and on rows past a sequence's end, where the decoder's
    // tables have no entry.
    const Value b = getArgument(block, FunctionArg::Batch);
    const Value last = inside.sub(inside.toIndex(read(tables.lengths, b)), inside.index(1));
    const Value own = inside.add(read(tables.pasts, b), getArgument(block, FunctionArg::Query));
    const Value here = inside.max(inside.min(own, last), inside.index(0));
    scalars.bind(position, here);
    scalars.bind(formula.key, inside.min(getArgument(block, FunctionArg::Key), here));
    if (formula.head->vars)
      scalars.bind(formula.head, getArgument(block, FunctionArg::Head));
  }

  Value getScore() const { return getArgument(block, FunctionArg::Score); }

  Value write(Expr e) {
    captureReads(e);
    return scalars.emit(e, e->type);
  }

private:
  static Emitter &atEnd(Emitter &emit, Block &block) {
    emit.setInsertionPointToEnd(&block);
    return emit;
  }

  Value read(Value tensor, ValueRange indices) {
    const size_t number = llvm::find(captures, tensor) - captures.begin();
    if (number == captures.size())
      captures.push_back(tensor);
    return ReadOp::create(inside, getElementTypeOrSelf(tensor), number, indices);
  }

  void captureReads(Expr e) {
    if (e->value == getScore() || !seen.insert(e).second)
      return;
    for (Expr input : e->inputs())
      captureReads(input);
    Value tensor = e->value;
    if (e->is(Kind::Table))
      tensor = arith::ConstantOp::create(outside, cast<TypedAttr>(e->table));
    else if (e->is(Kind::Dim) || e->is(Kind::Scalar))
      tensor = outside.filled({}, ScalarEmitter(outside, outside.getLoc()).emit(e, e->type));
    if (tensor)
      scalars.bind(e, read(tensor, llvm::map_to_vector(e->operands, [&](Expr index) {
                             return scalars.emit(index, index->type);
                           })));
  }

  SmallVectorImpl<Value> &captures;
  Emitter &outside;
  Emitter inside;
  Block &block;
  ScalarEmitter scalars;
  DenseSet<Expr> seen;
};

} // namespace

LogicalResult Clauses::derive(AttentionOp attention, Decoder &decoder, Packer &packer,
                              Emitter &emit, const Tables &tables) {
  const Location loc = attention.getLoc();
  const AttentionCall call(attention);
  ExprBuilder &b = decoder.b;
  const Type f32 = emit.getF32Type();
  if (call.options.dropout || call.options.returnsProbabilities || call.operands.keyScale ||
      call.operands.valueScale)
    return decoder.refuse(
        loc, "this attention has dropout or a quantised cache, or returns its probabilities");

  const Formula formula = decoder.getFormula(attention);
  Expr position = decoder.getPosition(),
       distance = b.variable(kDistanceSlot, packer.position->extent());
  const auto at = [&](Expr e, Expr key) { return b.substitute(e, formula.key, key); };
  const auto behind = [&](Expr e) { return at(e, b.sub(position, distance)); };
  const bool hasLaterKeys = formula.key->extent() != b.add(position, 1);
  if (hasLaterKeys && !at(formula.visible, b.add(b.add(position, distance), 1))->isFalse())
    return decoder.refuse(loc, "this attention is not provably causal, so a token's result could "
                               "depend on how the prompt is cut into steps");

  options = {.layouts = {Layout::thd(), Layout::bhsd(), Layout::bhsd(), Layout::thd()},
             .mask = Mask::Causal,
             .alignment = Alignment::BottomRight,
             .scale = call.options.scale,
             .cap = call.options.cap,
             .emptyRows =
                 call.options.emptyRows == EmptyRows::Zero ? EmptyRows::Zero : EmptyRows::Nan,
             .returnsLse = call.options.returnsLse,
             .scoreType = call.options.scoreType};
  if (formula.weighsHiddenKeys && !at(formula.visible, position)->isTrue())
    return decoder.refuse(loc, "a token may see no key here, and would then weigh the hidden ones");

  SmallVector<Expr> others;
  for (Expr condition : conjunctsOf(formula.visible)) {
    Expr test = behind(condition);
    Expr reach = test->is(Kind::NonNegative) ? b.add(test->input(), distance) : test;
    if (reach->is(Kind::Integer))
      options.windowLeft = std::min(reach->integer(), options.windowLeft.value_or(INT64_MAX));
    else if (!test->isTrue())
      others.push_back(condition);
  }

  // What is added to the score, and not a slope.
  Expr slope = formula.slope, term = formula.bias ? b.cast(formula.bias, f32) : nullptr;
  if (slope && formula.offset != decoder.past) {
    Expr gap = b.sub(b.add(decoder.token, formula.offset), formula.key);
    Expr fall = b.toFloat(b.select(b.nonNegative(gap), b.mul(gap, -1), gap), f32);
    fall = b.apply(Kind::Mul, std::exchange(slope, nullptr), fall);
    term = term ? b.apply(Kind::Add, fall, term) : fall;
  }
  const bool mayShift =
      !call.operands.sinks && !options.returnsLse && !formula.score && !options.scoreType;
  if (term && behind(term)->isReal(0))
    term = nullptr;
  if (Expr growth = term && !slope && mayShift ? findGrowth(b, behind(term), distance, formula.head)
                                               : nullptr) {
    slope = b.apply(Kind::Neg, growth);
    term = nullptr;
  }

  const auto share = [&](Value &operand, const Packed &packed, StringRef name) {
    operand = packed.value;
    return packed && !packed.hasRows ? success()
                                     : decoder.refuse(loc, "this attention's " + name +
                                                               " must be the same for all tokens");
  };
  if ((slope &&
       failed(share(operands.slopes,
                    packer.packFormula(slope, {b.integer(0), formula.head}, f32, attention),
                    "slopes"))) ||
      (call.operands.sinks &&
       failed(share(operands.sinks, packer.pack(call.operands.sinks), "sinks"))))
    return failure();
  if (const Value scale = call.operands.runtimeScale) {
    if (const Packed packed = packer.pack(scale); packed && !packed.hasRows) {
      operands.runtimeScale = packed.value;
    } else {
      options.scale = 1;
      queryFactor = decoder.elements.element(scale, {});
    }
  }
  if (others.empty() && !term && !formula.score)
    return success();

  FunctionWriter writer(*this, emit, formula, packer.position, tables);
  const auto write = [&](Expr e) -> Value {
    Packed refusal;
    e = packer.translate(e, attention, /*mayUseRows=*/false, refusal);
    const auto isForeign = [](Expr part) {
      return part->is(Kind::Opaque) && !isAllowedInFunctions(part->prototype);
    };
    return e && !findNode(e, isForeign) ? writer.write(e) : nullptr;
  };
  packer.define(writer.getScore(), {}, {writer.getScore()});
  Expr score = b.scalar(writer.getScore());
  if (term)
    score = b.apply(Kind::Add, score, term);
  if (formula.score)
    score = b.substitute(formula.score, formula.argument, score);
  const bool masks = !others.empty(), scores = term || formula.score;
  options.functions.visible = masks ? write(b.all(others)) : nullptr;
  options.functions.score = scores ? write(score) : nullptr;
  if ((masks && !options.functions.visible) || (scores && !options.functions.score))
    return decoder.refuse(loc, "this attention's mask or bias depends on more than the positions "
                               "and the head");
  return success();
}

} // namespace mlir::flash::paging
