// What the lowerings of one kernel's tasks share.
#pragma once

#include <fusegrad/compiler/tile/names.hpp>
#include <fusegrad/targets/common/backend.hpp>
#include <fusegrad/targets/common/indices.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// The status buffer and the call's stamp: see `plan::Status`.
struct StatusParameters {
  Expr buffer;
  Expr stamp;
};

class Context : detail::Pinned {
 public:
  Context(const Backend& own, const compiler::Module& whole, const compiler::TensorNames& tensor_names,
          const compiler::Kernel& source, kir::Function& lowered)
      : backend(own), module(whole), names(tensor_names), kernel(source), function(lowered), out(lowered.body) {}

  const Backend& backend;
  const compiler::Module& module;
  const compiler::TensorNames& names;
  const compiler::Kernel& kernel;
  kir::Function& function;
  Builder out;
  MathCalls math_calls = backend.math_calls(kernel);
  StatusParameters status{};
  std::vector<Expr> buffers{};  ///< Where each of the kernel's tensors starts.
  /// Set while the stages of a loop are lowered.
  std::function<Expr(const tile::LocalLoad&, Vector)> load_local{};
  const LocalMemoryPlan* mlp = nullptr;  ///< Set while the stages of a fused MLP are lowered.

  [[nodiscard]] bool is_serial() const { return backend.is_serial(); }
  [[nodiscard]] std::int64_t items() const { return function.group_size; }
  [[nodiscard]] const plan::ComputeUnit& compute_unit() const { return plan::compute_unit_of(backend.target().family); }
  [[nodiscard]] std::int64_t item_registers() const { return compute_unit().item_registers; }
  [[nodiscard]] Expr item() const { return is_serial() ? 0 : var::item(); }

  [[nodiscard]] Expr group_id() const { return query("get_group_id", var::first_group()); }
  [[nodiscard]] Expr global_id() const { return query("get_global_id", var::first_group()); }
  [[nodiscard]] Expr group_count() const { return query("get_num_groups", var::groups()); }

  /// Finds the values of the task that reach its results only through a coarse rounding, and those that only plain
  /// arithmetic takes into such a rounding or into the update of a learned value.
  void note_tolerant_values(const Task& task) {
    is_rounded_.assign(task.values.size(), true);
    is_tolerant_.assign(task.values.size(), true);
    for (ValueId id = task.values.size(); id-- > 0;) {
      const Instruction& value = task.values[id];
      const bool passes_on = is_rounded_[id] && value.is<tile::Map, tile::Select, tile::Cast>();
      const bool tolerates = value.is_guarded() || (is_tolerant_[id] && is_plain_arithmetic(value));
      for (std::size_t i = 0; i < value.operands.size(); ++i) {
        if (!passes_on && (i > 0 || !backend.rounds_operand(task, value))) is_rounded_[value.operands[i]] = false;
        if (!tolerates && (i > 0 || !backend.rounds_operand(task, value))) is_tolerant_[value.operands[i]] = false;
      }
    }
  }

  [[nodiscard]] MathCalls math_calls_for(ValueId id) const {
    return math_calls == MathCalls::inlined && mlp == nullptr && id < is_rounded_.size() && is_rounded_[id]
               ? MathCalls::approximate
               : math_calls;
  }

  /// Whether an ulp or two make no difference to the value.
  [[nodiscard]] bool is_tolerant(ValueId id) const {
    return mlp == nullptr && id < is_tolerant_.size() && is_tolerant_[id];
  }

  /// Variables that belong to a tensor are named by this, so that equal layers have equal kernels.
  [[nodiscard]] std::size_t position_of(compiler::Tensor tensor) const {
    const auto found = std::ranges::find(kernel.tensors, compiler::storage_of(tensor));
    return static_cast<std::size_t>(found - kernel.tensors.begin());
  }
  [[nodiscard]] const Expr& buffer(compiler::Tensor tensor) const { return buffers.at(position_of(tensor)); }

  /// What to load a tensor from: its buffer, or a plain copy in local memory.
  [[nodiscard]] Expr source_of(compiler::Tensor tensor) const {
    for (std::size_t i = 0; mlp != nullptr && i < mlp->copies.size(); ++i) {
      if (mlp->copies[i].tensor == tensor && !mlp->copies[i].weights) return copy(i);
    }
    return buffer(tensor);
  }

  /// The arrays in local memory that a fused MLP's plan lists.
  [[nodiscard]] Expr slot(compiler::SlotId id) const { return array_for(mlp->slots[id].tile, numbered("slot", id)); }
  [[nodiscard]] Expr copy(std::size_t number) const {
    return array_for(mlp->copies[number].tile, numbered(mlp->copies[number].weights ? "weights" : "copy", number));
  }

  /// Declares an array through which work-items hand values over. Rather than keep a value across a barrier, PoCL 7 may
  /// load it again, when its place has long been reused. It repeats no volatile load.
  Expr exchange_array(Type element, std::int64_t offset, std::int64_t bytes) {
    return out.local_array(backend.target().barriers_in_branches ? element : element.as_volatile(), "exchange", offset,
                           bytes);
  }

  /// The mask tells the driver how small the number is.
  void declare_item(const Expr& local_id = kir::launch_query("get_local_id")) {
    if (!is_serial()) out.bind(var::item(), local_id & (ceil_pow2(items()) - 1));
  }

  /// Declares `item` again in this block. The addresses that follow from it are then computed here, where a driver
  /// would compute them all before the loop, and keep each in a register.
  void renew_item() { declare_item(backend.opaque(cast(i32, kir::launch_query("get_local_id")))); }

  void prefetch(const Expr& address) { out.evaluate(call(kir::none, "PREFETCH", {address})); }

  /// Records that check number `check` has failed, unless an earlier failure is on record.
  void fail(const Expr& stamp, std::size_t check, const Expr& value) {
    out.evaluate(call(kir::none, "fail", {status.buffer, stamp, check, value}));
  }

  /// Tests the scalar `x`, where `condition` holds.
  void check(const tile::Check& op, const Expr& x, const Expr& condition) {
    const std::size_t number = module.number_of(*op.check);
    const bool is_real = x.type().is_real();
    // One comparison for a range, since Mesa's llvmpipe gets the two that it stands for wrong.
    const Expr fails = is_real ? logical_not(is_finite(x))
                               : cast(kir::u64, cast(kir::i64, x)) >= cast(kir::u64, lower(op.limit, kir::i64));
    const auto failed = out.when(condition && fails);
    fail(status.stamp + 1, static_cast<std::size_t>(number), is_real ? call(i32, "isnan", {x}) : x);
  }

 private:
  [[nodiscard]] Expr query(std::string_view name, const Expr& parameter) const {
    return backend.outlines(function) ? parameter : kir::launch_query(name);
  }

  static Expr array_for(const LocalTile& tile, std::string_view name) {
    const Type element = tile.storage == ElementType::bfloat16 ? kir::u16 : register_type(tile.storage);
    return variable(element.pointer(Space::local), name);
  }

  static bool is_plain_arithmetic(const Instruction& value) {
    using enum ir::Arithmetic;
    return std::ranges::any_of(std::array{add, subtract, multiply, divide, negate},
                               [&](ir::Arithmetic function) { return applies(value, function); });
  }

  std::vector<bool> is_rounded_;
  std::vector<bool> is_tolerant_;
};

/// Where an element of a local-memory tile lies.
inline Expr offset_in(const LocalTile& tile, const Expr& line, const Expr& position) {
  return line * tile.pitch + (line & tile.skew) + position;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
