// Dispatch on a run-time tag.
#pragma once

#include <concepts>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/element.hpp>
#include <fusegrad/core/error.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// The cases of a `std::visit`.
template <std::copy_constructible... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <std::copy_constructible... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// Calls `visitor` with a zero of the C++ type that `type` stands for.
template <std::invocable<float> Visitor>
decltype(auto) visit_element(ElementType type, const Visitor& visitor) {
  switch (type) {
    case ElementType::boolean: return visitor(bool{});
    case ElementType::uint8: return visitor(std::uint8_t{});
    case ElementType::int32: return visitor(std::int32_t{});
    case ElementType::uint32: return visitor(std::uint32_t{});
    case ElementType::int64: return visitor(std::int64_t{});
    case ElementType::float32: return visitor(float{});
    case ElementType::float64: return visitor(double{});
    case ElementType::float16: return visitor(Float16{});
    case ElementType::bfloat16: return visitor(BFloat16{});
  }
  internal_error("unknown element type");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
