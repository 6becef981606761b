// What an Executable points to: it gives a plan's launches their memory, call after call. The plans of all size classes
// share the state, the status and that memory.
#pragma once

#include <cstdint>
#include <fusegrad/runtime/detail/binder.hpp>
#include <fusegrad/runtime/detail/buffer_storage.hpp>
#include <fusegrad/runtime/detail/footprint.hpp>
#include <fusegrad/runtime/detail/loaded_plan.hpp>
#include <fusegrad/runtime/detail/transfer.hpp>
#include <fusegrad/runtime/detail/watch.hpp>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class Runner : Pinned {
 public:
  using Role = plan::Argument::Role;
  using Results = std::span<const std::shared_ptr<DeviceTensor>>;

  Runner(std::shared_ptr<Context> context, std::vector<plan::Port> inputs, std::vector<plan::Port> outputs)
      : context_(std::move(context)),
        binder_(*context_, std::move(inputs)),
        outputs_(std::move(outputs)),
        uploads_(binder_.ports().size()) {
    pools_.resize(outputs_.size());
    for (auto& pool : pools_) pool = std::make_shared<BufferPool>(context_);
  }

  [[nodiscard]] const std::shared_ptr<Context>& context() const { return context_; }
  [[nodiscard]] const std::vector<plan::Port>& inputs() const { return binder_.ports(); }
  [[nodiscard]] const std::vector<plan::Port>& outputs() const { return outputs_; }
  /// That of the selected size class. Null until `load` has succeeded.
  [[nodiscard]] const LoadedPlan* selected() const { return selected_; }
  /// Likewise, and for a step that cannot fail.
  [[nodiscard]] Monitor* monitor() const { return watch_ ? watch_->monitor() : nullptr; }

  /// Returns false if no plan has been loaded for the class.
  bool select(const SizeValues& size_class) {
    const auto found = loaded_.find(size_class);
    if (found == loaded_.end()) return false;
    if (std::exchange(selected_, found->second.get()) != found->second.get()) sizes_.reset();
    return true;
  }

  /// Builds the kernels of a class, unless they could not take the `sizes` of a call. The first plan moves the state to
  /// the device. Throws ResourceLimit.
  void load(const SizeValues& size_class, plan::Plan plan, std::span<const std::shared_ptr<Cell>> cells,
            const SizeValues* sizes) {
    require_same_step(plan, cells);
    if (sizes != nullptr) require_within_limits(plan, *sizes);
    require_room(plan, sizes != nullptr ? *sizes : least_sizes(size_class));
    auto loaded = std::make_unique<LoadedPlan>(*context_, programs_, std::move(plan), size_class);
    if (!watch_) attach(loaded->plan(), cells);
    loaded->use(prologues_.try_emplace(loaded->plan().prologue_key, context_, loaded->plan(), storages_).first->second);
    for (std::size_t i = 0; i < states_.size(); ++i) loaded->launcher.set(Role::state, i, states_[i].get());
    if (monitor() != nullptr) loaded->launcher.set(Role::status, 0, &monitor()->status());
    scratch_.resize(std::max(scratch_.size(), loaded->temporaries.size()));
    loaded_.emplace(size_class, std::move(loaded));
  }

  // A step is these calls, in this order. Nothing reaches the device before `set_arguments`.

  [[nodiscard]] const std::optional<SizeValues>& sizes() const { return sizes_; }

  const SizeValues& bind(std::span<const Binding> bindings) { return binder_.bind(bindings); }

  /// After `select`, and needless for the same sizes as before.
  void resize(const SizeValues& sizes) {
    const plan::Plan& plan = selected_->plan();
    require_within_limits(plan, sizes);
    if (!selected_->checked_sizes ||
        !std::ranges::equal(sizes.entries(), selected_->checked_sizes->entries(), std::less_equal())) {
      require_room(plan, sizes);
      selected_->checked_sizes = sizes;
    }
    sizes_.reset();
    for (auto buffer = scratch_.begin(); const std::size_t i : selected_->temporaries) {
      within(
          [&] { return fmt::format("kernel {} has no memory for its results at {}", first_user(i), to_string(sizes)); },
          [&] { launcher().set(Role::scratch, i, reserve(*buffer++, plan.scratch[i].bytes(sizes))); });
    }
    launcher().set_sizes(sizes);
    sizes_ = sizes;
  }

  /// For the outputs [first, end).
  [[nodiscard]] std::vector<std::shared_ptr<DeviceTensor>> borrow_results(const SizeValues& sizes, std::size_t first,
                                                                          std::size_t end) const {
    std::vector<std::shared_ptr<DeviceTensor>> results;
    for (std::size_t i = first; i < end; ++i) {
      const TensorType& type = outputs_[i].type;
      DeviceTensor& result = *results.emplace_back(make_tensor(context_, {shape_at(type.shape, sizes), type.element}));
      result.buffer = within([&] { return fmt::format("result {}, a {}, has no memory", i, to_string(result.type)); },
                             [&] { return pools_[i]->borrow(result.bytes); });
    }
    return results;
  }

  /// Instead of `borrow_results`, for the caller's own.
  void require_usable(Results results, const SizeValues& sizes) const {
    for (std::size_t i = 0; i < results.size(); ++i) {
      const DeviceTensor& result = *results[i];
      const TensorType& wanted = outputs_[i].type;
      const auto refuse = [&](ErrorCode code, std::string_view why) {
        throw Error(code, fmt::format("the array for result {} {}", i, why));
      };
      if (result.context != context_) refuse(ErrorCode::bad_binding, "lives in another context than the step");
      if (!result.writable) refuse(ErrorCode::bad_binding, "is for reading only");
      if (result.type.element != wanted.element || !has_shape(result.type.shape, wanted.shape, sizes)) {
        refuse(result.type.element == wanted.element ? ErrorCode::shape_mismatch : ErrorCode::type_mismatch,
               fmt::format("is {}, and must be {}", to_string(result.type),
                           to_string(TensorType{shape_at(wanted.shape, sizes), wanted.element})));
      }
      for (std::size_t input = 0; input < inputs().size(); ++input) {
        if (const DeviceTensor* tensor = binder_.tensor(input); tensor != nullptr && tensor->overlaps(result)) {
          refuse(ErrorCode::bad_binding, fmt::format("overlaps input \"{}\"", inputs()[input].name));
        }
      }
      for (std::size_t other = 0; other < i; ++other) {
        if (results[other]->overlaps(result)) refuse(ErrorCode::bad_binding, fmt::format("overlaps result {}", other));
      }
    }
  }

  void set_arguments(Results results) {
    Verdicts verdicts;
    for (std::size_t i = 0; i < uploads_.size(); ++i) {
      if (DeviceTensor* tensor = binder_.tensor(i)) verdicts.inherit(tensor->verdicts());
    }
    for (std::size_t i = 0; i < uploads_.size(); ++i) {
      const HostData* host = binder_.host(i);
      launcher().set(Role::input, i, host != nullptr ? upload(i, *host) : binder_.tensor(i)->buffer.get());
    }
    verdicts = watch_->begin_call(std::move(verdicts));
    for (const std::size_t state : selected_->plan().updated) storages_[state]->touch();
    if (monitor() != nullptr) launcher().set_number(Role::stamp, 0, Monitor::stamp_of(monitor()->calls()));
    for (std::size_t i = 0; i < results.size(); ++i) {
      DeviceTensor& result = *results[i];
      launcher().set(Role::output, i, result.buffer.get());
      if (!result.base || result.base->bytes == result.bytes) result.verdicts().clear();
      result.verdicts().add(verdicts);
    }
  }

  void launch() {
    cl_command_queue queue = context_->queue.get();
    if (launcher().plan().loops.empty() && !selected_->prologue->is_stale()) {
      launcher().launch(queue);
      end_call(queue);
    } else {
      launch_each(queue, [&](std::size_t stage) { launcher().launch(queue, stage); });
    }
  }

  /// Instead of `launch`, for a caller that puts each stage into the `queue` itself.
  void launch_each(cl_command_queue queue, LoopRunner::Launch launch) {
    if (selected_->prologue->is_stale()) run_prologue(launch);
    LoopRunner(launcher(), selected_->loops, {context_, &binder_, &launcher().sizes(), queue, std::move(launch)}).run();
    end_call(queue);
  }

  void invalidate_prologues() {
    for (auto& [key, prologue] : prologues_) prologue.invalidate();
  }

  [[nodiscard]] std::int64_t device_bytes() const {
    std::int64_t total = 0;
    const auto count = [&](const BufferPtr& buffer) { total += buffer ? buffer->bytes() : 0; };
    std::ranges::for_each(states_, count);
    std::ranges::for_each(scratch_, count);
    for (const auto& [key, prologue] : prologues_) std::ranges::for_each(prologue.buffers(), count);
    std::ranges::for_each(uploads_, count, &Upload::buffer);
    for (const auto& [size_class, loaded] : loaded_) {
      for (const LoopMemory& loop : loaded->loops) total += loop.bytes();
    }
    for (const auto& pool : pools_) total += pool->bytes();
    return total;
  }

 private:
  /// Where one input's host data go.
  struct Upload {
    BufferPtr buffer;
    Staging staging;
  };

  void run_prologue(const LoopRunner::Launch& launch) const {
    for (std::size_t stage = 0; stage < selected_->plan().stages.size(); ++stage) {
      if (plan::in_prologue(selected_->plan().stages[stage])) launch(stage);
    }
    selected_->prologue->mark_fresh();
  }

  void end_call(cl_command_queue queue) const {
    if (monitor() != nullptr) monitor()->end_call();
    context_->submit(queue);
  }

  [[nodiscard]] Launcher& launcher() const { return selected_->launcher; }

  void require_same_step(const plan::Plan& plan, std::span<const std::shared_ptr<Cell>> cells) const {
    const auto same = [](const plan::Port& a, const plan::Port& b) { return a.name == b.name && a.type == b.type; };
    const auto type_of_cell = [](const auto& cell) -> const TensorType& { return cell->type; };
    if (!std::ranges::equal(plan.inputs, inputs(), same) ||
        !std::ranges::equal(plan.outputs, outputs_, {}, &plan::Port::type, &plan::Port::type) ||
        !std::ranges::equal(plan.states, cells, {}, &plan::Port::type, type_of_cell)) {
      internal_error("a plan does not have the inputs, outputs and states of its step");
    }
    if (selected_ != nullptr && (plan.checks != selected_->plan().checks || plan.updated != selected_->plan().updated))
      internal_error("two plans of one step differ in their checks or updates");
  }

  static void require_within_limits(const plan::Plan& plan, const SizeValues& sizes) {
    require(plan.requirements, sizes);
    if (sizes.batch() > plan.max_batch) {
      throw Error(ErrorCode::unsupported,
                  fmt::format("the step takes a batch of at most {}, and was given {}", plan.max_batch, sizes.batch()));
    }
  }

  static SizeValues least_sizes(SizeValues sizes) {
    for (const auto& [name, value] : sizes.entries()) sizes.set(name, 1);
    return sizes;
  }

  void require_room(const plan::Plan& plan, const SizeValues& sizes) const {
    Footprint(plan, sizes).require_room({context_->memory, context_->largest_buffer}, context_->name);
  }

  /// Moves the state to the device, and starts to watch for failures.
  void attach(const plan::Plan& plan, std::span<const std::shared_ptr<Cell>> cells) {
    std::vector<BufferStorage*> storages;
    for (const auto& cell : cells) storages.push_back(&BufferStorage::of(*cell, context_));
    watch_ = std::make_unique<Watch>(context_, plan, storages);
    for (const BufferStorage* storage : storages) states_.push_back(storage->buffer());
    storages_ = std::move(storages);
  }

  const Buffer* reserve(BufferPtr& buffer, std::int64_t bytes) const {
    if (bytes > (buffer ? buffer->bytes() : 0)) {
      buffer.reset();  // first, so that both need not fit
      buffer = Buffer::allocate(context_, bytes);
    }
    return buffer.get();
  }

  const Buffer* upload(std::size_t input, const HostData& host) {
    return within([&] { return fmt::format("input \"{}\" did not reach the device", inputs()[input].name); },
                  [&] {
                    const Buffer* buffer = reserve(uploads_[input].buffer, std::ssize(host.bytes));
                    if (!host.bytes.empty()) uploads_[input].staging.send(host.bytes, *buffer);
                    return buffer;
                  });
  }

  /// The name of the first kernel that takes a scratch buffer.
  [[nodiscard]] std::string first_user(std::size_t scratch) const {
    for (const plan::Stage& stage : launcher().plan().stages) {
      const auto& launch = std::get<plan::Launch>(stage);
      if (std::ranges::count(launch.arguments, plan::Argument{Role::scratch, scratch}) != 0) return launch.kernel;
    }
    return "scan";
  }

  std::shared_ptr<Context> context_;
  Binder binder_;
  std::vector<plan::Port> outputs_;
  std::vector<Upload> uploads_;
  std::vector<std::shared_ptr<BufferPool>> pools_;
  std::vector<BufferStorage*> storages_;
  std::vector<BufferPtr> states_;  // which keep those in this context
  std::vector<BufferPtr> scratch_;
  std::unique_ptr<Watch> watch_;
  BuiltPrograms programs_;
  std::map<std::uint64_t, Prologue> prologues_;               // by key
  std::map<SizeValues, std::unique_ptr<LoadedPlan>> loaded_;  // by size class
  LoadedPlan* selected_ = nullptr;
  std::optional<SizeValues> sizes_;  // that the selected plan's launches are set up for
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
