// A kernel's parameters, and the way from those to each of its tensors.
#pragma once

#include <fusegrad/compiler/loops/assembly.hpp>
#include <fusegrad/targets/common/context.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

class ParameterLowering {
 public:
  ParameterLowering(Context& context, const compiler::Piece& piece, plan::Launch& launch)
      : context_(context), kernel_(context.kernel), piece_(piece), launch_(launch) {}

  void lower() {
    std::vector<plan::View> views;
    views.reserve(kernel_.tensors.size());
    for (const compiler::Tensor tensor : kernel_.tensors) views.push_back(declare(tensor));
    declare_status();
    for (std::size_t i = 0; const auto& [name, value] : piece_.module.sizes.entries())
      context_.out.bind(var::size(name), add({Role::size, i++}, kir::i64,
                                             name == Size::batch() ? "batch_size" : "size_" + to_string(name)));
    std::vector<Expr> offsets;
    offsets.reserve(views.size());
    for (const compiler::Tensor tensor : kernel_.tensors) offsets.push_back(declare_offset(tensor, offsets.size()));
    const bool has_slices = std::ranges::any_of(views, [](const plan::View& view) { return view.step_bytes != 0; });
    const Expr step = has_slices ? add(piece_.step, kir::i64, "slice") : Expr();

    for (const plan::View& view : views) {
      const compiler::Tensor tensor = kernel_.tensors[context_.buffers.size()];
      Expr start = context_.function.parameters[view.argument].variable;
      if (is_in_arena(tensor)) {
        const Expr place = pointer_to(memory_type(tensor->element()), start + offsets[context_.buffers.size()]);
        start = context_.out.let(context_.names(tensor), place);
      } else if (view.step_bytes != 0) {
        const Expr first = step * targets::lower(view.step_bytes / bytes_of(tensor->element()));
        start = context_.out.let(numbered("slice", view.argument), start + first);
      }
      context_.buffers.push_back(start);
    }
    // An operand that is overwritten is read through the result's pointer, which can then stay restricted.
    for (std::size_t i = 0; const compiler::Tensor tensor : kernel_.tensors)
      context_.buffers[i++] = Expr(context_.buffer(kernel_.successor_of(tensor)));
    if (has_slices || !arenas_.empty()) launch_.views = std::move(views);
  }

 private:
  using Role = plan::Argument::Role;

  [[nodiscard]] bool is_in_arena(compiler::Tensor tensor) const { return piece_.module.offsets.contains(tensor); }

  Expr add(plan::Argument argument, Type type, std::string name, bool is_restrict = false) {
    launch_.arguments.push_back(argument);
    return context_.function.add_parameter(type, std::move(name), is_restrict);
  }

  /// An arena has one parameter for the tensors that the kernel only reads, and one for the others.
  plan::View declare(compiler::Tensor tensor) {
    const plan::Argument buffer = piece_.module.buffers.at(tensor);
    const bool writes = kernel_.writes(tensor);
    // A barrier does not order the accesses through a restricted pointer.
    const bool is_restrict = !writes || !kernel_.tasks.back().is_fused_pool || context_.is_serial();
    const std::size_t next = launch_.arguments.size();
    if (!is_in_arena(tensor)) {
      add(buffer, memory_type(tensor->element()).pointer(Space::global, !writes), context_.names(tensor), is_restrict);
      plan::View view = piece_.module.view_of(tensor, next);
      if (piece_.slices.contains(buffer)) view.step_bytes = byte_count(piece_.slices.at(buffer));
      return view;
    }
    const auto [arena, is_new] = arenas_.try_emplace({buffer, writes}, next);
    if (is_new) add(buffer, kir::u8.pointer(Space::global, !writes), numbered("arena", next), is_restrict);
    return piece_.module.view_of(tensor, arena->second);
  }

  /// Of a tensor in an arena. A kernel that serves several launches takes it from each.
  Expr declare_offset(compiler::Tensor tensor, std::size_t view) {
    if (!is_in_arena(tensor)) return {};
    return kernel_.is_repeated ? add({Role::offset, view}, kir::i64, numbered("offset", view))
                               : targets::lower(piece_.module.offsets.at(tensor), kir::i64);
  }

  void declare_status() {
    const bool updates = kernel_.any_value(std::mem_fn(&Instruction::updates_state));
    const bool can_stall = piece_.staged_loop && piece_.staged_loop->tiling.waits();
    if (!updates && !can_stall && !kernel_.any_value([](const Instruction& x) { return x.is<tile::Check>(); })) return;
    const auto& [status, stamp] = context_.status = {add({Role::status}, kir::u32.pointer(Space::global), "status"),
                                                     add({Role::stamp}, kir::i64, "stamp")};
    if (updates) context_.out.bind(var::healthy(), eq(status[0], 0) || eq(status[0], cast(kir::u32, stamp)));
  }

  Context& context_;
  const compiler::Kernel& kernel_;
  const compiler::Piece& piece_;
  plan::Launch& launch_;
  std::map<std::pair<plan::Argument, bool>, std::size_t> arenas_;  ///< Their positions among the parameters.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
