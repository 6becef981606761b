// Prepares the operands of matmuls, which are read many times. If a matmul rounds an operand, the producer stores it
// already rounded, so that it can be copied to local memory unchanged; in bf16 that also halves the activations. An
// operand that is contiguous along neither of its axes is copied to a new layout.
#pragma once

#include <bit>
#include <fusegrad/compiler/passes/relayouts.hpp>
#include <fusegrad/compiler/patterns/attention/fusion.hpp>
#include <fusegrad/compiler/patterns/convolution/windows.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <map>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Rounds to the nearest float with ten bits after the binary point.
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

class OperandPreparer {
 public:
  using Value = ir::Value;

  /// `claimed` nodes belong to fused MLPs, which prepare their own operands.
  OperandPreparer(const AnalyzedGraph& graph, const TargetInfo& target, const NodeSet& claimed, const NodeSet& scores,
                  SizeValues sizes)
      : target_(&target),
        claimed_(&claimed),
        scores_(&scores),
        sizes_(std::move(sizes)),
        pads_(find_implicit_pads(graph, target)) {
    if (std::ranges::all_of(graph.order(), [&](const Value& x) { return precision_of(*x) == Precision::fp32; })) return;
    for (const Value& value : std::views::reverse(graph.order())) survey(*value, graph.users(value.get()));
    for (const Value& value : graph.order()) choose_rounding(*value, graph);
  }

  Value operator()(const Value& old, std::vector<Value> operands) {
    if (old->is<ir::op::Matmul>() && !claimed_->contains(old.get())) prepare(*old, operands);
    const Value node = with_operands(old, std::move(operands));
    if (pads_.contains(old.get())) pads_.insert(node.get());
    const Precision* rounded = rounded_.get(old.get());
    return rounded == nullptr ? node : as_float(rounded_copy(node, *rounded));
  }

  /// Each node of the new graph that has a rounded or a plain copy, with that copy.
  [[nodiscard]] std::vector<std::pair<Value, Value>> copies() const {
    const auto pairs = std::views::values(copies_);
    return {pairs.begin(), pairs.end()};
  }

 private:
  /// What reads a node, through any views.
  struct Readers {
    Precision precision = Precision::fp32;  ///< The precision of the matmuls that round it.
    bool only_sums = true;                  ///< Whether only matmuls that round it, and sums, read it.
    bool reach_matmul = false;              ///< Whether a matmul depends on it at any distance.
    bool need_exact = false;
  };

  [[nodiscard]] Precision precision_of(const ir::Node& node) const {
    if (!node.is<ir::op::Matmul>() || claimed_->contains(&node)) return Precision::fp32;
    Domain domain = domain_of(node);
    if (scores_->contains(&node) || sums_scores(node, *scores_)) domain.schedule = Schedule::attention;
    return target_->precision(domain, node.element());
  }

  void survey(const ir::Node& node, std::span<const ir::Node* const> users) {
    Readers all;
    for (const ir::Node* user : users) {
      Readers one{.only_sums = false, .need_exact = true};
      if (user != nullptr && (is_view(*user) || pads_.contains(user))) {
        one = readers_.at(user);
      } else if (user != nullptr) {
        const auto* reduce = user->as<ir::op::Reduce>();
        one = {precision_of(*user),
               precision_of(*user) != Precision::fp32 || (reduce != nullptr && reduce->kind == ir::Reduction::sum),
               user->is<ir::op::Matmul>() || readers_.at(user).reach_matmul, claimed_->contains(user)};
      }
      all = {std::max(all.precision, one.precision), all.only_sums && one.only_sums,
             all.reach_matmul || one.reach_matmul, all.need_exact || one.need_exact};
    }
    readers_[&node] = all;
  }

  /// Chooses the nodes of which all readers get the rounded value: a matmul's operand that is otherwise only summed,
  /// and an activation, that is, the first stored value between a rounding matmul and the next one.
  void choose_rounding(const ir::Node& node, const AnalyzedGraph& graph) {
    const auto choose = [&](const ir::Node& chosen, Precision precision) {
      const bool free = !claimed_->contains(&chosen) && !scores_->contains(&chosen) && !is_given(chosen);
      if (free && !readers_.at(&chosen).need_exact && chosen.element() == ElementType::float32)
        rounded_[&chosen] = precision;
    };
    const Readers& own = readers_.at(&node);
    if (!is_view(node) && !pads_.contains(&node) && !node.operands.empty() && own.only_sums &&
        own.precision != Precision::fp32)
      choose(node, own.precision);
    if (precision_of(node) == Precision::fp32) return;

    const auto sole_user = [&](const ir::Node& x) {
      const std::span all = graph.users(&x);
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
    if (readers.reach_matmul && (precision_of(node) == Precision::bf16 || readers.precision != Precision::fp32))
      choose(*end, precision_of(node));
  }

  /// One operand of a matmul.
  struct Side {
    const ir::Node* source = nullptr;
    std::optional<Index> index{};  ///< The index into the source, if the operand shows no element of it twice.
    Axis own = Axis::m;
    std::int64_t reuse = 1;

    /// Whether it is read many times, and has runs in memory along neither of its axes.
    [[nodiscard]] bool is_strided(const Domain& domain) const {
      if (!index || reuse <= 1) return false;
      return has_pairs() || (!is_vectorizable(*index, {Axis::k, 1}, domain.k) &&
                             !is_vectorizable(*index, {own, 1}, domain.extent(own)));
    }
    /// Whether neighbours in memory lie along M, however far apart.
    [[nodiscard]] bool is_dense_along_m() const {
      return index && !has_pairs() && std::ranges::any_of(index->terms, [](const Term& term) {
               const AxisSet axes = axes_of(Index{.terms = {term}});
               return term.scale == 1 && axes.contains(Axis::m) && !axes.contains(Axis::k);
             });
    }
    /// Whether its runs in memory are only two elements long, as after a pixel shuffle.
    [[nodiscard]] bool has_pairs() const {
      return index && std::ranges::any_of(index->terms, [](const Term& term) {
               return term.scale == 1 && term.atom->kind == Atom::Kind::remainder && term.atom->size == 2;
             });
    }
  };

  [[nodiscard]] Side side_of(const ir::Node& matmul, std::size_t operand) const {
    const Domain domain = domain_of(matmul);
    const ir::Node& matrix = *matmul.operands[operand];
    Side side{.source = &behind_views(matrix),
              .own = operand == 0 ? Axis::m : Axis::n,
              .reuse = (operand == 0 ? domain.n : domain.m).at(sizes_)};
    if (!matrix.count().at_most(side.source->count())) return side;
    const NodeSet sources{side.source, &behind_views(*matmul.operands[1 - operand])};
    Translator translator(sources, domain);
    const ValueId dot = translator.define(matmul);
    const std::vector<Instruction>& values = translator.task().values;
    side.index = *values[values[dot].operands[operand]].index();
    return side;
  }

  void prepare(const ir::Node& matmul, std::vector<Value>& operands) {
    const Domain domain = domain_of(matmul);
    const Precision precision = precision_of(matmul);
    const std::array sides{side_of(matmul, 0), side_of(matmul, 1)};
    const OperandFormat format = target_->operand_format(precision);
    const std::int64_t vector = format.vector;
    const bool is_large = domain.positions(sizes_) >= format.least_work;
    const auto is_contiguous = [&](const Side& side, Axis axis, std::int64_t width) {
      return side.index && is_vectorizable(*side.index, {axis, width}, domain.extent(axis));
    };
    const auto wants_packing = [&](const Side& side) {
      // Loads of single elements are so slow that a copy pays sooner.
      const bool is_misaligned = !is_contiguous(side, Axis::k, 2) && !is_contiguous(side, side.own, 2);
      return precision != Precision::fp32 && side.index && side.reuse * (is_misaligned ? 8 : 1) >= format.least_reuse &&
             is_large && domain.k.is_fixed() && !scores_->contains(side.source) &&
             !is_contiguous(side, Axis::k, vector) && (format.needs_k_major || !is_contiguous(side, side.own, vector));
    };
    const bool pads = std::ranges::all_of(sides, wants_packing);
    const bool copies_leaves =
        is_large && !(format.can_truncate && is_given(*sides[0].source) && is_given(*sides[1].source));
    for (std::size_t i = 0; i < sides.size(); ++i) {
      const Side& side = sides.at(i);
      if (scores_->contains(side.source)) continue;
      const bool stands_alone = is_given(*side.source) || claimed_->contains(side.source);
      if (pads || (wants_packing(side) && domain.k.divisible_by(vector))) {
        operands[i] =
            packed(operands[i], i == 1, round_up(domain.k.factor(), pads ? format.k_alignment : 1), precision);
      } else if (side.is_strided(domain)) {
        operands[i] = as_float(contiguous(matmul, i, operands[i], side));
      } else if (precision != Precision::fp32 && (!stands_alone || copies_leaves)) {
        operands[i] = as_float(view_of_copy(operands[i], precision));
      }
    }
  }

  /// A copy of a strided operand, or a view of one.
  Value contiguous(const ir::Node& matmul, std::size_t number, const Value& operand, const Side& side) {
    const Precision precision = precision_of(matmul);
    if (Value shared = from_earlier_copy(matmul, number, *operand, precision)) return shared;
    const bool may_turn = number == 0 && !target_->operand_format(precision).needs_k_major;
    return copied(operand, swaps_last_axes(*operand) || (may_turn && side.is_dense_along_m()), precision);
  }

  static Value as_float(const Value& x) { return is_short_real(x->element()) ? ir::cast(x, ElementType::float32) : x; }

  /// Returns `x` rounded to the precision. In fp32 that is a plain copy.
  Value rounded_copy(const Value& x, Precision precision) {
    const bool in_bf16 = precision == Precision::bf16;
    if (in_bf16 && widens(*x) && x->operands[0]->element() == ElementType::bfloat16) return x->operands[0];
    if (is_rounded_to_tf32(*x)) return x;
    auto& [original, rounded] = copies_[{x.get(), precision}];
    if (!original) {
      original = x;
      if (is_relayout(*x)) relayouts_.try_emplace({&behind_views(*x), precision}, x.get());
      rounded = in_bf16                        ? ir::cast(x, ElementType::bfloat16)
                : precision == Precision::tf32 ? ir::map(tf32_rounding(), {x})
                                               : plain_copy(x);
    }
    return rounded;
  }

  /// Applies the views of `x` to a rounded copy of their source, unless that source is much larger than `x`.
  Value view_of_copy(const Value& x, Precision precision) {
    if (pads_.contains(x.get())) return pad_of_copy(*x, precision);
    if (!is_view(*x) || !x->operands[0]->count().at_most(x->count() * 8)) return rounded_copy(x, precision);
    const Value source = view_of_copy(x->operands[0], precision);
    return ir::make(x->operation, {source}, {x->shape(), source->element()});
  }

  Value pad_of_copy(const ir::Node& pad, Precision precision) {
    const ElementType element = precision == Precision::bf16 ? ElementType::bfloat16 : pad.element();
    std::vector<Value> pieces = pad.operands;
    for (Value& piece : pieces) {
      const auto* margin = piece->as<ir::op::Constant>();
      piece =
          margin != nullptr ? ir::constant(margin->value, {piece->shape(), element}) : view_of_copy(piece, precision);
    }
    return ir::make(pad.operation, std::move(pieces), {pad.shape(), element});
  }

  /// The operand as a view of a copy that another matmul has needed, if it is contiguous there. The gradient of a
  /// convolution thus reads the weights as its forward pass has laid them out.
  Value from_earlier_copy(const ir::Node& matmul, std::size_t number, const ir::Node& operand, Precision precision) {
    const OperandFormat format = target_->operand_format(precision);
    const auto found = relayouts_.find({&behind_views(operand), precision});
    if (found == relayouts_.end()) return {};
    const ir::Node& relayout = *found->second;
    std::vector<Value> trial = matmul.operands;
    trial[number] = with_source(operand, undo_relayout(relayout, ir::input("copy", relayout.type)));
    const Side side = side_of(*ir::make(matmul.operation, std::move(trial), matmul.type), number);
    const auto is_contiguous = [&](Axis axis) {
      return side.index && is_vectorizable(*side.index, {axis, format.vector}, domain_of(matmul).extent(axis));
    };
    if (!is_contiguous(Axis::k) && (format.needs_k_major || !is_contiguous(side.own))) return {};
    return with_source(operand, undo_relayout(relayout, copies_.at({&relayout, precision}).second));
  }

  /// If it `turns`, memory holds the transpose. Matmuls whose operands differ only in a transpose thus share the copy.
  Value copied(const Value& x, bool turns, Precision precision) {
    if (!turns) return rounded_copy(x, precision);
    return ir::transpose(rounded_copy(swaps_last_axes(*x) ? x->operands[0] : ir::transpose(x), precision));
  }

  /// A rounded copy that is contiguous along K, and padded with zeros to length `k`.
  Value packed(const Value& x, bool right, std::int64_t k, Precision precision) {
    const Value lines = right ? ir::transpose(x) : x;
    const Value padded = ir::pad(lines, x->rank() - 1, 0, k - lines->shape().back().factor());
    const Value rounded = rounded_copy(padded, precision);
    return as_float(right ? ir::transpose(rounded) : rounded);
  }

  const TargetInfo* target_;
  const NodeSet* claimed_;
  const NodeSet* scores_;
  SizeValues sizes_;
  NodeSet pads_;  ///< The implicit ones, of both graphs. They count as views.
  NodeMap<Readers> readers_;
  NodeMap<Precision> rounded_;
  std::map<std::pair<const ir::Node*, Precision>, std::pair<Value, Value>> copies_;
  std::map<std::pair<const ir::Node*, Precision>, const ir::Node*>
      relayouts_;  ///< The first of each source that is copied.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
