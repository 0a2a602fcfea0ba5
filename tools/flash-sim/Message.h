// Building the text of a diagnostic, and stopping with it.
#pragma once

#include <concepts>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string>
#include <string_view>

namespace flashsim {

struct Hex {
  uint64_t value;
};

/// One argument of `cat`. It is cheap to make, so that checks cost little code in hot handlers.
class Piece {
public:
  Piece(std::string_view text) : text(text) {}
  Piece(const char *text) : text(text) {}
  Piece(const std::string &text) : text(text) {}
  Piece(std::integral auto value) : format("%lld"), number(value) {}
  Piece(Hex hex) : format("0x%llx"), number(hex.value) {}

  void appendTo(std::string &out) const {
    char digits[24];
    out += format ? std::string_view(digits, std::snprintf(digits, sizeof digits, format, number))
                  : text;
  }

private:
  std::string_view text;
  const char *format = nullptr;
  long long number = 0;
};

using Pieces = std::initializer_list<Piece>;

[[gnu::noinline]] inline std::string cat(Pieces pieces) {
  std::string out;
  for (const Piece &piece : pieces)
    piece.appendTo(out);
  return out;
}

inline void warn(Pieces message) { std::fprintf(stderr, "flash-sim: %s\n", cat(message).c_str()); }

inline constexpr int kFaultExitStatus = 70;

/// Ends the process. An error status would not do: a program could ignore it and seem to pass.
[[noreturn]] inline void stop(Pieces message) {
  std::fflush(nullptr);
  warn(message);
  std::_Exit(kFaultExitStatus);
}

} // namespace flashsim
