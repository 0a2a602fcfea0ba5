// --flash-import-torch-attention.
//
//   tm_tensor.attention(q, k, v, mask)   ==>   safe_softmax(scale * q . k + mask) . v
#include "flash/Dialect/Emitter.h"
#include "flash/Recognition/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::flash {
#define GEN_PASS_DEF_IMPORTTORCHATTENTIONPASS
#include "flash/Recognition/Passes.h.inc"

namespace {

/// The op is not registered, so its attributes may be properties or not.
Attribute findAttribute(Operation *op, StringRef name) {
  auto properties = dyn_cast_or_null<DictionaryAttr>(op->getPropertiesAsAttribute());
  return properties && properties.contains(name) ? properties.get(name) : op->getAttr(name);
}

LogicalResult verify(Operation *op) {
  auto refuse = [&] { return emitError(op->getLoc(), "cannot import tm_tensor.attention: "); };
  if ((op->getNumOperands() != 4 && op->getNumOperands() != 5) || op->getNumResults() != 1)
    return refuse() << "expected query, key, value, an optional mask and an output, and one result";
  auto query = dyn_cast<RankedTensorType>(op->getOperand(0).getType());
  if (!query || query.getRank() < 2 || !isa<FloatType>(query.getElementType()))
    return refuse() << "expected a float query of rank 2 or more, but got "
                    << op->getOperand(0).getType();
  for (Type type : llvm::concat<Type>(llvm::to_vector(op->getOperandTypes()),
                                      llvm::to_vector(op->getResultTypes()))) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    const bool isMask = op->getNumOperands() == 5 && type == op->getOperand(3).getType();
    if (!tensor || tensor.getRank() != query.getRank() ||
        !(isa<FloatType>(tensor.getElementType()) ||
          (isMask && tensor.getElementType().isInteger(1))))
      return refuse() << type << " does not go with the query's " << query;
  }

  SmallVector<NamedAttribute> attributes(op->getAttrs());
  if (auto properties = dyn_cast_or_null<DictionaryAttr>(op->getPropertiesAsAttribute()))
    llvm::append_range(attributes, properties);
  for (NamedAttribute attribute : attributes) {
    const StringRef name = attribute.getName();
    if (name != "operandSegmentSizes" && !name.contains('.') &&
        !(name == "scale" && isa<FloatAttr>(attribute.getValue())))
      return refuse() << "its attribute '" << name << "' is not understood";
  }
  return success();
}

Value spellOut(Operation *op) {
  Emitter emit{OpBuilder(op), op};
  Value query = op->getOperand(0), key = op->getOperand(1), value = op->getOperand(2);
  const auto type = cast<RankedTensorType>(op->getResult(0).getType());
  const Type wide = type.getElementType().isF64() ? emit.getF64Type() : emit.getF32Type();
  auto constant = [&](double x) -> Value {
    return arith::ConstantOp::create(emit, emit.getFloatAttr(wide, x));
  };
  Value zero = constant(0), lowest = constant(-std::numeric_limits<double>::infinity());

  // Loops run over the batch axes, then the queries, then these two.
  const int i = type.getRank() - 2, inner = i + 1, innermost = i + 2;
  auto access = [&](Value tensor, ArrayRef<int> last) {
    Access result{tensor, llvm::to_vector<4>(llvm::seq(i))};
    llvm::append_range(result.loops, last);
    return result;
  };
  auto filled = [&](Value last, int64_t axis, Value start) {
    SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(emit, emit.getLoc(), query);
    sizes.pop_back();
    if (last)
      sizes.push_back(tensor::getMixedSize(emit, emit.getLoc(), last, axis));
    return Access::identity(emit.filled(sizes, start));
  };
  auto accumulate = [&](ValueRange in) {
    return emit.add(in[2], emit.mul(emit.convert(in[0], wide), emit.convert(in[1], wide)));
  };

  Value scale;
  if (auto given = dyn_cast_or_null<FloatAttr>(findAttribute(op, "scale"))) {
    scale = constant(given.getValueAsDouble());
  } else {
    Value width = arith::IndexCastOp::create(emit, emit.getI64Type(), emit.dim(query, inner));
    scale = math::RsqrtOp::create(emit, arith::SIToFPOp::create(emit, wide, width));
  }

  const Access matrix = filled(key, i, zero);
  SmallVector<Access> inputs{Access::identity(emit.generic(
      {access(query, {i, innermost}), access(key, {inner, innermost})}, matrix, accumulate))};
  if (op->getNumOperands() == 5) {
    Access &mask = inputs.emplace_back(Access::identity(op->getOperand(3)));
    for (auto [loop, size] :
         llvm::zip(mask.loops, cast<ShapedType>(mask.tensor.getType()).getShape()))
      loop = size == 1 ? Access::kBroadcast : loop;
  }
  const Access scores = Access::identity(emit.generic(inputs, matrix, [&](ValueRange in) {
    Value score = emit.mul(in[0], scale);
    if (in.size() == 2)
      return score;
    return emit.add(score, in[1].getType().isInteger(1) ? emit.select(in[1], zero, lowest)
                                                        : emit.convert(in[1], wide));
  }));

  auto alongRows = [&](const Access &input, Value start, function_ref<Value(ValueRange)> body) {
    return Access::identity(emit.generic(input, filled(nullptr, 0, start), body));
  };
  const Access peaks = alongRows(scores, lowest, [&](ValueRange in) -> Value {
    return arith::MaximumFOp::create(emit, in[0], in[1]);
  });
  const Access weights =
      Access::identity(emit.generic({scores, peaks}, matrix, [&](ValueRange in) -> Value {
        return math::ExpOp::create(emit, emit.sub(in[0], in[1]));
      }));
  const Access sums =
      alongRows(weights, zero, [&](ValueRange in) { return emit.add(in[0], in[1]); });
  Value probabilities = emit.generic({weights, sums, peaks}, matrix, [&](ValueRange in) {
    Value isEmpty = arith::CmpFOp::create(emit, arith::CmpFPredicate::OEQ, in[2], lowest);
    return emit.select(isEmpty, zero, emit.div(in[0], in[1]));
  });

  const Access output = Access::identity(
      emit.generic({access(probabilities, {i, innermost}), access(value, {innermost, inner})},
                   filled(value, inner, zero), accumulate));
  Value result = output.tensor;
  if (type.getElementType() != wide)
    result =
        emit.generic(output, filled(value, inner, emit.zero(type.getElementType())),
                     [&](ValueRange in) { return emit.convert(in[0], type.getElementType()); });
  return result.getType() == type ? result : tensor::CastOp::create(emit, type, result);
}

struct ImportTorchAttentionPass : impl::ImportTorchAttentionPassBase<ImportTorchAttentionPass> {
  void runOnOperation() override {
    const OperationName name("tm_tensor.attention", &getContext());
    getOperation()->walk([&](Operation *op) {
      if (op->getName() != name)
        return;
      if (failed(verify(op)))
        return signalPassFailure();
      op->getResult(0).replaceAllUsesWith(spellOut(op));
      op->erase();
    });
  }
};

} // namespace
} // namespace mlir::flash
