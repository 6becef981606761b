// Matches a call's bindings with a step's inputs, and finds the batch size. It allocates only to word an error.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <fusegrad/core/binding.hpp>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/runtime/detail/tensor.hpp>
#include <optional>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Whether `actual` is what `wanted` becomes at this batch size.
inline bool has_shape(const Dims& actual, const Dims& wanted, std::int64_t batch) {
  return std::ranges::equal(actual, wanted, [&](Size fixed, Size open) { return fixed.factor() == open.at(batch); });
}

class Binder {
 public:
  Binder(const Context& context, std::vector<plan::Port> ports)
      : context_(&context), ports_(std::move(ports)), bound_(ports_.size()) {}

  /// Returns the batch size, which is 1 for a step that has none.
  std::int64_t bind(std::span<const Binding> bindings) {
    match_names(bindings);
    std::optional<std::int64_t> batch;
    const plan::Port* witness = nullptr;
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      const plan::Port& port = ports_[i];
      const std::optional<std::int64_t> implied =
          std::visit([&](const auto& value) { return batch_of(port, value); }, bound_[i]->value);
      if (!implied) continue;
      if (batch && implied != batch) {
        throw Error(ErrorCode::sample_count_mismatch,
                    fmt::format(R"(input "{}" has a batch of {}, and input "{}" one of {})", witness->name, *batch,
                                port.name, *implied));
      }
      batch = implied;
      witness = &port;
    }
    if (!batch && std::ranges::any_of(ports_, &has_batch)) {
      throw Error(ErrorCode::bad_binding,
                  "empty host data do not tell the batch size: bind an array, which has a shape");
    }
    return batch.value_or(1);
  }

  [[nodiscard]] const std::vector<plan::Port>& ports() const { return ports_; }
  /// What the last call gave for an input. Valid during that call.
  [[nodiscard]] const HostData* host(std::size_t input) const { return std::get_if<HostData>(&bound_[input]->value); }
  [[nodiscard]] DeviceTensor* tensor(std::size_t input) const {
    const auto* tensor = std::get_if<std::shared_ptr<DeviceTensor>>(&bound_[input]->value);
    return tensor == nullptr ? nullptr : tensor->get();
  }

 private:
  static bool has_batch(const plan::Port& port) { return !std::ranges::all_of(port.type.shape, &Size::is_fixed); }

  void match_names(std::span<const Binding> bindings) {
    std::ranges::fill(bound_, nullptr);
    for (const Binding& binding : bindings) {
      const auto port = std::ranges::find(ports_, binding.name, &plan::Port::name);
      if (port == ports_.end()) {
        std::vector<std::string> names;
        names.reserve(ports_.size());
        for (const plan::Port& known : ports_) names.push_back('"' + known.name + '"');
        throw Error(ErrorCode::bad_binding, fmt::format("the step has no input \"{}\"; its inputs are [{}]",
                                                        binding.name, fmt::join(names, ", ")));
      }
      if (std::exchange(bound_[static_cast<std::size_t>(port - ports_.begin())], &binding) != nullptr) {
        throw Error(ErrorCode::bad_binding, fmt::format("input \"{}\" is bound twice", binding.name));
      }
    }
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      if (bound_[i] != nullptr) continue;
      throw Error(ErrorCode::bad_binding,
                  fmt::format("input \"{}\", a {}, is not bound", ports_[i].name, to_string(ports_[i].type)));
    }
  }

  /// The batch size at which `size` is nearest to `value`; none if it does not depend on the batch.
  static std::optional<std::int64_t> solve(Size size, std::int64_t value) {
    if (size.is_fixed()) return std::nullopt;
    const std::int64_t power = value / size.factor();
    return size.power() == 1 ? power : std::llround(std::pow(static_cast<double>(power), 1.0 / size.power()));
  }

  static void require_element(const plan::Port& port, ElementType element) {
    if (element == port.type.element) return;
    throw Error(ErrorCode::type_mismatch, fmt::format("input \"{}\" is {}, and was given {} elements", port.name,
                                                      to_string(port.type), name_of(element)));
  }

  static std::optional<std::int64_t> batch_of_flat(const plan::Port& port, std::int64_t count) {
    const Size wanted = element_count(port.type.shape);
    const std::optional<std::int64_t> batch = solve(wanted, count);
    if (wanted.at(batch.value_or(1)) == count) return batch;
    throw Error(ErrorCode::shape_mismatch, fmt::format("input \"{}\" is {}, which takes {} elements, and was given {}",
                                                       port.name, to_string(port.type), to_string(wanted), count));
  }

  static std::optional<std::int64_t> batch_of(const plan::Port& port, const HostData& host) {
    require_element(port, host.element);
    return batch_of_flat(port, std::ssize(host.bytes) / bytes_of(host.element));
  }

  /// An array has the input's shape, or is flat like host data.
  [[nodiscard]] std::optional<std::int64_t> batch_of(const plan::Port& port,
                                                     const std::shared_ptr<DeviceTensor>& tensor) const {
    if (!tensor) throw Error(ErrorCode::not_initialized, fmt::format("input \"{}\" was given no array", port.name));
    if (tensor->context.get() != context_) {
      throw Error(ErrorCode::bad_binding,
                  fmt::format("input \"{}\" lives in another context (on {}) than the step (on {})", port.name,
                              tensor->context->name, context_->name));
    }
    require_element(port, tensor->type.element);
    const Dims& actual = tensor->type.shape;
    const Dims& wanted = port.type.shape;
    if (actual.size() == 1) return batch_of_flat(port, actual.front().factor());
    std::optional<std::int64_t> batch;
    for (std::size_t axis = 0; axis < std::min(actual.size(), wanted.size()) && !batch; ++axis) {
      batch = solve(wanted[axis], actual[axis].factor());
    }
    if (has_shape(actual, wanted, batch.value_or(1))) return batch;
    throw Error(ErrorCode::shape_mismatch, fmt::format("input \"{}\" is {}, and was given an array of shape {}",
                                                       port.name, to_string(port.type), to_string(actual)));
  }

  const Context* context_;
  std::vector<plan::Port> ports_;
  std::vector<const Binding*> bound_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
