// Whether a graph keeps the rows of a tensor apart. Each element is followed through every primitive, so rows may move,
// merge with other axes and come back. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <fusegrad/autodiff/dependence.hpp>
#include <fusegrad/autodiff/row_map.hpp>
#include <fusegrad/autodiff/rules.hpp>
#include <fusegrad/ir/sizes.hpp>
#include <numeric>
#include <optional>
#include <span>
#include <variant>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {

inline RowMap::Place extents_at(const Dims& shape, const SizeValues& sizes) {
  RowMap::Place extents(shape.size());
  std::ranges::transform(shape, extents.begin(), [&](Size size) { return size.at(sizes); });
  return extents;
}

/// Visits a node's operation, and gives its map from those of its operands.
class RowTransfer {
 public:
  using Place = RowMap::Place;

  RowTransfer(const ir::Node& node, std::span<const RowMap> operands, const SizeValues& sizes)
      : node_(&node), operands_(operands), sizes_(&sizes), shape_(extents_at(node.shape(), sizes)) {}

  RowMap operator()(const OneOf<op::Input, op::State, op::Constant, op::Iota, op::SizeOf, op::Loop, op::ReverseLoop,
                                op::Kernel, op::Result, op::SegmentSum> auto&) const {
    detail::internal_error("this node has no operand to take its rows from");
  }
  RowMap operator()(const OneOf<op::Cast, op::Bitcast, op::Broadcast, op::Check, op::Custom, op::Track> auto&) const {
    return operands_[0];
  }
  RowMap operator()(const OneOf<op::Map, op::Select> auto&) const {
    return std::accumulate(operands_.begin(), operands_.end(), RowMap(), std::mem_fn(&RowMap::joined));
  }

  RowMap operator()(const op::Reshape&) const { return operands_[0].reshaped(shape_of(0), shape_); }
  RowMap operator()(const op::Transpose& transpose) const {
    const Place from = extents_of(0);
    Place extents(rank());
    for (std::size_t axis = 0; axis < rank(); ++axis) extents[axis] = from[transpose.order[axis]];
    return view(extents, [&](Place& place) {
      const Place own = place;
      for (std::size_t axis = 0; axis < rank(); ++axis) place[transpose.order[axis]] = own[axis];
    });
  }
  RowMap operator()(const op::Slice& slice) const {
    if (!varies_along(slice.axis)) return operands_[0];
    return view(with_whole(slice.axis, extents_of(0)),
                [&](Place& place) { place[slice.axis] += slice.start.at(*sizes_); });
  }
  RowMap operator()(const op::Flip& flip) const {
    return view(extents_of(0), [&](Place& place) { place[flip.axis] = shape_[flip.axis] - 1 - place[flip.axis]; });
  }
  RowMap operator()(const op::Window& window) const {
    const auto taps = static_cast<std::ptrdiff_t>(window.axis) + 1;
    Place extents = extents_of(0);
    extents.insert(extents.begin() + taps, 1);
    if (varies_along(window.axis)) extents = with_whole(window.axis, with_whole(window.axis + 1, extents));
    return view(extents, [&](Place& place) {
      place[window.axis] = (place[window.axis] * window.stride) + (place[window.axis + 1] * window.dilation);
      place.erase(place.begin() + taps);
    });
  }
  RowMap operator()(const op::Concat& concat) const {
    Place extents(rank(), 1);
    for (const RowMap& piece : operands_) extents = RowMap::cover(extents, piece.extents(rank()));
    const auto length_of = [&](std::size_t piece) { return node_->operands[piece]->shape()[concat.axis].at(*sizes_); };
    return {with_whole(concat.axis, extents), [&](Place& place) {
              std::size_t piece = 0;
              while (place[concat.axis] >= length_of(piece)) place[concat.axis] -= length_of(piece++);
              return operands_[piece].at(place);
            }};
  }

  RowMap operator()(const op::Reduce& reduce) const {
    RowMap map = operands_[0];
    for (const std::size_t axis : axes_of(reduce)) map = map.folded(rank(), axis);
    return map;
  }
  RowMap operator()(const op::Matmul&) const {
    return operands_[0].folded(rank(), rank() - 1).joined(operands_[1].folded(rank(), rank() - 2));
  }
  RowMap operator()(const op::Cumsum& sum) const { return operands_[0].accumulated(rank(), sum.axis); }
  RowMap operator()(const op::RadixRank&) const {
    return operands_[0].accumulated(rank(), rank() - 1).joined(operands_[1]);
  }

  // An index may name any position along the axis.
  RowMap operator()(const op::Gather& gather) const {
    return operands_[0].folded(rank(), gather.axis).joined(operands_[1]);
  }
  RowMap operator()(const op::Scatter& scatter) const {
    return operands_[0].joined(operands_[1]).folded(rank(), scatter.axis);
  }

 private:
  [[nodiscard]] std::size_t rank() const { return shape_.size(); }
  [[nodiscard]] Place shape_of(std::size_t i) const { return extents_at(node_->operands[i]->shape(), *sizes_); }
  [[nodiscard]] Place extents_of(std::size_t i) const { return operands_[i].extents(node_->operands[i]->rank()); }
  [[nodiscard]] bool varies_along(std::size_t axis) const { return extents_of(0)[axis] != 1; }
  [[nodiscard]] Place with_whole(std::size_t axis, Place extents) const {
    extents[axis] = shape_[axis];
    return extents;
  }

  /// `to_source` turns a place in the result into one in the operand.
  template <std::invocable<Place&> ToSource>
  [[nodiscard]] RowMap view(const Place& extents, const ToSource& to_source) const {
    return {extents, [&](Place& place) {
              to_source(place);
              return operands_[0].at(place);
            }};
  }

  const ir::Node* node_;
  std::span<const RowMap> operands_;
  const SizeValues* sizes_;
  Place shape_;
};

struct RowTracking {
  using Fact = RowMap;

  static RowMap worst() { return RowMap(RowMap::several); }
  static RowMap join(const RowMap& a, const RowMap& b) { return a.joined(b); }

  [[nodiscard]] RowMap transfer(const ir::Node& node, std::span<const RowMap> operands) const {
    return node.count() == 0 ? RowMap() : std::visit(RowTransfer(node, operands, sizes), node.operation);
  }

  static std::int64_t steps(const ir::Node& slice, const RowMap& sequence) {
    return sequence.extents(slice.rank() + 1)[0];
  }
  static RowMap slice(const ir::Node& slice, const RowMap& sequence, std::int64_t step) {
    RowMap::Place extents = sequence.extents(slice.rank() + 1);
    extents[0] = 1;
    return {extents, [&](RowMap::Place& place) {
              place[0] = step;
              return sequence.at(place);
            }};
  }
  static RowMap stack(const ir::Node& slice, std::span<const RowMap> steps) {
    RowMap::Place extents(slice.rank() + 1, 1);
    for (const RowMap& step : steps) extents = RowMap::cover(extents, step.extents(extents.size()));
    extents[0] = std::ssize(steps);
    return {extents, [&](const RowMap::Place& place) { return steps[static_cast<std::size_t>(place[0])].at(place); }};
  }

  SizeValues sizes;
};

/// Small values of the run-time sizes that the graph allows. They share no factor with each other or with a fixed size,
/// so that no reshape lines up with rows by chance.
inline std::optional<SizeValues> generic_sizes(std::span<const Value> order) {
  constexpr std::int64_t largest = 256;
  std::vector<std::int64_t> factors;
  ir::for_each_node(order,
                    [&](const ir::Node& x) { factors.push_back(std::max<std::int64_t>(x.count().factor(), 1)); });
  const std::vector<Requirement> requirements = ir::requirements_of(order);
  for (std::int64_t first = 3; first < largest; ++first) {
    SizeValues sizes;
    std::vector<std::int64_t> taken = factors;
    for (std::int64_t value = first; const Size name : ir::names_in(order)) {
      while (std::ranges::any_of(taken, [&](std::int64_t other) { return std::gcd(value, other) != 1; })) ++value;
      sizes.set(name, taken.emplace_back(value));
    }
    if (std::ranges::all_of(requirements, [&](const Requirement& rule) { return rule.holds(sizes); })) return sizes;
  }
  return std::nullopt;
}

/// Whether each of the `outputs`, if cut into so many `rows` of equal length, depends only on its own row of `x`.
inline bool keeps_rows_apart(std::span<const Value> outputs, const Value& x, Size rows) {
  if (rows.at_most(1) || x->count() == 0) return true;
  std::vector<Value> order = ir::topological_order(outputs);
  order.push_back(x);
  const std::optional<SizeValues> generic = generic_sizes(order);
  if (!generic) return false;
  const SizeValues& sizes = *generic;

  const RowMap numbered({rows.at(sizes), 1}, [](const RowMap::Place& place) { return place[0]; });
  const auto own_rows = [&](const Value& of) {
    return numbered.reshaped(extents_at({rows, of->count() / rows}, sizes), extents_at(of->shape(), sizes));
  };
  const Dependence<RowTracking> dependence({sizes}, x, own_rows(x), outputs);
  return std::ranges::all_of(outputs, [&](const Value& y) {
    return y->count() == 0 || (y->count().divisible_by(rows) && !dependence.of(y).joined(own_rows(y)).mixes_rows());
  });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
