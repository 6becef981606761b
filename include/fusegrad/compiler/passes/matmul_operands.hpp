// Readies the factors of products, which are read many times. Where products round them, whoever computes one stores it
// rounded, so that it can be copied on chip as it is; in bf16 that halves the activations. A factor that lies awkwardly
// in memory is laid out anew.
#pragma once

#include <bit>
#include <fusegrad/compiler/patterns/attention/scores.hpp>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// To the nearest float with ten bits after the point.
inline const std::shared_ptr<const ir::Elementwise>& tf32_rounding() {
  static const auto function = std::make_shared<const ir::Elementwise>(
      ir::Elementwise{.name = "round_tf32",
                      .opencl_real = "{0} != {0} ? ({T})NAN : as_{T}((as_{U}({0}) + 0x1000u) & 0xFFFFE000u)",
                      .host_real = [](std::span<const double> x) -> double {
                        const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(x[0]));
                        return std::isnan(x[0]) ? x[0] : std::bit_cast<float>((bits + 0x1000U) & 0xFFFFE000U);
                      },
                      .cheap = true});
  return function;
}

inline bool is_rounded_to_tf32(const ir::Node& node) {
  return node.is<ir::op::Map>() && node.as<ir::op::Map>()->function == tf32_rounding();
}

class FactorPreparer {
 public:
  using Value = ir::Value;

  FactorPreparer(const ir::Graph& graph, const TargetInfo& machine, const Regions& regions, std::int64_t batch)
      : machine_(&machine), regions_(&regions), scores_(find_scores(graph, machine, regions)), batch_(batch) {
    const std::vector<Value> order = ir::topological_order(graph);
    const Users users = users_of(graph, order);
    for (const Value& value : std::views::reverse(order)) survey(*value, users.at(value.get()));
    for (const Value& value : order) choose_rounding(*value, users);
  }

  Value make(const Value& old, std::vector<Value> operands) {
    if (old->is<ir::op::Matmul>() && regions_->find(*old) == nullptr) prepare(*old, operands);
    const Value node = with_operands(old, std::move(operands));
    const auto rounded = rounded_.find(old.get());
    return rounded == rounded_.end() ? node : as_float(twin(node, rounded->second));
  }

  /// A region stores the twins of its rows itself.
  void enrol_twins(NodeMap<Member>& members) const {
    for (const auto& [original, rounded] : std::views::values(twins_)) {
      const auto member = members.find(original.get());
      if (member != members.end() && !sums_rows(member->second.part))
        members.emplace(rounded.get(), Member{.wave = member->second.wave});
    }
  }

 private:
  /// What reads a node, through any views.
  struct Readers {
    Precision products = Precision::fp32;  ///< Of those that round it.
    bool only_sums = true;                 ///< Products and sums, and nothing else.
    bool reach_product = false;            ///< At any distance.
    bool deliver = false;
  };

  [[nodiscard]] Precision precision_of(const ir::Node& node) const {
    if (!node.is<ir::op::Matmul>() || regions_->find(node) != nullptr) return Precision::fp32;
    Domain domain = domain_of(node);
    if (scores_.contains(&node) || sums_scores(node, scores_)) domain.schedule = Schedule::attention;
    return machine_->precision(domain, node.element());
  }

  void survey(const ir::Node& node, std::span<const ir::Node* const> users) {
    Readers all;
    for (const ir::Node* user : users) {
      Readers one{.only_sums = false, .deliver = true};
      if (user != nullptr && is_view(*user)) {
        one = readers_.at(user);
      } else if (user != nullptr) {
        const auto* reduce = user->as<ir::op::Reduce>();
        one = {precision_of(*user),
               precision_of(*user) != Precision::fp32 || (reduce != nullptr && reduce->kind == ir::Reduction::sum),
               user->is<ir::op::Matmul>() || readers_.at(user).reach_product, regions_->find(*user) != nullptr};
      }
      all = {std::max(all.products, one.products), all.only_sums && one.only_sums,
             all.reach_product || one.reach_product, all.deliver || one.deliver};
    }
    readers_[&node] = all;
  }

  /// All readers get the rounded value of a factor that is otherwise only summed, and of an activation: the result of a
  /// rounded product, where it would first be stored on its way to another.
  void choose_rounding(const ir::Node& node, const Users& users) {
    const auto choose = [&](const ir::Node& chosen, Precision precision) {
      const bool free = regions_->find(chosen) == nullptr && !scores_.contains(&chosen) && !is_given(chosen);
      if (free && !readers_.at(&chosen).deliver && chosen.element() == ElementType::float32)
        rounded_[&chosen] = precision;
    };
    const Readers& own = readers_.at(&node);
    if (!is_view(node) && !node.operands.empty() && own.only_sums && own.products != Precision::fp32)
      choose(node, own.products);
    if (precision_of(node) == Precision::fp32) return;

    const auto sole_user = [&](const ir::Node& x) {
      const std::vector<const ir::Node*>& all = users.at(&x);
      return all.size() == 1 && all[0] != nullptr && is_elementwise(*all[0]) ? all[0] : nullptr;
    };
    const ir::Node* end = &node;
    for (; sole_user(*end) != nullptr; end = sole_user(*end)) {
      const auto adds_little = [&](const Value& x) {
        return x.get() == end || x->is<ir::op::Broadcast, ir::op::Constant>();
      };
      if (!std::ranges::all_of(sole_user(*end)->operands, adds_little)) return;
    }
    const Readers& readers = readers_.at(end);
    if (readers.reach_product && (precision_of(node) == Precision::bf16 || readers.products != Precision::fp32))
      choose(*end, precision_of(node));
  }

  /// One side of a product.
  struct Side {
    const ir::Node* source = nullptr;
    std::optional<Index> index{};  ///< Into the source, if the factor shows no element of it twice.
    Axis own = Axis::m;
    std::int64_t reuse = 1;
  };

  [[nodiscard]] Side side_of(const ir::Node& product, std::size_t operand) const {
    const Domain domain = domain_of(product);
    const ir::Node& factor = *product.operands[operand];
    Side side{.source = &behind_views(factor),
              .own = operand == 0 ? Axis::m : Axis::n,
              .reuse = (operand == 0 ? domain.n : domain.m).at(batch_)};
    if (!factor.count().at_most(side.source->count())) return side;
    const NodeSet sources{side.source, &behind_views(*product.operands[1 - operand])};
    Translator translator(sources, domain);
    const ValueId dot = translator.define(product);
    const std::vector<Instruction>& values = translator.task().values;
    side.index = *values[values[dot].operands[operand]].index();
    return side;
  }

  void prepare(const ir::Node& product, std::vector<Value>& factors) {
    constexpr std::int64_t repacked_reuse = 1024;  // from which on a copy costs little beside the product
    constexpr std::int64_t runs_in_cache_line = 8;
    const Domain domain = domain_of(product);
    const Precision precision = precision_of(product);
    const std::array sides{side_of(product, 0), side_of(product, 1)};
    const OperandFormat format = machine_->operand_format(precision);
    const std::int64_t run = format.vector;
    const auto goes = [&](const Side& side, Axis axis, std::int64_t width) {
      return side.index && is_vectorizable(*side.index, {axis, width}, domain.extent(axis));
    };
    const auto wants_packing = [&](const Side& side) {
      return precision != Precision::fp32 && side.index && side.reuse >= repacked_reuse && is_large(domain) &&
             domain.k.is_fixed() && !scores_.contains(side.source) && !goes(side, Axis::k, run) &&
             (format.needs_k_major || !goes(side, side.own, run));
    };
    const bool pads = std::ranges::all_of(sides, wants_packing);
    // In tf32 a copy saves nothing but the rounding, and two given factors are cut off instead.
    const bool copies_leaves = is_large(domain) && (precision == Precision::bf16 || !is_given(*sides[0].source) ||
                                                    !is_given(*sides[1].source));
    for (std::size_t i = 0; i < sides.size(); ++i) {
      const Side& side = sides.at(i);
      if (scores_.contains(side.source)) continue;
      const bool awkward = side.index && side.reuse > 1 && !goes(side, Axis::k, 1) && !goes(side, side.own, 1);
      const bool stands_alone = is_given(*side.source) || regions_->find(*side.source) != nullptr;
      if (pads || (wants_packing(side) && domain.k.divisible_by(run))) {
        factors[i] =
            packed(factors[i], i == 1, round_up(domain.k.factor(), pads ? runs_in_cache_line * run : 1), precision);
      } else if (awkward) {
        factors[i] = as_float(copied(factors[i], precision));
      } else if (precision != Precision::fp32 && (!stands_alone || copies_leaves)) {
        factors[i] = as_float(viewed_twin(factors[i], precision));
      }
    }
  }

  /// Whether a launch costs little beside the product.
  [[nodiscard]] bool is_large(const Domain& domain) const {
    constexpr double least_work = 1 << 29;
    return static_cast<double>(domain.results().at(batch_)) * static_cast<double>(domain.k.at(batch_)) >= least_work;
  }

  static Value as_float(const Value& x) { return is_short_real(x->element()) ? ir::cast(x, ElementType::float32) : x; }

  /// `x` rounded. In fp32 it is a mere copy, which no later pass sees through.
  Value twin(const Value& x, Precision precision) {
    static const auto copy = std::make_shared<const ir::Elementwise>(
        ir::Elementwise{"copy", "{0}", "{0}", [](auto same) { return same[0]; }, [](auto same) { return same[0]; }});
    const bool in_bf16 = precision == Precision::bf16;
    if (in_bf16 && widens(*x) && x->operands[0]->element() == ElementType::bfloat16) return x->operands[0];
    if (is_rounded_to_tf32(*x)) return x;
    auto& [original, rounded] = twins_[{x.get(), precision}];
    if (!original) {
      original = x;
      rounded = in_bf16 ? ir::cast(x, ElementType::bfloat16)
                        : ir::map(precision == Precision::tf32 ? tf32_rounding() : copy, {x});
    }
    return rounded;
  }

  /// The same views, of the twin of what they show, unless that is much more than they need.
  Value viewed_twin(const Value& x, Precision precision) {
    if (!is_view(*x) || !x->operands[0]->count().at_most(x->count() * 8)) return twin(x, precision);
    const Value source = viewed_twin(x->operands[0], precision);
    return ir::make(x->operation, {source}, {x->shape(), source->element()});
  }

  /// Products that only differ in a transpose share the copy.
  Value copied(const Value& x, Precision precision) {
    return turns_matrices(*x) ? ir::transpose(twin(x->operands[0], precision)) : twin(x, precision);
  }

  /// A rounded copy whose lines run along the depth, with zeros up to this length.
  Value packed(const Value& x, bool right, std::int64_t depth, Precision precision) {
    const Value lines = right ? ir::transpose(x) : x;
    const Value padded = ir::pad(lines, x->rank() - 1, 0, depth - lines->shape().back().factor());
    const Value rounded = twin(padded, precision);
    return as_float(right ? ir::transpose(rounded) : rounded);
  }

  const TargetInfo* machine_;
  const Regions* regions_;
  NodeSet scores_;
  std::int64_t batch_;
  NodeMap<Readers> readers_;
  NodeMap<Precision> rounded_;
  std::map<std::pair<const ir::Node*, Precision>, std::pair<Value, Value>> twins_;
};

/// Leaves in `regions` the members of the new graph.
inline ir::Graph prepare_factors(const ir::Graph& graph, const TargetInfo& machine, Regions& regions,
                                 std::int64_t batch) {
  FactorPreparer preparer(graph, machine, regions, batch);
  NodeMap<Member> members;
  ir::Graph result = rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    ir::Value node = preparer.make(old, std::move(operands));
    if (const Member* member = regions.find(*old)) members[node.get()] = *member;
    return node;
  });
  preparer.enrol_twins(members);
  regions.members = std::move(members);
  return result;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
