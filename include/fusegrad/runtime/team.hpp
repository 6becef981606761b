// Processes that train one model together. fusegrad/mpi.hpp has the implementation, so nothing else needs MPI.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/element.hpp>
#include <fusegrad/core/pinned.hpp>
#include <span>
#include <string>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// The names by which the two halves of a step take what the team gives them. See program/halves.hpp.
inline constexpr std::string_view salt_input = "fusegrad.salt";
inline std::string sum_input(std::size_t index) { return "sum " + std::to_string(index); }

/// A stub holds the halves of an entry point as two more, with these endings.
inline constexpr std::string_view gradients_suffix = " gradients";
inline constexpr std::string_view update_suffix = " update";

/// All ranks must make the same calls in the same order, but for `test_sum` and `abort`.
class Team : Pinned {  // NOLINT(*-special-member-functions)
 public:
  Team() = default;
  virtual ~Team() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  /// All else comes between these. The job ends if a rank leaves before the first, or between them.
  virtual void begin_work() = 0;
  virtual void end_work() = 0;

  virtual std::int64_t max(std::int64_t value) = 0;
  virtual void broadcast(std::span<std::byte> bytes, int root) = 0;

  /// Starts to replace floats or doubles with their sums over the ranks, which all get the same bits.
  virtual void start_sum(std::span<std::byte> values, ElementType element) = 0;
  /// Moves the sums on. Returns true once for each, when it is done, in the order in which they were started.
  virtual bool test_sum() = 0;

  /// Prints why this rank has failed, and ends all.
  [[noreturn]] virtual void abort(std::string_view why) = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
