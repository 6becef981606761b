// Where expressions meet a device.
#pragma once

#include <array>
#include <concepts>
#include <fusegrad/core/binding.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/opencl/generate.hpp>
#include <fusegrad/plan/target.hpp>
#include <fusegrad/program/graph_of.hpp>
#include <fusegrad/runtime/array.hpp>
#include <fusegrad/runtime/device.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

/// An `Executable` that was made from a graph, and can show how. Its outputs are known at run time.
///
/// The kernels are built at once if `options.batch` is set or no size depends on the batch, and otherwise on the first
/// call, tuned for its batch.
class AnyProgram : public Executable {
 public:
  FUSEGRAD_FUNC AnyProgram(const Device& device, ir::Graph graph, const CompileOptions& options = {});

  /// What the compiler makes of the step, after one of its stages. Builds nothing.
  [[nodiscard]] FUSEGRAD_FUNC std::string print(Stage stage) const;

 private:
  struct Source;
  FUSEGRAD_FUNC AnyProgram(const Device& device, std::shared_ptr<Source> source);

  std::shared_ptr<Source> source_;
};

/// A program whose outputs have the element types `T`.
template <Element... T>
class Program : public AnyProgram {
 public:
  using AnyProgram::AnyProgram;

  /// Starts a step, with every input bound once, in any order. It does not wait for the results.
  template <std::same_as<Binding>... Bindings>
  std::tuple<Array<T>...> operator()(Bindings... bindings) const {
    return run_as<T...>(std::array<Binding, sizeof...(Bindings)>{std::move(bindings)...});
  }
};

namespace detail {

template <Element... T>
Program<T...> program_for(const std::tuple<T...>& output_elements);

}  // namespace detail

/// One fused step that computes the outputs among the `parts`, in their order, and then applies the updates.
template <StepPart... Parts>
[[nodiscard]] auto compile(const Device& device, const CompileOptions& options, const Parts&... parts) {
  return decltype(detail::program_for(OutputElements<Parts...>()))(device, graph_of(parts...), options);
}

template <StepPart... Parts>
[[nodiscard]] auto compile(const Device& device, const Parts&... parts) {
  return compile(device, CompileOptions(), parts...);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/compile-inl.hpp>
#endif
