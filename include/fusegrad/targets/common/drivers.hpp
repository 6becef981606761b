// Keeps kernels clear of the known bugs of drivers. docs/reliability.md lists them.
#pragma once

#include <fusegrad/kernel/analysis.hpp>
#include <fusegrad/kernel/passes.hpp>
#include <fusegrad/targets/common/vocabulary.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// Appends a kernel for work-groups of one as a call of a function that does its work, and which PoCL leaves alone. It
/// would compile the kernel's own body three times over, and version 7 can run a branch of that twice. No kernel's name
/// has two underscores in a row.
inline void add_outlined(kir::Function kernel, kir::Module& module) {
  const std::int64_t bytes = local_bytes(kernel.body);
  kir::Function work{kernel.name + "__work", std::exchange(kernel.comment, {}), kernel.parameters,
                     std::exchange(kernel.body, {}), false};
  drop_barriers(work.body);
  std::vector<Expr> arguments(kernel.parameters.size());
  std::ranges::transform(kernel.parameters, arguments.begin(), &kir::Parameter::variable);
  const auto pass = [&](const Expr& variable, const Expr& value) {
    work.parameters.push_back({variable, variable.type().is_pointer()});
    arguments.push_back(value);
  };
  if (bytes > 0) pass(kir::local_memory(), kir::local_memory());
  pass(var::first_group(), kir::launch_query("get_group_id"));
  pass(var::groups(), kir::launch_query("get_num_groups"));
  Builder(kernel.body).evaluate(Expr(kir::Node{kir::Op::call, kir::none, std::move(arguments), work.name}));
  allocate_local_memory(kernel, bytes);
  module.functions.push_back(std::move(work));
  module.functions.push_back(std::move(kernel));
}

/// Intel's CPU runtime moves scalar arithmetic on 32-bit integers into vector registers if it includes a minimum or a
/// maximum, and then gets a bitwise complement wrong. Its optimizer makes all three out of other operations. So each
/// result is hidden from it.
inline void shield_integers(kir::Body& body) {
  const auto is_word = [](const Expr& x) { return x.type() == i32 || x.type() == kir::u32; };
  const auto shield = [&](Expr& x) {
    if ((x->op == kir::Op::formula || x->op == kir::Op::select) && is_word(x) && is_word(x->operands.back()))
      x = call(x.type(), "shielded_" + name_of(x.type()), {x});
  };
  for_each_body(body, [&](kir::Body& own) {
    for (kir::Stmt& statement : own) {
      if (auto* declare = std::get_if<kir::Declare>(&statement.kind)) std::ranges::for_each(declare->initial, shield);
      if (auto* assign = std::get_if<kir::Assign>(&statement.kind)) shield(assign->value);
    }
  });
}

inline void avoid_driver_bugs(kir::Module& module, bool may_run_on_cpu, bool is_serial) {
  module.shields_barriers = may_run_on_cpu && !is_serial;
  for (kir::Function& function : module.functions) {
    if (may_run_on_cpu) shield_integers(function.body);
    if (!function.is_kernel) continue;
    // NVIDIA's driver has made a faulty kernel of one that required a part of a warp, and gains nothing by knowing
    // that.
    if (function.group_size == 1 || function.group_size >= 32)
      function.attributes.push_back(call(kir::none, "reqd_work_group_size", {function.group_size, 1, 1}));
    // Intel's CPU runtime can crash when it vectorizes across work-items. Vectorized or not, it can lose a value that
    // lives across a barrier.
    if (may_run_on_cpu)
      function.attributes.push_back(call(kir::none, has_barrier(function.body) ? "UNOPTIMIZED" : "UNVECTORIZED"));
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
