#include "Packer.h"

#include "flash/Dialect/DataOps.h"
#include "mlir/Dialect/Utils/ReshapeOpsUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::flash::paging {

/// Layers are packed in order, so this bounds the ops between one attention and the next.
constexpr unsigned kMaxDepth = 1000;

static Shape squeeze(ArrayRef<int64_t> shape) {
  return llvm::filter_to_vector<4>(shape, [](int64_t size) { return size != 1; });
}

static Shape afterRows(ArrayRef<int64_t> shape) {
  Shape whole{ShapedType::kDynamic};
  llvm::append_range(whole, shape);
  return whole;
}

RankedTensorType getRowsType(ArrayRef<int64_t> shape, Type element) {
  return RankedTensorType::get(afterRows(squeeze(shape)), element);
}

Packer::Packer(Decoder &decoder, Emitter &emit, Rows rows, const Packer *tokens)
    : decoder(decoder), emit(emit), rows(rows), tokens(tokens) {
  ExprBuilder &b = decoder.b;
  Expr most = b.integer(INT32_MAX);
  position = b.variable(kPositionSlot, decoder.limit ? b.integer(*decoder.limit) : most);
  row = b.variable(kRowSlot, most);
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

void Packer::define(Value value, const Placement &placement, Packed packed) {
  known[value].emplace_back(placement, packed);
}

std::optional<Packed> Packer::find(Value value, const Placement &placement) const {
  if (const auto forms = known.find(value); forms != known.end())
    for (const auto &[where, packed] : forms->second)
      if (where == placement)
        return packed;
  return std::nullopt;
}

Packed Packer::pack(Value value, const Placement &placement) {
  if (const std::optional<Packed> found = find(value, placement))
    return *found;
  if (depth == kMaxDepth)
    return Packed::refusal(value, "lies more than 1,000 ops before the attention or result that "
                                  "needs it");
  const llvm::SaveAndRestore level(depth, depth + 1);
  const Packed packed = packAnew(value, placement);
  if (!find(value, placement))
    define(value, placement, packed);
  return packed;
}

Packed Packer::packAnew(Value value, const Placement &placement) {
  if (const auto all = tokens ? tokens->find(value, placement) : std::nullopt; all && *all) {
    if (!all->hasRows)
      return *all;
    const Value last = PadOp::create(emit, all->value, rows.slots);
    const auto type = cast<RankedTensorType>(all->value.getType());
    return {reshape({last, true}, type.getShape().drop_front()), true};
  }
  if (const Packed known = decoder.isKnown(value) ? packElements(value, placement) : Packed())
    return known;
  if (decoder.droppedArguments.contains(value))
    return Packed::refusal(value, "is a cache, a mask or a position, and is read other than "
                                  "through attention");
  auto result = dyn_cast<OpResult>(value);
  if (!result || decoder.findPlacement(value).value_or(placement) != placement)
    return Packed::refusal(value, "is read across tokens, or across sequences");

  const Location outer = emit.getLoc();
  emit.setLoc(value.getLoc());
  Packed packed = packOp(result, placement);
  if (!packed)
    if (const Packed computed = packElements(result, placement))
      packed = computed;
  emit.setLoc(outer);
  return packed;
}

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

Value Packer::emptyRows(ArrayRef<int64_t> shape, Type element) {
  return tensor::EmptyOp::create(emit, getRowsType(shape, element), rows.count);
}

Packed Packer::withRows(Value tensor) {
  const ArrayRef<int64_t> shape = cast<ShapedType>(tensor.getType()).getShape().drop_front();
  return {reshape({tensor, true}, squeeze(shape)), true};
}

/// By way of [rows, elements of a row]. Canonicalizing joins the two steps where it can.
Value Packer::reshape(const Packed &packed, ArrayRef<int64_t> shape) {
  Value tensor = packed.value;
  const auto from = cast<RankedTensorType>(tensor.getType());
  const RankedTensorType to = from.clone(packed.hasRows ? afterRows(shape) : Shape(shape));
  if (from == to)
    return tensor;
  if (!packed.hasRows && !from.hasStaticShape()) // The analysis knows sizes that the type lacks.
    return tensor::CastOp::create(emit, to, tensor);

  const bool isFlat = ShapedType::getNumElements(shape) == 1;
  const auto groups = [&](int64_t rank) {
    const int64_t first = packed.hasRows && !isFlat;
    SmallVector<ReassociationIndices> all(first, {0});
    if (packed.hasRows || !isFlat)
      all.push_back(llvm::to_vector<2>(llvm::seq(first, rank)));
    return all;
  };
  if (const auto joined = groups(from.getRank()); std::ssize(joined) != from.getRank())
    tensor = tensor::CollapseShapeOp::create(emit, tensor, joined);
  if (tensor.getType() == to)
    return tensor;
  SmallVector<OpFoldResult> sizes = getAsIndexOpFoldResult(emit.getContext(), shape);
  if (packed.hasRows)
    sizes.insert(sizes.begin(), rows.count);
  return tensor::ExpandShapeOp::create(emit, to, tensor, groups(to.getRank()), sizes);
}

Value Packer::spread(const Packed &packed, ArrayRef<int64_t> shape) {
  if (packed.hasRows)
    return packed.value;
  const Value empty = emptyRows(shape, getElementTypeOrSelf(packed.value));
  if (packed.value.getDefiningOp<tensor::EmptyOp>())
    return empty;
  auto fill = packed.value.getDefiningOp<linalg::FillOp>();
  if (fill || !isa<ShapedType>(packed.value.getType()))
    return linalg::FillOp::create(emit, fill ? fill.value() : packed.value, empty).getResult(0);
  return linalg::BroadcastOp::create(emit, reshape(packed, squeeze(shape)), empty,
                                     ArrayRef<int64_t>{0})
      ->getResult(0);
}

} // namespace mlir::flash::paging
