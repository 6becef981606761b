// Checks a function's scopes and types, and that all work-items reach each of its barriers. A driver would refuse some
// of these mistakes, in words about code that no user wrote, and silently run the others.
#pragma once

#include <fusegrad/core/error.hpp>
#include <fusegrad/kernel/printer.hpp>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI::kir {

class Verifier {
 public:
  explicit Verifier(const Function& function) : function_(&function) {}

  void run() && {
    // Work-items read the same arguments.
    for (const Parameter& parameter : function_->parameters) scope_.push_back({parameter.variable, false, true});
    check(function_->body, true);
  }

 private:
  struct Binding {
    Expr variable;
    bool is_mutable;
    bool is_uniform;  ///< The same in all work-items of a work-group.
  };

  void require(bool holds, std::string_view rule, const Expr& x) const {
    if (!holds) detail::internal_error("kernel " + function_->name + ": " + std::string(rule) + ": " + to_source(x));
  }

  [[nodiscard]] const Binding& binding_of(const Expr& x) const {
    const auto inner_first = std::views::reverse(scope_);
    const auto found = std::ranges::find_if(inner_first, [&](const Binding& b) { return b.variable->text == x->text; });
    require(found != inner_first.end(), "a variable is not in scope", x);
    require(found->variable.type() == x.type(), "a variable is declared with another type", x);
    return *found;
  }

  /// OpenCL converts scalars, to vectors too, and neither vectors nor pointers.
  static bool converts(Type from, Type to) {
    if (from.is_pointer() || to.is_pointer()) return from == to;
    return from.lanes == 1 ? from.scalar != Scalar::none : from == to;
  }

  void check_node(const Expr& x) const {
    const auto type = [&](std::size_t i) { return x->operands[i].type(); };
    const auto is_offset = [](Type t) { return !t.is_pointer() && !t.is_real() && t.lanes == 1; };
    if (x->op == Op::subscript || (is_binary(x->op) && type(0).is_pointer())) {
      require(type(0).is_pointer() && is_offset(type(1)), "an address needs a pointer and an integer", x);
    } else if (is_binary(x->op)) {
      const Type common = common_type(type(0), type(1));
      require(converts(type(0), common) && converts(type(1), common), "operands differ in type", x);
    } else if (x->op == Op::select) {
      require(converts(type(1), x.type()) && converts(type(2), x.type()), "alternatives differ in type", x);
      require(type(0).lanes == 1 || type(0) == mask_of(x.type()), "a mask does not fit its vectors", x);
    } else if (x->op == Op::cast) {
      require(
          x.type().is_pointer() ? type(0).is_pointer() && type(0).space == x.type().space : converts(type(0), x.type()),
          "a cast changes the lanes or the address space", x);
    }
  }

  /// Returns whether it is uniform. Variables that change, and loads, count as not.
  bool check(const Expr& root) const {  // NOLINT(*-nodiscard)
    bool is_uniform = true;
    for_each_node(root, [&](const Expr& x) {
      check_node(x);
      if (x->op == Op::variable || x->op == Op::parameter) is_uniform = binding_of(x).is_uniform && is_uniform;
      const bool asks_for_item = x->op == Op::call && (x->text == "get_local_id" || x->text == "get_global_id");
      if (asks_for_item || x->op == Op::subscript || x->op == Op::dereference) is_uniform = false;
    });
    return is_uniform;
  }

  void declare(Binding binding, std::size_t first_in_block) {
    for (const Binding& other : std::span(scope_).subspan(first_in_block))
      require(other.variable->text != binding.variable->text, "a variable is declared twice", binding.variable);
    scope_.push_back(std::move(binding));
  }

  void check(const Declare& statement, std::size_t first_in_block) {
    const Expr& variable = statement.variable;
    bool is_uniform = !statement.is_mutable;
    for (const Expr& value : statement.initial) {
      is_uniform = check(value) && is_uniform;
      const Type type = statement.extents.empty() ? variable.type() : variable.type().pointee();
      require(converts(value.type(), type), "a variable and its value differ in type", variable);
      for_each_node(value, [&](const Expr& x) { require(x != variable, "a variable is its own value", x); });
    }
    declare({variable, statement.is_mutable, is_uniform}, first_in_block);
  }

  void check(const Assign& statement) const {
    const Expr& target = statement.target;
    check(target);
    check(statement.value);
    require(converts(statement.value.type(), target.type()), "an assignment changes the type", target);
    const bool is_element = target->op == Op::subscript || target->op == Op::dereference;
    require(is_element ? !target->operands[0].type().is_const : binding_of(base_of(target)).is_mutable,
            "a constant is assigned to", target);
  }

  void check(const For& loop, bool is_converged) {
    scope_.push_back({loop.counter, false, check(loop.begin) && check(loop.step)});
    const bool is_uniform = check(loop.condition);
    check(loop.body, is_converged && is_uniform);
    scope_.pop_back();
  }

  /// `is_converged` says that all work-items of a work-group run the body, or none.
  void check(const Body& body, bool is_converged) {
    const std::size_t first = scope_.size();
    for (const Stmt& statement : body) {
      std::visit(detail::Overloaded{
                     [&](const Declare& own) { check(own, first); },
                     [&](const LocalArray& own) {
                       check(local_memory());
                       require(own.offset % 16 == 0, "a local array is not aligned", own.variable);
                       declare({own.variable, false, true}, first);
                     },
                     [&](const Assign& own) { check(own); },
                     [&](const Evaluate& own) { check(own.call); },
                     [&](const Block& own) { check(own.body, is_converged); },
                     [&](const For& own) { check(own, is_converged); },
                     [&](const If& own) {
                       const bool is_uniform = check(own.condition);
                       for (const Body* side : {&own.body, &own.otherwise}) check(*side, is_converged && is_uniform);
                     },
                     [&](const Barrier&) {
                       require(is_converged, "only some work-items reach a call", call(none, "barrier"));
                     },
                     [](const auto&) {},
                 },
                 statement.kind);
    }
    scope_.erase(scope_.begin() + static_cast<std::ptrdiff_t>(first), scope_.end());
  }

  const Function* function_;
  std::vector<Binding> scope_;
};

inline void verify(const Module& module) {
  for (const Function& function : module.functions) Verifier(function).run();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::kir
