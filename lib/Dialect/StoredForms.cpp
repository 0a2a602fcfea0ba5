#include "StoredForms.h"

#include "flash/Dialect/FlashDialect.h"

using namespace mlir;
using namespace mlir::flash;

static constexpr StringLiteral kSegmentSizes = "operandSegmentSizes";

namespace {

struct Version : DialectVersion {
  uint64_t number = 0;
};

} // namespace

void BytecodeVersioning::writeVersion(DialectBytecodeWriter &writer) const {
  writer.writeVarInt(kDialectVersion);
}

// This comes before any op is read, while a newer encoding has not yet been misread.
std::unique_ptr<DialectVersion>
BytecodeVersioning::readVersion(DialectBytecodeReader &reader) const {
  auto version = std::make_unique<Version>();
  if (failed(reader.readVarInt(version->number)))
    return nullptr;
  if (version->number > kDialectVersion) {
    reader.emitError() << "the file holds version " << version->number
                       << " of the flash dialect, but this build reads up to version "
                       << kDialectVersion << "; it needs a newer release of Flash";
    return nullptr;
  }
  return version;
}

/// Version 1 has TableGen's encoding: the attributes of that time, unnamed and in alphabetical
/// order. The segment sizes are among them up to MLIR's bytecode format 5, and later follow them.
static DictionaryAttr readVersion1(DialectBytecodeReader &reader, size_t segmentCount) {
  const bool sizesFollow = reader.getBytecodeVersion() > 5;
  NamedAttrList named;
  for (StringRef name : {"alignment", "cap", "dropout", "empty_rows", "layout", "mask",
                         "operandSegmentSizes", "scale", "window"}) {
    if (name == kSegmentSizes && sizesFollow)
      continue;
    const bool isRequired = name == "layout" || name == kSegmentSizes;
    Attribute attr;
    if (failed(isRequired ? reader.readAttribute(attr) : reader.readOptionalAttribute(attr)))
      return nullptr;
    if (attr)
      named.set(name, attr);
  }
  if (sizesFollow) {
    SmallVector<int32_t, 32> sizes(segmentCount);
    if (failed(reader.readSparseArray(MutableArrayRef(sizes))))
      return nullptr;
    named.set(kSegmentSizes, DenseI32ArrayAttr::get(reader.getContext(), sizes));
  }
  return named.getDictionary(reader.getContext());
}

DictionaryAttr flash::readNamedProperties(DialectBytecodeReader &reader, size_t segmentCount) {
  const FailureOr<const DialectVersion *> version = reader.getDialectVersion<FlashDialect>();
  if (failed(version)) {
    reader.emitError("the file does not say which version of the flash dialect it holds");
    return nullptr;
  }
  if (static_cast<const Version *>(*version)->number == 1)
    return readVersion1(reader, segmentCount);
  DictionaryAttr named;
  return succeeded(reader.readAttribute(named)) ? named : nullptr;
}

Attribute flash::extendSegmentSizes(Attribute sizes, size_t count) {
  auto given = dyn_cast<DenseI32ArrayAttr>(sizes);
  if (!given || given.asArrayRef().size() >= count)
    return sizes;
  SmallVector<int32_t, 32> extended(given.asArrayRef());
  extended.resize(count);
  return DenseI32ArrayAttr::get(sizes.getContext(), extended);
}

void flash::extendSegmentSizes(NamedAttrList &attributes, size_t count) {
  if (Attribute sizes = attributes.get(kSegmentSizes))
    attributes.set(kSegmentSizes, extendSegmentSizes(sizes, count));
}
