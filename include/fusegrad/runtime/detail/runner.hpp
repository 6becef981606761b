// What an Executable points to: it gives a plan's launches their memory, call after call.
#pragma once

#include <cstdint>
#include <fusegrad/runtime/detail/binder.hpp>
#include <fusegrad/runtime/detail/buffer_storage.hpp>
#include <fusegrad/runtime/detail/footprint.hpp>
#include <fusegrad/runtime/detail/launcher.hpp>
#include <fusegrad/runtime/detail/loops.hpp>
#include <fusegrad/runtime/detail/transfer.hpp>
#include <fusegrad/runtime/detail/watch.hpp>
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
  /// Null until `load` has succeeded.
  [[nodiscard]] const Launcher* launcher() const { return launcher_.get(); }
  /// Likewise, and for a plan that cannot fail.
  [[nodiscard]] Monitor* monitor() const { return watch_ ? watch_->monitor() : nullptr; }

  /// Builds the kernels, and moves the state to the device. Throws ResourceLimit.
  void load(plan::Plan plan, std::span<const std::shared_ptr<Cell>> cells) {
    const auto same = [](const plan::Port& a, const plan::Port& b) { return a.name == b.name && a.type == b.type; };
    const auto type_of_cell = [](const auto& cell) -> const TensorType& { return cell->type; };
    if (!std::ranges::equal(plan.inputs, inputs(), same) ||
        !std::ranges::equal(plan.outputs, outputs_, {}, &plan::Port::type, &plan::Port::type) ||
        !std::ranges::equal(plan.states, cells, {}, &plan::Port::type, type_of_cell)) {
      internal_error("a plan does not have the inputs, outputs and states of its step");
    }
    require_room(plan, 1);
    auto launcher = std::make_unique<Launcher>(*context_, std::move(plan));
    std::vector<BufferStorage*> storages;
    for (const auto& cell : cells) storages.push_back(&BufferStorage::of(*cell, context_));
    for (const BufferStorage* storage : storages) {
      launcher->set(Role::state, states_.size(), storage->buffer().get());
      states_.push_back(storage->buffer());
    }
    watch_ = std::make_unique<Watch>(context_, launcher->plan(), std::move(storages));
    if (monitor() != nullptr) launcher->set(Role::status, 0, &monitor()->status());
    scratch_.resize(launcher->plan().scratch.size());
    launcher_ = std::move(launcher);
  }

  // A step is these calls, in this order. Nothing reaches the device before `set_arguments`.

  [[nodiscard]] std::optional<std::int64_t> batch() const { return batch_; }

  /// Returns the batch size.
  std::int64_t bind(std::span<const Binding> bindings) { return binder_.bind(bindings); }

  void resize(std::int64_t batch) {
    if (batch_ == batch) return;
    const plan::Plan& plan = launcher_->plan();
    if (batch < plan.min_batch) {
      throw Error(
          ErrorCode::reduction_failed,
          fmt::format("a maximum, minimum or median over the batch needs a batch of at least {}, and was given {}",
                      plan.min_batch, batch));
    }
    if (batch > plan.max_batch) {
      throw Error(ErrorCode::unsupported,
                  fmt::format("the step takes a batch of at most {}, and was given {}", plan.max_batch, batch));
    }
    require_room(plan, batch);
    batch_.reset();
    for (std::size_t i = 0; i < scratch_.size(); ++i) {
      within(
          [&] { return fmt::format("kernel {} has no memory for its results at a batch of {}", first_user(i), batch); },
          [&] { launcher_->set(Role::scratch, i, reserve(scratch_[i], plan.scratch[i].bytes(batch))); });
    }
    launcher_->set_batch(batch);
    batch_ = batch;
  }

  /// For the outputs [first, end).
  [[nodiscard]] std::vector<std::shared_ptr<DeviceTensor>> borrow_results(std::int64_t batch, std::size_t first,
                                                                          std::size_t end) const {
    std::vector<std::shared_ptr<DeviceTensor>> results;
    for (std::size_t i = first; i < end; ++i) {
      const TensorType& type = outputs_[i].type;
      DeviceTensor& result = *results.emplace_back(make_tensor(context_, {at_batch(type.shape, batch), type.element}));
      result.buffer = within([&] { return fmt::format("result {}, a {}, has no memory", i, to_string(result.type)); },
                             [&] { return pools_[i]->borrow(result.bytes); });
    }
    return results;
  }

  /// Instead of `borrow_results`, for the caller's own.
  void require_usable(Results results, std::int64_t batch) const {
    for (std::size_t i = 0; i < results.size(); ++i) {
      const DeviceTensor& result = *results[i];
      const TensorType& wanted = outputs_[i].type;
      const auto refuse = [&](ErrorCode code, std::string_view why) {
        throw Error(code, fmt::format("the array for result {} {}", i, why));
      };
      if (result.context != context_) refuse(ErrorCode::bad_binding, "lives in another context than the step");
      if (!result.writable) refuse(ErrorCode::bad_binding, "is for reading only");
      if (result.type.element != wanted.element || !has_shape(result.type.shape, wanted.shape, batch)) {
        refuse(result.type.element == wanted.element ? ErrorCode::shape_mismatch : ErrorCode::type_mismatch,
               fmt::format("is {}, and must be {}", to_string(result.type),
                           to_string(TensorType{at_batch(wanted.shape, batch), wanted.element})));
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
      launcher_->set(Role::input, i, host != nullptr ? upload(i, *host) : binder_.tensor(i)->buffer.get());
    }
    verdicts = watch_->begin_call(std::move(verdicts));
    if (monitor() != nullptr) launcher_->set_number(Role::stamp, 0, Monitor::stamp_of(monitor()->calls()));
    for (std::size_t i = 0; i < results.size(); ++i) {
      DeviceTensor& result = *results[i];
      launcher_->set(Role::output, i, result.buffer.get());
      if (!result.base || result.base->bytes == result.bytes) result.verdicts().clear();
      result.verdicts().add(verdicts);
    }
  }

  void launch() {
    cl_command_queue queue = context_->queue.get();
    if (launcher_->plan().loops.empty()) {
      launcher_->launch(queue);
      end_call();
    } else {
      launch_each(queue, [&](std::size_t stage) { launcher_->launch(queue, stage); });
    }
  }

  /// Instead of `launch`, for a caller that puts each stage into the `queue` itself.
  void launch_each(cl_command_queue queue, LoopRunner::Launch launch) {
    LoopRunner(*launcher_, loops_, {context_, &binder_, batch_.value_or(0), queue, std::move(launch)}).run();
    end_call();
  }

  [[nodiscard]] std::int64_t device_bytes() const {
    std::int64_t total = 0;
    const auto count = [&](const BufferPtr& buffer) { total += buffer ? buffer->bytes() : 0; };
    std::ranges::for_each(states_, count);
    std::ranges::for_each(scratch_, count);
    std::ranges::for_each(uploads_, count, &Upload::buffer);
    for (const LoopMemory& loop : loops_) total += loop.bytes();
    for (const auto& pool : pools_) total += pool->bytes();
    return total;
  }

 private:
  /// Where one input's host data go.
  struct Upload {
    BufferPtr buffer;
    Staging staging;
  };

  void end_call() const {
    if (monitor() != nullptr) monitor()->end_call();
  }

  void require_room(const plan::Plan& plan, std::int64_t batch) {
    if (batch <= roomy_batch_) return;
    Footprint(plan, batch).require_room({context_->memory, context_->largest_buffer}, context_->name);
    if (launcher_) roomy_batch_ = batch;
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
    for (const plan::Stage& stage : launcher_->plan().stages) {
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
  std::vector<BufferPtr> states_;
  std::vector<BufferPtr> scratch_;
  std::vector<LoopMemory> loops_;
  std::unique_ptr<Watch> watch_;
  std::unique_ptr<Launcher> launcher_;
  std::optional<std::int64_t> batch_;
  std::int64_t roomy_batch_ = -1;  // the largest that is known to fit
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
