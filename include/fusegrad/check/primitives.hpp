// What each primitive computes, written for plainness. Only the interpreter's body includes this file.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <fusegrad/check/host_tensor.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <numeric>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::check::host {

/// Neumaier's compensated sum.
class RealSum {
 public:
  void add(double term) {
    const double next = total_ + term;
    lost_ += std::abs(total_) >= std::abs(term) ? (total_ - next) + term : (term - next) + total_;
    total_ = next;
  }
  [[nodiscard]] double value() const { return std::isfinite(total_) ? total_ + lost_ : total_; }

 private:
  double total_ = 0;
  double lost_ = 0;
};

inline double multiply_add(double a, double b, double c) { return (a * b) + c; }
inline std::int64_t multiply_add(std::int64_t a, std::int64_t b, std::int64_t c) {
  return static_cast<std::int64_t>((static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b)) +
                                   static_cast<std::uint64_t>(c));
}

inline double call(const ir::Elementwise& function, std::span<const double> x) { return function.host_real(x); }
inline std::int64_t call(const ir::Elementwise& function, std::span<const std::int64_t> x) {
  return function.host_integer(x);
}

/// Visits a node's operation. `T` is what the operands hold: `double` or `int64_t`. The caller converts the result to
/// the node's element type.
template <Element T>
class Evaluator {
 public:
  using Vector = std::vector<T>;

  Evaluator(const ir::Node& node, std::span<const Elements* const> operands, const SizeValues& sizes)
      : node_(&node), operands_(operands), sizes_(&sizes) {}

  Vector operator()(const ir::op::Input&) const { detail::internal_error("an input is bound, not computed"); }
  Vector operator()(const ir::op::Loop&) const { detail::internal_error("a loop has no elements"); }
  Vector operator()(const ir::op::ReverseLoop&) const { detail::internal_error("a loop has no elements"); }
  Vector operator()(const ir::op::Kernel&) const { detail::internal_error("a kernel has no elements"); }
  Vector operator()(const ir::op::Result&) const { detail::internal_error("a result is taken from its loop"); }
  Vector operator()(const ir::op::State& state) const {
    return std::get<Vector>(decode(detail::read(*state.cell), node_->element()));
  }
  Vector operator()(const ir::op::Constant& constant) const { return Vector(count(), std::get<T>(constant.value)); }
  Vector operator()(const ir::op::SizeOf& size) const { return {static_cast<T>(size.size.at(*sizes_))}; }
  Vector operator()(const ir::op::Iota&) const {
    Vector result(count());
    std::iota(result.begin(), result.end(), T{0});
    return result;
  }

  Vector operator()(const ir::op::Map& map) const {
    std::vector<const T*> columns(operands_.size());
    for (std::size_t k = 0; k < columns.size(); ++k) columns[k] = operand(k).data();
    Vector arguments(columns.size());
    const std::span<const T> view = arguments;
    Vector result(count());
    for (std::size_t i = 0; i < result.size(); ++i) {
      for (std::size_t k = 0; k < view.size(); ++k) arguments[k] = columns[k][i];
      result[i] = call(*map.function, view);
    }
    return result;
  }
  Vector operator()(const ir::op::Select&) const {
    const auto& condition = std::get<Integers>(*operands_[0]);
    const Vector& yes = operand(1);
    Vector result = operand(2);
    for (std::size_t i = 0; i < result.size(); ++i) {
      if (condition[i] != 0) result[i] = yes[i];
    }
    return result;
  }
  Vector operator()(const ir::op::Cast&) const { return operand(0); }
  Vector operator()(const ir::op::Bitcast&) const {
    return std::get<Vector>(decode(encode(*operands_[0], node_->operands[0]->element()), node_->element()));
  }
  Vector operator()(const ir::op::Reshape&) const { return operand(0); }
  Vector operator()(const ir::op::Custom&) const { return operand(0); }
  Vector operator()(const ir::op::Track&) const { return operand(0); }

  Vector operator()(const ir::op::Transpose& transpose) const {
    const Integers from = operand_strides();
    Integers strides(from.size());
    for (std::size_t axis = 0; axis < from.size(); ++axis) strides[axis] = from[transpose.order[axis]];
    return strided(0, strides);
  }
  Vector operator()(const ir::op::Broadcast&) const {
    Integers strides = operand_strides();
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (operand_shape(0)[axis] == 1) strides[axis] = 0;
    }
    return strided(0, strides);
  }
  Vector operator()(const ir::op::Slice& slice) const {
    const Integers strides = operand_strides();
    return strided(slice.start.at(*sizes_) * strides[slice.axis], strides);
  }
  Vector operator()(const ir::op::Flip& flip) const {
    Integers strides = operand_strides();
    const std::int64_t stride = std::exchange(strides[flip.axis], -strides[flip.axis]);
    return strided((node_->shape()[flip.axis].at(*sizes_) - 1) * stride, strides);
  }
  Vector operator()(const ir::op::Window& window) const {
    Integers strides = operand_strides();
    const std::int64_t stride = std::exchange(strides[window.axis], strides[window.axis] * window.dilation);
    strides.insert(strides.begin() + static_cast<std::ptrdiff_t>(window.axis), stride * window.stride);
    return strided(0, strides);
  }
  Vector operator()(const ir::op::Concat& concat) const {
    const std::size_t outer = extent(node_->shape(), 0, concat.axis);
    Vector result;
    result.reserve(count());
    for (std::size_t i = 0; i < outer; ++i) {
      for (std::size_t k = 0; k < operands_.size(); ++k) {
        const std::size_t length = operand(k).size() / outer;
        const auto run = std::span(operand(k)).subspan(i * length, length);
        result.insert(result.end(), run.begin(), run.end());
      }
    }
    return result;
  }

  Vector operator()(const ir::op::Reduce& reduce) const {
    const std::size_t length = extent(operand_shape(0), reduce.first, reduce.last);
    const std::size_t inner = extent(operand_shape(0), reduce.last, operand_shape(0).size());
    Vector result(count());
    const std::size_t each = result.size() / static_cast<std::size_t>(reduce.splits);
    for (std::size_t i = 0; i < result.size(); ++i) {
      const auto [begin, end] = share(length, reduce.splits, i / each);
      result[i] = fold(reduce.kind, (((i % each / inner * length) + begin) * inner) + (i % inner), end - begin, inner);
    }
    return result;
  }
  Vector operator()(const ir::op::Matmul& matmul) const {
    const std::size_t rank = node_->rank();
    const std::size_t rows = extent(node_->shape(), rank - 2, rank - 1);
    const std::size_t columns = extent(node_->shape(), rank - 1, rank);
    const std::size_t depth = extent(operand_shape(0), operand_shape(0).size() - 1, operand_shape(0).size());
    const std::size_t all_rows = extent(operand_shape(0), 0, operand_shape(0).size() - 1);
    Vector result(count());
    for (std::size_t line = 0; line * columns < result.size(); ++line) {
      T* const sums = result.data() + (line * columns);
      const std::size_t row = line % all_rows;
      const auto [begin, end] = share(depth, matmul.splits, line / all_rows);
      for (std::size_t k = begin; k < end; ++k) {
        const T left = operand(0)[(row * depth) + k];
        const T* const right = operand(1).data() + (((row / rows * depth) + k) * columns);
        for (std::size_t j = 0; j < columns; ++j) sums[j] = multiply_add(left, right[j], sums[j]);
      }
    }
    return result;
  }

  Vector operator()(const ir::op::Cumsum& cumsum) const {
    const std::size_t length = extent(node_->shape(), cumsum.axis, cumsum.axis + 1);
    const std::size_t inner = extent(node_->shape(), cumsum.axis + 1, node_->rank());
    const std::size_t lines = extent(node_->shape(), 0, cumsum.axis) * inner;
    Vector result = operand(0);
    for (std::size_t run = 0; run < lines * static_cast<std::size_t>(cumsum.splits); ++run) {
      const auto [begin, end] = share(length, cumsum.splits, run / lines);
      T total = cumsum.splits == 1 ? 0 : operand(1)[run];
      for (std::size_t k = begin; k < end; ++k) {
        T& element = result[(((run % lines / inner * length) + k) * inner) + (run % inner)];
        element = total = multiply_add(element, T{1}, total);
      }
    }
    return result;
  }

  Vector operator()(const ir::op::RadixRank& /*op*/) const {
    const std::size_t length = extent(node_->shape(), node_->rank() - 1, node_->rank());
    Vector result = operand(1);
    std::array<T, 256> seen{};
    for (std::size_t i = 0; i < result.size(); ++i) {
      if (i % length == 0) seen = {};
      result[i] += seen.at(static_cast<std::size_t>(operand(0)[i]))++;
    }
    return result;
  }

  Vector operator()(const ir::op::Gather& gather) const {
    Vector result(count());
    for_each_index(1, gather.axis, operand_shape(0),
                   [&](std::size_t i, std::size_t from) { result[i] = operand(0)[from]; });
    return result;
  }
  Vector operator()(const ir::op::Scatter& scatter) const {
    const ir::Elementwise& function = *ir::definition_of(scatter.kind);
    Vector result =
        scatter.assigns ? operand(2) : Vector(count(), std::get<T>(ir::identity_of(scatter.kind, node_->element())));
    for_each_index(0, scatter.axis, node_->shape(), [&](std::size_t i, std::size_t to) {
      result[to] = scatter.assigns ? operand(1)[i] : call(function, std::array{result[to], operand(1)[i]});
    });
    return result;
  }

  Vector operator()(const ir::op::SegmentSum& /*op*/) const {
    const std::size_t width = extent(node_->shape(), 1, 2);
    Vector result(count());
    for (std::size_t first = 0; first < operands_.size(); first += 4) {
      const auto number = [&](std::size_t k, std::size_t i) {
        return static_cast<std::size_t>(std::get<Integers>(*operands_[first + k]).at(i));
      };
      for (std::size_t i = 0; i < result.size(); ++i) {
        for (std::size_t place = number(2, i / width); place < number(3, i / width); ++place)
          result[i] = multiply_add(operand(first).at((number(1, place) * width) + (i % width)), T{1}, result[i]);
      }
    }
    return result;
  }

  Vector operator()(const ir::op::Check& check) const {
    const std::int64_t limit = check.limit.at(*sizes_);
    for (const T value : operand(0)) {
      if constexpr (std::floating_point<T>) {
        if (std::isfinite(value)) continue;
        throw Error(ErrorCode::not_finite, fmt::format("{} is {}", check.what, std::isnan(value) ? "NaN" : "infinite"));
      } else if (value < 0 || value >= limit) {
        if (node_->element() == ElementType::boolean) throw Error(ErrorCode::out_of_range, check.place + check.what);
        throw Error(ErrorCode::out_of_range,
                    fmt::format("{}{} {} is outside the range [0, {})", check.place, check.what, value, limit));
      }
    }
    return operand(0);
  }

 private:
  [[nodiscard]] const Vector& operand(std::size_t k) const { return std::get<Vector>(*operands_[k]); }
  [[nodiscard]] const Dims& operand_shape(std::size_t k) const { return node_->operands[k]->shape(); }
  [[nodiscard]] std::size_t count() const { return extent(node_->shape(), 0, node_->rank()); }

  /// The positions in the axes [first, last).
  [[nodiscard]] std::size_t extent(const Dims& shape, std::size_t first, std::size_t last) const {
    return static_cast<std::size_t>(element_count(std::span(shape).subspan(first, last - first)).at(*sizes_));
  }

  [[nodiscard]] Integers operand_strides() const {
    Integers strides(operand_shape(0).size());
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      strides[axis] = static_cast<std::int64_t>(extent(operand_shape(0), axis + 1, strides.size()));
    }
    return strides;
  }

  /// The operand as seen from `offset` on, with a stride for each axis of the result.
  [[nodiscard]] Vector strided(std::int64_t offset, const Integers& strides) const {
    const Vector& source = operand(0);
    const Dims shape = shape_at(node_->shape(), *sizes_);
    Integers position(shape.size());
    Vector result(count());
    for (T& element : result) {
      element = source[static_cast<std::size_t>(offset)];
      for (std::size_t axis = shape.size(); axis-- > 0;) {
        offset += strides[axis];
        if (++position[axis] < shape[axis].factor()) break;
        offset -= std::exchange(position[axis], 0) * strides[axis];
      }
    }
    return result;
  }

  /// Calls `visit` with the place of each element of operand `k`, and the place in `shape` that it names along `axis`.
  template <std::invocable<std::size_t, std::size_t> Visit>
  void for_each_index(std::size_t k, std::size_t axis, const Dims& shape, const Visit& visit) const {
    const auto& indices = std::get<Integers>(*operands_[k]);
    const std::size_t length = extent(operand_shape(k), axis, axis + 1);
    const std::size_t size = extent(shape, axis, axis + 1);
    const std::size_t inner = extent(shape, axis + 1, shape.size());
    for (std::size_t i = 0; i < indices.size() && size > 0; ++i) {
      const std::size_t position = std::min(static_cast<std::size_t>(std::max<std::int64_t>(indices[i], 0)), size - 1);
      visit(i, (((i / inner / length * size) + position) * inner) + (i % inner));
    }
  }

  [[nodiscard]] T fold(ir::Reduction kind, std::size_t start, std::size_t length, std::size_t stride) const {
    const Vector& source = operand(0);
    if (kind == ir::Reduction::median) {
      Vector line(length);
      for (std::size_t k = 0; k < length; ++k) line[k] = source[start + (k * stride)];
      const auto nan = std::ranges::find_if(line, [](T x) { return std::isnan(x); });
      if (nan != line.end()) return *nan;
      const auto middle = line.begin() + ((std::ssize(line) - 1) / 2);
      std::ranges::nth_element(line, middle);
      return *middle;
    }
    if constexpr (std::floating_point<T>) {
      if (kind == ir::Reduction::sum) {
        RealSum sum;
        for (std::size_t k = 0; k < length; ++k) sum.add(source[start + (k * stride)]);
        return sum.value();
      }
    }
    const ir::Elementwise& function = *ir::definition_of(kind);
    T total = std::get<T>(ir::identity_of(kind, node_->element()));
    for (std::size_t k = 0; k < length; ++k) total = call(function, std::array{total, source[start + (k * stride)]});
    return total;
  }

  /// Where one part of a sum begins and ends.
  static std::pair<std::size_t, std::size_t> share(std::size_t length, std::int64_t parts, std::size_t part) {
    const auto round = static_cast<std::size_t>(parts * ir::share_unit);
    const std::size_t each = (length + round - 1) / round * ir::share_unit;
    return {std::min(part * each, length), std::min((part + 1) * each, length)};
  }

  const ir::Node* node_;
  std::span<const Elements* const> operands_;
  const SizeValues* sizes_;
};

/// The node's elements, given those of its operands.
inline Elements evaluate(const ir::Node& node, std::span<const Elements* const> operands, const SizeValues& sizes) {
  const ElementType source = node.is<ir::op::Map, ir::op::Cast>() ? node.operands[0]->element() : node.element();
  Elements result = is_real(source)
                        ? Elements(std::visit(Evaluator<double>(node, operands, sizes), node.operation))
                        : Elements(std::visit(Evaluator<std::int64_t>(node, operands, sizes), node.operation));
  // Integers wrap at every step. Reals keep all their digits until a cast asks for fewer.
  if (is_real(source) && source == node.element()) return result;
  return convert(result, node.element());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::check::host
