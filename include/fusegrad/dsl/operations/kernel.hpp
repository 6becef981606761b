// An OpenCL kernel of the user's own, as an operation. See docs/own-kernels.md.
#pragma once

#include <fusegrad/dsl/derivatives/custom_derivative.hpp>
#include <fusegrad/dsl/operations/tensors.hpp>
#include <fusegrad/ir/user_kernel.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

/// Any size that a `Shape` can have, or one that is taken from a tensor's `shape()`.
class KernelSize {
 public:
  // NOLINTBEGIN(*-explicit-*)
  KernelSize(Size size) : resolve_([size](const Sizes&) { return size; }) {}
  KernelSize(SizeArgument auto size) : resolve_([size](const Sizes& sizes) { return detail::size_of(size, sizes); }) {}
  // NOLINTEND(*-explicit-*)

  [[nodiscard]] Size resolve(const Sizes& sizes) const { return resolve_(sizes); }

 private:
  std::function<Size(const Sizes&)> resolve_;
};

/// What a kernel's rule returns: one expression, or a `std::tuple` with one or `no_gradient` for each.
struct Derivatives {
  template <class X>
    requires requires(const X& x) { detail::nodes_of(x); }
  Derivatives(const X& x) : nodes(detail::nodes_of(x)) {}  // NOLINT(*-explicit-*)

  std::vector<ir::Value> nodes;
};

/// How a host function sees the elements of a tensor.
template <Element T>
using OnHost = std::conditional_t<Floating<T>, double, std::int64_t>;

namespace detail {

/// Checks the definition, and gives the node's results.
FUSEGRAD_FUNC Values call_kernel(ir::UserKernel definition, Values operands);

template <Tensors Result, Expression... X>
struct HostSignature : HostSignature<std::tuple<Result>, X...> {};

template <Expression... Results, Expression... X>
struct HostSignature<std::tuple<Results...>, X...> {
  using Function = std::function<void(std::span<const OnHost<ElementOf<X>>>...,
                                      std::span<OnHost<ElementOf<Results>>>..., std::span<const std::int64_t> sizes)>;

  static std::vector<TensorType> result_types(const Sizes& sizes) {
    return {TensorType{sizes.resolve(ShapeOf<Results>::value), element_type_of<ElementOf<Results>>}...};
  }

  static ir::UserKernel::HostFunction untyped(Function function) {
    using Elements = ir::UserKernel::HostElements;
    return [function = std::move(function)](std::span<const Elements* const> operands, std::span<Elements> results,
                                            std::span<const std::int64_t> sizes) {
      [&]<std::size_t... i, std::size_t... j>(std::index_sequence<i...>, std::index_sequence<j...>) {
        function(std::get<std::vector<OnHost<ElementOf<X>>>>(*operands[i])...,
                 std::get<std::vector<OnHost<ElementOf<Results>>>>(results[j])..., sizes);
      }(std::index_sequence_for<X...>(), std::index_sequence_for<Results...>());
    };
  }
};

}  // namespace detail

template <class Signature>
struct Kernel;

/// `Result` is a `Tensor` or a `std::tuple` of them. The kernel's parameters are a `__global` pointer for each operand,
/// each result and each scratch buffer, and then a `long` for each of the `sizes`.
template <Tensors Result, Expression... X>
struct Kernel<Result(X...)> {
  using Host = detail::HostSignature<Result, X...>;

  std::string name;  ///< Of the kernel in the source.
  std::string source;
  std::vector<KernelSize> global;     ///< Work-items along one to three axes, rounded up to whole work-groups.
  std::vector<KernelSize> local{};    ///< A work-group. Left out, the driver chooses.
  std::vector<KernelSize> scratch{};  ///< The bytes of each buffer.
  std::vector<KernelSize> sizes{};
  bool clear = true;  ///< Off, results and scratch start with any contents instead of zeros.
  /// The seeds times the Jacobian in each operand.
  std::function<Derivatives(const Result& seed, const Result& result, const X&... operands)> reverse{};
  /// The Jacobian times the tangents, which for several operands are a `std::tuple`.
  std::function<Derivatives(const std::conditional_t<sizeof...(X) == 1, std::tuple_element_t<0, std::tuple<X..., void>>,
                                                     std::tuple<X...>>& tangent,
                            const Result& result, const X&... operands)>
      forward{};
  /// The same work for the checker: it gets the operands, the results as zeros, and the sizes.
  typename Host::Function host{};

  Result operator()(const X&... operands, Sizes named = {}) const {
    (named.learn(ShapeOf<X>::value, operands.shape()), ...);
    const auto resolved = [&](const std::vector<KernelSize>& list) {
      Dims all;
      for (const KernelSize& size : list) all.push_back(size.resolve(named));
      return all;
    };
    ir::UserKernel definition{
        name, source, Host::result_types(named), resolved(global), resolved(local), resolved(scratch), resolved(sizes),
        clear};
    if (reverse) definition.reverse = untyped(reverse);
    if (forward) definition.forward = untyped(forward);
    if (host) definition.host = Host::untyped(host);
    return detail::Bundled<Result>::typed(detail::call_kernel(std::move(definition), {operands.value()...}));
  }

 private:
  template <class Given>
  static ir::UserKernel::Rule untyped(std::function<Derivatives(const Given&, const Result&, const X&...)> rule) {
    using Nodes = std::span<const ir::Value>;
    return [rule = std::move(rule)](Nodes given, Nodes results, Nodes operands) {
      return [&]<std::size_t... i>(std::index_sequence<i...>) {
        return rule(detail::Bundled<Given>::typed(given), detail::Bundled<Result>::typed(results), X(operands[i])...)
            .nodes;
      }(std::index_sequence_for<X...>());
    };
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/kernel-inl.hpp>
#endif
