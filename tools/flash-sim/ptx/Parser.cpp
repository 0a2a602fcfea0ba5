#include "ptx/Lexer.h"
#include "ptx/Syntax.h"

#include <bit>
#include <charconv>

namespace flashsim {
namespace {

bool startsWithDigit(std::string_view word) {
  return !word.empty() && word[0] >= '0' && word[0] <= '9';
}

std::optional<Space> parseSpace(std::string_view directive) {
  if (directive == ".reg")
    return Space::Register;
  if (directive == ".global" || directive == ".const")
    return Space::Global;
  if (directive == ".shared")
    return Space::Shared;
  if (directive == ".local")
    return Space::Local;
  if (directive == ".param")
    return Space::Param;
  return std::nullopt;
}

class Parser : Lexer {
public:
  using Lexer::Lexer;

  ModuleSyntax module() {
    ModuleSyntax result;
    while (!peek().empty()) {
      const std::string_view word = peek();
      if (word == ".version" || word == ".target" || word == ".address_size" || word == ".file" ||
          word == ".pragma") {
        skipLine();
      } else if (word == ".visible" || word == ".extern" || word == ".weak" || word == ".common") {
        next();
      } else if (accept(".section")) {
        next();
        skipBraces();
      } else if (word == ".entry" || word == ".func") {
        if (Function parsed = function(); !parsed.body.empty())
          result.functions.push_back(std::move(parsed));
      } else {
        declaration(result.variables);
      }
    }
    return result;
  }

  std::vector<Statement> body() {
    std::vector<Statement> statements;
    while (!peek().empty()) {
      if (peek() == ".loc")
        skipLine();
      else if (accept(".pragma"))
        next();
      else if (!accept(";"))
        statements.push_back(statement());
    }
    return statements;
  }

private:
  uint64_t digits(std::string_view text, int base) {
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    if (error != std::errc() || end != text.data() + text.size())
      fail("a number");
    return value;
  }

  Operand number() {
    const bool negative = accept("-");
    std::string_view text = peek();
    if (!startsWithDigit(text))
      fail("a number");
    Operand result{Operand::Integer};
    const char prefix = text.size() > 2 && text[0] == '0' ? text[1] | 0x20 : '\0';
    if (prefix == 'f' || prefix == 'd') {
      result.kind = prefix == 'f' ? Operand::Single : Operand::Double;
      result.value = digits(text.substr(2), 16) ^ uint64_t(negative) << (prefix == 'f' ? 31 : 63);
    } else if (text.find('.') != text.npos) {
      double value = 0;
      std::from_chars(text.data(), text.data() + text.size(), value);
      result.kind = Operand::Double;
      result.value = std::bit_cast<int64_t>(negative ? -value : value);
    } else {
      text.remove_suffix(text.ends_with('U'));
      const uint64_t value = prefix == 'x'   ? digits(text.substr(2), 16)
                             : prefix == 'b' ? digits(text.substr(2), 2)
                                             : digits(text, text[0] == '0' ? 8 : 10);
      result.value = negative ? -value : value;
    }
    next();
    return result;
  }

  Operand list(Operand::Kind kind, std::string_view close) {
    Operand result{kind};
    while (!accept(close)) {
      if (!result.items.empty())
        expect(",");
      result.items.push_back(operand());
    }
    return result;
  }

  Operand operand() {
    if (accept("{"))
      return list(Operand::List, "}");
    if (accept("("))
      return list(Operand::List, ")");
    if (accept("["))
      return list(Operand::Address, "]");
    if (peek() == "-" || startsWithDigit(peek()))
      return number();
    Operand result;
    result.negated = accept("!");
    result.name = word();
    while (accept("+") || peek() == "-")
      result.value += number().value;
    if (!accept("|"))
      return result;
    Operand pair{Operand::Pair};
    pair.items.push_back(std::move(result));
    pair.items.push_back(operand());
    return pair;
  }

  /// The space, alignment and type that open a declaration.
  Variable qualifiers() {
    Variable result;
    const std::optional<Space> space = parseSpace(peek());
    if (!space)
      fail("a declaration");
    next();
    result.space = *space;
    unsigned elements = 1;
    bool pointee = false; // What follows `.ptr` describes the memory pointed to.
    while (peek().starts_with('.')) {
      const std::string_view qualifier = next().substr(1);
      if (qualifier == "align") {
        const uint32_t alignment = number().value;
        result.alignment = pointee ? result.alignment : alignment;
      } else if (qualifier == "v2" || qualifier == "v4") {
        elements = qualifier[1] - '0';
      } else if (const std::optional<Type> type = parseType(qualifier)) {
        result.type = *type;
      } else if (qualifier == "ptr") {
        pointee = true;
      } else if (!pointee) {
        throw PtxError(cat({"unknown qualifier .", qualifier}));
      }
    }
    result.bytes = result.type.bytes() * elements;
    result.alignment = std::max<uint32_t>(result.alignment, result.bytes);
    return result;
  }

  void initializer(const Operand &value, Variable &variable) {
    if (value.kind == Operand::Name)
      throw PtxError(cat({"cannot initialise ", variable.name, " with an address"}));
    for (const Operand &item : value.items)
      initializer(item, variable);
    for (unsigned i = 0; value.kind != Operand::List && i < variable.type.bytes(); ++i)
      variable.initial.push_back(std::byte(value.value >> 8 * i));
  }

  Variable declarator(Variable variable) {
    variable.name = word();
    if (accept("<")) {
      variable.family = number().value;
      expect(">");
    }
    while (accept("[")) {
      variable.bytes *= peek() == "]" ? 0 : number().value;
      expect("]");
    }
    if (accept("="))
      initializer(operand(), variable);
    variable.bytes = std::max<uint64_t>(variable.bytes, variable.initial.size());
    return variable;
  }

  void declaration(std::vector<Variable> &variables) {
    const Variable common = qualifiers();
    do
      variables.push_back(declarator(common));
    while (accept(","));
    expect(";");
  }

  std::vector<Variable> parameters() {
    std::vector<Variable> result;
    if (accept("("))
      while (!accept(")")) {
        result.push_back(declarator(qualifiers()));
        accept(",");
      }
    return result;
  }

  Function function() {
    Function result;
    result.isKernel = next() == ".entry";
    result.results = parameters();
    result.name = word();
    result.parameters = parameters();
    while (peek().starts_with('.')) {
      const std::string_view directive = next();
      uint32_t values[3] = {1, 1, 1};
      for (int i = 0; i < 3 && startsWithDigit(peek()); ++i, accept(","))
        values[i] = number().value;
      if (directive == ".maxntid" || directive == ".reqntid")
        result.maxThreads = values[0] * values[1] * values[2];
      if (directive == ".reqntid")
        std::copy_n(values, 3, result.requiredBlock);
      else if (directive == ".minnctapersm")
        result.minBlocks = std::max(values[0], 1u);
      else if (directive == ".maxnreg")
        result.maxRegisters = values[0];
    }
    if (!accept(";"))
      result.body = skipBraces();
    return result;
  }

  Statement statement() {
    Statement result;
    const auto start = peek().begin();
    if (accept("{")) {
      result.kind = Statement::OpenScope;
    } else if (accept("}")) {
      result.kind = Statement::CloseScope;
    } else if (peek().starts_with('.')) {
      result.kind = Statement::Declaration;
      declaration(result.variables);
    } else {
      if (accept("@"))
        result.guard = operand();
      result.name = word();
      if (accept(":")) {
        result.kind = Statement::Label;
        return result;
      }
      if (peek() != ";")
        do
          result.operands.push_back(operand());
        while (accept(","));
      result.text = {start, expect(";").begin()};
    }
    return result;
  }
};

} // namespace

std::optional<Type> parseType(std::string_view name) {
  if (name == "pred")
    return kPredicate;
  if (name == "bf16" || name == "bf16x2")
    return Type{Type::BFloat, 16, name.ends_with("x2")};
  if (name == "f16x2")
    return Type{Type::Float, 16, true};
  const size_t kind = name.empty() ? name.npos : std::string_view("busf").find(name[0]);
  if (kind == name.npos)
    return std::nullopt;
  name.remove_prefix(1);
  const uint8_t bits = name == "32" ? 32 : name == "64" ? 64 : name == "16" ? 16 : 8;
  if (bits == 8 && (name != "8" || kind == Type::Float))
    return std::nullopt;
  return Type{Type::Kind(kind), bits};
}

ModuleSyntax parseModule(std::string_view source) { return Parser(source).module(); }
std::vector<Statement> parseBody(std::string_view body) { return Parser(body).body(); }

} // namespace flashsim
