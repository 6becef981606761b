// Turns large scatters of whole rows into sums over sorted segments. Each element of the result then reads its own
// terms in a fixed order, which takes neither atomics nor tables of integers. Scatters by the same indices share one
// sort.
#pragma once

#include <fusegrad/compiler/module.hpp>
#include <fusegrad/compiler/passes/scatters.hpp>
#include <fusegrad/compiler/tile/domain.hpp>
#include <fusegrad/ir/radix_sort.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace segments {

using ir::Value;

inline Value integer(std::int64_t value) { return ir::constant(value, {{}, ElementType::int32}); }
inline Value counting(Size count) { return ir::iota(count, ElementType::int32); }
inline Value as_column(const Value& x) { return ir::reshape(x, {x->count(), 1}); }
inline Value as_line(const Value& x) { return ir::reshape(x, {x->count()}); }

/// The operands come in fours, as `ir::op::SegmentSum` takes them.
inline Value segment_sum(std::vector<Value> operands) {
  TensorType type{{operands[2]->count(), operands[0]->shape()[1]}, operands[0]->element()};
  return ir::make(ir::op::SegmentSum{}, std::move(operands), std::move(type));
}

/// One work-item would take too long over a segment with most of the terms. So the sorted terms are also cut into a
/// fixed number of chunks, and those that lie within one segment are summed beforehand.
class Segments {
 public:
  /// The table has `size` rows, and never more than `most`.
  Segments(const Value& indices, Size size, std::int64_t most, std::int64_t chunks) {
    const Value wide = ir::cast(indices, ElementType::int64);
    const Value held =
        ir::map(ir::Arithmetic::minimum, {ir::map(ir::Arithmetic::maximum, {wide, ir::constant_like(wide, 0)}),
                                          ir::size_of(size - 1, ElementType::int64)});
    const Value keys = as_line(ir::cast(held, ElementType::int32));
    const Value sizes = ir::scatter(ir::Reduction::sum, keys, ir::constant_like(keys, 1), 0, size);
    const auto bits = static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(most - 1)));
    order_ = as_line(ir::radix_sort(ir::reshape(keys, {1, keys->count()}), bits));

    const Value count = ir::size_of(keys->count(), ElementType::int32);
    const Value length = (count / integer(chunks)) + integer(1);
    const auto key_at = [&](const Value& place) {  // unlike a gather, this is safe if there are no keys
      const Value end = ir::map(ir::Arithmetic::minimum, {place + integer(1), count});
      return as_line(segment_sum({as_column(keys), order_, place, end}));
    };
    const Value start = counting(chunks) * length;
    const Value last = start + length - integer(1);
    const Value if_whole = ir::select(ir::equal(key_at(start), key_at(last)), start + length, start);
    chunks_ = {start, ir::select(ir::less(last, count), if_whole, start)};

    const Value end = ir::cumsum(sizes, 0);
    const Value begin = end - sizes;
    middle_ = {(begin + length - integer(1)) / length, end / length};
    const Value has_chunks = ir::less(middle_.begin, middle_.end);
    head_ = {begin, ir::select(has_chunks, middle_.begin * length, end)};
    tail_ = {ir::select(has_chunks, middle_.end * length, end), end};
  }

  [[nodiscard]] Value sum(const Value& rows) const {
    const Value chunks = segment_sum({rows, order_, chunks_.begin, chunks_.end});
    return segment_sum({rows, order_, head_.begin, head_.end,                              //
                        chunks, counting(chunks->shape()[0]), middle_.begin, middle_.end,  //
                        rows, order_, tail_.begin, tail_.end});
  }

 private:
  struct Ranges {
    Value begin;
    Value end;
  };

  Value order_;
  Ranges chunks_;  ///< Empty for those that hold several keys.
  Ranges head_;    ///< Of each segment: the terms before its whole chunks, those chunks, and the terms after them.
  Ranges middle_;
  Ranges tail_;
};

/// The indices of a scatter that adds whole rows of reals, of a fixed width, to a table, or no value.
inline Value row_indices(const ir::Node& node) {
  const auto* scatter = node.as<ir::op::Scatter>();
  if (scatter == nullptr || scatter->assigns || scatter->kind != ir::Reduction::sum || !is_real(node.element()) ||
      element_count(std::span(node.shape()).first(scatter->axis)) != 1)
    return {};
  const Size size = node.shape()[scatter->axis];
  if (node.count() == 0 || node.operands[0]->count() == 0 || !(node.count() / size).is_fixed()) return {};
  Value indices = scatters::line_of_indices(node);
  while (indices && indices->is<ir::op::Reshape>()) indices = Value(indices->operands[0]);
  return indices;
}

}  // namespace segments

inline AnalyzedGraph sort_scatters(const AnalyzedGraph& graph, const Settings& settings, Limits& limits) {
  constexpr std::int64_t most_rows = 1 << 30;
  const SizeValues& sizes = settings.sizes;
  // In the time that atomics take for one term.
  constexpr double launches_cost = 1 << 23;
  constexpr double key_cost = 48;
  constexpr double table_cost = 0.5;

  using Sort = std::pair<const ir::Node*, Size>;  // the indices, and the rows of the table
  const auto sort_of = [](const ir::Node& x) {
    return Sort{segments::row_indices(x).get(), x.shape()[x.as<ir::op::Scatter>()->axis]};
  };
  const auto count_of = [&](const ir::Node& x) { return static_cast<double>(x.count().at(sizes)); };
  std::map<Sort, double> savings;
  for (const ir::Value& x : graph.order()) {
    if (segments::row_indices(*x) && sort_of(*x).second.at(sizes) <= most_rows)
      savings[sort_of(*x)] += count_of(*x->operands[1]) + (table_cost * count_of(*x));
  }
  std::erase_if(savings,
                [&](const auto& own) { return own.second < launches_cost + (key_cost * count_of(*own.first.first)); });
  if (savings.empty()) return graph;

  std::map<Sort, segments::Segments> sorts;
  return rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    ir::Value node = with_operands(old, std::move(operands));
    if (!segments::row_indices(*old) || !savings.contains(sort_of(*old))) return node;
    const ir::Value indices = segments::row_indices(*node);
    const Size size = sort_of(*old).second;
    const bool is_bounded =
        size.is_fixed() || (settings.sizes_are_bounds && std::ranges::equal(size.factors(), size.names()));
    const std::int64_t most = is_bounded ? size.at(sizes) : most_rows;
    if (!size.is_fixed()) limits.add({"a sorted scatter", size, most, 1, ErrorCode::unsupported});
    const std::int64_t chunks = ceil_pow2(2 * std::llround(std::sqrt(count_of(*indices) + 1)));
    const segments::Segments& own = sorts.try_emplace(sort_of(*old), indices, size, most, chunks).first->second;
    return ir::reshape(own.sum(ir::reshape(node->operands[1], {indices->count(), node->count() / size})),
                       node->shape());
  });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
