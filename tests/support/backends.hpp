// Runs one test on the interpreter, on the target that the device picks, and on the portable `gpu` target.
#pragma once

#include <doctest/doctest.h>

#include <fusegrad/fusegrad.hpp>
#include <optional>
#include <source_location>
#include <support/expect.hpp>
#include <utility>
#include <vector>

namespace support {

using Bindings = std::vector<fg::Binding>;

/// Data that the compiler cannot fold, with no binding to write.
template <int... sizes>
using Given = fg::State<fg::Shape<sizes...>>;

/// No options stand for the interpreter.
using Backend = std::optional<fg::CompileOptions>;

/// Never released: Oclgrind's own state is gone by the time that statics are destroyed.
inline const fg::Device& device() {
  static const auto* const best = new fg::Device(fg::Device::best());
  return *best;
}

/// Call it once in a test, which then runs from its start for each backend.
inline Backend each_backend() {
  Backend backend;
  SUBCASE("host") {}
  SUBCASE("device") { backend.emplace(); }
  SUBCASE("gpu") { backend = {.target = fg::TargetKind::gpu}; }
  return backend;
}

/// The same for a test that needs a device.
inline fg::CompileOptions each_target() {
  fg::CompileOptions options;
  SUBCASE("device") {}
  SUBCASE("gpu") { options.target = fg::TargetKind::gpu; }
  return options;
}

/// A graph that can be stepped on any backend.
class Step {
 public:
  Step(const Backend& backend, fg::ir::Graph graph) : graph_(std::move(graph)) {
    if (backend) program_.emplace(device(), graph_, *backend);
  }

  std::vector<Reals> operator()(const Bindings& bindings = {}) const {
    std::vector<fg::check::HostTensor> outputs;
    if (program_) {
      for (const fg::AnyArray& array : program_->run(bindings)) outputs.push_back(fg::check::to_host(array));
    } else {
      const fg::check::Evaluation step = fg::check::interpret(graph_, fg::check::to_host(bindings));
      fg::check::advance(graph_, step);
      outputs = step.outputs;
    }
    std::vector<Reals> values;
    values.reserve(outputs.size());
    for (const fg::check::HostTensor& output : outputs) values.push_back(fg::check::to_reals(output.elements));
    return values;
  }

 private:
  fg::ir::Graph graph_;
  std::optional<fg::AnyProgram> program_;
};

struct Expected {
  Expected(const fg::Expression auto& x, Reals values, Tolerance within = {},
           std::source_location line = std::source_location::current())
      : value(x.value()), want(std::move(values)), tolerance(within), where(line) {}

  fg::ir::Value value;
  Reals want;
  Tolerance tolerance;
  std::source_location where;
};

/// Computes all the expressions in one program, on each backend.
inline void expect(const std::vector<Expected>& cases, const Bindings& bindings = {}) {
  fg::ir::Graph graph;
  for (const Expected& expected : cases) graph.outputs.push_back(expected.value);
  const std::vector<Reals> got = Step(each_backend(), graph)(bindings);
  for (std::size_t i = 0; i < cases.size(); ++i)
    expect_close(got[i], cases[i].want, cases[i].tolerance, cases[i].where);
}

/// The gradient of the sum of `y`.
auto grad_of_sum(const fg::Expression auto& y, const fg::Expression auto& x) { return fg::grad(fg::sum(y), x); }

template <fg::ShapeType S, fg::Element T, fg::Name label>
Reals values_of(const fg::State<S, T, label>& state) {
  const std::vector<T> values = state.to_vector();
  return {values.begin(), values.end()};
}

}  // namespace support

using fg::Shape;
using support::exact;
using support::expect;
using support::expect_close;
using support::expect_error;
using support::Given;
using support::grad_of_sum;
using support::inf;
using support::not_a_number;
using support::Reals;
using support::values_of;
