#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <support/backends.hpp>
#include <variant>

namespace {
namespace copies {

using Gain = fg::nn::Linear<1, 1, float, fg::nn::LinearOptions{.bias = false}>;
using One = fg::Tensor<Shape<1, 1>>;

Gain gain(float weight) {
  Gain layer;
  layer.weight.set({weight});
  return layer;
}

float weight_of(const Gain& layer) { return layer.weight.to_vector().front(); }

/// Each of these three gives -6 for 1, and 0 if its layers change places.
struct Swapped {
  Gain a = gain(2);
  Gain b = gain(-3);
  One operator()(const One& x) const { return b(fg::relu(a(x))); }
};
struct Constructed {
  Constructed(Gain first, Gain second) : a(std::move(first)), b(std::move(second)) {}
  One operator()(const One& x) const { return b(fg::relu(a(x))); }
  Gain a;
  Gain b;
};
struct Derived : Swapped {
  float scale = 1;
};

struct Scaled {
  float scale = 1;
  Gain layer = gain(2);
  fg::Mode mode{};
  fg::Generator generator;
  One operator()(const One& x) const { return fg::dropout(layer(x), generator, 1, mode) * scale; }
};

struct Settings {
  int depth = 0;
  std::optional<fg::Mode> mode = fg::Mode::training;
};
struct Assorted {
  std::string title;
  Gain pair[2];      // NOLINT(*-c-arrays)
  int grid[2][2]{};  // NOLINT(*-c-arrays)
  int flags : 4 = 0;
  const std::vector<int>& sizes;
  Settings settings{};
  std::vector<fg::Mode> modes{fg::Mode::training};
  std::unique_ptr<int> count{};
  std::atomic<int> calls{};
  std::mutex mutex{};
};

struct Containers {
  std::array<Swapped, 1> array;
  std::vector<Swapped> vector;
  std::optional<Swapped> optional;
  std::unique_ptr<Swapped> unique;
  std::shared_ptr<Swapped> shared;
  std::shared_ptr<Swapped> same;
  std::map<std::string, Swapped> map;
  std::pair<int, Swapped> pair;
  std::variant<int, Swapped> variant;
  std::unique_ptr<Swapped> none;
};

struct Resetting {
  explicit Resetting(Gain given) : layer(std::move(given)) { layer.weight.set({0}); }
  Gain layer;
};

template <class Unlisted>
struct Private {
  Private() : extra() {}
  BOOST_HANA_DEFINE_STRUCT(Private, (Gain, layer), (float, slope));
  Unlisted extra;
};

struct Circular {
  Gain layer;
  std::function<One(const One&)> call = [this](const One& x) { return layer(x); };
};

struct Precomputed {
  fg::Parameter<Shape<1, 1>> weight;
  One doubled = weight * 2;
};

}  // namespace copies
}  // namespace

BOOST_HANA_ADAPT_STRUCT(copies::Swapped, b, a);
BOOST_HANA_ADAPT_STRUCT(copies::Constructed, b, a);
namespace boost::hana {
template <>
struct accessors_impl<copies::Derived> : accessors_impl<copies::Swapped> {};
}  // namespace boost::hana
BOOST_HANA_ADAPT_STRUCT(copies::Scaled, generator, layer);
BOOST_HANA_ADAPT_STRUCT(copies::Assorted, pair);
BOOST_HANA_ADAPT_STRUCT(copies::Containers, none, variant, pair, map, same, shared, unique, optional, vector, array);
BOOST_HANA_ADAPT_STRUCT(copies::Resetting, layer);
BOOST_HANA_ADAPT_STRUCT(copies::Circular, layer);
BOOST_HANA_ADAPT_STRUCT(copies::Precomputed, weight);

namespace {
namespace copies {

TEST_CASE("a copy computes what its model does, whatever the order of the list and whatever it leaves out") {
  const Given<1, 1> x{1};
  std::vector<support::Expected> cases;
  const auto add = [&](const auto& net, double training, double evaluation) {
    cases.insert(
        cases.end(),
        {{fg::clone(net)(x), {training}}, {fg::tie(net)(x), {training}}, {fg::evaluating(net)(x), {evaluation}}});
  };
  add(Swapped(), -6, -6);
  add(Constructed(gain(2), gain(-3)), -6, -6);
  add(Derived(), -6, -6);
  add(fg::nn::Sequential(Swapped(), [scale = 2](const One& y) { return y * scale; }), -12, -12);
  Scaled scaled;
  scaled.scale = 10;
  add(scaled, 0, 20);
  scaled.mode = fg::Mode::evaluation;
  add(scaled, 20, 20);
  expect(cases);
}

TEST_CASE("a copy of an aggregate has all of its unlisted members") {
  const std::vector<int> sizes{1};
  const Assorted net{"a title that is too long to lie in its string",
                     {gain(2), gain(3)},
                     {{1, 2}, {3, 4}},
                     5,
                     sizes,
                     {.depth = 6},
                     {fg::Mode::training},
                     std::make_unique<int>(7),
                     8};
  const Assorted copy = fg::evaluating(net);
  CHECK(copy.title == net.title);
  CHECK(weight_of(copy.pair[1]) == 3);
  CHECK(std::vector<int>{copy.grid[1][0], copy.flags, copy.settings.depth, *copy.count, copy.calls} ==
        std::vector{3, 5, 6, 7, 8});
  CHECK(&copy.sizes == &sizes);
  CHECK((copy.settings.mode == fg::Mode::evaluation && copy.modes.at(0) == fg::Mode::evaluation));
  CHECK(net.settings.mode == fg::Mode::training);
}

TEST_CASE("a clone has layers of its own behind each container and pointer") {
  Containers net;
  net.vector.resize(1);
  net.optional.emplace();
  net.unique = std::make_unique<Swapped>();
  net.shared = net.same = std::make_shared<Swapped>();
  net.map["key"];
  net.pair.first = 4;
  net.variant.emplace<Swapped>();
  const Containers copy = fg::clone(net);
  fg::initialize(net, fg::init::constant(0));
  for (const Swapped* part : std::initializer_list<const Swapped*>{
           // NOLINTNEXTLINE(bugprone-unchecked-optional-access): if it is empty, the test must fail
           copy.array.data(), &copy.vector.at(0), &copy.optional.value(), copy.unique.get(), copy.shared.get(),
           &copy.map.at("key"), &copy.pair.second, &std::get<Swapped>(copy.variant)}) {
    CHECK(std::pair(weight_of(part->a), weight_of(part->b)) == std::pair(2.0F, -3.0F));
  }
  CHECK((copy.same == copy.shared && copy.none == nullptr && copy.pair.first == 4));
}

TEST_CASE("a copy does not hand the model's state to a constructor") {
  const Resetting net(gain(1));
  net.layer.weight.set({5});
  CHECK(weight_of(fg::tie(net).layer) == 5);
  CHECK(weight_of(net.layer) == 5);
}

TEST_CASE("an unlisted member of a struct with a constructor is copied, or else the copy is refused") {
  Private<float> small;
  small.slope = 2;
  small.extra = 10;
  CHECK((fg::clone(small).extra == 10 && fg::evaluating(small).slope == 2));
  Derived derived;
  derived.scale = 10;
  CHECK(fg::tie(derived).scale == 10);

  const auto refused = [](const auto& net) {
    CHECK(fg::parameters(net).size() == 1);
    expect_error(fg::ErrorCode::unsupported, {"evaluating", "list all of its members"},
                 [&] { return fg::evaluating(net); });
  };
  refused(Private<fg::Mode>());
  refused(Private<std::string>());
}

TEST_CASE("a copy that would go through the original is refused") {
  expect_error(fg::ErrorCode::unsupported, {"clone", "captured the model"}, [] { return fg::clone(Circular()); });
  expect_error(fg::ErrorCode::unsupported, {"clone", "captured state"}, [] { return fg::clone(Precomputed()); });

  const fg::nn::Dropout dropout;
  const fg::nn::Sequential net(Gain(), [&](const One& x) { return dropout(x); });
  net(Given<1, 1>());
  expect_error(fg::ErrorCode::unsupported, {"evaluating", "\"1\"", "random"}, [&] { return fg::evaluating(net); });
}

}  // namespace copies
}  // namespace
