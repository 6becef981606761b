// How an elementwise function is defined, in the library and outside it alike: by one struct.
//
//   struct Softsign {
//     static constexpr fg::Name name = "softsign";
//     static constexpr std::string_view opencl = "{0} / (({T})1 + fabs({0}))";
//     static double host(double x) { return x / (1 + std::abs(x)); }
//     template <fg::Real T>
//     static fg::AnyTensor<T> derivative(const fg::Partial<T>& d) { return d.seed / fg::square(1 + fg::abs(d[0])); }
//   };
//   auto y = fg::elementwise<Softsign>(x);
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/types/tensor.hpp>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

/// Asks for `seed` times the partial derivative in operand number `operand`.
template <Real T>
struct Partial {
  std::size_t operand;
  AnyTensor<T> seed;
  AnyTensor<T> result;
  std::span<const ir::Value> operands;

  AnyTensor<T> operator[](std::size_t i) const { return AnyTensor<T>(operands[i]); }
};

/// `opencl` is an expression in `{0}`, `{1}`... that is valid for scalars and vectors, with `{T}` as their type, and
/// `host` is the same in `double`. A definition may also have:
/// - `derivative`, without which the function is piecewise constant;
/// - `opencl_integer` and `host_integer`, to take integers;
/// - `cheap = true`, if it is a few instructions and exact, so that the compiler may compute it twice.
template <class F>
concept ElementwiseDefinition = requires {
  { F::name.view() } -> std::same_as<std::string_view>;
  { F::opencl } -> std::convertible_to<std::string_view>;
  &F::host;
};

namespace detail {

template <class F>
concept TakesIntegers = requires { F::opencl_integer; };

template <ElementwiseDefinition F, Element T, std::size_t... i>
ir::Elementwise define(std::index_sequence<i...>) {
  ir::Elementwise function{.name = std::string(F::name.view()),
                           .opencl_real = std::string(F::opencl),
                           .host_real = [](std::span<const double> x) { return F::host(x[i]...); }};
  if constexpr (TakesIntegers<F>) {
    function.opencl_integer = F::opencl_integer;
    function.host_integer = [](std::span<const std::int64_t> x) { return F::host_integer(x[i]...); };
  }
  if constexpr (requires(const Partial<T>& partial) { F::derivative(partial); }) {
    function.derivative = [](const ir::Chain& chain, std::size_t operand) -> ir::Value {
      return F::derivative(Partial<T>{operand, AnyTensor<T>(chain.seed), AnyTensor<T>(chain.result), chain.operands})
          .value();
    };
  }
  if constexpr (requires { F::cheap; }) function.cheap = F::cheap;
  return function;
}

/// There is one for each function and element type, because the compiler tells functions apart by this address.
template <ElementwiseDefinition F, Element T, std::size_t arity>
const std::shared_ptr<const ir::Elementwise>& definition() {
  static const auto function = std::make_shared<const ir::Elementwise>(define<F, T>(std::make_index_sequence<arity>()));
  return function;
}

}  // namespace detail

/// Applies the function that `F` defines. It fuses like any other.
template <ElementwiseDefinition F, Operand... X>
  requires Operands<X...>
auto elementwise(const X&... x) {
  using T = typename detail::CommonElement<X...>::Type;
  static_assert(Floating<T> || detail::TakesIntegers<F>, "this function takes float or double: cast its operand");
  return detail::map<F::name, T>(detail::definition<F, Working<T>, sizeof...(X)>(), detail::lift<T>(x)...);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
