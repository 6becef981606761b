// Which operands of a matmul are loads and nothing else, and can go to local memory without passing through registers.
#pragma once

#include <bit>
#include <fusegrad/compiler/passes/matmul_operands.hpp>
#include <fusegrad/targets/common/indices.hpp>
#include <fusegrad/targets/gpu/mma.hpp>
#include <numeric>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

/// An operand that is no more than a load, or a load with zeros around it.
struct PlainLoad {
  tile::Load load;
  std::optional<ValueId> guard{};  ///< Where it is false the operand is 0, and the index may lie outside the tensor.
  std::int64_t shift = 0;          ///< To subtract from the index.

  static std::optional<PlainLoad> of(const Task& task, const Operand& operand) {
    const auto unwidened = [&](ValueId id) -> const Instruction& {
      const Instruction& value = task.values[id];
      return value.is<tile::Cast>() && value.element == ElementType::float32 ? task.values[value.operands[0]] : value;
    };
    const Instruction& outer = unwidened(operand.value);
    const bool is_padded = outer.is<tile::Select>() && is_padding(task, outer, operand);
    const Instruction& value = is_padded ? unwidened(outer.operands[1]) : outer;
    if (!value.is<tile::Load>() || !value.operands.empty()) return std::nullopt;
    PlainLoad plain{*value.as<tile::Load>()};
    if (is_padded) plain.guard_with(outer.operands[0]);
    return plain;
  }

  [[nodiscard]] Expr position() const { return lower(load.index) - shift; }

  /// Whether its index takes the position along the axis apart, as that of an image's windows does.
  [[nodiscard]] bool divides(Axis axis) const {
    return std::ranges::any_of(load.index.terms, [&](const compiler::Term& term) {
      return term.atom->kind != compiler::Atom::Kind::axis && axes_of(term.atom->operand).contains(axis);
    });
  }

  /// Whether it has so few lines that all work-groups would queue for them in the second-level cache.
  [[nodiscard]] bool is_small() const {
    return (load.tensor->count() * bytes_of(load.tensor->element())).at_most(4 << 10);
  }

  /// Whether its lines are pieced together from runs that are a sector of memory or cut one, as the windows of an image
  /// with few channels are.
  [[nodiscard]] bool has_short_runs(const Operand& operand) const {
    constexpr std::int64_t sector = 32;
    return std::ranges::any_of(load.index.terms, [&](const compiler::Term& term) {
      const compiler::Atom& atom = *term.atom;
      const std::int64_t bytes = atom.size.factor() * bytes_of(load.tensor->element());
      return term.scale == 1 && atom.kind == compiler::Atom::Kind::remainder &&
             axes_of(atom.operand).contains(operand.fast) && (bytes <= sector || bytes % sector != 0);
    });
  }

 private:
  /// Whether it selects a zero by positions alone, and alike for all lanes of a vector.
  static bool is_padding(const Task& task, const Instruction& select, const Operand& operand) {
    const auto* fill = task.values[select.operands[2]].as<tile::Constant>();
    if (fill == nullptr || !is_real(select.element) || std::bit_cast<std::uint64_t>(std::get<double>(fill->value)) != 0)
      return false;
    const Vector widest{operand.fast, std::gcd<std::int64_t>(operand.fast_extent().factor(), 8)};
    return std::ranges::all_of(dependencies(task, std::span(select.operands).first(1)), [&](ValueId id) {
      const Instruction& value = task.values[id];
      if (!value.is<tile::Position>()) return value.is<tile::Constant, tile::SizeOf, tile::Map>();
      return widest.width == 1 || stride_of(*value.index(), widest) == Stride::uniform;
    });
  }

  /// Under the guard no clamp has anything to do.
  void guard_with(ValueId condition) {
    guard = condition;
    for (const compiler::Term& term : std::exchange(load.index.terms, {})) {
      const bool is_clamp =
          term.atom->kind == compiler::Atom::Kind::clamp && (term.scale * term.atom->start).is_fixed();
      load.index =
          std::move(load.index) + (is_clamp ? term.atom->operand * term.scale : compiler::Index{.terms = {term}});
      if (is_clamp) shift += (term.scale * term.atom->start).number();
    }
  }
};

/// Tensor cores truncate a float to tf32, and that bias would add up through a deep network. So floats go unrounded
/// only where both operands come from the caller.
inline bool needs_no_rounding(const Task& task, const tile::Load& load, Precision precision) {
  if (precision == Precision::bf16) return load.tensor->element() == ElementType::bfloat16;
  if (load.tensor->element() != ElementType::float32) return false;
  if (compiler::is_rounded_to_tf32(*load.tensor)) return true;
  if (task.domain.schedule != Schedule::matmul) return false;
  const Matmul matmul(task);
  return std::ranges::all_of(std::array{&matmul.lhs, &matmul.rhs}, [&](const Operand* side) {
    const std::optional<PlainLoad> plain = PlainLoad::of(task, *side);
    return plain && compiler::is_given(*plain->load.tensor);
  });
}

/// The bytes in each asynchronous copy of the operand: 16, 8 or 4, or 0 if it must come through registers.
inline std::int64_t async_bytes(const Task& task, const Operand& operand, const Mma& mma) {
  const std::optional<PlainLoad> plain = PlainLoad::of(task, operand);
  const OperandLayout layout = mma.layout(operand);
  const std::optional<Precision> precision = mma.copied_precision();
  if (!plain || !precision || !needs_no_rounding(task, plain->load, *precision) ||
      layout.is_k_major != operand.is_k_major())
    return 0;
  for (const std::int64_t bytes : {16, 8, 4}) {
    const Vector vector{operand.fast, bytes / layout.element_bytes};
    if (vector.width > 1 && plain->shift % vector.width == 0 &&
        compiler::is_vectorizable(plain->load.index, vector, operand.fast_extent()))
      return bytes;
  }
  return 0;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
