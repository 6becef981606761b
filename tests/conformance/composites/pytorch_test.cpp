// Each case is the one of its name in record.py.
#include <support/recorded.hpp>

namespace {

using enum fg::Interpolation;
using enum fg::GridPadding;

struct Operands : support::Recorded {
  using Matrix = fg::Tensor<Shape<3, 5>>;

  Matrix x = variable<3, 5>("x");
  Matrix y = variable<3, 5>("y");
  Matrix p = variable<3, 5>("p");          ///< Positive.
  Matrix holes = variable<3, 5>("holes");  ///< With zeros and ties.
  fg::Tensor<Shape<36>> signal = variable<36>("signal");
  fg::Tensor<Shape<1, 4, 4, 5>> image = variable<1, 4, 4, 5>("image");
  fg::Tensor<Shape<1, 2, 3, 4, 4>> volume = variable<1, 2, 3, 4, 4>("volume");
  fg::Tensor<Shape<2, 2, 2, 2, 3>> filters = variable<2, 2, 2, 2, 3>("filters");
  fg::Tensor<Shape<1, 3, 3, 2>> grid = variable<1, 3, 3, 2>("grid");
  fg::Tensor<Shape<1, 2, 1, 3, 3>> points = variable<1, 2, 1, 3, 3>("points");
  fg::Tensor<Shape<2, 3, 4>> wide = variable<2, 3, 4>("wide");
  fg::Tensor<Shape<2, 4, 4>> four = variable<2, 4, 4>("four");
  fg::Tensor<Shape<6, 6>> six = variable<6, 6>("six");
  fg::Tensor<Shape<3>, int> labels = constant<int, 3>("labels");
  fg::Tensor<Shape<3, 5>, int> places = constant<int, 3, 5>("places");
};

auto parts(const auto& z) { return fg::stack(std::get<0>(z), std::get<1>(z)); }
auto flat(const auto& x) { return fg::reshape<Shape<fg::any_dim>>(x); }

template <int n>
auto corner(const auto& a) {
  return fg::slice<-1, 0, n>(fg::slice<-2, 0, n>(a));
}

auto spectrum(const fg::AnyTensor<float>& a) {
  const auto [values, vectors] = fg::eigh(a);
  return fg::concat<0>(flat(values), flat(fg::square(vectors)));
}

template <bool full>
auto factors(const fg::AnyTensor<float>& a) {
  const auto [u, s, vh] = fg::svd<fg::SvdOptions{full}>(a);
  return fg::concat<0>(flat(fg::square(u)), flat(s), flat(fg::square(vh)));
}

/// For results whose terms are some tens, and cancel.
constexpr support::Tolerance cancelling{2e-5, 2e-5};
/// The derivatives of vectors divide by the gaps between the values, and the second ones by their squares.
constexpr support::Tolerance over_gaps{2e-4, 1e-4};

}  // namespace

TEST_CASE_FIXTURE(Operands, "elementwise functions agree with PyTorch") {
  add("log2", fg::log2(p));
  add("exp2", fg::exp2(x));
  add("asinh", fg::asinh(x));
  add("acosh", fg::acosh(p + 1));
  add("atanh", fg::atanh(x / 3));
  add("hard_sigmoid", fg::hard_sigmoid(2 * x));
  add("fmod", fg::fmod(3 * x, y));
  add("remainder", fg::remainder(3 * x, y));
  add("remainder_int", fg::remainder(places - 2, -3));
  add("lerp", fg::lerp(x, y, p - 1));
  add("normalize", fg::normalize(image));
  add("normalize_p", fg::normalize<0>(x, {.p = 1, .eps = 3}));
  add("any", fg::any<1>(x > 1.5));
  add("all", fg::all<0>(places, fg::keep_dims));
  add("tile", fg::tile<2, 1, 2>(x));
  compare();
}

TEST_CASE_FIXTURE(Operands, "sorts and prefix scans agree with PyTorch") {
  add("sort", fg::square(fg::sort(x)));
  add("sort_descending", fg::sort<0>(x, {.descending = true}));
  add("argsort", fg::argsort(places));
  add("argsort_descending", fg::argsort(places, {.descending = true}));
  add("topk", fg::square(fg::topk<2, 2>(image).values));
  add("topk_indices", fg::topk<3>(x, {.largest = false}).indices);
  add("searchsorted", fg::searchsorted(fg::sort(x), y));
  add("searchsorted_right", fg::searchsorted(fg::sort(fg::reshape<Shape<15>>(places)), places, {.right = true}));
  add("cumprod", fg::cumprod<1>(x));
  add("cumprod_zeros", fg::cumprod<1>(holes));
  add("cumprod_exclusive", fg::cumprod<0>(x, {.exclusive = true}));
  add("cumsum_exclusive_reverse", fg::cumsum(x, {.exclusive = true, .reverse = true}));
  add("cummax", fg::square(fg::cummax(holes)) + fg::cummax(holes));
  add("cummin_reverse", fg::cummin<0>(x, {.reverse = true}));
  add("logcumsumexp", fg::logcumsumexp(x));
  compare(cancelling);
}

TEST_CASE_FIXTURE(Operands, "scatters agree with PyTorch") {
  add("scatter_max", fg::square(fg::scatter_max(x, labels, y)));
  add("scatter_min_along", fg::scatter_min_along<1>(x, places, y));
  add("scatter_max_ties", fg::scatter_max_along<1>(holes - fg::stop_gradient(holes), places, holes));
  add("scatter_min_int", fg::scatter_min_along<1>(places, places, 2 - places));
  add("scatter", fg::square(fg::scatter(x, labels, y)));
  add("scatter_along", fg::scatter_along<1>(x, places, y));
  add("segment_softmax", fg::segment_softmax<4>(x, labels));
  compare();
}

TEST_CASE_FIXTURE(Operands, "Fourier transforms agree with PyTorch") {
  add("fft", parts(fg::fft(std::tuple(x, y))));
  add("ifft_2d", parts(fg::ifft<0, 1>(std::tuple(x, y), {fg::FftNorm::ortho})));
  add("rfft", parts(fg::rfft(signal)));
  add("rfft_power", std::apply([](const auto& re, const auto& im) { return fg::hypot(re, im); }, fg::rfft<0>(x)));
  add("rfft_3d", parts(fg::rfft<1, 3, 2>(image, {fg::FftNorm::forward})));
  add("irfft", fg::irfft(std::tuple(x, y)));
  add("irfft_odd_2d", fg::irfft_to<7, 0, 1>(std::tuple(x, y)));
  add("stft", parts(fg::stft<16>(signal, fg::hann_window<16>())));
  add("stft_options",
      parts(fg::stft<8, fg::StftOptions{.hop = 5, .center = false, .normalized = true}>(signal, fg::select<0, 0>(p))));
  compare(cancelling);
}

TEST_CASE_FIXTURE(Operands, "resizing agrees with PyTorch") {
  add("resize_nearest", fg::resize<7, 3>(image, {.mode = nearest}));
  add("resize_linear", fg::resize<7, 3>(image, {.mode = linear}));
  add("resize_cubic", fg::resize<7, 3>(image, {.mode = cubic}));
  add("resize_corners", fg::resize<3, 8>(image, {linear, true}));
  add("resize_cubic_corners", fg::resize<1, 6>(image, {cubic, true}));
  add("resize_volume", fg::resize<2, 5, 3>(volume, {.mode = linear}));
  add("upsample_cubic", fg::upsample<fg::PerAxis{1, 2}>(image, cubic));
  add("upsample_volume", fg::upsample<fg::PerAxis{2, 1, 1}>(volume, linear));
  add("pixel_shuffle", fg::pixel_shuffle<2>(image));
  add("pixel_unshuffle", fg::pixel_unshuffle<2>(volume));
  add("affine_grid", fg::affine_grid<2, 3>(fg::slice<2, 0, 3>(fg::slice<1, 0, 2>(wide))));
  add("affine_grid_volume", fg::affine_grid<2, 3, 2>(wide, {.align_corners = true}));
  compare(cancelling);
}

TEST_CASE_FIXTURE(Operands, "samples on a grid agree with PyTorch") {
  add("sample_linear_zeros", fg::grid_sample(image, grid, {linear, zeros, false}));
  add("sample_linear_border", fg::grid_sample(image, grid, {linear, border, true}));
  add("sample_linear_reflection", fg::grid_sample(image, grid, {linear, reflection, false}));
  add("sample_nearest_zeros", fg::grid_sample(image, grid, {nearest, zeros, true}));
  add("sample_nearest_reflection", fg::grid_sample(image, grid, {nearest, reflection, true}));
  add("sample_cubic_zeros", fg::grid_sample(image, grid, {cubic, zeros, false}));
  add("sample_cubic_border", fg::grid_sample(image, grid, {cubic, border, false}));
  add("sample_cubic_reflection", fg::grid_sample(image, grid, {cubic, reflection, true}));
  add("sample_volume", fg::grid_sample(volume, points));
  compare(cancelling);
}

TEST_CASE_FIXTURE(Operands, "convolutions and pools agree with PyTorch") {
  add("conv3d", fg::conv3d<fg::ConvOptions{.stride = {1, 2, 1}, .padding = {1, 0, 1}}>(volume, filters));
  add("conv_transpose3d",
      fg::conv_transpose3d<fg::ConvOptions{.stride = {2, 1, 1}, .padding = 1, .output_padding = {1, 0, 0}}>(volume,
                                                                                                            filters));
  add("conv3d_depthwise",
      fg::conv3d<fg::ConvOptions{.padding = fg::same_padding, .groups = 2}>(volume, fg::slice<1, 0, 1>(filters)));
  add("conv_same", fg::conv2d<fg::ConvOptions{.padding = fg::same_padding, .dilation = {3, 1}}>(
                       fg::select<0, 0>(volume), fg::slice<1, 0, 3>(fg::tile<2, 1, 1>(fg::select<0, 0>(filters)))));
  add("conv_uneven",
      fg::conv3d<fg::ConvOptions{.stride = 2, .padding = {1, 0, 0}, .padding_after = {0, 1, 2}}>(volume, filters));
  add("max_pool3d", fg::max_pool3d<3, fg::PoolOptions{.stride = {1, 2, 2}, .padding = 1}>(volume));
  add("avg_pool3d", fg::avg_pool3d<2, fg::PoolOptions{.ceil_mode = true}>(volume));
  add("max_pool_ceil", fg::max_pool2d<3, fg::PoolOptions{.stride = 2, .ceil_mode = true}>(image));
  add("avg_pool_ceil", fg::avg_pool2d<3, fg::PoolOptions{.stride = 2, .padding = 1, .ceil_mode = true}>(image));
  add("avg_pool_ceil_inside",
      fg::avg_pool2d<2, fg::PoolOptions{.padding = 1, .ceil_mode = true, .count_padding = false}>(image));
  add("avg_pool_uneven", fg::avg_pool2d<2, fg::PoolOptions{.stride = 1, .padding_after = 1}>(image));
  add("adaptive_avg_pool", fg::adaptive_avg_pool<2, 3>(image));
  add("adaptive_max_pool", fg::adaptive_max_pool<2, 2, 5>(volume));
  compare(cancelling);
}

TEST_CASE_FIXTURE(Operands, "norms, attention and embeddings agree with PyTorch") {
  add("group_norm",
      fg::group_norm<2>(image, fg::select<0, 0>(fg::select<0, 0>(wide)), fg::select<0, 1>(fg::select<0, 1>(wide))));
  add("group_norm_layer", fg::nn::GroupNorm<1, 4>()(image));
  add("instance_norm", fg::nn::InstanceNorm<2>()(volume));
  add("rotary", fg::rotary_embedding(wide));
  add("rotary_interleaved", fg::rotary_embedding(wide, labels, {.base = 50, .interleaved = true}));
  add("grouped_queries",
      fg::grouped_query_attention(image, fg::cos(fg::slice<1, 0, 2>(image)), fg::slice<1, 2>(image), {.causal = true}));
  add("window", fg::attention(fg::transpose(x), fg::transpose(y), fg::transpose(p), {.window = 2}));
  add("causal_window",
      fg::attention(fg::transpose(x), fg::transpose(y), fg::transpose(p), {.causal = true, .window = 3}));
  add("padding_idx", fg::embedding(labels, x, {.padding_idx = -1}));
  compare(cancelling);
}

TEST_CASE_FIXTURE(Operands, "products and parts of matrices agree with PyTorch") {
  add("einsum_matmul", fg::einsum<"ij,kj->ik">(x, y));
  add("einsum_implicit", fg::einsum<"kj, ij">(x, y));
  add("einsum_batch", fg::einsum<"bij,bkj->kbi">(wide, four));
  add("einsum_trace", fg::einsum<"bii->b">(four));
  add("einsum_diagonal", fg::einsum<"...ii->i...">(four));
  add("einsum_outer", fg::einsum<"ij,kl->lik">(x, y));
  add("einsum_chain", fg::einsum<"ij,bik,bkl->jl">(x, wide, four));
  add("einsum_broadcast",
      fg::einsum<"...ij,...jk">(fg::unsqueeze<1>(wide), fg::unsqueeze<0>(fg::slice<2, 0, 2>(four))));
  add("cross", fg::cross<0>(x, y));
  add("trace", fg::trace(x));
  add("diag_of_matrix", fg::diag<3>(x));
  add("diag_of_vector", fg::diag<-1>(fg::select<0, 0>(x)));
  add("diagonal", fg::diagonal<-1>(wide));
  add("diag_embed", fg::diag_embed<1>(x));
  add("tril", fg::tril(wide));
  add("triu", fg::triu(x, -1));
  compare(cancelling);
}

TEST_CASE_FIXTURE(Operands, "determinants and inverses agree with PyTorch") {
  add("det_4", fg::det(four));
  add("det_6", fg::det(six / 2));
  add("det_2", fg::det(corner<2>(four)));
  add("inverse_4", fg::inverse(four + 4 * fg::flip<0>(fg::eye<4>())));
  add("inverse_6", fg::inverse(six + 6 * fg::eye<6>()));
  compare(cancelling);
}

TEST_CASE_FIXTURE(Operands, "eigenvalues and singular values agree with PyTorch") {
  add("eigh_3", spectrum(corner<3>(four)));
  add("eigh_6", spectrum(six));
  add("svd_wide", factors<true>(wide));
  add("svd_tall", factors<false>(fg::transpose(x)));
  compare(over_gaps);
}
