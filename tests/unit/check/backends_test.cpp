#include <fusegrad/check/blame.hpp>
#include <sstream>
#include <support/backends.hpp>

namespace {

using Any = fg::AnyTensor<float>;
using fg::ErrorCode;

std::vector<float> noise(fg::Size count, std::uint64_t seed) {
  const auto bytes =
      fg::detail::generate({.kind = fg::detail::Fill::Kind::normal, .second = 1, .seed = seed}, {{count}});
  const Reals values = fg::check::to_reals(fg::check::decode(bytes, fg::ElementType::float32));
  return {values.begin(), values.end()};
}

/// A step with matmuls of K = 784, masks, a scatter and an update.
struct Training {
  fg::Input<"x", Shape<fg::dyn, 784>> x;
  fg::Input<"label", Shape<fg::dyn>, int> label;
  fg::Parameter<Shape<24, 784>> hidden;
  fg::Parameter<Shape<24, 5>> out;
  std::vector<float> pixels = noise(fg::Size(33) * 784, 1);
  std::vector<int> labels = std::vector<int>(33, 2);
  support::Bindings bindings{x.bind(pixels), label.bind(labels)};
  fg::ir::Graph graph;

  Training() {
    fg::reseed(hidden, 1);
    fg::reseed(out, 2);
    out.set_name("out");
    const Any logits = fg::matmul(fg::relu(fg::matmul(Any(x), fg::transpose(Any(hidden)))), Any(out));
    const Any loss = fg::cross_entropy(logits, label);
    const Any by_class(
        fg::ir::scatter(fg::ir::Reduction::sum, fg::argmax<1>(logits).value(), fg::sum<1>(logits).value(), 0, 5));
    graph = fg::graph_of(logits, by_class, fg::grad(loss, hidden), out.next(out - fg::grad(loss, out)));
  }
};

/// Replaces the first `from` in the source of the first kernel that has one.
struct Sabotage {
  std::string from;
  std::string to;
  std::string victim{};

  void operator()(fg::plan::Plan& plan) {
    const std::size_t at = plan.source.find(from, plan.source.find("\n// ", plan.source.find("typedef")));
    REQUIRE(at != std::string::npos);
    // Each kernel, with any function that does its work, stands below a comment.
    const std::size_t name =
        plan.source.find("\nvoid ", plan.source.find("__kernel", plan.source.rfind("\n// ", at))) + 6;
    victim = plan.source.substr(name, plan.source.find('(', name) - name);
    plan.source.replace(at, from.size(), to);
  }
};

std::vector<fg::CompileOptions> targets() { return {{}, {.target = fg::TargetKind::gpu}}; }

}  // namespace

TEST_CASE_FIXTURE(Training, "a correct step is suspect on no device, target or precision, and keeps its state") {
  // A program pins the state to one context, and an input lies there too.
  const fg::AnyProgram holder(support::device(), graph);
  holder.prepare(33);
  bindings[0] = x.bind(fg::Array<float>(support::device(), pixels));
  const Reals before = values_of(out);

  std::vector<fg::CompileOptions> ways = targets();
  ways.insert(ways.end(), {{.precision = fg::Precision::tf32}, {.precision = fg::Precision::bf16}});
  for (const fg::CompileOptions& way : ways) {
    const std::vector<fg::BackendDivergence> report = fg::compare_backends(graph, bindings, {.compile = way});
    INFO(to_string(report));
    REQUIRE(report.size() == fg::Device::all().size());
    for (const fg::BackendDivergence& found : report) {
      CHECK_FALSE(found.suspect);
      CHECK(found.max_abs > 0);
      CHECK(found.compared == (33 * 5) + 5 + (24 * 784) + (24 * 5));
    }
  }
  CHECK(values_of(out) == before);
}

TEST_CASE_FIXTURE(Training, "no kernel of a correct step is blamed" * doctest::test_suite("optimized")) {
  for (fg::CompileOptions way : targets()) {
    way.batch = 33;
    const fg::AnyProgram program(support::device(), graph, way);
    const auto traces = fg::pipeline::trace(graph, program.plan().target, way);
    REQUIRE(traces.size() == program.plan().stages.size());
    const auto blamed = fg::check::host::blame(program, traces, bindings, 33, {});
    CHECK_MESSAGE(!blamed, (blamed ? blamed->name + ": " + blamed->reason : ""));
  }
}

TEST_CASE("a kernel that stores a piece of a concatenation answers for that piece alone") {
  const fg::Input<"x", Shape<fg::dyn, 8>> x;
  const fg::Parameter<Shape<8, 16>> first(fg::init::normal(0, 1));
  const fg::Parameter<Shape<8, 16>> second(fg::init::normal(0, 1));
  const fg::ir::Graph graph =
      fg::graph_of(fg::concat<1>(fg::matmul(x, first), fg::exp(fg::matmul(fg::flip<0>(x), second))));
  const std::vector<float> rows(24, 0.25F);
  const support::Bindings bindings{x.bind(rows)};
  const fg::CompileOptions way{.batch = 3};
  const fg::AnyProgram program(support::device(), graph, way);
  const auto traces = fg::pipeline::trace(graph, program.plan().target, way);
  REQUIRE(!traces.back().parts.empty());
  CHECK(!fg::check::host::blame(program, traces, bindings, 3, {}));

  Sabotage sabotage{"= exp_float", "= 1 + exp_float"};
  const auto report = fg::compare_backends(graph, bindings, {.compile = way, .edit_plan = std::ref(sabotage)});
  CHECK(report.back().kernel.value_or(fg::KernelDivergence{}).name == sabotage.victim);
}

TEST_CASE_FIXTURE(Training, "a corrupted kernel is found and named, with its operations") {
  for (const fg::CompileOptions& way : targets()) {
    Sabotage sabotage{"= exp_float", "= 1 + exp_float"};
    const auto report = fg::compare_backends(graph, bindings, {.compile = way, .edit_plan = std::ref(sabotage)});
    std::ostringstream text;
    text << report;
    INFO(text.str());
    const fg::BackendDivergence& found = report.back();
    CHECK(found.suspect);
    CHECK(found.worst_output >= 2);  // the forward pass is untouched
    const fg::KernelDivergence kernel = found.kernel.value_or(fg::KernelDivergence{});
    CHECK(kernel.name == sabotage.victim);
    CHECK(kernel.launch > 0);
    CHECK(std::ranges::count(kernel.operations, "exp") == 1);
    CHECK(text.str().find("the first kernel to diverge is " + sabotage.victim) != std::string::npos);
  }
}

TEST_CASE("a small fault in a next state is found, a close call is none, and a device that fails is reported") {
  const Given<3> x{0.1F, 0.5, 2};
  const Given<3> total{1, 1, 1};
  total.set_name("total");
  // In float, 1 + 1e-9 x is 1. On the host it is more.
  const fg::ir::Graph graph = fg::graph_of(x * 1e-9 + 1 > 1, total.next(total + fg::sin(x)));
  const auto check = [&](std::function<void(fg::plan::Plan&)> edit) {
    return fg::compare_backends(graph, {}, {.devices = {support::device()}, .edit_plan = std::move(edit)}).at(0);
  };

  const fg::BackendDivergence sound = check({});
  CHECK(sound.max_abs == 1);
  CHECK_MESSAGE(!sound.suspect, sound);

  const fg::BackendDivergence biased = check(Sabotage{"= sin_", "= 1.002f * sin_"});
  CHECK_MESSAGE(biased.reason.starts_with("the next \"total\""), biased);
  CHECK(biased.kernel.has_value());

  const fg::BackendDivergence broken = check(Sabotage{"= sin_", "= no_such_function"});
  CHECK(broken.suspect);
  CHECK((broken.failure && broken.failure->code() == ErrorCode::compilation_failed));
  CHECK(to_string(broken).find("no_such_function") != std::string::npos);
  CHECK(values_of(total) == Reals{1, 1, 1});
}

TEST_CASE_FIXTURE(Training, "operands rounded to 16 bits pass as bf16 and not as fp32") {
  const auto inputs = fg::check::to_host(bindings);
  const auto round_operands = [](const fg::check::Visit& visit, fg::check::Elements& result) {
    if (!visit.node->is<fg::ir::op::Matmul>()) return;
    const fg::check::Elements a = fg::check::convert(*visit.operands[0], fg::ElementType::bfloat16);
    const fg::check::Elements b = fg::check::convert(*visit.operands[1], fg::ElementType::bfloat16);
    result = fg::check::host::evaluate(*visit.node, std::array{&a, &b}, *visit.sizes);
  };
  graph.updates.clear();
  const auto rounded = fg::check::interpret(graph, inputs, round_operands).outputs;
  const auto judge = [&](fg::Precision precision) {
    return fg::check::host::Reference(graph, inputs, precision, {"logits", "sums", "gradient"})
        .compare_with(rounded, {});
  };
  CHECK_MESSAGE(!judge(fg::Precision::bf16).suspect, judge(fg::Precision::bf16));
  CHECK(judge(fg::Precision::fp32).suspect);
}

TEST_CASE("a request that makes no sense throws, and is no device's failure") {
  const fg::Input<"x", Shape<fg::dyn>> x;
  const fg::ir::Graph graph = fg::graph_of(x + 1);
  expect_error(ErrorCode::invalid_option, {"nothing to compare"}, [] { return fg::compare_backends({}); });
  expect_error(ErrorCode::invalid_option, {"nothing to compare"},
               [&] { return fg::compare_backends(graph, {x.bind({})}); });
  expect_error(ErrorCode::bad_binding, {"compare_backends", "\"x\""}, [&] { return fg::compare_backends(graph); });
}

TEST_CASE_FIXTURE(Training, "finite differences pass right gradients and catch a wrong one") {
  const Given<4> at{-1, 0, 0.5, 2};
  const Any inner = fg::relu(Any(at)) * fg::stop_gradient(Any(at));
  const Any right = fg::sum(fg::exp(inner));
  CHECK_MESSAGE(!fg::check_gradients(right, at).suspect, fg::check_gradients(right, at));
  CHECK_FALSE(fg::check_gradients(right, inner).suspect);
  CHECK_FALSE(fg::check_gradients(fg::sum(fg::relu(Any(at))), at).suspect);  // with a kink at 0

  const fg::Divergence sampled =
      fg::check_gradients(fg::sum(fg::exp(Any(graph.outputs[0]))), out, {x.bind(pixels)}, {.samples = 3});
  CHECK_MESSAGE(!sampled.suspect, sampled);
  CHECK(sampled.compared == 3);

  const auto almost = [](const Any& seed, const Any& result, const Any& of) {
    return seed * result * fg::where(of > 1, 1.001F, 1.0F);
  };
  const fg::Divergence wrong =
      fg::check_gradients(fg::sum(fg::with_derivative<"exp">(fg::exp(Any(at)), almost, Any(at))), at);
  CHECK(wrong.mismatches == 1);
  CHECK(wrong.worst_index == 3);
  CHECK(wrong.host_value == doctest::Approx(std::exp(2.0)));
  expect_error(ErrorCode::invalid_option, {"step is 0"},
               [&] { return fg::check_gradients(right, at, {}, {.step = 0}); });
}
