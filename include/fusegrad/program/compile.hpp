// Where expressions meet a device.
#pragma once

#include <array>
#include <concepts>
#include <fusegrad/core/binding.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/plan/target.hpp>
#include <fusegrad/program/explanation.hpp>
#include <fusegrad/program/generate.hpp>
#include <fusegrad/program/gradient_arrays.hpp>
#include <fusegrad/program/graph_of.hpp>
#include <fusegrad/runtime/array.hpp>
#include <fusegrad/runtime/device.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <fusegrad/runtime/handle.hpp>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// What a step has left at a `tap`.
struct Tapped {
  AnyArray value;
  std::optional<AnyArray> gradient;  ///< Of the loss, if the step minimizes one and the tensor holds reals.
};

/// An `Executable` that was made from a graph, and can show how. Its outputs are known at run time.
///
/// Kernels are built at once if the options give all run-time sizes, or there are none. Those of any other size class
/// are built on its first call.
class AnyProgram : public Executable {
 public:
  FUSEGRAD_FUNC AnyProgram(const Device& device, ir::Graph graph, const CompileOptions& options = {});

  /// From the latest step, even if that has failed.
  [[nodiscard]] FUSEGRAD_FUNC Tapped tapped(std::string_view name) const;

  [[nodiscard]] FUSEGRAD_FUNC const ir::Graph& graph() const;

  /// What the compiler makes of the step, after one of its stages, for the latest call's size class. Builds nothing.
  [[nodiscard]] FUSEGRAD_FUNC std::string print(Stage stage) const;

  /// Times each kernel on these inputs, and leaves all state as it was. It needs room for a copy of that, and 256 MB.
  [[nodiscard]] FUSEGRAD_FUNC Explanation explain(std::span<const Binding> bindings) const;
  template <std::same_as<Binding>... Bindings>
  [[nodiscard]] Explanation explain(Bindings... bindings) const {
    return explain(std::span<const Binding>(std::array<Binding, sizeof...(Bindings)>{std::move(bindings)...}));
  }

  /// Tries other tiles for the step's matmuls on these inputs, for about that long, and leaves all state as it was.
  /// The result is for `CompileOptions::tuning`, and holds for the inputs' size class. This program stays as it is.
  [[nodiscard]] FUSEGRAD_FUNC Tuning tune(std::span<const Binding> bindings, double seconds = 50) const;
  template <std::same_as<Binding>... Bindings>
  [[nodiscard]] Tuning tune(Bindings... bindings) const {
    return tune(std::span<const Binding>(std::array<Binding, sizeof...(Bindings)>{std::move(bindings)...}));
  }

 private:
  struct Source;
  FUSEGRAD_FUNC AnyProgram(const Device& device, std::shared_ptr<Source> source);

  detail::Handle<Source, "program"> source_;
};

/// What a program gives for one of its outputs: an element type stands for an array, and a store for `GradientArrays`.
template <class Output>
concept ProgramOutput = Element<Output> || std::same_as<Output, GradientStore>;

namespace detail {

template <ProgramOutput Output>
struct ResultFor {
  using Type = GradientArrays;
};
template <ProgramOutput T>
  requires Element<T>
struct ResultFor<T> {
  using Type = Array<T>;
};

}  // namespace detail

template <ProgramOutput... Outputs>
class Program : public AnyProgram {
 public:
  /// `stores` are those whose entries are among the graph's outputs.
  Program(const Device& device, ir::Graph graph, const CompileOptions& options = {},
          std::vector<GradientStore> stores = {})
      : AnyProgram(device, std::move(graph), options), stores_(std::move(stores)) {}

  /// Starts a step, with every input bound once, in any order. It does not wait for the results.
  template <std::same_as<Binding>... Bindings>
  std::tuple<typename detail::ResultFor<Outputs>::Type...> operator()(Bindings... bindings) const {
    // NOLINTNEXTLINE(misc-const-correctness): it is not const once there is an output
    [[maybe_unused]] Unread unread{run(std::array<Binding, sizeof...(Bindings)>{std::move(bindings)...})};
    return {take<Outputs>(unread)...};  // braces evaluate from left to right
  }
  template <class... Arguments>
    requires(!(std::same_as<Arguments, Binding> && ...))
  std::tuple<typename detail::ResultFor<Outputs>::Type...> operator()(const Arguments&... /*arguments*/) const {
    static_assert(detail::never<Arguments...>, "a program takes bindings, as in step(x.bind(values), y.bind(labels))");
    return (*this)();
  }

 private:
  struct Unread {
    std::vector<AnyArray> arrays;
    std::size_t array = 0;
    std::size_t store = 0;
  };

  template <ProgramOutput Output>
  typename detail::ResultFor<Output>::Type take(Unread& unread) const {
    const auto next = [&] { return std::move(unread.arrays.at(unread.array++)); };
    if constexpr (Element<Output>) {
      return Array<Output>(next());
    } else {
      GradientArrays gradients(kind_);
      for (const auto& entry : stores_.at(unread.store++).entries()) gradients.insert({entry.variable, next()});
      return gradients;
    }
  }

  std::vector<GradientStore> stores_;
  detail::Arrays kind_;
};

namespace detail {

template <ProgramOutput... Outputs>
Program<Outputs...> program_for(const std::tuple<Outputs...>& outputs);

}  // namespace detail

/// One fused step that computes the outputs among the `parts`, in their order, and then applies the updates.
template <StepPart... Parts>
[[nodiscard]] auto compile(const Device& device, const CompileOptions& options, const Parts&... parts) {
  detail::StepDraft draft;
  (detail::add_part(draft, parts), ...);
  return decltype(detail::program_for(detail::OutputsOf<Parts...>()))(device, std::move(draft.graph), options,
                                                                      std::move(draft.stores));
}

template <StepPart... Parts>
[[nodiscard]] auto compile(const Device& device, const Parts&... parts) {
  return compile(device, CompileOptions(), parts...);
}

template <StepPart... Parts>
  requires(sizeof...(Parts) > 0)
auto compile(const Parts&... parts) {
  static_assert(detail::never<Parts...>, "compile: it takes a device first, as in compile(Device::best(), output)");
  return compile(Device::best(), parts...);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/compile-inl.hpp>
#endif
