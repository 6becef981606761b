// A kernel that a user has written, as a node. Like a loop, it has no value of its own: Result nodes do.
#pragma once

#include <fusegrad/ir/node.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

struct UserKernel {
  using Values = std::span<const Value>;
  /// From a derivative for each result, or for each operand, to one or no value for each of the others.
  using Rule = std::function<std::vector<Value>(Values derivatives, Values results, Values operands)>;
  using HostElements = std::variant<std::vector<double>, std::vector<std::int64_t>>;
  using HostFunction = std::function<void(std::span<const HostElements* const> operands,
                                          std::span<HostElements> results, std::span<const std::int64_t> sizes)>;

  std::string name;
  std::string source;
  std::vector<TensorType> results{};
  Dims global{};
  Dims local{};    ///< Empty if the driver chooses.
  Dims scratch{};  ///< The bytes of each buffer.
  Dims sizes{};
  bool clears = true;  ///< Whether results and scratch start as zeros.
  Rule reverse{};
  Rule forward{};
  HostFunction host{};
};

/// Of a loop or a user's kernel.
inline std::size_t result_count(const Node& node) {
  return node.body() != nullptr ? node.body()->results.size() : node.as<op::Kernel>()->definition->results.size();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir
