// Writes one kernel: its comment, its arguments, and the way from a work-group's number to a task and a tile.
#pragma once

#include <fusegrad/compiler/print.hpp>
#include <fusegrad/opencl/backend.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class KernelWriter {
 public:
  KernelWriter(const compiler::Module& module, const compiler::TensorNames& names, const Backend& backend,
               const compiler::Kernel& kernel)
      : backend_(&backend), kernel_(&kernel), text_{&module, &names, !backend.is_host()} {}

  /// Appends the kernel to `source`.
  plan::Launch write(compiler::NamePool& kernel_names, std::string& source) && {
    const std::vector<Task>& tasks = kernel_->tasks;
    std::string name = compiler::name_of(tasks[0]);
    if (name[0] <= '9') name = "the_" + name;  // a user's name may start with a digit
    if (tasks.size() > 1) name += fmt::format("_and_{}_more", tasks.size() - 1);
    plan::Launch launch{.kernel = kernel_names.take(name + "_kernel"),  // none of OpenCL's own words ends so

                        .arguments = {},
                        .grids = {},
                        .group_size = backend_->group_size(),
                        .loops_over_tiles = backend_->is_host()};
    for (const Task& task : tasks) launch.grids.push_back(task.grid());
    write_body();
    source += "\n" + head(launch) + text_.out.text() + "}\n";
    return launch;
  }

 private:
  [[nodiscard]] std::string head(plan::Launch& launch) const {
    using Role = plan::Argument::Role;
    const compiler::Module& module = *text_.module;
    std::vector<std::string> parameters;
    for (const compiler::Tensor tensor : kernel_->tensors) {
      const bool written =
          kernel_->any_value([&](const Instruction& value) { return value.writes() && value.tensor() == tensor; });
      launch.arguments.push_back(module.homes.at(tensor));
      parameters.push_back(fmt::format("__global {}{}* restrict {}", written ? "" : "const ",
                                       stored_type_of(tensor->element()), (*text_.names)(tensor)));
    }
    Writer variables(1);
    if (!backend_->is_host()) variables.line("const int item = get_local_id(0) & {};", launch.group_size - 1);
    const bool gated = !module.graph.kept.empty() && kernel_->any_value(std::mem_fn(&Instruction::updates_state));
    if (gated || kernel_->any_value([](const Instruction& value) { return value.is<tile::Check>(); })) {
      launch.arguments.push_back({Role::status});
      parameters.emplace_back("__global int* status");
      if (gated) variables.line("const bool healthy = status[0] == 0;");
    }
    if (module.limits.max_batch != compiler::Limits{}.max_batch) {
      launch.arguments.push_back({Role::batch});
      parameters.emplace_back("long batch_size");
      variables.line("const Index batch = batch_size;");
    }
    if (text_.local_bytes > 0) {
      variables.line("__local uint4 local_memory[{}] __attribute__((aligned(128)));", ceil_div(text_.local_bytes, 16));
    }

    Writer head;
    for (const Task& task : kernel_->tasks) {
      head.line("// {}", to_string(task.domain));
      for (const std::string& line : describe(task, *text_.names)) head.line("//   {}", line);
    }
    head.line("__kernel __attribute__((reqd_work_group_size({}, 1, 1)))", launch.group_size);
    head.line("void {}(\n    {}) {{", launch.kernel, fmt::join(parameters, ",\n    "));
    return head.text() + variables.text();
  }

  static std::string tile_count(const Task& task) {
    std::int64_t fixed = 1;
    std::string text;
    for (const plan::Cut& cut : task.grid()) {
      if (cut.extent.is_fixed()) {
        fixed *= ceil_div(cut.extent.factor(), cut.tile);
      } else {
        text += tiles_along(cut.extent, cut.tile) + " * ";
      }
    }
    return fixed == 1 && !text.empty() ? text.substr(0, text.size() - 3) : text + std::to_string(fixed);
  }

  void write_body() {
    Writer& out = text_.out;
    const std::size_t count = kernel_->tasks.size();
    for (std::size_t i = 0; i < count && (count > 1 || backend_->is_host()); ++i) {
      out.line("const Index end{} = {}{};", i, i == 0 ? "" : fmt::format("end{} + ", i - 1),
               tile_count(kernel_->tasks[i]));
    }
    if (backend_->is_host()) {
      const auto tiles =
          out.open("for (Index group = get_group_id(0); group < end{}; group += get_num_groups(0))", count - 1);
      write_tasks();
    } else {
      out.line("const Index group = get_group_id(0);");
      write_tasks();
    }
  }

  void write_tasks() {
    const std::size_t count = kernel_->tasks.size();
    if (count == 1) {
      write_task(kernel_->tasks[0], "group");
      return;
    }
    for (std::size_t i = 0; i < count; ++i) {
      const auto branch =
          i + 1 == count ? text_.out.open("else") : text_.out.open("{}if (group < end{})", i == 0 ? "" : "else ", i);
      text_.out.line("// {}", compiler::name_of(kernel_->tasks[i]));
      write_task(kernel_->tasks[i], i == 0 ? "group" : fmt::format("(group - end{})", i - 1));
    }
  }

  void write_task(const Task& task, std::string number) {
    Writer& out = text_.out;
    const plan::Grid grid = task.grid();
    constexpr std::array<std::string_view, 4> corners{"part", "slice", "row0", "column0"};
    const auto is_cut = [](const plan::Cut& cut) { return !cut.extent.at_most(cut.tile); };
    for (std::size_t axis = grid.size(); axis-- > 0;) {
      const plan::Cut& cut = grid[axis];
      if (!is_cut(cut)) {
        if (axis >= 2) out.line("const Index {} = 0;", corners.at(axis));
        continue;
      }
      const std::string tiles = tiles_along(cut.extent, cut.tile);
      const bool outermost = std::ranges::none_of(std::span(grid).first(axis), is_cut);
      out.line("const Index {} = {};", corners.at(axis),
               times(outermost ? number : fmt::format("{} % {}", number, tiles), cut.tile));
      number += " / " + tiles;
    }
    write_depth_range(task);
    if (task.domain.schedule == Schedule::contraction) {
      backend_->lower_contraction(text_, task);
    } else {
      backend_->lower_sweep(text_, task);
    }
  }

  /// The last parts may be empty: they then begin and end at 0.
  void write_depth_range(const Task& task) {
    const Domain& domain = task.domain;
    const std::string depth = compiler::to_code(domain.depth);
    if (domain.parts == 1) {
      if (domain.schedule != Schedule::map) text_.out.line("const Index depth_begin = 0, depth_end = {};", depth);
      return;
    }
    constexpr std::int64_t step = ir::share_unit;
    text_.out.line("const Index share = {} * {};", tiles_along(domain.depth, step * domain.parts), step);
    text_.out.line("const Index depth_begin = part * share < {} ? part * share : 0;", depth);
    text_.out.line("const Index depth_end = part * share < {0} ? least(depth_begin + share, {0}) : 0;", depth);
  }

  const Backend* backend_;
  const compiler::Kernel* kernel_;
  KernelText text_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
