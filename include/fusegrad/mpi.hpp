// Training on several devices. With `fg::mpi::device()` in place of `fg::Device::best()`, a program that `mpirun`
// starts shares each batch of `fit` among its ranks. This header alone needs MPI. See docs/distributed.md.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <functional>
#include <fusegrad/core/error.hpp>
#include <fusegrad/distributed/communicator.hpp>
#include <fusegrad/runtime/device.hpp>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// All ranks, in a communicator of their own. An MPI call that fails ends the job, so none is checked.
class MpiCommunicator final : public Communicator {
 public:
  /// Starts MPI, unless the application has. Never destroyed: MPI calls it back while it ends.
  static MpiCommunicator& world() {
    static auto* const communicator = new MpiCommunicator;
    return *communicator;
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  /// Among the ranks on this machine.
  [[nodiscard]] int local_rank() const { return local_rank_; }

  void begin_work() override {
    if (const std::int64_t gone = max(-1); gone >= 0)
      abort("rank " + std::to_string(gone) + " has ended, and fit needs all ranks");
    is_at_work_ = true;
  }
  void end_work() override { is_at_work_ = false; }

  std::int64_t max(std::int64_t value) override {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_MAX, ranks_, &request);
    // A blocking call would spin on a core that the device may need.
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;)
      std::this_thread::yield();
    return value;
  }

  void broadcast(std::span<std::byte> bytes, int root) override {
    in_pieces(bytes, [&](std::byte* piece, int count) { MPI_Bcast(piece, count, MPI_BYTE, root, ranks_); });
  }

  void start_reduction(std::span<std::byte> values, ElementType element, plan::Collective how) override {
    MPI_Datatype type = element == ElementType::float32   ? MPI_FLOAT
                        : element == ElementType::float64 ? MPI_DOUBLE
                                                          : MPI_INT64_T;
    std::vector<MPI_Request>& requests = reductions_.emplace_back();
    in_pieces(values, [&](std::byte* piece, int bytes) {
      MPI_Iallreduce(MPI_IN_PLACE, piece, bytes / static_cast<int>(bytes_of(element)), type, operation(how), ranks_,
                     &requests.emplace_back());
    });
  }

  bool test_reduction() override {
    int done = 0;
    MPI_Testall(static_cast<int>(reductions_.front().size()), reductions_.front().data(), &done, MPI_STATUSES_IGNORE);
    if (done != 0) reductions_.pop_front();
    return done != 0;
  }

  [[noreturn]] void abort(std::string_view why) override {
    std::cout.flush();
    std::cerr << "fusegrad: rank " + std::to_string(rank_) + " ends the job: " + std::string(why) + '\n';
    MPI_Abort(ranks_, EXIT_FAILURE);
    std::abort();
  }

 private:
  MpiCommunicator() {
    start_mpi();
    MPI_Comm_dup(MPI_COMM_WORLD, &ranks_);
    MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(ranks_, &rank_);
    MPI_Comm_size(ranks_, &size_);
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(ranks_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local_rank_);
    MPI_Comm_free(&machine);
    // Ties between zeros of two signs go by the order of the ranks, so these do not commute.
    MPI_Op_create(&pick<std::greater<>>, 0, &max_);
    MPI_Op_create(&pick<std::less<>>, 0, &min_);

    int key = MPI_KEYVAL_INVALID;  // MPI_Finalize begins by deleting such attributes
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, &leave, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, this);
  }

  /// MPI leaves open what its own maximum and minimum make of a NaN.
  template <class Beats>
  static void pick(void* in, void* in_out, int* count, MPI_Datatype* type) {  // NOLINT(*-non-const-parameter): MPI's
    const auto run = [&]<class T>(T) {
      const std::span theirs(static_cast<const T*>(in), static_cast<std::size_t>(*count));
      T* const own = static_cast<T*>(in_out);
      std::ranges::transform(theirs, std::span(own, theirs.size()), own,
                             [](T a, T b) { return std::isnan(a) || Beats()(a, b) ? a : b; });
    };
    *type == MPI_FLOAT ? run(float{}) : *type == MPI_DOUBLE ? run(double{}) : run(std::int64_t{});
  }

  [[nodiscard]] MPI_Op operation(plan::Collective how) const {
    using plan::Collective;
    return how == Collective::max ? max_ : how == Collective::min ? min_ : how == Collective::prod ? MPI_PROD : MPI_SUM;
  }

  static bool has_ended() {
    int ended = 0;
    MPI_Finalized(&ended);
    return ended != 0;
  }

  static void start_mpi() {
    if (has_ended()) throw Error(ErrorCode::not_initialized, "fusegrad::mpi: MPI has been finalized");
    int started = 0;
    MPI_Initialized(&started);
    if (started != 0) return;
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    std::atexit([] {
      if (!has_ended()) MPI_Finalize();
    });
  }

  /// Answers the roll call of ranks that would otherwise wait for this one for ever.
  static int leave(MPI_Comm /*self*/, int /*key*/, void* attribute, void* /*extra*/) {
    auto* const communicator = static_cast<MpiCommunicator*>(attribute);
    if (communicator->is_at_work_) communicator->abort("it has left in the middle of fit");
    communicator->max(communicator->rank_);
    MPI_Barrier(communicator->ranks_);  // if they end the job, it should not find this rank half gone
    return MPI_SUCCESS;
  }

  /// MPI counts with an int.
  static void in_pieces(std::span<std::byte> bytes, const std::invocable<std::byte*, int> auto& send) {
    constexpr std::size_t most = std::size_t{1} << 30U;
    for (std::size_t done = 0; done < bytes.size(); done += most)
      send(&bytes[done], static_cast<int>(std::min(most, bytes.size() - done)));
  }

  MPI_Comm ranks_ = MPI_COMM_NULL;
  MPI_Op max_ = MPI_OP_NULL;
  MPI_Op min_ = MPI_OP_NULL;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  bool is_at_work_ = false;
  std::deque<std::vector<MPI_Request>> reductions_;
};

}  // namespace detail

/// The first of these calls must come on every rank. It starts MPI, unless the application has, and then also ends it.
namespace mpi {

[[nodiscard]] inline int rank() { return detail::MpiCommunicator::world().rank(); }
[[nodiscard]] inline int size() { return detail::MpiCommunicator::world().size(); }

/// This rank's device, on which `fit` is work for all ranks together. Everything else on it stays the rank's own.
/// The ranks of a machine take turns among the devices that are like `Device::best()`.
[[nodiscard]] inline Device device() {
  detail::MpiCommunicator& world = detail::MpiCommunicator::world();
  return world.size() == 1 ? Device::best()
                           : Device::for_communicator(world, static_cast<std::size_t>(world.local_rank()));
}

}  // namespace mpi
}  // namespace fusegrad::inline FUSEGRAD_ABI
