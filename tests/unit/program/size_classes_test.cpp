#include <fusegrad/plan/size_classes.hpp>
#include <support/backends.hpp>

namespace size_classes_test {

using fg::plan::size_class_of;
using support::device;
using Floats = std::vector<float>;

struct Network {
  BOOST_HANA_DEFINE_STRUCT(Network, (fg::nn::Linear<8, 32>, hidden), (fg::nn::Linear<32, 4>, out));
  auto operator()(const auto& x) const { return out(fg::relu(hidden(x))); }
};

namespace {

Floats wave(std::size_t count) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = std::sin(static_cast<float>(i * i % 1009));
  return values;
}

}  // namespace

TEST_CASE("a batch is rounded up to a power of two, unless the options name one that is close") {
  for (const std::int64_t size : {1, 2, 8, 128, 1 << 17}) CHECK(size_class_of(size) == size);
  CHECK(size_class_of(0) == 1);
  CHECK(size_class_of(65) == 128);
  CHECK(size_class_of(96'000) == 1 << 17);
  CHECK(size_class_of(std::numeric_limits<std::int64_t>::max()) == std::int64_t{1} << 62);

  CHECK(size_class_of(100, {.batch = 100}) == 100);
  CHECK(size_class_of(25, {.batch = 100}) == 100);
  CHECK(size_class_of(24, {.batch = 100}) == 32);
  CHECK(size_class_of(101, {.batch = 100}) == 128);
  CHECK(size_class_of(1 << 20, {.batch = 100, .size_classes = false}) == 100);
}

TEST_CASE("a call's kernels, results and memory do not depend on the calls before it") {
  const fg::Input<"x", Shape<fg::dyn, 8>> x;
  const Network net;
  const auto gradient = fg::grad(fg::mean(fg::square(net(x))), net.hidden.weight);
  const fg::CompileOptions options = support::each_target();
  const auto fresh = fg::compile(device(), options, gradient);
  const auto used = fg::compile(device(), options, gradient);
  const Floats rows = wave(8UL * 4000);

  const Floats first = std::get<0>(used(x.bind(wave(8)))).to_vector();
  const std::string for_one_row = used.plan().source;
  CHECK(std::get<0>(used(x.bind(rows))).to_vector() == std::get<0>(fresh(x.bind(rows))).to_vector());
  CHECK(used.size_class() == 4096);
  CHECK(used.plan().source == fresh.plan().source);
  CHECK(used.plan().source != for_one_row);
  CHECK(used.print(fg::Stage::source) == used.plan().source);
  CHECK(used.device_bytes() <= fresh.device_bytes() + 4096);

  const fg::DeviceUsage before = device().usage();
  CHECK(std::get<0>(used(x.bind(wave(8)))).to_vector() == first);
  CHECK(used.print(fg::Stage::source) == for_one_row);
  used(x.bind(wave(8UL * 2500)));
  CHECK(device().usage().builds == before.builds);
  CHECK(device().usage().allocations == before.allocations);
}

TEST_CASE("a batch far from that of the options gets its own kernels, unless size classes are off") {
  const fg::Input<"x", Shape<fg::dyn>> x;
  const auto size_class_after = [&](const fg::CompileOptions& options, std::size_t rows) {
    const auto program = fg::compile(device(), options, fg::sum(x));
    CHECK(std::get<0>(program(x.bind(Floats(rows, 1)))).item() == static_cast<float>(rows));
    return program.size_class();
  };
  CHECK(size_class_after({.batch = 3}, 2) == 3);
  CHECK(size_class_after({.batch = 3}, 3000) == 4096);
  CHECK(size_class_after({.batch = 3, .size_classes = false}, 3000) == 3);

  const auto fixed = fg::compile(device(), Given<2>() + 1);
  fixed.prepare(3000);
  CHECK(fixed.size_class() == 1);
}

TEST_CASE("a failure in one size class stops the updates of another, and keeps its message") {
  const fg::Input<"x", Shape<fg::dyn, 8>> x;
  const fg::Input<"label", Shape<fg::dyn>, int> label;
  const Network net;
  // Only with many rows does a fused MLP check the two terms of the loss, instead of their sum.
  const auto y = net(x);
  const auto loss = fg::sum(fg::square(y)) + fg::sum(y);
  const auto step = fg::compile(device(), fg::minimize(loss, net, fg::SGD{.lr = 1e-4}), fg::accuracy(y, label));
  const auto call = [&](std::size_t rows, int each_label, float first = 0) {
    Floats features = wave(8 * rows);
    features[0] = first;
    return std::get<0>(step(x.bind(features), label.bind(std::vector<int>(rows, each_label))));
  };
  const auto fail_then_call = [&](std::size_t bad, std::size_t good) {
    const Reals before = values_of(net.out.bias);
    call(bad, 7);
    expect_error(fg::ErrorCode::out_of_range, {"label 7"}, [&] { return call(good, 1).item(); });
    call(bad, 1, not_a_number);
    expect_error(fg::ErrorCode::not_finite, {"loss"}, [&] { return call(good, 1).item(); });
    CHECK(values_of(net.out.bias) == before);
    call(good, 1);
    CHECK(values_of(net.out.bias) != before);
  };
  fail_then_call(1000, 10);
  fail_then_call(10, 1000);
}

}  // namespace size_classes_test
