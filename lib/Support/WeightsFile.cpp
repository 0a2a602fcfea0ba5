#include "flash/Support/WeightsFile.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <sys/mman.h>

namespace mlir::flash {
namespace {

namespace json = llvm::json;
using llvm::createStringError;

/// A tensor as the file's header lists it.
struct Entry {
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<uint64_t> offsets; ///< Of its first byte, and past its last.
};

bool fromJSON(const json::Value &value, Entry &entry, json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map("dtype", entry.dtype) && fields.map("shape", entry.shape) &&
         fields.map("data_offsets", entry.offsets) && entry.offsets.size() == 2 &&
         entry.offsets[0] <= entry.offsets[1];
}

/// Whether safetensors' `dtype` describes such elements. Integers may have either sign.
bool describes(StringRef dtype, Type element) {
  if (element.isInteger(1))
    return dtype == "BOOL";
  if (element.isInteger())
    return (dtype.consume_front("I") || dtype.consume_front("U")) &&
           dtype == std::to_string(element.getIntOrFloatBitWidth());
  return (element.isF16() && dtype == "F16") || (element.isBF16() && dtype == "BF16") ||
         (element.isF32() && dtype == "F32") || (element.isF64() && dtype == "F64") ||
         (isa<Float8E4M3FNType>(element) && dtype == "F8_E4M3");
}

/// The length of a header in 8 bytes, that header in JSON, and then the elements.
class WeightsFile {
public:
  static llvm::Expected<WeightsFile> open(StringRef path, StringRef digest) {
    auto mapping = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                               /*RequiresNullTerminator=*/false);
    if (!mapping)
      return createStringError(mapping.getError().message());
    WeightsFile file;
    file.mapping = std::move(*mapping);

    const StringRef bytes = file.mapping->getBuffer(), rest = bytes.substr(sizeof(uint64_t));
    // Reading through huge pages saves a step of decoding a few percent. This is only advice.
    madvise(const_cast<char *>(bytes.data()), bytes.size(), MADV_HUGEPAGE);
    const uint64_t length = rest.empty() ? 0 : llvm::support::endian::read64le(bytes.data());
    std::optional<json::Value> header = expectedToOptional(json::parse(rest.take_front(length)));
    if (length > rest.size() || !header || !header->getAsObject())
      return createStringError("it is no safetensors file, or has been cut short");
    file.header = std::move(*header->getAsObject());
    file.elements = rest.drop_front(length);

    const json::Object *metadata = file.header.getObject("__metadata__");
    if (!metadata || metadata->getString("digest") != digest)
      return createStringError("it belongs to another export");
    return file;
  }

  llvm::Expected<AsmResourceBlob> find(StringRef name, ShapedType type) const {
    // A context that knows a name already, from an earlier graph, adds `_1`, `_2` and so on.
    const json::Value *listed = header.get(name);
    if (const auto [stem, count] = name.rsplit('_'); !listed && llvm::all_of(count, llvm::isDigit))
      listed = header.get(stem);
    Entry entry;
    if (json::Path::Root root; !listed || !fromJSON(*listed, entry, root))
      return createStringError("it lacks the tensor '" + name + "'");
    if (entry.offsets[1] > elements.size())
      return createStringError("it has been cut short, before the end of '" + name + "'");

    const StringRef bytes = elements.slice(entry.offsets[0], entry.offsets[1]);
    if (!describes(entry.dtype, type.getElementType()) ||
        !llvm::equal(entry.shape, type.getShape()))
      return createStringError("its '" + name + "' has another type or shape than the graph's");
    const size_t size = llvm::divideCeil(type.getElementTypeBitWidth(), 8);
    if (bytes.size() != size * type.getNumElements() ||
        !llvm::isAddrAligned(llvm::Align(size), bytes.data()))
      return createStringError("its '" + name + "' has the wrong size or alignment");
    return UnmanagedAsmResourceBlob::allocateWithAlign(
        {bytes.data(), bytes.size()}, size, [keptAlive = mapping](void *, size_t, size_t) {});
  }

private:
  std::shared_ptr<llvm::MemoryBuffer> mapping;
  json::Object header;
  StringRef elements;
};

/// Fills in all the resources, or none.
llvm::Error mapFrom(StringRef path, StringRef digest, ArrayRef<DenseResourceElementsAttr> wanted) {
  llvm::Expected<WeightsFile> file = WeightsFile::open(path, digest);
  if (!file)
    return file.takeError();
  std::vector<AsmResourceBlob> blobs;
  for (const DenseResourceElementsAttr resource : wanted) {
    llvm::Expected<AsmResourceBlob> blob =
        file->find(resource.getRawHandle().getKey(), resource.getType());
    if (!blob)
      return blob.takeError();
    blobs.push_back(std::move(*blob));
  }
  for (auto [resource, blob] : llvm::zip_equal(wanted, blobs))
    resource.getRawHandle().getResource()->setBlob(std::move(blob));
  return llvm::Error::success();
}

StringRef getField(ModuleOp module, StringRef name) {
  const auto fields = module->getAttrOfType<DictionaryAttr>(kWeightsAttrName);
  const StringAttr field = fields ? fields.getAs<StringAttr>(name) : nullptr;
  return field ? field.getValue() : "";
}

/// The folder may have moved since the export, or the graph may have left it.
SmallVector<std::string, 2> listPlaces(ModuleOp module) {
  SmallVector<std::string, 2> places;
  const auto add = [&](SmallString<256> path) {
    if (llvm::sys::fs::make_absolute(path)) // The working folder is gone, and the file with it.
      return;
    llvm::sys::path::remove_dots(path);
    if (!llvm::is_contained(places, path))
      places.emplace_back(path);
  };
  const StringRef named = getWeightsPath(module);
  SmallString<256> beside;
  if (const auto source = dyn_cast<FileLineColLoc>(module.getLoc());
      source && !llvm::sys::fs::real_path(source.getFilename().getValue(), beside)) {
    llvm::sys::path::remove_filename(beside);
    llvm::sys::path::append(beside, llvm::sys::path::filename(named));
    add(beside);
  }
  add(named);
  return places;
}

} // namespace

StringRef getWeightsPath(ModuleOp module) { return getField(module, "file"); }

LogicalResult mapWeights(ModuleOp module) {
  if (!module->hasAttr(kWeightsAttrName))
    return success();
  SetVector<DenseResourceElementsAttr> wanted;
  module.walk([&](Operation *op) {
    op->getAttrDictionary().walk([&](DenseResourceElementsAttr resource) {
      if (!resource.getRawHandle().getBlob())
        wanted.insert(resource);
    });
  });
  if (wanted.empty())
    return success();

  MLIRContext *context = module.getContext();
  const StringRef digest = getField(module, "digest");
  if (digest.empty() || getWeightsPath(module).empty())
    return emitError(module.getLoc()) << kWeightsAttrName << " must give a file and a digest";
  std::string problems;
  for (const std::string &place : listPlaces(module)) {
    if (llvm::Error error = mapFrom(place, digest, wanted.getArrayRef())) {
      problems += "\n  '" + place + "': " + toString(std::move(error));
      continue;
    }
    NamedAttrList fields(module->getAttrOfType<DictionaryAttr>(kWeightsAttrName));
    fields.set("file", StringAttr::get(context, place));
    module->setAttr(kWeightsAttrName, fields.getDictionary(context));
    return success();
  }
  return emitError(UnknownLoc::get(context))
         << "cannot read the graph's weights; put the file of its export beside it" << problems;
}

} // namespace mlir::flash
