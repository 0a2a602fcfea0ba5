// `Executable` behind four C functions, for python/flashrt/_loader.py.
#include "flash/InitAll.h"
#include "flash/Runner/Executable.h"
#include "flash/Runner/flashhost.h"
#include "flash/Support/GraphFile.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::flash;
namespace json = llvm::json;

namespace {

const DialectRegistry &getRegistry() {
  static const DialectRegistry registry = [] {
    DialectRegistry everything;
    registerEverything(everything);
    return everything;
  }();
  return registry;
}

struct Graph {
  MLIRContext context{getRegistry(), MLIRContext::Threading::DISABLED}; ///< It holds the weights.
  std::optional<Executable> executable;

  void compile(StringRef path, const CompileOptions &options, raw_ostream &messages) {
    std::string problem;
    std::unique_ptr<llvm::MemoryBuffer> file = openGraphFile(path, &problem);
    if (!file) {
      messages << problem;
      return;
    }
    const auto text = std::make_shared<llvm::SourceMgr>();
    text->AddNewSourceBuffer(std::move(file), SMLoc());
    context.allowUnregisteredDialects();
    context.printOpOnDiagnostic(false);
    const SourceMgrDiagnosticHandler printer(*text, &context, messages);
    const DialectAdviser adviser(&context);
    if (const OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(text, &context))
      executable = Executable::compile(*module, options);
  }
};

json::Array describe(ArrayRef<ArrayType> types, ArrayRef<DictionaryAttr> attributes) {
  json::Array all;
  for (auto [type, given] : llvm::zip_equal(types, attributes)) {
    json::Array shape;
    for (const int64_t size : type.shape)
      shape.push_back(size == ArrayType::kDynamic ? json::Value(nullptr) : size);
    json::Object texts;
    for (const NamedAttribute attribute : given) {
      std::string text;
      if (const auto string = dyn_cast<StringAttr>(attribute.getValue()))
        text = string.str();
      else if (llvm::raw_string_ostream stream(text); !isa<UnitAttr>(attribute.getValue()))
        attribute.getValue().print(stream, /*elideType=*/true);
      texts[json::fixUTF8(attribute.getName())] = json::fixUTF8(text);
    }
    all.push_back(json::Object{{"element", nameOf(type.element)},
                               {"shape", std::move(shape)},
                               {"signless", type.signless},
                               {"in_place", type.inPlace},
                               {"attributes", std::move(texts)}});
  }
  return all;
}

} // namespace

/// Returns null after an error. `receive` gets a JSON object: `messages`, and, unless it failed,
/// `arguments` and `results`.
extern "C" void *flashLoaderCompile(const char *path, const char *entry, const char *device,
                                    const char *pipelineOptions, bool optimize,
                                    void (*receive)(const char *json)) {
  auto graph = std::make_unique<Graph>();
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  graph->compile(
      path,
      {.entry = entry, .device = device, .optimize = optimize, .pipelineOptions = pipelineOptions},
      stream);

  json::Object answer{{"messages", json::fixUTF8(messages)}};
  if (graph->executable) {
    const Signature &signature = graph->executable->getSignature();
    answer["arguments"] = describe(signature.arguments, signature.argumentAttributes);
    answer["results"] = describe(signature.results, signature.resultAttributes);
  }
  receive(llvm::formatv("{0}", json::Value(std::move(answer))).str().c_str());
  return graph->executable ? graph.release() : nullptr;
}

/// `arguments` holds each argument's address and then its sizes. `results` gets, for each result, a
/// handle for flashLoaderFreeResult, its address and its sizes. Zero `threads` are the default.
/// Returns null, or the reason for a failure, which lasts until this thread's next one.
extern "C" const char *flashLoaderCall(const void *graph, int32_t threads, const int64_t *arguments,
                                       int64_t *results) {
  const Executable &executable = *static_cast<const Graph *>(graph)->executable;
  SmallVector<Array, 0> inputs;
  inputs.reserve(executable.getSignature().arguments.size());
  for (ArrayType type : executable.getSignature().arguments) {
    const std::shared_ptr<void> borrowed(std::shared_ptr<void>(),
                                         reinterpret_cast<void *>(*arguments++));
    for (int64_t &size : type.shape)
      size = *arguments++;
    inputs.emplace_back(std::move(type), borrowed);
  }

  // The setting is OpenMP's, which the caller's other libraries may share.
  const int32_t before = flash_host_get_threads();
  flash_host_set_threads(threads > 0 ? threads : before);
  llvm::Expected<SmallVector<Array>> outputs = executable.run(inputs);
  flash_host_set_threads(before);
  if (!outputs) {
    static thread_local std::string failure;
    return (failure = toString(outputs.takeError())).c_str();
  }
  for (const Array &output : *outputs) {
    *results++ = reinterpret_cast<int64_t>(new Array(output));
    *results++ = reinterpret_cast<int64_t>(output.data());
    results = llvm::copy(output.getShape(), results);
  }
  return nullptr;
}

extern "C" void flashLoaderFreeResult(void *result) { delete static_cast<Array *>(result); }

extern "C" void flashLoaderFreeGraph(void *graph) { delete static_cast<Graph *>(graph); }
