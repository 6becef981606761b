// The kernel IR as OpenCL C 1.2. No code but this class, and those derived from it, makes the text of a kernel.
#pragma once

#include <charconv>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/kernel/passes.hpp>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::kir {

class Printer : detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  virtual ~Printer() = default;

  [[nodiscard]] std::string text() && { return std::move(text_); }

  void print(const Module& module) {
    shields_barriers_ = module.shields_barriers;
    put({"// ", module.comment, "\n"});
    put({"#pragma OPENCL FP_CONTRACT OFF  // a value must round alike wherever it is computed\n"});
    if (module.needs_double) put({"#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"});
    put({"\ntypedef ", module.has_wide_indices ? "long" : "int", " Index;\n"});
    if (shields_barriers_) put({"#define BARRIER(fence) { barrier(fence); volatile int passed = 0; }\n"});
    for (const Definition& definition : module.definitions) put({"\n", definition.source, "\n"});
    for (const Function& function : module.functions) print(function);
  }

  void print(const Function& function) {
    put({"\n"});
    for (const std::string& line : function.comment) put({"// ", line, "\n"});
    put({function.is_kernel ? "__kernel" : "__attribute__((noinline))"});
    if (!function.attributes.empty()) put(" __attribute__((", function.attributes, "))");
    put({"\n"});
    put({"void ", function.name, "("});
    for (std::string_view separator = "\n    "; const auto& [variable, is_restrict] : function.parameters) {
      put({std::exchange(separator, ",\n    "), spell(variable.type()), is_restrict ? " restrict " : " ",
           variable->text});
    }
    put({") "});
    print(function.body);
    put({"\n"});
  }

  /// In brackets unless it binds at least as tightly as `context` asks.
  void print(const Expr& x, int context = loosest) {
    const bool bracketed = precedence_of(x) < context;
    if (bracketed) text_ += '(';
    is_binary(x->op) ? print_binary(x) : print_other(x);
    if (bracketed) text_ += ')';
  }

 protected:
  struct Infix {
    std::string_view symbol;
    int precedence;
  };

  static constexpr int loosest = 0;
  static constexpr int prefix = 12;
  static constexpr int postfix = 13;

  static Infix infix(Op op) {
    constexpr std::array<Infix, 18> table{{{"*", 11},
                                           {"/", 11},
                                           {"%", 11},
                                           {"+", 10},
                                           {"-", 10},
                                           {"<<", 9},
                                           {">>", 9},
                                           {"<", 8},
                                           {"<=", 8},
                                           {">", 8},
                                           {">=", 8},
                                           {"==", 7},
                                           {"!=", 7},
                                           {"&", 6},
                                           {"^", 5},
                                           {"|", 4},
                                           {"&&", 3},
                                           {"||", 2}}};
    return table.at(static_cast<std::size_t>(op) - static_cast<std::size_t>(Op::multiply));
  }

  static int precedence_of(const Expr& x) {
    if (is_binary(x->op)) return infix(x->op).precedence;
    if (x->op == Op::select || x->op == Op::formula) return loosest;
    const bool is_negative = x->op == Op::integer ? x->value < 0 : x->op == Op::constant && x->text.starts_with('-');
    return is_negative || x->op >= Op::vector ? prefix : postfix;
  }

  [[nodiscard]] virtual std::string spell(Type type) const {
    constexpr std::array<std::string_view, 3> spaces{"", "__local ", "__global "};
    return std::string(spaces.at(static_cast<std::size_t>(type.space))) + (type.is_const ? "const " : "") +
           (type.is_volatile ? "volatile " : "") + name_of(type) + (type.is_pointer() ? "*" : "");
  }

  /// The `{T}` or `{U}` of a formula, which cast its constants.
  [[nodiscard]] virtual std::string spell_in_formula(Type type) const { return spell(type); }

  FUSEGRAD_NOINLINE void put(std::initializer_list<std::string_view> pieces) {
    for (const std::string_view piece : pieces) text_ += piece;
  }
  void put(std::string_view before, const Expr& x, std::string_view after, int context = loosest) {
    text_ += before;
    print(x, context);
    text_ += after;
  }
  void put(std::string_view before, std::span<const Expr> list, std::string_view after) {
    text_ += before;
    for (std::string_view separator; const Expr& x : list) put(std::exchange(separator, ", "), x, "");
    text_ += after;
  }

  /// Few readers know how tightly shifts and bitwise operators bind, so their operands get brackets in any case.
  virtual void print_binary(const Expr& x) {
    const auto [symbol, precedence] = infix(x->op);
    const bool is_bitwise =
        x->op == Op::shift_left || x->op == Op::shift_right || (x->op >= Op::bit_and && x->op <= Op::bit_or);
    const bool chains = x->operands[0]->op == x->op;
    const int operand = is_bitwise ? prefix : x->op == Op::logical_or ? precedence + 2 : precedence + 1;
    print(x->operands[0], chains || precedence >= infix(Op::add).precedence ? precedence : operand);
    put({" ", symbol});
    put(" ", x->operands[1], "", operand);
  }

  virtual void print_other(const Expr& x) {
    const std::vector<Expr>& operands = x->operands;
    switch (x->op) {
      case Op::integer: text_ += std::to_string(x->value); break;
      case Op::call: put(x->text + "(", operands, ")"); break;
      case Op::formula: print_formula(x); break;
      case Op::swizzle: put("", operands[0], "." + x->text, postfix); break;
      case Op::vector: put("(" + spell(x.type()) + ")(", operands, ")"); break;
      case Op::cast: put("(" + spell(x.type()) + ")", operands[0], "", prefix); break;
      case Op::dereference: put("*", operands[0], "", prefix); break;
      case Op::address: put("&", operands[0], "", prefix); break;
      case Op::logical_not: put("!", operands[0], "", prefix); break;
      case Op::subscript:
        print(operands[0], postfix);
        put("[", operands[1], "]");
        break;
      case Op::select:
        print(operands[0], loosest + 1);
        put(" ? ", operands[1], " : ", loosest + 1);
        print(operands[2]);
        break;
      default: text_ += x->text;
    }
  }

  void print_formula(const Expr& x) {
    std::string_view rest = x->text;
    for (std::size_t open = 0; (open = rest.find('{')) != std::string_view::npos;) {
      const std::size_t close = rest.find('}', open);
      std::size_t number = 0;
      std::from_chars(&rest[open + 1], &rest[close], number);
      const char field = rest[open + 1];
      const Expr& operand = x->operands.at(number);
      put({rest.substr(0, open)});
      field == 'T' || field == 'U'
          ? put({spell_in_formula(field == 'T' ? operand.type() : operand.type().as_unsigned())})
          : print(operand, postfix);
      rest.remove_prefix(close + 1);
    }
    text_ += rest;
  }

  void new_line() { text_.append(1, '\n').append(2 * depth_, ' '); }

  /// Each on a line of its own, one level further in.
  void print_statements(const Body& body) {
    ++depth_;
    for (const Stmt& statement : body) {
      new_line();
      print(statement);
    }
    --depth_;
  }

  void print(const Body& body) {
    text_ += '{';
    print_statements(body);
    new_line();
    text_ += '}';
  }

  void print(const Stmt& statement) {
    std::visit([this](const auto& kind) { this->print_stmt(kind); }, statement.kind);
  }

  virtual void print_stmt(const Declare& declare) {
    const auto& [variable, initial, extents, is_mutable, alignment] = declare;
    Type type = variable.type();
    if (!extents.empty()) type.rank = 0;
    const std::string_view qualifier = is_mutable ? "" : "const ";
    type.is_pointer() ? put({spell(type), " ", qualifier}) : put({qualifier, spell(type), " "});
    text_ += variable->text;
    for (const std::int64_t extent : extents) put({"[", std::to_string(extent), "]"});
    if (alignment != 0) put({" __attribute__((aligned(", std::to_string(alignment), ")))"});
    if (!initial.empty()) extents.empty() ? put(" = ", initial, "") : put(" = {", initial, "}");
    text_ += ';';
  }

  void print_stmt(const LocalArray& array) {
    print_stmt(Declare{array.variable, {cast(array.variable.type(), local_memory() + array.offset / 16)}, {}, false});
  }

  virtual void print_stmt(const Assign& assign) {
    print(assign.target);
    put({" ", assign.op ? infix(*assign.op).symbol : ""});
    put("= ", assign.value, ";");
  }

  void print_stmt(const If& branch) {
    put("if (", branch.condition, ") ");
    const bool is_short = branch.body.size() == 1 && branch.otherwise.empty() &&
                          (branch.body[0].as<Assign>() != nullptr || branch.body[0].as<Evaluate>() != nullptr);
    is_short ? print(branch.body[0]) : print(branch.body);
    if (branch.otherwise.empty()) return;
    text_ += " else ";
    const bool is_chain = branch.otherwise.size() == 1 && branch.otherwise[0].as<If>() != nullptr;
    is_chain ? print(branch.otherwise[0]) : print(branch.otherwise);
  }

  virtual void print_pragma(Unroll unroll) {
    text_ += unroll == Unroll::never ? "#pragma nounroll" : "#pragma unroll";
    if (unroll >= Unroll::once) put({" ", std::to_string(static_cast<int>(unroll))});
    new_line();
  }

  void print_stmt(const For& loop) {
    if (loop.unroll != Unroll::as_driver_likes) print_pragma(loop.unroll);
    put({"for (", spell(loop.counter.type()), " ", loop.counter->text});
    put(" = ", loop.begin, "; ");
    put("", loop.condition, "; " + loop.counter->text);
    const std::string_view symbol = infix(loop.op).symbol;
    loop.step.is(1) ? put({symbol, symbol, ") "}) : put(" " + std::string(symbol) + "= ", loop.step, ") ");
    print(loop.body);
  }

  void print_stmt(const Barrier& barrier) {
    put({shields_barriers_ ? "BARRIER" : "barrier", "(CLK_", barrier.space == Space::local ? "LOCAL" : "GLOBAL",
         "_MEM_FENCE);"});
  }
  void print_stmt(const Evaluate& effect) { put("", effect.call, ";"); }
  void print_stmt(const Block& block) { print(block.body); }
  virtual void print_stmt(const Contract& /*contract*/) { text_ += "#pragma OPENCL FP_CONTRACT ON"; }
  void print_stmt(const Assembly& assembly) { put({"asm volatile(\"", assembly.text, "\");"}); }
  void print_stmt(const Comment& comment) { put({"// ", comment.text}); }

 private:
  std::string text_;
  std::size_t depth_ = 0;
  bool shields_barriers_ = false;
};

template <class Tree>
concept Printable = requires(Printer printer, const Tree& tree) { printer.print(tree); };

template <Printable Tree>
std::string to_source(const Tree& tree) {
  Printer printer;
  printer.print(tree);
  return std::move(printer).text();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::kir
