#pragma once

#include <fusegrad/autodiff/forward.hpp>
#include <fusegrad/autodiff/linearity.hpp>
#include <fusegrad/autodiff/rows.hpp>
#include <fusegrad/autodiff/tangents.hpp>
#include <fusegrad/autodiff/user_rules.hpp>
#include <fusegrad/autodiff/vectorize.hpp>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff {
namespace rules {

/// A user's reverse rule at one node, as a function of its seed.
///
/// If its form is linear, it is used as any other. If not, it is either linear all the same, as conjugate gradients
/// are, or it bends its seed on purpose, as clipping does. The first kind may break down at a special seed, such as
/// zero or an eigenvector, so it is given generic ones. Only values tell the two kinds apart.
class UserRule {
 public:
  UserRule(const ReverseRule& rule, Value result, std::span<const Value> operands)
      : rule_(&rule), result_(std::move(result)), operands_(operands) {}

  /// They are what the rule gives, but are differentiated at a generic seed.
  [[nodiscard]] std::vector<Value> gradients(const Value& given) const {
    const Value seed = ir::reshape(given, given->shape());  // a node that no operand is computed from
    std::vector<Value> found = at(seed);
    if (is_linear(present(found), seed)) return found;

    const Value scales = scales_with_seed();
    const Value size = ir::stop_gradient(total_size(seed) / ir::size_of(seed->count(), ElementType::float32));
    const Value scale = ir::select(ir::less(single(0), size), size, single(1));
    const Value offset = generic_seed(ir::select(scales, scale, single(0)));
    const std::vector<Value> shifted = at(seed + offset);
    const std::vector<Value> excess = at(offset);
    const auto pass_on = [](const ir::Chain& chain) { return std::vector{chain.seed}; };
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (!found[i]) continue;
      const Value same = shifted[i] - ir::select(scales, excess[i], ir::constant_like(excess[i], 0));
      found[i] = ir::custom({"generic_seed", pass_on}, found[i], {same});
    }
    return found;
  }

  [[nodiscard]] Value tangent(std::span<const Value> tangents) const {
    const Value zero = ir::constant_like(result_, 0);
    const std::vector<Seed> pairs = with_tangents(at(zero), tangents);
    if (is_linear(nodes_of(pairs), zero)) return pull_back(pairs, std::span(&zero, 1)).front();
    return result_->count() == 0 ? Value() : probe(tangents);
  }

 private:
  /// Probing takes memory in the square of this.
  static constexpr std::int64_t most_lanes = 1 << 14;

  [[nodiscard]] std::vector<Value> at(const Value& seed) const { return call_rule(*rule_, {seed, result_, operands_}); }

  /// Element i of the Jacobian times a tangent is the product of that tangent with what the rule gives for unit vector
  /// i. So the rule is only evaluated, for all i at once, and never differentiated. One that bends is probed near zero.
  [[nodiscard]] Value probe(std::span<const Value> tangents) const {
    const ElementType element = result_->element();
    const double tiny = element == ElementType::float16 ? 0x1p-14 : 0x1p-30;
    const Value length = ir::select(scales_with_seed(), single(1), single(tiny));
    const Value base = generic_seed(length / single(32));  // small, so that taking it away again costs no digits
    const std::vector<Seed> pairs = with_tangents(at(base), tangents);
    const Size rows = independent_rows(nodes_of(pairs), base);
    const Size lanes = result_->count() / rows;
    if (lanes.factor() > most_lanes) {
      throw Error(ErrorCode::unsupported,
                  fmt::format("its rule is not linear in form, and would be run once for each of {} elements: give "
                              "with_derivative a forward rule too",
                              to_string(lanes)));
    }

    Vectorizer vectorize(lanes);
    vectorize.replace(base, base + (ir::cast(length, element) * unit_vectors(result_, rows, lanes)));
    Value total;
    for (const auto& [gradient, tangent] : pairs) {
      const Value derivatives = (vectorize(gradient) - gradient) / ir::cast(length, gradient->element());
      const Value terms = ir::reshape(derivatives * tangent, {lanes, rows, gradient->count() / rows});
      total = plus(total, ir::cast(ir::reduce(ir::Reduction::sum, terms, {2}), element));
    }
    return ir::reshape(ir::transpose(total, {1, 0, 2}), result_->shape());
  }

  /// The most rows that the rule treats one by one. They can be probed together.
  static Size independent_rows(std::span<const Value> gradients, const Value& seed) {
    for (std::span shape(seed->shape()); !shape.empty(); shape = shape.first(shape.size() - 1)) {
      if (keeps_rows_apart(gradients, seed, element_count(shape))) return element_count(shape);
    }
    return 1;
  }

  /// Whether a far larger seed of the other sign gives gradients in proportion, as far as an iteration would.
  [[nodiscard]] Value scales_with_seed() const {
    const Value factor = single(-0x1p20);
    const std::vector<Value> unscaled = present(at(generic_seed(single(1))));
    const std::vector<Value> large = present(at(generic_seed(factor)));
    Value size = single(0);
    Value error = single(0);
    for (std::size_t i = 0; i < unscaled.size(); ++i) {
      const Value expected = ir::cast(unscaled[i], ElementType::float32);
      size = size + total_size(expected);
      error = error + total_size((ir::cast(large[i], ElementType::float32) / factor) - expected);
    }
    return ir::equal(ir::less(size * single(0.125), error), flag(false));  // a NaN is no sign of bending
  }

  /// From `scale` to twice that, with no pattern that an operator could share.
  [[nodiscard]] Value generic_seed(const Value& scale) const {
    const auto word = [](double value) { return ir::constant(value, {{}, ElementType::uint32}); };
    const Value index = ir::iota(result_->count(), ElementType::uint32) + word(1);
    const Value ten_bits = index * index * word(0x9E3779B1) / word(0x1p22);
    const Value values = (single(1) + (ir::cast(ten_bits, ElementType::float32) * single(0x1p-10))) * scale;
    return ir::cast(ir::reshape(values, result_->shape()), result_->element());
  }

  static Value single(double value) { return ir::constant(value, {{}, ElementType::float32}); }

  /// The sum of the magnitudes, as a float.
  static Value total_size(const Value& x) {
    const Value line = ir::cast(ir::reshape(x, {x->count()}), ElementType::float32);
    return ir::reshape(ir::reduce(ir::Reduction::sum, ir::map(ir::Arithmetic::maximum, {line, -line}), {0}), {});
  }

  static std::vector<Value> present(std::vector<Value> gradients) {
    std::erase(gradients, Value());
    return gradients;
  }

  static std::vector<Value> nodes_of(std::span<const Seed> seeds) {
    std::vector<Value> nodes(seeds.size());
    std::ranges::transform(seeds, nodes.begin(), &Seed::node);
    return nodes;
  }

  const ReverseRule* rule_;
  Value result_;
  std::span<const Value> operands_;
};

}  // namespace rules

FUSEGRAD_FUNC ir::op::Custom from_user_rules(std::string name, ReverseRule reverse, ForwardRule forward) {
  using Values = std::span<const ir::Value>;
  const auto gradients = [reverse](const ir::Chain& chain) {
    return rules::UserRule(reverse, chain.result, chain.operands).gradients(chain.seed);
  };
  const auto tangent = [reverse = std::move(reverse), forward = std::move(forward)](const ir::Value& result,
                                                                                    Values operands, Values tangents) {
    if (!forward) return rules::UserRule(reverse, result, operands).tangent(tangents);
    std::vector<ir::Value> all(tangents.size());
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = tangents[i] ? tangents[i] : ir::constant_like(operands[i], 0);
    return forward(result, operands, all);
  };
  return {std::move(name), gradients, tangent};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff
