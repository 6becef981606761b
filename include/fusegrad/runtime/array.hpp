// Tensors in device memory. An array is a handle: copies share the elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/binding.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/size.hpp>
#include <fusegrad/runtime/device.hpp>
#include <fusegrad/runtime/handle.hpp>
#include <fusegrad/runtime/native.hpp>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// An array's elements on their way to the host.
class Download {
 public:
  struct Transfer;
  explicit Download(std::shared_ptr<Transfer> transfer) : transfer_(std::move(transfer)) {}

  /// Waits for these elements but for no later work, and throws as `AnyArray::read` does. Valid while this lives.
  [[nodiscard]] FUSEGRAD_FUNC std::span<const std::byte> bytes() const;

 private:
  detail::Handle<Transfer, "download"> transfer_;
};

/// An array whose shape and element type are known at run time.
class AnyArray {
 public:
  /// A copy of `host`, flat unless a shape is given.
  FUSEGRAD_FUNC AnyArray(const Device& device, const HostData& host, std::optional<Dims> shape = {});
  explicit AnyArray(std::shared_ptr<detail::DeviceTensor> tensor) : tensor_(std::move(tensor)) {}

  FUSEGRAD_FUNC static AnyArray zeros(const Device& device, TensorType type);
  /// The start of the application's buffer, retained and not copied. It must belong to the device's context. On a
  /// CPU, host memory that it uses must be aligned to four elements.
  FUSEGRAD_FUNC static AnyArray wrap(const Device& device, Native<_cl_mem*> buffer, TensorType type);

  [[nodiscard]] FUSEGRAD_FUNC Device device() const;
  [[nodiscard]] FUSEGRAD_FUNC const TensorType& type() const;
  [[nodiscard]] const Dims& shape() const { return type().shape; }
  [[nodiscard]] std::int64_t size() const { return element_count(shape()).factor(); }

  /// Waits for the elements. Throws `out_of_range` if they come from a step that met a bad index.
  FUSEGRAD_FUNC void read(std::span<std::byte> to) const;
  /// Starts to read the elements as they are now, without waiting.
  [[nodiscard]] FUSEGRAD_FUNC Download download() const;

  /// The same elements in another shape.
  [[nodiscard]] FUSEGRAD_FUNC AnyArray reshape(Dims shape) const;
  /// Part of the first axis, for reading only: a view where the device's alignment allows one, and otherwise a copy.
  [[nodiscard]] FUSEGRAD_FUNC AnyArray rows(std::int64_t first, std::int64_t count) const;
  /// The memory from a multiple of `Device::alignment` on, seen as another tensor.
  [[nodiscard]] FUSEGRAD_FUNC AnyArray view(std::int64_t byte_offset, TensorType type) const;

  /// The `cl_mem`, valid while this object lives; null if the array is empty. It may be larger than the array.
  [[nodiscard]] FUSEGRAD_FUNC _cl_mem* native_buffer() const;
  [[nodiscard]] const std::shared_ptr<detail::DeviceTensor>& tensor() const { return tensor_.shared(); }

 protected:
  FUSEGRAD_FUNC void require_element(ElementType element) const;
  FUSEGRAD_FUNC void require_one_element() const;

 private:
  detail::Handle<detail::DeviceTensor, "array"> tensor_;
};

/// An array of `T`.
template <Element T = float>
class Array : public AnyArray {
 public:
  using value_type = T;

  /// Throws `type_mismatch` unless the elements are `T`s.
  explicit Array(AnyArray array) : AnyArray(std::move(array)) { require_element(element_type_of<T>); }

  /// A copy of `values`, flat unless a shape is given.
  template <RangeOf<T> Range>
  Array(const Device& device, Range&& values, std::optional<Dims> shape = {})
      : AnyArray(device, HostData::of<T>(std::forward<Range>(values)), std::move(shape)) {}
  Array(const Device& device, std::initializer_list<T> values, std::optional<Dims> shape = {})
      : AnyArray(device, HostData::of<T>(values), std::move(shape)) {}

  static Array zeros(const Device& device, Dims shape) {
    return Array(AnyArray::zeros(device, {std::move(shape), element_type_of<T>}));
  }
  static Array wrap(const Device& device, Native<_cl_mem*> buffer, Dims shape) {
    return Array(AnyArray::wrap(device, buffer, {std::move(shape), element_type_of<T>}));
  }

  [[nodiscard]] Array reshape(Dims shape) const { return Array(AnyArray::reshape(std::move(shape))); }
  [[nodiscard]] Array rows(std::int64_t first, std::int64_t count) const { return Array(AnyArray::rows(first, count)); }

  /// In row-major order. Waits and throws as `read` does.
  [[nodiscard]] std::vector<T> to_vector() const {
    std::vector<Stored> values(static_cast<std::size_t>(size()));
    read(std::as_writable_bytes(std::span(values)));
    if constexpr (std::same_as<T, Stored>) {
      return values;
    } else {
      return {values.begin(), values.end()};
    }
  }

  /// The only element.
  [[nodiscard]] T item() const {
    require_one_element();
    return to_vector().front();
  }

 private:
  using Stored = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;
};

template <ElementRange Range>
Array(const Device&, Range&&, std::optional<Dims> = {}) -> Array<std::ranges::range_value_t<Range>>;

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/runtime/array-inl.hpp>
#endif
