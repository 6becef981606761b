// Brings one factor into local memory, a slab at a time. Any formula can come through registers. A tensor that is
// stored just as tensor cores take it is copied there directly, while the work-items go on.
#pragma once

#include <fusegrad/compiler/passes/matmul_operands.hpp>
#include <fusegrad/opencl/multiplier.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// The load that a factor is, if it is no more than that.
inline const tile::Load* plain_load(const Task& task, const Factor& factor) {
  const Instruction* value = &task.values[factor.value];
  if (value->is<tile::Cast>() && value->element == ElementType::float32) value = &task.values[value->operands[0]];
  return value->operands.empty() ? value->as<tile::Load>() : nullptr;
}

/// Tensor cores cut the low bits off a float in tf32, and that bias would add up through a deep network. So only given
/// tensors that meet each other go unrounded.
inline bool is_ready(const Task& task, const tile::Load& load, Precision precision) {
  if (precision == Precision::bf16) return load.tensor->element() == ElementType::bfloat16;
  if (load.tensor->element() != ElementType::float32) return false;
  if (compiler::is_rounded_to_tf32(*load.tensor)) return true;
  if (task.domain.schedule != Schedule::matmul) return false;
  const Product product(task);
  return std::ranges::all_of(
      std::array{plain_load(task, product.left), plain_load(task, product.right)},
      [](const tile::Load* side) { return side != nullptr && compiler::is_given(*side->tensor); });
}

/// The load that can be copied directly, if there is one.
inline const tile::Load* direct_load(const Task& task, const Factor& factor, const Multiplier& multiplier) {
  const tile::Load* const load = plain_load(task, factor);
  const Slab slab = multiplier.slab(factor);
  const std::optional<Precision> precision = multiplier.copies();
  const bool fits =
      load != nullptr && precision && is_ready(task, *load, *precision) && slab.along_sum == factor.along_sum() &&
      compiler::is_vectorizable(load->index, {factor.fast, 16 / slab.element_bytes}, factor.fast_extent());
  return fits ? load : nullptr;
}

/// The load of bf16 that a factor is. It is widened only when it is stashed: behind an edge's test, that would make
/// each load wait for the one before.
inline const tile::Load* packed_load(const Task& task, const Factor& factor) {
  const tile::Load* const load = plain_load(task, factor);
  return load != nullptr && load->tensor->element() == ElementType::bfloat16 ? load : nullptr;
}

/// Writes a run along the summed axis, or along the factor's own, at `own` and `k` of a slab.
inline void put_run(Writer& out, const Multiplier& multiplier, const Factor& factor, std::string_view to,
                    const Operand& run) {
  const Slab slab = multiplier.slab(factor);
  if (slab.along_sum == factor.along_sum()) {
    multiplier.put(out, slab, fmt::format("{} + {}", to, slab.at("own", "k")), run);
    return;
  }
  for (std::int64_t lane = 0; lane < run.width; ++lane) {
    const std::string place = factor.along_sum() ? slab.at("own", fmt::format("(k + {})", lane))
                                                 : slab.at(fmt::format("(own + {})", lane), "k");
    multiplier.put(out, slab, fmt::format("{} + {}", to, place), {component(run, lane), run.element});
  }
}

class Feed {
 public:
  /// Where `summed_test` fails, or beyond the factor's own extent, the slab gets zeros.
  Feed(KernelText& kernel, const Task& task, const Multiplier& multiplier, Factor factor,
       const std::string& summed_test)
      : kernel_(&kernel),
        task_(&task),
        multiplier_(&multiplier),
        factor_(std::move(factor)),
        slab_(multiplier.slab(factor_)),
        direct_(direct_load(task, factor_, multiplier)),
        packed_(packed_load(task, factor_)),
        test_(both(edge_test(factor_.own, factor_.breadth, multiplier.breadth(factor_)), summed_test)),
        width_(direct_ != nullptr                      ? 16 / slab_.element_bytes
               : factor_.fast_extent().divisible_by(4) ? 4
                                                       : 1),
        runs_(multiplier.breadth(factor_) * multiplier.tile().k / width_) {}

  [[nodiscard]] const Factor& factor() const { return factor_; }
  [[nodiscard]] const Slab& slab() const { return slab_; }
  /// Such copies are grouped by COMMIT_COPIES and waited for by AWAIT_COPIES.
  [[nodiscard]] bool is_direct() const { return direct_ != nullptr; }

  void declare_registers() const {
    const std::string type = packed_ != nullptr ? vector_of("ushort", width_) : type_of(element(), width_);
    if (!is_direct()) out().line("{} {}_next[{}];", type, factor_.name, turns());
  }

  /// Sets out for the slab with this corner. Unless the factor is a formula, no work-item waits for memory yet.
  void fetch(std::string_view own0, std::string_view summed0, std::string_view to) const {
    const auto each = out().unrolled("i", turns());
    const std::string has_run = locate();
    out().line("const Index {} = {} + own, {} = {} + k;", name_of(factor_.own), own0, name_of(factor_.summed), summed0);
    if (is_direct()) {
      const auto inside = out().open_if(has_run);
      const std::string index = to_code(direct_->index);
      out().line("COPY({} + {}, {} + ({}), {});", to, slab_.at("own", "k"), (*kernel_->names)(direct_->tensor),
                 test_.empty() ? index : fmt::format("{} ? {} : 0", test_, index),
                 test_.empty() ? "16" : test_ + " ? 16 : 0");
      return;
    }
    if (!both(has_run, test_).empty()) out().line("{}_next[i] = 0;", factor_.name);
    const auto inside = out().open_if(both(has_run, test_));
    Scope scope(*kernel_, *task_, {factor_.fast, width_});
    const std::string value = packed_ != nullptr ? scope.load_stored(*packed_) : scope.evaluate(factor_.value).code;
    out().line("{}_next[i] = {};", factor_.name, value);
  }

  /// Takes what has come into registers the rest of the way.
  void stash(std::string_view to) const {
    if (is_direct()) return;
    const auto each = out().unrolled("i", turns());
    const auto inside = out().open_if(locate());
    const std::string next = factor_.name + "_next[i]";
    put_run(out(), *multiplier_, factor_, to,
            {packed_ != nullptr ? from_bfloat16(next, width_) : next, element(), width_});
  }

 private:
  [[nodiscard]] Writer& out() const { return kernel_->out; }
  [[nodiscard]] ElementType element() const { return task_->values[factor_.value].element; }
  [[nodiscard]] std::int64_t turns() const { return ceil_div(runs_, kernel_->items); }

  /// A digit of the run's number, `item + i * items`. It is written as this work-item's place plus a constant, which
  /// ends up inside the instructions. Only the top digit's radix may be other than a power of two.
  [[nodiscard]] std::string digit(std::int64_t below, std::int64_t radix) const {
    const std::int64_t items = kernel_->items;
    const auto masked = [&](const std::string& number) {
      return below * radix >= runs_ ? number : fmt::format("({} & {})", number, radix - 1);
    };
    if (below >= items) return masked(over("i", below / items));
    if (below * radix <= items) return masked(over("item", below));
    return fmt::format("({} + {})", over("item", below), masked(times("i", items / below)));
  }

  /// Declares `own` and `k`, the place in the slab of this work-item's run number `i`, and returns whether it has one.
  [[nodiscard]] std::string locate() const {
    const bool along_sum = factor_.along_sum();
    const std::int64_t line = (along_sum ? multiplier_->tile().k : multiplier_->breadth(factor_)) / width_;
    const std::int64_t lines = runs_ / line;
    // Neighbours read along a line. If they must store across lines, they take only 64 bytes, to spread over banks.
    std::int64_t together = std::gcd(line, std::int64_t{1} << 20);
    if (slab_.along_sum != along_sum && lines == floor_pow2(lines)) together = std::min(together, 16 / width_);
    std::string along = digit(1, together);
    if (together < line)
      along = fmt::format("({} * {} + {})", digit(together * lines, line / together), together, along);
    out().line("const int {} = {};", along_sum ? "k" : "own", times(along, width_));
    out().line("const int {} = {};", along_sum ? "own" : "k", digit(together, lines));
    return runs_ % kernel_->items == 0 ? "" : fmt::format("item + i * {} < {}", kernel_->items, runs_);
  }

  KernelText* kernel_;
  const Task* task_;
  const Multiplier* multiplier_;
  Factor factor_;
  Slab slab_;
  const tile::Load* direct_;
  const tile::Load* packed_;
  std::string test_;
  std::int64_t width_;
  std::int64_t runs_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
