// Traces a NaN or an infinity back to the operation that made it.
#pragma once

#include <array>
#include <fusegrad/check/interpret.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/program/compile.hpp>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct NanSource {
  /// The least and the largest of the elements that an operand gave to the value. A NaN among them is both.
  struct Range {
    double low;
    double high;
  };

  std::string operation;     ///< Such as "log", "divide in layer_norm" or `input "x"`.
  bool is_backward = false;  ///< Whether it was the gradient of that operation.
  std::string layer{};       ///< The path of the nearest parameters before it, if there are any.
  std::string file{};        ///< Empty if no call of the user's can be found.
  int line = 0;
  bool is_exact = true;  ///< Off, the line is that of an operation next to it: `+`, `-` and `*` know none of their own.
  double value = 0;
  std::vector<std::int64_t> position{};
  std::vector<Range> operands{};
};

/// One sentence.
FUSEGRAD_FUNC std::string to_string(const NanSource& source);
FUSEGRAD_FUNC std::ostream& operator<<(std::ostream& out, const std::optional<NanSource>& source);

namespace check {

/// The first NaN or infinity that reaches a result of the step or its state. Others, such as those of a mask, are
/// harmless. Runs on the host, with every value rounded to its element type, and changes no state.
FUSEGRAD_FUNC std::optional<NanSource> find_nan(const ir::Graph& step, const HostInputs& inputs = {});

}  // namespace check

[[nodiscard]] FUSEGRAD_FUNC std::optional<NanSource> find_nan(const AnyProgram& program,
                                                              std::span<const Binding> bindings);

template <std::same_as<Binding>... Bindings>
[[nodiscard]] std::optional<NanSource> find_nan(const AnyProgram& program, Bindings... bindings) {
  return find_nan(program, std::span<const Binding>(std::array<Binding, sizeof...(Bindings)>{std::move(bindings)...}));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/check/find_nan-inl.hpp>
#endif
