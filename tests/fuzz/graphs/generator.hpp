// From a seed to a whole step: a start, some moves, derivatives, outputs and updates.
#pragma once

#include <fusegrad/autodiff/forward.hpp>

#include "programs.hpp"
#include "recurrences.hpp"

namespace random_graphs {

class Generator {
 public:
  Generator(std::uint64_t seed, fg::SizeValues sizes) : draw_(seed, std::move(sizes)) {}

  Sample make(bool starts_with_loop) && {
    keep([&] {
      return starts_with_loop
                 ? recurrence(draw_)
                 : draw_.pick({plain_leaf, plain_leaf, plain_leaf, network, network, attention, image})(draw_);
    });
    const bool has_motif = !draw_.pool.back()->operands.empty();
    for (std::int64_t moves = has_motif ? draw_.between(0, 3) : draw_.between(3, 8); moves > 0; --moves) {
      const std::size_t back = draw_.one_in(5) ? draw_.below(draw_.pool.size()) : 0;
      const Value x = draw_.pool[draw_.pool.size() - 1 - back];
      keep([&] {
        const Value y =
            draw_.has_named_sizes() && draw_.one_in(2)
                ? draw_.pick({resized, resized, resized, repeated, mapped, mapped, own_kernel, sorted})(draw_, x)
                : draw_.pick({unary, unary, combined, combined, combined, converted, reduced, reduced, normalized,
                              rearranged, rearranged, cut, cut, multiplied, multiplied, indexed, looped})(draw_, x);
        return back > 0 && y->shape() == draw_.pool.back()->shape() ? y + draw_.pool.back() : y;
      });
    }
    Value y = draw_.pool.back();
    if (draw_.one_in(2)) output(draw_.pick(draw_.pool));
    const std::size_t order = draw_.pick({0, 0, 1, 1, 1, 2});
    if (order == 0 || draw_.one_in(2)) output(y);
    if (order == 2) y = derivative_of(y);
    if (order > 0) draw_.one_in(4) ? output(tangent_of(y)) : descend(y, draw_.pick({1, 3, 9}));
    overwrite_states();
    return std::move(draw_.sample);
  }

  /// Layers alone, with the gradients of all their weights.
  Sample make_deep() && {
    keep([&] {
      const Value x = draw_.variable({Size::batch(), draw_.fixed_size()});
      return layers_on(draw_, x, draw_.between(7, 11));
    });
    const Value y = draw_.pool.back();
    descend(draw_.one_in(4) ? tangent_of(y) : y, draw_.variables.size());
    return std::move(draw_.sample);
  }

 private:
  /// Draws until a move leads somewhere.
  void keep(const std::invocable auto& move) {
    for (const std::size_t before = draw_.pool.size();; draw_.pool.resize(before)) {
      try {
        const Value next = move();
        Draw::require(next->rank() <= 5);
        draw_.afford(next->count());
        if (draw_.has_named_sizes())
          fg::require(ir::requirements_of(ir::topological_order(std::array{next})), draw_.sample.sizes);
        draw_.pool.push_back(next);
        return;
      } catch (const DeadEnd&) {
        continue;
      } catch (const fg::Error& error) {
        if (error.code() != fg::ErrorCode::shape_mismatch) throw;
      }
    }
  }

  void output(const Value& x) { draw_.sample.graph.outputs.push_back(x); }

  /// Up to `most` of those that `y` depends on.
  std::vector<Value> variables_of(const Value& y, std::size_t most) {
    std::vector<Value> found = ir::topological_order(std::array{y});
    std::erase_if(found, [&](const Value& x) { return std::ranges::count(draw_.variables, x) == 0; });
    found = draw_.shuffled(found);
    found.resize(std::min(found.size(), most));
    return found;
  }

  Value loss_of(const Value& y) {
    const Value terms = y * (draw_.one_in(3) ? y : draw_.variable(y->shape()));
    return ir::reshape(ir::reduce(ir::Reduction::sum, terms, axes_of(y)), {});
  }

  Value tangent_of(const Value& y) {
    std::vector<fg::autodiff::Seed> seeds;
    for (const Value& x : variables_of(y, 2)) seeds.push_back({x, draw_.variable(x->shape())});
    const Value tangent = fg::autodiff::push_forward(seeds, y);
    return tangent ? tangent : y;
  }

  Value derivative_of(const Value& y) {
    if (draw_.one_in(2)) return tangent_of(y);
    const std::vector<Value> gradients = fg::autodiff::gradients(loss_of(y), variables_of(y, 1));
    return gradients.empty() || !gradients[0] ? y : gradients[0];
  }

  void descend(const Value& y, std::size_t most_variables) {
    const std::vector<Value> variables = variables_of(y, most_variables);
    const Value loss = loss_of(y);
    const auto twins = draw_.pick({fg::autodiff::Twins::apart, fg::autodiff::Twins::merged});
    const std::vector<Value> gradients = fg::autodiff::gradients(loss, variables, twins);
    output(loss);
    for (std::size_t i = 0; i < variables.size(); ++i) {
      if (!gradients[i]) continue;
      if (variables[i]->is<ir::op::State>()) {
        draw_.sample.graph.updates.push_back({variables[i], variables[i] - (gradients[i] * 0.5)});
      } else {
        output(gradients[i]);
      }
    }
  }

  /// With anything of their size, which may well read them at other places.
  void overwrite_states() {
    std::vector<ir::Update>& updates = draw_.sample.graph.updates;
    for (const Value& state : draw_.variables) {
      if (!state->is<ir::op::State>() || std::ranges::count(updates, state, &ir::Update::state) != 0) continue;
      const Value next = draw_.pick(draw_.pool);
      if (next->count() == state->count()) updates.push_back({state, ir::reshape(next, state->shape())});
    }
  }

  Draw draw_;
};

}  // namespace random_graphs
