#include "cuda/Splice.h"

#include <cstring>

namespace flashrt::cuda {
namespace {

constexpr std::pair<std::string_view, const char *flashrt_ptx::*> members[] = {
    {"score", &flashrt_ptx::score},
    {"score_gradient", &flashrt_ptx::score_gradient},
    {"capture_gradient", &flashrt_ptx::capture_gradient},
    {"visible", &flashrt_ptx::visible},
    {"classify", &flashrt_ptx::classify}};

/// Each of our fat binaries holds one PTX module, uncompressed and without comments. Its header
/// has 16 bytes, of which the last eight count those that follow.
std::string_view ptxOf(const char *image) {
  uint64_t size = 0;
  std::memcpy(&size, image + 8, sizeof size);
  const std::string_view bytes(image + 16, size);
  const std::string_view rest = bytes.substr(bytes.rfind(".version", bytes.find(".address_size")));
  return rest.substr(0, rest.find('\0'));
}

/// What stands for the marker called `name`; nothing if that function is absent.
std::string statementsFor(std::string_view name, const flashrt_ptx &ptx) {
  for (const auto &[function, member] : members) {
    if (ptx.*member && name == function)
      return "{\n" + std::string(ptx.*member) + "\n}";
    if (ptx.*member && name.starts_with("has_") && name.substr(4) == function)
      return "mov.b32 %present, 1;";
  }
  return {};
}

} // namespace

std::string splice(const char *image, const char *kernel, const flashrt_ptx &ptx,
                   size_t frameWords) {
  constexpr std::string_view entry = ".visible .entry ", marker = ".reg .pred flashrt_";
  const std::string_view all = ptxOf(image);
  std::string_view rest = all.substr(all.find(std::string(entry) + kernel + "("));
  rest = rest.substr(0, rest.find(entry, 1));

  std::string module(all.substr(0, all.find(entry)));
  const auto copyUpTo = [&](size_t end) {
    module += rest.substr(0, end);
    rest.remove_prefix(end);
  };
  copyUpTo(rest.find(')'));
  module += ", .param .align 8 .b8 flashrt_frame[" + std::to_string(8 * frameWords) + "]";
  bool isChanged = false;
  for (size_t at = 0; (at = rest.find(marker)) != std::string_view::npos;) {
    copyUpTo(at);
    const size_t end = rest.find(';');
    const std::string text = statementsFor(rest.substr(marker.size(), end - marker.size()), ptx);
    isChanged |= !text.empty();
    module += text;
    rest.remove_prefix(end + 1);
  }
  copyUpTo(rest.size());
  return isChanged ? module : "";
}

std::string spliceKey(const flashrt_ptx &ptx, size_t frameWords) {
  std::string key = std::to_string(frameWords);
  for (const auto &[name, member] : members)
    if (ptx.*member)
      key.append(1, '\0').append(name).append(1, '\0').append(ptx.*member);
  return key;
}

} // namespace flashrt::cuda
