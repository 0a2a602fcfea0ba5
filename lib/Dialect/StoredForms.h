// How attention ops that an earlier release stored still open, although the ops have grown since.
//
//   What is added   Why older IR is whole without it
//   An attribute    It is optional, and both text and bytecode store attributes by name.
//   An operand      It is optional and comes last, and `operandSegmentSizes` is extended by zeros.
//   A region        It is variadic, so that an op may have none.
//
// Each addition raises kDialectVersion, so that an earlier release refuses what it would misread.
#ifndef FLASH_LIB_DIALECT_STOREDFORMS_H
#define FLASH_LIB_DIALECT_STOREDFORMS_H

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/IR/ODSSupport.h"
#include "mlir/IR/OperationSupport.h"

namespace mlir::flash {

inline constexpr uint64_t kDialectVersion = 2;

/// Stamps bytecode with the dialect's version, and refuses a later one.
struct BytecodeVersioning : BytecodeDialectInterface {
  explicit BytecodeVersioning(Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const override;
  std::unique_ptr<DialectVersion> readVersion(DialectBytecodeReader &reader) const override;
};

/// The properties of an attention op by name, from bytecode of any version; null after an error.
DictionaryAttr readNamedProperties(DialectBytecodeReader &reader, size_t segmentCount);

template <typename OpTy>
LogicalResult readStoredProperties(DialectBytecodeReader &reader, OperationState &state) {
  auto &properties = state.getOrAddProperties<typename OpTy::Properties>();
  const DictionaryAttr named = readNamedProperties(reader, properties.operandSegmentSizes.size());
  if (!named)
    return failure();
  return OpTy::setPropertiesFromAttr(properties, named, [&] { return reader.emitError(); });
}

/// Appends zeros to a list of segment sizes until it has `count`. Anything else stays as it is.
Attribute extendSegmentSizes(Attribute sizes, size_t count);

/// The same for an op that is given its sizes as an attribute, as through MLIR's C API.
void extendSegmentSizes(NamedAttrList &attributes, size_t count);

/// The same for one that is given them as a property. Generated code finds this overload.
template <size_t Count>
LogicalResult convertFromAttribute(std::array<int32_t, Count> &sizes, Attribute attr,
                                   function_ref<InFlightDiagnostic()> emitError) {
  return mlir::convertFromAttribute(MutableArrayRef<int32_t>(sizes),
                                    extendSegmentSizes(attr, Count), emitError);
}

} // namespace mlir::flash

#endif // FLASH_LIB_DIALECT_STOREDFORMS_H
