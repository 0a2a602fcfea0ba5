#include "Files.h"

#include "flash/Host/Npy.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/WithColor.h"

#include <cmath>

namespace mlir::flash {

llvm::Expected<Array> readArgument(llvm::StringRef path, const ArrayType &type, size_t number) {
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
  // float32 is how bf16 is stored.
  if (stored == type.element || (stored == ElementType::F32 && type.element == ElementType::BF16))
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

} // namespace mlir::flash
