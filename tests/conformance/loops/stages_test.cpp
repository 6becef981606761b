// Loops whose rows need a work-group: the work that leaves them, their activations and segments, and their kernels.
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/dsl/operations/scan.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/activations.hpp>
#include <fusegrad/nn/normalization.hpp>

#include "../kernels/harness.hpp"

namespace staged {
namespace {

using namespace harness;
namespace untyped = fg::detail::untyped;
using fg::detail::Scanned;
using fg::detail::Values;

Value number(double value, ElementType element = ElementType::float32) { return ir::constant(value, {{}, element}); }
Value squash(const Value& x) { return untyped::apply<fg::detail::Tanh>(x); }

/// A loop with the gradients in all its real inputs.
struct Model : Case {
  explicit Model(ElementType element = ElementType::float32) : real(element) {
    tolerance = real == ElementType::float32 ? 2e-5 : 1e-12;
  }

  /// Scaled by its first axis, as weights are.
  Value variable(fg::Dims shape, double scale = 0) {
    const double own = scale != 0 ? scale : 0.4 / std::sqrt(static_cast<double>(shape[0].factor()));
    return variables.emplace_back(input(std::move(shape), real)) * number(own, real);
  }

  void finish(const Scanned& last) {
    Value loss = number(0, real);
    for (const Values* results : {&last.states, &last.outputs}) {
      for (const Value& x : *results) {
        output(x);
        loss = loss + ir::reshape(sum(ir::reshape(x * input(x->shape(), real), {x->count()}), {0}), {});
      }
    }
    for (const Value& gradient : fg::autodiff::gradients(loss, std::exchange(variables, {}))) output(gradient);
  }

  /// How many of its loops lie within one launch, and how many repeat launches.
  [[nodiscard]] std::pair<int, int> forms(const fg::CompileOptions& options) const {
    std::pair<int, int> counts;
    for (const fg::plan::Loop& loop : plan_for(device().target(options), options).loops)
      ++(loop.pace && !loop.tape ? counts.first : counts.second);
    return counts;
  }
  [[nodiscard]] fg::plan::Plan plan_for(const fg::Target& target, const fg::CompileOptions& options) const {
    return fg::pipeline::generate(graph, target, options).plan;
  }

  void check_all(std::pair<int, int> expected, std::initializer_list<std::int64_t> batches) {
    for (fg::CompileOptions options : targets()) {
      options.batch = *batches.begin();
      const auto [within, over] = forms(options);
      CHECK(within == expected.first);
      CHECK(over == expected.second);
      check(options, batches);
    }
  }

  ElementType real;
  Values variables;
};

/// A gated cell that projects its own inputs and outputs, as a user might write it.
void add_cell(Model& model, std::int64_t width, const fg::ScanOptions& options = {}, const Value& count = {},
              std::int64_t steps = 12) {
  const Value driving = model.variable({5, 3 * width});
  const Value recurrent = model.variable({width, 3 * width});
  const Value bias = model.variable({3 * width}, 0.1);
  const Value reading = model.variable({width, 2});
  const auto body = [&](const Values& states, const Values& slices) {
    const Value gates = ir::matmul(slices[0], driving) + ir::matmul(states[0], recurrent) + bias;
    const auto gate = [&](int which) { return ir::slice(gates, 1, which * width, width); };
    const Value keep = untyped::apply<fg::detail::Sigmoid>(gate(0));
    const Value cell = (keep * states[1]) + squash(gate(1));
    const Value hidden = squash(cell) * squash(gate(2));
    return Scanned{{hidden, cell}, {ir::matmul(hidden, reading) + number(1, model.real)}};
  };
  model.finish(fg::detail::scan({model.variable({batch, width}, 0.2), model.variable({batch, width}, 0.2)},
                                {model.variable({steps, batch, 5}, 0.5)}, count, body, options));
}

/// Midpoint steps of a network that reads the time. The cost is a sum over the rows.
void add_flow(Model& model, const Value& count, const fg::ScanOptions& options = {}) {
  const Value up = model.variable({6, 40});
  const Value down = model.variable({40, 6});
  const Value clock = model.variable({40}, 0.1);
  const auto body = [&](const Values& states, const Values&) {
    const auto slope = [&](const Value& x) {
      return ir::matmul(squash(ir::matmul(x, up) + (states[1] * clock)), down);
    };
    const Value next = states[0] + (number(0.02) * slope(states[0] + (number(0.01) * slope(states[0]))));
    return Scanned{{next, states[1] + number(0.02), states[2] + ir::reshape(sum(next * next, {0, 1}), {})}, {}};
  };
  const Scanned last =
      fg::detail::scan({model.variable({batch, 6}, 0.3), number(0), number(0)}, {}, count, body, options);
  model.finish(last);
}

/// An int32 that only the device knows.
Value hidden_count(Model& model, int count) {
  const Value any = model.input({}, ElementType::int32);
  return ir::map(ir::Arithmetic::maximum, {any, number(count, ElementType::int32)});
}

void add_diffusion(Model& model, std::int64_t side, const Value& count) {
  const Value rate = model.variable({side, side}, 0.02) + number(0.1, model.real);
  const auto body = [&](const Values& states, const Values&) {
    Value next = states[0];
    for (const std::size_t axis : {0, 1}) {
      const Value flux = ir::slice(rate, axis, 1, side - 1) *
                         (ir::slice(states[0], axis, 1, side - 1) - ir::slice(states[0], axis, 0, side - 1));
      next = next + ir::pad(flux, axis, 0, 1) - ir::pad(flux, axis, 1, 0);
    }
    return Scanned{{next}, {}};
  };
  model.finish(fg::detail::scan({model.variable({side, side}, 1)}, {}, count, body, {}));
}

}  // namespace

TEST_CASE("a recurrent cell is one launch each way, at any width and batch") {
  for (const std::int64_t width : {8, 21, 64}) {
    INFO("width ", width);
    Model model(width == 21 ? ElementType::float64 : ElementType::float32);
    add_cell(model, width);
    model.check_all({2, 0}, {7, 1, 0, 19});
  }
}

TEST_CASE("only the recurrent matmul stays in the loop") {
  Model model;
  add_cell(model, 32);
  int loops = 0;
  for (const auto& kernel : fg::pipeline::trace(model.graph, {}, {.batch = 16})) {
    if (!kernel.schedules.at(0).ends_with("staged loop")) continue;
    ++loops;
    CHECK(kernel.multiply_adds == std::vector{batch * 12 * 32 * 96});
  }
  CHECK(loops == 2);
}

TEST_CASE("a count may stop short of the sequences of a cell") {
  for (const int count : {3, 12}) {
    Model model;
    add_cell(model, 16, {}, hidden_count(model, count));
    model.check_all({2, 0}, {5});
  }
}

TEST_CASE("beyond its budget, a loop keeps the activations of one segment") {
  Model kept;
  add_cell(kept, 16, {}, {}, 36);
  Model cut;
  add_cell(cut, 16, {.budget_bytes = 40'000}, {}, 36);
  cut.check_all({3, 2}, {4, 9});
  const auto bytes = [](const Model& model) {
    std::int64_t total = 0;
    for (const fg::plan::Scratch& scratch : model.plan_for({}, {.batch = 4}).scratch) total += scratch.bytes(4);
    return total;
  };
  CHECK(bytes(cut) < bytes(kept) * 2 / 3);
}

TEST_CASE("a neural ODE may read the time and add up a cost, for a count that only the device knows") {
  Model fixed;
  add_flow(fixed, number(9, ElementType::int32));
  fixed.check_all({2, 0}, {10, 0, 33});
  for (const int count : {3, 70}) {
    Model open;
    add_flow(open, hidden_count(open, count));
    open.check_all({3, 2}, {10});
  }
}

TEST_CASE("a cell may normalize its rows, and multiply them with each other") {
  Model model;
  const Value weights = model.variable({48, 48});
  const Value gain = model.variable({48}, 0.3);
  const auto body = [&](const Values& states, const Values& slices) {
    const Value normed = untyped::layer_norm(ir::matmul(states[0], weights) + slices[0], {gain, {}}, 1e-5);
    const Value pairs = ir::reshape(squash(normed), {batch, 3, 4, 4});
    return Scanned{{ir::reshape(ir::matmul(pairs, ir::transpose(pairs)), {batch, 48}) * number(0.3)}, {}};
  };
  model.finish(
      fg::detail::scan({model.variable({batch, 48}, 0.2)}, {model.variable({5, batch, 48}, 0.3)}, {}, body, {}));
  model.check_all({2, 0}, {6});
}

TEST_CASE("a small grid stays in the local memory of one work-group") {
  Model model;
  add_diffusion(model, 20, number(30, ElementType::int32));
  model.check_all({2, 0}, {1});
}

TEST_CASE("as launches, a loop finds the slices of its sequences where they lie") {
  for (const fg::Size rows : {batch, fg::Size(8), fg::Size(3)}) {
    Model model;
    const auto body = [](const Values& states, const Values& slices) {
      const Value next = squash(ir::cumsum(states[0], 0) + slices[0]);
      return Scanned{{next}, {next * slices[0]}};
    };
    model.finish(fg::detail::scan({model.variable({rows, 5}, 0.1)}, {model.variable({7, rows, 5}, 0.1)}, {}, body, {}));
    model.check_all({0, 2}, {6, 1});
    CHECK(model.plan_for({}, {}).loops.at(0).inputs.at(0).slice.has_value() == (rows == 3));
  }
}

TEST_CASE("a long count is cut into launches, which give the same bits") {
  Model model;
  add_flow(model, number(11, ElementType::int32));
  const auto in_registers = [](const Values& states, const Values& slices) {
    return Scanned{{squash(states[0] + slices[0])}, {states[0]}};
  };
  for (const bool checkpoint : {false, true})
    model.finish(fg::detail::scan({model.variable({batch}, 0.2)}, {model.variable({23, batch}, 0.1)}, {}, in_registers,
                                  {.checkpoint = checkpoint}));
  for (const fg::CompileOptions& options : targets()) {
    fg::plan::Plan plan = model.plan_for(device().target(options), options);
    const fg::Executable whole(device(), plan, {});
    for (fg::plan::Loop& loop : plan.loops) {
      REQUIRE(loop.pace.value_or(fg::plan::Pace{0}).steps > 11);
      loop.pace = fg::plan::Pace{3, 128};
    }
    const fg::Executable in_pieces(device(), plan, {});
    model.check(in_pieces, {5});
    std::vector<fg::Binding> bindings;
    for (const auto& [name, type] : whole.inputs())
      bindings.emplace_back(name,
                            std::vector<float>(static_cast<std::size_t>(fg::element_count(type.shape).at(5)), 0.7F));
    const std::vector<fg::AnyArray> expected = whole.run(bindings);
    for (std::size_t i = 0; const fg::AnyArray& output : in_pieces.run(bindings))
      CHECK(fg::Array<float>(output).to_vector() == fg::Array<float>(expected[i++]).to_vector());
  }
}

TEST_CASE("where work-groups may not wait for each other, each step of a wide cell is one launch") {
  fg::Target target = device().target({.target = fg::TargetKind::gpu});
  target.compute_units = 16;
  target.max_group_size = 64;
  for (const int count : {3, 4}) {
    Model model;
    add_cell(model, 210, {}, hidden_count(model, count), 4);
    const fg::plan::Plan plan = model.plan_for(target, {.batch = 4});
    CHECK(std::ranges::count_if(plan.loops, &fg::plan::Loop::is_relayed) == 2);
    model.check(fg::Executable(device(), plan, {}), {3, 0, 6});
  }
}

TEST_CASE("work-groups that are sure to run together share weights or a grid that none of them could hold") {
  fg::Target target = device().target();
  if (target.kind == fg::TargetKind::cpu) {  // whose driver gives each work-group a thread
    target = device().target({.target = fg::TargetKind::gpu});
    target.resident_groups = target.compute_units;
    target.local_bytes = 16 << 10;
  }
  if (target.resident_groups < 2) return;
  Model cell;
  add_cell(cell, target.kind == fg::TargetKind::nvidia ? 250 : 140, {}, {}, 4);
  Model grid;
  add_diffusion(grid, target.kind == fg::TargetKind::nvidia ? 180 : 50, number(5, ElementType::int32));
  for (Model* model : {&cell, &grid}) {
    const fg::plan::Plan plan = model->plan_for(target, {.batch = 1});
    CHECK(std::ranges::count_if(plan.loops, [](const fg::plan::Loop& loop) { return loop.counters.has_value(); }) > 0);
    model->check(fg::Executable(device(), plan, {}), {1, 3});
  }
}

}  // namespace staged
