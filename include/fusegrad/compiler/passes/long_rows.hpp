// Takes the maximum and the total of a softmax in one pass over rows that are too long to stay on chip. Each chunk of a
// row sums its exponentials under its own maximum, and those sums are scaled once the row's shift is known.
#pragma once

#include <cmath>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/compiler/tile/target_info.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// A rewrite rule. It also chunks the other reductions of such rows, so that they can share the kernel.
class LongRowChunker {
 public:
  using Value = ir::Value;

  template <std::predicate<const ir::Node&> IsFree>
  LongRowChunker(const AnalyzedGraph& graph, const TargetInfo& target, const IsFree& is_free) {
    for (const Value& value : graph.order()) {
      if (!reduces_rows(*value) || !is_free(*value)) continue;
      rows_.insert(value.get());
      if (!is_total(*value)) continue;
      const ElementType storage = storage_of(*value->operands[0]->operands[0]->operands[0]);
      if (!target.keeps_rows(domain_of(*value), storage)) softmaxes_.insert(domain_of(*value));
    }
  }

  [[nodiscard]] bool has_work() const { return !softmaxes_.empty(); }

  Value operator()(const Value& old, std::vector<Value> operands) {
    if (!rows_.contains(old.get()) || !softmaxes_.contains(domain_of(*old)))
      return with_operands(old, std::move(operands));
    const ir::Reduction kind = old->as<ir::op::Reduce>()->kind;
    const Value& term = operands[0];
    Value result;
    for (const Chunks& chunks : chunks_of(is_total(*old) ? term->operands[0]->operands[0] : term)) {
      const Value partial = is_total(*old)               ? partial_total(chunks, term)
                            : kind == ir::Reduction::max ? chunks.peak
                                                         : ir::reduce(kind, chunks.terms, {2});
      const Value own = ir::reduce(kind, partial, {1});
      result = result ? ir::map(ir::definition_of(kind), {result, own}) : own;
    }
    return ir::reshape(result, old->shape());
  }

 private:
  struct Chunks {
    Value terms;  ///< [rows, chunks, length]
    Value peak;   ///< [rows, chunks, 1]
  };

  static bool reduces_rows(const ir::Node& node) {
    const auto* reduce = node.as<ir::op::Reduce>();
    return reduce != nullptr && is_real(node.element()) && reduce->first + 1 == node.rank() &&
           node.operands[0]->shape().back().is_fixed();
  }

  /// Whether the reduction sums `exp(x - shift)`, with one shift for a row.
  static bool is_total(const ir::Node& reduction) {
    const ir::Node& power = *reduction.operands[0];
    return reduction.as<ir::op::Reduce>()->kind == ir::Reduction::sum && power.is<ir::op::Map>() &&
           is_exponential(*power.as<ir::op::Map>()->function) &&
           ir::applies(*power.operands[0], ir::Arithmetic::subtract) &&
           is_same_along_row(*power.operands[0]->operands[1]);
  }

  /// The type in which memory is likely to hold the logits.
  static ElementType storage_of(const ir::Node& logits) {
    const ir::Node* x = &without_reshapes(logits);
    if (x->is<ir::op::Select>()) x = &without_reshapes(*x->operands[x->operands[1]->is<ir::op::Constant>() ? 2 : 1]);
    return widens(*x) ? x->operands[0]->element() : x->element();
  }

  /// One that leaves nothing over, if that is not much shorter than the usual.
  static std::int64_t chunk_length(std::int64_t k) {
    constexpr std::int64_t usual = 2048;
    for (std::int64_t length = 2 * usual; length > usual / 2; length -= 4) {
      if (k % length == 0 && (length > 3 * usual / 2 || length <= usual)) return length;
    }
    return usual;
  }

  /// New nodes for the last few cheap operations, which would be stored if two reductions shared them.
  static Value copy_of(const Value& x, int depth) {
    const auto* map = x->as<ir::op::Map>();
    if (depth == 0 || (map != nullptr ? !map->function->cheap : !x->is<ir::op::Select>())) return x;
    std::vector<Value> operands = x->operands;
    for (Value& operand : operands) operand = copy_of(operand, depth - 1);
    return ir::make(x->operation, std::move(operands), x->type);
  }

  /// The whole chunks, and then what is left of the rows.
  const std::vector<Chunks>& chunks_of(const Value& x) {
    const auto [known, is_new] = chunks_.try_emplace(x.get());
    if (!is_new) return known->second;
    const std::int64_t k = x->shape().back().factor();
    const std::int64_t length = chunk_length(k);
    const auto add = [&](std::int64_t start, std::int64_t count, std::int64_t each) {
      const auto terms = [&] {
        const Value rows = ir::reshape(copy_of(x, 4), {x->count() / k, k});
        return ir::reshape(ir::slice(rows, 1, start, count * each), {rows->shape()[0], count, each});
      };
      known->second.push_back({terms(), ir::reduce(ir::Reduction::max, terms(), {2})});
    };
    add(0, k / length, length);
    if (k % length != 0) add(k - (k % length), 1, k % length);
    return known->second;
  }

  /// An infinite maximum is no pivot, because it would make NaN of itself.
  static Value partial_total(const Chunks& chunks, const Value& power) {
    const auto exp = [&](const Value& x) { return ir::map(power->as<ir::op::Map>()->function, {x}); };
    const auto& [terms, peak] = chunks;
    const Value zero = ir::constant_like(peak, 0);
    const Value pivot = ir::select(ir::equal(peak - peak, zero), peak, zero);  // NOLINT(*-redundant-expression)
    Dims each_row = power->shape();
    each_row.back() = 1;
    const Value shift = ir::broadcast(power->operands[0]->operands[1]->operands[0], each_row);
    return ir::reduce(ir::Reduction::sum, exp(terms - pivot), {2}) *
           exp(peak - ir::reshape(shift, {peak->shape()[0], 1, 1}));
  }

  NodeSet rows_;
  std::set<Domain> softmaxes_;
  NodeMap<std::vector<Chunks>> chunks_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
