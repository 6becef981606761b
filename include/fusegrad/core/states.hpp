// Collections of state, as files hold them. Both are handles: they share the values with the programs that use them.
#pragma once

#include <concepts>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/core/config.hpp>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

struct NamedCell {
  std::string name;
  std::shared_ptr<Cell> cell;
};

/// Each cell once, in the order in which they were made. A name that is taken gains a number: "step", "step#2".
/// Checkpoints keep these names, which is why they owe nothing to the shape of a graph.
FUSEGRAD_FUNC std::vector<NamedCell> named_apart(std::vector<std::shared_ptr<Cell>> cells);

}  // namespace detail

/// A step, a stub or `States`.
template <class T>
concept HoldsState = requires(const T& holder) {
  { holder.cells() } -> std::convertible_to<std::span<const std::shared_ptr<detail::Cell>>>;
};

/// All that some steps or stubs read and update: `step`, or `{generator_step, critic_step}`.
class States {
 public:
  template <HoldsState... Holders>
  States(const Holders&... holders) {  // NOLINT(*-explicit-*)
    (cells_.insert(cells_.end(), holders.cells().begin(), holders.cells().end()), ...);
  }

  [[nodiscard]] const std::vector<std::shared_ptr<detail::Cell>>& cells() const { return cells_; }

 private:
  std::vector<std::shared_ptr<detail::Cell>> cells_;
};

/// What PyTorch's `state_dict` lists of a model: parameters and other state by their paths, tied ones under each.
struct Weights {
  std::vector<detail::NamedCell> members;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/core/states-inl.hpp>
#endif
