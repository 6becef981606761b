// Cuts the body of a loop into the stages of one kernel. That works if each row of its tensors needs only the same row
// of the others, and in any case with a single row.
#pragma once

#include <fusegrad/compiler/loops/bodies.hpp>
#include <fusegrad/compiler/loops/open_loop.hpp>
#include <fusegrad/compiler/loops/rows.hpp>
#include <fusegrad/compiler/passes/fusion_roots.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/rows.hpp>
#include <fusegrad/compiler/tile/staged_loop.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class LoopStageBuilder {
 public:
  using Value = ir::Value;

  LoopStageBuilder(const OpenLoop& open, Size rows, Size length)
      : open_(&open), loop_{.rows = rows, .length = length, .backwards = open.backwards} {}

  /// With `shares`, a value that is needed at several positions is computed once, even if that takes another level.
  std::optional<StagedLoop> build(bool shares, const Settings& settings) && {
    for (const OpenLoop::State& state : open_->states) add_state(state);
    for (const OpenLoop::Sequence& input : open_->inputs) wholes_[input.slice.get()] = input.whole.get();
    const std::vector<Value> results = without_matmuls();
    for (std::size_t i = 0; i < loop_.states.size(); ++i) add_sinks(results[i], {.slot = loop_.states[i].next});
    for (std::size_t i = loop_.states.size(); const OpenLoop::Sequence& output : open_->outputs)
      add_sinks(results[i++], {.sequence = output.whole.get()});
    if (!is_possible_) return std::nullopt;

    const std::vector<Value> order = ir::topological_order(sinks_);
    choose_roots(order, shares, settings);
    for (const Value& value : order) {
      if (const std::size_t* matmul = products_.get(value.get())) place_matmul(loop_.matmuls[*matmul]);
      if (roots_.contains(value.get()) && !place_root(*value)) return std::nullopt;
    }
    for (const auto& [key, members] : members_) loop_.stages.push_back(stage_of(key, members));
    for (const auto& [now, next] : loop_.states) loop_.slots[now].last = loop_.slots[next].last = loop_.levels;
    return std::move(loop_);
  }

 private:
  /// Where a result goes: from this column on, into a slot or the slice of a sequence.
  struct Destination {
    std::optional<SlotId> slot{};
    Tensor sequence = nullptr;
    std::int64_t column = 0;
    Size width = 1;  ///< Of the whole result.
    Size count = 1;
  };

  /// Roots with one key form a stage.
  struct Key {
    int level = 0;
    bool has_rows = true;
    std::int64_t width = 1;
    std::size_t reduction = 0;  ///< A number of its own for a reduction.

    friend auto operator<=>(const Key&, const Key&) = default;
  };

  Key key_of(const ir::Node& node) {
    const std::optional<std::int64_t> width = width_of(node, loop_.rows);
    is_possible_ = is_possible_ && node.count() != 0 && (width || node.count().is_fixed());
    return {.has_rows = width.has_value(), .width = width.value_or(std::max<std::int64_t>(node.count().factor(), 1))};
  }
  [[nodiscard]] Size rows_of(bool has_rows) const { return has_rows ? loop_.rows : 1; }

  SlotId new_slot(const ir::Node& like) {
    const Key key = key_of(like);
    loop_.slots.push_back({key.width, like.element(), key.has_rows});
    return loop_.slots.size() - 1;
  }

  void add_state(const OpenLoop::State& state) {
    const SlotId slot = slots_[state.now.get()] = new_slot(*state.now);
    loop_.states.push_back({slot, new_slot(*state.now)});
    loop_.entering.push_back(
        loop_.copy(slot, tile::Load{state.now.get(), loop_.place_in(slot)}, tile::LocalStore{slot}));
  }

  /// The results of the body, in which each product of rows and weights is a leaf, and any other matmul a reduction.
  std::vector<Value> without_matmuls() {
    const AnalyzedGraph body(ir::Graph{.outputs = open_->results()});
    NodeSet sources = wholes_.keys();
    sources.merge(slots_.keys());
    const NodeSet varying = dependents(body.order(), std::move(sources));
    return rewrite(
               body,
               [&](const Value& old, std::vector<Value> operands) {
                 const auto* reduce = old->as<ir::op::Reduce>();
                 if (old->is<ir::op::Cumsum, ir::op::RadixRank, ir::op::Scatter, ir::op::Result>() ||
                     old->has_results() ||
                     (reduce != nullptr && (reduce->kind == ir::Reduction::median || !domain_of(*old).k.is_fixed())))
                   is_possible_ = false;
                 if (reduce != nullptr) return in_two_rounds(reduce->kind, operands[0], *old);
                 if (!old->is<ir::op::Matmul>()) return with_operands(old, std::move(operands));
                 const auto varies = [&](std::size_t i) { return varying.contains(old->operands[i].get()); };
                 const bool is_plain = old->rank() == 2 && is_real(old->element()) && domain_of(*old).k.is_fixed();
                 if (is_plain && !varies(1) && old->shape()[0] == loop_.rows && old->shape()[1].is_fixed())
                   return product(operands[0], old->operands[1]);
                 if (is_plain && !varies(0) && old->shape()[1] == loop_.rows && old->shape()[0].is_fixed())
                   return ir::transpose(product(ir::transpose(operands[1]), transposed(old->operands[0])));
                 return as_reduction(operands[0], operands[1], *old);
               })
        ->outputs;
  }

  Value transposed(const Value& weights) {
    Value& known = transposes_[weights.get()];
    return known ? known : known = ir::transpose(weights);
  }

  Value product(const Value& rows, const Value& weights) {
    const Value leaf = owned_.emplace_back(ir::argument({{loop_.rows, weights->shape()[1]}, rows->element()}));
    const SlotId* const at_hand = is_state(without_reshapes(*rows)) ? slots_.get(&without_reshapes(*rows)) : nullptr;
    const SlotId operand = at_hand != nullptr ? *at_hand : new_slot(*rows);
    if (!is_state(without_reshapes(*rows))) add_sinks(rows, {.slot = operand});
    if (std::ranges::count(loop_.weights, weights) == 0) loop_.weights.push_back(weights);
    const auto number = static_cast<std::size_t>(std::ranges::find(loop_.weights, weights) - loop_.weights.begin());
    products_[leaf.get()] = loop_.matmuls.size();
    const SlotId result = slots_[leaf.get()] = new_slot(*leaf);
    loop_.matmuls.push_back({operand, result, new_slot(*leaf), number});
    return leaf;
  }

  [[nodiscard]] bool is_state(const ir::Node& node) const {
    return slots_.contains(&node) && !products_.contains(&node);
  }

  Value as_reduction(const Value& a, const Value& b, const ir::Node& matmul) {
    const Domain size = domain_of(matmul);
    is_possible_ = is_possible_ && size.k.is_fixed() && bytes_of(matmul.element()) > 1;
    const Value terms =
        ir::reshape(a, {size.batch, size.m, size.k, 1}) * ir::reshape(b, {size.batch, 1, size.k, size.n});
    return ir::reshape(ir::reduce(ir::Reduction::sum, terms, {2}), matmul.shape());
  }

  /// One work-item takes all the terms of a result. So a long sum with few results first makes more of those.
  static Value in_two_rounds(ir::Reduction kind, const Value& terms, const ir::Node& reduction) {
    const Domain size = domain_of(reduction);
    const std::int64_t k = size.k.factor();
    auto parts = static_cast<std::int64_t>(size.n == 1 && size.k.is_fixed() && k >= 32 ? std::sqrt(2 * k) : 1);
    while (k % parts != 0) --parts;
    Value partial = ir::reshape(terms, {size.m, size.k / parts, parts, size.n});
    if (parts > 1) partial = ir::reduce(kind, partial, {1});
    return ir::reshape(ir::reduce(kind, partial, {1, 2}), reduction.shape());
  }

  /// The pieces of a row go to their places one by one, so that no stage has to choose among them.
  void add_sinks(const Value& value, Destination to) {
    to.width = key_of(*value).width;
    to.count = value->count();
    Value whole = value;
    while (whole->is<ir::op::Reshape>()) whole = Value(whole->operands[0]);
    const auto* concat = whole->as<ir::op::Concat>();
    const bool has_pieces =
        concat != nullptr &&
        element_count(std::span(whole->shape()).first(concat->axis)) == rows_of(key_of(*value).has_rows) &&
        std::ranges::all_of(whole->operands,
                            [&](const Value& x) { return key_of(*x).has_rows == key_of(*value).has_rows; });
    for (const Value& piece : has_pieces ? whole->operands : std::vector{value}) {
      destinations_[sinks_.emplace_back(ir::make(ir::op::Reshape{}, {piece}, piece->type)).get()] = to;
      to.column += key_of(*piece).width;
    }
  }

  void choose_roots(std::span<const Value> order, bool shares, const Settings& settings) {
    roots_ = set_of(sinks_);
    for (const Value& value : order) {
      if (is_sum(*value)) roots_.insert(value.get());
    }
    if (shares) root_choice::add_shared(order, root_choice::find_cheap(order), {}, roots_);
    root_choice::add_large(order, static_cast<std::size_t>(settings.most_buffers), {}, roots_);
  }

  /// All that fills its operand has been placed.
  void place_matmul(StagedLoop::Matmul& matmul) {
    matmul.level = ready_[matmul.operand];
    read(matmul.operand, matmul.level);
    write(matmul.product, matmul.level);
    write(matmul.partials, matmul.level);
  }

  void write(SlotId id, int level) {
    StagedLoop::Slot& slot = loop_.slots[id];
    slot.first = ready_.contains(id) ? std::min(slot.first, level) : level;
    ready_[id] = std::max(ready_[id], level + 1);
    read(id, level);
  }
  void read(SlotId id, int level) {
    loop_.slots[id].last = std::max(loop_.slots[id].last, level);
    loop_.levels = std::max(loop_.levels, level + 1);
  }

  /// A root goes into the first level that has all it needs. Returns false if it needs another row.
  bool place_root(const ir::Node& root) {
    Key key = key_of(root);
    if (!is_possible_) return false;
    if (is_sum(root)) key.reduction = members_.size() + 1;
    RowTranslator translator(roots_, rows_of(key.has_rows), key.width);
    translator.define_row(root);
    std::vector<tile::Load> loads = translator.loads();
    std::erase_if(loads, [&](const tile::Load& x) { return !slots_.contains(x.tensor) && !keys_.contains(x.tensor); });
    for (const auto& [tensor, index, unless_empty] : loads) {
      if (!column_of(*tensor, index, key.has_rows)) return false;
      const Key* const source = keys_.get(tensor);
      if (source == nullptr) {
        key.level = std::max(key.level, is_state(*tensor) ? 0 : ready_.at(slots_.at(tensor)));
        continue;
      }
      const bool is_at_hand = *source == Key{source->level, key.has_rows, key.width} && key.reduction == 0 &&
                              index == translator.own_place();
      key.level = std::max(key.level, source->level + (is_at_hand ? 0 : 1));
    }
    for (const auto& [tensor, index, unless_empty] : loads) {
      const Key* const source = keys_.get(tensor);
      if (source != nullptr && *source == key) continue;
      if (source != nullptr && !slots_.contains(tensor)) write(slots_[tensor] = new_slot(*tensor), source->level);
      read(slots_.at(tensor), key.level);
    }
    const Destination* const to = destinations_.get(&root);
    const auto is_next = [&](const StagedLoop::State& state) { return state.next == to->slot; };
    if (to != nullptr && to->slot && std::ranges::none_of(loop_.states, is_next)) write(*to->slot, key.level);
    loop_.levels = std::max(loop_.levels, key.level + 1);
    members_[keys_[&root] = key].push_back(&root);
    return true;
  }

  /// Where in its slot's row an element lies, unless it belongs to another row.
  std::optional<Index> column_of(const ir::Node& tensor, const Index& index, bool reader_has_rows) {
    const Key key = key_of(tensor);
    if (!key.has_rows || loop_.rows == 1) return index;
    return reader_has_rows ? within_row(index, loop_.rows, key.width) : std::nullopt;
  }

  StagedLoop::Stage stage_of(const Key& key, std::span<const ir::Node* const> members) {
    const Index step = along(Axis::step, loop_.length);
    RowTranslator translator(roots_, rows_of(key.has_rows), key.width);
    const Domain domain = translator.task().domain;
    std::vector<ValueId> stores;
    ReductionLoop loop;
    for (const ir::Node* root : members) {
      const ValueId value = translator.define_row(*root);
      const auto store = [&](tile::Operation to) {
        stores.push_back(translator.add({std::move(to), {value}, root->element()}));
      };
      if (key.reduction != 0) loop.push_back(value);
      if (const SlotId* slot = slots_.get(root)) store(tile::LocalStore{*slot});
      const Destination* const to = destinations_.get(root);
      if (to == nullptr) continue;
      const Index place =
          step * to->count + domain[Axis::m] * to->width + domain[Axis::n] + Index{.offset = to->column};
      to->slot ? store(tile::LocalStore{*to->slot, to->column}) : store(tile::Store{to->sequence, place, to->sequence});
    }
    Task task = translator.task();
    task.epilogue = std::move(stores);
    task.domain.schedule = loop.empty() ? Schedule::pointwise : Schedule::reduction;
    if (!loop.empty()) task.domain.k = domain_of(*members[0]).k;
    if (!loop.empty()) task.loops = {loop};
    for (Instruction& value : task.values) {
      const auto* load = value.as<tile::Load>();
      if (const SlotId* slot = load != nullptr ? slots_.get(load->tensor) : nullptr) {
        value.operation = tile::LocalLoad{*slot, column_of(*load->tensor, load->index, key.has_rows).value_or(Index())};
      } else if (load != nullptr && wholes_.contains(load->tensor)) {
        value.operation = tile::Load{wholes_.at(load->tensor), step * load->tensor->count() + load->index};
      }
    }
    return {std::move(task), key.level, key.has_rows};
  }

  const OpenLoop* open_;
  StagedLoop loop_;
  bool is_possible_ = true;
  NodeMap<Tensor> wholes_;  ///< The sequence of each slice.
  NodeMap<SlotId> slots_;
  NodeMap<std::size_t> products_;
  NodeMap<Value> transposes_;
  std::vector<Value> owned_;
  std::vector<Value> sinks_;  ///< Those of each matmul come before whatever needs its product.
  NodeMap<Destination> destinations_;
  NodeSet roots_;
  NodeMap<Key> keys_;
  std::map<Key, std::vector<const ir::Node*>> members_;
  std::map<SlotId, int> ready_;  ///< The first level that can read each slot.
};

/// The quickest way to run a loop in stages, if the target finds one that beats a launch for each kernel of each step.
inline std::optional<StagedLoop> into_stages(const OpenLoop& open, Size length, const TargetInfo& target,
                                             const Settings& settings) {
  constexpr std::size_t most_nodes = 4096;
  if (ir::topological_order(open.results()).size() > most_nodes) return std::nullopt;
  std::set<Size> candidates{1};
  for (const OpenLoop::State& state : open.states) {
    const std::span shape(state.now->shape());
    for (std::size_t axes = 1; axes <= shape.size(); ++axes) candidates.insert(element_count(shape.first(axes)));
  }
  std::optional<StagedLoop> best;
  for (const Size rows : candidates) {
    for (const bool shares : {false, true}) {
      std::optional<StagedLoop> loop = LoopStageBuilder(open, rows, length).build(shares, settings);
      if (loop && target.tile_loop(*loop) && (!best || loop->tiling.cycles < best->tiling.cycles))
        best = std::move(loop);
    }
  }
  return best;
}

/// Whether a loop that fits the registers has such long rows, and so few, that it should still run in stages.
inline bool prefers_stages(const LoopProgram& in_registers, const OpenLoop& open, const TargetInfo& target,
                           const Settings& settings) {
  constexpr std::size_t short_row = 256;  // values
  if (in_registers.task.values.size() <= short_row) return false;
  const std::optional<StagedLoop> staged = into_stages(open, in_registers.task.domain.k, target, settings);
  return staged && staged->tiling.cycles < in_registers.cycles(target);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
