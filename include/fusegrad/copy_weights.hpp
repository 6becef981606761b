// Moves weights between a model or a stub and the class of a generated C++ header. See docs/real-time.md.
#pragma once

#include <algorithm>
#include <concepts>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/states.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// The class of a header that `fusegrad_add_kernels()` has written with `CPP_HEADER`.
template <class T>
concept CppModel = requires(const T& model, std::string_view name) {
  { T::tensors.data()->is_weight } -> std::convertible_to<bool>;
  { model.template get<std::byte>(name) } -> std::same_as<std::span<const std::byte>>;
};

namespace detail {

/// Throws unless both sides have the same names, with the same types.
template <CppModel Model>
void require_same_weights(const Weights& weights) {
  for (const auto& [name, cell] : weights.members) {
    const auto twin = std::ranges::find(Model::tensors, name, &Model::Tensor::name);
    if (twin == Model::tensors.end() || !twin->is_weight) {
      throw Error(ErrorCode::bad_binding, "copy_weights: the C++ header has no weight \"" + name +
                                              "\". Its weights are those of the model that add_model was given");
    }
    const std::string type = std::string(twin->element).append(twin->shape);
    if (type == to_string(cell->type)) continue;
    throw Error(twin->element == name_of(cell->type.element) ? ErrorCode::shape_mismatch : ErrorCode::type_mismatch,
                std::string("copy_weights: \"")
                    .append(name)
                    .append("\" is " + to_string(cell->type))
                    .append(", and in the C++ header ")
                    .append(type));
  }
  for (const auto& tensor : Model::tensors) {
    if (tensor.is_weight && std::ranges::find(weights.members, tensor.name, &NamedCell::name) == weights.members.end())
      throw Error(ErrorCode::bad_binding,
                  "copy_weights: only the C++ header has the weight \"" + std::string(tensor.name) + '"');
  }
}

}  // namespace detail

/// `from` is `weights_of(model)` or `stub.weights()`. It waits for the steps so far. After an error nothing has
/// changed.
template <CppModel Model>
void copy_weights(const Weights& from, Model& to) {
  detail::require_same_weights<Model>(from);
  std::vector<std::vector<std::byte>> values;
  values.reserve(from.members.size());
  for (const detail::NamedCell& weight : from.members) values.push_back(detail::read(*weight.cell));
  for (std::size_t i = 0; i < values.size(); ++i)
    static_cast<void>(to.template set<std::byte>(from.members[i].name, values[i]));
  to.prepare();
}

template <CppModel Model>
void copy_weights(const Model& from, const Weights& to) {
  detail::require_same_weights<Model>(to);
  for (const auto& [name, cell] : to.members) {
    const std::span<const std::byte> bytes = from.template get<std::byte>(name);
    detail::write(*cell, {.kind = detail::Fill::Kind::bytes, .bytes = {bytes.begin(), bytes.end()}});
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
