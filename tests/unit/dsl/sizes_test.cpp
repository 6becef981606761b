// Sizes at which kernels tend to break: none, one, primes, and very many.
#include <support/backends.hpp>

namespace {

template <int n>
void add_sums_up_to(std::vector<support::Expected>& cases) {
  const Given<3, 1> ones{1, 1, 1};
  const auto rows = ones + fg::iota<n, float>();
  constexpr double total = n * (n + 1.0) / 2;
  cases.emplace_back(fg::sum(fg::slice<0, 0, 1>(rows)), Reals{total}, exact);
  cases.emplace_back(fg::sum<1>(rows), Reals(3, total), exact);
}

}  // namespace

TEST_CASE("empty tensors") {
  const Given<0> none;
  expect({{none + 1, {}},
          {fg::sum(none), {0}},
          {fg::prod(none), {1}},
          {fg::mean(none), {not_a_number}},
          {fg::matmul(Given<2, 0>(), Given<0, 3>()), Reals(6, 0)}});
  expect_error(fg::ErrorCode::shape_mismatch, {"max", "empty"}, [&] { fg::max(none); });
}

TEST_CASE("a matmul of prime sizes is exact") {
  const Given<> one{1};
  const auto k = fg::iota<31, float>() * one;
  const auto c = fg::matmul(fg::reshape<Shape<17, 1>>(fg::iota<17, float>()) + k,
                            fg::reshape<Shape<31, 1>>(k) - fg::iota<13, float>());
  const auto flat = fg::reshape<Shape<221>>(c);
  expect({{fg::slice<0, 0, 1>(flat), {9455}, exact},
          {fg::slice<0, 220>(flat), {5363}, exact},
          {fg::sum(c), {1966237}, exact}});
}

TEST_CASE("sums whose lengths fill no work-group are exact") {
  std::vector<support::Expected> cases;
  add_sums_up_to<1>(cases);
  add_sums_up_to<63>(cases);
  add_sums_up_to<65>(cases);
  add_sums_up_to<257>(cases);
  add_sums_up_to<1009>(cases);
  add_sums_up_to<4099>(cases);
  expect(cases);
}

TEST_CASE("extreme scores give the same shares under any limit on work-groups") {
  const Given<3> large{1000, 1001, 1002};
  const Given<2> far{0, -200};
  for (const std::int64_t limit : {1, 16, 48}) {
    const auto [shares, logarithms, total] =
        fg::compile(support::device(), {.target = fg::TargetKind::gpu, .max_group_size = limit}, fg::softmax(large),
                    fg::log_softmax(far), fg::logsumexp(-large))();
    const auto reals = [](const fg::AnyArray& x) { return fg::check::to_reals(fg::check::to_host(x).elements); };
    expect_close(reals(shares), {0.09003057, 0.2447285, 0.6652410});
    expect_close(reals(logarithms), {0, -200});
    expect_close(reals(total), {-999.5924});
  }
}

TEST_CASE("long sums do not stall or drift") {
  constexpr support::Tolerance within{1e-4, 0};
  const Given<> one{1};
  const auto ones = fg::broadcast_to<Shape<20'000'000>>(one);
  const Given<1'000'000, 2> tenths(fg::init::constant(0.1));
  expect({{fg::sum(ones), {2e7}, within},
          {fg::mean(ones), {1}, within},
          {fg::sum<0>(fg::broadcast_to<Shape<20'000'000, 2>>(one)), {2e7, 2e7}, within},
          {fg::sum(tenths), {2e5}, within},
          {fg::sum<0>(tenths), {1e5, 1e5}, within}});
}

TEST_CASE("six hundred operands, more than a kernel has arguments") {
  std::vector<Given<4>> terms;
  fg::Tensor<Shape<4>> total = fg::full<Shape<4>>(0);
  for (int k = 1; k <= 600; ++k) total = total + terms.emplace_back(fg::init::constant(k));
  expect({{total, Reals(4, 180300), exact},
          {grad_of_sum(total, terms.front()), Reals(4, 1)},
          {grad_of_sum(total, terms.back()), Reals(4, 1)}});
}

TEST_CASE("more than 2^31 positions never wrap an index") {
  const Given<> one{1};
  const auto a = fg::reshape<Shape<65537, 1>>(fg::iota<65537, float>()) * one;
  try {
    const auto [largest] = fg::compile(support::device(), fg::max(a + fg::iota<32768, float>()))();
    CHECK(largest.item() == 98303);
  } catch (const fg::Error& error) {
    CHECK_MESSAGE(error.code() == fg::ErrorCode::unsupported, std::string(error.what()));
  }
}
