#pragma once

#include <algorithm>
#include <fusegrad/core/format.hpp>
#include <fusegrad/plan/size_classes.hpp>
#include <fusegrad/plan/variants.hpp>
#include <fusegrad/runtime/detail/module.hpp>
#include <fusegrad/runtime/stub.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// The plan of a size class that suits the device best among those that run on it.
inline plan::Plan choose_variant(const Module::Entry& entry, const Target& device, std::int64_t size_class) {
  const plan::Plan* best = nullptr;
  Target best_target;
  for (const Module::Variant& variant : entry.variants) {
    for (const auto& [target, batch] : variant.requests) {
      if (batch != size_class || !plan::runs_on(target, device) ||
          (best != nullptr && plan::merit(target, device) <= plan::merit(best_target, device)))
        continue;
      best = &variant.plan;
      best_target = target;
    }
  }
  if (best == nullptr) {
    throw Error(
        ErrorCode::program_not_found,
        fmt::format("no variant of \"{}\" fits work-groups of {} with {} bytes of local memory and {} of arguments",
                    entry.name, device.max_group_size, device.local_bytes, device.argument_bytes));
  }
  plan::Plan plan = *best;
  plan.target = best_target;
  return plan;
}

FUSEGRAD_FUNC std::shared_ptr<Cell> cell_named(std::span<const std::shared_ptr<Cell>> cells, std::string_view name) {
  std::vector<std::string_view> names;
  for (const auto& cell : cells) {
    if (cell->name == name) return cell;
    names.emplace_back(cell->name);
  }
  throw Error(ErrorCode::bad_binding,
              fmt::format("the stub has no state \"{}\"; it has: {}", name, fmt::join(names, ", ")));
}

/// What the entry points of one stub share.
struct StubParts {
  std::shared_ptr<const Module> module;
  std::vector<std::shared_ptr<Cell>> cells;
  StubOptions options;

  /// `entry` is one of the module's.
  [[nodiscard]] Recipe recipe_of(const Module::Entry& entry) const {
    const plan::Plan& any = entry.variants.front().plan;
    const std::shared_ptr<const Module::Entry> held(module, &entry);
    Recipe recipe{.inputs = any.inputs,
                  .outputs = any.outputs,
                  .cells = {},
                  .options = {.target = options.target, .max_group_size = options.max_group_size},
                  .make_plan =
                      [held](const Target& target, const SizeValues& sizes) {
                        return choose_variant(
                            *held, target,
                            sizes.find(Size::batch()) != nullptr ? sizes.batch() : held->size_classes.front().batch);
                      },
                  .falls_back = true,
                  .make_phases = [parts = *this, held](const Device& device) { return parts.phases_of(*held, device); },
                  .traits = entry.traits,
                  .size_class_of =
                      [held](SizeValues sizes) {
                        for (const auto& [name, value] : sizes.entries())
                          sizes.set(name, name == Size::batch() ? held->size_class_of(value) : plan::usual_batch);
                        return sizes;
                      }};
    for (const std::size_t state : entry.states) recipe.cells.push_back(cells.at(state));
    return recipe;
  }

  [[nodiscard]] std::vector<Executable> phases_of(const Module::Entry& entry, const Device& device) const {
    if (!entry.is_data_parallel) {
      throw Error(ErrorCode::unsupported, fmt::format("entry point \"{}\" cannot be shared among ranks: it must train "
                                                      "something, and fusegrad_add_kernels() needs DATA_PARALLEL",
                                                      entry.name));
    }
    std::vector<Executable> phases;
    phases.reserve(entry.phases.size());
    for (const Module::Entry& phase : entry.phases) phases.emplace_back(device, recipe_of(phase));
    return phases;
  }
};

}  // namespace detail

FUSEGRAD_FUNC Stub::Stub(Device device, const StubOptions& options, std::span<const std::string_view> text)
    : device_(std::move(device)), options_(options) {
  std::string whole;
  for (const std::string_view piece : text) whole += piece;
  auto module = std::make_shared<detail::Module>(detail::Archive::read<detail::Module>(whole));
  for (auto& [name, type, fill, role] : module->states) {
    cells_.push_back(std::make_shared<detail::Cell>(
        detail::Cell{.name = name, .type = type, .fill = std::move(fill), .role = role}));
  }
  module_ = {std::move(module)};
}

FUSEGRAD_FUNC Executable Stub::entry_point(std::size_t index) const {
  return {device_, detail::StubParts{module_.shared(), cells_, options_}.recipe_of(module_->entries.at(index))};
}

FUSEGRAD_FUNC std::vector<std::shared_ptr<detail::Cell>> Stub::ordered_cells() const {
  std::vector<std::shared_ptr<detail::Cell>> ordered;
  for (const detail::Module::Entry& entry : module_->entries) {
    for (const std::size_t state : entry.traits.order) ordered.push_back(cells_.at(entry.states.at(state)));
  }
  ordered.insert(ordered.end(), cells_.begin(), cells_.end());  // a model may have members that no step uses
  std::erase_if(ordered, std::mem_fn(&detail::Cell::is_constant));
  return ordered;
}

FUSEGRAD_FUNC std::vector<plan::Port> Stub::states() const {
  std::vector<plan::Port> ports(cells_.size());
  std::ranges::transform(cells_, ports.begin(), [](const auto& cell) { return plan::Port{cell->name, cell->type}; });
  return ports;
}

FUSEGRAD_FUNC Weights Stub::weights() const {
  if (module_->weights.empty()) {
    throw Error(ErrorCode::bad_binding, "the stub knows no model: call kernels.add_model(model) in define_kernels");
  }
  Weights weights;
  for (const auto& [path, state] : module_->weights) weights.members.push_back({path, cells_.at(state)});
  return weights;
}

FUSEGRAD_FUNC std::shared_ptr<detail::Cell> Stub::find_cell(std::string_view name, ElementType element) const {
  std::shared_ptr<detail::Cell> cell = detail::cell_named(cells_, name);
  if (cell->type.element == element) return cell;
  throw Error(ErrorCode::type_mismatch, fmt::format("state \"{}\" is {}, and was asked for as {}", name,
                                                    to_string(cell->type), name_of(element)));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
