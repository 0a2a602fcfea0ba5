#include "flash/Runner/Executable.h"

#include "CodeGenerator.h"
#include "Entry.h"
#include "Weights.h"

#include "flash/Dialect/Marks.h"
#include "flash/Runner/flashhost.h"
#include "flashrt/flashrt.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/Support/FormatVariadic.h"

#include <dlfcn.h>

namespace mlir::flash {

static llvm::Expected<std::unique_ptr<llvm::orc::LLJIT>>
load(llvm::Module &module, ArrayRef<runner::Weight> weights, const CompileOptions &options) {
  SmallVector<std::string> called;
  for (const llvm::Function &function : module)
    if (function.isDeclaration() && function.getName().starts_with("flash"))
      called.emplace_back(function.getName());
  auto object = runner::generateObject(module, options.cpu, options.optimize);
  if (!object)
    return object.takeError();
  auto jit = llvm::orc::LLJITBuilder().setPlatformSetUp(llvm::orc::setUpInactivePlatform).create();
  if (!jit)
    return jit;

  llvm::orc::SymbolMap symbols;
  for (const auto &[name, bytes] : weights)
    symbols[(*jit)->mangleAndIntern(name)] = llvm::orc::ExecutorSymbolDef::fromPtr(bytes.data());
  // The JIT would search only the process's global symbols, which leave out the libraries of a
  // plugin. This searches those too.
  for (const std::string &name : called)
    if (void *address = dlsym(RTLD_DEFAULT, name.c_str()))
      symbols[(*jit)->mangleAndIntern(name)] = llvm::orc::ExecutorSymbolDef::fromPtr(address);
  llvm::orc::JITDylib &library = (*jit)->getMainJITDylib();
  library.addToLinkOrder(*(*jit)->getProcessSymbolsJITDylib());
  if (llvm::Error error = library.define(llvm::orc::absoluteSymbols(std::move(symbols))))
    return error;
  if (llvm::Error error = (*jit)->addObjectFile(std::move(*object)))
    return error;
  return jit;
}

FailureOr<Executable> Executable::compile(ModuleOp module, const CompileOptions &options) {
  const Location loc = module.getLoc();
  if (options.device == "cuda" && flashrt_device_available(FLASHRT_DEVICE_CUDA) != FLASHRT_OK)
    return emitError(UnknownLoc::get(module.getContext()))
           << "cannot use the device 'cuda': " << flashrt_last_error();
  if (llvm::Error error = runner::checkRunsHere(options.cpu))
    return emitError(UnknownLoc::get(module.getContext())) << toString(std::move(error));

  const FailureOr<runner::LoweredGraph> graph = runner::lowerGraph(module, options);
  if (failed(graph))
    return failure();
  const auto &[lowered, signature] = *graph;
  const auto ranks = (*lowered)->getAttrOfType<IntegerAttr>(kRanksAttrName);
  void *conclude = ranks ? dlsym(RTLD_DEFAULT, "flashmpi_conclude") : nullptr;
  if (ranks && !conclude)
    return emitError(UnknownLoc::get(module.getContext()))
           << "the program was compiled for " << ranks.getInt()
           << " ranks, so start it with mpirun -n " << ranks.getInt();

  Executable executable;
  executable.conclude = reinterpret_cast<int32_t (*)(int32_t)>(conclude);
  executable.signature = signature;
  const auto weights = runner::detachWeights(*lowered);
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> translated = runner::translateGraph(*lowered, context);
  if (!translated)
    return failure();
  auto jit = load(*translated, weights, options);
  auto address = jit ? (*jit)->lookup(runner::kWordsEntryName) : jit.takeError();
  if (!address)
    return emitError(loc) << "cannot load the compiled graph: " << toString(address.takeError());
  executable.jit = std::move(*jit);
  executable.function = address->toPtr<void (*)(void *)>();
  return executable;
}

static void appendDescriptor(SmallVectorImpl<int64_t> &words, const Array &array) {
  const auto address = reinterpret_cast<int64_t>(array.data());
  words.append({address, address, 0});
  llvm::append_range(words, array.getShape());
  const size_t firstStride = words.size();
  int64_t stride = 1;
  for (const int64_t size : llvm::reverse(array.getShape())) {
    words.insert(words.begin() + firstStride, stride);
    stride *= size;
  }
}

/// Fails if an input that the graph may write to shares memory with another.
static llvm::Error checkApart(ArrayRef<Array> inputs, ArrayRef<ArrayType> types) {
  SmallVector<std::tuple<uintptr_t, uintptr_t, size_t>> spans;
  for (auto [number, input] : llvm::enumerate(inputs))
    if (const uint64_t bytes = input.getType().bytes().value_or(0)) {
      const auto begin = reinterpret_cast<uintptr_t>(input.data());
      spans.emplace_back(begin, begin + bytes, number);
    }
  llvm::sort(spans);
  // The furthest end so far and whose it is: of all inputs, and of those that are written.
  std::pair<uintptr_t, size_t> any, written;
  for (auto [begin, end, number] : spans) {
    const bool isWritten = types[number].inPlace;
    if (const auto [reach, other] = isWritten ? any : written; begin < reach)
      return llvm::createStringError(
          "inputs %zu and %zu overlap, but the graph writes to input %zu", other, number,
          isWritten ? number : other);
    any = std::max(any, {end, number});
    if (isWritten)
      written = {end, number};
  }
  return llvm::Error::success();
}

llvm::Expected<SmallVector<Array>> Executable::run(ArrayRef<Array> inputs) const {
  if (inputs.size() != signature.arguments.size())
    return llvm::createStringError("the graph takes %zu inputs, not %zu",
                                   signature.arguments.size(), inputs.size());
  SmallVector<int64_t, 64> words;
  for (auto [number, input, type] : llvm::enumerate(inputs, signature.arguments)) {
    if (input.getElementType() != type.element || !type.admits(input.getShape()))
      return llvm::createStringError(llvm::formatv("input {0} is {1}, but the graph takes {2}",
                                                   number, input.getType().str(), type.str()));
    appendDescriptor(words, input);
  }
  if (llvm::Error error = checkApart(inputs, signature.arguments))
    return error;
  size_t next = words.size();
  for (const ArrayType &type : signature.results)
    words.append(runner::descriptorWords(type.shape.size()), 0);

  if (const char *failure = flash_host_call(function, words.data())) {
    if (conclude)
      conclude(/*failed=*/1);
    return llvm::createStringError(Twine(failure));
  }

  // Several results may be views of one buffer.
  llvm::SmallDenseMap<int64_t, std::shared_ptr<void>> buffers;
  SmallVector<Array> results;
  for (ArrayType type : signature.results) {
    const int64_t *descriptor = &words[next];
    next += runner::descriptorWords(type.shape.size());
    std::shared_ptr<void> &buffer = buffers[descriptor[0]];
    if (!buffer)
      buffer.reset(reinterpret_cast<void *>(descriptor[0]), flash_host_free);
    std::copy_n(descriptor + 3, type.shape.size(), type.shape.begin());
    results.emplace_back(type,
                         std::shared_ptr<void>(buffer, reinterpret_cast<void *>(descriptor[1])));
  }
  for (auto [number, result] : llvm::enumerate(results))
    if (!result.getType().bytes())
      return llvm::createStringError(
          llvm::formatv("result {0} has the impossible shape {1}", number, result.getType().str()));
  return results;
}

} // namespace mlir::flash
