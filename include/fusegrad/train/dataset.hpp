#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/io/host_array.hpp>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/runtime/array.hpp>
#include <fusegrad/runtime/device.hpp>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

namespace detail {
class Batches;
}  // namespace detail

/// Samples on a device: named columns, whose first axes count the rows. One thread at a time may use it.
///
/// A column feeds the step's input of its name. A row must have as many elements as a row of that input, and a type
/// that widens to the input's without loss, so that bytes can stay bytes until their batch is drawn.
class Dataset {
 public:
  struct Column {
    std::string name;
    AnyArray values;
  };

  explicit Dataset(Device device) : device_(std::move(device)) {}

  /// Shares the array.
  FUSEGRAD_FUNC Dataset& add(std::string name, const AnyArray& values);
  /// Copies a file's contents to the device.
  FUSEGRAD_FUNC Dataset& add(std::string name, const HostArray& values);

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] std::span<const Column> columns() const { return columns_; }
  [[nodiscard]] std::int64_t rows() const { return columns_.empty() ? 0 : columns_[0].values.shape()[0].factor(); }

  /// Kept from call to call, so that a second pass with these inputs builds and allocates nothing.
  [[nodiscard]] FUSEGRAD_FUNC detail::Batches& batches(std::span<const plan::Port> inputs, std::int64_t batch) const;

 private:
  Device device_;
  std::vector<Column> columns_;
  mutable std::shared_ptr<detail::Batches> batches_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/train/dataset-inl.hpp>
#endif
