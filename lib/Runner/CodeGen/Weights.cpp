#include "Weights.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"

namespace mlir::flash::runner {

/// Empty for a value that is left to LLVM.
static ArrayRef<char> bytesOf(Attribute value) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value))
    return resource.getData();
  auto dense = dyn_cast<DenseIntOrFPElementsAttr>(value);
  if (!dense || dense.isSplat())
    return {};
  if (!dense.getElementType().isInteger(1))
    return dense.getRawData();
  // Booleans are bits in an attribute, and bytes in a buffer.
  const auto bits = dense.getValues<bool>();
  const auto bytes = StringAttr::get(value.getContext(), std::string(bits.begin(), bits.end()));
  return {bytes.data(), bytes.size()};
}

SmallVector<Weight> detachWeights(ModuleOp module) {
  SmallVector<Weight> weights;
  for (auto global : module.getOps<LLVM::GlobalOp>()) {
    const Attribute value = global.getValueOrNull();
    const ArrayRef<char> bytes = value && global.getConstant() ? bytesOf(value) : ArrayRef<char>();
    if (bytes.empty())
      continue;
    weights.push_back({global.getName(), bytes});
    global.removeValueAttr();
    global.removeAlignmentAttr();
    global.setGlobalType(
        LLVM::LLVMArrayType::get(IntegerType::get(module.getContext(), 8), bytes.size()));
    global.setLinkage(LLVM::Linkage::External);
  }
  return weights;
}

} // namespace mlir::flash::runner
