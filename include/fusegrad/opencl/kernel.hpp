// Writes one kernel: its comment, its arguments, and the way from a work-group's number to a task and a tile.
#pragma once

#include <fusegrad/compiler/tile/print.hpp>
#include <fusegrad/opencl/backend.hpp>
#include <fusegrad/opencl/scan.hpp>
#include <locale>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class KernelWriter {
 public:
  KernelWriter(const compiler::Module& module, const compiler::TensorNames& names, const Backend& backend,
               const compiler::Kernel& kernel)
      : backend_(&backend),
        kernel_(&kernel),
        text_{&module, &names, backend.is_host(), backend.narrows_to_bf16(), backend.has_true_barriers()} {}

  /// Appends the kernel to `source`, unless one is there that differs only in names, as those of equal layers do.
  plan::Launch write(compiler::NamePool& kernel_names, std::string& source) && {
    const std::string name = compiler::name_of(*kernel_);
    const std::optional<compiler::LocalMemoryPlan>& floor = kernel_->mlp;
    const Task& first = kernel_->tasks[0];
    text_.items = floor ? floor->items : backend_->items_for(first.domain, first.tiling);
    plan::Launch launch{.kernel = {},
                        .arguments = {},
                        .grids = grids(),
                        .group_size = text_.items,
                        .loops_over_tiles = backend_->is_host()};
    write_body();
    const std::string definition = signature(launch) + text_.out.text() + "}\n";

    const auto [taken, is_new] =
        kernel_names.take_for(fmt::format("{}{}", launch.group_size, without_names(definition)), name);
    launch.kernel = taken;
    if (is_new) {
      source += "\n" + comment();
      if (backend_->is_host()) source += fmt::format("__attribute__((noinline)) void {}_work{}", taken, definition);
      source += fmt::format("__kernel __attribute__((reqd_work_group_size({}, 1, 1)))\nvoid {}{}", launch.group_size,
                            taken, backend_->is_host() ? entry_to(taken + "_work") : definition);
    }
    return launch;
  }

 private:
  [[nodiscard]] std::vector<plan::Grid> grids() const {
    std::vector<plan::Grid> all;
    if (const std::optional<compiler::LocalMemoryPlan>& floor = kernel_->mlp) all.push_back(floor->grid());
    std::ranges::transform(kernel_->independent(), std::back_inserter(all), &Task::grid);
    return all;
  }

  /// The code with numbers for its tensors, and no lines of comment.
  [[nodiscard]] std::string without_names(std::string_view code) const {
    std::unordered_map<std::string_view, std::size_t> numbers;
    for (const compiler::Tensor tensor : kernel_->tensors) numbers.emplace((*text_.names)(tensor), numbers.size());
    const auto in_word = [](char c) { return c == '_' || std::isalnum(c, std::locale::classic()); };
    std::string plain;
    while (!code.empty()) {
      const bool remark = code.starts_with("// ");
      const auto word = static_cast<std::size_t>(std::ranges::find_if_not(code, in_word) - code.begin());
      const std::string_view token = code.substr(0, remark ? code.find('\n') : std::max<std::size_t>(word, 1));
      if (!remark) plain += numbers.contains(token) ? fmt::format("${}", numbers.at(token)) : std::string(token);
      code.remove_prefix(token.size());
    }
    return plain;
  }

  /// The parameters, and the first lines of the body.
  [[nodiscard]] std::string signature(plan::Launch& launch) {
    using Role = plan::Argument::Role;
    const compiler::Module& module = *text_.module;
    std::vector<std::string> parameters;
    for (const compiler::Tensor tensor : kernel_->tensors) {
      launch.arguments.push_back(module.buffers.at(tensor));
      // A barrier does not order the accesses through a restricted pointer.
      const bool is_passed_on = kernel_->tasks.back().is_fused_pool && kernel_->writes(tensor) && !backend_->is_host();
      parameters.push_back(fmt::format("__global {}{}* {}{}", kernel_->writes(tensor) ? "" : "const ",
                                       stored_type_of(tensor->element()), is_passed_on ? "" : "restrict ",
                                       (*text_.names)(tensor)));
    }
    Writer variables(1);
    if (!backend_->is_host()) variables.line("const int item = get_local_id(0) & {};", launch.group_size - 1);
    const bool gated = kernel_->any_value(std::mem_fn(&Instruction::updates_state));
    if (gated || kernel_->any_value([](const Instruction& value) { return value.is<tile::Check>(); })) {
      launch.arguments.insert(launch.arguments.end(), {{Role::status}, {Role::stamp}});
      parameters.insert(parameters.end(), {"__global uint* status", "long stamp"});
      if (gated) variables.line("const bool healthy = status[0] == 0 || status[0] == (uint)stamp;");
      if (has_guards()) variables.line("int spoiled = 0;");
    }
    if (module.limits.max_batch != compiler::Limits{}.max_batch) {
      launch.arguments.push_back({Role::batch});
      parameters.emplace_back("long batch_size");
      variables.line("const Index batch = batch_size;");
    }
    parameters_ = parameters;
    if (backend_->is_host()) {
      if (text_.local_bytes > 0) parameters.emplace_back("__local uint4* restrict local_memory");
      parameters.emplace_back("Index first_group, Index groups");
    }
    return fmt::format("(\n    {}) {{\n{}{}", fmt::join(parameters, ",\n    "), variables.text(),
                       backend_->is_host() ? "" : local_memory());
  }

  [[nodiscard]] std::string local_memory() const {
    if (text_.local_bytes == 0) return "";
    // Warpgroups swizzle by the bits of an address.
    return fmt::format("  __local uint4 local_memory[{}] __attribute__((aligned({})));\n",
                       ceil_div(text_.local_bytes, 16), kernel_->tasks[0].tiling.worker_items > 32 ? 1024 : 128);
  }

  /// On a CPU a kernel only calls its work, since PoCL builds each kernel three times over. PoCL crashes if that
  /// function is static.
  [[nodiscard]] std::string entry_to(std::string_view work) const {
    std::string arguments;
    for (const std::string& parameter : parameters_) arguments += parameter.substr(parameter.rfind(' ') + 1) + ", ";
    return fmt::format("(\n    {}) {{\n{}  {}({}{}get_group_id(0), get_num_groups(0));\n}}\n",
                       fmt::join(parameters_, ",\n    "), local_memory(), work, arguments,
                       text_.local_bytes > 0 ? "local_memory, " : "");
  }

  [[nodiscard]] std::string comment() const {
    Writer head;
    if (const std::optional<compiler::LocalMemoryPlan>& floor = kernel_->mlp) {
      head.line("// resident: {} rows, {} at a time through {} stages", to_string(floor->rows), floor->tile_rows,
                floor->stages);
    }
    for (const Task& task : std::span(kernel_->tasks).subspan(kernel_->stages().size())) {
      head.line("// {}", to_string(task.domain));
      for (const std::string& line : describe(task, *text_.names)) head.line("//   {}", line);
    }
    return head.text();
  }

  static std::string tile_count(const plan::Grid& grid) {
    std::int64_t fixed = 1;
    std::string text;
    for (const plan::Cut& cut : grid) {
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
    const std::vector<plan::Grid> all = grids();
    const std::size_t count = all.size();
    for (std::size_t i = 0; i < count && (count > 1 || backend_->is_host()); ++i) {
      out.line("const Index end{} = {}{};", i, i == 0 ? "" : fmt::format("end{} + ", i - 1), tile_count(all[i]));
    }
    if (backend_->is_host()) {
      const auto tiles = out.open("for (Index group = first_group; group < end{}; group += groups)", count - 1);
      write_tasks();
    } else {
      out.line("const Index group = get_group_id(0);");
      write_tasks();
    }
    if (has_guards()) out.line("if (spoiled) fail(status, stamp, {}, 0);", text_.module->graph.kept.size());
  }

  [[nodiscard]] bool has_guards() const { return kernel_->any_value(std::mem_fn(&Instruction::is_guarded)); }

  void write_tasks() {
    const std::size_t count = grids().size();
    const std::optional<compiler::LocalMemoryPlan>& floor = kernel_->mlp;
    for (std::size_t i = 0; i < count; ++i) {
      const auto branch = count == 1       ? Writer::nothing()
                          : i + 1 == count ? text_.out.open("else")
                                           : text_.out.open("{}if (group < end{})", i == 0 ? "" : "else ", i);
      text_.floor = floor && i == 0 ? &*floor : nullptr;
      if (text_.floor != nullptr) {
        backend_->lower_resident(text_, *kernel_);
        continue;
      }
      const Task& task = kernel_->independent()[i - (floor ? 1 : 0)];
      if (count > 1) text_.out.line("// {}", compiler::name_of(task));

      write_task(task, i == 0 ? "group" : fmt::format("(group - end{})", i - 1));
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
    if (task.domain.schedule == Schedule::matmul) {
      backend_->lower_contraction(text_, task);
      if (const Task& last = kernel_->tasks.back(); last.is_fused_pool) write_pool(last, task.tiling.tile);
    } else if (task.domain.schedule == Schedule::attention) {
      backend_->lower_attention(text_, task);
    } else {
      backend_->lower_sweep(text_, task);
    }
  }

  void write_pool(const Task& pool, const Block& tile) {
    Writer& out = text_.out;
    const std::int64_t window = pool.domain.k.factor();
    const std::int64_t runs = tile.n / pool.tiling.vector;
    if (!backend_->is_host()) out.global_barrier();
    const auto turns = out.open("for (int at = {}; at < {}; at += {})", backend_->is_host() ? "0" : "item",
                                tile.m / window * runs, text_.items);
    out.line("const Index row = row0 / {} + at / {}, column = column0 + at % {} * {};", window, runs, runs,
             pool.tiling.vector);
    const auto inside =
        out.open("if (row < {} && column < {})", compiler::to_code(pool.domain.m), compiler::to_code(pool.domain.n));
    write_depth_range(pool);
    Scope scope(text_, pool, {Axis::n, pool.tiling.vector});
    write_sweep(scope, {});
  }

  void write_depth_range(const Task& task) {
    const Domain& domain = task.domain;
    const std::string depth = compiler::to_code(domain.k);
    if (domain.splits == 1) {
      if (domain.schedule != Schedule::pointwise) text_.out.line("const Index depth_begin = 0, depth_end = {};", depth);
      return;
    }
    declare_share(text_.out, "depth", "part", domain.k, domain.splits);
  }

  const Backend* backend_;
  const compiler::Kernel* kernel_;
  KernelText text_;
  std::vector<std::string> parameters_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
