// Marks short loops to be unrolled fully. Their subscripts then become constants, and private arrays registers.
#pragma once

#include <fusegrad/kernel/stmt.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::kir {

/// No loop that is unrolled fully may have more trips.
inline constexpr std::int64_t most_unrolled_trips = 64;

class Unroller {
 public:
  /// A loop is unrolled if it then has at most so many statements.
  explicit Unroller(std::int64_t budget) : budget_(budget) {}

  /// Returns how many statements the body has after unrolling.
  std::int64_t run(Body& body) const {
    Unroller scope = *this;
    std::int64_t statements = 0;
    for (Stmt& statement : body) statements += scope.visit(statement);
    return statements;
  }

 private:
  std::int64_t visit(Stmt& statement) {
    if (auto* block = std::get_if<Block>(&statement.kind)) return run(block->body);
    if (auto* branch = std::get_if<If>(&statement.kind)) return run(branch->body) + run(branch->otherwise);
    if (auto* loop = std::get_if<For>(&statement.kind)) return visit(*loop);
    const auto* declare = statement.as<Declare>();
    if (declare == nullptr) return 1;
    constants_[declare->variable->text] = declare->is_mutable ? std::nullopt : value_of(declare->initial[0]);
    return declare->variable.type() == idx ? 0 : 1;  // positions fold away
  }

  std::int64_t visit(For& loop) const {
    Unroller inner = *this;
    inner.constants_.erase(loop.counter->text);
    const std::int64_t statements = inner.run(loop.body);
    const std::optional<std::int64_t> trips = trips_of(loop);
    if (!trips || *trips > most_unrolled_trips) return statements;
    if (loop.unroll == Unroll::as_driver_likes && *trips * statements <= budget_) loop.unroll = Unroll::fully;
    // What is around a loop that stays gains nothing by being unrolled.
    return loop.unroll == Unroll::fully ? *trips * statements : budget_;
  }

  [[nodiscard]] std::optional<std::int64_t> trips_of(const For& loop) const {
    if (loop.op != Op::add || loop.condition->op != Op::less) return std::nullopt;
    const std::optional<std::int64_t> begin = value_of(loop.begin);
    const std::optional<std::int64_t> end = value_of(loop.condition->operands[1]);
    const std::optional<std::int64_t> step = value_of(loop.step);
    if (!begin || !end || !step) return std::nullopt;
    return std::max<std::int64_t>(*end - *begin + *step - 1, 0) / *step;
  }

  [[nodiscard]] std::optional<std::int64_t> value_of(const Expr& x) const {
    if (x->op == Op::integer) return x->value;
    if (const auto known = constants_.find(x->text); x->op == Op::variable && known != constants_.end())
      return known->second;
    if (!is_binary(x->op) || x.type().is_real()) return std::nullopt;
    const std::optional<std::int64_t> a = value_of(x->operands[0]);
    const std::optional<std::int64_t> b = value_of(x->operands[1]);
    return a && b ? fold_integers(x->op, *a, *b) : std::nullopt;
  }

  std::int64_t budget_;
  std::map<std::string, std::optional<std::int64_t>> constants_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::kir
