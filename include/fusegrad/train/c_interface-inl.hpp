#pragma once

#include <algorithm>
#include <cstring>
#include <exception>
#include <filesystem>
#include <fusegrad/core/format.hpp>
#include <fusegrad/train/c_interface.hpp>
#include <fusegrad/train/checkpoint.hpp>
#include <fusegrad/train/weights.hpp>
#include <string>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::c {

inline thread_local std::string failure;

inline std::filesystem::path path_of(const char* utf8) {
  require(utf8, "the path");
  return std::u8string(utf8, utf8 + std::strlen(utf8));
}

inline Cell& cell_of(const Stub& stub, const char* name, const void* values, std::size_t bytes) {
  require(name, "the name");
  if (bytes != 0) require(values, "the address of the values");
  Cell& cell = *cell_named(stub.cells(), name);
  if (const std::int64_t own = byte_count(cell.type).factor(); std::cmp_not_equal(own, bytes)) {
    throw Error(ErrorCode::shape_mismatch, fmt::format("state \"{}\" is {}, which takes {} bytes and not {}", name,
                                                       to_string(cell.type), own, bytes));
  }
  return cell;
}

FUSEGRAD_FUNC int guarded(const std::function<void()>& action) noexcept try {
  action();
  return 0;
} catch (const std::exception& error) {
  failure = error.what();
  return -1;
}

FUSEGRAD_FUNC const char* last_error() noexcept { return failure.c_str(); }

FUSEGRAD_FUNC void require(const void* pointer, std::string_view what) {
  if (pointer == nullptr) throw Error(ErrorCode::invalid_option, fmt::format("{} is null", what));
}

FUSEGRAD_FUNC void run(const Executable& step, std::initializer_list<std::int64_t> values,
                       std::initializer_list<const void*> inputs, std::initializer_list<void*> results) {
  SizeValues sizes;
  for (const auto* value = values.begin(); const Size name : plan::names_in(step.inputs())) {
    if (*value < 0)
      throw Error(ErrorCode::invalid_option,
                  fmt::format("the {} is {}, and must be at least 0",
                              name == Size::batch() ? "batch" : "size " + to_string(name), *value));
    sizes.set(name, *value++);
  }
  step.prepare(sizes);  // which refuses sizes that would make a shape negative
  const auto bytes_in = [&](const TensorType& type) { return static_cast<std::size_t>(byte_count(type).at(sizes)); };
  std::vector<plan::Port> ports = step.inputs();
  std::ranges::sort(ports, {}, &plan::Port::name);
  std::vector<Binding> bindings;
  for (const auto* input = inputs.begin(); const auto& [name, type] : ports) {
    const std::span bytes(static_cast<const std::byte*>(*input++), bytes_in(type));
    if (!bytes.empty()) require(bytes.data(), fmt::format("input \"{}\"", name));
    bindings.emplace_back(name, HostData{type.element, bytes, {}, shape_at(type.shape, sizes)});
  }
  for (const auto* result = results.begin(); const AnyArray& array : step.run(bindings)) {
    if (void* to = *result++) array.read({static_cast<std::byte*>(to), bytes_in(array.type())});
  }
}

FUSEGRAD_FUNC void get_state(const Stub& stub, const char* name, void* values, std::size_t bytes) {
  std::ranges::copy(read(cell_of(stub, name, values, bytes)), static_cast<std::byte*>(values));
}

FUSEGRAD_FUNC void set_state(const Stub& stub, const char* name, const void* values, std::size_t bytes) {
  Cell& cell = cell_of(stub, name, values, bytes);
  const auto* first = static_cast<const std::byte*>(values);
  write(cell, {.kind = Fill::Kind::bytes, .bytes = {first, first + bytes}});
}

FUSEGRAD_FUNC void load_weights(const Stub& stub, const char* path) {
  fusegrad::load_weights(path_of(path), stub.weights());
}
FUSEGRAD_FUNC void save_weights(const Stub& stub, const char* path) {
  fusegrad::save_weights(path_of(path), stub.weights());
}
FUSEGRAD_FUNC void load_checkpoint(const Stub& stub, const char* path) {
  fusegrad::load_checkpoint(path_of(path), stub);
}
FUSEGRAD_FUNC void save_checkpoint(const Stub& stub, const char* path) {
  fusegrad::save_checkpoint(path_of(path), stub);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::c
