#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/io/host_array.hpp>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/runtime/array.hpp>
#include <fusegrad/runtime/device.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

namespace detail {

class Batches;

/// One rank's part of every batch, whose rows are dealt out in turn.
struct Shard {
  std::int64_t rank = 0;
  std::int64_t ranks = 1;

  [[nodiscard]] std::int64_t rows_of(std::int64_t batch) const { return (batch + ranks - 1 - rank) / ranks; }
  /// Never 0, so that there is something to build for and to allocate.
  [[nodiscard]] std::int64_t room_for(std::int64_t batch) const { return batch > rank ? rows_of(batch) : 1; }

  friend bool operator==(const Shard&, const Shard&) = default;
};

}  // namespace detail

struct DatasetOptions {
  /// The device memory that the columns may take. Left out, they may fill the device up to a half.
  std::optional<std::int64_t> device_bytes{};
};

struct SplitOptions {
  std::uint64_t seed = 0;
  bool shuffle = true;  ///< Off, the last rows are held out, as a time series needs.
};

/// Samples for a device: named columns, whose first axes count the rows. Copies share the columns, and one thread at a
/// time may use them.
///
/// A column feeds the step's input of its name. A row must have the shape of a row of that input, but for neighbouring
/// axes that are merged or split. Its type must widen to the input's without loss, so that bytes can stay bytes until
/// their batch is drawn.
class Dataset {
 public:
  struct Column {
    std::string name;
    std::optional<AnyArray> array{};          ///< Unset for a column that is streamed.
    std::shared_ptr<const HostArray> host{};  ///< Null for one that is not.

    [[nodiscard]] const TensorType& type() const { return array ? array->type() : host->type; }
    /// `host`, or a copy of the array.
    [[nodiscard]] FUSEGRAD_FUNC std::shared_ptr<const HostArray> on_host() const;
  };

  explicit Dataset(Device device, const DatasetOptions& options = {}) : device_(std::move(device)), options_(options) {}

  /// Shares the array.
  FUSEGRAD_FUNC Dataset& add(std::string name, const AnyArray& values);
  /// The values go to the device if they fit. Otherwise they stay on the host, and are streamed with the same results.
  FUSEGRAD_FUNC Dataset& add(std::string name, HostArray values);
  /// A copy of any range, cut into rows of one shape: scalars, unless another is given.
  template <ElementRange Range>
    requires std::ranges::sized_range<Range>
  Dataset& add(std::string name, const Range& values, const Dims& row = {}) {
    Dims shape = shape_of_column(name, std::ranges::ssize(values), row);
    return add(std::move(name), HostArray::of(values, std::move(shape)));
  }

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] std::span<const Column> columns() const { return columns_; }
  [[nodiscard]] std::int64_t rows() const { return columns_.empty() ? 0 : columns_[0].type().shape[0].factor(); }

  /// A copy of these rows, in this order.
  [[nodiscard]] FUSEGRAD_FUNC Dataset subset(std::span<const std::int64_t> rows) const;
  /// Copies of the rows to train on, and of the `share` that is held out. The same on every device.
  [[nodiscard]] FUSEGRAD_FUNC std::pair<Dataset, Dataset> split(double share, const SplitOptions& options = {}) const;

  /// The run-time sizes of a step with these inputs, for one batch of the rows.
  [[nodiscard]] FUSEGRAD_FUNC SizeValues sizes_for(std::span<const plan::Port> inputs, std::int64_t batch) const;
  /// Kept from call to call, so that a second pass with these inputs builds and allocates nothing.
  [[nodiscard]] FUSEGRAD_FUNC std::shared_ptr<detail::Batches> batches(std::span<const plan::Port> inputs,
                                                                       std::int64_t batch,
                                                                       detail::Shard shard = {}) const;

 private:
  FUSEGRAD_FUNC static Dims shape_of_column(const std::string& name, std::int64_t count, Dims row);
  FUSEGRAD_FUNC void require_addable(const std::string& name, const TensorType& type) const;
  [[nodiscard]] FUSEGRAD_FUNC bool has_room_for(std::int64_t bytes) const;

  Device device_;
  DatasetOptions options_;
  std::vector<Column> columns_;
  mutable std::shared_ptr<detail::Batches> batches_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/train/dataset-inl.hpp>
#endif
