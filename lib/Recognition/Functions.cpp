// A function runs once for each score, so it keeps only the work that must. The rest is computed
// once, in the graph, into a table that is linear in the length:
//
//   A part that depends on        becomes                             as in
//   one token, or none            a table over that token             j % 64, image[i] >= 0
//   the distance between them     a table over the distances          t[h, clamp(j - i, -64, 64)]
//   both, and reads a tensor      a read of that tensor               chosen[i / 128, j / 128]
//
// Plain arithmetic on positions stays, since bounds on it tell which tiles a mask hides.
#include "Functions.h"

#include "flash/Analysis/ScalarEmitter.h"
#include "flash/Dialect/Functions.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::flash {

/// With more ops than this, compiling a function and running it for each head cost too much.
constexpr size_t kMaxFunctionOps = 256;

/// The four before it are the function's own indices.
constexpr unsigned kDistanceSlot = Frame::kSpareSlots + 4;

static bool isCapturable(Type type) {
  return type.isIndex() || isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(type) ||
         llvm::any_of(ArrayRef{1, 8, 16, 32, 64}, [&](int n) { return type.isSignlessInteger(n); });
}

static bool isRead(Expr e) { return e->is(Kind::Load) || e->is(Kind::Table); }

/// Whether the writer will store `e` for each distance, whatever its ops are.
static bool followsDistance(ExprBuilder &b, const Roles &roles, Expr e) {
  return isa<FloatType>(e->type) && roles.queries.size() == 1 && roles.keys.size() == 1 &&
         Distances(b, roles.queries[0], roles.keys[0], kDistanceSlot).express(e);
}

std::string whyNoFunction(ExprBuilder &b, const Roles &roles, Expr e) {
  size_t count = 0;
  std::string why;
  walk(e, [&](Expr part) {
    const bool runs = why.empty() && roles.isPairwise(part) && !followsDistance(b, roles, part);
    Type type = part->type;
    if (runs && isRead(part))
      type = getElementTypeOrSelf(part->value ? part->value.getType() : part->table.getType());
    if (why.empty() && !isCapturable(type))
      why = llvm::formatv("a function cannot hold {0}", type);
    else if (runs && part->is(Kind::Opaque) && !isAllowedInFunctions(part->prototype))
      why = llvm::formatv("a function cannot hold '{0}'", part->prototype->getName());
    else if (runs && ++count > kMaxFunctionOps)
      why = llvm::formatv("a function has room for only {0} ops", kMaxFunctionOps);
    return runs;
  });
  return why;
}

bool readsMatrix(const Roles &roles, Expr e) {
  const auto stepAlong = [](Expr index, const Axis &axis) -> int64_t {
    for (const Polynomial::Term &term : Polynomial(index).terms) {
      if (term.monomial == axis.back())
        return std::abs(term.coefficient);
      if (term.monomial->is(Kind::Product) &&
          llvm::is_contained(term.monomial->operands, axis.back()))
        return INT64_MAX;
    }
    return 0;
  };
  return findNode(e, [&](Expr read) {
    if (!isRead(read) || !roles.isPairwise(read))
      return false;
    bool byQuery = false, byKey = false;
    for (Expr index : read->operands) {
      const int64_t queryStep = stepAlong(index, roles.queries),
                    keyStep = stepAlong(index, roles.keys);
      byQuery |= queryStep != 0 && queryStep != keyStep;
      byKey |= keyStep != 0 && queryStep != keyStep;
    }
    return byQuery && byKey;
  });
}

/// Whether `e` reads a table of floats at indices that a matrix holds, as Swin's bias does.
static bool looksUpByMatrix(const Roles &roles, Expr e) {
  return findNode(e, [&](Expr read) {
    return isRead(read) && isa<FloatType>(read->type) &&
           llvm::any_of(read->operands, [&](Expr index) { return readsMatrix(roles, index); });
  });
}

/// Emits one expression into the region.
class FunctionWriter::Writer {
public:
  explicit Writer(FunctionWriter &owner);

  Value write(Expr e, Expr argument);

private:
  enum Index { B, H, I, J };

  bool varies(Expr e, Index index) const { return e->dependsOn(varsOf(axes[index])); }
  bool isWorthStoring(Expr e) const;
  void readCapture(Expr e, Value tensor, ArrayRef<Expr> indices);
  void store(Expr e, Expr stored, ArrayRef<Axis> along, ArrayRef<Expr> at);
  bool storeByDistance(Expr e);
  void prepare(Expr e);

  FunctionWriter &owner;
  ExprBuilder &b;
  Block &block;
  ImplicitLocOpBuilder builder;
  ScalarEmitter emitter;
  Expr score;
  std::array<Axis, 4> axes;    ///< At most one variable each.
  DenseMap<Expr, Expr> joined; ///< The old variables, in terms of those.
  DenseSet<Expr> prepared;
};

/// The block has no op around it to give a context.
static ImplicitLocOpBuilder appendTo(Block &block, Location loc) {
  ImplicitLocOpBuilder builder(loc, loc.getContext());
  builder.setInsertionPointToEnd(&block);
  return builder;
}

FunctionWriter::Writer::Writer(FunctionWriter &owner)
    : owner(owner), b(owner.cx.b), block(owner.region.front()),
      builder(appendTo(block, owner.materializer.getBuilder().getLoc())),
      emitter(builder, builder.getLoc()), score(b.scalar(getArgument(block, FunctionArg::Score))),
      axes{owner.roles.batch, owner.roles.heads(), owner.roles.queries, owner.roles.keys} {
  for (auto [number, axis] : llvm::enumerate(axes)) {
    if (axis.size() > 1) {
      Expr whole = b.variable(Frame::kSpareSlots + number, sizeOf(b, axis));
      for (auto [var, digit] : llvm::zip_equal(axis, b.delinearize(whole, extentsOf(axis))))
        joined[var] = digit;
      axis = {whole};
    }
    if (!axis.empty())
      emitter.bind(axis[0], block.getArgument(1 + number));
  }
}

bool FunctionWriter::Writer::isWorthStoring(Expr e) const {
  if (e->is(Kind::Sum) || e->is(Kind::Product)) // They may be more than 64 bits hold.
    return false;
  const auto isMoreThanSums = [](Expr part) {
    return isRead(part) || part->is(Kind::FloorDiv) || part->is(Kind::Opaque) ||
           (isa<FloatType>(part->type) && !part->isConstant());
  };
  return !e->vars || findNode(e, isMoreThanSums);
}

void FunctionWriter::Writer::readCapture(Expr e, Value tensor, ArrayRef<Expr> indices) {
  const auto at = llvm::map_to_vector(indices, [&](Expr index) {
    prepare(index);
    return emitter.emit(index, builder.getIndexType());
  });
  const size_t number = llvm::find(owner.captures, tensor) - owner.captures.begin();
  if (number == owner.captures.size())
    owner.captures.push_back(tensor);
  emitter.bind(e, ReadOp::create(builder, getElementTypeOrSelf(tensor), number, at));
}

/// Has `e` read a table of `stored`, over those of the axes that it varies along.
void FunctionWriter::Writer::store(Expr e, Expr stored, ArrayRef<Axis> along, ArrayRef<Expr> at) {
  SmallVector<Axis> kept;
  SmallVector<Expr> indices;
  for (auto [axis, index] : llvm::zip_equal(along, at)) {
    if (stored->dependsOn(varsOf(axis))) {
      kept.push_back(axis);
      indices.push_back(index);
    }
  }
  Type element = stored->type;
  if (element.isIndex())
    element = builder.getIntegerType(stored->bounds.magnitude() <= INT32_MAX ? 32 : 64);
  readCapture(e, owner.materializer.tensor(stored, kept, element), indices);
}

bool FunctionWriter::Writer::storeByDistance(Expr e) {
  const Distances distances(b, axes[I][0], axes[J][0], kDistanceSlot);
  Expr stored = distances.express(e);
  if (stored)
    store(e, stored, {axes[B], axes[H], {distances.variable}},
          {indexOf(b, axes[B]), indexOf(b, axes[H]), distances.index});
  return stored;
}

/// Gives the emitter a read for each part that it is not to compute.
void FunctionWriter::Writer::prepare(Expr e) {
  if (e == score || e->isConstant() || e->is(Kind::Var) || !prepared.insert(e).second)
    return;
  const bool isPairwise = varies(e, I) && varies(e, J);
  // A number that is only widened takes less room as it is.
  const bool mayStore = !contains(e, score) && stripWidening(e) == e;
  if (mayStore && !isPairwise && isWorthStoring(e))
    return store(e, e, axes,
                 llvm::map_to_vector(axes, [&](const Axis &x) { return indexOf(b, x); }));
  if (mayStore && isPairwise && isa<FloatType>(e->type) && storeByDistance(e))
    return;
  if (e->is(Kind::Load))
    return readCapture(e, e->value, e->operands);
  if (e->is(Kind::Table))
    return readCapture(
        e, arith::ConstantOp::create(owner.materializer.getBuilder(), cast<TypedAttr>(e->table)),
        e->operands);
  for (Expr input : e->inputs())
    prepare(input);
}

/// Without an `argument`, a float is a term to add to the score.
Value FunctionWriter::Writer::write(Expr e, Expr argument) {
  if (argument)
    e = b.substitute(e, argument, b.cast(score, argument->type));
  e = b.substitute(e, joined);
  prepare(e);
  const Value value = emitter.emit(e, e->type);
  if (argument || e->type.isInteger(1))
    return value;
  return arith::AddFOp::create(builder, score->value, value);
}

FunctionWriter::FunctionWriter(MatchContext &cx, Materializer &materializer, const Roles &roles)
    : cx(cx), materializer(materializer), roles(roles) {
  createFunctionBlock(region, materializer.getBuilder().getLoc());
}

FailureOr<Value> FunctionWriter::writeUnlessDear(Expr e, StringRef what) {
  if (!cx.usesFunctions || !e || !roles.isPairwise(e))
    return failure();
  e = unrollShortReductions(cx, roles, e, /*argument=*/nullptr);
  // A table that learns is better read in the kernel, which then sums its gradient too.
  if (readsMatrix(roles, e) && !(cx.keepsGradients && looksUpByMatrix(roles, e)))
    return failure();
  const auto explain = [&](const Twine &why) {
    emitRemark(materializer.getBuilder().getLoc())
        << "the " << what << " stays a query-by-key tensor: " << why;
    return failure();
  };
  if (const std::string why = whyNoFunction(cx.b, roles, e); !why.empty())
    return explain(why);
  const size_t known = captures.size();
  const Value value = Writer(*this).write(e, /*argument=*/nullptr);
  // A call costs several times a score's own work, and a tensor needs only one for all the heads.
  Operation *call = findLibraryCall(value);
  if (!call || e->dependsOn(varsOf(roles.heads())))
    return value;
  captures.truncate(known);
  return explain("'" + call->getName().getStringRef() + "' is too slow to run for each score");
}

LogicalResult FunctionWriter::writeMask(Expr visible) {
  functions.visible = writeUnlessDear(visible, "mask").value_or(nullptr);
  return success(functions.visible != nullptr);
}

LogicalResult FunctionWriter::writeBias(Expr bias) {
  functions.score = writeUnlessDear(bias, "bias").value_or(nullptr);
  return success(functions.score != nullptr);
}

void FunctionWriter::writeScore(Expr logits, Expr argument) {
  logits = unrollShortReductions(cx, roles, logits, argument);
  functions.score = Writer(*this).write(logits, argument);
}

void FunctionWriter::writeScore(Expr bias, const Masking::HiddenScores &hidden) {
  ExprBuilder &b = cx.b;
  Expr score = b.scalar(getArgument(region.front(), FunctionArg::Score)), zero = b.real(0, cx.f32);
  writeScore(b.apply(Kind::Add, b.select(hidden.kept, score, zero),
                     b.select(hidden.visible, bias ? bias : zero, hidden.term)),
             score);
}

} // namespace mlir::flash
