// Whether a graph is linear by its form alone. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fusegrad/autodiff/dependence.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {

struct Linearity {
  enum class Fact : std::uint8_t { constant, linear, nonlinear };

  static Fact worst() { return Fact::nonlinear; }
  static Fact join(Fact a, Fact b) { return std::max(a, b); }
  static std::int64_t steps(const ir::Node& /*slice*/, Fact /*sequence*/) { return 1; }
  static Fact slice(const ir::Node& /*slice*/, Fact sequence, std::int64_t /*step*/) { return sequence; }
  static Fact stack(const ir::Node& /*slice*/, std::span<const Fact> steps) { return steps[0]; }

  static Fact transfer(const ir::Node& node, std::span<const Fact> operands) {
    if (const auto* custom = node.as<ir::op::Custom>(); custom != nullptr && !custom->forward) {
      return of_library_operation(node, operands);
    }
    if (node.is<ir::op::Custom, ir::op::Track>()) return operands[0];
    return is_real(node.element()) && is_linear(node, operands) ? std::ranges::max(operands) : Fact::nonlinear;
  }

 private:
  static bool is_linear(const ir::Node& node, std::span<const Fact> operands) {
    using enum ir::Arithmetic;
    if (node.is<ir::op::Matmul>() || ir::applies(node, multiply)) return std::ranges::min(operands) == Fact::constant;
    if (ir::applies(node, divide)) return operands[1] == Fact::constant;
    if (node.is<ir::op::Map>())
      return ir::applies(node, add) || ir::applies(node, subtract) || ir::applies(node, negate);
    const auto* reduce = node.as<ir::op::Reduce>();
    return reduce == nullptr || reduce->kind == ir::Reduction::sum;
  }

  /// Its rule is exact at every point, however its value is computed: `solve` compares, and is still linear.
  static Fact of_library_operation(const ir::Node& node, std::span<const Fact> operands) {
    if (operands[0] == Fact::constant) return Fact::constant;
    Fact listed = Fact::constant;
    for (std::size_t i = 1; i < operands.size(); ++i) {
      const bool is_stopped = node.operands[i]->is<ir::op::Custom>() && node.operands[i]->operands.size() == 1;
      if (!is_stopped) listed = join(listed, operands[i]);
    }
    return listed == Fact::constant ? Fact::nonlinear : listed;
  }
};

/// Whether all `outputs` come from `x` by linear operations, so that their derivatives in it are the same everywhere.
inline bool is_linear(std::span<const ir::Value> outputs, const ir::Value& x) {
  const Dependence<Linearity> dependence({}, x, Linearity::Fact::linear, outputs);
  return std::ranges::none_of(outputs, [&](const ir::Value& y) { return dependence.of(y) == Linearity::worst(); });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
