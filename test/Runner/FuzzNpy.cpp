// A libFuzzer target: any bytes are refused, or read as an array that survives being written.
#include "flash/Runner/Npy.h"

#include <cstdlib>

using namespace mlir::flash;

extern "C" int LLVMFuzzerTestOneInput(const char *bytes, size_t size) {
  llvm::Expected<Array> array = parseNpy({bytes, size});
  if (!array) {
    llvm::consumeError(array.takeError());
    return 0;
  }
  std::string written;
  llvm::raw_string_ostream stream(written);
  writeNpy(stream, *array);
  const Array again = llvm::cantFail(parseNpy(written));
  if (again.getType().str() != array->getType().str() || compare(again, *array).relative != 0)
    std::abort();

  for (const ElementType type : {ElementType::Bool, ElementType::I16, ElementType::BF16})
    llvm::consumeError(array->convertTo(type).takeError());
  return 0;
}
