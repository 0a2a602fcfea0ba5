// Writes the serving step beside the decoder, and puts it in the decoder's place if all went well.
//
//   func @f(%ids: [B, n], %mask: [B, past + n], %keys: [B, G, past, D], ...)
//     %all = tensor.concat %keys, %new
//     %y = flash.attention %q, %all, ... key_valid(%mask)
//     return %logits, %all, ...
//
//   func @f(%ids: [T], %starts, %table, %lengths, %pool: memref<[pages, G, 64, D]>, ...)
//     %grown = flash.cache_append %new, %pool starts(%starts) pages(%table, lengths %lengths)
//     %y = flash.paged_attention %q, %grown, ... mask<causal>
//     return %logits
#include "Step.h"

#include "flash/Dialect/DataOps.h"
#include "flash/Dialect/Marks.h"
#include "flash/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::flash {

#define GEN_PASS_DEF_PAGECACHEPASS
#include "flash/Transforms/Passes.h.inc"

namespace paging {

LogicalResult refuse(Decoder &decoder, const Packed &refusal, Location loc, const Twine &what) {
  if (!refusal.culprit)
    return decoder.refuse(loc, what + " is not computed token by token");
  if (auto argument = dyn_cast<BlockArgument>(refusal.culprit))
    return decoder.refuse(loc, what + " needs argument " + Twine(argument.getArgNumber()) +
                                   ", which " + refusal.fault);
  return decoder.refuse(refusal.culprit.getLoc(),
                        what + " needs this value, which " + refusal.fault);
}

namespace {

class StepWriter {
public:
  /// `step` has no arguments yet, and only a return.
  StepWriter(Decoder &decoder, func::FuncOp step, const PageCachePassOptions &options)
      : decoder(decoder), step(step), options(options),
        emit(OpBuilder(step.getContext()), &step.front().back()) {}

  LogicalResult write();

private:
  /// A cache after this step's append.
  struct Pool {
    Value elements, scales;
  };

  Value addArgument(Type type, StringRef role, DictionaryAttr inherited = {});
  LogicalResult addArguments();
  Value packHeads(Expr e, Expr head, Expr column, AttentionOp attention, StringRef what);
  FailureOr<Pool> append(const Cache &cache, AttentionOp attention, StringRef side);
  Value transpose(Value tensor, ArrayRef<int64_t> order);
  LogicalResult writeLayer(const Layer &layer);
  LogicalResult writeResults();

  Decoder &decoder;
  func::FuncOp step;
  const PageCachePassOptions &options;
  Emitter emit;
  std::optional<Tables> tables;
  std::optional<Packer> packer;
  BlockArgument table;
  DenseMap<Expr, Pool> pools;                  ///< By the element that they keep.
  SmallVector<std::optional<int64_t>> windows; ///< Of the layers.
};

} // namespace

static DictionaryAttr withRole(DictionaryAttr inherited, StringRef role, MLIRContext *context) {
  NamedAttrList attributes(inherited);
  if (!role.empty())
    attributes.set(kRoleAttrName, StringAttr::get(context, role));
  return attributes.getDictionary(context);
}

Value StepWriter::addArgument(Type type, StringRef role, DictionaryAttr inherited) {
  (void)step.insertArgument(step.getNumArguments(), type,
                            withRole(inherited, role, step.getContext()), step.getLoc());
  return step.getArguments().back();
}

LogicalResult StepWriter::addArguments() {
  SmallVector<std::tuple<Value, Placement, Packed>> kept;
  SmallVector<Value> perToken;
  for (BlockArgument argument : decoder.function.getArguments()) {
    if (decoder.droppedArguments.contains(argument))
      continue;
    const Placement placement = decoder.findPlacement(argument).value_or(Placement());
    const std::optional<Shape> shape = decoder.getShape(argument, placement);
    const bool hasRows = decoder.isPerToken(argument);
    if (hasRows && !shape)
      return decoder.refuse(argument.getLoc(),
                            "argument " + Twine(argument.getArgNumber()) +
                                " has a dynamic size besides its tokens, and is no cache or mask");
    const Value added = addArgument(
        hasRows ? getRowsType(*shape, getElementTypeOrSelf(argument)) : argument.getType(),
        hasRows ? "tokens" : "", decoder.function.getArgAttrDict(argument.getArgNumber()));
    kept.emplace_back(argument, placement, Packed{added, hasRows});
    if (hasRows)
      perToken.push_back(added);
  }

  const auto list = RankedTensorType::get({ShapedType::kDynamic}, emit.getI32Type());
  const Value starts = addArgument(list, "starts");
  table = cast<BlockArgument>(
      addArgument(list.clone({ShapedType::kDynamic, ShapedType::kDynamic}), "page_table"));
  const Value lengths = addArgument(list, "lengths");
  tables.emplace(emit, starts, table, lengths, perToken, decoder.limit, options.pageSize);
  packer.emplace(decoder, emit, tables->getTokens());
  for (auto [argument, placement, packed] : kept)
    packer->define(argument, placement, packed);
  return success();
}

/// The queries, or the new keys or values, as [T, heads, width].
Value StepWriter::packHeads(Expr e, Expr head, Expr column, AttentionOp attention, StringRef what) {
  const Packed packed = packer->packFormula(e, {head, column}, e->type, attention);
  if (!packed) {
    (void)refuse(decoder, packed, attention.getLoc(), "an attention's " + what);
    return nullptr;
  }
  const Shape shape = {lengthOf(head), lengthOf(column)};
  return packer->reshape({packer->spread(packed, shape), true}, shape);
}

FailureOr<StepWriter::Pool> StepWriter::append(const Cache &cache, AttentionOp attention,
                                               StringRef side) {
  // A later layer may attend to an earlier one's cache.
  if (const auto found = pools.find(cache.old); found != pools.end())
    return found->second;
  const Value fresh = packHeads(cache.fresh, cache.head, cache.column, attention, side);
  if (!fresh)
    return failure();

  const Shape pages = {ShapedType::kDynamic, lengthOf(cache.head), options.pageSize,
                       lengthOf(cache.column)};
  const Type element = options.cacheType == CacheType::Same ? cache.fresh->type
                       : options.cacheType == CacheType::I8 ? Type(emit.getI8Type())
                                                            : emit.getType<Float8E4M3FNType>();
  SmallVector<Value, 2> buffers{
      addArgument(MemRefType::get(pages, element), (side + "_pool").str())};
  if (options.cacheType != CacheType::Same)
    buffers.push_back(addArgument(MemRefType::get(ArrayRef(pages).drop_back(), emit.getF32Type()),
                                  (side + "_scales").str()));
  SmallVector<Value, 2> before = llvm::map_to_vector<2>(buffers, [&](Value buffer) -> Value {
    return bufferization::ToTensorOp::create(emit,
                                             memref::getTensorTypeFromMemRefType(buffer.getType()),
                                             buffer, /*restrict=*/true, /*writable=*/true);
  });
  before.resize(2);
  auto appended =
      CacheAppendOp::create(emit, emit.getLoc(), fresh, before[0], table, tables->lengths,
                            tables->starts, Layout::thd(), Layout::bhsd(), before[1]);
  SmallVector<Value, 2> after = appended->getResults();
  for (auto [tensor, buffer] : llvm::zip_equal(after, buffers))
    bufferization::MaterializeInDestinationOp::create(emit, tensor, buffer).setWritable(true);
  after.resize(2);
  return pools[cache.old] = {after[0], after[1]};
}

Value StepWriter::transpose(Value tensor, ArrayRef<int64_t> order) {
  const SmallVector<OpFoldResult> sizes =
      applyPermutation(tensor::getMixedSizes(emit, emit.getLoc(), tensor), order);
  return linalg::TransposeOp::create(emit, tensor, emit.empty(sizes, getElementTypeOrSelf(tensor)),
                                     order)
      ->getResult(0);
}

LogicalResult StepWriter::writeLayer(const Layer &layer) {
  AttentionOp attention = layer.attention;
  const Layouts layouts = attention.getOptions().layouts;
  ExprBuilder &b = decoder.b;
  Expr heads = decoder.elements.extent(attention.getQuery(), layouts.query.head);
  if (!heads->isConstant())
    return decoder.refuse(attention.getLoc(), "this attention has a dynamic number of heads");
  Clauses clauses;
  if (failed(clauses.derive(attention, decoder, *packer, emit, *tables)))
    return failure();
  windows.push_back(clauses.options.windowLeft);

  AttentionOperands &operands = clauses.operands;
  Expr head = b.variable(0, heads), column = layer.keys.column;
  Expr query = decoder.read(*AttentionShape(attention).find("query"), head, nullptr, column);
  if (Expr factor = clauses.queryFactor)
    query = b.cast(b.apply(Kind::Mul, b.cast(query, factor->type), factor), query->type);
  operands.query = packHeads(query, head, column, attention, "query");
  if (!operands.query)
    return failure();
  FailureOr<Pool> keys = append(layer.keys, attention, "key");
  if (failed(keys))
    return failure();

  // In latent attention the values are the first columns of the keys.
  FailureOr<Pool> values = keys;
  const int64_t width = lengthOf(layer.values.column);
  if (width < lengthOf(column) &&
      b.substitute(layer.keys.old, column, layer.values.column) == layer.values.old) {
    SmallVector<Range> part;
    for (OpFoldResult size : tensor::getMixedSizes(emit, emit.getLoc(), keys->elements))
      part.push_back({emit.getIndexAttr(0), size, emit.getIndexAttr(1)});
    part.back().size = emit.getIndexAttr(width);
    values->elements = tensor::ExtractSliceOp::create(emit, keys->elements, part);
  } else {
    values = append(layer.values, attention, "value");
  }
  if (failed(values))
    return failure();

  std::tie(operands.key, operands.keyScale) = {keys->elements, keys->scales};
  std::tie(operands.value, operands.valueScale) = {values->elements, values->scales};
  operands.queryStarts = tables->starts;
  operands.maxQueryLength = tables->longest;
  operands.pageTable = tables->getTable(clauses.options.windowLeft);
  operands.keyLengths = tables->lengths;
  AttentionOpInterface paged = createAttention(emit, emit.getLoc(), operands, clauses.options);
  paged->setAttr(kOwnsAllRowsAttrName, emit.getUnitAttr());

  const Value output = paged.getOutput();
  const bool isWidthFirst = layouts.result.width < layouts.result.head;
  packer->define(attention.getOutput(), decoder.getPlacement(attention.getOutput(), layouts.result),
                 packer->withRows(isWidthFirst ? transpose(output, {0, 2, 1}) : output));
  if (const Value lse = attention.getLse())
    packer->define(lse, decoder.getPlacement(lse, Layout::bhsd()),
                   packer->withRows(transpose(paged.getLse(), {1, 0})));
  return success();
}

LogicalResult StepWriter::writeResults() {
  Packer lastTokens(decoder, emit, tables->getLastTokens(), &*packer);
  for (OpOperand &use : decoder.function.front().getTerminator()->getOpOperands()) {
    const Value result = use.get();
    if (decoder.droppedResults.contains(result))
      continue;
    // A result without an axis of tokens may be that of the last.
    const Placement placement = decoder.findPlacement(result).value_or(Placement());
    const bool isLast = options.lastTokens || (decoder.token->vars && !placement.tokens);
    const Packed packed = (isLast ? lastTokens : *packer).pack(result, placement);
    if (!packed)
      return refuse(decoder, packed, result.getLoc(), "result " + Twine(use.getOperandNumber()));
    const StringRef role = !packed.hasRows ? "" : isLast ? "last_tokens" : "tokens";
    (void)step.insertResult(step.getNumResults(), packed.value.getType(),
                            withRole(decoder.function.getResultAttrDict(use.getOperandNumber()),
                                     role, step.getContext()));
    Operation *exit = step.front().getTerminator();
    exit->insertOperands(exit->getNumOperands(), packed.value);
  }
  return success();
}

LogicalResult StepWriter::write() {
  if (failed(addArguments()))
    return failure();
  DenseSet<Expr> checked;
  const auto check = [&](Expr condition, StringRef message, Operation *user) {
    return checked.insert(condition).second
               ? requireForEachToken(condition, message, user, decoder, *packer, emit)
               : success();
  };
  const Layer *layer = decoder.layers.begin();
  for (Operation &op : decoder.function.front()) {
    emit.setLoc(op.getLoc());
    if (auto assertion = dyn_cast<cf::AssertOp>(op);
        assertion &&
        failed(check(decoder.elements.scalar(assertion.getArg()), assertion.getMsg(), &op)))
      return failure();
    if (isa<AttentionOp>(op) && failed(writeLayer(*layer++)))
      return failure();
  }
  if (failed(writeResults()))
    return failure();
  for (auto [op, assumption] : decoder.elements.assumptions())
    if (failed(check(decoder.b.negate(decoder.b.violation(assumption)),
                     "a position is beyond what the model's types hold exactly",
                     decoder.function.front().getTerminator())))
      return failure();

  if (!llvm::is_contained(windows, std::nullopt))
    step.setArgAttr(table.getArgNumber(), kWindowAttrName,
                    emit.getI64IntegerAttr(**llvm::max_element(windows)));

  // A way of packing that led nowhere leaves ops behind, perhaps with assertions in them.
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(step.front())))
    if (op.getNumResults() > 0 && op.use_empty())
      op.erase();
  return success();
}

namespace {

struct PageCachePass : impl::PageCachePassBase<PageCachePass> {
  using Base::Base;

  void runOnOperation() override {
    if (pageSize == 0) {
      getOperation().emitError("page-size must be at least 1");
      return signalPassFailure();
    }
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (!function.isExternal() && !function.isPrivate() && failed(page(function)) && strict)
        signalPassFailure();
  }

  LogicalResult page(func::FuncOp function) {
    Decoder decoder(function, strict);
    if (!function.getBody().hasOneBlock() ||
        !SymbolTable::symbolKnownUseEmpty(function, getOperation()))
      return decoder.refuse(function.getLoc(), "the function has a caller, or more than one block");
    if (failed(decoder.analyze()))
      return failure();

    OpBuilder builder(function);
    auto step = func::FuncOp::create(builder, function.getLoc(), function.getName(),
                                     builder.getFunctionType({}, {}));
    step->setDiscardableAttrs(function->getDiscardableAttrDictionary());
    builder.setInsertionPointToEnd(step.addEntryBlock());
    func::ReturnOp::create(builder, function.front().back().getLoc());
    const LogicalResult written =
        StepWriter(decoder, step, {pageSize, cacheType, lastTokens}).write();
    (succeeded(written) ? function : step).erase();
    return written;
  }
};

} // namespace
} // namespace paging
} // namespace mlir::flash
