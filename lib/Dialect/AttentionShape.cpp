#include "flash/Dialect/AttentionShape.h"

#include "flash/Dialect/AttentionOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::flash;

StringRef flash::getName(Extent extent) {
  static constexpr StringLiteral kNames[] = {
      "batch size", "query head count", "key head count",    "query count",     "key count",
      "key width",  "value width",      "query token count", "key token count", "page count",
      "page size",  "page table width", "seed length"};
  return kNames[llvm::to_underlying(extent)];
}

static constexpr std::array<View::Axis, 4> kMatrixAxes = {
    {{Extent::Batch, 0}, {Extent::QueryHeads, 1}, {Extent::Queries, 2}, {Extent::Keys, 3}}};

static AttentionOperands getOperands(Operation *op) {
  if (auto gradient = dyn_cast<AttentionGradOp>(op))
    return gradient.getAttentionOperands();
  return cast<AttentionOpInterface>(op).getAttentionOperands();
}

static AttentionOptions getOptions(Operation *op) {
  if (auto gradient = dyn_cast<AttentionGradOp>(op))
    return gradient.getOptions();
  return cast<AttentionOpInterface>(op).getOptions();
}

AttentionShape::AttentionShape(const AttentionOperands &operands, const Layouts &layouts)
    : operands(operands) {
  using enum Extent;
  using Axes = SmallVector<View::Axis, 4>;
  auto add = [&](StringRef name, Value value, const Axes &axes) {
    if (value)
      views.push_back({name, value, axes});
  };
  auto addOptional = [&](StringRef name, Value value, ArrayRef<Extent> extents) {
    if (!value)
      return;
    views.push_back({name, value, {}, /*mayBroadcast=*/true});
    for (auto [dim, extent] : llvm::enumerate(extents))
      views.back().axes.push_back({extent, static_cast<int>(dim)});
  };

  const Extent rows = operands.queryStarts ? QueryTokens : Queries;
  auto queryAxes = [&](Layout layout, Extent width) -> Axes {
    return {{Batch, layout.batch},
            {QueryHeads, layout.head},
            {rows, layout.sequence},
            {width, layout.width}};
  };
  auto keyAxes = [&](Layout layout, Extent width) -> Axes {
    const Extent tokens = operands.keyStarts ? KeyTokens : Keys;
    return {{operands.pageTable ? Pages : Batch, layout.batch},
            {KeyHeads, layout.head},
            {operands.pageTable ? PageSize : tokens, layout.sequence},
            {width, layout.width}};
  };
  outputAxes = queryAxes(layouts.result, ValueWidth);
  const int lseBatch = operands.queryStarts ? Layout::kAbsent : 0;
  lseAxes = {{Batch, lseBatch}, {QueryHeads, lseBatch + 1}, {rows, lseBatch + 2}};

  add("query", operands.query, queryAxes(layouts.query, KeyWidth));
  add("key", operands.key, keyAxes(layouts.key, KeyWidth));
  add("value", operands.value, keyAxes(layouts.value, ValueWidth));
  add("query_starts", operands.queryStarts, {{Batch, 0, /*surplus=*/1}});
  add("key_starts", operands.keyStarts, {{Batch, 0, /*surplus=*/1}});
  add("page_table", operands.pageTable, {{Batch, 0}, {PagesPerSequence, 1}});
  add("key_lengths", operands.keyLengths, {{Batch, 0}});
  addOptional("runtime_scale", operands.runtimeScale, {});
  addOptional("slopes", operands.slopes, {Batch, QueryHeads});
  addOptional("bias", operands.bias, {Batch, QueryHeads, Queries, Keys});
  addOptional("sinks", operands.sinks, {QueryHeads});
  addOptional("offsets", operands.offsets, {Batch});
  addOptional("query_valid", operands.queryValid, {Batch, Queries});
  addOptional("key_valid", operands.keyValid, {Batch, Keys});
  addOptional("query_segments", operands.querySegments, {Batch, Queries});
  addOptional("key_segments", operands.keySegments, {Batch, Keys});
  addOptional("boolean_mask", operands.booleanMask, {Batch, QueryHeads, Queries, Keys});
  add("dropout_seed", operands.dropoutSeed, {{SeedWords, 0}});
  addResult("output", operands.outputDestination, outputAxes);
  addResult("lse", operands.lseDestination, lseAxes);
  addResult("probabilities", operands.probabilitiesDestination, kMatrixAxes);
}

AttentionShape::AttentionShape(Operation *op)
    : AttentionShape(getOperands(op), getOptions(op).layouts) {
  auto forward = dyn_cast<AttentionOpInterface>(op);
  if (!forward) {
    addGradients(op);
    return;
  }
  addResult("output", forward.getOutput(), outputAxes);
  addResult("lse", forward.getLse(), lseAxes);
  addResult("probabilities", forward.getProbabilities(), kMatrixAxes);
}

void AttentionShape::addResult(StringRef name, Value value, ArrayRef<View::Axis> axes) {
  if (value && !find(name))
    views.push_back(
        {.name = name, .value = value, .axes = llvm::to_vector<4>(axes), .isResult = true});
}

void AttentionShape::addGradients(Operation *op) {
  auto gradient = cast<AttentionGradOp>(op);
  const GradientOperands given = gradient.getGradientOperands();
  views.push_back({"output", given.output, outputAxes});
  views.push_back({"lse", given.lse, lseAxes});
  views.push_back({"grad_output", given.gradOutput, outputAxes});
  if (given.gradLse)
    views.push_back({"grad_lse", given.gradLse, lseAxes});

  auto add = [&](StringRef name, Value destination, Value result) {
    const View *operand = find(name.drop_front(StringRef("grad_").size()));
    if (operand && (destination || result))
      views.push_back({name, destination ? destination : result, operand->axes,
                       operand->mayBroadcast, /*isResult=*/true});
  };
  auto resultAt = [&](unsigned n) { return n < op->getNumResults() ? op->getResult(n) : Value(); };
  add("grad_query", given.queryDestination, resultAt(0));
  add("grad_key", given.keyDestination, resultAt(1));
  add("grad_value", given.valueDestination, resultAt(2));
  add("grad_bias", given.biasDestination, gradient.getGradBias());
  add("grad_sinks", given.sinksDestination, gradient.getGradSinks());
}

const View *AttentionShape::find(StringRef name) const {
  const View *view = llvm::find_if(views, [&](const View &view) { return view.name == name; });
  return view == views.end() ? nullptr : view;
}

std::pair<const View *, const View::Axis *> AttentionShape::getSource(Extent extent) const {
  for (const View &view : views)
    for (const View::Axis &axis : view.axes)
      if (axis.extent == extent && axis.dim != Layout::kAbsent && !view.mayBroadcast &&
          !view.isResult)
        return {&view, &axis};
  return {};
}

int64_t AttentionShape::getStaticSize(Extent extent) const {
  if (auto [view, axis] = getSource(extent); view) {
    const int64_t size = view->getType().getDimSize(axis->dim);
    return ShapedType::isDynamic(size) ? size : size - axis->surplus;
  }
  if (extent == Extent::Keys && operands.pageTable)
    return (SaturatedInteger::wrap(getStaticSize(Extent::PagesPerSequence)) *
            SaturatedInteger::wrap(getStaticSize(Extent::PageSize)))
        .asInteger();
  if (extent != Extent::Queries && extent != Extent::Keys)
    return ShapedType::kDynamic;
  return getConstantIntValue(extent == Extent::Keys ? operands.maxKeyLength
                                                    : operands.maxQueryLength)
      .value_or(ShapedType::kDynamic);
}

OpFoldResult AttentionShape::createSize(OpBuilder &builder, Location loc, Extent extent) const {
  if (const int64_t size = getStaticSize(extent); ShapedType::isStatic(size))
    return builder.getIndexAttr(size);
  auto materialize = [&](OpFoldResult size) {
    return getValueOrCreateConstantIndexOp(builder, loc, size);
  };
  if (auto [view, axis] = getSource(extent); view) {
    const Value size = linalg::createOrFoldDimOp(builder, loc, view->value, axis->dim);
    if (axis->surplus == 0)
      return size;
    return builder.createOrFold<arith::SubIOp>(loc, size,
                                               materialize(builder.getIndexAttr(axis->surplus)));
  }
  if (extent == Extent::Queries)
    return operands.maxQueryLength;
  assert(extent == Extent::Keys && "the problem has no such extent");
  if (operands.maxKeyLength)
    return operands.maxKeyLength;
  const Value pages = materialize(createSize(builder, loc, Extent::PagesPerSequence));
  const Value pageSize = materialize(createSize(builder, loc, Extent::PageSize));
  return builder.createOrFold<arith::MulIOp>(loc, pages, pageSize);
}

SmallVector<Extent, 4> AttentionShape::getResultExtents(unsigned index) const {
  ArrayRef<View::Axis> axes = kMatrixAxes;
  if (index < 2)
    axes = index == 0 ? outputAxes : lseAxes;
  if (axes.front().dim == Layout::kAbsent)
    axes = axes.drop_front();
  SmallVector<Extent, 4> extents(axes.size());
  for (const View::Axis &axis : axes)
    extents[axis.dim] = axis.extent;
  return extents;
}

bool flash::isAttentionCall(Operation *op) {
  return isa<AttentionOpInterface, AttentionGradOp>(op);
}

SmallVector<Operation *> flash::findAttentionCalls(Operation *root) {
  SmallVector<Operation *> calls;
  root->walk([&](Operation *op) {
    if (isAttentionCall(op))
      calls.push_back(op);
  });
  return calls;
}

AttentionCall::AttentionCall(Operation *op)
    : op(op), operands(getOperands(op)), options(getOptions(op)), shape(op) {
  if (auto gradient = dyn_cast<AttentionGradOp>(op))
    gradients = gradient.getGradientOperands();
}

bool AttentionCall::hasMask() const {
  return options.mask == Mask::Causal || options.windowLeft || options.windowRight ||
         operands.queryValid || operands.keyValid || operands.keySegments || operands.booleanMask;
}

Operation *AttentionCall::rebuild(OpBuilder &builder) const {
  Operation *rebuilt = nullptr;
  if (gradients)
    rebuilt = AttentionGradOp::create(builder, op->getLoc(), operands, options, *gradients);
  else
    rebuilt = createAttention(builder, op->getLoc(), operands, options);
  rebuilt->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  return rebuilt;
}
