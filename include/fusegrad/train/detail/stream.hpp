// Columns that stay on the host. While the steps work through one window of rows, a thread picks the next and copies
// it to the device through a second queue.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <fusegrad/io/host_array.hpp>
#include <fusegrad/runtime/uploader.hpp>
#include <fusegrad/train/detail/gather.hpp>
#include <future>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

inline Size row_size(const Dims& shape) { return element_count(std::span(shape).subspan(1)); }

/// Makes `to` the rows `row_at(0)` to `row_at(count - 1)` of `from`.
template <std::invocable<std::int64_t> RowAt>
void pick_rows(const HostArray& from, std::int64_t count, const RowAt& row_at, std::vector<std::byte>& to) {
  const std::int64_t width = row_size(from.type.shape).factor() * bytes_of(from.type.element);
  to.resize(static_cast<std::size_t>(count * width));
  for (std::int64_t i = 0; i < count; ++i) {
    std::copy_n(from.bytes.begin() + (row_at(i) * width), width, to.begin() + (i * width));
  }
}

class Stream {
 public:
  explicit Stream(const Device& device) : device_(device), uploader_(device) {}

  /// Returns the array in which this column's windows, of at most so many rows, land.
  AnyArray add(std::shared_ptr<const HostArray> column, std::int64_t rows) {
    TensorType type = column->type;
    type.shape.front() = rows;
    columns_.push_back({std::move(column), AnyArray::zeros(device_, std::move(type))});
    return columns_.back().landing;
  }

  /// The window lands once the device has done all that has been started, which may still read the last one.
  [[nodiscard]] std::future<void> send(const Window& window) {
    return std::async(std::launch::async, [this, window, vacated = device_.mark()] {
      const auto row_at = [&](std::int64_t i) { return window.row(i); };
      for (Column& column : columns_) pick_rows(*column.whole, window.count, row_at, column.picked);
      vacated.wait();
      for (const Column& column : columns_) uploader_.write(column.landing, column.picked);
    });
  }

 private:
  struct Column {
    std::shared_ptr<const HostArray> whole;
    AnyArray landing;
    std::vector<std::byte> picked{};
  };

  Device device_;
  Uploader uploader_;
  std::vector<Column> columns_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
