// How derivatives enter and leave a loop, in both modes. One that is not live at every step has a flag beside it, so
// the loop has the very terms that its steps would have if they were written out. Only library bodies include this
// file.
#pragma once

#include <cstddef>
#include <fusegrad/autodiff/gates.hpp>
#include <fusegrad/ir/loop.hpp>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {

/// A derivative that is passed to a body.
struct Carrier {
  /// `given` is missing for a state that no derivative has reached before the first step. `type` is the argument's.
  Carrier(const Value& given, const TensorType& type)
      : outside(given ? given : gate(ir::constant(0.0, type), flag(false), Dead::zero)), argument(ir::argument(type)) {
    if (live_of(outside)) live = new_flag();
  }

  /// What the body starts from.
  [[nodiscard]] Value seed() const { return gate(argument, live, Dead::zero); }

  /// For a state, whose derivative is `next` after a step. Returns whether it now needs a flag, and so another seed.
  bool gains_flag(const Value& next) {
    if (live || (next && !live_of(next))) return false;
    live = new_flag();
    return true;
  }

  static Value new_flag() { return ir::argument({{}, ElementType::boolean}); }

  Value outside;
  Value argument;
  Value live;  ///< The argument for its flag, if it needs one.
};

/// Adds derivatives to the parts of a loop, each under a key, and finds them again among the loop's results.
class DerivativeLoop {
 public:
  /// The `parts` have no outputs.
  DerivativeLoop(ir::LoopParts parts, const Value& count) : parts_(std::move(parts)), started_(is_positive(count)) {}

  /// A state, which is `next` after each step.
  void carry(std::size_t key, const Carrier& carrier, const Value& next) {
    Place& place = places_[key];
    place.index =
        add_state(key, {carrier.outside, carrier.argument}, next ? next : ir::constant_like(carrier.argument, 0));
    if (!carrier.live) return;
    const std::size_t live = add_state(key, {flag_of(carrier.outside), carrier.live}, flag_of(next));
    if (next && !live_of(next)) {
      place.live = either(started_, live_of(carrier.outside));
    } else {
      place.flag = live;
    }
  }

  /// The sum of `term` over the steps.
  void accumulate(std::size_t key, const Value& term) {
    const Value total = ir::argument(term->type);
    places_[key].index = add_state(key, {ir::constant_like(term, 0), total}, total + term);
    watch(key, term);
  }

  /// `term` at each step.
  void output(std::size_t key, const Value& term) {
    places_[key] = {.index = parts_.outputs.size(), .is_output = true};
    parts_.outputs.push_back(term);
    output_keys_.push_back(key);
    watch(key, term);
  }

  [[nodiscard]] ir::LoopParts& parts() { return parts_; }

  /// For each result that was added, in the loop's order. A flag has the key of its derivative.
  [[nodiscard]] std::vector<std::size_t> keys() const {
    std::vector<std::size_t> all = state_keys_;
    all.insert(all.end(), output_keys_.begin(), output_keys_.end());
    return all;
  }

  /// Which of the loop's results has this key, if any.
  [[nodiscard]] std::optional<std::size_t> index_of(std::size_t key) const {
    const auto found = places_.find(key);
    if (found == places_.end()) return std::nullopt;
    return found->second.index + (found->second.is_output ? parts_.states.size() : 0);
  }

  /// That result, in its gate, or no value. `loop` has been made from the parts.
  [[nodiscard]] Value result(const Value& loop, std::size_t key) const {
    const std::optional<std::size_t> index = index_of(key);
    if (!index) return {};
    const Place& place = places_.at(key);
    return gate(ir::result(loop, *index), place.flag ? ir::result(loop, *place.flag) : place.live, Dead::zero);
  }

 private:
  /// A result is live by the state `flag`, or else by `live`, which costs the loop nothing.
  struct Place {
    std::size_t index = 0;
    bool is_output = false;
    std::optional<std::size_t> flag{};
    Value live{};
  };

  /// No value if that is known to hold.
  static Value is_positive(const Value& count) {
    const auto* constant = count->as<ir::op::Constant>();
    const auto* size = count->as<ir::op::SizeOf>();
    if (constant != nullptr && std::get<std::int64_t>(constant->value) > 0) return {};
    if (size != nullptr && size->size.is_fixed() && size->size != 0) return {};
    return ir::less(ir::constant_like(count, 0), count);
  }

  std::size_t add_state(std::size_t key, ir::Passed state, const Value& next) {
    parts_.states.push_back(std::move(state));
    parts_.nexts.push_back(next);
    state_keys_.push_back(key);
    return parts_.states.size() - 1;
  }

  /// Makes the result live if `term` was at any step.
  void watch(std::size_t key, const Value& term) {
    if (const Value now = live_of(term)) {
      const Value so_far = Carrier::new_flag();
      places_[key].flag = add_state(key, {flag(false), so_far}, either(so_far, now));
    } else {
      places_[key].live = started_;
    }
  }

  ir::LoopParts parts_;
  Value started_;
  std::map<std::size_t, Place> places_;
  std::vector<std::size_t> state_keys_;
  std::vector<std::size_t> output_keys_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
