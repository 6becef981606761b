// A step that runs on a device: what `compile` and a generated stub both give, with their types erased.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <fusegrad/core/binding.hpp>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/plan/traits.hpp>
#include <fusegrad/runtime/array.hpp>
#include <fusegrad/runtime/device.hpp>
#include <fusegrad/runtime/failure.hpp>
#include <fusegrad/runtime/handle.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

class Executable;

namespace detail {

/// How to get the plan for each size class.
struct Recipe {
  std::vector<plan::Port> inputs;  ///< Those of every plan that `make_plan` gives, as are the outputs.
  std::vector<plan::Port> outputs;
  std::vector<std::shared_ptr<Cell>> cells;  ///< One for each of the plan's states.
  /// If they give all run-time sizes, the kernels for those are built at once.
  CompileOptions options{};
  /// Called with the device's target, then with smaller ones for as long as the built kernels do not fit the device.
  std::function<plan::Plan(const Target& target, const SizeValues& size_class)> make_plan{};
  /// If the driver refuses the kernels of a tuned target that was not forced, say so and try those for `gpu`.
  bool falls_back = false;
  std::function<std::vector<Executable>(const Device&)> make_phases{};
  plan::Traits traits{};
  /// The sizes that `make_plan` gets for a call with these. Left out, the options decide.
  std::function<SizeValues(const SizeValues&)> size_class_of{};
  std::size_t taps = 0;  ///< So many last outputs are kept from each step for the executable's owner.
};

}  // namespace detail

struct LaunchTime {
  std::string kernel;
  double microseconds = 0;   ///< On the device, for all the repeats.
  std::size_t stage = 0;     ///< Its place in the plan.
  std::int64_t repeats = 1;  ///< In the body of a loop.
  bool in_prologue = false;  ///< It runs only after state that it reads has been written.
};

/// What one launch did to the memory behind each of its arguments. A buffer may be larger than its tensor.
struct LaunchRecord {
  std::size_t stage = 0;  ///< Its place in the plan.
  std::vector<std::vector<std::byte>> before{};
  std::vector<std::vector<std::byte>> after{};
};

/// A handle: copies share the kernels and their buffers, and only one thread at a time may use them.
///
/// A call gets the kernels of its size class, which are built when they are first needed.
///
/// A step waits only if the device is thousands of launches behind or, if the step updates state and can fail, dozens
/// of calls. It allocates device memory only for a batch larger than any before in its class, or for results while the
/// earlier ones are all held. A loop also waits, for a count that lies on the device, and allocates, for one larger
/// than any before.
class Executable {
 public:
  /// Builds the kernels now. `cells` has one for each of the plan's states.
  FUSEGRAD_FUNC Executable(const Device& device, plan::Plan plan,
                           std::vector<std::shared_ptr<detail::Cell>> cells = {});
  /// Builds the kernels when they are first needed.
  FUSEGRAD_FUNC Executable(const Device& device, detail::Recipe recipe);

  [[nodiscard]] FUSEGRAD_FUNC Device device() const;
  [[nodiscard]] FUSEGRAD_FUNC const std::vector<plan::Port>& inputs() const;
  [[nodiscard]] FUSEGRAD_FUNC const std::vector<plan::Port>& outputs() const;
  [[nodiscard]] FUSEGRAD_FUNC const std::vector<std::shared_ptr<detail::Cell>>& cells() const;
  /// The same in the order that tells those of one name apart in a checkpoint, which has no constants.
  [[nodiscard]] FUSEGRAD_FUNC std::vector<std::shared_ptr<detail::Cell>> ordered_cells() const;

  /// Does now what a call with this batch size would have to do first: build for its size class, and make room. Other
  /// run-time sizes are those of the latest call, or else of the options.
  FUSEGRAD_FUNC void prepare(const SizeValues& sizes) const;
  /// The run-time sizes that `prepare` would use.
  [[nodiscard]] FUSEGRAD_FUNC SizeValues completed(const SizeValues& sizes) const;

  /// Starts a step. Every input is bound once, in any order. The results are never overwritten while they are held.
  FUSEGRAD_FUNC std::vector<AnyArray> run(std::span<const Binding> bindings) const;  // NOLINT(*-nodiscard)
  /// The same into the caller's arrays, which must have the results' types and overlap neither inputs nor each other.
  FUSEGRAD_FUNC void run(std::span<const Binding> bindings, std::span<const AnyArray> results) const;
  /// The same, with a call of `started` for each stage outside the prologue as soon as that is in the queue.
  FUSEGRAD_FUNC void run(std::span<const Binding> bindings, std::span<const AnyArray> results,
                         const std::function<void(std::size_t stage)>& started) const;

  /// `run` for a caller that knows the results' element types.
  template <Element... T>
  std::tuple<Array<T>...> run_as(std::span<const Binding> bindings) const {  // NOLINT(*-nodiscard)
    std::vector<AnyArray> results = run(bindings);
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return std::tuple<Array<T>...>(Array<T>(std::move(results.at(I)))...);
    }(std::index_sequence_for<T...>{});
  }

  /// Runs one real step, waits for it, and times each launch. Those of the prologue are there only if it was stale.
  [[nodiscard]] FUSEGRAD_FUNC std::vector<LaunchTime> profile(std::span<const Binding> bindings) const;
  /// Makes the next step run its prologue, so that it can be timed or watched. No result ever depends on this.
  FUSEGRAD_FUNC void invalidate_prologue() const;

  /// Runs one real step a launch at a time, and shows each to `watch`. Failures are reported as after any step.
  FUSEGRAD_FUNC void single_step(std::span<const Binding> bindings,
                                 const std::function<void(const LaunchRecord&)>& watch) const;

  /// These two describe the size class of the latest call, or of `prepare`. If nothing has been built yet, they build
  /// for a batch of 128. The launches in a loop count once, and those of the prologue do not count.
  [[nodiscard]] FUSEGRAD_FUNC const plan::Plan& plan() const;
  [[nodiscard]] FUSEGRAD_FUNC std::int64_t launches() const;
  /// The batch size that `plan()` is tuned for, once anything has been built.
  [[nodiscard]] FUSEGRAD_FUNC std::optional<std::int64_t> size_class() const;
  /// The same for all run-time sizes.
  [[nodiscard]] FUSEGRAD_FUNC std::optional<SizeValues> tuned_sizes() const;
  /// That of the latest call, or of `prepare`.
  [[nodiscard]] FUSEGRAD_FUNC std::optional<std::int64_t> last_batch() const;
  /// Of state, scratch space, results and copies of host inputs, for all size classes together.
  [[nodiscard]] FUSEGRAD_FUNC std::int64_t device_bytes() const;

  // The rest is for `fit` and `evaluate`.

  [[nodiscard]] FUSEGRAD_FUNC const plan::Traits& traits() const;
  /// `outputs`, and then the hidden ones.
  [[nodiscard]] FUSEGRAD_FUNC const std::vector<plan::Port>& all_outputs() const;
  /// `run`, with an array for each of those.
  FUSEGRAD_FUNC void run_all(std::span<const Binding> bindings, std::span<const AnyArray> results) const;

  [[nodiscard]] FUSEGRAD_FUNC std::int64_t calls() const;
  /// The latest that an exception has told of.
  [[nodiscard]] FUSEGRAD_FUNC std::optional<detail::Failure> last_failure() const;

  /// What each of several ranks runs instead: see program/phases.hpp. With none, each runs the step on the whole batch.
  [[nodiscard]] FUSEGRAD_FUNC const std::vector<Executable>& phases() const;

 protected:
  /// Those of the latest step. None before the first.
  [[nodiscard]] FUSEGRAD_FUNC std::vector<AnyArray> taps() const;

 private:
  struct Body;
  detail::Handle<Body, "program"> body_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/runtime/executable-inl.hpp>
#endif
