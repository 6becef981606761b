// What `fit`, `evaluate` and checkpoints must know of a step beside its ports. It is plain data, so a stub has it too.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/size.hpp>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::plan {

inline bool is_score(const TensorType& result) { return result.shape.empty() && is_real(result.element); }

/// How the values that a score has for several batches give its value for all their rows.
enum class Pooling : std::uint8_t {
  mean,   ///< Each weighs as much as it has rows.
  ratio,  ///< It is one sum over another. The step has the two as hidden outputs, after all that its caller sees.
  sum,
  none,  ///< They do not, as for a maximum or the root of a mean.
};

/// What becomes of an output of a phase, when ranks share a step.
enum class Collective : std::uint8_t { none, sum, prod, max, min };

struct Traits {
  std::vector<Pooling> scores{};  ///< One for each result that is a score.
  bool rows_interact = false;     ///< A row of some result needs other rows of the batch, or their number.
  std::string learns{};           ///< The name of a weight or a running statistic that the step updates, if any.
  bool keeps_state = false;       ///< It updates state that is neither such nor a generator.
  bool is_random = false;
  bool has_dropout = false;
  std::uint64_t fingerprint = 0;  ///< Of its operations and constants.

  // Positions among the plan's states.
  std::vector<std::size_t> order{};  ///< All: those that it updates in the order of its parts, then the others.
  std::vector<std::size_t> learning_rates{};
  std::vector<std::size_t> accumulated_calls{};

  std::vector<Collective> collectives{};  ///< For a phase, one for each output.

  [[nodiscard]] std::size_t hidden_outputs() const {
    return 2 * static_cast<std::size_t>(std::ranges::count(scores, Pooling::ratio));
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::plan
