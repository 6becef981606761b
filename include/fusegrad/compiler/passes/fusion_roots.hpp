// Chooses the fusion roots: the nodes that are computed exactly once, by one task. Every other node is computed
// wherever a root needs it. A root is stored only if another task reads it.
#pragma once

#include <algorithm>
#include <fusegrad/compiler/module.hpp>
#include <fusegrad/compiler/passes/matmul_operands.hpp>
#include <fusegrad/compiler/passes/rematerialize.hpp>
#include <ranges>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

namespace root_choice {

inline bool widens_leaf(const ir::Node& node) {
  return node.is<ir::op::Cast>() && is_given(*node.operands[0]) &&
         bytes_of(node.operands[0]->element()) < bytes_of(node.element());
}

/// The indices of gathers and scatters, the terms of scatters, and the elementwise work that leads to those.
inline NodeSet find_addressing(std::span<const ir::Value> order) {
  NodeSet found;
  for (const ir::Value& value : std::views::reverse(order)) {
    if (value->is<ir::op::Gather>()) found.insert(value->operands[1].get());
    const bool leads = found.contains(value.get()) && !is_sum(*value) && !value->is<ir::op::Gather>();
    if (!leads && !value->is<ir::op::Scatter>()) continue;
    for (const ir::Value& operand : value->operands) found.insert(operand.get());
  }
  return found;
}

/// The nodes that cost less to recompute than to load, each with its number of operations: cheap functions of scalars,
/// positions and broadcast tensors. All of them are exact, so a value is the same wherever it is computed.
inline NodeMap<int> find_cheap(std::span<const ir::Value> order) {
  const NodeSet addressing = find_addressing(order);
  NodeMap<int> cheap;
  for (const ir::Value& value : order) {
    const int most_operations = addressing.contains(value.get()) ? 128 : 8;  // scattered accesses leave time to spare
    const auto* map = value->as<ir::op::Map>();
    const bool is_cheap = map != nullptr ? map->function->cheap : value->is<ir::op::Select, ir::op::Cast>();
    if (value->is<ir::op::Constant, ir::op::Iota, ir::op::SizeOf, ir::op::Broadcast>() ||
        (is_given(*value) && value->count() == 1) || widens_leaf(*value)) {
      cheap[value.get()] = 0;
    } else if (is_cheap || is_view(*value)) {
      int cost = is_cheap ? 1 : 0;
      for (const ir::Value& operand : value->operands) {
        cost += cheap.contains(operand.get()) ? cheap[operand.get()] : most_operations + 1;
      }
      if (cost <= most_operations) cheap[value.get()] = cost;
    }
  }
  return cheap;
}

/// In a step that takes no longer than its launches, the arithmetic on scalars is cheap too. The factor that clips a
/// gradient then needs no launch of its own.
inline void add_cheap_scalars(std::span<const ir::Value> order, const SizeValues& sizes, NodeMap<int>& cheap) {
  constexpr std::int64_t largest = 1 << 16;
  constexpr std::int64_t most_scalars = 256;
  const auto is_exact_scalar = [](const ir::Value& x) {
    const auto* map = x->as<ir::op::Map>();
    if (map == nullptr) return x->count() == 1 && x->is<ir::op::Select, ir::op::Cast>();
    return x->count() == 1 &&
           (map->function->cheap || is_square_root(*map->function) || ir::applies(*x, ir::Arithmetic::divide));
  };
  if (std::ranges::any_of(order, [&](const ir::Value& x) { return x->count().at(sizes) > largest; }) ||
      std::ranges::count_if(order, is_exact_scalar) > most_scalars)
    return;
  for (const ir::Value& value : order) {
    if (is_exact_scalar(value)) cheap.try_emplace(value.get(), 1);
  }
}

/// A transposed tensor that is broadcast to many positions, as a depthwise filter is, gets a copy that loads as
/// vectors.
inline void add_strided_broadcasts(const ir::Node& node, const SizeValues& sizes, NodeSet& roots) {
  constexpr std::int64_t least_reuse = 64;
  for (const ir::Value& operand : node.is<ir::op::Map>() ? std::span(node.operands) : std::span<ir::Value>()) {
    const ir::Node& broadcast = without_reshapes(*operand);
    if (!broadcast.is<ir::op::Broadcast>()) continue;
    const ir::Node& source = *broadcast.operands[0];
    const bool is_stored = !behind_views(source).is<ir::op::Iota>() && source.count().is_fixed();
    if (is_stored && is_strided_view(source) && source.count().factor() * least_reuse <= node.count().at(sizes))
      roots.insert(&source);
  }
}

/// A large matmul copies a rounded operand in the background, but would have to wait for a formula, however cheap, in
/// every tile. An operand that is far larger than the other matrices, as one-hot rows are, stays a formula.
inline void add_rounded_operands(const ir::Node& matmul, const NodeMap<int>& cheap, const SizeValues& sizes,
                                 NodeSet& roots) {
  constexpr double least_work = 1 << 28;
  const Domain domain = domain_of(matmul);
  if (domain.positions(sizes) < least_work) return;
  for (const std::size_t side : {0, 1}) {
    const ir::Node* source = &behind_views(*matmul.operands[side]);
    if (widens(*source)) source = &behind_views(*source->operands[0]);
    const int* const cost = cheap.get(source);
    const std::int64_t others = matmul.count().at(sizes) + matmul.operands[1 - side]->count().at(sizes);
    const bool is_rounded = source->element() == ElementType::bfloat16 || is_rounded_to_tf32(*source);
    if (cost != nullptr && *cost > 1 && is_rounded && source->count().at(sizes) <= 4 * others) roots.insert(source);
  }
}

/// Makes a root of each node whose elements would otherwise be computed more than once.
inline void add_shared(std::span<const ir::Value> order, const NodeMap<int>& cheap, const NodeSet& never,
                       NodeSet& roots) {
  NodeMap<const ir::Node*> reader;  // the root or view that sets a node's coordinates; null if there are several
  reader.reserve(order.size());
  for (const ir::Value& value : std::views::reverse(order)) {
    const ir::Node& node = *value;
    const ir::Node* context = reader[&node];
    const bool free = is_view(node) || is_given(node) || widens(node) || cheap.contains(&node) || never.contains(&node);
    if (context == nullptr && !free) roots.insert(&node);
    if (roots.contains(&node) || (context != nullptr && (is_view(node) || node.is<ir::op::Concat>()))) context = &node;

    for (const ir::Value& operand : node.operands) {
      const ir::Node* const own = repeats(node, *operand) ? nullptr : context;
      const auto [known, first] = reader.try_emplace(operand.get(), own);
      if (!first && known->second != own) known->second = nullptr;
    }
  }
}

/// Whether the node is a reshape whose coordinates must be divided to give those of its operand.
inline bool merges_axes(const ir::Node& node) {
  if (!node.is<ir::op::Reshape>()) return false;
  auto next = node.shape().rbegin();
  Size own = 1;
  for (Size inner = 1; const Size size : std::views::reverse(node.operands[0]->shape())) {
    inner = inner * size;
    while (next != node.shape().rend() && !own.divisible_by(inner)) own = own * *next++;
    if (own != inner) return true;
  }
  return false;
}

/// The size of what computes a node from the roots and leaves behind it.
struct Expression {
  std::vector<const ir::Node*> tensors{};
  std::int64_t operations = 0;
  std::int64_t depth = 0;
  int reshapes = 0;

  void add(const ir::Node* tensor) {
    if (std::ranges::find(tensors, tensor) == tensors.end()) tensors.push_back(tensor);
  }
  void add(const Expression& operand, bool is_counted) {
    for (const ir::Node* tensor : operand.tensors) add(tensor);
    operations += is_counted ? 0 : operand.operations;
    depth = std::max(depth, operand.depth + (operand.operations > 0 ? 1 : 0));
    reshapes = std::max(reshapes, operand.reshapes);
  }
};

/// Adds roots to bound each root's expression. Its tensors must fit a kernel's arguments, and its operations a kernel
/// and the stack. Reshapes that merge axes are limited too, because each can multiply the length of an index. Returns
/// whether an expression had too many operations.
inline bool add_large(std::span<const ir::Value> order, std::size_t most_tensors, const NodeSet& never,
                      NodeSet& roots) {
  constexpr int most_reshapes = 4;
  constexpr std::int64_t most_operations = 256;
  bool was_long = false;
  NodeSet counted;  // elementwise readers share one copy of an operand
  NodeMap<Expression> expressions;
  expressions.reserve(order.size());
  const auto is_loaded = [&](const ir::Node* x) { return roots.contains(x) || is_given(*x); };
  const auto operations = [&](const ir::Node* x) { return is_loaded(x) ? 0 : expressions.at(x).operations; };
  for (const ir::Value& value : order) {
    std::vector<const ir::Node*> operands(value->operands.size());
    std::ranges::transform(value->operands, operands.begin(), &ir::Value::get);
    std::ranges::sort(operands, {}, operations);
    // A window's operand is stored, and not the reshape after it, which would hold every element many times.
    const int reshapes = overlaps(*value) ? most_reshapes - 1 : most_reshapes;
    Expression whole{.operations = operands.empty() || value->is<ir::op::Broadcast, ir::op::Reshape>() ? 0 : 1};
    for (const ir::Node* operand : operands) {
      if (!is_loaded(operand)) {
        const Expression& part = expressions.at(operand);
        Expression both = whole;
        both.add(part, is_elementwise(*value) && !counted.insert(operand).second);
        const bool is_long = std::max(both.operations, both.depth) > most_operations;
        const bool is_large = both.tensors.size() > most_tensors || is_long;
        if (never.contains(operand) || ((part.operations == 0 || !is_large) && part.reshapes < reshapes)) {
          whole = std::move(both);
          continue;
        }
        roots.insert(operand);
        was_long |= is_long;
      }
      whole.add(operand);
    }
    whole.reshapes += merges_axes(*value) ? 1 : 0;
    expressions.emplace(value.get(), std::move(whole));
  }
  return was_long;
}

}  // namespace root_choice

/// What earlier passes have decided.
struct RootConstraints {
  NodeSet stored{};  ///< These must be roots, because they must reach memory.
  NodeSet never{};   ///< These must not, because a pattern computes them wherever they are needed.
  NodeSet pinned{};  ///< A pattern keeps these in its own way, so they are not rematerialized here.
};

/// `order` is topological.
inline NodeSet choose_roots(std::span<const ir::Value> order, const RootConstraints& constraints,
                            const Settings& settings) {
  NodeSet roots = constraints.stored;
  NodeMap<int> cheap = root_choice::find_cheap(order);
  for (const ir::Value& value : order) {
    const bool computes = !value->operands.empty() && !is_view(*value);
    if ((is_sum(*value) && !constraints.never.contains(value.get())) || (computes && !settings.fuse) ||
        value->is<ir::op::Scatter, ir::op::SegmentSum>())
      roots.insert(value.get());
    if (assigns(*value)) roots.insert(value->operands[1].get());
    if (accumulates(*value)) roots.insert(value->operands[2].get());
    // If the result of a sum has to be stored, the narrow form is the one to store.
    if (value->element() == ElementType::bfloat16 && value->is<ir::op::Cast>()) {
      const ir::Node& wide = without_reshapes(*value->operands[0]);
      if (roots.contains(&wide) && is_sum(wide)) roots.insert(value.get());
    }
    if (value->is<ir::op::Matmul>() && !constraints.pinned.contains(value.get()) &&
        !constraints.never.contains(value.get()))
      root_choice::add_rounded_operands(*value, cheap, settings.sizes, roots);
    root_choice::add_strided_broadcasts(*value, settings.sizes, roots);
  }
  NodeSet pinned = constraints.pinned;
  pinned.merge(roots);
  root_choice::add_cheap_scalars(order, settings.sizes, cheap);
  root_choice::add_shared(order, cheap, constraints.never, roots);
  NodeSet recomputed = Rematerializer(order, cheap, std::move(pinned), roots).run();
  recomputed.merge(constraints.never);
  // A cut through a long chain leaves nodes that the roots on both of its sides need.
  while (root_choice::add_large(order, static_cast<std::size_t>(settings.most_buffers / 4), constraints.never, roots))
    root_choice::add_shared(order, cheap, recomputed, roots);
  return roots;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
