// A data set as a sequence of bindings. One launch stages dozens of batches, each at an offset where it can be an
// array of its own, so that a step costs no more than it does on data that lie ready.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstdint>
#include <fusegrad/runtime/executable.hpp>
#include <fusegrad/train/detail/gather.hpp>
#include <optional>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

inline Size row_size(const Dims& shape) { return element_count(std::span(shape).subspan(1)); }

/// A step's input, and the column that it reads.
struct Feed {
  plan::Port input;
  AnyArray column;
};

class Batches {
 public:
  Batches(const Device& device, std::vector<Feed> feeds, std::int64_t rows, std::int64_t batch)
      : feeds_(std::move(feeds)),
        columns_(lay_out(feeds_, batch, device.alignment())),
        shape_{rows, batch, std::min(batches_to_stage(columns_), ceil_div(rows, batch))},
        gather_(device, gather_plan(device.target(), shape_, columns_)) {
    sources_.emplace_back("window", window_);
    for (std::size_t i = 0; i < feeds_.size(); ++i) {
      sources_.emplace_back(std::to_string(i), feeds_[i].column);
      staged_.push_back(AnyArray::zeros(device, gather_.outputs()[i].type));
    }
    for (std::int64_t slot = 0; slot < shape_.batches; ++slot) whole_.push_back(bind(slot, batch));
    partial_ = bind(rows / batch % shape_.batches, rows % batch);
  }
  Batches(const Batches&) = delete;  // a binding views window_
  Batches& operator=(const Batches&) = delete;

  [[nodiscard]] bool serves(std::span<const Feed> feeds, std::int64_t batch) const {
    return batch == shape_.batch && std::ranges::equal(feeds, feeds_, [](const Feed& a, const Feed& b) {
             return a.input.name == b.input.name && a.input.type == b.input.type &&
                    a.column.tensor() == b.column.tensor();
           });
  }

  /// Calls `visit` with the bindings and the size of each batch: in the order that `key` picks, or else as stored.
  template <std::invocable<std::span<const Binding>, std::int64_t> Visit>
  void for_each(std::optional<std::uint64_t> key, const Visit& visit) {
    for (std::int64_t first = 0; first < shape_.rows; first += shape_.batch) {
      const auto slot = static_cast<std::size_t>(first / shape_.batch % shape_.batches);
      if (slot == 0) {
        window_ = {first, key ? 1 : 0, std::bit_cast<std::int64_t>(key.value_or(0))};
        gather_.run(sources_, staged_);
      }
      const std::int64_t size = std::min(shape_.batch, shape_.rows - first);
      visit(size == shape_.batch ? whole_[slot] : partial_, size);
    }
  }

 private:
  static std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

  static std::vector<GatherColumn> lay_out(std::span<const Feed> feeds, std::int64_t batch, std::int64_t alignment) {
    std::vector<GatherColumn> columns;
    for (const auto& [input, column] : feeds) {
      const std::int64_t row = row_size(column.shape()).factor();
      const std::int64_t aligned = alignment / bytes_of(input.type.element);
      columns.push_back({column.type(), input.type.element, row, ceil_div(batch * row, aligned) * aligned});
    }
    return columns;
  }

  /// Enough to make the launch negligible, and few enough to stay in a large cache.
  static std::int64_t batches_to_stage(std::span<const GatherColumn> columns) {
    std::int64_t bytes = 1;
    for (const GatherColumn& column : columns) bytes += column.stride * bytes_of(column.to);
    return std::clamp<std::int64_t>((std::int64_t{16} << 20) / bytes, 1, 64);
  }

  [[nodiscard]] std::vector<Binding> bind(std::int64_t slot, std::int64_t size) const {
    std::vector<Binding> bindings;
    for (std::size_t i = 0; i < feeds_.size(); ++i) {
      const auto& [name, type] = feeds_[i].input;
      const std::int64_t offset = slot * columns_[i].stride * bytes_of(type.element);
      bindings.emplace_back(name, staged_[i].view(offset, {at_batch(type.shape, size), type.element}));
    }
    return bindings;
  }

  std::vector<Feed> feeds_;
  std::vector<GatherColumn> columns_;
  GatherShape shape_;
  Executable gather_;
  std::array<std::int64_t, 3> window_{};
  std::vector<Binding> sources_;
  std::vector<AnyArray> staged_;
  std::vector<std::vector<Binding>> whole_;  // for each slot
  std::vector<Binding> partial_;             // for the last batch, if it is smaller
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
