// The latest rows that an agent has seen, kept on the device for a training step to draw from.
#pragma once

#include <array>
#include <boost/hana/pair.hpp>
#include <boost/hana/tuple.hpp>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/operations/random.hpp>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {
namespace untyped {

/// `added` counts all rows so far. Row number i lies in each of the `columns` at i modulo their length.
struct Ring {
  ir::Value added;
  std::vector<ir::Value> columns;
};

FUSEGRAD_FUNC std::vector<ir::Update> add_rows(const Ring& ring, std::span<const ir::Value> rows);
FUSEGRAD_FUNC std::vector<ir::Value> sample_rows(const Ring& ring, const ir::Value& key, Size count);

}  // namespace untyped

/// The shape of `count` rows like this one.
template <auto count, Expression Row>
using Stacked = ShapeBy<rule::Insert, ShapeOf<Row>, At<0>, Shape<count>>;

}  // namespace detail

/// Each of the `Fields` is a `Tensor` with the shape and element type of one part of a row. It is a model with no
/// parameters: `reseed` empties it, and a checkpoint holds it.
template <int capacity, Expression... Fields>
class ReplayBuffer {
  static_assert(capacity > 0 && sizeof...(Fields) > 0, "ReplayBuffer: it needs room for a row, and a row a field");

 public:
  using Count = State<Shape<>, std::int64_t>;
  template <Expression Field>
  using Column = State<detail::Stacked<capacity, Field>, ElementOf<Field>>;

  ReplayBuffer() : ReplayBuffer(Sizes()) {}
  ReplayBuffer(const Sizes& sizes)  // NOLINT(*-explicit-*): as for Linear
      : columns_{Column<Fields>(sizes)...} {}
  ReplayBuffer(Count added, Generator generator, Column<Fields>... columns)
      : added_(std::move(added)), generator_(std::move(generator)), columns_(std::move(columns)...) {}

  /// For `compile`: each step appends these rows, a tensor for each field, in the place of the oldest. It passes over
  /// the whole buffer to do so, however few they are.
  template <Expression... X>
    requires(sizeof...(X) == sizeof...(Fields))
  [[nodiscard]] std::vector<ir::Update> add(const X&... rows) const {
    (detail::require_same_elements<ElementOf<Fields>, ElementOf<X>>(), ...);
    return detail::untyped::add_rows(ring(), std::array{rows.value()...});
  }

  /// A tuple with a tensor for each field: `count` rows, drawn evenly and with replacement from those that the step
  /// finds there. If it finds none it fails, as for a bad index.
  template <auto count>
  [[nodiscard]] auto sample(const Sizes& sizes = {}) const {
    const std::vector<ir::Value> rows =
        detail::untyped::sample_rows(ring(), generator_.value(), sizes.resolve(Shape<count>::value).front());
    return [&]<std::size_t... i>(std::index_sequence<i...>) {
      return std::tuple{Tensor<detail::Stacked<count, Fields>, ElementOf<Fields>>(rows[i])...};
    }(std::index_sequence_for<Fields...>());
  }

  /// How many rows have been added, counting those that have been replaced since.
  [[nodiscard]] const Count& added() const { return added_; }
  template <std::size_t field>
  [[nodiscard]] const auto& column() const {
    return std::get<field>(columns_);
  }

  struct hana_accessors_impl {  // NOLINT(readability-identifier-naming): Hana looks for this name
    static auto apply() { return accessors(std::index_sequence_for<Fields...>()); }
  };

 private:
  template <std::size_t... field>
  static auto accessors(std::index_sequence<field...>) {
    using boost::hana::make_pair;
    return boost::hana::make_tuple(
        make_pair(std::string("added"), [](const ReplayBuffer& self) -> const auto& { return self.added_; }),
        make_pair(std::string("generator"), [](const ReplayBuffer& self) -> const auto& { return self.generator_; }),
        make_pair(std::to_string(field),
                  [](const ReplayBuffer& self) -> const auto& { return self.template column<field>(); })...);
  }

  [[nodiscard]] detail::untyped::Ring ring() const {
    detail::distinct(detail::all_members_of(*this), "replay");  // names them
    return std::apply([&](const auto&... column) { return detail::untyped::Ring{added_.value(), {column.value()...}}; },
                      columns_);
  }

  Count added_;
  Generator generator_;
  std::tuple<Column<Fields>...> columns_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/replay_buffer-inl.hpp>
#endif
