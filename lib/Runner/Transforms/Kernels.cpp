#include "Kernels.h"

#include "SupportCalls.h"

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

namespace mlir::flash::runner {

/// Builds a function of `parameters`, followed by the caller's values that it uses.
func::FuncOp Kernels::define(ImplicitLocOpBuilder &builder, TypeRange parameters,
                             function_ref<void(ValueRange)> emit,
                             SmallVectorImpl<Value> &captures) {
  const OpBuilder::InsertionGuard restore(builder);
  auto function =
      func::FuncOp::create(builder.getLoc(), "", builder.getFunctionType(parameters, {}));
  Block *entry = function.addEntryBlock();
  builder.setInsertionPointToStart(entry);
  emit(entry->getArguments());
  func::ReturnOp::create(builder);

  IRMapping inside;
  builder.setInsertionPointToStart(entry);
  function.walk([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands()) {
      Value value = use.get();
      if (function.getBody().isAncestor(value.getParentRegion()))
        continue;
      if (!inside.contains(value) && matchPattern(value, m_Constant())) {
        builder.clone(*value.getDefiningOp(), inside);
      } else if (!inside.contains(value)) {
        inside.map(value, entry->addArgument(value.getType(), value.getLoc()));
        captures.push_back(value);
      }
      use.set(inside.lookup(value));
    }
  });
  function.setType(builder.getFunctionType(entry->getArgumentTypes(), {}));
  for (BlockArgument argument : entry->getArguments())
    if (isa<LLVM::LLVMPointerType>(argument.getType()))
      function.setArgAttr(argument.getArgNumber(), LLVM::LLVMDialect::getNoAliasAttrName(),
                          builder.getUnitAttr());
  return intern(function);
}

/// Adds `function` to the module, or discards it for an equal one.
func::FuncOp Kernels::intern(func::FuncOp function) {
  llvm::hash_code hash = hash_value(function.getFunctionType());
  function.getBody().walk([&](Operation *op) {
    hash = llvm::hash_combine(
        hash, OperationEquivalence::computeHash(op, OperationEquivalence::ignoreHashValue,
                                                OperationEquivalence::ignoreHashValue,
                                                OperationEquivalence::IgnoreLocations));
  });
  for (func::FuncOp other : known[hash])
    if (OperationEquivalence::isRegionEquivalentTo(&function.getBody(), &other.getBody(),
                                                   OperationEquivalence::IgnoreLocations)) {
      function.erase();
      return other;
    }

  function.setName("flash_kernel_" + std::to_string(count++));
  function.setPrivate();
  function->setAttr("llvm.linkage",
                    LLVM::LinkageAttr::get(module.getContext(), LLVM::Linkage::Internal));
  symbols.insert(function);
  return known[hash].emplace_back(function);
}

void Kernels::call(ImplicitLocOpBuilder &builder, function_ref<void()> emit) {
  SmallVector<Value> captures;
  func::FuncOp kernel = define(builder, {}, [&](ValueRange) { emit(); }, captures);
  func::CallOp::create(builder, kernel, captures);
}

// Threads are handed one pointer, so two small functions stand between the caller and the kernel:
// one packs the arguments into a struct, and one unpacks them.
void Kernels::callInParallel(ImplicitLocOpBuilder &builder, Value count, Value work,
                             function_ref<void(Value, Value)> emit) {
  const Location loc = builder.getLoc();
  const Type index = builder.getIndexType();
  const Type i64 = builder.getI64Type();
  const Type pointer = builder.getType<LLVM::LLVMPointerType>();

  SmallVector<Value> captures;
  func::FuncOp kernel = define(
      builder, {index, index}, [&](ValueRange range) { emit(range[0], range[1]); }, captures);

  const LLVMTypeConverter converter(builder.getContext());
  const auto fields = llvm::map_to_vector(
      captures, [&](Value value) { return converter.convertType(value.getType()); });
  const auto packet = LLVM::LLVMStructType::getLiteral(builder.getContext(), fields);
  const auto addressOf = [&](Value base, size_t field) -> Value {
    return LLVM::GEPOp::create(builder, pointer, packet, base,
                               ArrayRef<LLVM::GEPArg>{0, static_cast<int32_t>(field)});
  };

  SmallVector<Value> none;
  const auto unpack = [&](ValueRange parameters) {
    SmallVector<Value> arguments(parameters.drop_front());
    for (auto [field, capture] : llvm::enumerate(captures)) {
      const Value stored =
          LLVM::LoadOp::create(builder, fields[field], addressOf(parameters[0], field));
      arguments.push_back(reinterpret(builder, loc, stored, capture.getType()));
    }
    func::CallOp::create(builder, kernel, arguments);
  };
  func::FuncOp body = define(builder, {pointer, index, index}, unpack, none);

  call(builder, [&] {
    const Value one = arith::ConstantIntOp::create(builder, i64, 1);
    const Value data = LLVM::AllocaOp::create(builder, pointer, packet, one);
    for (auto [field, capture] : llvm::enumerate(captures))
      LLVM::StoreOp::create(builder, reinterpret(builder, loc, capture, fields[field]),
                            addressOf(data, field));
    const Value address = func::ConstantOp::create(builder, body.getFunctionType(), body.getName());
    callSupport(builder, loc, module, "flash_host_parallel_for",
                {reinterpret(builder, loc, address, pointer), data,
                 arith::IndexCastOp::create(builder, i64, count),
                 arith::IndexCastOp::create(builder, i64, work)});
  });
}

} // namespace mlir::flash::runner
