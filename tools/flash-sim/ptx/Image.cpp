#include "ptx/Image.h"

#include "ptx/Lexer.h"

#include <charconv>
#include <cstring>

namespace flashsim {
namespace {

struct FatbinHeader {
  uint32_t magic;
  uint16_t version, headerBytes;
  uint64_t payloadBytes;
};

struct EntryHeader {
  uint16_t kind, version;
  uint32_t headerBytes;
  uint64_t payloadBytes;
  uint32_t compressedBytes;
};

constexpr std::string_view kFatbinMagic = "\x50\xed\x55\xba";
constexpr std::string_view kElfMagic = "\177ELF";
constexpr uint16_t kPtxEntry = 1;

template <class T>
T readAt(const char *bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// How well the PTX's `.target` suits the card: higher is better, and zero cannot run.
int suitability(std::string_view ptx, int capability) {
  Lexer lexer(ptx);
  lexer.expect(".version");
  lexer.next();
  lexer.expect(".target");
  const std::string_view name = lexer.peek();
  if (!name.starts_with("sm_"))
    lexer.fail("a target such as sm_80");
  int target = 0;
  std::from_chars(name.data() + 3, name.data() + name.size(), target);
  const bool exact = name.ends_with('a'), family = name.ends_with('f');
  if (target > capability || (exact && target != capability) ||
      (family && target / 10 != capability / 10))
    return 0;
  return 2 * target + exact;
}

} // namespace

std::string_view selectPtx(const void *image, int capability) {
  const char *bytes = static_cast<const char *>(image);
  const std::string_view magic(bytes, strnlen(bytes, 4));
  if (magic == kElfMagic)
    throw PtxError("the module is machine code; the simulator needs PTX");
  if (magic != kFatbinMagic)
    return suitability(bytes, capability) ? bytes : "";

  const auto header = readAt<FatbinHeader>(bytes);
  std::string_view best;
  int bestSuitability = 0;
  const char *end = bytes + header.headerBytes + header.payloadBytes;
  for (const char *at = bytes + header.headerBytes; at < end;) {
    const auto entry = readAt<EntryHeader>(at);
    const char *payload = at + entry.headerBytes;
    if (entry.headerBytes < sizeof entry || payload > end ||
        entry.payloadBytes > uint64_t(end - payload))
      throw PtxError("the fat binary is damaged");
    at = payload + entry.payloadBytes;
    if (entry.kind != kPtxEntry)
      continue;
    if (entry.compressedBytes != 0)
      throw PtxError("the fat binary is compressed; build it with nvcc --no-compress");
    const std::string_view ptx(payload, strnlen(payload, entry.payloadBytes));
    if (const int score = suitability(ptx, capability); score > bestSuitability) {
      best = ptx;
      bestSuitability = score;
    }
  }
  return best;
}

} // namespace flashsim
