// The constraints that AttentionOps.td labels. test/Dialect/invalid.mlir uses the same labels.
#include "flash/Dialect/AttentionOps.h"
#include "flash/Dialect/AttentionShape.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>
#include <map>

using namespace mlir;
using namespace mlir::flash;

namespace {

class Verifier {
public:
  explicit Verifier(AttentionOpInterface op)
      : op(op), operands(op.getAttentionOperands()), options(op.getOptions()), shape(op) {}

  /// Each step may rely on those before it.
  LogicalResult verify() {
    return success(succeeded(verifyKinds()) && succeeded(verifyAddressing()) &&
                   succeeded(verifyResults()) && succeeded(verifyTypes()) &&
                   succeeded(verifySizes()) && succeeded(verifyFormula()));
  }

private:
  LogicalResult verifyKinds();
  LogicalResult verifyAddressing();
  LogicalResult verifyResults();
  LogicalResult verifyTypes();
  LogicalResult verifySizes();
  LogicalResult verifyFormula();

  AttentionOpInterface op;
  AttentionOperands operands;
  AttentionOptions options;
  AttentionShape shape;
};

} // namespace

LogicalResult Verifier::verifyKinds() {
  // (one-kind)
  for (const View &view : shape.getViews()) {
    auto buffer = dyn_cast<MemRefType>(view.getType());
    if (static_cast<bool>(buffer) != op.hasBufferSemantics())
      return op.emitOpError() << "cannot mix tensors and memrefs: query is "
                              << operands.query.getType() << ", but " << view.name << " is "
                              << view.getType();
    if (buffer && !buffer.isStrided())
      return op.emitOpError() << "needs strided memrefs, but " << view.name << " is " << buffer;
  }
  return success();
}

LogicalResult Verifier::verifyAddressing() {
  // (addressing)
  if (isa<VarlenAttentionOp>(*op) && !operands.queryStarts && !operands.keyStarts)
    return op.emitOpError("needs 'queries', 'keys' or both; flash.attention is the dense op");
  if (isa<PagedAttentionOp>(*op) && !(operands.pageTable && operands.keyLengths))
    return op.emitOpError("needs 'pages': a page table and the sequences' lengths");
  if (!operands.queryStarts != !operands.maxQueryLength ||
      !operands.keyStarts != !operands.maxKeyLength)
    return op.emitOpError("needs each table of starts together with a bound on its lengths");

  // (layout-rank)
  const Layouts &layouts = options.layouts;
  for (auto [name, layout, starts] : {std::tuple("query", layouts.query, operands.queryStarts),
                                      std::tuple("key", layouts.key, operands.keyStarts),
                                      std::tuple("value", layouts.value, operands.keyStarts),
                                      std::tuple("result", layouts.result, operands.queryStarts)})
    if (layout.isPacked() != static_cast<bool>(starts))
      return op.emitOpError() << name << " has layout " << layout.str() << ", but its tokens are "
                              << (starts ? "packed" : "not packed");

  // (dense-empty-rows)
  if (!isa<AttentionOp>(*op) && options.emptyRows != EmptyRows::Zero)
    return op.emitOpError() << "gives zero for empty rows; only flash.attention has '"
                            << stringifyEmptyRows(options.emptyRows) << "'";
  return success();
}

LogicalResult Verifier::verifyResults() {
  // (results)
  const unsigned count = op->getNumResults();
  if (op.hasBufferSemantics()) {
    if (count != 0 || !operands.outputDestination)
      return op.emitOpError("on memrefs needs 'into', and has no results");
    return success();
  }
  if (count < 1 || count > 2)
    return op.emitOpError() << "returns an output and perhaps its lse, not " << count << " results";
  if (operands.lseDestination && !op.getLse())
    return op.emitOpError("has 'lse_into', but returns no lse");
  for (auto [destination, result] : {std::pair(operands.outputDestination, op.getOutput()),
                                     std::pair(operands.lseDestination, op.getLse())})
    if (destination && destination.getType() != result.getType())
      return op.emitOpError() << "returns " << result.getType() << " in a destination of type "
                              << destination.getType();
  return success();
}

LogicalResult Verifier::verifyTypes() {
  // (element-type)
  const Type element = getElementTypeOrSelf(operands.query);
  for (StringRef name : {"key", "value", "output"})
    if (Type other = shape.find(name)->getType().getElementType(); other != element)
      return op.emitOpError() << "query holds " << element << ", but " << name << " holds "
                              << other;
  if (const View *lse = shape.find("lse"); lse && !lse->getType().getElementType().isF32())
    return op.emitOpError() << "lse must hold 'f32', not " << lse->getType().getElementType();

  // (layout-rank)
  for (const View &view : shape.getViews()) {
    const int64_t rank = llvm::count_if(
        view.axes, [](const View::Axis &axis) { return axis.dim != Layout::kAbsent; });
    if (view.getType().getRank() != rank)
      return op.emitOpError() << view.name << " must have rank " << rank << ", but is "
                              << view.getType();
  }
  return success();
}

LogicalResult Verifier::verifySizes() {
  for (Extent extent : {Extent::Queries, Extent::Keys})
    if (const int64_t bound = shape.getStaticSize(extent); ShapedType::isStatic(bound) && bound < 0)
      return op.emitOpError() << getName(extent) << " cannot be bounded by " << bound;

  struct Witness {
    StringRef name;
    int64_t size;
  };
  std::map<Extent, Witness> known;
  for (const View &view : shape.getViews()) {
    for (const View::Axis &axis : view.axes) {
      if (view.broadcasts(axis) || view.getType().isDynamicDim(axis.dim))
        continue;
      const int64_t size = view.getType().getDimSize(axis.dim) - axis.surplus;
      if (size < 0)
        return op.emitOpError() << view.name << " needs one entry more than the batch size";
      if (!shape.getSource(axis.extent).first) {
        // (covers-bound)
        const int64_t bound = shape.getStaticSize(axis.extent);
        if (ShapedType::isStatic(bound) && size < bound)
          return op.emitOpError() << getName(axis.extent) << " may reach " << bound << ", but is "
                                  << size << " in " << view.name;
        continue;
      }
      // (same-size)
      const Witness &first = known.try_emplace(axis.extent, Witness{view.name, size}).first->second;
      if (first.size != size)
        return op.emitOpError() << getName(axis.extent) << " is " << first.size << " in "
                                << first.name << ", but " << size << " in " << view.name;
    }
  }

  // (head-groups)
  const auto queryHeads = known.find(Extent::QueryHeads), keyHeads = known.find(Extent::KeyHeads);
  if (queryHeads != known.end() && keyHeads != known.end() &&
      (keyHeads->second.size == 0 || queryHeads->second.size % keyHeads->second.size != 0))
    return op.emitOpError() << "cannot share " << keyHeads->second.size
                            << " key heads evenly among " << queryHeads->second.size
                            << " query heads";
  return success();
}

LogicalResult Verifier::verifyFormula() {
  // (one-scale)
  if (options.scale && operands.runtimeScale)
    return op.emitOpError() << "has both a scale of " << *options.scale << " and a runtime_scale";
  if (options.scale && !std::isfinite(*options.scale))
    return op.emitOpError() << "scale must be finite, but is " << *options.scale;
  // (positive-cap)
  if (options.cap && !(std::isfinite(*options.cap) && *options.cap > 0))
    return op.emitOpError() << "cap must be positive and finite, but is " << *options.cap;
  // (one-offset)
  if (operands.offsets && options.alignment != Alignment::TopLeft)
    return op.emitOpError("has both offsets and align<bottom_right>");
  // (segment-pair)
  if (!operands.querySegments != !operands.keySegments)
    return op.emitOpError("needs query_segments and key_segments together");
  if (!operands.querySegments)
    return success();
  const Type queryIds = getElementTypeOrSelf(operands.querySegments);
  if (Type keyIds = getElementTypeOrSelf(operands.keySegments); keyIds != queryIds)
    return op.emitOpError() << "query_segments holds " << queryIds << ", but key_segments holds "
                            << keyIds;
  return success();
}

LogicalResult flash::detail::verifyAttention(Operation *op) {
  return Verifier(cast<AttentionOpInterface>(op)).verify();
}
