#include "Steps.h"

#include "flash/Runner/Npy.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/WithColor.h"

#include <cmath>

namespace mlir::flash::driver {

constexpr int64_t kDefaultDynamicSize = 5;

static LogicalResult append(SmallVectorImpl<Array> &arrays, llvm::Expected<Array> array) {
  if (!array)
    return report(array.takeError());
  arrays.push_back(std::move(*array));
  return success();
}

/// Reads argument `number` of the graph as `type`, with a note if its elements must be converted.
static llvm::Expected<Array> readArgument(StringRef path, const ArrayType &type, size_t number) {
  llvm::Expected<Array> array = readNpy(path);
  if (!array)
    return array;
  *array = array->asSignless(type);
  const ElementType stored = array->getElementType();
  if (!type.admits(array->getShape()) || isFloat(stored) != isFloat(type.element))
    return llvm::createStringError(llvm::formatv("'{0}' holds {1}, but argument {2} is {3}", path,
                                                 array->getType().str(), number, type.str()));

  llvm::Expected<Array> converted = array->convertTo(type.element);
  if (!converted)
    return llvm::createStringError("'" + path + "': " + toString(converted.takeError()));
  if (stored == type.element || (stored == ElementType::F32 && isSavedAsF32(type.element)))
    return converted;

  int64_t overflows = 0;
  for (int64_t i = 0, count = array->size(); i < count; ++i)
    overflows += std::isinf(converted->get(i)) && !std::isinf(array->get(i));
  llvm::WithColor::note() << "converted '" << path << "' from " << nameOf(stored) << " to "
                          << nameOf(type.element);
  if (overflows > 0)
    llvm::errs() << "; " << overflows << " of its values became infinite";
  llvm::errs() << '\n';
  return converted;
}

static LogicalResult makeRandomArguments(const RunOptions &options, const Signature &signature,
                                         SmallVectorImpl<Array> &arguments) {
  if (!options.seed && !signature.arguments.empty())
    llvm::WithColor::note() << "no --input was given, so the arguments are random\n";
  std::mt19937_64 generator(options.seed.value_or(0));
  ArrayRef<std::string> unused = options.shapes;
  for (const ArrayType &argument : signature.arguments) {
    ArrayType type = argument;
    llvm::replace(type.shape, ArrayType::kDynamic, kDefaultDynamicSize);
    if (type.shape != argument.shape && !unused.empty()) {
      const StringRef text = unused.consume_front();
      type.shape.clear();
      bool valid = true;
      for (const StringRef size : llvm::split(text, 'x'))
        valid &= llvm::to_integer(size, type.shape.emplace_back(), 10) && type.shape.back() >= 0;
      if (!valid || !argument.admits(type.shape))
        return report(llvm::formatv("--shape {0} does not fit argument {1}, which is {2}", text,
                                    arguments.size(), argument.str()));
    }
    if (failed(append(arguments, Array::random(type, generator))))
      return failure();
  }
  if (!unused.empty())
    return report("no argument with dynamic sizes is left for --shape " + unused.front());
  return success();
}

FailureOr<SmallVector<Array>> getArguments(const Job &job, const RunOptions &options,
                                           const Signature &signature) {
  SmallVector<Array> arguments;
  for (auto [number, path] : llvm::enumerate(options.inputs))
    if (failed(append(arguments, readArgument(path, signature.arguments[number], number))))
      return failure();
  if (options.inputs.empty() && failed(makeRandomArguments(options, signature, arguments)))
    return failure();

  for (auto [number, argument] : llvm::enumerate(arguments)) {
    const std::string name = "argument " + std::to_string(number);
    const StringRef bytes(static_cast<const char *>(argument.data()), *argument.getType().bytes());
    if (failed(report(job.checkSame({{"the shape of " + name, argument.getType().str()},
                                     {"the values of " + name, bytes}}))))
      return failure();
  }
  return arguments;
}

FailureOr<SmallVector<Array>> readExpected(const RunOptions &options, const Signature &signature) {
  SmallVector<Array> expected;
  for (auto [path, type] : llvm::zip_first(options.expected, signature.results)) {
    if (failed(append(expected, readNpy(path))))
      return failure();
    expected.back() = expected.back().asSignless(type);
  }
  return expected;
}

} // namespace mlir::flash::driver
