// Prefix scans: each element is combined with all those before it along an axis.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/reductions.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

struct CumulativeOptions {
  bool exclusive = false;  ///< Each result leaves out its own element, so the first is that of no elements.
  bool reverse = false;    ///< From the end of the axis.
};

namespace detail {

enum class Cumulative : std::uint8_t { sum, prod, max, min, logsumexp };

namespace untyped {

FUSEGRAD_FUNC ir::Value cumulative(std::string_view operation, Cumulative kind, const ir::Value& x, std::int64_t axis,
                                   const CumulativeOptions& options);

}  // namespace untyped

template <Name name, Element T, int axis, Expression X>
auto cumulative(Cumulative kind, const X& x, const CumulativeOptions& options) {
  require_axis<axis, ShapeOf<X>>();
  return express<name, ShapeOf<X>, T, At<axis>>(untyped::cumulative(name.view(), kind, node_as<T>(x), axis, options),
                                                x);
}

}  // namespace detail

template <int axis = -1, Expression X>
auto cumsum(const X& x, const CumulativeOptions& options = {}, FUSEGRAD_CALLER) {
  return detail::cumulative<"cumsum", Total<ElementOf<X>>, axis>(detail::Cumulative::sum, x, options);
}

/// Its derivatives divide by nothing, and so are right at zeros.
template <int axis = -1, Expression X>
auto cumprod(const X& x, const CumulativeOptions& options = {}, FUSEGRAD_CALLER) {
  return detail::cumulative<"cumprod", Total<ElementOf<X>>, axis>(detail::Cumulative::prod, x, options);
}

/// In these two a NaN wins, and of tied elements the latest gets the gradient.
template <int axis = -1, Expression X>
auto cummax(const X& x, const CumulativeOptions& options = {}, FUSEGRAD_CALLER) {
  return detail::cumulative<"cummax", ElementOf<X>, axis>(detail::Cumulative::max, x, options);
}
template <int axis = -1, Expression X>
auto cummin(const X& x, const CumulativeOptions& options = {}, FUSEGRAD_CALLER) {
  return detail::cumulative<"cummin", ElementOf<X>, axis>(detail::Cumulative::min, x, options);
}

/// log(cumsum(exp(x))), without overflow or underflow.
template <int axis = -1, Expression X>
auto logcumsumexp(const X& x, const CumulativeOptions& options = {}, FUSEGRAD_CALLER) {
  detail::require_floating<ElementOf<X>>();
  return detail::cumulative<"logcumsumexp", ElementOf<X>, axis>(detail::Cumulative::logsumexp, x, options);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/cumulative-inl.hpp>
#endif
