// What the headers that `fusegrad_add_kernels()` writes are made of. It brings in neither the DSL nor the compiler.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/binding.hpp>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/states.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <fusegrad/runtime/handle.hpp>
#include <fusegrad/runtime/printing.hpp>
#include <fusegrad/runtime/state.hpp>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

namespace detail {

struct Module;

/// Throws if a stub has none of that name.
FUSEGRAD_FUNC std::shared_ptr<Cell> cell_named(std::span<const std::shared_ptr<Cell>> cells, std::string_view name);

}  // namespace detail

/// The elements for one input of a stub's step: a list, a range or an array. Nothing stands for "left out".
template <Element T>
class Values {
 public:
  // NOLINTBEGIN(*-explicit-*)
  Values(std::initializer_list<T> values) : unnamed_("", values) {}
  Values(const Array<T>& array) : unnamed_("", array) {}
  template <RangeOf<T> Range>
    requires std::floating_point<T> || std::integral<std::ranges::range_value_t<Range>>
  Values(Range&& values) : unnamed_("", HostData::of<T>(std::forward<Range>(values))) {}
  // NOLINTEND(*-explicit-*)
  /// With a `shape`, for an input whose number of elements alone does not tell its run-time sizes.
  template <RangeOf<T> Range>
  Values(Range&& values, Dims shape) : Values(std::forward<Range>(values)) {
    std::get<HostData>(unnamed_.value).shape = std::move(shape);
  }

  [[nodiscard]] Binding named(std::string_view name) const {
    Binding binding = unnamed_;
    binding.name = name;
    return binding;
  }

 private:
  Binding unnamed_;
};

/// A parameter or other state of a stub. Reading and setting are ordered after the steps that have been started.
template <Element T>
class StubState {
 public:
  StubState(Device device, std::shared_ptr<detail::Cell> cell) : device_(std::move(device)), cell_(std::move(cell)) {}

  [[nodiscard]] const Dims& shape() const { return cell_->type.shape; }
  /// A copy, which later steps leave alone.
  [[nodiscard]] Array<T> to_array() const { return Array<T>(detail::to_array(*cell_, device_)); }
  [[nodiscard]] std::vector<T> to_vector() const { return to_array().to_vector(); }

  void set(const Array<T>& array) const { detail::assign(*cell_, array); }
  void set(std::initializer_list<T> values) const { set(std::span(values)); }
  void set(const RangeOf<T> auto& values) const {
    const HostData host = HostData::of<T>(values);
    detail::write(*cell_, {.kind = detail::Fill::Kind::bytes, .bytes = {host.bytes.begin(), host.bytes.end()}});
  }

 private:
  Device device_;
  std::shared_ptr<detail::Cell> cell_;
};

/// Narrows the choice among a stub's variants. The fields mean what they do in CompileOptions.
struct StubOptions {
  std::optional<TargetKind> target{};
  std::optional<std::int64_t> max_group_size{};
};

/// The base of a generated class, which adds a member for each entry point. Each object has state of its own, which its
/// entry points share. An entry point's kernels for a size class are built when it first runs with such a batch.
class Stub {
 public:
  Stub(const Stub&) = delete;  // a copy would look like another model, and be the same one
  Stub(Stub&&) noexcept = default;
  Stub& operator=(const Stub&) = delete;
  Stub& operator=(Stub&&) noexcept = default;
  ~Stub() = default;

  /// The names and types of all state.
  [[nodiscard]] FUSEGRAD_FUNC std::vector<plan::Port> states() const;
  [[nodiscard]] const std::vector<std::shared_ptr<detail::Cell>>& cells() const { return cells_; }
  /// As for `Executable`, entry point by entry point. Some are repeated.
  [[nodiscard]] FUSEGRAD_FUNC std::vector<std::shared_ptr<detail::Cell>> ordered_cells() const;
  /// Those of the models that were given to `Kernels::add_model`. Throws if there was none.
  [[nodiscard]] FUSEGRAD_FUNC Weights weights() const;

  /// Such as "hidden.weight" or "learning_rate".
  template <Element T = float>
  [[nodiscard]] StubState<T> state(std::string_view name) const {
    return {device_, find_cell(name, element_type_of<T>)};
  }

 protected:
  /// `text` is an archived module, in pieces that every compiler takes as literals.
  FUSEGRAD_FUNC Stub(Device device, const StubOptions& options, std::span<const std::string_view> text);

  [[nodiscard]] FUSEGRAD_FUNC Executable entry_point(std::size_t index) const;

 private:
  [[nodiscard]] FUSEGRAD_FUNC std::shared_ptr<detail::Cell> find_cell(std::string_view name, ElementType element) const;

  Device device_;
  StubOptions options_;
  detail::Handle<const detail::Module, "stub"> module_;
  std::vector<std::shared_ptr<detail::Cell>> cells_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/runtime/stub-inl.hpp>
#endif
