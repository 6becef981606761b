// The hot loop: a plan's launches, with each argument set again only when it has changed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/runtime/detail/buffer.hpp>
#include <fusegrad/runtime/detail/build.hpp>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Some drivers queue without limit, and a host that is quicker than its device would fill its memory with commands.
/// So it waits once it is two windows of launches ahead, which leaves the device a whole one to go on with.
class Pace {
 public:
  void count_launch(const Context& context, cl_command_queue queue) {
    if (++launches_ % batch == 0) context.submit(queue);
    if (launches_ % window != 0) return;
    if (mark_.get() != nullptr) require_success(clWaitForEvents(1, &mark_.get()), "wait for the device");
    mark_ = {};
    require_success(clEnqueueMarkerWithWaitList(queue, 0, nullptr, &mark_.get()), "mark the queue");
  }

 private:
  static constexpr std::uint64_t window = 2048;
  static constexpr std::uint64_t batch = 64;  ///< A long step starts on the device while the host queues the rest.

  std::uint64_t launches_ = 0;
  compute::event mark_;
};

class Launcher : Pinned {
 public:
  using Role = plan::Argument::Role;

  Launcher(Context& context, BuiltPrograms& programs, plan::Plan plan) : context_(&context), plan_(std::move(plan)) {
    std::vector<compute::kernel> kernels = build_kernels(context, programs, plan_);
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      const auto& launch = std::get<plan::Launch>(plan_.stages[i]);
      for (cl_uint position = 0; position < launch.arguments.size(); ++position) {
        const plan::Argument argument = launch.arguments[position];
        if (argument.role == Role::offset) continue;  // each launch has its own
        std::vector<Slot>& slots = slots_of(argument.role);
        slots.resize(std::max(slots.size(), argument.index + 1));
        slots[argument.index].uses.emplace_back(kernels[i].get(), position);
      }
      commands_.push_back({std::move(kernels[i]), &launch});
    }
  }

  [[nodiscard]] const plan::Plan& plan() const { return plan_; }
  [[nodiscard]] const SizeValues& sizes() const { return sizes_; }

  /// Null stands for an empty tensor. A buffer must live until the launches that use it have been queued.
  void set(Role role, std::size_t index, const Buffer* buffer) {
    cl_mem memory = buffer == nullptr ? nullptr : buffer->get();
    set(role, index, buffer == nullptr ? 0 : buffer->id(), sizeof(cl_mem), static_cast<const void*>(&memory));
    slots_of(role)[index].buffer = buffer;
  }

  [[nodiscard]] const Buffer* buffer(plan::Argument argument) const {
    const std::vector<Slot>& slots = slots_.at(static_cast<std::size_t>(argument.role));
    return argument.index < slots.size() ? slots[argument.index].buffer : nullptr;
  }

  void set_number(Role role, std::size_t index, std::int64_t number) {
    const cl_long value = number;
    set(role, index, static_cast<std::uint64_t>(number), sizeof(value), &value);
  }

  void set_sizes(const SizeValues& sizes) {
    sizes_ = sizes;
    for (std::size_t i = 0; const auto& [name, value] : sizes.entries()) set_number(Role::size, i++, value);
    for (Command& command : commands_) {
      if (const std::optional<plan::UserLaunch>& user = command.launch->user) {
        command.range = Range::of(*user, sizes);
        set_user_sizes(command.kernel, *command.launch, *user, sizes);
        continue;
      }
      set_offsets(command);
      std::int64_t groups = 0;
      for (const plan::Grid& grid : command.launch->grids) groups += plan::tile_count(grid, sizes);
      if (command.launch->loops_over_tiles) groups = std::min(groups, context_->compute_units);
      if (const std::int64_t cluster = command.launch->cluster; cluster > 1)
        groups = std::min(groups, context_->compute_units / cluster * cluster);
      const auto group_size = static_cast<std::size_t>(command.launch->group_size);
      command.range = {1, {static_cast<std::size_t>(groups) * group_size, 1, 1}, {group_size}};
    }
  }

  /// All but the prologue.
  void launch(cl_command_queue queue) const {
    for (const Command& command : commands_) {
      if (!command.launch->in_prologue) enqueue(queue, command, nullptr);
    }
  }

  /// A launch that is skipped gives no event.
  void launch(cl_command_queue queue, std::size_t stage, cl_event* event = nullptr) const {
    enqueue(queue, commands_.at(stage), event);
  }

  /// Waits for the contents of each argument of a stage, or of each of its views. The buffers must all be alive.
  /// Numbers have no contents.
  [[nodiscard]] std::vector<std::vector<std::byte>> read_arguments(std::size_t stage) const {
    std::vector<std::vector<std::byte>> contents;
    const plan::Launch& launch = *commands_.at(stage).launch;
    for (const plan::Argument argument : launch.arguments) {
      const Buffer* const memory = buffer(argument);
      contents.emplace_back(static_cast<std::size_t>(memory == nullptr ? 0 : memory->bytes()));
      if (memory != nullptr) memory->read(contents.back());
    }
    std::vector<std::vector<std::byte>> viewed;
    for (const auto& [argument, offset, bytes, step_bytes] : launch.views) {
      const std::int64_t start =
          offset.at(sizes_) + (step_bytes == 0 ? 0 : number(launch.arguments.back()) * step_bytes.at(sizes_));
      const auto first = contents.at(argument).begin() + start;
      viewed.emplace_back(first, first + bytes.at(sizes_));
    }
    return launch.views.empty() ? contents : viewed;
  }

 private:
  struct Command {
    compute::kernel kernel;
    const plan::Launch* launch;
    Range range{};
  };

  /// One value, and the kernel arguments that take it.
  struct Slot {
    static constexpr std::uint64_t unset = ~std::uint64_t{0};

    std::vector<std::pair<cl_kernel, cl_uint>> uses;
    std::uint64_t identity = unset;
    const Buffer* buffer = nullptr;
  };

  [[nodiscard]] std::int64_t number(plan::Argument argument) const {
    return static_cast<std::int64_t>(slots_.at(static_cast<std::size_t>(argument.role)).at(argument.index).identity);
  }

  std::vector<Slot>& slots_of(Role role) { return slots_.at(static_cast<std::size_t>(role)); }

  void set(Role role, std::size_t index, std::uint64_t identity, std::size_t size, const void* value) {
    std::vector<Slot>& slots = slots_of(role);
    if (index >= slots.size()) slots.resize(index + 1);
    if (slots[index].identity == identity) return;
    Slot& slot = slots[index];
    slot.identity = Slot::unset;
    for (const auto& [kernel, position] : slot.uses) {
      require_success(clSetKernelArg(kernel, position, size, value), "set a kernel's argument");
    }
    slot.identity = identity;
  }

  void set_offsets(const Command& command) const {
    const plan::Launch& launch = *command.launch;
    for (cl_uint position = 0; position < launch.arguments.size(); ++position) {
      const auto [role, view] = launch.arguments[position];
      if (role != Role::offset) continue;
      const cl_long offset = launch.views.at(view).offset.at(sizes_);
      require_success(clSetKernelArg(command.kernel.get(), position, sizeof(offset), &offset),
                      "set a kernel's argument");
    }
  }

  /// The last of the `arguments`.
  void clear(cl_command_queue queue, std::span<const plan::Argument> arguments, const Dims& bytes) const {
    const cl_uchar zero = 0;
    for (std::size_t i = 0; const plan::Argument argument : arguments.last(bytes.size())) {
      const auto size = static_cast<std::size_t>(bytes[i++].at(sizes_));
      if (size != 0)
        require_success(clEnqueueFillBuffer(queue, buffer(argument)->get(), &zero, 1, 0, size, 0, nullptr, nullptr),
                        "clear the results of a kernel");
    }
  }

  // Boost.Compute's own enqueue makes an event for every launch, which small steps cannot afford.
  void enqueue(cl_command_queue queue, const Command& command, cl_event* event) const {
    if (command.launch->user) clear(queue, command.launch->arguments, command.launch->user->cleared);
    const auto& [axes, global, local] = command.range;
    if (command.range.items() == 0) return;
    const cl_int status = clEnqueueNDRangeKernel(queue, command.kernel.get(), axes, nullptr, global.data(),
                                                 local[0] == 0 ? nullptr : local.data(), 0, nullptr, event);
    if (status != CL_SUCCESS) throw_status(status, "launch " + command.launch->kernel);
    pace_.count_launch(*context_, queue);
  }

  const Context* context_;
  plan::Plan plan_;
  SizeValues sizes_;
  std::vector<Command> commands_;
  std::array<std::vector<Slot>, static_cast<std::size_t>(Role::stride) + 1> slots_;
  mutable Pace pace_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
