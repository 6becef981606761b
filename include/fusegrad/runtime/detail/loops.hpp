// Runs a plan that has loops: repeats their stages, hands the states from step to step, and keeps checkpoints.
#pragma once

#include <cmath>
#include <cstring>
#include <functional>
#include <fusegrad/runtime/detail/binder.hpp>
#include <fusegrad/runtime/detail/launcher.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// What a loop remembers of its latest run. Its buffers only grow.
struct LoopMemory {
  using Buffers = std::vector<BufferPtr>;
  using States = std::vector<const Buffer*>;  ///< One for each carry.

  std::int64_t count = 0;
  std::int64_t stride = 1;
  std::vector<States> checkpoints;
  std::vector<Buffers> spare;  ///< Two sets of states, which take turns.
  std::vector<Buffers> kept;   ///< The checkpoints, or a segment.
  BufferPtr tape;              ///< These two instead, for a loop in registers.
  BufferPtr pause;

  [[nodiscard]] std::int64_t bytes() const {
    std::int64_t total = (tape ? tape->bytes() : 0) + (pause ? pause->bytes() : 0);
    for (const std::vector<Buffers>* sets : {&spare, &kept}) {
      for (const Buffers& set : *sets) {
        for (const BufferPtr& buffer : set) total += buffer ? buffer->bytes() : 0;
      }
    }
    return total;
  }
};

/// One step of the plan, without its prologue.
class LoopRunner {
 public:
  using Role = plan::Argument::Role;
  using States = LoopMemory::States;
  using Launch = std::function<void(std::size_t stage)>;

  struct Call {
    std::shared_ptr<Context> context;
    const Binder* binder;
    const SizeValues* sizes;
    cl_command_queue queue;
    Launch launch;  ///< Puts a stage into that queue.
  };

  LoopRunner(Launcher& launcher, std::vector<LoopMemory>& memories, Call call)
      : launcher_(&launcher), loops_(launcher.plan().loops), memories_(&memories), call_(std::move(call)) {
    memories.resize(loops_.size());
  }

  void run() { run_stages(0, launcher_->plan().stages.size(), 0); }

 private:
  /// The loops among these stages are found from `first_loop` on.
  void run_stages(std::size_t stage, std::size_t end, std::size_t first_loop) {
    for (std::size_t index = first_loop; index < loops_.size() && loops_[index].first_stage < end; ++index) {
      if (loops_[index].first_stage < stage) continue;  // it was inside the one before
      for (; stage < loops_[index].first_stage; ++stage) run_stage(stage);
      run_loop(index);
      stage = loops_[index].end_stage;
    }
    for (; stage < end; ++stage) run_stage(stage);
  }

  void run_stage(std::size_t stage) const {
    if (!plan::in_prologue(launcher_->plan().stages[stage])) call_.launch(stage);
  }

  void run_loop(std::size_t index) {
    const plan::Loop& loop = loops_[index];
    LoopMemory& memory = memory_of(index);
    memory.count = loop.reverses ? memory_of(*loop.reverses).count : count_of(loop);
    memory.stride = loop.reverses ? memory_of(*loop.reverses).stride : stride_of(loop, memory.count);
    if (loop.tape) {
      run_kernel(index, *loop.tape);
    } else if (loop.is_relayed) {
      relay(index);
    } else if (loop.pace) {
      run_in_pieces(index, *loop.pace);
    } else if (loop.reverses) {
      reverse(index, *loop.reverses);
    } else {
      advance(index);
    }
    for (const plan::Carry& carry : loop.carries) {
      if (memory.count == 0) copy(buffer(carry.first), 0, buffer(carry.last), 0, carry.bytes.at(*call_.sizes));
    }
    for (const plan::Sequence& output : loop.outputs) {
      const std::int64_t bytes = output.bytes.at(*call_.sizes);
      clear(buffer(output.whole), memory.count * bytes, (loop.length.at(*call_.sizes) - memory.count) * bytes);
    }
  }

  /// A stride of 1 saves a run of the loop, which is worth twice the memory if each step is a whole segment.
  static std::int64_t stride_of(const plan::Loop& loop, std::int64_t count) {
    if (loop.condition) return 1;
    const auto each = static_cast<double>(loop.steps_each);
    const double root = std::sqrt(static_cast<double>(count) / each) / (each > 1 ? 2 : 1);
    return loop.checkpoint ? std::max<std::int64_t>(std::llround(std::ceil(root)), 1) : 1;
  }

  /// It has to wait for the device, unless the count is fixed or came from the host.
  [[nodiscard]] std::int64_t count_of(const plan::Loop& loop) const {
    if (!loop.given) return loop.count.at(*call_.sizes);
    std::int32_t count = 0;
    if (const HostData* host = loop.given->role == Role::input ? call_.binder->host(loop.given->index) : nullptr) {
      std::memcpy(&count, host->bytes.data(), sizeof(count));
    } else {
      count = read<std::int32_t>(*buffer(*loop.given));
    }
    return count < 0 || count > loop.length.at(*call_.sizes) ? 0 : count;
  }

  template <Element T>
  [[nodiscard]] T read(const Buffer& scalar) const {
    T value{};
    require_success(
        clEnqueueReadBuffer(call_.queue, scalar.get(), CL_TRUE, 0, sizeof(value), &value, 0, nullptr, nullptr),
        "read the count of a loop");
    return value;
  }

  void run_kernel(std::size_t index, std::size_t tape) {
    const plan::Loop& loop = loops_[index];
    LoopMemory& memory = memory_of(index);
    const std::int64_t checkpoints = loop.has_reverse ? (memory.count + memory.stride - 1) / memory.stride : 0;
    const Size bytes = loop.state_bytes * (loop.reverses ? memory.stride : checkpoints);
    launcher_->set(Role::scratch, tape, reserve(memory.tape, bytes, memory.count));
    launcher_->set_number(Role::count, index, memory.count);
    launcher_->set_number(Role::stride, index, memory.stride);

    // A launch takes whole segments, from the first on or from the last on.
    const std::int64_t unit = loop.has_reverse || loop.reverses ? memory.stride : 1;
    const std::int64_t steps =
        std::max<std::int64_t>(loop.pace.value_or(plan::Pace()).steps_at(*call_.sizes) / unit, 1) * unit;
    const std::int64_t pieces = std::max<std::int64_t>((memory.count + steps - 1) / steps, 1);
    launcher_->set(Role::scratch, loop.pause, reserve(memory.pause, pieces > 1 ? loop.pause_bytes : 0, memory.count));
    for (std::int64_t piece = 0; piece < pieces; ++piece) {
      const std::int64_t begin = (loop.reverses ? pieces - 1 - piece : piece) * steps;
      launcher_->set_number(Role::begin, index, begin);
      launcher_->set_number(Role::end, index, std::min(begin + steps, memory.count));
      call_.launch(loop.first_stage);
    }
  }

  void run_in_pieces(std::size_t index, const plan::Pace& pace) {
    const plan::Loop& loop = loops_[index];
    LoopMemory& memory = memory_of(index);
    const std::int64_t steps = pace.steps_at(*call_.sizes);
    States states = ends_of(loop, &plan::Carry::first);
    for (std::int64_t begin = 0; begin < memory.count; begin += steps) {
      const std::int64_t end = std::min(begin + steps, memory.count);
      States next =
          end == memory.count ? ends_of(loop, &plan::Carry::last) : room(index, memory.spare, begin / steps % 2);
      launcher_->set_number(Role::count, index, memory.count);
      launcher_->set_number(Role::end, index, end);
      if (const Buffer* counters = loop.counters ? buffer({Role::scratch, *loop.counters}) : nullptr)
        clear(counters, 0, counters->bytes());
      take_step(index, begin, states, next);
      states = std::move(next);
    }
  }

  void relay(std::size_t index) {
    const std::int64_t count = memory_of(index).count;
    const States first = ends_of(loops_[index], &plan::Carry::first);
    const States last = ends_of(loops_[index], &plan::Carry::last);
    for (const Role role : {Role::count, Role::end}) launcher_->set_number(role, index, count);
    for (std::int64_t step = 0; step <= count; ++step) take_step(index, step, first, last);
  }

  /// Which slice of the sequences belongs to a step.
  [[nodiscard]] std::int64_t slice_at(std::size_t index, std::int64_t step) const {
    return loops_[index].backwards ? memory_of(index).count - 1 - step : step;
  }

  /// Frees every other checkpoint, so that a loop whose end is unknown still keeps about the root of its steps.
  static void double_stride(LoopMemory& memory) {
    const std::size_t half = memory.checkpoints.size() / 2;
    for (std::size_t i = 0; i < half; ++i) {
      memory.checkpoints[i] = memory.checkpoints[2 * i];
      std::swap(memory.kept[i], memory.kept[(2 * i) + 1]);
    }
    memory.checkpoints.resize(half);
    memory.stride *= 2;
  }

  void advance(std::size_t index) {
    const plan::Loop& loop = loops_[index];
    LoopMemory& memory = memory_of(index);
    memory.checkpoints.clear();
    const bool grows = loop.condition && loop.has_reverse && loop.checkpoint;
    States states = ends_of(loop, &plan::Carry::first);
    for (std::int64_t step = 0; step < memory.count; ++step) {
      if (grows && step == 2 * memory.stride * memory.stride) double_stride(memory);
      if (loop.has_reverse && step % memory.stride == 0) memory.checkpoints.push_back(states);
      const bool keep = loop.has_reverse && (step + 1) % memory.stride == 0;
      States next = step + 1 == memory.count ? ends_of(loop, &plan::Carry::last)
                    : keep                   ? room(index, memory.kept, step / memory.stride)
                                             : room(index, memory.spare, step % 2);
      take_step(index, step, states, next);
      deliver(index, step);
      states = std::move(next);
      if (!loop.condition || step + 1 == memory.count || read<std::uint8_t>(*states[*loop.condition]) != 0) continue;
      memory.count = step + 1;
      for (std::size_t i = 0; const plan::Carry& carry : loop.carries)
        copy(states[i++], 0, buffer(carry.last), 0, carry.bytes.at(*call_.sizes));
    }
  }

  void reverse(std::size_t index, std::size_t forward) {
    const plan::Loop& loop = loops_[index];
    LoopMemory& memory = memory_of(index);
    States adjoints = ends_of(loop, &plan::Carry::first);
    std::vector<States> segment;
    for (std::int64_t step = memory.count; step-- > 0;) {
      if (segment.empty()) {
        segment.push_back(memory_of(forward).checkpoints.at(static_cast<std::size_t>(step / memory.stride)));
        for (std::int64_t again = step - (step % memory.stride); again < step; ++again) {
          States next = room(forward, memory.kept, again % memory.stride);
          take_step(forward, again, segment.back(), next);
          segment.push_back(std::move(next));
        }
      }
      enter(forward, step, segment.back());
      segment.pop_back();
      States next = step == 0 ? ends_of(loop, &plan::Carry::last) : room(index, memory.spare, step % 2);
      take_step(index, step, adjoints, next);
      deliver(index, step);
      adjoints = std::move(next);
    }
  }

  /// Gives a body's arguments their values for one step.
  void enter(std::size_t index, std::int64_t step, const States& states) {
    const plan::Loop& loop = loops_[index];
    launcher_->set_number(Role::begin, index, loop.pace ? step : slice_at(index, step));
    for (std::size_t i = 0; i < states.size(); ++i) launcher_->set(Role::scratch, loop.carries[i].before, states[i]);
    for (const plan::Sequence& input : loop.inputs) {
      const std::int64_t bytes = input.bytes.at(*call_.sizes);
      if (input.slice)
        copy(buffer(input.whole), slice_at(index, step) * bytes, buffer({Role::scratch, *input.slice}), 0, bytes);
    }
  }

  void take_step(std::size_t index, std::int64_t step, const States& states, const States& next) {
    const plan::Loop& loop = loops_[index];
    enter(index, step, states);
    for (std::size_t i = 0; i < next.size(); ++i) launcher_->set(Role::scratch, loop.carries[i].after, next[i]);
    run_stages(loop.first_stage, loop.end_stage, index + 1);
  }

  void deliver(std::size_t index, std::int64_t step) const {
    for (const plan::Sequence& output : loops_[index].outputs) {
      const std::int64_t bytes = output.bytes.at(*call_.sizes);
      if (output.slice)
        copy(buffer({Role::scratch, *output.slice}), 0, buffer(output.whole), slice_at(index, step) * bytes, bytes);
    }
  }

  [[nodiscard]] States ends_of(const plan::Loop& loop, plan::Argument plan::Carry::* end) const {
    States states;
    for (const plan::Carry& carry : loop.carries) states.push_back(buffer(carry.*end));
    return states;
  }

  /// One of the `sets`, with room for the states of a loop.
  States room(std::size_t index, std::vector<LoopMemory::Buffers>& sets, std::int64_t number) const {
    const std::vector<plan::Carry>& carries = loops_[index].carries;
    sets.resize(std::max(sets.size(), static_cast<std::size_t>(number) + 1), LoopMemory::Buffers(carries.size()));
    States states;
    for (BufferPtr& own : sets[static_cast<std::size_t>(number)]) {
      states.push_back(reserve(own, carries[states.size()].bytes, memory_of(index).count));
    }
    return states;
  }

  const Buffer* reserve(BufferPtr& own, Size bytes, std::int64_t count) const {
    if (bytes.at(*call_.sizes) <= (own ? own->bytes() : 0)) return own.get();
    own.reset();
    own = within([&] { return fmt::format("a scan of {} steps has no memory for its states", count); },
                 [&] { return Buffer::allocate(call_.context, bytes.at(*call_.sizes)); });
    return own.get();
  }

  void copy(const Buffer* from, std::int64_t start, const Buffer* to, std::int64_t place, std::int64_t bytes) const {
    if (bytes == 0) return;
    require_success(
        clEnqueueCopyBuffer(call_.queue, from->get(), to->get(), static_cast<std::size_t>(start),
                            static_cast<std::size_t>(place), static_cast<std::size_t>(bytes), 0, nullptr, nullptr),
        "copy for a step of a scan");
  }

  void clear(const Buffer* output, std::int64_t start, std::int64_t bytes) const {
    if (bytes == 0) return;
    const cl_uchar zero = 0;
    require_success(clEnqueueFillBuffer(call_.queue, output->get(), &zero, 1, static_cast<std::size_t>(start),
                                        static_cast<std::size_t>(bytes), 0, nullptr, nullptr),
                    "clear the outputs of a scan");
  }

  [[nodiscard]] const Buffer* buffer(plan::Argument argument) const { return launcher_->buffer(argument); }
  [[nodiscard]] LoopMemory& memory_of(std::size_t index) const { return (*memories_)[index]; }

  Launcher* launcher_;
  std::span<const plan::Loop> loops_;
  std::vector<LoopMemory>* memories_;
  Call call_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
