// Splits PTX into words and punctuation. An opcode with its modifiers is one word.
#pragma once

#include "Message.h"
#include "ptx/Syntax.h"

#include <algorithm>

namespace flashsim {

class Lexer {
public:
  explicit Lexer(std::string_view source) : source(source) { next(); }

  /// Empty at the end of the source.
  std::string_view peek() const { return token; }

  std::string_view next() {
    const std::string_view current = token;
    skipBlanks();
    const size_t start = position;
    if (at(0) == '"')
      skipPast("\"", 1);
    else if (isWordCharacter(at(0)))
      skipWord();
    else if (position < source.size())
      ++position;
    token = source.substr(start, position - start);
    return current;
  }

  bool accept(std::string_view text) {
    if (token != text)
      return false;
    next();
    return true;
  }

  std::string_view expect(std::string_view text) {
    if (token != text)
      fail(cat({"'", text, "'"}));
    return next();
  }

  std::string_view word() {
    if (token.empty() || !isWordCharacter(token[0]))
      fail("a name or a number");
    return next();
  }

  void skipLine() {
    skipPast("\n", 0);
    next();
  }

  /// Skips from the current opening brace to its partner, without the cost of finding words.
  std::string_view skipBraces() {
    if (token != "{")
      fail("'{'");
    const size_t start = position - 1;
    for (int depth = 1; depth > 0;) {
      if (position >= source.size())
        fail("a '}' to close the block");
      const char c = source[position];
      if (c == '/' && skipComment())
        continue;
      depth += (c == '{') - (c == '}');
      ++position;
    }
    const std::string_view block = source.substr(start, position - start);
    next();
    return block;
  }

  [[noreturn]] void fail(std::string_view expected) const {
    const std::string_view rest = source.substr(token.data() - source.data(), 60);
    throw PtxError(cat({"expected ", expected, " at '", rest.substr(0, rest.find('\n')), "'"}));
  }

private:
  static bool isWordCharacter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '$' || c == '%' || c == '.';
  }

  char at(size_t ahead) const {
    return position + ahead < source.size() ? source[position + ahead] : '\0';
  }

  void skipPast(std::string_view end, size_t from) {
    position = std::min(source.find(end, position + from), source.size() - end.size()) + end.size();
  }

  bool skipComment() {
    if (at(0) != '/' || (at(1) != '/' && at(1) != '*'))
      return false;
    skipPast(at(1) == '/' ? "\n" : "*/", 2);
    return true;
  }

  void skipBlanks() {
    do
      while (at(0) == ' ' || at(0) == '\t' || at(0) == '\n' || at(0) == '\r')
        ++position;
    while (skipComment());
  }

  void skipWord() {
    const bool directive = source[position++] == '.'; // `.reg.b32` is two words.
    while (true) {
      if (at(0) == ':' && at(1) == ':')
        position += 2;
      else if (isWordCharacter(at(0)) && !(directive && at(0) == '.'))
        ++position;
      else
        return;
    }
  }

  std::string_view source, token;
  size_t position = 0;
};

} // namespace flashsim
