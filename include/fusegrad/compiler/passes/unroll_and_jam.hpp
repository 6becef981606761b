// Unroll-and-jam for reductions over sliding windows, such as a depthwise convolution and its gradients. Neighbours on
// a line of an image load mostly the same elements. So a worker takes a block of neighbours, and loads those once.
#pragma once

#include <fusegrad/compiler/passes/schedule.hpp>
#include <fusegrad/compiler/tile/substitute.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace jam {

/// An axis as lines, and each line as blocks. The last block of a line ends with it, so it may overlap the one before.
struct Blocking {
  Axis axis;
  Size lines;
  std::int64_t line = 1;
  std::int64_t block = 1;

  /// The innermost lines that hold a block of `most` positions, or at least half of one.
  static Blocking of(const Task& task, Axis axis, std::int64_t most) {
    const std::set<std::int64_t> radices = radices_of(task, axis);
    const auto line = radices.upper_bound(most / 2);
    if (line == radices.end() || line == radices.begin()) return {axis, task.domain.extent(axis)};
    const std::int64_t unit = std::gcd(*std::prev(line), *line);  // as the phases of a stride are
    return {axis, task.domain.extent(axis) / *line, *line, round_up(ceil_div(*line, ceil_div(*line, most)), unit)};
  }

  [[nodiscard]] std::int64_t blocks() const { return ceil_div(line, block); }
  [[nodiscard]] Size extent() const { return lines * blocks(); }
  /// How many positions of a line's last block belong to the one before too.
  [[nodiscard]] std::int64_t overlap() const { return (blocks() * block) - line; }
  [[nodiscard]] Index number_in_line() const { return along(axis, extent()) % blocks(); }

  /// The former position, as a function of the block's number.
  [[nodiscard]] Index position(std::int64_t in_block) const {
    const std::int64_t unit = std::gcd(line, block);
    const Index first = clamped(number_in_line() * (block / unit), 0, ((line - block) / unit) + 1) * unit;
    return along(axis, extent()) / blocks() * line + first + Index{.offset = in_block};
  }
};

/// Builds the task in which each position is a block of the old one's rows, and each step a block of its terms.
class Jammer {
 public:
  Jammer(const Task& old, const Blocking& rows, const Blocking& terms)
      : old_(&old), rows_(rows), terms_(terms), builder_(no_roots_, blocked(old.domain, rows, terms)) {}

  Task run() && {
    for (std::int64_t row = 0; row < rows_.block; ++row) {
      for (const ValueId id : old_->loops[0]) {
        for (std::int64_t term = 0; term < terms_.block; ++term) copy(id, row, term);
      }
    }
    for (std::int64_t row = 0; row < rows_.block; ++row) {
      for (const ValueId id : old_->epilogue) copy(id, row, 0);
    }
    Task task = builder_.task();
    task.jam = rows_.block * terms_.block;
    task.repeats_stores = rows_.overlap() + terms_.overlap() > 0;
    task.why_unfused = old_->why_unfused;
    task.origin = old_->origin;
    task.equivalence_class = old_->equivalence_class;
    scheduling::form_loops(task);
    return task;
  }

 private:
  static Domain blocked(Domain domain, const Blocking& rows, const Blocking& terms) {
    domain.m = rows.extent();
    domain.k = terms.extent();
    return domain;
  }

  ValueId copy(ValueId id, std::int64_t row, std::int64_t term) {
    const Instruction& value = old_->values[id];
    const std::tuple place(id, value.axes.contains(Axis::m) ? row : 0, value.axes.contains(Axis::k) ? term : 0);
    if (const auto known = copies_.find(place); known != copies_.end()) return known->second;
    if (const auto* reduce = value.as<tile::Reduce>()) {
      const ValueId block = fold_block(value, row);
      return copies_[place] = builder_.add({tile::Reduce{reduce->kind, terms_.extent()}, {block}, value.element});
    }
    const Substitution axes{{Axis::m, rows_.position(row)}, {Axis::k, terms_.position(term)}};
    Instruction made{substituted(value.operation, axes), {}, value.element};
    for (const ValueId operand : value.operands) made.operands.push_back(copy(operand, row, term));
    return copies_[place] = simplified(std::move(made));
  }

  /// Combines the terms of one step. Those that the block before has taken count for nothing.
  ValueId fold_block(const Instruction& reduction, std::int64_t row) {
    const ir::Reduction kind = reduction.as<tile::Reduce>()->kind;
    const ElementType element = reduction.element;
    const ValueId source = reduction.operands[0];
    const Instruction& term = old_->values[source];
    const bool contracts = kind == ir::Reduction::sum && is_real(element) && applies(term, ir::Arithmetic::multiply);
    ValueId total = copy(source, row, 0);
    for (std::int64_t next = 1; next < terms_.block; ++next) {
      if (next == terms_.overlap()) {
        const ValueId nothing = builder_.add({tile::Constant{ir::identity_of(kind, element)}, {}, element});
        total = builder_.add({tile::Select{}, {is_before_last_block(), total, nothing}, element});
      }
      total = contracts ? builder_.add({tile::Map{multiply_add()},
                                        {copy(term.operands[0], row, next), copy(term.operands[1], row, next), total},
                                        element})
                        : builder_.add({tile::Map{ir::definition_of(kind)}, {total, copy(source, row, next)}, element});
    }
    return total;
  }

  ValueId is_before_last_block() {
    const ValueId number = builder_.add({tile::Position{terms_.number_in_line()}, {}, ElementType::int32});
    const ValueId last = builder_.add({tile::Constant{terms_.blocks() - 1}, {}, ElementType::int32});
    return builder_.add({tile::Map{ir::definition_of(ir::Arithmetic::less)}, {number, last}, ElementType::boolean});
  }

  /// The middle of a block cannot reach the padding, so its tests are dropped.
  ValueId simplified(Instruction value) {
    const auto operand = [&](std::size_t i) -> const Instruction& { return builder_.task().values[value.operands[i]]; };
    const auto integer = [&](std::size_t i) {
      const auto* constant = operand(i).as<tile::Constant>();
      return constant != nullptr ? std::get_if<std::int64_t>(&constant->value) : nullptr;
    };
    const auto is_true = [&](std::size_t i) { return integer(i) != nullptr && *integer(i) == 1; };
    const auto is_position = [&](std::size_t i) {
      return operand(i).is<tile::Position>() && operand(i).element == ElementType::int32 &&
             bound_of(*operand(i).index()).at_most(std::numeric_limits<std::int32_t>::max());
    };
    if ((applies(value, ir::Arithmetic::less_equal) && integer(0) != nullptr && is_position(1) &&
         *integer(0) <= operand(1).index()->offset) ||
        (applies(value, ir::Arithmetic::less) && integer(1) != nullptr && is_position(0) &&
         bound_of(*operand(0).index()).at_most(*integer(1))))
      value = {tile::Constant{std::int64_t{1}}, {}, ElementType::boolean};
    const bool is_and = applies(value, ir::Arithmetic::minimum) && value.element == ElementType::boolean;
    return (is_and || value.is<tile::Select>()) && is_true(0) ? value.operands[1] : builder_.add(std::move(value));
  }

  const Task* old_;
  Blocking rows_;
  Blocking terms_;
  NodeSet no_roots_;
  Translator builder_;
  std::map<std::tuple<ValueId, std::int64_t, std::int64_t>, ValueId> copies_;
};

/// The loads in one step of the loop that move through an image.
inline std::vector<Tensor> image_loads(const Task& task) {
  std::vector<Tensor> tensors;
  for (const Instruction& load : streamed_loads(task)) tensors.push_back(load.tensor());
  return tensors;
}

/// Whether one loop reads the elements of an image several times. Only plain stores can be repeated where blocks
/// overlap.
inline bool is_candidate(const Task& task) {
  const Domain& domain = task.domain;
  const auto is_special = [](const Instruction& x) {
    return x.is<tile::Offset, tile::Check, tile::Accumulate, tile::BatchSum>() || x.updates_state();
  };
  if (domain.schedule != Schedule::reduction || domain.n == 1 || task.loops.size() != 1 ||
      std::ranges::any_of(task.values, is_special))
    return false;
  const std::vector<Tensor> loads = image_loads(task);
  return std::ranges::any_of(loads, [&](Tensor x) {
    return !(domain.m * domain.k * domain.n * std::ranges::count(loads, x)).at_most(x->count());
  });
}

/// Whether the blocks save so many loads that they are worth their registers and their length.
inline bool saves_loads(const Task& old, const Task& jammed) {
  return 4 * std::ssize(image_loads(jammed)) < 3 * std::ssize(image_loads(old)) * jammed.jam;
}

}  // namespace jam

/// A short K holds the taps of a window, and the blocks are of rows. A long one goes through the image, with a sum for
/// each of several taps, and the blocks are of terms.
inline void unroll_and_jam(Task& task, const TargetInfo& target) {
  constexpr std::int64_t most_taps = 128;
  constexpr std::int64_t most_unrolled = 12;
  constexpr std::int64_t most_instructions = 2048;
  if (!jam::is_candidate(task)) return;
  const Axis axis = task.domain.k.at_most(task.domain.m == 1 ? most_taps : 8 * most_taps) && task.loops[0].size() == 1
                        ? Axis::m
                        : Axis::k;
  const std::int64_t most = std::min(target.jam_factor(task.domain, axis), most_instructions / std::ssize(task.values));
  if (most < 2) return;

  const jam::Blocking neighbours = jam::Blocking::of(task, axis, most);
  jam::Blocking others{axis == Axis::m ? Axis::k : Axis::m, axis == Axis::m ? task.domain.k : task.domain.m};
  if (axis == Axis::m) {  // the taps along the line
    const std::set<std::int64_t> radices = radices_of(task, Axis::k);
    const std::int64_t taps = radices.size() > 1 ? *std::next(radices.begin()) : 1;
    if (taps == 1) return;
    others = {Axis::k, task.domain.k / taps, taps, ceil_div(taps, ceil_div(taps, most_unrolled))};
  }
  if (neighbours.block == 1) return;
  Task jammed = (axis == Axis::m ? jam::Jammer(task, neighbours, others) : jam::Jammer(task, others, neighbours)).run();
  if (!jam::saves_loads(task, jammed)) return;
  jammed.tiling = target.tiling(jammed.domain, scheduling::traits_of(jammed));
  task = std::move(jammed);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
