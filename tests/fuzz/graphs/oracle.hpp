// What a device may give. No fixed tolerance suits a random graph: sums cancel, and a rounding can tip a comparison. So
// the host takes the step several times, each with other rounding errors of the size that a device may make, and the
// spread of each result is its tolerance.
#pragma once

#include <fusegrad/check/primitives.hpp>
#include <fusegrad/compiler/patterns/convolution/activations.hpp>
#include <fusegrad/plan/target.hpp>

#include "draw.hpp"

namespace random_graphs {

/// The images that `bf16` may store rounded, at the largest sizes that are tuned for.
inline fg::compiler::NodeSet narrow_images(const Sample& sample, fg::Precision precision) {
  if (precision != fg::Precision::bf16) return {};
  fg::SizeValues sizes = sample.sizes;
  for (const auto& [name, value] : sample.sizes.entries()) sizes.set(name, name == Size::batch() ? 30000 : 700);
  const fg::compiler::AnalyzedGraph graph(sample.graph);
  // A node that only passes its operand on must stay equal to it, or a pool would never find its maximum again.
  fg::compiler::NodeSet computed;
  for (const Value& value : graph.order()) {
    if (value->is<ir::op::Map, ir::op::Select, ir::op::Reduce, ir::op::Matmul>()) computed.insert(value.get());
  }
  return fg::compiler::activations::find(graph, computed, sizes);
}

/// Amends each real that the interpreter computes. Its errors are `gain` times a device's; with none it only rounds.
class Jitter {
 public:
  /// `gaps` has a place for each test of equality, in their order. A run without errors fills it, and rough runs read
  /// it.
  Jitter(fg::Precision precision, std::uint64_t seed, double gain, std::vector<Reals>* gaps = nullptr,
         fg::compiler::NodeSet narrow = {})
      : precision_(precision), dice_(seed), gain_(gain), gaps_(gaps), narrow_(std::move(narrow)) {}

  void operator()(const fg::check::Visit& visit, fg::check::Elements& elements) {
    auto* const values = std::get_if<Reals>(&elements);
    if (gaps_ != nullptr && gain_ != 1) spoil_close_calls(visit, values);
    if (values != nullptr && narrow_.contains(visit.node)) {
      for (double& value : *values) value *= 1 + (gain_ * 0x1p-9 * dice_.real());
    }
    if (values == nullptr || !rounds(*visit.node)) return;
    const bool is_float = visit.node->element() == ElementType::float32;
    const Reals bounds = gain_ == 0 ? Reals() : bounds_of(visit, *values, ulp_of(visit.node->element()));
    for (std::size_t i = 0; i < values->size(); ++i) {
      double& value = (*values)[i];
      if (!bounds.empty() && std::isfinite(bounds[i])) value += gain_ * bounds[i] * dice_.real();
      if (is_float) value = static_cast<float>(value);
    }
  }

 private:
  static bool rounds(const ir::Node& node) {
    namespace op = ir::op;
    return node.is<op::Map, op::Reduce, op::Matmul, op::Cumsum, op::Scatter, op::Iota, op::SizeOf>() ||
           (node.is<op::Result>() && node.operands[0]->is<op::Kernel>());
  }

  static const Reals& operand(const fg::check::Visit& visit, std::size_t k) {
    return std::get<Reals>(*visit.operands[k]);
  }

  /// Two numbers that only rounding keeps apart may be equal on a device, which chance would seldom show here. What is
  /// selected by their comparison can be anything, and NaN stands for that.
  void spoil_close_calls(const fg::check::Visit& visit, Reals* values) {
    const ir::Node& node = *visit.node;
    if (ir::applies(node, ir::Arithmetic::equal) && is_real(node.operands[0]->element())) {
      Reals gaps = operand(visit, 0);
      std::ranges::transform(gaps, operand(visit, 1), gaps.begin(), std::minus());
      if (gain_ == 0) {
        gaps_->push_back(std::move(gaps));
        return;
      }
      const Reals& exact = comparisons_ < gaps_->size() ? (*gaps_)[comparisons_++] : gaps;
      const double reach = 16 * ulp_of(node.operands[0]->element());
      std::vector<std::size_t>& places = close_calls_[&node] = {};
      for (std::size_t i = 0; i < std::min(gaps.size(), exact.size()); ++i) {
        const bool is_close = gaps[i] != 0 && std::abs(gaps[i]) < reach * std::abs(operand(visit, 0)[i]);
        if (is_close || gaps[i] * exact[i] < 0) places.push_back(i);
      }
    } else if (values != nullptr && node.is<ir::op::Select, ir::op::Cast>()) {
      for (const std::size_t i : close_calls_[node.operands[0].get()]) (*values)[i] = std::nan("");
    }
  }

  static double ulp_of(ElementType element) { return element == ElementType::float32 ? 0x1p-23 : 0x1p-52; }

  /// The node's value, had each real operand been its magnitude to this `power`.
  static Reals of_magnitudes(const fg::check::Visit& visit, int power) {
    std::vector<fg::check::Elements> copies;
    std::vector<const fg::check::Elements*> operands;
    copies.reserve(visit.operands.size());
    operands.reserve(visit.operands.size());
    for (const fg::check::Elements* original : visit.operands) {
      operands.push_back(&copies.emplace_back(*original));
      if (auto* const reals = std::get_if<Reals>(&copies.back())) {
        for (double& x : *reals) x = power == 1 ? std::abs(x) : x * x;
      }
    }
    return std::get<Reals>(fg::check::host::evaluate(*visit.node, operands, *visit.sizes));
  }

  /// A function that passes an operand on, or whose result has few digits, is exact. That keeps ties what they are.
  static Reals bounds_of_map(const fg::check::Visit& visit, Reals values, double ulp) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double size = std::abs(values[i]);
      bool is_exact = size * 256 == std::floor(size * 256) && size < 256;
      for (std::size_t k = 0; k < visit.operands.size(); ++k) is_exact |= size == std::abs(operand(visit, k)[i]);
      values[i] = is_exact ? 0 : 3 * ulp * size;
    }
    return values;
  }

  /// Empty for a node that is exact.
  [[nodiscard]] Reals bounds_of(const fg::check::Visit& visit, const Reals& values, double ulp) const {
    const ir::Node& node = *visit.node;
    if (node.is<ir::op::Map, ir::op::Result>()) return bounds_of_map(visit, values, ulp);
    const auto* reduce = node.as<ir::op::Reduce>();
    if (values.empty() || node.operands.empty() || (reduce != nullptr && ir::needs_an_element(reduce->kind))) return {};
    const Dims& first = node.operands[0]->shape();
    const auto* cumsum = node.as<ir::op::Cumsum>();
    const Size terms = node.is<ir::op::Matmul>() ? first.back()
                       : cumsum != nullptr       ? first[cumsum->axis]
                       : reduce != nullptr       ? element_count(first) / node.count()
                                                 : 16;
    if (terms == 1 && reduce != nullptr) return {};
    const double growth = 1 + (std::sqrt(static_cast<double>(terms.at(*visit.sizes))) / 2);
    Reals bounds = of_magnitudes(visit, 1);
    const auto* scatter = node.as<ir::op::Scatter>();
    const double lost = scatter != nullptr && scatter->grain == ir::Grain::coarse ? std::ranges::max(bounds) / 1e11 : 0;
    for (double& bound : bounds) bound = (bound * ulp * growth) + lost;
    if (node.is<ir::op::Matmul>() && node.element() == ElementType::float32 && precision_ != fg::Precision::fp32) {
      // Factors are rounded at random, or all cut off in one direction.
      const double step = precision_ == fg::Precision::tf32 ? 0x1p-10 : 0x1p-8;
      const Reals squares = of_magnitudes(visit, 2);
      for (std::size_t i = 0; i < bounds.size(); ++i) bounds[i] += step * (std::sqrt(squares[i]) + std::abs(values[i]));
    }
    return bounds;
  }

  fg::Precision precision_;
  Dice dice_;
  double gain_;
  std::vector<Reals>* gaps_;
  fg::compiler::NodeSet narrow_;
  std::size_t comparisons_ = 0;
  std::map<const ir::Node*, std::vector<std::size_t>> close_calls_;
};

struct Miss {
  std::size_t result = 0;
  std::string words{};
};

class Oracle {
 public:
  /// The sample must outlive it, and its state must be as it was whenever a member is called.
  Oracle(const Sample& sample, fg::Precision precision)
      : sample_(&sample), precision_(precision), narrow_(narrow_images(sample, precision)), centres_(step(0, 0)) {
    for (const Reals& centre : centres_) spreads_.emplace_back(centre.size());
    widen(3, 1);
  }

  /// A few runs may all miss a comparison that can tip, so many more, and rougher, come before a device is blamed.
  std::optional<Miss> judge(const std::vector<Reals>& results) {
    if (first_miss(results)) widen(40, margin / 2);
    return first_miss(results);
  }

  /// How many elements there are, and how many of them must be right to 1 part in 1000 of their tensor's largest.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> sharpness() const {
    std::pair<std::int64_t, std::int64_t> counts;
    for (std::size_t k = 0; k < centres_.size(); ++k) {
      double largest = 0;
      for (const double centre : centres_[k]) largest = std::max(largest, std::abs(centre));
      counts.first += std::ssize(spreads_[k]);
      counts.second += std::ranges::count_if(spreads_[k], [&](double x) { return margin * x <= largest / 1000; });
    }
    return counts;
  }

 private:
  static constexpr double margin = 8;

  static double distance(double a, double b) {
    if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
    return std::isfinite(a - b) ? std::abs(a - b) : std::numeric_limits<double>::infinity();
  }

  [[nodiscard]] std::vector<Reals> step(std::uint64_t seed, double gain) {
    Jitter jitter(precision_, seed, gain, &gaps_, narrow_);
    const auto [outputs, states] = fg::check::interpret(sample_->graph, sample_->inputs, std::ref(jitter));
    std::vector<Reals> results;
    for (const auto* tensors : {&outputs, &states}) {
      for (const fg::check::HostTensor& tensor : *tensors) results.push_back(fg::check::to_reals(tensor.elements));
    }
    return results;
  }

  void widen(std::uint64_t runs, double gain) {
    while (runs_ < runs) {
      const std::vector<Reals> results = step(++runs_, gain);
      for (std::size_t k = 0; k < results.size(); ++k) {
        for (std::size_t i = 0; i < results[k].size(); ++i) {
          spreads_[k][i] = std::max(spreads_[k][i], distance(results[k][i], centres_[k][i]) / gain);
        }
      }
    }
  }

  [[nodiscard]] std::optional<Miss> first_miss(const std::vector<Reals>& results) const {
    constexpr double subnormal = 1e-30;  // what is left of one, which a device may flush to 0
    for (std::size_t k = 0; k < centres_.size(); ++k) {
      if (results.at(k).size() != centres_[k].size()) return Miss{k, "has the wrong size"};
      for (std::size_t i = 0; i < centres_[k].size(); ++i) {
        if (distance(results[k][i], centres_[k][i]) <= (margin * spreads_[k][i]) + subnormal) continue;
        return Miss{k, fmt::format("has {:.9} at {}, and the host {:.9} within {:.2}", results[k][i], i, centres_[k][i],
                                   margin * spreads_[k][i])};
      }
    }
    return std::nullopt;
  }

  const Sample* sample_;
  fg::Precision precision_;
  fg::compiler::NodeSet narrow_;
  std::vector<Reals> gaps_;
  std::vector<Reals> centres_;
  std::vector<Reals> spreads_;
  std::uint64_t runs_ = 0;
};

}  // namespace random_graphs
