// Writes a task's pure values and effects for one position, or for one run of positions as vectors. The code around it
// has declared a variable for each axis, and decides which work-item stands where.
#pragma once

#include <fusegrad/compiler/tile/names.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/opencl/spelling.hpp>
#include <fusegrad/opencl/writer.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

using compiler::Axis;
using compiler::Instruction;
using compiler::Task;
using compiler::ValueId;
using compiler::Vector;
namespace tile = compiler::tile;

/// Where in a sheet an element lies. `line` must bind at least as tightly as a product.
inline std::string in_sheet(const compiler::LocalTile& sheet, std::string_view line, std::string_view position) {
  return fmt::format("{}{} + {}", times(line, sheet.pitch),
                     sheet.skew != 0 ? fmt::format(" + ({} & {})", line, sheet.skew) : "", position);
}

inline std::string storage_type(const compiler::LocalTile& sheet, std::int64_t width = 1) {
  return sheet.storage == ElementType::bfloat16 ? vector_of("ushort", width) : type_of(sheet.storage, width);
}

/// Whether the index moves by 0 or 1 from each position of a run to the next, as one does that is held within a piece.
inline bool creeps(const compiler::Index& index, Vector run) {
  using compiler::Stride;
  int moving = 0;
  return std::ranges::all_of(index.terms, [&](const compiler::Term& term) {
    const Stride stride = stride_of(*term.atom, run);
    if (stride == Stride::uniform) return true;
    return ++moving == 1 && term.scale == 1 &&
           (stride == Stride::contiguous ||
            (term.atom->kind == compiler::Atom::Kind::clamp && creeps(term.atom->operand, run)));
  });
}

/// What the tasks of one kernel share.
struct KernelText {
  const compiler::Module* module = nullptr;
  const compiler::TensorNames* names = nullptr;
  /// On a CPU, buffers may be the application's own host memory and so start anywhere, and scatters run in order.
  bool on_host = false;
  bool narrows_to_bf16 = false;
  bool has_true_barriers = true;  ///< Otherwise the driver turns them into loops.
  Writer out{1};
  std::int64_t local_bytes = 0;
  std::int64_t items = 1;                            ///< In a work-group.
  const compiler::LocalMemoryPlan* floor = nullptr;  ///< Of a resident kernel.

  /// What to load a tensor from: its buffer, or a plain copy in local memory.
  [[nodiscard]] std::string source_of(compiler::Tensor tensor) const {
    const auto stands_in = [&](const compiler::LocalCopy& copy) { return copy.tensor == tensor && !copy.weights; };
    return (floor != nullptr && std::ranges::any_of(floor->copies, stands_in) ? "local_" : "") + (*names)(tensor);
  }

  /// Declares a pointer to `bytes` of local memory from `offset` on. Tasks never run together, so they share it.
  void declare_local(std::string_view type, std::string_view name, std::int64_t offset, std::int64_t bytes) {
    out.line("__local {0}* const {1} = (__local {0}*)(local_memory + {2});", type, name, offset / 16);
    local_bytes = std::max(local_bytes, offset + bytes);
  }

  /// Declares `shares`, through which work-items hand values over. Rather than keep a value across a barrier, PoCL 7
  /// may load it again, when its place has long been reused. It repeats no volatile load.
  void declare_shares(std::string_view type, std::int64_t offset, std::int64_t bytes) {
    declare_local(fmt::format("{}{}", has_true_barriers ? "" : "volatile ", type), "shares", offset, bytes);
  }
};

/// A size that need not be any tensor's, and so need not fit an index.
inline std::string wide_code(Size size) {
  return size == Size::batch() ? "batch" : fmt::format("((long){})", to_string(size));
}

/// The condition under which the element `x` fails a check, and the statement that records that.
inline std::pair<std::string, std::string> spell_check(const KernelText& text, const tile::Check& op,
                                                       std::string_view x) {
  const std::vector<ir::Value>& checks = text.module->graph.kept;
  const auto number = std::ranges::find(checks, op.check, &ir::Value::get) - checks.begin();
  if (is_real(op.check->element()))
    return {fmt::format("!isfinite({})", x), fmt::format("fail(status, stamp + 1, {}, isnan({}))", number, x)};
  // One comparison for a range, since Mesa's llvmpipe gets the two that it stands for wrong.
  return {fmt::format("(ulong)(long){} >= (ulong){}", x, wide_code(op.limit)),
          fmt::format("fail(status, stamp + 1, {}, {})", number, x)};
}

class Scope {
 public:
  Scope(KernelText& kernel, const Task& task, Vector run = {}) : kernel_(&kernel), task_(&task), run_(run) {}

  /// A block inside this one, which sees its values.
  [[nodiscard]] Scope nested(Vector run) const {
    Scope inner = *this;
    inner.run_ = run;
    return inner;
  }

  [[nodiscard]] KernelText& kernel() const { return *kernel_; }
  [[nodiscard]] const Task& task() const { return *task_; }
  [[nodiscard]] Vector run() const { return run_; }

  /// Supplies the result of a reduction or a product.
  void define(ValueId id, Operand result) { known_.insert_or_assign(id, std::move(result)); }

  Operand evaluate(ValueId id) {
    for (const ValueId needed : missing(std::array{id})) define(needed, compute(needed));
    return known_.at(id);
  }

  /// A run of a tensor that is not of halves, as its buffer holds it.
  [[nodiscard]] std::string load_stored(const tile::Load& op) const {
    const std::int64_t width = width_of(op.index);
    const std::string name = kernel_->source_of(op.tensor);
    const std::string address = name + " + " + bracketed(op.index);
    const bool copied = name != (*kernel_->names)(op.tensor);
    if (width == 1 || copied || stride_of(op.index, run_) == compiler::Stride::scattered) return load_lanes(op, name);
    return is_aligned(op.index)
               ? fmt::format("*(__global const {}*)({})", stored_type_of(op.tensor->element(), width), address)
               : fmt::format("vload{}(0, {})", width, address);
  }

  /// Computes ahead of a loop along the depth all that `effects` need and that stays the same in it.
  void hoist(std::span<const ValueId> effects) {
    for (const ValueId id : missing(operands_of(effects))) {
      if (!task_->values[id].axes.contains(Axis::k)) define(id, compute(id));
    }
  }

  /// A task may overwrite state that it reads, so every load must come before the first store.
  void prepare(std::span<const ValueId> effects) {
    for (const ValueId id : operands_of(effects)) evaluate(id);
  }

  /// Does the writes and checks among `effects`, where `condition` holds.
  void perform(std::span<const ValueId> effects, const std::string& condition = "") {
    prepare(effects);
    for (const ValueId id : effects) {
      const Instruction& effect = task_->values[id];
      const Operand& value = known_.at(effect.operands[0]);
      if (const auto* sum = effect.as<tile::Accumulate>()) {
        accumulate(*sum, value, condition);
      } else if (const auto* check = effect.as<tile::Check>()) {
        report(*check, value, condition);
      } else if (const auto* op = effect.as<tile::Store>()) {
        const std::string allowed = both(condition, effect.updates_state() ? "healthy" : "");
        const bool has_gaps = run_.width > 1 && stride_of(op->index, run_) != compiler::Stride::contiguous;
        kernel_->floor != nullptr || has_gaps ? store_lanes(*op, value, allowed)
                                              : store_if(allowed, *op, value, store(*op, value));
      }
    }
  }

 private:
  [[nodiscard]] std::vector<ValueId> missing(std::span<const ValueId> roots) const {
    return task_->needs(roots, [&](ValueId id) { return known_.contains(id); });
  }

  [[nodiscard]] std::vector<ValueId> operands_of(std::span<const ValueId> effects) const {
    std::vector<ValueId> operands;
    for (const ValueId id : effects) std::ranges::copy(task_->values[id].operands, std::back_inserter(operands));
    return operands;
  }

  void statement(const std::string& condition, const std::string& code) {
    kernel_->out.line("{}{};", condition.empty() ? "" : "if (" + condition + ") ", code);
  }

  [[nodiscard]] std::string at_lane(const compiler::Index& index, std::int64_t lane) const {
    return to_code(index, {run_, lane});
  }

  Operand compute(ValueId id) {
    const Instruction& value = task_->values[id];
    if (const auto* constant = value.as<tile::Constant>())
      return {literal(constant->value, value.element), value.element};
    std::vector<Operand> operands;
    operands.reserve(value.operands.size());
    for (const ValueId operand : value.operands) operands.push_back(known_.at(operand));
    if (const auto* offset = value.as<tile::Offset>()) {
      for (std::int64_t lane = 0; lane < width_of(offset->index); ++lane) {
        kernel_->out.line("const Index {} = within({}, {});", at_lane(offset->index, lane),
                          component(operands[0], lane), compiler::to_code(offset->index.terms[0].atom->size));
      }
      return {};
    }
    const std::int64_t width = value.is<tile::LocalLoad>() ? run_.width
                               : value.index() != nullptr  ? width_of(*value.index())
                               : operands.empty()          ? 1
                                                           : widest(operands);
    const std::string code = std::visit(
        detail::Overloaded{
            [&](const tile::SizeOf& op) { return spell_cast({wide_code(op.size), ElementType::int64}, value.element); },
            [&](const tile::Position& op) { return position(op.index, value.element); },
            [&](const tile::Load& op) { return load(op); },
            [&](const tile::LocalLoad& op) { return recall(op); },
            [&](const tile::Map& op) { return spell_map(*op.function, operands); },
            [&](const tile::Select&) { return spell_select(operands); },
            [&](const tile::Cast&) { return cast(operands[0], value.element); },
            [&](const tile::Bitcast&) {
              return fmt::format("as_{}({})", type_of(value.element, width), operands[0].code);
            },
            [](const auto&) -> std::string { detail::internal_error("a sum is used before its pass"); },
        },
        value.operation);
    kernel_->out.line("const {} v{} = {};", type_of(value.element, width), id, code);
    return {fmt::format("v{}", id), value.element, width};
  }

  [[nodiscard]] std::string cast(const Operand& x, ElementType to) const {
    if (to != ElementType::bfloat16 || x.element != ElementType::float32 || !kernel_->narrows_to_bf16)
      return spell_cast(x, to);
    return from_bfloat16(
        fmt::format("as_{}({}({}))", vector_of("ushort", x.width), vector_of("narrow", x.width), x.code), x.width);
  }

  [[nodiscard]] std::int64_t width_of(const compiler::Index& index) const {
    return stride_of(index, run_) == compiler::Stride::uniform ? 1 : run_.width;
  }

  /// A vector made lane by lane, where `pattern` turns an index into an element.
  [[nodiscard]] std::string gather(std::string_view type, std::string_view pattern,
                                   const compiler::Index& index) const {
    return from_lanes(type, width_of(index),
                      [&](std::int64_t lane) { return fmt::format(fmt::runtime(pattern), at_lane(index, lane)); });
  }

  [[nodiscard]] std::string position(const compiler::Index& index, ElementType element) const {
    const std::int64_t width = width_of(index);
    const ElementType counter = kernel_->module->limits.wide_indices ? ElementType::int64 : ElementType::int32;
    std::string code = gather(type_of(counter), "{}", index);
    if (width > 1 && stride_of(index, run_) == compiler::Stride::contiguous) {
      code = to_code(index) + " + " +
             from_lanes(type_of(counter), width, [](std::int64_t i) { return std::to_string(i); });
    }
    return element == counter ? code : spell_cast({"(" + code + ")", counter, width}, element);
  }

  /// Only an access through a vector pointer becomes one wide instruction on a GPU.
  [[nodiscard]] bool is_aligned(const compiler::Index& index) const {
    return !kernel_->on_host && compiler::is_aligned(index, run_);
  }

  [[nodiscard]] std::string load(const tile::Load& op) const {
    const ElementType element = op.tensor->element();
    if (element == ElementType::float16) return load_half(op);
    const std::int64_t width = width_of(op.index);
    const std::string code = load_stored(op);
    if (element == ElementType::bfloat16) return from_bfloat16(code, width);
    return bytes_of(element) == 1 ? fmt::format("convert_{}({})", type_of(element, width), code) : code;
  }

  /// Beside a pad or a roll, only the few runs that cross the seam need their lanes one by one.
  [[nodiscard]] std::string load_lanes(const tile::Load& op, const std::string& name) const {
    const ElementType element = op.tensor->element();
    const std::int64_t width = width_of(op.index);
    std::string lanes = gather(stored_type_of(element), name + "[{}]", op.index);
    if (!kernel_->on_host || width < 4 || !creeps(op.index, run_)) return lanes;
    const std::string first = bracketed(op.index);
    return fmt::format("({0} - {1} == {2} ? vload{3}(0, {4} + {1}) : {0} == {1} ? ({5}){4}[{1}] : {6})",
                       at_lane(op.index, width - 1), first, width - 1, width, name, stored_type_of(element, width),
                       lanes);
  }

  /// The run starts at `place` among the tile's rows.
  [[nodiscard]] std::string recall(const tile::LocalLoad& op) const {
    const compiler::LocalTile& sheet = kernel_->floor->slots[op.slot].tile;
    const auto element = [&](std::int64_t lane) {
      return fmt::format("slot{}[{} + {}]", op.slot, in_sheet(sheet, "(" + at_lane(op.index, lane) + ")", "place"),
                         lane);
    };
    if (sheet.storage == ElementType::bfloat16 && run_.width == 2 && width_of(op.index) == 1) {
      return fmt::format("widen2(*(__local const uint*)(slot{} + {}))", op.slot,
                         in_sheet(sheet, bracketed(op.index), "place"));
    }
    const std::string code = width_of(op.index) > 1
                                 ? from_lanes(storage_type(sheet), run_.width, element)
                                 : fmt::format("*(__local const {}*)(slot{} + {})", storage_type(sheet, run_.width),
                                               op.slot, in_sheet(sheet, bracketed(op.index), "place"));
    return sheet.storage == ElementType::bfloat16 ? from_bfloat16(code, run_.width) : code;
  }

  [[nodiscard]] std::string load_half(const tile::Load& op) const {
    const std::string pointer = fmt::format("(__global const half*){}", (*kernel_->names)(op.tensor));
    return run_.width > 1 && stride_of(op.index, run_) == compiler::Stride::contiguous
               ? fmt::format("vload_half{}(0, {} + {})", run_.width, pointer, bracketed(op.index))
               : gather("float", "vload_half({}, " + pointer + ")", op.index);
  }

  void accumulate(const tile::Accumulate& op, const Operand& value, const std::string& condition) {
    const std::string_view function = op.kind == ir::Reduction::max         ? "atomic_max"
                                      : value.element == ElementType::int64 ? "add_long"
                                                                            : "atomic_add";
    for (std::int64_t lane = 0; lane < run_.width; ++lane) {
      const Operand place{fmt::format("{}[{}]", (*kernel_->names)(op.tensor), at_lane(op.index, lane)), value.element};
      const Operand term{component(value, lane), value.element};
      statement(condition, kernel_->on_host
                               ? place.code + " = " + spell_map(*ir::definition_of(op.kind), std::array{place, term})
                               : fmt::format("{}(&{}, {})", function, place.code, term.code));
    }
  }

  /// A run along the rows has gaps in memory. Of a ragged one, only the first `lanes` exist.
  void store_lanes(const tile::Store& op, const Operand& value, const std::string& condition) {
    for (std::int64_t lane = 0; lane < run_.width; ++lane) {
      const Operand element{component(value, lane), value.element};
      store_if(both(condition, exists(lane)), op, element, store_one(op, element, at_lane(op.index, lane)));
    }
  }

  [[nodiscard]] std::string exists(std::int64_t lane) const {
    return run_.masked ? fmt::format("lanes > {}", lane) : "";
  }

  /// Returns the condition that all lanes are finite, whose variables need a block of their own. PoCL's `all` would
  /// branch for each lane.
  [[nodiscard]] std::string all_finite(const Operand& value) const {
    const std::string mask = value.element == ElementType::float64 ? "long" : "int";
    std::string lanes = fmt::format("fabs({}) < INFINITY", value.code);
    for (std::int64_t width = value.width; width > 1; width /= 2) {
      kernel_->out.line("const {0}{1} finite{1} = {2};", mask, width, lanes);
      lanes = fmt::format("finite{0}.lo & finite{0}.hi", width);
    }
    return "(" + lanes + ")";
  }

  /// A guard only notes its failure, which the kernel reports at its end. That keeps branches out of the epilogues.
  void store_if(const std::string& condition, const tile::Store& op, const Operand& value, const std::string& code) {
    if (!op.guarded) {
      statement(condition, code);
      return;
    }
    const auto block = value.width > 1 ? kernel_->out.open("") : Writer::nothing();
    const std::string finite = all_finite(value);
    kernel_->out.line("spoiled |= {};", both(condition, "!" + finite));
    statement(both(condition, finite), code);
  }

  /// `value` as a buffer holds it, but for a half, which is converted as it is stored.
  static std::string stored(const Operand& value, std::int64_t width) {
    const std::string type = stored_type_of(value.element, width);
    const std::string code = widened(value, width);
    if (value.element == ElementType::bfloat16) {
      return fmt::format("convert_{}(as_{}({}) >> 16)", type, vector_of("uint", width), code);
    }
    return bytes_of(value.element) == 1 ? fmt::format("convert_{}({})", type, code) : code;
  }

  [[nodiscard]] std::string store_one(const tile::Store& op, const Operand& value, std::string_view index) const {
    const std::string_view pattern =
        value.element == ElementType::float16 ? "vstore_half({2}, {1}, (__global half*){0})" : "{}[{}] = {}";
    return fmt::format(fmt::runtime(pattern), (*kernel_->names)(op.tensor), index, stored(value, 1));
  }

  [[nodiscard]] std::string store(const tile::Store& op, const Operand& value) const {
    if (run_.width == 1) return store_one(op, value, to_code(op.index));
    const std::string type = stored_type_of(value.element, run_.width);
    const std::string& name = (*kernel_->names)(op.tensor);
    const std::string code = stored(value, run_.width);
    if (value.element == ElementType::float16) {
      return fmt::format("{}({}, 0, (__global half*){} + {})", vector_of("vstore_half", run_.width), code, name,
                         bracketed(op.index));
    }

    if (stride_of(op.index, run_) != compiler::Stride::contiguous) detail::internal_error("a vector store has gaps");
    return is_aligned(op.index) ? fmt::format("*(__global {}*)({} + {}) = {}", type, name, bracketed(op.index), code)
                                : fmt::format("vstore{}({}, 0, {} + {})", run_.width, code, name, bracketed(op.index));
  }

  static std::string bracketed(const compiler::Index& index) {
    const std::string code = to_code(index);
    return code.find(' ') == std::string::npos ? code : "(" + code + ")";
  }

  void report(const tile::Check& op, const Operand& value, const std::string& condition) {
    const bool tests_all = is_real(value.element) && value.width > 1;
    const auto block = tests_all ? kernel_->out.open("") : Writer::nothing();
    const auto suspect = kernel_->out.open_if(both(condition, tests_all ? "!" + all_finite(value) : ""));
    for (std::int64_t lane = 0; lane < value.width; ++lane) {
      const auto [fails, record] = spell_check(*kernel_, op, component(value, lane));
      statement(both(exists(lane), fails), record);
    }
  }

  KernelText* kernel_;
  const Task* task_;
  Vector run_;
  std::unordered_map<ValueId, Operand> known_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
