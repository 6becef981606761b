// Matches a call's bindings with a step's inputs, and finds its run-time sizes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fusegrad/core/binding.hpp>
#include <fusegrad/core/size_solver.hpp>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/runtime/detail/tensor.hpp>
#include <optional>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Whether `actual` is what `wanted` becomes at these sizes.
inline bool has_shape(const Dims& actual, const Dims& wanted, const SizeValues& sizes) {
  return std::ranges::equal(actual, wanted, [&](Size fixed, Size open) { return fixed == open.at(sizes); });
}

class Binder {
 public:
  Binder(const Context& context, std::vector<plan::Port> ports)
      : context_(&context), ports_(std::move(ports)), bound_(ports_.size()), given_(ports_.size()) {}

  /// The result is valid until the next call.
  const SizeValues& bind(std::span<const Binding> bindings) {
    match_names(bindings);
    for (std::size_t i = 0; i < ports_.size(); ++i)
      given_[i] = std::visit([&](const auto& value) { return shape_of(ports_[i], value); }, bound_[i]->value);
    if (is_solved_ && std::ranges::equal(given_, solved_, is_same)) return solver_.values();
    is_solved_ = false;
    const SizeValues& sizes = solver_.solve(given_);
    solved_.resize(given_.size());
    for (std::size_t i = 0; i < given_.size(); ++i) {
      solved_[i].count = given_[i].count;
      given_[i].shape != nullptr ? void(solved_[i].shape = *given_[i].shape) : solved_[i].shape.reset();
    }
    is_solved_ = true;
    return sizes;
  }

  [[nodiscard]] const std::vector<plan::Port>& ports() const { return ports_; }
  /// What the last call gave for an input. Valid during that call.
  [[nodiscard]] const HostData* host(std::size_t input) const { return std::get_if<HostData>(&bound_[input]->value); }
  [[nodiscard]] DeviceTensor* tensor(std::size_t input) const {
    const auto* tensor = std::get_if<std::shared_ptr<DeviceTensor>>(&bound_[input]->value);
    return tensor == nullptr ? nullptr : tensor->get();
  }

 private:
  /// A `GivenShape` that outlives its call.
  struct Extent {
    std::optional<Dims> shape;
    std::int64_t count = 0;
  };

  static bool is_same(const GivenShape& given, const Extent& extent) {
    return given.count == extent.count && (given.shape == nullptr ? !extent.shape : extent.shape == *given.shape);
  }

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

  static void require_element(const plan::Port& port, ElementType element) {
    if (element == port.type.element) return;
    throw Error(ErrorCode::type_mismatch, fmt::format("input \"{}\" is {}, and was given {} elements", port.name,
                                                      to_string(port.type), name_of(element)));
  }

  static GivenShape shape_of(const plan::Port& port, const HostData& host) {
    require_element(port, host.element);
    const std::int64_t count = std::ssize(host.bytes) / bytes_of(host.element);
    return {port.name, &port.type, host.shape.empty() ? nullptr : &host.shape, count};
  }

  /// An array has the input's shape, or is flat like host data.
  [[nodiscard]] GivenShape shape_of(const plan::Port& port, const std::shared_ptr<DeviceTensor>& tensor) const {
    if (!tensor) throw Error(ErrorCode::not_initialized, fmt::format("input \"{}\" was given no array", port.name));
    if (tensor->context.get() != context_) {
      throw Error(ErrorCode::bad_binding,
                  fmt::format("input \"{}\" lives in another context (on {}) than the step (on {})", port.name,
                              tensor->context->name, context_->name));
    }
    require_element(port, tensor->type.element);
    return {port.name, &port.type, &tensor->type.shape, tensor->bytes / bytes_of(port.type.element)};
  }

  const Context* context_;
  std::vector<plan::Port> ports_;
  std::vector<const Binding*> bound_;
  std::vector<GivenShape> given_;
  SizeSolver solver_;
  std::vector<Extent> solved_;  ///< What the solver has its values from.
  bool is_solved_ = false;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
