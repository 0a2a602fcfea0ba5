// Whatever its inputs hold, a compiled graph stays within its buffers or stops with a message.
#include "Bodies.h"
#include "LoopNest.h"
#include "Passes.h"
#include "RequireBuffers.h"
#include "ShortSums.h"
#include "SupportCalls.h"

#include "flash/Dialect/Marks.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Index/IR/IndexOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

namespace mlir::flash::runner {

#define GEN_PASS_DEF_INSERTCHECKS
#include "Passes.h.inc"

namespace {

using Predicate = arith::CmpIPredicate;

std::string describeType(MemRefType type) {
  return llvm::formatv("{0}", RankedTensorType::get(type.getShape(), type.getElementType()));
}

std::string describeAxis(Value buffer, size_t axis) {
  return llvm::formatv("axis {0} of a {1}", axis, describeType(cast<MemRefType>(buffer.getType())));
}

class Checker {
public:
  explicit Checker(ModuleOp module)
      : module(module), layout(module), builder(module.getLoc(), module) {}

  void guard(Operation *op) {
    builder.setInsertionPoint(op);
    builder.setLoc(op->getLoc());
    TypeSwitch<Operation *>(op)
        .Case<memref::LoadOp, memref::StoreOp>(
            [&](auto access) { guardAccess(access.getMemRef(), access.getIndices()); })
        .Case<arith::DivSIOp, arith::RemSIOp, arith::FloorDivSIOp, arith::CeilDivSIOp,
              index::DivSOp, index::RemSOp, index::FloorDivSOp, index::CeilDivSOp>(
            [&](auto) { guardDivision(op, /*isSigned=*/true); })
        .Case<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp, index::DivUOp, index::RemUOp,
              index::CeilDivUOp>([&](auto) { guardDivision(op, /*isSigned=*/false); })
        .Case<cf::AssertOp, memref::SubViewOp, memref::CastOp, memref::ExpandShapeOp,
              memref::ReshapeOp, memref::AllocOp, math::IPowIOp, linalg::LinalgOp>(
            [&](auto typed) { guardOp(typed); });
  }

  /// Ops are guarded in order, so that one check serves all later ones. Call this to start over.
  void rewind() {
    checked.clear();
    shapes.clear();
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

  void guardDivision(Operation *op, bool isSigned) {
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
    if (isSigned)
      require(builder.createOrFold<arith::OrIOp>(
                  differs(op->getOperand(0), APInt::getSignedMinValue(width)),
                  differs(divisor, APInt::getAllOnes(width))),
              "integer division overflows", {});
  }

  /// A negative power is a division.
  void guardOp(math::IPowIOp op) {
    if (!op.getType().isIntOrIndex())
      return;
    const Value zero = arith::ConstantOp::create(builder, builder.getZeroAttr(op.getType()));
    require(builder.createOrFold<arith::OrIOp>(compare(Predicate::ne, op.getLhs(), zero),
                                               compare(Predicate::sge, op.getRhs(), zero)),
            "integer division by zero", {});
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
    requireShape(op.getResultType(), sizes);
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
    requireShape(type, memref::getMixedSizes(builder, op.getLoc(), op.getResult()));
    const Value before = countOf(op.getSource());
    const Value after = countOf(op.getResult());
    require(compare(Predicate::eq, before, after),
            "shapes do not agree: cannot reshape %ld elements into %ld", {before, after});
  }

  void guardOp(memref::AllocOp op) { requireShape(op.getType(), op.getMixedSizes()); }

  void guardOp(linalg::LinalgOp op) {
    if (!op.hasPureBufferSemantics())
      return;
    const SmallVector<OpFoldResult> sizes = loopSizes(builder, op);
    for (OpOperand &operand : op->getOpOperands()) {
      const AffineMap map = op.getMatchingIndexingMap(&operand);
      for (auto [axis, index] : llvm::enumerate(map.getResults())) {
        auto loop = dyn_cast<AffineDimExpr>(index);
        // The verifier has compared static sizes, but tries other indices only at two points.
        if (loop && op.hasDynamicShape())
          requireSize(operand.get(), axis, valueOf(sizes[loop.getPosition()]));
        else if (const AffineMap part = map.getSubMap(axis); !loop && isLinear(part))
          requireIndices(operand.get(), axis, part, sizes);
      }
    }
  }

  /// Requires that the linear `index`, of loops of these sizes, stays within the axis.
  void requireIndices(Value buffer, size_t axis, AffineMap index, ArrayRef<OpFoldResult> sizes) {
    // Each loop moves the index one way, so it takes the lowest or the highest further out.
    SmallVector<int64_t> point(sizes.size());
    const int64_t origin = index.compose(point)[0];
    AffineExpr lowest = builder.getAffineConstantExpr(origin), highest = lowest;
    for (auto [loop, position] : llvm::enumerate(point)) {
      position = 1;
      const int64_t step = index.compose(point)[0] - origin;
      position = 0;
      AffineExpr &end = step < 0 ? lowest : highest;
      end = end + (symbol(loop) - 1) * step;
    }

    const Value size = sizeOf(buffer, axis);
    const auto requireEnd = [&](AffineExpr expression) {
      const Value end = evaluate(expression, sizes);
      Value safe = compare(Predicate::ult, end, size);
      for (OpFoldResult steps : sizes)
        safe = builder.createOrFold<arith::OrIOp>(
            safe, compare(Predicate::eq, valueOf(steps), constant(0)));
      require(safe, "index %ld is out of range for " + describeAxis(buffer, axis) + ", of size %ld",
              {end, size});
    };
    requireEnd(highest);
    // If the highest is inside, so is a constant below it that is not negative.
    if (origin < 0 || !isa<AffineConstantExpr>(lowest))
      requireEnd(lowest);
  }

  /// Requires that no size is negative, and that the count of bytes fits an int64. As in NumPy, a
  /// size of zero does not excuse the others, whose product strides still reach.
  void requireShape(MemRefType type, ArrayRef<OpFoldResult> sizes) {
    int64_t room = std::numeric_limits<int64_t>::max();
    if (isa<IntegerType, IndexType, FloatType, ComplexType, VectorType>(type.getElementType()))
      room /= std::max<int64_t>(layout.getTypeSize(type.getElementType()), 1);
    SmallVector<Value> open;
    std::vector<const void *> key{builder.getInsertionBlock()};
    for (auto [size, known] : llvm::zip_equal(sizes, type.getShape())) {
      if (ShapedType::isStatic(known))
        room /= std::max<int64_t>(known, 1);
      else
        key.push_back(open.emplace_back(valueOf(size)).getAsOpaquePointer());
    }
    if ((room > 0 && open.empty()) || !shapes.emplace(room, std::move(key)).second)
      return;

    Value left = constant(room);
    std::string format = "a " + describeType(type) + " is too large";
    for (auto [number, size] : llvm::enumerate(open)) {
      if (isNew(size, size))
        require(compare(Predicate::sge, size, constant(0)), "a tensor cannot have the size %ld",
                size);
      left = builder.createOrFold<arith::DivUIOp>(
          left, builder.createOrFold<arith::MaxUIOp>(size, constant(1)));
      format += number == 0 ? " with the dynamic sizes %ld" : ", %ld";
    }
    require(compare(Predicate::ne, left, constant(0)), format + ": it takes 2^63 bytes or more",
            open);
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
      fail = declareFunction(module, kFailName,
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
  DataLayout layout;
  ImplicitLocOpBuilder builder;
  LLVM::LLVMFuncOp fail;
  DenseSet<std::tuple<Block *, Value, Value>> checked;
  std::set<std::pair<int64_t, std::vector<const void *>>> shapes; ///< Those already checked.
  llvm::StringMap<LLVM::GlobalOp> messages;
};

/// memref.copy would call MLIR's run-time library, and on one thread.
void copyWithLinalg(memref::CopyOp op) {
  OpBuilder builder(op);
  linalg::CopyOp::create(builder, op.getLoc(), op.getSource(), op.getTarget());
  op.erase();
}

bool hasNonlinearMap(linalg::LinalgOp op) {
  return op.hasPureBufferSemantics() && !llvm::all_of(op.getIndexingMapsArray(), isLinear);
}

struct InsertChecksPass : impl::InsertChecksBase<InsertChecksPass> {
  void runOnOperation() override {
    if (failed(requireBuffers(getOperation())))
      return signalPassFailure();
    getOperation().walk(copyWithLinalg);
    Checker checker(getOperation());
    if (failed(expandNonlinearOps(checker)))
      return signalPassFailure();
    checker.rewind();
    getOperation().walk([&](Operation *op) { checker.guard(op); });
  }

  /// An index with a remainder or a quotient can be furthest out at any step, so such an op becomes
  /// loops now, whose loads and stores are then guarded one by one.
  LogicalResult expandNonlinearOps(Checker &checker) {
    getOperation().walk([](linalg::LinalgOp op) {
      if (hasNonlinearMap(op))
        widenShortSums(op);
    });
    const WalkResult result = getOperation().walk([&](linalg::LinalgOp op) -> WalkResult {
      if (!hasNonlinearMap(op))
        return WalkResult::advance();
      checker.guard(op);
      if (IRRewriter rewriter(op); failed(linalg::linalgOpToLoops(rewriter, op)))
        return op.emitOpError("cannot be turned into loops");
      op->erase();
      return WalkResult::advance();
    });
    return failure(result.wasInterrupted());
  }
};

} // namespace
} // namespace mlir::flash::runner
