#include "Entry.h"

#include "flash/Dialect/Marks.h"
#include "flash/Pipelines/Pipeline.h"
#include "flash/Support/WeightsFile.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Pass/PassInstrumentation.h"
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
  auto memref = dyn_cast<MemRefType>(type);
  array.inPlace = memref && memref.getLayout().isIdentity() && !memref.getMemorySpace();
  if (array.inPlace || isa<RankedTensorType>(type)) {
    llvm::append_range(array.shape, cast<ShapedType>(type).getShape());
    type = cast<ShapedType>(type).getElementType();
  }
  array.signless = type.isSignlessInteger();
  std::string name;
  llvm::raw_string_ostream(name) << type;
  if (type.isIndex() || type.isSignedInteger())
    name = type.isIndex() ? "i64" : name.substr(1);
  for (int code = 0; code <= static_cast<int>(ElementType::F8E4M3FN); ++code)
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

/// Leaves out the marks that ask for another calling convention than the runner's.
static DictionaryAttr getFlashAttributes(MLIRContext *context, ArrayRef<NamedAttribute> all) {
  return DictionaryAttr::get(context, llvm::filter_to_vector(all, [](NamedAttribute attribute) {
                               const StringRef name = attribute.getName();
                               return name.starts_with("flash.") && name != kSequenceAxisAttrName &&
                                      name != kStreamAttrName && name != kWorkspaceAttrName;
                             }));
}

static FailureOr<Signature> getSignature(func::FuncOp function) {
  Signature signature;
  for (auto [types, arrays] : {std::pair(function.getArgumentTypes(), &signature.arguments),
                               std::pair(function.getResultTypes(), &signature.results)})
    for (const Type type : types) {
      const std::optional<ArrayType> array = toArrayType(type);
      if (!array || (array->inPlace && arrays == &signature.results))
        return emitError(function.getLoc())
               << "cannot pass " << type << " to or from '" << function.getName()
               << "': only booleans, integers, floats and ranked tensors of them, and plain "
                  "memrefs as "
                  "arguments";
      arrays->push_back(*array);
    }
  for (const unsigned number : llvm::seq(function.getNumArguments()))
    signature.argumentAttributes.push_back(getFlashAttributes(
        function.getContext(), function_interface_impl::getArgAttrs(function, number)));
  for (const unsigned number : llvm::seq(function.getNumResults()))
    signature.resultAttributes.push_back(getFlashAttributes(
        function.getContext(), function_interface_impl::getResultAttrs(function, number)));
  return signature;
}

FailureOr<Signature> Signature::of(ModuleOp module, StringRef entry) {
  if (failed(mapWeights(module)) || failed(checkOps(module)))
    return failure();
  if (const func::FuncOp function = findEntry(module, entry))
    return getSignature(function);
  return failure();
}

/// Adds the only public function, which calls `entry` with scalars taken from and put in tensors.
static void addGraphFunction(ModuleOp module, func::FuncOp entry, const Signature &signature) {
  for (auto function : module.getOps<func::FuncOp>())
    function.setPrivate();

  const auto asTensors = [](TypeRange types) {
    return llvm::map_to_vector(types, [](Type type) -> Type {
      return isa<ShapedType>(type) ? type : RankedTensorType::get({}, type);
    });
  };
  auto builder = ImplicitLocOpBuilder::atBlockEnd(entry.getLoc(), module.getBody());
  auto graph = func::FuncOp::create(builder, runner::kGraphName,
                                    builder.getFunctionType(asTensors(entry.getArgumentTypes()),
                                                            asTensors(entry.getResultTypes())));
  graph.setAllArgAttrs(signature.argumentAttributes);
  graph.setAllResultAttrs(signature.resultAttributes);
  builder.setInsertionPointToStart(graph.addEntryBlock());

  SmallVector<Value> arguments(graph.getArguments());
  for (auto [argument, type] : llvm::zip_equal(arguments, entry.getArgumentTypes()))
    if (!isa<ShapedType>(type))
      argument = tensor::ExtractOp::create(builder, argument, ValueRange());
  SmallVector<Value> results(func::CallOp::create(builder, entry, arguments).getResults());
  for (auto [result, type] : llvm::zip_equal(results, graph.getResultTypes()))
    if (result.getType() != type)
      result = tensor::FromElementsOp::create(builder, type, result);
  func::ReturnOp::create(builder, results);
}

namespace {

/// Passes on tensors may change what the graph takes. After bufferization one could no longer tell
/// which of its memrefs it may write to, so the signature is read just before.
struct SignatureReader : PassInstrumentation {
  explicit SignatureReader(FailureOr<Signature> &signature) : signature(signature) {}

  void runBeforePass(Pass *pass, Operation *op) override {
    if (pass->getArgument() == "flash-host-to-buffers")
      signature = getSignature(cast<ModuleOp>(op).lookupSymbol<func::FuncOp>(runner::kGraphName));
  }

  FailureOr<Signature> &signature;
};

} // namespace

/// The import makes every integer signless, which is no concern of the caller's.
static void restoreSigns(MutableArrayRef<ArrayType> types, ArrayRef<ArrayType> given) {
  if (types.size() != given.size())
    return;
  for (auto [type, before] : llvm::zip_equal(types, given))
    if (type.signless && !isFloat(before.element) && type.shape == before.shape &&
        byteSize(type.element) == byteSize(before.element))
      std::tie(type.element, type.signless) = std::pair(before.element, before.signless);
}

FailureOr<runner::LoweredGraph> runner::lowerGraph(ModuleOp module, const CompileOptions &options) {
  const FailureOr<Signature> given = Signature::of(module, options.entry);
  if (failed(given))
    return failure();
  MLIRContext *context = module.getContext();
  context->getOrLoadDialect<tensor::TensorDialect>();
  OwningOpRef<ModuleOp> copy = module.clone();
  addGraphFunction(*copy, findEntry(*copy, options.entry), *given);

  FailureOr<Signature> signature;
  PassManager pm(context);
  pm.addInstrumentation(std::make_unique<SignatureReader>(signature));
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
  std::string complaint;
  if (llvm::raw_string_ostream stream(complaint);
      failed(pipeline.parseFromString(options.pipelineOptions, stream)))
    return refuse() << (complaint.empty() ? "" : ":")
                    << StringRef(complaint).rsplit(':').second.rtrim();
  if (!pipeline.lower)
    return refuse() << ": lower=false stops on tensors, which leaves nothing to run; flash-opt "
                       "prints that form";
  buildFlashPipeline(pm, pipeline);
  if (failed(pm.run(*copy)) || failed(signature))
    return failure();
  restoreSigns(signature->arguments, given->arguments);
  restoreSigns(signature->results, given->results);
  return LoweredGraph{std::move(copy), std::move(*signature)};
}

} // namespace mlir::flash
