// Processes that train one model together. fusegrad/mpi.hpp has the implementation, so nothing else needs MPI.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/element.hpp>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/plan/traits.hpp>
#include <span>
#include <string>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// The names of what the phases of a step take beside its inputs. See program/phases.hpp.
inline constexpr std::string_view shard_input = "fusegrad.shard";
inline constexpr std::string_view batch_input = "fusegrad.batch";
inline std::string passed_input(std::size_t index) { return "fusegrad.passed " + std::to_string(index); }

/// All ranks must make the same calls in the same order, but for `test_reduction` and `abort`.
class Communicator : Pinned {  // NOLINT(*-special-member-functions)
 public:
  Communicator() = default;
  virtual ~Communicator() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  /// All else comes between these. The job ends if a rank leaves before the first, or between them.
  virtual void begin_work() = 0;
  virtual void end_work() = 0;

  virtual std::int64_t max(std::int64_t value) = 0;
  virtual void broadcast(std::span<std::byte> bytes, int root) = 0;

  /// Starts to replace floats, doubles or 64-bit integers with their reduction over the ranks, which all get the same
  /// bits. NaN wins a maximum and a minimum.
  virtual void start_reduction(std::span<std::byte> values, ElementType element, plan::Collective how) = 0;
  /// Moves the reductions on. Returns true once for each, when it is done, in the order in which they were started.
  virtual bool test_reduction() = 0;

  /// Prints why this rank has failed, and ends all.
  [[noreturn]] virtual void abort(std::string_view why) = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
