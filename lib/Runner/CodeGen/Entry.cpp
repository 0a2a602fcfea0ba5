#include "Entry.h"

#include "flash/Pipelines/Pipeline.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::flash {

static_assert(ArrayType::kDynamic == ShapedType::kDynamic);

static func::FuncOp findEntry(ModuleOp module, StringRef name) {
  SmallVector<func::FuncOp> candidates;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.isExternal())
      continue;
    if (function.getName() == (name.empty() ? "main" : name))
      return function;
    if (function.isPublic())
      candidates.push_back(function);
  }
  if (name.empty() && candidates.size() == 1)
    return candidates[0];

  InFlightDiagnostic error = emitError(module.getLoc());
  error << "there is no function named '" << (name.empty() ? "main" : name) << "'";
  if (!candidates.empty()) {
    error << "; --entry can choose ";
    llvm::interleaveComma(candidates, error, [&](func::FuncOp other) { error << other.getName(); });
  }
  return {};
}

static std::optional<ArrayType> toArrayType(Type type) {
  ArrayType array;
  if (auto tensor = dyn_cast<RankedTensorType>(type)) {
    llvm::append_range(array.shape, tensor.getShape());
    type = tensor.getElementType();
  }
  array.signless = type.isSignlessInteger();
  std::string name;
  llvm::raw_string_ostream(name) << type;
  if (type.isIndex() || type.isSignedInteger())
    name = type.isIndex() ? "i64" : name.substr(1);
  for (int code = 0; code <= static_cast<int>(ElementType::F64); ++code)
    if (array.element = static_cast<ElementType>(code); nameOf(array.element) == name)
      return array;
  return std::nullopt;
}

/// MLIR accepts a resource that is missing or of the wrong size.
static LogicalResult checkResource(Operation *op, DenseResourceElementsAttr resource) {
  const StringRef name = resource.getRawHandle().getKey();
  if (!resource.getRawHandle().getBlob())
    return emitError(op->getLoc())
           << "the file does not hold the elements of the resource '" << name << "'";
  const std::optional<ArrayType> type = toArrayType(resource.getType());
  const std::optional<uint64_t> bytes = type ? type->bytes() : std::nullopt;
  if (bytes && bytes != resource.getData().size())
    return emitError(op->getLoc())
           << "the resource '" << name << "' holds " << resource.getData().size() << " bytes, but "
           << resource.getType() << " takes " << *bytes;
  return success();
}

/// Fails on what the verifier lets through but nothing can run.
static LogicalResult checkOps(ModuleOp module) {
  const WalkResult result = module.walk<WalkOrder::PreOrder>([](Operation *op) -> WalkResult {
    if (auto resource = op->getAttrOfType<DenseResourceElementsAttr>("value"))
      return checkResource(op, resource);
    // Recognition takes torch-mlir's attention.
    if (op->isRegistered() || op->getName().getStringRef() == "tm_tensor.attention")
      return WalkResult::advance();
    return emitError(op->getLoc()) << "cannot run the unknown op '" << op->getName() << "'";
  });
  return failure(result.wasInterrupted());
}

FailureOr<Signature> Signature::of(ModuleOp module, StringRef entry) {
  func::FuncOp function = succeeded(checkOps(module)) ? findEntry(module, entry) : nullptr;
  if (!function)
    return failure();
  Signature signature;
  for (auto [types, arrays] : {std::pair(function.getArgumentTypes(), &signature.arguments),
                               std::pair(function.getResultTypes(), &signature.results)})
    for (const Type type : types) {
      const std::optional<ArrayType> array = toArrayType(type);
      if (!array)
        return emitError(function.getLoc())
               << "cannot pass " << type << " to or from '" << function.getName()
               << "': only booleans, integers, floats and ranked tensors of them";
      arrays->push_back(*array);
    }
  return signature;
}

/// Adds the only public function, which calls `entry` with scalars taken from and put in tensors.
static void addGraphFunction(ModuleOp module, func::FuncOp entry) {
  for (auto function : module.getOps<func::FuncOp>())
    function.setPrivate();

  const auto asTensors = [](TypeRange types) {
    return llvm::map_to_vector(types, [](Type type) -> Type {
      return isa<TensorType>(type) ? type : RankedTensorType::get({}, type);
    });
  };
  auto builder = ImplicitLocOpBuilder::atBlockEnd(entry.getLoc(), module.getBody());
  auto graph = func::FuncOp::create(builder, runner::kGraphName,
                                    builder.getFunctionType(asTensors(entry.getArgumentTypes()),
                                                            asTensors(entry.getResultTypes())));
  builder.setInsertionPointToStart(graph.addEntryBlock());

  SmallVector<Value> arguments(graph.getArguments());
  for (auto [argument, type] : llvm::zip_equal(arguments, entry.getArgumentTypes()))
    if (!isa<TensorType>(type))
      argument = tensor::ExtractOp::create(builder, argument, ValueRange());
  SmallVector<Value> results(func::CallOp::create(builder, entry, arguments).getResults());
  for (auto [result, type] : llvm::zip_equal(results, graph.getResultTypes()))
    if (result.getType() != type)
      result = tensor::FromElementsOp::create(builder, type, result);
  func::ReturnOp::create(builder, results);
}

OwningOpRef<ModuleOp> runner::lowerGraph(ModuleOp module, const CompileOptions &options) {
  MLIRContext *context = module.getContext();
  context->getOrLoadDialect<tensor::TensorDialect>();
  OwningOpRef<ModuleOp> copy = module.clone();
  addGraphFunction(*copy, findEntry(*copy, options.entry));

  PassManager pm(context);
  // The input was verified when it was parsed, and the translation to LLVM verifies the output.
  pm.enableVerifier(false);
  // These honour --mlir-print-ir-after-all, --mlir-timing and the like, in tools that offer them.
  (void)applyPassManagerCLOptions(pm);
  applyDefaultTimingPassManagerCLOptions(pm);

  PipelineOptions pipeline;
  pipeline.device = options.device;
  pipeline.fuse = options.fuse;
  pipeline.optimize = options.optimize;
  pipeline.ranks = options.ranks;
  const auto refuse = [&] {
    return emitError(UnknownLoc::get(context))
           << "cannot use the pipeline options '" << options.pipelineOptions << "'";
  };
  if (failed(pipeline.parseFromString(options.pipelineOptions, llvm::nulls()))) {
    refuse();
    return {};
  }
  if (!pipeline.lower) {
    refuse() << ": lower=false stops on tensors, which leaves nothing to run; flash-opt prints "
                "that form";
    return {};
  }
  buildFlashPipeline(pm, pipeline);
  return succeeded(pm.run(*copy)) ? std::move(copy) : nullptr;
}

} // namespace mlir::flash
