// A procedure as C++. Its vectors are those of g++ and clang, which have OpenCL's operators but none of its literals,
// swizzles and conversions of scalars. Those become calls of functions that codegen/cpp_prelude.hpp defines.
#pragma once

#include <fusegrad/kernel/procedure.hpp>
#include <fusegrad/kernel/unroll.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::kir {

class CppPrinter : public ProcedurePrinter {
 public:
  /// Without vectors, the text is standard C++.
  explicit CppPrinter(bool has_vectors) : has_vectors_(has_vectors) {}

  /// A struct `Step` with the procedure's members, its prologue as `prepare`, and its body as `run`.
  void print_struct(const Procedure& procedure) {
    for (const Definition& definition : procedure.definitions) put({definition.source, "\n\n"});
    put({"struct Step {"});
    print_statements(procedure.members);
    put({"\n\nvoid prepare("});
    put_parameters(procedure.states, restrict(), ",\n    ");
    put({") noexcept "});
    print(procedure.prologue);
    put({"\n\nint run("});
    put_parameters(procedure.parameters(), restrict(), ",\n    ");
    put({") noexcept {"});
    put_body_and_status(procedure);
    put({"};\n"});
  }

 protected:
  using Printer::print_stmt;

  [[nodiscard]] std::string spell(Type type) const override {
    const bool is_long = type.scalar == Scalar::i64 && type.lanes == 1;  // C++'s own may have 32 bits
    return (type.is_const ? "const " : "") + (is_long ? "std::int64_t" : name_of(type)) +
           (type.is_pointer() ? "*" : "");
  }
  [[nodiscard]] std::string spell_in_formula(Type type) const override { return spell(type.x(1)); }

  void print_binary(const Expr& x) override {
    const Type type = common_type(x->operands[0].type(), x->operands[1].type());
    Printer::print_binary(make(x->op, x.type(), {widened(x->operands[0], type), widened(x->operands[1], type)}));
  }

  void print_other(const Expr& x) override {
    const std::vector<Expr>& operands = x->operands;
    const Type type = x.type();
    if (x->op == Op::constant && type == i64) {
      put({"std::int64_t{", x->text == "LONG_MIN" ? "INT64_MIN" : std::string_view(x->text), "}"});
    } else if (x->op == Op::swizzle) {
      x->text[0] == 's' ? print(make(Op::subscript, type, {operands[0], std::stoi(x->text.substr(1), nullptr, 16)}))
                        : put(x->text == "lo" ? "low_half(" : "high_half(", operands, ")");
    } else if (x->op == Op::vector) {
      put("vector_of<" + spell(type) + ">(", operands, ")");
    } else if (x->op == Op::cast && type.lanes > 1) {
      put("splat<" + spell(type) + ">(", operands, ")");
    } else if (x->op == Op::select) {
      Printer::print_other(make(x->op, type, {operands[0], widened(operands[1], type), widened(operands[2], type)}));
    } else {
      Printer::print_other(x);
    }
  }

  void print_stmt(const Declare& declare) override {
    Declare own = declare;
    if (own.extents.empty()) own.initial[0] = widened(own.initial[0], own.variable.type());
    if (const std::int64_t bytes = std::exchange(own.alignment, 0)) put({"alignas(", std::to_string(bytes), ") "});
    Printer::print_stmt(own);
  }
  void print_stmt(const Assign& assign) override {
    Printer::print_stmt(Assign{assign.target, widened(assign.value, assign.target.type()), assign.op});
  }
  void print_stmt(const Contract& /*contract*/) override { put({"// a * b + c may round once"}); }

  void print_pragma(Unroll unroll) override {
    if (!has_vectors_) return;
    const std::int64_t count = unroll == Unroll::fully ? most_unrolled_trips : std::max(static_cast<int>(unroll), 1);
    put({"#pragma GCC unroll ", std::to_string(count)});
    new_line();
  }

 private:
  [[nodiscard]] std::string_view restrict() const { return has_vectors_ ? " __restrict" : ""; }

  /// Spells out a conversion from a scalar to a vector.
  static Expr widened(const Expr& x, Type to) { return to.lanes > 1 && x.lanes() == 1 ? cast(to, x) : x; }

  bool has_vectors_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::kir
