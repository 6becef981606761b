// The bodies of fmt, for all units of the compiled library. CMake asks for this with the versions of fmt whose
// instantiations are listed here. With any other, each unit compiles what it needs from fmt's headers.
#pragma once

#include <fusegrad/core/format.hpp>

#if defined(FUSEGRAD_COMPILES_FMT) && !defined(FMT_HEADER_ONLY)
#include <fmt/format-inl.h>

namespace fmt::inline for_fusegrad::detail {

template auto dragonbox::to_decimal(float) noexcept -> dragonbox::decimal_fp<float>;
template auto dragonbox::to_decimal(double) noexcept -> dragonbox::decimal_fp<double>;
template auto thousands_sep_impl(locale_ref) -> thousands_sep_result<char>;
template auto decimal_point_impl(locale_ref) -> char;
#if FMT_VERSION / 10000 == 10
template void vformat_to(buffer<char>&, string_view, vformat_args<>::type, locale_ref);
#endif

}  // namespace fmt::inline for_fusegrad::detail
#endif
