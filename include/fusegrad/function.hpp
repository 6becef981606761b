// Makes an OpenCL C function of expressions, at start-up. See docs/functions.md.
#pragma once

#include <array>
#include <fusegrad/program/graph_of.hpp>
#include <fusegrad/program/serial/generate.hpp>
#include <fusegrad/runtime/function.hpp>
#include <optional>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI {

struct FunctionOptions {
  /// Overrides the choice made from the device's properties. It only affects speed.
  std::optional<TargetKind> target{};
  /// The value of each `dyn_dim`, as in `{dyn_dim<"taps"> = 32}`.
  Sizes sizes{};
};

namespace detail {

inline Function make_function(const Device& device, const std::string& name, const FunctionOptions& options,
                              const ir::Graph& graph) {
  pipeline::GeneratedFunction function =
      pipeline::generate_function(name, graph, device.target({.target = options.target}), options.sizes);
  if (function.needs_double && !device.supports_double())
    throw Error(ErrorCode::unsupported,
                "the function \"" + name + "\" needs double, which " + device.name() + " lacks");
  return {device, std::array{std::string_view(function.source)}, std::move(function.cells)};
}

}  // namespace detail

/// A function that computes one row of the `outputs` from one row of their inputs. Throws if the rows interact.
template <Expression... Outputs>
  requires(sizeof...(Outputs) > 0)
[[nodiscard]] Function compile_function(const Device& device, const std::string& name, const FunctionOptions& options,
                                        const Outputs&... outputs) {
  return detail::make_function(device, name, options, graph_of(outputs...));
}

template <Expression... Outputs>
  requires(sizeof...(Outputs) > 0)
[[nodiscard]] Function compile_function(const Device& device, const std::string& name, const Outputs&... outputs) {
  return compile_function(device, name, FunctionOptions(), outputs...);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
