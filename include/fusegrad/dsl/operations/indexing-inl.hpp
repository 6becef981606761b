#pragma once

#include <fusegrad/dsl/operations/indexing.hpp>
#include <fusegrad/dsl/operations/positions.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// Indices of whole slices, restated for the primitives, which take one for each element.
struct Selection {
  Selection(std::string_view operation, const Value& x, std::int64_t user_axis, const Value& indices)
      : axis(index_of(operation, x, user_axis)), shape(x->shape()) {
    const Value checked = ir::check(indices, shape[axis], fmt::format("{}: index", operation));
    shape[axis] = indices->count();
    line = laid_along(checked, axis, shape.size());
    positions = ir::broadcast(line, shape);
    const auto place = shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
    shape.insert(place, indices->shape().begin(), indices->shape().end());
  }

  std::size_t axis;
  Dims shape;  ///< Of what is selected.
  Value line;  ///< The positions before they are broadcast.
  Value positions;
};

inline Value added_at(const Value& x, std::size_t axis, const Value& positions, const Value& values) {
  const Value sums = ir::scatter(ir::Reduction::sum, positions, widened(values), axis, x->shape()[axis]);
  return converted(widened(x) + sums, x->element());
}

inline Value extreme_at(ir::Reduction kind, const Value& x, std::size_t axis, const Value& positions,
                        const Value& values) {
  const auto rule = [axis](const ir::Chain& c) {
    const Value& at = c.operands[1];
    const Value stays = equal(c.operands[0], c.result);
    const Value wins = equal(c.operands[2], ir::gather(c.result, at, axis));
    const Value ties =
        ir::cast(stays, ElementType::int32) +
        ir::scatter(ir::Reduction::sum, at, ir::cast(wins, ElementType::int32), axis, c.result->shape()[axis]);
    const Value share = c.seed / ir::cast(maximum(ties, 1), c.seed->element());
    return std::vector<Value>{where(stays, share, 0), {}, where(wins, ir::gather(share, at, axis), 0)};
  };
  const Value best =
      ir::map(ir::definition_of(kind), {x, ir::scatter(kind, positions, values, axis, x->shape()[axis])});
  return ir::custom({fmt::format("scatter_{}", ir::name_of(kind)), rule}, best, {x, positions, values});
}

/// The positions may be yet to broadcast, and then the winners are found once for whole slices.
inline Value assigned_at(const Value& x, std::size_t axis, const Value& positions, const Value& values) {
  const Value writers = last_writers(positions, axis, x->shape()[axis]);
  const Value wins = equal(ir::gather(writers, positions, axis), positions_in(positions->shape(), axis));
  const Matching matching{ir::broadcast(writers, x->shape()),
                          ir::broadcast(where(wins, ir::cast(positions, ElementType::int32), -1), values->shape())};
  return where(writers < 0, x, moved(values, matching, axis));
}

inline Value merged_at(Merge merge, const Value& x, std::size_t axis, const Value& positions, const Value& values) {
  if (merge == Merge::add) return added_at(x, axis, positions, values);
  if (merge == Merge::assign) return assigned_at(x, axis, positions, values);
  return extreme_at(merge == Merge::max ? ir::Reduction::max : ir::Reduction::min, x, axis, positions, values);
}

FUSEGRAD_FUNC Value gather(const Value& x, std::int64_t axis, const Value& indices) {
  const Selection selection("gather", x, axis, indices);
  return ir::reshape(ir::gather(x, selection.positions, selection.axis), selection.shape);
}

FUSEGRAD_FUNC Value gather_along(const Value& x, std::int64_t axis, const Value& indices) {
  const std::size_t index = index_of("gather_along", x, axis);
  return ir::gather(x, ir::check(indices, x->shape()[index], "gather_along: index"), index);
}

FUSEGRAD_FUNC Value scatter(std::string_view operation, Merge merge, const Value& x, std::int64_t axis,
                            const Value& indices, const Value& values) {
  const Selection selection(operation, x, axis, indices);
  require_shape(fmt::format("{}: the values", operation), values, selection.shape);
  return merged_at(merge, x, selection.axis, merge == Merge::assign ? selection.line : selection.positions,
                   ir::reshape(values, selection.positions->shape()));
}

FUSEGRAD_FUNC Value scatter_along(std::string_view operation, Merge merge, const Value& x, std::int64_t axis,
                                  const Value& indices, const Value& values) {
  const std::size_t index = index_of(operation, x, axis);
  Dims shape = x->shape();
  if (indices->rank() == x->rank()) shape[index] = indices->shape()[index];
  require_shape(fmt::format("{}: the indices", operation), indices, shape);
  require_shape(fmt::format("{}: the values", operation), values, shape);
  return merged_at(merge, x, index, ir::check(indices, x->shape()[index], fmt::format("{}: index", operation)), values);
}

FUSEGRAD_FUNC Value segment_softmax(const Value& x, std::int64_t axis, const Value& segments, Size count) {
  const ir::OriginScope origin("segment_softmax");
  const std::size_t index = index_of("segment_softmax", x, axis);
  require_shape("segment_softmax: the segments", segments, {x->shape()[index]});
  const Value line = laid_along(ir::check(segments, count, "segment_softmax: segment"), index, x->rank());
  const Value positions = ir::broadcast(line, x->shape());
  const auto over_segment = [&](ir::Reduction kind, const Value& terms) {
    return ir::gather(ir::scatter(kind, positions, terms, index, count), positions, index);
  };
  const Value scores = widened(x);
  const Value powers = exp(scores - ir::stop_gradient(over_segment(ir::Reduction::max, scores)));
  return converted(powers / over_segment(ir::Reduction::sum, powers), x->element());
}

FUSEGRAD_FUNC Value one_hot(const Value& labels, Size classes, ElementType element) {
  const Value checked = ir::cast(ir::check(labels, classes, "one_hot: label"), ElementType::int32);
  return ir::cast(equal(with_axis(checked, labels->rank()), ir::iota(classes, ElementType::int32)), element);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
