//   y[b, s, d] = f(x[b, s, d], s)     ==>     y'[b, i, d] = f(x'[b, i, d], rank * c + i)
#include "SliceTokenwise.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "llvm/ADT/TypeSwitch.h"

#include <utility>

namespace mlir::flash::parallel {

/// Positions that the body computes, for a rotation or a mask, still count from the whole's start.
static void renumberTokens(RankEmitter &emit, linalg::LinalgOp op, int loop,
                           const AxisSizes &sizes) {
  const OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPoint(op);
  const SourceFn sourceOf = emit.wholeIndex(sizes);
  for (linalg::IndexOp position : getIndexOps(op)) {
    if (std::cmp_not_equal(position.getDim(), loop))
      continue;
    emit.setInsertionPoint(position);
    position.replaceAllUsesWith(sourceOf(emit.loopIndex(loop)).index);
    position.erase();
  }
}

Operation *cloneOnSlices(RankEmitter &emit, Operation *op, const Tokenwise &match,
                         ValueRange operands, const AxisSizes &sizes) {
  SmallVector<Type, 1> types;
  for (auto [type, axis] : llvm::zip_equal(op->getResultTypes(), match.results))
    types.push_back(getSliceType(type, axis, emit.ranks));

  // Views name the size that `dim` of the sliced type has, as number `place` in a list.
  const auto shrink = [&](SmallVector<OpFoldResult> list, int place, Type sliced, int dim) {
    emit.require(emit.equal(emit.index(list[place]), emit.wholeSize(sizes)),
                 "shapes do not agree in their length");
    const int64_t size = cast<ShapedType>(sliced).getDimSize(dim);
    list[place] =
        ShapedType::isStatic(size) ? OpFoldResult(emit.getIndexAttr(size)) : emit.sliceSize(sizes);
    return list;
  };
  const auto type = cast<RankedTensorType>(types.front());
  const int dim = match.results.front().dim;
  return TypeSwitch<Operation *, Operation *>(op)
      .Case([&](tensor::ExpandShapeOp expand) {
        return tensor::ExpandShapeOp::create(emit, type, operands[0],
                                             expand.getReassociationIndices(),
                                             shrink(expand.getMixedOutputShape(), dim, type, dim));
      })
      .Case([&](tensor::ReshapeOp reshape) {
        const auto given = llvm::map_to_vector(llvm::seq(type.getRank()), [&](int64_t place) {
          return OpFoldResult(emit.loadIndex(reshape.getShape(), emit.index(place)));
        });
        const Value shape = tensor::FromElementsOp::create(
            emit,
            getValueOrCreateConstantIndexOp(emit, op->getLoc(), shrink(given, dim, type, dim)));
        return tensor::ReshapeOp::create(emit, type, operands[0], shape);
      })
      .Case([&](tensor::ExtractSliceOp slice) {
        return tensor::ExtractSliceOp::create(
            emit, type, operands[0], slice.getMixedOffsets(),
            shrink(slice.getMixedSizes(), match.operands[0]->dim, type, dim),
            slice.getMixedStrides());
      })
      .Case([&](tensor::InsertSliceOp slice) {
        return tensor::InsertSliceOp::create(
            emit, operands[0], operands[1], slice.getMixedOffsets(),
            shrink(slice.getMixedSizes(), dim, operands[0].getType(), match.operands[0]->dim),
            slice.getMixedStrides());
      })
      .Default([&](Operation *) {
        Operation *local = emit.clone(*op);
        local->setOperands(operands);
        for (auto [result, sliced] : llvm::zip_equal(local->getResults(), types))
          result.setType(sliced);
        if (auto structured = dyn_cast<linalg::LinalgOp>(local))
          renumberTokens(emit, structured, match.loop, sizes);
        return local;
      });
}

} // namespace mlir::flash::parallel
