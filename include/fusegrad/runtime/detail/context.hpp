// What a Device points to: a queue, the facts about its device, and the list of all contexts that are alive.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <fusegrad/runtime/detail/builder.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class Communicator;

class Context : Pinned {
 public:
  /// Holding a queue does not keep its context usable on every driver, so the caller passes both.
  Context(compute::context owner, compute::command_queue commands, bool application_owned, Communicator* ranks)
      : context(std::move(owner)),
        queue(std::move(commands)),
        device(queue.get_device()),
        name(device.name()),
        adopted(application_owned),
        communicator(ranks),
        is_nvidia(device.supports_extension("cl_nv_device_attribute_query")),
        supports_double(device.supports_extension("cl_khr_fp64")),
        compute_units(compute_units_of(device)),
        alignment(std::max<std::int64_t>(device.get_info<cl_uint>(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8, 8)),
        largest_buffer(static_cast<std::int64_t>(device.max_memory_alloc_size())),
        memory(static_cast<std::int64_t>(device.global_memory_size())),
        builder(context, device, is_nvidia) {}

  /// Drivers do not expect to lose a context while kernels run. The application's queue is its own affair.
  ~Context() {
    if (!adopted) clFinish(queue.get());
  }

  void finish() const { require_success(clFinish(queue.get()), "wait for the device"); }

  /// Has the driver start the commands in a queue. NVIDIA's driver for Linux starts each at once, and its flush would
  /// only cost a small step 5% of its time.
  void submit(cl_command_queue commands) const {
#ifdef __linux__
    if (is_nvidia) return;
#endif
    require_success(clFlush(commands), "start a step");
  }

  /// Whether the driver takes inline PTX for the tensor cores of Ampere and later. The first call builds a trial.
  bool has_tensor_cores() {
    std::call_once(
        trial_, [this] { has_tensor_cores_ = generation() >= 8 && builder.build(trial_source).status == CL_SUCCESS; });
    return has_tensor_cores_;
  }

  /// Whether it is a Hopper chip whose own instructions work. The first call runs a trial.
  bool is_hopper() {
    std::call_once(hopper_trial_, [this] {
      if (generation() != 9) return;
      const auto [program, status] = builder.build(hopper_trial);
      is_hopper_ = status == CL_SUCCESS && passes_hopper_trial(program, context, device);
    });
    return is_hopper_;
  }

  /// NVIDIA's major compute capability, or 0.
  [[nodiscard]] std::int64_t generation() const {
    constexpr cl_device_info compute_capability_major = 0x4000;  // of cl_nv_device_attribute_query
    return is_nvidia ? device.get_info<cl_uint>(compute_capability_major) : 0;
  }

  const compute::context context;
  compute::command_queue queue;
  const compute::device device;
  const std::string name;
  const bool adopted;
  Communicator* const communicator;  ///< Null for most. It outlives the context.
  const bool is_nvidia;
  const bool supports_double;
  const std::int64_t compute_units;
  const std::int64_t alignment;
  const std::int64_t largest_buffer;
  const std::int64_t memory;

  Builder builder;
  std::atomic<std::int64_t> allocations = 0;
  std::atomic<std::int64_t> bytes = 0;

 private:
  static constexpr const char* trial_source = R"(
    __kernel void trial(__global const uint* in, __global float* out) {
      uint x = in[get_global_id(0)];
      float a = 0, b = 0, c = 0, d = 0;
      asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                   "{%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};"
                   : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "r"(x));
      out[get_global_id(0)] = a + b + c + d;
    })";

  std::once_flag trial_;
  bool has_tensor_cores_ = false;
  std::once_flag hopper_trial_;
  bool is_hopper_ = false;
};

inline const std::thread::id main_thread = std::this_thread::get_id();

/// The contexts that are alive, so that one device or queue is never given two.
class Contexts {
 public:
  /// Never destroyed: static variables may ask for it at any time.
  static Contexts& instance() {
    static auto* const contexts = new Contexts;
    return *contexts;
  }

  std::shared_ptr<Context> open(const compute::device& device, Communicator* communicator = nullptr) {
    return find_or_add(
        [&](const Context& context) {
          return !context.adopted && context.device == device && context.communicator == communicator;
        },
        [&] {
          const compute::context context(device);
          return make_owner<Context>(context, open_queue(context, device), false, communicator);
        });
  }

  std::shared_ptr<Context> adopt(const compute::command_queue& queue) {
    return find_or_add([&](const Context& context) { return context.queue == queue; },
                       [&] { return make_owner<Context>(queue.get_context(), queue, true, nullptr); });
  }

 private:
  template <std::predicate<const Context&> Matches, std::invocable Make>
  std::shared_ptr<Context> find_or_add(const Matches& matches, const Make& make) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(alive_, [](const auto& context) { return context.expired(); });
    for (const auto& candidate : alive_) {
      if (auto context = candidate.lock(); context && matches(*context)) return context;
    }
    std::shared_ptr<Context> context = make();
    watch_exit();
    alive_.push_back(context);
    return context;
  }

  struct EndOfMain : Pinned {  // NOLINT(*-special-member-functions)
    ~EndOfMain() {
      instance().finish_all();
      past_main = true;
    }
  };

  /// Both watchers are set after the driver has loaded, and so run before the driver's own clean-up.
  void watch_exit() {
    if (std::this_thread::get_id() == main_thread) {
      thread_local const EndOfMain watcher;
    }
    if (watching_exit_) return;
    watching_exit_ = std::atexit([] {
                       exiting = true;
                       instance().finish_all();
                     }) == 0;
  }

  void finish_all() {
    if (past_main || forked) return;
    const std::scoped_lock lock(mutex_);
    for (const auto& candidate : alive_) {
      if (const auto context = candidate.lock(); context && !context->adopted) clFinish(context->queue.get());
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<Context>> alive_;
  bool watching_exit_ = false;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
