// Collections of state, as files hold them. Both are handles: they share the values with the programs that use them.
#pragma once

#include <algorithm>
#include <concepts>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/core/config.hpp>
#include <iterator>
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

/// Each cell once, in the order given. A name that is taken gains a number: "step", "step#2". Numbers that a stub has
/// given are dealt anew.
FUSEGRAD_FUNC std::vector<NamedCell> named_in_order(std::span<const std::shared_ptr<Cell>> cells);
/// The same in the order in which they were made, as a stub and checkpoint format 1 name them.
FUSEGRAD_FUNC std::vector<NamedCell> named_apart(std::vector<std::shared_ptr<Cell>> cells);

}  // namespace detail

/// A step, a stub or `States`.
template <class T>
concept HoldsState = requires(const T& holder) {
  { holder.ordered_cells() } -> std::convertible_to<std::vector<std::shared_ptr<detail::Cell>>>;
};

/// All that some steps or stubs read and update: `step`, or `{generator_step, critic_step}`.
class States {
 public:
  template <HoldsState... Holders>
  States(const Holders&... holders) {  // NOLINT(*-explicit-*)
    (std::ranges::copy(holders.ordered_cells(), std::back_inserter(cells_)), ...);
  }

  [[nodiscard]] const std::vector<std::shared_ptr<detail::Cell>>& cells() const { return cells_; }
  [[nodiscard]] const std::vector<std::shared_ptr<detail::Cell>>& ordered_cells() const { return cells_; }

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
