#include <map>
#include <memory>
#include <support/backends.hpp>
#include <thread>
#include <unordered_map>
#include <variant>

namespace {
namespace walks {

using Gain = fg::nn::Linear<1, 1, float, fg::nn::LinearOptions{.bias = false}>;
using One = fg::Tensor<Shape<1, 1>>;
using Paths = std::vector<std::string>;

template <class Part>
struct Listed {
  BOOST_HANA_DEFINE_STRUCT(Listed, (Part, part));
};

template <class Part>
struct Forgetful {
  explicit Forgetful(Part given) : forgotten(std::move(given)) {}
  Part forgotten;
  BOOST_HANA_DEFINE_STRUCT(Forgetful, (Gain, layer));
};

struct Pointers {
  BOOST_HANA_DEFINE_STRUCT(Pointers, (std::shared_ptr<Gain>, shared), (std::unique_ptr<Gain>, unique),
                           (std::optional<Gain>, optional), (std::optional<Gain>, none));
};

struct Link {
  BOOST_HANA_DEFINE_STRUCT(Link, (Gain, layer), (const Link*, next));
};

struct Base {
  Base() = default;
  Base(const Base&) = delete;
  Base& operator=(const Base&) = delete;
  virtual ~Base() = default;
};
struct Concrete : Base {
  Gain layer;
};
struct Virtual {
  BOOST_HANA_DEFINE_STRUCT(Virtual, (Gain, layer));
  std::unique_ptr<Base> forgotten;
};

Paths saved_paths(const fg::Model auto& model) {
  Paths paths;
  for (const auto& member : fg::weights_of(model).members) paths.push_back(member.name);
  return paths;
}

void expect_unlisted(std::string_view where, const fg::Model auto& model) {
  expect_error(fg::ErrorCode::invalid_option, {where, "[1, 1]", "not listed"}, [&] { return fg::parameters(model); });
  expect_error(fg::ErrorCode::invalid_option, {where, "not listed"}, [&] { return fg::weights_of(model); });
}

TEST_CASE("layers behind pointers are trained and saved") {
  const Pointers net{std::make_shared<Gain>(), std::make_unique<Gain>(), Gain(), {}};
  CHECK(saved_paths(net) == Paths{"shared.weight", "unique.weight", "optional.weight"});
  fg::initialize(net, fg::init::constant(2));
  const Gain& last = net.optional.value();
  const auto loss = fg::sum(last((*net.unique)((*net.shared)(Given<1, 1>{1}))));
  support::Step(support::each_backend(), fg::graph_of(fg::minimize(loss, net, fg::SGD{.lr = 0.25})))();
  for (const Gain* layer : std::initializer_list<const Gain*>{net.shared.get(), net.unique.get(), &last})
    CHECK(values_of(layer->weight) == Reals{1});
}

TEST_CASE("layers in any standard container have paths") {
  const Gain layer;
  CHECK(saved_paths(std::tuple(3, Gain(), std::pair(&layer, std::cref(layer)))) ==
        Paths{"1.weight", "2.0.weight", "2.1.weight"});
  CHECK(saved_paths(Listed<std::variant<int, Gain>>{Gain()}) == Paths{"part.weight"});
  std::unordered_map<std::string, Gain> heads;
  for (const char* name : {"b", "c", "a"}) heads[name];
  CHECK(saved_paths(heads) == Paths{"a.weight", "b.weight", "c.weight"});
  Link first{};
  const Link second{{}, &first};
  first.next = &second;
  CHECK(saved_paths(first) == Paths{"layer.weight", "next.layer.weight"});
}

TEST_CASE("a layer that is left out of the list is refused") {
  expect_unlisted("the model", Forgetful(Gain()));
  expect_unlisted("\"part\"", Listed<Forgetful<std::optional<Gain>>>{Forgetful(std::optional(Gain()))});
  expect_unlisted("the model", Forgetful(std::vector<Gain>(2)));
  expect_unlisted("the model", Forgetful(std::vector<std::pair<int, Gain>>(2)));
  expect_unlisted("the model", Forgetful(std::make_unique<Gain>()));
  expect_unlisted("the model", Forgetful(std::make_shared<Gain>()));
  expect_unlisted("the model", Virtual{{}, std::make_unique<Concrete>()});
  CHECK(saved_paths(Forgetful(std::vector<int>(2))) == Paths{"layer.weight"});
}

TEST_CASE("a layer that a lambda in a Sequential has captured is refused") {
  const auto shared = std::make_shared<Gain>();
  const auto by_pointer = [shared](const One& x) { return (*shared)(x); };
  expect_unlisted("\"1\"", fg::nn::Sequential(Gain(), by_pointer));
  const fg::nn::Sequential erased{Gain(), std::function<One(const One&)>(by_pointer)};
  erased(Given<1, 1>());
  expect_unlisted("\"1\"", erased);

  fg::freeze(*shared);
  CHECK(saved_paths(erased) == Paths{"0.weight"});
  const Given<1, 1> offset;
  const fg::nn::Sequential shifted(Gain(), [&](const One& x) { return x - offset; });
  shifted(offset);
  CHECK(saved_paths(shifted) == Paths{"0.weight"});
}

TEST_CASE("a loss may go through a model that it does not train") {
  const fg::nn::Sequential critic(Gain(), [](const One& x) { return x * 2; });
  const auto maker = Forgetful(&critic);
  maker.layer.weight.set({1});
  critic.at<0>().weight.set({3});
  const auto loss = fg::sum((*maker.forgotten)(maker.layer(Given<1, 1>{1})));
  support::Step(support::each_backend(), fg::graph_of(fg::minimize(loss, maker, fg::SGD{.lr = 1})))();
  CHECK(values_of(maker.layer.weight) == Reals{-5});
  CHECK(values_of(critic.at<0>().weight) == Reals{3});
}

// NOLINTBEGIN(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
TEST_CASE("a model that has been moved from is refused, until it is assigned to") {
  const auto refused = [](const auto& action) { expect_error(fg::ErrorCode::not_initialized, {"moved from"}, action); };
  Gain layer;
  Gain heir = std::move(layer);
  refused([&] { return fg::parameters(layer); });
  refused([&] { fg::freeze(layer); });
  refused([&] { return fg::clone(layer); });
  refused([&] { return fg::weights_of(layer); });
  refused([&] { layer.weight.set({1}); });
  CHECK(fg::parameters(heir).size() == 1);
  layer = std::move(heir);
  CHECK(fg::parameters(layer).size() == 1);
  refused([&] { fg::reseed(heir, 1); });

  Listed<std::vector<Gain>> stack{std::vector<Gain>(1)};
  const auto taken = std::move(stack);
  refused([&] { return fg::weights_of(stack); });
}
// NOLINTEND(bugprone-use-after-move, clang-analyzer-cplusplus.Move)

TEST_CASE("threads make, move and walk models of their own") {
  std::array<std::size_t, 2> found{};
  const auto work = [](std::size_t& count) {
    std::vector<Forgetful<double>> models;
    for (int i = 0; i < 200; ++i) count += fg::parameters(models.emplace_back(1.0)).size();
  };
  std::thread other(work, std::ref(found[0]));
  work(found[1]);
  other.join();
  CHECK(found == std::array<std::size_t, 2>{200, 200});
}

}  // namespace walks
}  // namespace
