#include "variants.hpp"

#include <algorithm>
#include <fusegrad/core/format.hpp>
#include <fusegrad/opencl/generate.hpp>
#include <fusegrad/program/phases.hpp>
#include <iterator>
#include <map>
#include <memory>

namespace fusegrad::codegen {
namespace {

using detail::Module;
using Cells = std::vector<std::shared_ptr<detail::Cell>>;

constexpr std::int64_t kib = 1024;

/// A device takes the nearest of these whose limits it meets. The last runs wherever OpenCL does.
std::vector<Target> targets() {
  using enum TargetKind;
  std::vector<Target> all;
  for (const std::int64_t width : {16, 8, 4}) {
    for (const std::int64_t local_bytes : {512 * kib, 32 * kib}) {
      for (const std::int64_t cores : {2, 16}) all.push_back({cpu, 1, local_bytes, kib, width, cores, false});
    }
  }

  for (const std::int64_t units : {132, 40}) all.push_back({nvidia, 1024, plan::nvidia_local_bytes, 4 * kib, 4, units});
  all.push_back({nvidia, 1024, plan::hopper_local_bytes, 4 * kib, 4, 132, true, 9});
  all.push_back({gpu, 1024, plan::nvidia_local_bytes, kib, 4, 132});
  all.push_back({gpu, 256, plan::nvidia_local_bytes, kib, 4, 132});
  all.push_back({gpu, 256, 32 * kib, kib, 4, 32});
  all.push_back({gpu, 256, 32 * kib, kib, 4, 2, false});
  all.push_back({gpu, 64, 16 * kib, kib, 4, 8, false});
  all.push_back({gpu, 1, kib, kib, 4, 8, false});
  return all;
}

void validate(const Kernels::Entry& entry, const Module& module) {
  const auto refuse = [&](std::string_view why) {
    throw Error(ErrorCode::invalid_option, fmt::format("entry point \"{}\": {}", entry.name, why));
  };
  if (std::ranges::count(module.entries, entry.name, &Module::Entry::name) != 0) refuse("it is added twice");
  if (entry.options.batch < 1 || entry.options.max_batch.value_or(1) < 1)
    refuse("batch and max_batch must be at least 1");
}

/// Its states are places in `cells`, to which it adds its own.
Module::Entry compile_entry(const std::string& name, const detail::Described& step, const KernelOptions& chosen,
                            Cells& cells) {
  const CompileOptions options{.precision = chosen.precision,
                               .batch = std::min(chosen.batch, chosen.max_batch.value_or(chosen.batch)),
                               .fuse = chosen.fuse,
                               .tuning = chosen.tuning};
  Module::Entry entry{.name = name, .states = {}, .variants = {}, .traits = step.traits};
  std::map<std::string, std::size_t> known;
  for (const Target& target : targets()) {
    opencl::Generated generated = opencl::generate(step.graph, target, options);
    plan::Plan& plan = generated.plan;
    if (plan.max_batch < chosen.max_batch.value_or(0)) {
      throw Error(
          ErrorCode::unsupported,
          fmt::format("entry point \"{}\": its indices allow a batch of {}, below max_batch", name, plan.max_batch));
    }
    plan.max_batch = chosen.max_batch.value_or(plan.max_batch);
    plan.target = {};
    const auto [place, is_new] = known.emplace(detail::Archive::write(plan), entry.variants.size());
    if (is_new) entry.variants.push_back({{}, std::move(plan)});
    entry.variants[place->second].targets.push_back(target);
    for (std::size_t i = entry.states.size(); i < generated.cells.size(); ++i) {
      entry.states.push_back(cells.size());
      cells.push_back(generated.cells[i]);
    }
  }
  return entry;
}

Module::Entry compile_with_phases(const Kernels::Entry& source, bool data_parallel, Cells& cells) {
  const detail::Described step = detail::describe(source.graph);
  Module::Entry entry = compile_entry(source.name, step, source.options, cells);
  entry.is_data_parallel = data_parallel && !step.graph.descents.empty();
  if (!entry.is_data_parallel) return entry;
  for (const detail::Described& phase : detail::within([&] { return fmt::format("entry point \"{}\"", source.name); },
                                                       [&] { return detail::phases_of(step); })) {
    const std::string name = fmt::format("{} phase {}", source.name, entry.phases.size());
    entry.phases.push_back(compile_entry(name, phase, source.options, cells));
  }
  return entry;
}

Module::State state_of(const detail::NamedCell& state) {
  const detail::Cell& cell = *state.cell;
  return {state.name, cell.type,
          cell.storage ? detail::Fill{.kind = detail::Fill::Kind::bytes, .bytes = read(cell)} : cell.fill};
}

}  // namespace

Module compile_module(const Kernels& kernels, bool data_parallel) {
  if (kernels.entries().empty()) throw Error(ErrorCode::invalid_option, "define_kernels adds no entry point");
  Module module;
  Cells all;
  for (const Kernels::Entry& entry : kernels.entries()) {
    validate(entry, module);
    module.entries.push_back(compile_with_phases(entry, data_parallel, all));
  }
  std::ranges::transform(kernels.weights().members, std::back_inserter(all), &detail::NamedCell::cell);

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
