// Whatever its inputs hold, a compiled graph stays within its buffers or stops with a message.
#include "LoopNest.h"
#include "Passes.h"
#include "RequireBuffers.h"
#include "SupportCalls.h"

#include "flash/Host/Pipeline.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::flash::host {

#define GEN_PASS_DEF_INSERTCHECKS
#include "HostPasses.h.inc"

namespace {

using Predicate = arith::CmpIPredicate;

std::string describeAxis(Value buffer, size_t axis) {
  auto type = cast<MemRefType>(buffer.getType());
  return llvm::formatv("axis {0} of a {1}", axis,
                       RankedTensorType::get(type.getShape(), type.getElementType()));
}

class Checker {
public:
  explicit Checker(ModuleOp module) : module(module), builder(module.getLoc(), module) {}

  void guard(Operation *op) {
    builder.setInsertionPoint(op);
    builder.setLoc(op->getLoc());
    TypeSwitch<Operation *>(op)
        .Case<memref::LoadOp, memref::StoreOp>(
            [&](auto access) { guardAccess(access.getMemRef(), access.getIndices()); })
        .Case<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp, arith::FloorDivSIOp,
              arith::CeilDivSIOp, arith::CeilDivUIOp>([&](auto) { guardDivision(op); })
        .Case<cf::AssertOp, memref::SubViewOp, memref::CastOp, memref::ExpandShapeOp,
              memref::ReshapeOp, memref::AllocOp, linalg::LinalgOp>(
            [&](auto typed) { guardOp(typed); });
  }

private:
  static Value findSequence(Operation *op) {
    while (auto loop = op->getParentOfType<scf::ForOp>()) {
      if (loop->hasAttr(kSequenceLoopAttrName))
        return loop.getInductionVar();
      op = loop;
    }
    return nullptr;
  }

  void guardOp(cf::AssertOp op) {
    // Doubling a percent sign keeps it out of printf's hands.
    SmallVector<StringRef> pieces;
    op.getMsg().split(pieces, '%');
    const std::string format = llvm::join(pieces, "%%");
    if (op->hasAttr(kLastErrorAttrName))
      failUnless(op.getArg(), format + ": %s", [&] {
        auto type = LLVM::LLVMFunctionType::get(pointerType(), {});
        auto other = op->getAttrOfType<StringAttr>(kLastErrorAttrName);
        auto lastError =
            declareFunction(module, other ? other.getValue() : "flashrt_last_error", type);
        return SmallVector<Value>{
            LLVM::CallOp::create(builder, lastError, ValueRange()).getResult()};
      });
    else if (Value sequence = findSequence(op))
      require(op.getArg(), format + " (sequence %ld)", {sequence});
    else
      require(op.getArg(), format, {});
    op.erase();
  }

  void guardAccess(Value buffer, ValueRange indices) {
    for (auto [axis, index] : llvm::enumerate(indices)) {
      const Value size = sizeOf(buffer, axis);
      require(compare(Predicate::ult, index, size),
              "index %ld is out of range for " + describeAxis(buffer, axis) + ", of size %ld",
              {index, size});
    }
  }

  void guardDivision(Operation *op) {
    const Value divisor = op->getOperand(1);
    if (!divisor.getType().isIntOrIndex())
      return;
    const auto differs = [&](Value value, const APInt &number) {
      const auto attribute = builder.getIntegerAttr(value.getType(), number);
      return compare(Predicate::ne, value, arith::ConstantOp::create(builder, attribute));
    };
    const unsigned width =
        divisor.getType().isIndex() ? 64 : divisor.getType().getIntOrFloatBitWidth();
    require(differs(divisor, APInt::getZero(width)), "integer division by zero", {});
    if (!isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(op))
      require(builder.createOrFold<arith::OrIOp>(
                  differs(op->getOperand(0), APInt::getSignedMinValue(width)),
                  differs(divisor, APInt::getAllOnes(width))),
              "integer division overflows", {});
  }

  void guardOp(memref::SubViewOp op) {
    for (auto [axis, range] : llvm::enumerate(getOrCreateRanges(op, builder, op.getLoc()))) {
      const Value first = valueOf(range.offset);
      const Value count = valueOf(range.size);
      const AffineExpr lastOfSlice = symbol(0) + (symbol(1) - 1) * symbol(2);
      const Value last = evaluate(lastOfSlice, {range.offset, range.size, range.stride});
      const Value size = sizeOf(op.getSource(), axis);
      const Value inside = builder.createOrFold<arith::AndIOp>(
          builder.createOrFold<arith::AndIOp>(compare(Predicate::ult, first, size),
                                              compare(Predicate::ult, last, size)),
          compare(Predicate::sgt, count, constant(0)));
      require(
          builder.createOrFold<arith::OrIOp>(inside, compare(Predicate::eq, count, constant(0))),
          "a slice of %ld elements from %ld is out of range for " +
              describeAxis(op.getSource(), axis) + ", of size %ld",
          {count, first, size});
    }
  }

  void guardOp(memref::CastOp op) {
    auto type = dyn_cast<MemRefType>(op.getType());
    if (!type || !isa<MemRefType>(op.getSource().getType()))
      return;
    for (auto [axis, size] : llvm::enumerate(type.getShape()))
      if (ShapedType::isStatic(size))
        requireSize(op.getSource(), axis, constant(size));
  }

  void guardOp(memref::ExpandShapeOp op) {
    const SmallVector<OpFoldResult> sizes = op.getMixedOutputShape();
    for (auto [axis, group] : llvm::enumerate(op.getReassociationIndices())) {
      Value total = constant(1);
      for (int64_t part : group)
        total = evaluate(symbol(0) * symbol(1), {total, sizes[part]});
      requireSize(op.getSrc(), axis, total);
    }
  }

  void guardOp(memref::ReshapeOp op) {
    auto type = dyn_cast<MemRefType>(op.getType());
    if (!type || !isa<MemRefType>(op.getSource().getType()))
      return;
    builder.setInsertionPointAfter(op);
    const Value before = countOf(op.getSource());
    const Value after = countOf(op.getResult());
    require(compare(Predicate::eq, before, after),
            "shapes do not agree: cannot reshape %ld elements into %ld", {before, after});
  }

  void guardOp(memref::AllocOp op) {
    for (const Value size : op.getDynamicSizes())
      if (isNew(size, size))
        require(compare(Predicate::sge, size, constant(0)), "a tensor cannot have the size %ld",
                size);
  }

  void guardOp(linalg::LinalgOp op) {
    // The verifier has checked static shapes.
    if (!op.hasPureBufferSemantics() || !op.hasDynamicShape())
      return;
    const SmallVector<OpFoldResult> sizes = loopSizes(builder, op);
    for (OpOperand &operand : op->getOpOperands())
      for (auto [axis, index] : llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
        if (auto loop = dyn_cast<AffineDimExpr>(index))
          requireSize(operand.get(), axis, valueOf(sizes[loop.getPosition()]));
        else
          requireLastIndex(operand.get(), axis, index, sizes);
      }
  }

  /// Requires that `index`, of loops of these sizes, ends within the axis.
  void requireLastIndex(Value buffer, size_t axis, AffineExpr index, ArrayRef<OpFoldResult> sizes) {
    SmallVector<AffineExpr> ends;
    for (size_t loop = 0; loop < sizes.size(); ++loop)
      ends.push_back(symbol(loop) - 1);
    const Value last = evaluate(index.replaceDims(ends), sizes);
    const Value size = sizeOf(buffer, axis);
    Value safe = compare(Predicate::ult, last, size);
    for (OpFoldResult steps : sizes)
      safe = builder.createOrFold<arith::OrIOp>(
          safe, compare(Predicate::eq, valueOf(steps), constant(0)));
    require(safe, "index %ld is out of range for " + describeAxis(buffer, axis) + ", of size %ld",
            {last, size});
  }

  void requireSize(Value buffer, size_t axis, Value expected) {
    const Value size = sizeOf(buffer, axis);
    if (size == expected || !isNew(size, expected))
      return;
    require(compare(Predicate::eq, size, expected),
            "shapes do not agree: " + describeAxis(buffer, axis) + " has size %ld, not %ld",
            {size, expected});
  }

  /// Whether this block has yet to check the two sizes. Most ops of a graph share a few.
  bool isNew(Value first, Value second) {
    return checked.insert({builder.getInsertionBlock(), first, second}).second;
  }

  /// `format` is printf's, with one %ld for each index.
  void require(Value condition, const std::string &format, ArrayRef<Value> indices) {
    failUnless(condition, format, [&] {
      return llvm::map_to_vector(indices, [&](Value index) -> Value {
        return arith::IndexCastOp::create(builder, builder.getI64Type(), index);
      });
    });
  }

  void failUnless(Value condition, const std::string &format,
                  function_ref<SmallVector<Value>()> makeArguments) {
    if (matchPattern(condition, m_One()))
      return;
    const OpBuilder::InsertionGuard restore(builder);
    auto branch = scf::IfOp::create(builder, condition, /*withElseRegion=*/true);
    builder.setInsertionPointToStart(branch.elseBlock());
    SmallVector<Value> arguments = makeArguments();
    arguments.insert(arguments.begin(), LLVM::AddressOfOp::create(builder, messageFor(format)));
    LLVM::CallOp::create(builder, failFunction(), arguments);
  }

  LLVM::LLVMFuncOp failFunction() {
    if (!fail) {
      fail = declareFunction(module, "flash_host_fail",
                             LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                                         pointerType(), /*isVarArg=*/true));
      fail.setPassthroughAttr(builder.getStrArrayAttr({"noreturn", "cold"}));
    }
    return fail;
  }

  LLVM::GlobalOp messageFor(const std::string &text) {
    LLVM::GlobalOp &global = messages[text];
    if (!global) {
      auto atEnd = OpBuilder::atBlockEnd(module.getBody());
      global = LLVM::GlobalOp::create(
          atEnd, module.getLoc(), LLVM::LLVMArrayType::get(builder.getI8Type(), text.size() + 1),
          /*isConstant=*/true, LLVM::Linkage::Private,
          "flash_message_" + std::to_string(messages.size()), builder.getStringAttr(text + '\0'));
    }
    return global;
  }

  Type pointerType() { return builder.getType<LLVM::LLVMPointerType>(); }
  AffineExpr symbol(unsigned position) { return builder.getAffineSymbolExpr(position); }
  Value constant(int64_t number) { return arith::ConstantIndexOp::create(builder, number); }
  Value valueOf(OpFoldResult number) {
    return getValueOrCreateConstantIndexOp(builder, builder.getLoc(), number);
  }
  Value evaluate(AffineExpr expression, ArrayRef<OpFoldResult> symbols) {
    const auto map = AffineMap::get(0, symbols.size(), expression);
    return valueOf(affine::makeComposedFoldedAffineApply(builder, builder.getLoc(), map, symbols));
  }
  Value sizeOf(Value buffer, size_t axis) {
    return valueOf(memref::getMixedSize(builder, builder.getLoc(), buffer, axis));
  }
  Value countOf(Value buffer) {
    OpFoldResult count = builder.getIndexAttr(1);
    for (OpFoldResult size : memref::getMixedSizes(builder, builder.getLoc(), buffer))
      count = multiply(builder, count, size);
    return valueOf(count);
  }
  Value compare(Predicate predicate, Value left, Value right) {
    return builder.createOrFold<arith::CmpIOp>(predicate, left, right);
  }

  ModuleOp module;
  ImplicitLocOpBuilder builder;
  LLVM::LLVMFuncOp fail;
  DenseSet<std::tuple<Block *, Value, Value>> checked;
  llvm::StringMap<LLVM::GlobalOp> messages;
};

/// memref.copy would call MLIR's run-time library, and on one thread.
void copyWithLinalg(memref::CopyOp op) {
  OpBuilder builder(op);
  linalg::CopyOp::create(builder, op.getLoc(), op.getSource(), op.getTarget());
  op.erase();
}

struct InsertChecksPass : impl::InsertChecksBase<InsertChecksPass> {
  void runOnOperation() override {
    if (failed(requireBuffers(getOperation())))
      return signalPassFailure();
    getOperation().walk(copyWithLinalg);
    Checker checker(getOperation());
    getOperation().walk([&](Operation *op) { checker.guard(op); });
  }
};

} // namespace
} // namespace mlir::flash::host
