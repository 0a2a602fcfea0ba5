#include "flash/Runner/Npy.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/MemoryBuffer.h"

#include <cstring>

namespace mlir::flash {
namespace {

using llvm::createStringError;
using llvm::StringRef;

static_assert(llvm::endianness::native == llvm::endianness::little);

constexpr llvm::StringLiteral kMagic = "\x93NUMPY";
constexpr size_t kMaxRank = 64; // NumPy's own limit.

constexpr std::pair<llvm::StringLiteral, ElementType> kTypeCodes[] = {
    {"b1", ElementType::Bool}, {"i1", ElementType::I8},  {"i2", ElementType::I16},
    {"i4", ElementType::I32},  {"i8", ElementType::I64}, {"u1", ElementType::U8},
    {"u2", ElementType::U16},  {"u4", ElementType::U32}, {"u8", ElementType::U64},
    {"f2", ElementType::F16},  {"f4", ElementType::F32}, {"f8", ElementType::F64}};

struct Header {
  ArrayType type;
  bool bigEndian = false;
  bool fortranOrder = false;
};

/// Reads a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
public:
  explicit HeaderParser(StringRef text) : rest(text) {}

  llvm::Expected<Header> parse() {
    std::optional<StringRef> descr;
    bool hasOrder = false;
    bool hasShape = false;
    if (!accept("{"))
      return malformed();
    for (; !accept("}"); accept(",")) {
      const std::optional<StringRef> key = string();
      bool valid = key && accept(":");
      if (valid && key == "descr" && accept("["))
        return createStringError("holds records, not numbers");
      if (valid && key == "descr")
        valid = (descr = string()).has_value();
      else if (valid && key == "fortran_order")
        valid = hasOrder = (header.fortranOrder = accept("True")) || accept("False");
      else
        valid = hasShape = valid && key == "shape" && parseShape();
      if (!valid)
        return malformed();
    }
    if (!descr || !hasOrder || !hasShape)
      return createStringError("has a header without descr, fortran_order or shape");

    header.bigEndian = descr->starts_with(">");
    for (const auto &[code, element] : kTypeCodes)
      if (descr->ltrim("<>|=") == code) {
        header.type.element = element;
        return header;
      }
    return createStringError("holds elements of type '" + descr->take_front(16) +
                             "', not booleans, integers or floats" +
                             (descr->ends_with("V2") ? "; save bfloat16 as float32" : ""));
  }

private:
  bool accept(StringRef token) { return (rest = rest.ltrim()).consume_front(token); }

  std::optional<StringRef> string() {
    for (const StringRef quote : {"'", "\""})
      if (accept(quote)) {
        const auto [text, after] = rest.split(quote);
        rest = after;
        return text;
      }
    return std::nullopt;
  }

  bool parseShape() {
    header.type.shape.clear();
    if (!accept("("))
      return false;
    while (!accept(")")) {
      if (header.type.shape.size() == kMaxRank ||
          rest.consumeInteger(10, header.type.shape.emplace_back()))
        return false;
      accept("L"); // Python 2 marked long integers.
      if (!accept(","))
        return accept(")");
    }
    return true;
  }

  static llvm::Error malformed() { return createStringError("has a malformed .npy header"); }

  StringRef rest;
  Header header;
};

/// Removes the preamble and the header from `contents`.
llvm::Expected<Header> consumeHeader(StringRef &contents) {
  if (contents.empty())
    return createStringError("is empty");
  if (contents.starts_with("PK"))
    return createStringError("is a zip archive, such as .npz; save each array with numpy.save");
  if (!contents.consume_front(kMagic))
    return createStringError("is not a .npy file");

  const int version = contents.empty() ? 1 : static_cast<unsigned char>(contents[0]);
  if (version < 1 || version > 3)
    return createStringError("has .npy version " + llvm::Twine(version) + "; 1 to 3 are supported");
  const size_t preamble = version == 1 ? 4 : 6;
  uint32_t length = 0;
  if (contents.size() >= preamble)
    std::memcpy(&length, contents.data() + 2, preamble - 2);
  if (contents.size() < preamble + length)
    return createStringError("is truncated within its header");
  const StringRef text = contents.substr(preamble, length);
  contents = contents.drop_front(preamble + length);
  return HeaderParser(text).parse();
}

void copyFromFortranOrder(StringRef source, Array &array) {
  const llvm::ArrayRef<int64_t> shape = array.getShape();
  const size_t width = byteSize(array.getElementType());
  for (int64_t index = 0, count = array.size(); index < count; ++index) {
    int64_t rest = index;
    int64_t mirrored = 0;
    for (const int64_t size : llvm::reverse(shape)) {
      mirrored = mirrored * size + rest % size;
      rest /= size;
    }
    std::memcpy(static_cast<char *>(array.data()) + index * width,
                source.begin() + mirrored * width, width);
  }
}

} // namespace

llvm::Expected<Array> parseNpy(StringRef contents) {
  llvm::Expected<Header> header = consumeHeader(contents);
  if (!header)
    return header.takeError();

  // Sizes are checked against the file before anything is allocated.
  const std::optional<uint64_t> bytes = header->type.bytes();
  if (!bytes)
    return createStringError("claims the impossible shape " + header->type.str());
  if (*bytes != contents.size())
    return createStringError(
        llvm::Twine(*bytes > contents.size() ? "is truncated" : "is too long") + ": " +
        header->type.str() + " takes " + llvm::Twine(*bytes) + " bytes, but " +
        llvm::Twine(contents.size()) + " follow the header");

  llvm::Expected<Array> array = Array::allocate(header->type);
  if (!array)
    return array;
  char *data = static_cast<char *>(array->data());
  if (header->fortranOrder)
    copyFromFortranOrder(contents, *array);
  else
    llvm::copy(contents, data);

  const size_t width = byteSize(header->type.element);
  for (size_t i = 0; header->bigEndian && i < *bytes; i += width)
    std::reverse(data + i, data + i + width);
  for (size_t i = 0; header->type.element == ElementType::Bool && i < *bytes; ++i)
    data[i] = data[i] != 0;
  return array;
}

llvm::Expected<Array> readNpy(StringRef path) {
  auto file =
      llvm::MemoryBuffer::getFileOrSTDIN(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file)
    return createStringError("cannot read '" + path + "': " + file.getError().message());
  llvm::Expected<Array> array = parseNpy((*file)->getBuffer());
  if (!array)
    return createStringError("'" + path + "' " + toString(array.takeError()));
  return array;
}

void writeNpy(llvm::raw_ostream &stream, const Array &array) {
  const bool widen = isSavedAsF32(array.getElementType());
  const ElementType element = widen ? ElementType::F32 : array.getElementType();
  const auto *entry = llvm::find_if(kTypeCodes, [&](auto code) { return code.second == element; });

  std::string text = byteSize(element) == 1 ? "{'descr': '|" : "{'descr': '<";
  text += entry->first.str() + "', 'fortran_order': False, 'shape': (";
  for (const int64_t size : array.getShape())
    text += std::to_string(size) + ", ";
  text += "), }";
  // The elements start at a multiple of 64 bytes.
  const size_t preamble = kMagic.size() + 4;
  text.resize(llvm::alignTo(preamble + text.size() + 1, 64) - preamble - 1, ' ');
  text += '\n';
  stream << kMagic << '\1' << '\0' << static_cast<char>(text.size() & 0xff)
         << static_cast<char>(text.size() >> 8) << text;

  if (!widen)
    stream.write(static_cast<const char *>(array.data()), array.size() * byteSize(element));
  for (int64_t i = 0, count = widen ? array.size() : 0; i < count; ++i) {
    const auto value = static_cast<float>(array.get(i));
    stream.write(reinterpret_cast<const char *>(&value), sizeof value);
  }
}

} // namespace mlir::flash
