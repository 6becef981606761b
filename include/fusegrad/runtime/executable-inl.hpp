#pragma once

#include <algorithm>
#include <cstdio>
#include <fusegrad/plan/size_classes.hpp>
#include <fusegrad/runtime/detail/choose.hpp>
#include <fusegrad/runtime/detail/runner.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <optional>

namespace fusegrad::inline FUSEGRAD_ABI {

struct Executable::Body {
  Body(const Device& device, detail::Recipe how)
      : recipe(std::move(how)),
        runner(device.context(), recipe.inputs, recipe.outputs),
        all_outputs(recipe.outputs.begin(), recipe.outputs.end() - static_cast<std::ptrdiff_t>(recipe.taps)),
        outputs(all_outputs.begin(), all_outputs.end() - static_cast<std::ptrdiff_t>(recipe.traits.hidden_outputs())),
        usual(plan::usual_sizes(plan::names_in(recipe.inputs), recipe.options)) {}

  [[nodiscard]] SizeValues size_class_of(const SizeValues& sizes) const {
    return recipe.size_class_of ? recipe.size_class_of(sizes) : plan::size_class_of(sizes, recipe.options);
  }

  /// Makes a class the selected one. If it is new, this plans and builds, for smaller and smaller targets until the
  /// kernels fit. It builds nothing for `sizes` that the plan must refuse.
  void select(const SizeValues& size_class, const SizeValues* sizes = nullptr) {
    constexpr std::int64_t warp = 32;
    constexpr std::int64_t least_local_bytes = 1024;  // OpenCL's embedded profile
    if (runner.select(size_class)) return;
    Target target = Device(runner.context()).target(recipe.options);
    while (!runner.select(size_class)) {
      try {
        runner.load(size_class, recipe.make_plan(target, size_class), recipe.cells, sizes);
      } catch (const detail::ResourceLimit& limit) {
        const Target tried = std::exchange(target, limit.smaller);
        if (target == tried || target.max_group_size < 1 || target.local_bytes < least_local_bytes) throw;
        if (target.kind == TargetKind::nvidia && target.max_group_size < warp) target.kind = TargetKind::gpu;
      } catch (const detail::UserKernelError&) {
        throw;
      } catch (const Error& error) {
        const bool forced = recipe.options.target || detail::target_from_environment();
        if (error.code() != ErrorCode::compilation_failed || !recipe.falls_back) throw;
        if (forced || target.kind == TargetKind::gpu) throw;
        fmt::print(stderr, "fusegrad: trying the slower gpu target, because {}\n", error.what());
        target.kind = TargetKind::gpu;
      }
    }
  }

  void prepare(const SizeValues& sizes) {
    if (runner.sizes() == sizes) return;
    select(size_class_of(sizes), &sizes);
    runner.resize(sizes);
  }

  /// Does all of a step but its launches.
  std::vector<std::shared_ptr<detail::DeviceTensor>> set_up(std::span<const Binding> bindings) {
    const SizeValues& sizes = runner.bind(bindings);
    prepare(sizes);
    auto results = runner.borrow_results(sizes, 0, outputs.size());
    set_arguments(results, sizes);
    results.resize(outputs.size());
    return results;
  }

  void set_up(std::span<const Binding> bindings, std::span<const AnyArray> results, std::size_t wanted) {
    if (results.size() != wanted) {
      throw Error(ErrorCode::bad_binding,
                  fmt::format("the step has {} results, and was given {} arrays for them", wanted, results.size()));
    }
    std::vector<std::shared_ptr<detail::DeviceTensor>> tensors(results.size());
    std::ranges::transform(results, tensors.begin(), &AnyArray::tensor);
    const SizeValues& sizes = runner.bind(bindings);
    runner.require_usable(tensors, sizes);
    prepare(sizes);
    set_arguments(tensors, sizes);
  }

  /// Hidden outputs, which are scalars, go to the same place each time unless there are `results` for them.
  void set_arguments(std::vector<std::shared_ptr<detail::DeviceTensor>>& results, const SizeValues& sizes) {
    if (results.size() < all_outputs.size()) {
      if (dropped.empty()) dropped = runner.borrow_results(0, outputs.size(), all_outputs.size());
      results.insert(results.end(), dropped.begin(), dropped.end());
    }
    taps.clear();  // so that their memory serves again
    taps = runner.borrow_results(sizes, all_outputs.size(), recipe.outputs.size());
    results.insert(results.end(), taps.begin(), taps.end());
    runner.set_arguments(results);
  }

  detail::Recipe recipe;
  detail::Runner runner;
  std::vector<plan::Port> all_outputs;  ///< Without the taps.
  std::vector<plan::Port> outputs;      ///< Without the hidden ones either.
  SizeValues usual;                     ///< Those of the options.
  std::vector<std::shared_ptr<detail::DeviceTensor>> dropped;
  std::vector<std::shared_ptr<detail::DeviceTensor>> taps;
  std::optional<std::vector<Executable>> phases;
};

FUSEGRAD_FUNC Executable::Executable(const Device& device, plan::Plan plan,
                                     std::vector<std::shared_ptr<detail::Cell>> cells)
    : body_(detail::make_owner<Body>(
          device, detail::Recipe{plan.inputs, plan.outputs, std::move(cells), {.size_classes = false}})) {
  body_->runner.load(body_->usual, std::move(plan), body_->recipe.cells, nullptr);
  body_->select(body_->usual);
}

FUSEGRAD_FUNC Executable::Executable(const Device& device, detail::Recipe recipe)
    : body_(detail::make_owner<Body>(device, std::move(recipe))) {
  const CompileOptions& options = body_->recipe.options;
  static_cast<void>(device.target(options));  // a bad option is reported here, not at the first call
  const auto is_given = [&](const SizeValues::Entry& size) {
    return plan::option_for(size.first, options).has_value();
  };
  if (!body_->recipe.size_class_of && std::ranges::all_of(body_->usual.entries(), is_given))
    body_->select(body_->usual);
}

FUSEGRAD_FUNC Device Executable::device() const { return Device(body_->runner.context()); }
FUSEGRAD_FUNC const std::vector<plan::Port>& Executable::inputs() const { return body_->recipe.inputs; }
FUSEGRAD_FUNC const std::vector<plan::Port>& Executable::outputs() const { return body_->outputs; }
FUSEGRAD_FUNC const std::vector<std::shared_ptr<detail::Cell>>& Executable::cells() const {
  return body_->recipe.cells;
}

FUSEGRAD_FUNC std::vector<std::shared_ptr<detail::Cell>> Executable::ordered_cells() const {
  std::vector<std::shared_ptr<detail::Cell>> ordered = cells();  // a bare plan has no other order
  std::ranges::transform(traits().order, ordered.begin(), [&](std::size_t state) { return cells().at(state); });
  std::erase_if(ordered, std::mem_fn(&detail::Cell::is_constant));
  return ordered;
}

FUSEGRAD_FUNC void Executable::prepare(const SizeValues& sizes) const { body_->prepare(completed(sizes)); }

FUSEGRAD_FUNC SizeValues Executable::completed(const SizeValues& sizes) const {
  SizeValues all = body_->runner.sizes().value_or(body_->usual);
  for (const auto& [name, value] : sizes.entries()) {
    if (all.find(name) != nullptr) all.set(name, value);
  }
  return all;
}

FUSEGRAD_FUNC std::vector<AnyArray> Executable::run(std::span<const Binding> bindings) const {
  auto results = body_->set_up(bindings);
  body_->runner.launch();
  return {std::make_move_iterator(results.begin()), std::make_move_iterator(results.end())};
}

FUSEGRAD_FUNC void Executable::run(std::span<const Binding> bindings, std::span<const AnyArray> results) const {
  body_->set_up(bindings, results, outputs().size());
  body_->runner.launch();
}

FUSEGRAD_FUNC void Executable::run(std::span<const Binding> bindings, std::span<const AnyArray> results,
                                   const std::function<void(std::size_t)>& started) const {
  body_->set_up(bindings, results, outputs().size());
  cl_command_queue queue = body_->runner.context()->queue.get();
  body_->runner.launch_each(queue, [&](std::size_t stage) {
    body_->runner.selected()->launcher.launch(queue, stage);
    if (!plan::in_prologue(plan().stages[stage])) started(stage);
  });
}

FUSEGRAD_FUNC std::vector<LaunchTime> Executable::profile(std::span<const Binding> bindings) const {
  const auto results = body_->set_up(bindings);
  const detail::Context& context = *body_->runner.context();
  context.finish();
  return detail::checked("profile", [&] {
    detail::compute::command_queue queue =
        detail::open_queue(context.context, context.device, CL_QUEUE_PROFILING_ENABLE);
    const detail::Launcher& launcher = body_->runner.selected()->launcher;
    std::vector<std::vector<detail::compute::event>> events(launcher.plan().stages.size());
    body_->runner.launch_each(queue.get(), [&](std::size_t stage) {
      detail::compute::event event;
      launcher.launch(queue.get(), stage, &event.get());
      if (event.get() != nullptr) events[stage].push_back(std::move(event));
    });
    queue.finish();
    std::vector<LaunchTime> times;
    for (std::size_t stage = 0; stage < events.size(); ++stage) {
      if (events[stage].empty()) continue;
      cl_ulong nanoseconds = 0;
      for (const detail::compute::event& event : events[stage]) {
        nanoseconds += event.get_profiling_info<cl_ulong>(CL_PROFILING_COMMAND_END) -
                       event.get_profiling_info<cl_ulong>(CL_PROFILING_COMMAND_START);
      }
      const auto& launch = std::get<plan::Launch>(launcher.plan().stages[stage]);
      times.push_back({launch.kernel, static_cast<double>(nanoseconds) / 1000, stage, std::ssize(events[stage]),
                       launch.in_prologue});
    }
    return times;
  });
}

FUSEGRAD_FUNC void Executable::invalidate_prologue() const { body_->runner.invalidate_prologues(); }

FUSEGRAD_FUNC void Executable::single_step(std::span<const Binding> bindings,
                                           const std::function<void(const LaunchRecord&)>& watch) const {
  const auto results = body_->set_up(bindings);
  const detail::Launcher& launcher = body_->runner.selected()->launcher;
  cl_command_queue queue = body_->runner.context()->queue.get();
  body_->runner.launch_each(queue, [&](std::size_t stage) {
    LaunchRecord record{.stage = stage, .before = launcher.read_arguments(stage)};
    launcher.launch(queue, stage);
    record.after = launcher.read_arguments(stage);
    watch(record);
  });
}

FUSEGRAD_FUNC const plan::Plan& Executable::plan() const {
  if (body_->runner.selected() == nullptr) body_->select(body_->size_class_of(body_->usual));
  return body_->runner.selected()->plan();
}

FUSEGRAD_FUNC std::optional<std::int64_t> Executable::size_class() const {
  const std::optional<SizeValues> sizes = tuned_sizes();
  return sizes ? std::optional(sizes->batch()) : std::nullopt;
}

FUSEGRAD_FUNC std::optional<SizeValues> Executable::tuned_sizes() const {
  const detail::LoadedPlan* const selected = body_->runner.selected();
  return selected != nullptr ? std::optional(selected->size_class) : std::nullopt;
}

FUSEGRAD_FUNC std::int64_t Executable::launches() const {
  return std::ranges::count(plan().stages, false, plan::in_prologue);
}

FUSEGRAD_FUNC std::optional<std::int64_t> Executable::last_batch() const {
  const std::optional<SizeValues>& sizes = body_->runner.sizes();
  return sizes ? std::optional(sizes->batch()) : std::nullopt;
}
FUSEGRAD_FUNC std::int64_t Executable::device_bytes() const { return body_->runner.device_bytes(); }

FUSEGRAD_FUNC const plan::Traits& Executable::traits() const { return body_->recipe.traits; }
FUSEGRAD_FUNC const std::vector<plan::Port>& Executable::all_outputs() const { return body_->all_outputs; }
FUSEGRAD_FUNC std::vector<AnyArray> Executable::taps() const {
  for (const auto& tap : body_->taps) tap->verdicts().clear();  // they are to show why a step has failed
  return {body_->taps.begin(), body_->taps.end()};
}

FUSEGRAD_FUNC void Executable::run_all(std::span<const Binding> bindings, std::span<const AnyArray> results) const {
  body_->set_up(bindings, results, all_outputs().size());
  body_->runner.launch();
}

FUSEGRAD_FUNC std::int64_t Executable::calls() const {
  const detail::Monitor* const monitor = body_->runner.monitor();
  return monitor != nullptr ? monitor->calls() : 0;
}

FUSEGRAD_FUNC std::optional<detail::Failure> Executable::last_failure() const {
  const detail::Monitor* const monitor = body_->runner.monitor();
  return monitor != nullptr ? monitor->last_failure() : std::nullopt;
}

FUSEGRAD_FUNC const std::vector<Executable>& Executable::phases() const {
  if (!body_->recipe.make_phases) throw Error(ErrorCode::unsupported, "a bare plan cannot be shared among ranks");
  std::optional<std::vector<Executable>>& phases = body_->phases;
  return phases ? *phases : phases.emplace(body_->recipe.make_phases(device()));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
