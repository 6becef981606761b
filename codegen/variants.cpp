#include "variants.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <fusegrad/core/format.hpp>
#include <fusegrad/ir/sizes.hpp>
#include <fusegrad/program/generate.hpp>
#include <fusegrad/program/phases.hpp>
#include <fusegrad/program/serial/generate.hpp>
#include <future>
#include <iterator>
#include <limits>
#include <map>
#include <memory>
#include <span>
#include <thread>

namespace fusegrad::codegen {
namespace {

using detail::Module;
using Cells = std::vector<std::shared_ptr<detail::Cell>>;

void validate(const Kernels::Entry& entry, const Module& module) {
  const auto refuse = [&](std::string_view why) {
    throw Error(ErrorCode::invalid_option, fmt::format("entry point \"{}\": {}", entry.name, why));
  };
  if (std::ranges::count(module.entries, entry.name, &Module::Entry::name) != 0) refuse("it is added twice");
  if (entry.options.batch < 1 || entry.options.max_batch.value_or(1) < 1)
    refuse("batch and max_batch must be at least 1");
}

/// The batch sizes beside `usual` that a stub is tuned for. Each costs a plan for every typical device, so they lie
/// farther apart than those of a program that is compiled at run time.
std::vector<std::int64_t> other_batches(std::int64_t usual, std::optional<std::int64_t> max_batch) {
  constexpr std::int64_t least_ratio = 4;
  std::vector<std::int64_t> batches;
  for (const std::int64_t wanted : {1, 16, 128, 1024, 8192, 65536}) {
    const std::int64_t batch = std::min(wanted, max_batch.value_or(wanted));
    const auto stands_apart = [&](std::int64_t other) {
      return std::max(batch, other) / least_ratio >= std::min(batch, other);
    };
    if (stands_apart(usual) && std::ranges::all_of(batches, stands_apart)) batches.push_back(batch);
  }
  return batches;
}

/// A plan for each of the targets, made on all cores.
std::vector<pipeline::Generated> generate_all(const ir::Graph& graph, std::span<const Target> targets,
                                              const CompileOptions& options) {
  std::vector<pipeline::Generated> plans(targets.size());
  std::atomic<std::size_t> taken = 0;
  const auto work = [&] {
    for (std::size_t i = taken++; i < targets.size(); i = taken++)
      plans[i] = pipeline::generate(graph, targets[i], options);
  };
  std::vector<std::future<void>> workers;
  while (workers.size() + 1 < std::min<std::size_t>(std::thread::hardware_concurrency(), targets.size()))
    workers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& worker : workers) worker.get();
  return plans;
}

/// Compiles one entry point, whose states are places in `cells`, to which it adds its own.
class EntryCompiler {
 public:
  EntryCompiler(const std::string& name, const detail::Described& step, const KernelOptions& options, Cells& cells)
      : graph_(&step.graph),
        options_(&options),
        cells_(&cells),
        entry_{.name = name, .states = {}, .variants = {}, .traits = step.traits} {
    const std::vector<Size> names = ir::names_in(ir::topological_order(step.graph));
    for (const NamedSize& size : options.sizes.all()) {  // the others are for other entry points
      if (std::ranges::count(names, Size::named(size.name)) != 0) sizes_.add(size);
    }
  }

  Module::Entry run() && {
    const std::int64_t usual = std::min(options_->batch, options_->max_batch.value_or(options_->batch));
    add_size_class(usual);
    if (options_->size_classes && takes_batch()) {
      // Unless it is asked for, a batch that needs wider indices is left out: few devices have room for it.
      const std::int64_t most = options_->max_batch.value_or(entry_.max_batch());
      for (const std::int64_t batch : other_batches(usual, options_->max_batch)) {
        if (batch <= most) add_size_class(batch);
      }
    }
    draw_borders();
    if (entry_.max_batch() < options_->max_batch.value_or(0)) {
      throw Error(ErrorCode::unsupported,
                  fmt::format("entry point \"{}\": its indices allow a batch of {}, below max_batch", entry_.name,
                              entry_.max_batch()));
    }
    return std::move(entry_);
  }

 private:
  [[nodiscard]] bool takes_batch() const {
    return std::ranges::count(plan::names_in(entry_.variants.front().plan.inputs), Size::batch()) != 0;
  }

  void add_size_class(std::int64_t batch) {
    const CompileOptions options{.precision = options_->precision,
                                 .batch = batch,
                                 .fuse = options_->fuse,
                                 .tuning = options_->tuning,
                                 .size_classes = false,
                                 .sizes = sizes_};
    std::int64_t max_batch = std::numeric_limits<std::int64_t>::max();
    const std::vector<Target> targets = pipeline::typical_targets();
    for (auto target = targets.begin(); auto& [plan, cells] : generate_all(*graph_, targets, options)) {
      plan.max_batch = std::min(plan.max_batch, options_->max_batch.value_or(plan.max_batch));
      max_batch = std::min(max_batch, plan.max_batch);
      plan.target = {};
      const auto [place, is_new] = known_.emplace(detail::Archive::write(plan), entry_.variants.size());
      if (is_new) entry_.variants.push_back({{}, std::move(plan)});
      entry_.variants[place->second].requests.push_back({*target++, batch});
      for (std::size_t i = entry_.states.size(); i < cells.size(); ++i) {
        entry_.states.push_back(cells_->size());
        cells_->push_back(cells[i]);
      }
    }
    entry_.size_classes.push_back({batch, max_batch});
  }

  /// A batch goes to the class that is nearest in ratio, if the indices of that allow it.
  void draw_borders() {
    std::vector<Module::SizeClass>& classes = entry_.size_classes;
    std::ranges::sort(classes, {}, &Module::SizeClass::batch);
    for (std::size_t i = 0; i + 1 < classes.size(); ++i) {
      const double middle =
          std::sqrt(static_cast<double>(classes[i].batch) * static_cast<double>(classes[i + 1].batch));
      classes[i].max_batch = std::min(classes[i].max_batch, static_cast<std::int64_t>(middle));
    }
  }

  const ir::Graph* graph_;
  const KernelOptions* options_;
  Cells* cells_;
  Module::Entry entry_;
  Sizes sizes_;
  std::map<std::string, std::size_t> known_;  // the variants, by their plans as text
};

Module::Entry compile_with_phases(const Kernels::Entry& source, bool data_parallel, Cells& cells) {
  const detail::Described step = detail::describe(source.graph);
  Module::Entry entry = EntryCompiler(source.name, step, source.options, cells).run();
  entry.is_data_parallel = data_parallel && !step.graph.descents.empty();
  if (!entry.is_data_parallel) return entry;
  for (const detail::Described& phase : detail::within([&] { return fmt::format("entry point \"{}\"", source.name); },
                                                       [&] { return detail::phases_of(step); })) {
    const std::string name = fmt::format("{} phase {}", source.name, entry.phases.size());
    entry.phases.push_back(EntryCompiler(name, phase, source.options, cells).run());
  }
  return entry;
}

Module::State state_of(const detail::NamedCell& state) {
  const detail::Cell& cell = *state.cell;
  return {state.name, cell.type,
          cell.storage ? detail::Fill{.kind = detail::Fill::Kind::bytes, .bytes = read(cell)} : cell.fill, cell.role};
}

void add_cells(std::span<const Kernels::Entry> entries, Cells& cells) {
  for (const Kernels::Entry& entry : entries) {
    for (const ir::Value& value : ir::topological_order(entry.graph)) {
      if (const auto* state = value->as<ir::op::State>()) cells.push_back(state->cell);
    }
  }
}

}  // namespace

std::vector<detail::NamedCell> named_states(const Kernels& kernels) {
  Cells all;
  add_cells(kernels.entries(), all);
  add_cells(kernels.functions(), all);
  std::ranges::transform(kernels.weights().members, std::back_inserter(all), &detail::NamedCell::cell);
  return detail::named_apart(all);
}

std::vector<StubFunction> compile_functions(const Kernels& kernels) {
  const std::vector<detail::NamedCell> states = named_states(kernels);
  std::vector<StubFunction> functions;
  for (const auto& [name, graph, options] : kernels.functions()) {
    if (std::ranges::count(functions, name, &StubFunction::name) != 0)
      throw Error(ErrorCode::invalid_option, fmt::format("the function \"{}\" is added twice", name));
    pipeline::GeneratedFunction generated = pipeline::generate_function(name, graph, {}, options.sizes);
    StubFunction& function = functions.emplace_back(StubFunction{name, std::move(generated.source)});
    for (const auto& cell : generated.cells)
      function.states.push_back(std::ranges::find(states, cell, &detail::NamedCell::cell)->name);
  }
  return functions;
}

Module compile_module(const Kernels& kernels, bool data_parallel) {
  if (kernels.entries().empty() && kernels.functions().empty())
    throw Error(ErrorCode::invalid_option, "define_kernels adds no entry point");
  Module module;
  Cells all;
  for (const Kernels::Entry& entry : kernels.entries()) {
    validate(entry, module);
    module.entries.push_back(compile_with_phases(entry, data_parallel, all));
  }
  std::ranges::transform(named_states(kernels), std::back_inserter(all), &detail::NamedCell::cell);

  std::map<std::shared_ptr<detail::Cell>, std::size_t> places;
  for (const detail::NamedCell& state : detail::named_apart(all)) {
    places.emplace(state.cell, module.states.size());
    module.states.push_back(state_of(state));
  }
  const auto place_states = [&](Module::Entry& entry) {
    for (std::size_t& state : entry.states) state = places.at(all[state]);
  };
  for (Module::Entry& entry : module.entries) {
    place_states(entry);
    std::ranges::for_each(entry.phases, place_states);
  }
  for (const auto& [path, cell] : kernels.weights().members) {
    if (std::ranges::count(module.weights, path, &Module::Weight::path) != 0) {
      throw Error(ErrorCode::invalid_option,
                  fmt::format("add_model: two models have a member \"{}\". Add one struct that holds both", path));
    }
    module.weights.push_back({path, places.at(cell)});
  }
  return module;
}

}  // namespace fusegrad::codegen
