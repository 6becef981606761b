// The steps that are timed, written as a user would write them. peers/ has the same steps for other libraries.
#pragma once

#include <functional>
#include <fusegrad/language.hpp>
#include <string>
#include <vector>

namespace benchmark {

namespace fg = fusegrad;

struct Workload {
  fg::ir::Graph step;
  std::int64_t batch = 1;
  std::int64_t classes = 0;  ///< Integer inputs are drawn below this.
};

struct Entry {
  std::string name;
  std::function<Workload(bool on_gpu)> make;
  bool by_name_only = false;  ///< Such as a variation that shows whether the speed holds off the usual sizes.
};

template <int inputs, int first, int second, int classes>
struct Classifier {
  BOOST_HANA_DEFINE_STRUCT(Classifier, (fg::nn::Linear<inputs, first>, hidden), (fg::nn::Linear<first, second>, narrow),
                           (fg::nn::Linear<second, classes>, out));

  auto operator()(const fg::Expression auto& x) const { return out(fg::relu(narrow(fg::relu(hidden(x))))); }
};

template <int inputs, int first, int second, int classes>
Workload mlp(std::int64_t batch) {
  const fg::Input<"x", fg::Shape<fg::dyn, inputs>> x;
  const fg::Input<"label", fg::Shape<fg::dyn>, int> label;
  const Classifier<inputs, first, second, classes> net;
  fg::reseed(net, 1);
  return {fg::graph_of(fg::minimize(fg::cross_entropy(net(x), label), net, fg::Adam{.lr = 1e-3})), batch, classes};
}

template <int rows, int columns, int depth>
Workload gemm() {
  const fg::Input<"a", fg::Shape<rows, depth>> a;
  const fg::Input<"b", fg::Shape<columns, depth>> b;
  return {fg::graph_of(fg::matmul(a, fg::transpose(b)))};
}

inline constexpr int long_length = 10'000'000;

inline fg::Tensor<fg::Shape<long_length>> long_vector() { return fg::Input<"x", fg::Shape<long_length>>(); }

template <int places>
Workload scatter_add() {
  const fg::Input<"at", fg::Shape<long_length>, int> at;
  return {.step = fg::graph_of(fg::scatter_add<0>(fg::full<fg::Shape<places>>(0), at, long_vector())),
          .classes = places};
}

inline std::vector<Entry> workloads() {
  return {
      {"mlp", [](bool) { return mlp<784, 256, 128, 10>(128); }},
      {"mlp-odd", [](bool) { return mlp<787, 251, 131, 11>(127); }, true},
      {"mlp-1000", [](bool) { return mlp<784, 256, 128, 10>(1000); }, true},
      {"gemm", [](bool on_gpu) { return on_gpu ? gemm<4096, 4096, 4096>() : gemm<1024, 1024, 1024>(); }},
      {"gemm-odd", [](bool on_gpu) { return on_gpu ? gemm<4093, 4099, 4091>() : gemm<1021, 1031, 1019>(); }, true},
      {"scatter_add", [](bool) { return scatter_add<1'000'000>(); }, true},
      {"scatter_add-16", [](bool) { return scatter_add<16>(); }, true},
      {"cumsum", [](bool) { return Workload{fg::graph_of(fg::cumsum(long_vector()))}; }, true},
      {"median", [](bool) { return Workload{fg::graph_of(fg::median(long_vector()))}; }, true},
  };
}

}  // namespace benchmark
