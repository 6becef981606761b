// Runs an untyped graph on the device in several ways, and compares each with the host interpreter.
#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <fusegrad/check/interpret.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/program/compile.hpp>
#include <fusegrad/program/generate.hpp>
#include <numeric>
#include <random>

namespace harness {

namespace fg = fusegrad;
namespace ir = fg::ir;
using fg::ElementType;
using ir::Value;

inline const fg::Size batch = fg::Size::batch();

inline const fg::Device& device() {
  static const fg::Device best = fg::Device::best();
  return best;
}

/// The device's own target, and the portable one.
inline std::vector<fg::CompileOptions> targets() {
  std::vector<fg::CompileOptions> all{{}};
  if (device().target().kind != fg::TargetKind::gpu) all.push_back({.target = fg::TargetKind::gpu});
  return all;
}

/// Those, and the lower precisions where they make a difference.
inline std::vector<fg::CompileOptions> targets_and_precisions() {
  std::vector<fg::CompileOptions> all = targets();
  if (device().target().kind == fg::TargetKind::nvidia) {
    all.insert(all.end(), {{.precision = fg::Precision::tf32}, {.precision = fg::Precision::bf16}});
  }
  return all;
}

/// A graph in the making. Its data are small whole numbers, which every precision multiplies and adds exactly in any
/// order, so results are compared for equality and one misplaced element shows.
class Case {
 public:
  Value input(fg::Dims shape, ElementType element = ElementType::float32) {
    return ir::input("x" + std::to_string(inputs_++), {std::move(shape), element});
  }

  Value state(fg::Dims shape) {
    auto cell = std::make_shared<fg::detail::Cell>("s", fg::TensorType{std::move(shape)});
    cell->fill = {.kind = fg::detail::Fill::Kind::bytes,
                  .bytes = fg::check::encode(draw(cell->type, 1), cell->type.element)};
    return ir::state(cell);
  }

  void output(const Value& x) { graph.outputs.push_back(x); }
  void update(const Value& state, const Value& next) { graph.updates.push_back({state, next}); }

  /// One set of kernels, tuned for the options' batch or else for the first one, takes a step with each.
  void check(fg::CompileOptions options, std::initializer_list<std::int64_t> batches = {1}) {
    options.batch = options.batch.value_or(std::max<std::int64_t>(*batches.begin(), 1));
    options.size_classes = false;
    INFO("target ", std::string(name_of(device().target(options).kind)), ", ", std::string(name_of(options.precision)));
    check(fg::AnyProgram(device(), graph, options), batches);
  }

  /// For a target other than the device's own.
  void check_on(const fg::Target& target) {
    const fg::pipeline::Generated generated = fg::pipeline::generate(graph, target, {});
    check(fg::Executable(device(), generated.plan, generated.cells), {1});
  }

  void check(const fg::Executable& program, std::initializer_list<std::int64_t> batches) {
    for (const std::int64_t size : batches) {
      INFO("batch ", size);
      fg::check::HostInputs inputs;
      std::vector<std::vector<std::byte>> bytes;
      std::vector<fg::Binding> bindings;
      for (const auto& [name, type] : program.inputs()) {
        bytes.push_back(fg::check::encode(inputs[name] = draw(type, size), type.element));
        bindings.emplace_back(name, fg::HostData{type.element, bytes.back()});
      }
      const fg::check::Evaluation expected = fg::check::interpret(graph, inputs);
      const std::vector<fg::AnyArray> outputs = program.run(bindings);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        INFO("output ", i);
        compare(outputs[i].download().bytes(), expected.outputs[i]);
      }
      for (std::size_t i = 0; i < graph.updates.size(); ++i) {
        INFO("update ", i);
        compare(fg::detail::read(*graph.updates[i].state->as<ir::op::State>()->cell), expected.next_states[i]);
      }
    }
  }

  ir::Graph graph;
  double tolerance = 0;  ///< For a graph that is not exact: the Euclidean error of a result, relative to its size.

 private:
  fg::check::Elements draw(const fg::TensorType& type, std::int64_t size) {
    fg::check::Integers values(static_cast<std::size_t>(fg::element_count(type.shape).at(size)));
    std::ranges::generate(values, [&] { return static_cast<std::int64_t>(random_() % 7) - 3; });
    return fg::check::convert(values, type.element);
  }

  void compare(std::span<const std::byte> bytes, const fg::check::HostTensor& expected) const {
    const fg::check::Reals got = fg::check::to_reals(fg::check::decode(bytes, expected.type.element));
    const fg::check::Reals want = fg::check::to_reals(expected.elements);
    REQUIRE(got.size() == want.size());
    if (tolerance > 0) {
      double error = 0;
      for (std::size_t i = 0; i < got.size(); ++i) error += (got[i] - want[i]) * (got[i] - want[i]);
      CHECK(std::sqrt(error) <= tolerance * std::sqrt(std::inner_product(want.begin(), want.end(), want.begin(), 0.0)));
      return;
    }
    const auto [wrong, right] = std::ranges::mismatch(got, want);
    CHECK_MESSAGE(wrong == got.end(), to_string(expected.type), " at ", wrong - got.begin(), ": ", *wrong, ", not ",
                  *right);
  }

  int inputs_ = 0;
  std::mt19937 random_{1};  // NOLINT(cert-*): repeatable on purpose
};

/// A matrix that lies in memory as it is or transposed.
inline Value matrix(Case& test, fg::Size rows, fg::Size columns, bool transposed,
                    ElementType element = ElementType::float32) {
  return transposed ? ir::transpose(test.input({columns, rows}, element)) : test.input({rows, columns}, element);
}

inline Value sum(const Value& x, std::vector<std::size_t> axes) {
  return ir::reduce(ir::Reduction::sum, x, std::move(axes));
}
inline Value max(const Value& x, std::vector<std::size_t> axes) {
  return ir::reduce(ir::Reduction::max, x, std::move(axes));
}
inline Value relu(const Value& x) { return ir::map(ir::Arithmetic::maximum, {x, ir::constant_like(x, 0)}); }

}  // namespace harness
