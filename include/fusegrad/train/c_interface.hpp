// What the functions in a stub's C header do. This header needs nlohmann-json.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/runtime/stub.hpp>
#include <initializer_list>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail::c {

/// 0, or else -1 and a message for `last_error`.
FUSEGRAD_FUNC int guarded(const std::function<void()>& action) noexcept;
/// Of this thread.
FUSEGRAD_FUNC const char* last_error() noexcept;

/// Throws if `pointer` is null.
FUSEGRAD_FUNC void require(const void* pointer, std::string_view what);

/// A struct of the generated source.
template <class M>
concept Holder = std::derived_from<decltype(M::stub), Stub>;

template <Holder M>
M* create(const char* device) {
  M* model = nullptr;
  guarded([&] { model = new M{decltype(M::stub)(device == nullptr ? Device::best() : Device::find(device))}; });
  return model;
}

template <Holder M>
const auto& stub_of(const M* model) {
  require(model, "the model");
  return model->stub;
}

/// The run-time sizes and the inputs are in the order of their names. A result that is null is not read.
FUSEGRAD_FUNC void run(const Executable& step, std::initializer_list<std::int64_t> values,
                       std::initializer_list<const void*> inputs, std::initializer_list<void*> results);

FUSEGRAD_FUNC void get_state(const Stub& stub, const char* name, void* values, std::size_t bytes);
FUSEGRAD_FUNC void set_state(const Stub& stub, const char* name, const void* values, std::size_t bytes);

FUSEGRAD_FUNC void load_weights(const Stub& stub, const char* path);
FUSEGRAD_FUNC void save_weights(const Stub& stub, const char* path);
FUSEGRAD_FUNC void load_checkpoint(const Stub& stub, const char* path);
FUSEGRAD_FUNC void save_checkpoint(const Stub& stub, const char* path);

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::c

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/train/c_interface-inl.hpp>
#endif
