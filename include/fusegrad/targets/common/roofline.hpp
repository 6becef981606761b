// Kernels that only launch, copy and multiply, to find out how fast a device can.
#pragma once

#include <fusegrad/kernel/printer.hpp>
#include <fusegrad/plan/roofline.hpp>
#include <fusegrad/targets/common/lower.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// Twelve independent sums take `rounds` steps each. The result is never stored, which no driver can know. Returns the
/// multiply-adds of one work-item.
inline std::int64_t emit_multiply_adds(kir::Function& kernel, const Backend& backend, std::int64_t lanes,
                                       std::int64_t rounds) {
  constexpr std::int64_t count = 12;
  Builder out(kernel.body);
  const Expr to = kernel.add_parameter(kir::f32.pointer(Space::global), "to");
  const Expr x = out.let(
      "x", kir::launch_query("get_global_id") * constant(kir::f32, "1e-9f") * (lane_numbers(kir::f32, lanes) + 1));
  const Expr sums = out.array(x.type(), "sums", {count});
  const Expr total = out.var(x.type(), "total", 0);
  std::int64_t each = 0;
  for (std::int64_t s = 0; s < count; ++s) out.assign(sums[s], s + x);
  {
    const auto round = out.range("round", rounds, 1, kir::unroll_by(4));
    const auto s = out.unrolled("s", count);
    each = backend.multiply_add(out, sums[s], x);
  }
  for (std::int64_t s = 0; s < count; ++s) out.add_to(total, sums[s]);
  const auto never = out.when(call(kir::boolean, "any", {eq(total, -1)}));
  out.assign(to[0], 0);
  return rounds * count * each;
}

/// Each work-item copies `length` float4s.
inline void emit_copy(kir::Function& kernel, std::int64_t length) {
  Builder out(kernel.body);
  const Expr to = kernel.add_parameter(kir::f32.x(4).pointer(Space::global), "to", true);
  const Expr from = kernel.add_parameter(kir::f32.x(4).pointer(Space::global, true), "from", true);
  const Expr first = out.let(i32, "first", kir::launch_query("get_global_id") * length);
  const auto i = out.loop(variable(i32, "i"), first, first + length);
  out.assign(to[i], from[i]);
}

inline plan::RooflineProbe roofline_probe(const Backend& backend) {
  constexpr std::int64_t bytes = std::int64_t{128} << 20;  // beyond most caches
  const Target& target = backend.target();
  const bool is_serial = backend.is_serial();
  const std::int64_t items = is_serial ? 1 : floor_pow2(std::min<std::int64_t>(target.max_group_size, 256));
  const std::int64_t groups = target.compute_units * (is_serial ? 1 : 8);
  const std::int64_t length = is_serial ? 1 << 12 : 1;

  kir::Module module;
  for (const char* name : {"idle", "copy", "multiply"}) module.functions.push_back({.name = name, .group_size = items});
  module.functions[0].add_parameter(kir::f32.pointer(Space::global), "to");
  emit_copy(module.functions[1], length);
  const std::int64_t each = emit_multiply_adds(module.functions[2], backend, is_serial ? target.vector_width : 4,
                                               is_serial ? 1 << 19 : 1 << 10);
  complete(module, backend);

  const plan::Argument to{plan::Argument::Role::scratch, 0};
  const plan::Argument from{plan::Argument::Role::scratch, 1};
  const plan::Grid vectors{{bytes / 16, items * length}};
  plan::RooflineProbe probe{.plan = {}, .bytes = 2 * bytes, .multiply_adds = groups * items * each};
  probe.plan.target = target;
  probe.plan.source = to_source(module);
  probe.plan.scratch.assign(2, {{bytes}});
  probe.plan.stages = {
      plan::Launch{"idle", {to}, {{{1, 1}}}, items}, plan::Launch{"copy", {to, from}, {vectors}, items},
      plan::Launch{"copy", {from, to}, {vectors}, items}, plan::Launch{"multiply", {to}, {{{groups, 1}}}, items}};
  return probe;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
