// Long axes, run-time sizes, other element types, and values that PyTorch's records cannot hold.
#include <complex>
#include <numbers>
#include <numeric>
#include <random>
#include <support/backends.hpp>

namespace {

constexpr auto length = fg::dyn_dim<"length">;
constexpr double wide_inf = std::numeric_limits<double>::infinity();

/// Small integers, so that many are equal.
template <class T>
std::vector<T> tied(std::size_t count, int spread) {
  std::mt19937 random(count);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(static_cast<int>(random() % (2 * std::int64_t{spread})) - spread);
  return values;
}

template <class T>
Reals stable_order(const std::vector<T>& values, bool descending = false) {
  const auto before = [](T a, T b) { return a < b || (!std::isnan(a) && std::isnan(b)); };
  std::vector<std::size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(
      order, [&](auto i, auto j) { return descending ? before(values[j], values[i]) : before(values[i], values[j]); });
  return {order.begin(), order.end()};
}

Reals first(Reals values, std::size_t count) {
  values.resize(count);
  return values;
}

auto deviation(const auto& a, const auto& b) { return fg::max(fg::abs(a - b)); }

template <int n>
void expect_fourier_transform() {
  const std::vector<double> x = tied<double>(n, 9);
  Reals re;
  Reals im;
  for (int k = 0; k < n; ++k) {
    std::complex<double> total;
    for (int j = 0; j < n; ++j) total += x[j] * std::polar(1.0, -2 * std::numbers::pi * (j * k % n) / n);
    re.push_back(total.real());
    im.push_back(total.imag());
  }
  const fg::State<Shape<n>, double> wide(x);
  const auto narrow = fg::cast<float>(wide);
  const auto [wide_re, wide_im] = fg::fft(std::tuple(wide + 0, wide * 0));
  const auto [half_re, half_im] = fg::rfft(narrow);
  expect({{wide_re, re, {0, 1e-11}},
          {wide_im, im, {0, 1e-11}},
          {half_re, first(re, (n / 2) + 1), {0, 2e-4}},
          {half_im, first(im, (n / 2) + 1), {0, 2e-4}},
          {fg::irfft_to<n>(std::tuple(half_re, half_im)), x, {0, 1e-5}}});
}

/// The factors are orthogonal, and give the matrices back.
template <int count, int m, int n>
void expect_svd(const std::vector<float>& elements) {
  const Given<count, m, n> a(elements);
  const auto [u, s, vh] = fg::svd(a);
  constexpr int k = std::min(m, n);
  const auto again = fg::matmul(fg::slice<2, 0, k>(u) * fg::unsqueeze<1>(s), fg::slice<1, 0, k>(vh));
  const support::Tolerance rounding{0, 1e-6 * std::max(m, n)};
  expect({{fg::max((again - a) / (fg::max<1, 2>(fg::abs(a), fg::keep_dims) + 1e-38F)), {0}, rounding},
          {deviation(fg::matmul(u, fg::transpose(u)), fg::eye<m>()), {0}, rounding},
          {deviation(fg::matmul(vh, fg::transpose(vh)), fg::eye<n>()), {0}, rounding},
          {deviation(fg::sort(s, {.descending = true}), s), {0}, exact}});
}

}  // namespace

TEST_CASE("a long sort is stable, and puts NaN last" * doctest::test_suite("optimized")) {
  std::vector<float> values = tied<float>(2500, 300);
  std::ranges::copy(std::array{not_a_number, 0.0F, -0.0F, inf, -not_a_number, -inf, 0.0F, 1e-30F},
                    values.begin() + 250);
  const Given<2500> x(values);
  Reals ranks(values.size());
  for (double rank = 0; const double source : stable_order(values)) ranks[static_cast<std::size_t>(source)] = rank++;
  expect({{fg::argsort(x), stable_order(values), exact},
          {fg::vjp(fg::sort(x), x, fg::iota<2500, float>()), ranks, exact},
          {fg::topk<5>(x).indices, first(stable_order(values, true), 5), exact},
          {fg::topk<40>(x, {.largest = false}).indices, first(stable_order(values), 40), exact},
          {fg::argsort(fg::slice<0, 250, 258>(x)), {5, 1, 2, 6, 7, 3, 0, 4}, exact}});
}

TEST_CASE("a sort of several rows, on work-groups of any size") {
  const std::vector<int> values = tied<int>(2100, 70'000);
  Reals order;
  for (auto row = values.begin(); row != values.end(); row += 700)
    std::ranges::copy(stable_order(std::vector(row, row + 700)), std::back_inserter(order));
  const fg::State<Shape<3, 700>, int> x(values);
  for (const std::int64_t items : {16, 32, 64}) {
    const support::Step step(fg::CompileOptions{.target = fg::TargetKind::gpu, .max_group_size = items},
                             fg::graph_of(fg::argsort(x)));
    CHECK(step({}) == std::vector<Reals>{order});
  }
}

TEST_CASE("every element type sorts by its own order") {
  std::vector<std::int64_t> longs = tied<std::int64_t>(1100, 50);
  for (std::size_t i = 0; i < longs.size(); i += 2) longs[i] *= std::int64_t{1} << 57;
  const fg::State<Shape<4>, std::uint32_t> words{4'000'000'000, 1, 2'147'483'648, 0};
  const fg::State<Shape<3>, double> close{1 + 1e-15, 1, -1e300};
  expect({{fg::argsort(fg::State<Shape<1100>, std::int64_t>(longs), {.descending = true}), stable_order(longs, true),
           exact},
          {fg::sort(words), {0, 1, 2'147'483'648, 4'000'000'000}, exact},
          {fg::argsort(close), {2, 1, 0}, exact},
          {fg::argsort(close > 0, {.descending = true}), {0, 1, 2}, exact},
          {fg::sort(fg::cast<fg::BFloat16>(Given<3>{2, -1, 0.5F})), {-1, 0.5, 2}, exact}});
}

TEST_CASE("sorts, searches, scans and scatters take any run-time length") {
  const fg::Input<"x", Shape<length>> x;
  const Given<3> probes{-100, 0, 100};
  const auto places = fg::cast<int>(x > 0);
  support::Backend backend = support::each_backend();
  if (backend) backend->size_classes = false;
  const support::Step step(
      backend, fg::graph_of(fg::argsort(x), fg::searchsorted(fg::sort(x), probes), fg::cummax(x), fg::any(x > 8),
                            fg::scatter_max(probes, places, x), fg::scatter(probes, places, x)));
  for (const std::size_t count : {600, 0, 1, 256}) {
    CAPTURE(count);
    const std::vector<float> values = tied<float>(count, 10);
    Reals running(count);
    std::inclusive_scan(values.begin(), values.end(), running.begin(), [](float a, float b) { return std::max(a, b); });
    Reals largest{-100, 0, 100};
    Reals last = largest;
    for (const double value : values) {
      last[value > 0 ? 1 : 0] = value;
      largest[value > 0 ? 1 : 0] = std::max(largest[value > 0 ? 1 : 0], value);
    }
    const auto negative = static_cast<double>(std::ranges::count_if(values, [](float v) { return v < 0; }));
    const double has_nine = std::ranges::count(values, 9.0F) > 0 ? 1 : 0;
    CHECK(step({x.bind(values)}) ==
          std::vector<Reals>{
              stable_order(values), {0, negative, static_cast<double>(count)}, running, {has_nine}, largest, last});
  }
}

TEST_CASE("prefix scans of long axes, of zeros and of infinities") {
  std::vector<float> signs(700, 1);
  signs[3] = signs[400] = -1;
  signs[600] = 0;
  Reals products(700);
  std::inclusive_scan(signs.begin(), signs.end(), products.begin(), std::multiplies());
  const Given<700> x(signs);
  const Given<5> far{-inf, -inf, -1000, 1000, 1000};
  expect({{fg::cumprod(x), products, exact},
          {fg::select<0, 600>(grad_of_sum(fg::cumprod(x), x)), {100}, exact},
          {fg::logcumsumexp(far), {-wide_inf, -wide_inf, -1000, 1000, 1000 + std::numbers::ln2}},
          {grad_of_sum(fg::slice<0, 2>(fg::logcumsumexp(far)), far), {0, 0, 1, 1.5, 0.5}},
          {fg::cummax(Given<4>{1, not_a_number, 5, 0}), {1, not_a_number, not_a_number, not_a_number}},
          {fg::cummin(Given<3>{2, 3, 1}, {.exclusive = true}), {wide_inf, 2, 2}},
          {fg::cumprod(fg::State<Shape<2>, int>{1 << 20, 1 << 20}), {0x1p20, 0x1p40}, exact}});
}

TEST_CASE("scatters of extremes keep all the bits of every type" * doctest::test_suite("optimized")) {
  const fg::State<Shape<5>, int> at{0, 0, 2, 2, 2};
  const fg::State<Shape<5>, double> close{1, 1 + 1e-15, -3, -3 - 1e-15, -1e300};
  const fg::State<Shape<5>, std::int64_t> longs{-1, -4'294'967'297, 4'294'967'295, 4'294'967'296, 5};
  const Given<5> odd{-inf, -inf, 1, not_a_number, 2};
  expect({{fg::scatter_max(fg::full<Shape<3>, double>(-wide_inf), at, close), {1 + 1e-15, -wide_inf, -3}, exact},
          {fg::scatter_min(fg::full<Shape<3>, double>(7), at, close), {1, 7, -1e300}, exact},
          {fg::scatter_max(fg::full<Shape<3>, std::int64_t>(-9), at, longs), {-1, -9, 4'294'967'296}, exact},
          {fg::scatter_min(fg::full<Shape<3>, std::int64_t>(9), at, longs), {-4'294'967'297, 9, 5}, exact},
          {fg::scatter_min(fg::full<Shape<3>, std::uint32_t>(4'000'000'000), at, fg::cast<std::uint32_t>(at)),
           {0, 4e9, 2},
           exact},
          {fg::scatter_min(fg::full<Shape<3>, bool>(true), at, at > 0), {0, 1, 1}, exact},
          {fg::scatter_max(fg::full<Shape<3>>(-5), at, odd), {-5, -5, not_a_number}},
          {fg::scatter_min(fg::full<Shape<3>>(0), at, odd), {-wide_inf, 0, not_a_number}},
          {fg::segment_softmax<3>(Given<5>{1000, 1000, -1000, -inf, -1000}, at), {0.5, 0.5, 0.5, 0, 0.5}}});
}

TEST_CASE("categorical samples have their weights' frequencies, and bad weights fail the step") {
  const fg::Generator generator(3);
  const Given<2, 4> weights{1, 0, 3, 0, 0, 1e-30F, 1e-30F, 2e-30F};
  const auto frequencies = fg::mean<1>(fg::one_hot<4>(fg::random_categorical<20'000>(generator, weights)));
  const support::Step step(support::each_backend(),
                           fg::graph_of(frequencies, fg::random_categorical(generator, weights)));
  const Reals got = step()[0];
  expect_close(got, {0.25, 0, 0.75, 0, 0, 0.25, 0.25, 0.5}, {0.05, 0});
  CHECK(step()[0] != got);
  for (const float bad : {-1.0F, not_a_number, inf, 0.0F}) {
    weights.set({1, 1, 1, 1, 0, 0, bad, bad == 0 ? 0.0F : 1.0F});
    expect_error(fg::ErrorCode::out_of_range, {"random_categorical", "not all 0"}, [&] { step(); });
  }
}

TEST_CASE("the transform of a large prime length") { expect_fourier_transform<131>(); }
TEST_CASE("the transform of a length with many factors" * doctest::test_suite("optimized")) {
  expect_fourier_transform<17 * 4 * 15>();
}
TEST_CASE("the transform of twice an odd length") { expect_fourier_transform<18>(); }
TEST_CASE("the transform of one element") { expect_fourier_transform<1>(); }

TEST_CASE("singular matrices have determinants with gradients, and no inverse") {
  const Given<2, 2, 2> pair{1, 2, 2, 4, 0, 1, 1, 0};
  const Given<6, 6> flat(
      fg::init::function([](const fg::init::Site& site) { return site.index % 7 == 0 ? site.index / 7 : 0; }));
  Reals cofactors(36);
  cofactors[0] = 120;
  expect({{fg::det(pair), {0, -1}},
          {grad_of_sum(fg::det(pair), pair), {4, -2, -2, 1, 0, -1, -1, 0}},
          {fg::grad(fg::det(flat), flat), cofactors},
          {fg::inverse(pair), {not_a_number, not_a_number, not_a_number, not_a_number, 0, 1, 1, 0}}});
}

TEST_CASE("singular vectors are orthonormal at every rank and scale") {
  expect_svd<6, 3, 3>({0,      0,      0, 0,      0,      0, 0, 0,      0,      //
                       1,      0,      0, 0,      1,      0, 0, 0,      1,      //
                       1,      2,      3, 2,      4,      6, 3, 6,      9,      //
                       1,      2,      3, 4,      5,      7, 0, 0,      0,      //
                       1e30F,  2e30F,  0, 3e30F,  1e30F,  1, 1, 1,      1e20F,  //
                       1e-30F, 2e-30F, 0, 3e-30F, 1e-30F, 0, 0, 1e-36F, 1e-36F});
}

TEST_CASE("larger matrices converge too") { expect_svd<2, 17, 24>(tied<float>(std::size_t{2} * 17 * 24, 2)); }

TEST_CASE("equal eigenvalues have a gradient, and a NaN spoils only its own matrix") {
  const Given<3, 2, 2> a{2, 0, 0, 2, 0, 1, 1, 0, 1, not_a_number, 0, 1};
  const auto [values, vectors] = fg::eigh(a);
  expect({{values, {2, 2, -1, 1, not_a_number, not_a_number}},
          {fg::all<1, 2>(fg::is_nan(vectors)), {0, 0, 1}},
          {fg::slice<0, 0, 2>(grad_of_sum(fg::square(values), a)), {4, 0, 0, 4, 0, 2, 2, 0}}});
}

TEST_CASE("small matrices fuse with the work around them" * doctest::test_suite("optimized")) {
  const fg::Input<"a", Shape<fg::dyn, 3, 3>> a;
  const auto b = fg::tanh(a) + fg::eye<3>();
  const auto twisted = fg::cross(fg::select<1, 0>(b), fg::select<1, 1>(fg::inverse(b)));
  const auto score = fg::det(b) + fg::trace(fg::tril(b)) + fg::sum<1>(twisted * fg::eigh(b).values * fg::svd(b).s);
  fg::CompileOptions options = support::each_target();
  options.batch = 64;
  const auto program = fg::compile(support::device(), options, score);
  CHECK(program.launches() == 1);
  std::vector<float> values = tied<float>(std::size_t{64} * 9, 50);
  for (float& value : values) value /= 200;
  expect_close(fg::check::to_reals(fg::check::to_host(std::get<0>(program(a.bind(values)))).elements),
               support::Step({}, fg::graph_of(score))({a.bind(values)})[0], {1e-4, 1e-5});
}

TEST_CASE("the rules hold in forward mode and under vmap") {
  const Given<2, 2, 2> a{2, 1, 1, 3, 0, 2, -1, 4};
  const auto spectrum = [](const auto& m) { return fg::sum(fg::sort(fg::svd(m).s) * fg::cumprod(fg::eigh(m).values)); };
  const auto each = fg::vmap(spectrum)(a);
  const auto apart = spectrum(fg::select<0, 0>(a)) + spectrum(fg::select<0, 1>(a));
  const auto picked = fg::sum(fg::scatter_max(a, fg::iota<2>() * 0, fg::inverse(a)) * fg::topk<1>(a).values);
  expect(
      {{deviation(grad_of_sum(each, a), fg::grad(apart, a)), {0}, {0, 1e-4}},
       {fg::jvp(apart + picked, a, a * a) - fg::sum(fg::grad(apart, a) * a * a) - fg::sum(fg::grad(picked, a) * a * a),
        {0},
        {0, 1e-3}}});
}

TEST_CASE("a grid that is not finite reads padding, or gives NaN") {
  const Given<1, 1, 2, 2> image{1, 2, 3, inf};
  const Given<1, 1, 3, 2> grid{inf, 0, not_a_number, 0, -9, -9};
  expect({{fg::grid_sample(image, grid), {0, not_a_number, 0}},
          {fg::grid_sample(image, grid, {.mode = fg::Interpolation::nearest}), {0, not_a_number, 0}}});
}

TEST_CASE("images of a run-time size can be resized and pooled") {
  const fg::Input<"x", Shape<1, 1, length>> x;
  expect({{fg::resize<3>(x, {fg::Interpolation::linear, true}), {1, 4, 16}},
          {fg::resize<length * 2>(x), {1, 1, 2, 2, 4, 4, 8, 8, 16, 16}},
          {fg::adaptive_avg_pool<2>(x), {7.0 / 3, 28.0 / 3}},
          {fg::max_pool1d<2, fg::PoolOptions{.ceil_mode = true}>(x), {2, 8, 16}}},
         {x.bind({1, 2, 4, 8, 16})});
}

TEST_CASE("padded embeddings, 3-D convolutions and group norms have PyTorch's parameters") {
  const fg::nn::Embedding<3, 2, float, fg::EmbeddingOptions{.padding_idx = -2}> words;
  const Reals rows = values_of(words.weight);
  CHECK(std::ranges::count(rows, 0) == 2);
  CHECK(Reals(rows.begin() + 2, rows.begin() + 4) == Reals{0, 0});
  CHECK(fg::nn::ConvTranspose3d<2, 4, {1, 2, 3}>().weight.shape() == fg::Dims{2, 4, 1, 2, 3});
  CHECK(fg::parameters(fg::nn::GroupNorm<2, 4>()).size() == 2);
  CHECK(fg::parameters(fg::nn::InstanceNorm<4>()).empty());
  CHECK(fg::parameters(fg::nn::InstanceNorm<4, fg::nn::InstanceNormOptions{.affine = true}>()).size() == 2);
}

TEST_CASE("shapes that only the graph knows are refused with their cause") {
  using enum fg::ErrorCode;
  const fg::AnyTensor<float> x = Given<2, 3>();
  const fg::Input<"x", Shape<length>> open;
  expect_error(shape_mismatch, {"topk", "at least 4"}, [&] { fg::topk<4>(x); });
  expect_error(shape_mismatch, {"einsum", "sizes 3 and 2"}, [&] { fg::einsum<"ij,jk">(x, x); });
  expect_error(shape_mismatch, {"einsum", "no equation"}, [&] { fg::einsum<"ij->ii">(x); });
  expect_error(shape_mismatch, {"rfft", "fixed length"}, [&] { fg::rfft(open); });
  expect_error(shape_mismatch, {"det", "[2, 3]"}, [&] { fg::det(x); });
  expect_error(shape_mismatch, {"cross", "3 long"}, [&] { fg::cross<0>(x, x); });
  expect_error(shape_mismatch, {"group_norm", "2 groups"}, [&] { fg::group_norm<2>(x); });
  expect_error(unsupported, {"full_matrices", "128"}, [&] { fg::svd(Given<200, 2>()); });
  expect_error(invalid_option, {"padding_idx"}, [&] { fg::embedding(fg::iota<2>(), x, {.padding_idx = 2}); });
  expect_error(invalid_option, {"window"}, [&] { fg::attention(x, x, x, {.window = 0}); });
}
