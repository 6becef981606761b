// Any step gives on several ranks what it gives in one process.
#include <fusegrad/mpi.hpp>
#include <support/backends.hpp>

namespace {

using X = fg::Input<"x", Shape<fg::dyn, 2>, double>;
using Layer = fg::nn::Linear<2, 2, double>;
using Scalar = fg::Tensor<Shape<>, double>;

struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Layer, layer), (fg::nn::BatchNorm<2, double>, norm), (fg::nn::Dropout, dropout),
                           (fg::State<Shape<2>, double>, peak));
};

/// The scores of an epoch, and then all state. The last batch leaves a third rank without rows.
Reals trained(const fg::Executable& step) {
  std::vector<double> values(24);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<double>(i * i % 101)) + 0.25;
  Reals all =
      fg::fit(step, fg::Dataset(step.device()).add("x", values, {2}), {.batch = 5, .verbosity = fg::Verbosity::silent})
          .epochs.at(0)
          .training.means;
  for (const auto& cell : step.ordered_cells())
    std::ranges::copy(fg::HostArray{cell->type, read(*cell)}.to_vector<double>(), std::back_inserter(all));
  return all;
}

/// Returns the phases of the step that `graph_for` makes.
std::vector<fg::Executable> expect_same(const fg::CompileOptions& target,
                                        const std::function<fg::ir::Graph(const Net&, const X&)>& graph_for) {
  const auto step_on = [&](const fg::Device& device) {
    const Net net{};
    fg::reseed(net, 3);
    return fg::AnyProgram(device, graph_for(net, X()), target);
  };
  const fg::Executable shared = step_on(fg::mpi::device());
  expect_close(trained(shared), trained(step_on(support::device())), {1e-10, 1e-12});
  return shared.phases();
}

std::vector<fg::Executable> expect_same_loss(const fg::CompileOptions& target,
                                             const std::function<Scalar(const Net&, const X&)>& loss_of,
                                             const fg::MinimizeOptions<double>& options = {}) {
  return expect_same(target, [&](const Net& net, const X& x) {
    return fg::graph_of(fg::minimize(loss_of(net, x), net, fg::SGD{.lr = 0.1}, options));
  });
}

}  // namespace

TEST_SUITE("collectives") {
  TEST_CASE("a mean loss sends its gradients and its sum, once") {
    const auto phases = expect_same_loss(support::each_target(),
                                         [](const Net& net, const X& x) { return fg::mean(fg::square(net.layer(x))); });
    REQUIRE(phases.size() == 2);
    std::int64_t sent = 0;
    for (const fg::plan::Port& output : phases[0].outputs()) sent += fg::element_count(output.type.shape).factor();
    CHECK(sent == 6 + 1);
  }

  TEST_CASE("so does any function of one sum") {
    const auto rmse = [](const Net& net, const X& x) {
      return fg::sqrt(fg::mean(fg::square(net.layer(x)))) + fg::sum(fg::square(net.layer.weight));
    };
    CHECK(expect_same_loss(support::each_target(), rmse).size() == 2);
  }

  TEST_CASE("extremes, products and sums span the ranks") {
    const auto graph_for = [](const Net& net, const X& x) {
      const auto y = net.layer(x);
      return fg::graph_of(fg::minimize(fg::max(y) - fg::min(y) + fg::var(y), net, fg::SGD{.lr = 0.1}), fg::sum(y),
                          fg::prod(y), fg::cast<double>(fg::sum(y > 0)),
                          net.peak.next(fg::maximum(net.peak, fg::max<0>(y))));
    };
    CHECK(expect_same(support::each_target(), graph_for).size() > 2);
  }

  TEST_CASE("so do batch norm and the random numbers of dropout") {
    const auto loss_of = [](const Net& net, const X& x) {
      return fg::mean(fg::square(net.dropout(fg::tanh(net.norm(net.layer(x)))) - x));
    };
    const fg::CompileOptions target = support::each_target();
    CHECK(expect_same_loss(target, loss_of).size() > 2);
    CHECK(expect_same_loss(target, loss_of, {.skip_non_finite = true, .accumulate = 2, .clip_norm = 0.1}).size() > 2);
  }

  TEST_CASE("accumulation and loops over each row need one exchange") {
    const auto loss_of = [](const Net& net, const X& x) {
      return fg::mean(
          fg::scan(fg::Tensor<Shape<fg::dyn, 2>, double>(x), 3, [&](const auto& h) { return fg::sin(net.layer(h)); }));
    };
    CHECK(expect_same_loss(support::each_target(), loss_of, {.accumulate = 2}).size() == 2);
  }

  TEST_CASE("where rows meet in other ways, each rank takes the whole batch") {
    const auto all_pairs = [](const Net& net, const X& x) {
      return fg::mean(fg::square(fg::matmul(net.layer(x), fg::transpose(x))));
    };
    CHECK(expect_same_loss(support::each_target(), all_pairs).empty());
  }
}
