// Derivatives that exist only at times. A pass leaves out what no seed reaches, and so never multiplies a missing term
// by an infinite derivative. What a seed reaches in a loop depends on the step and on the count, so there a derivative
// comes in a gate, with a scalar flag that says whether it is live. Only library bodies include this file.
#pragma once

#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {

using ir::Value;

/// What a term holds while it is not live.
enum class Dead : std::uint8_t { zero, anything };

/// `term` while `live` holds, and otherwise zero. No flag stands for one that always holds.
inline Value gate(const Value& term, const Value& live, Dead dead);

/// A later pass carries the flag on, into all that the term was computed from.
struct GateRule {
  std::vector<Value> operator()(const ir::Chain& chain) const {
    return {gate(chain.seed, chain.operands[1], Dead::anything), {}};
  }
};

/// A derivative taken out of its gate, if it has one. Rules work on the bare term, so a chain of them selects only
/// once, at its end.
struct Gated {
  explicit Gated(const Value& derivative) : term(derivative) {
    const auto* custom = derivative ? derivative->as<ir::op::Custom>() : nullptr;
    if (custom == nullptr || custom->rule.target<GateRule>() == nullptr) return;
    term = derivative->operands[1];
    live = derivative->operands[2];
    dead = derivative->operands[0] == term ? Dead::zero : Dead::anything;
  }

  /// What the rule of `node` has made of the term, in the same gate.
  [[nodiscard]] Value after(const ir::Node& node, const Value& made) const {
    return gate(made, live, keeps_zeros(node) ? dead : Dead::anything);
  }

  Value term;
  Value live;
  Dead dead = Dead::zero;

 private:
  static bool keeps_zeros(const ir::Node& node) {
    using enum ir::Arithmetic;
    if (node.is<ir::op::Map>())
      return ir::applies(node, add) || ir::applies(node, subtract) || ir::applies(node, negate);
    if (const auto* reduce = node.as<ir::op::Reduce>()) return reduce->kind == ir::Reduction::sum;
    return !node.is<ir::op::Matmul, ir::op::Custom>();
  }
};

inline Value gate(const Value& term, const Value& live, Dead dead) {
  if (!term || !live) return term;
  if (const Gated inner(term); inner.live) {
    return gate(inner.term, ir::map(ir::Arithmetic::minimum, {live, inner.live}),
                dead == Dead::zero ? inner.dead : dead);
  }
  const auto forward = [](const Value& /*result*/, std::span<const Value> operands, std::span<const Value> tangents) {
    return gate(tangents[0], operands[1], Dead::anything);
  };
  const Value value = dead == Dead::zero ? term : ir::select(live, term, ir::constant_like(term, 0));
  return ir::custom({"gate", GateRule(), forward}, value, {term, live});
}

inline Value live_of(const Value& derivative) { return Gated(derivative).live; }

inline Value either(const Value& live, const Value& other) {
  return live && other ? ir::map(ir::Arithmetic::maximum, {live, other}) : Value();
}

inline Value flag(bool holds) { return ir::constant(holds ? 1.0 : 0.0, {{}, ElementType::boolean}); }

/// Whether the derivative, which may be missing, is live, as a node in every case.
inline Value flag_of(const Value& derivative) {
  const Value live = live_of(derivative);
  return live ? live : flag(static_cast<bool>(derivative));
}

/// The sum of two derivatives, either of which may be missing.
inline Value plus(const Value& a, const Value& b) {
  if (!a || !b) return a ? a : b;
  const Gated x(a);
  const Gated y(b);
  if (x.live != y.live) return gate(a + b, either(x.live, y.live), Dead::zero);
  return gate(x.term + y.term, x.live, x.dead == Dead::zero ? y.dead : x.dead);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
