// Every layer against PyTorch's: names, shapes, results, derivatives and running statistics. record.py has the format.
#include <fusegrad/autodiff/forward.hpp>
#include <fusegrad/autodiff/reverse.hpp>
#include <numeric>
#include <support/records.hpp>

namespace {

namespace ir = fg::ir;
namespace nn = fg::nn;
using Any = fg::AnyTensor<float>;

fg::Initializer pattern(const std::string& name) {
  const int salt = std::accumulate(name.begin(), name.end(), 0);
  const double shift = name.ends_with("var") || name.ends_with("tracked") ? 2 : 0;
  return fg::init::function([=](const fg::init::Site& at) {
    return shift + (static_cast<double>((((at.index * at.index * 7) + (at.index * 29) + salt) % 127) - 63) / 64);
  });
}

ir::Value weights_for(const ir::Value& x) { return fg::detail::make_variable(x->type, pattern("weights")).node; }
ir::Value weighted_sum(const ir::Value& x) { return fg::sum(Any(x * weights_for(x))).value(); }

class Comparison {
 public:
  /// Devices are slow to build for, so they take first derivatives only unless `curved` says otherwise.
  template <int... sizes>
  void add(const std::string& name, const auto& layer, bool curved = false) {
    const fg::State<Shape<sizes...>> x(pattern("x"));
    add_node(name, x.value(), fg::detail::all_members_of(layer), layer(x).value(), curved || !backend_);
  }

  void compare() const {
    const std::vector<Reals> got = support::Step(backend_, fg::detail::finish_graph(graph_))();
    for (std::size_t i = 0; i < got.size(); ++i) agree(names_[i], got[i]);
    for (const auto& [name, state] : buffers_) {
      const fg::detail::Cell& cell = fg::detail::cell_of(state);
      agree(name, fg::check::to_reals(fg::check::decode(fg::detail::read(cell), cell.type.element)));
    }
  }

 private:
  /// Elements are sums that cancel, so the slack goes by the largest.
  void agree(const std::string& name, const Reals& got) const {
    INFO(name);
    const Reals& want = records_.at(name);
    const double largest = std::abs(std::ranges::max(want, {}, [](double x) { return std::abs(x); }));
    expect_close(got, want, {1e-5, 1e-6 * std::max(largest, 1.0)});
  }

  void output(const std::string& name, const ir::Value& value) {
    names_.push_back(name);
    graph_.outputs.push_back(value);
  }

  /// Fills the members, which must be those of PyTorch's state dict, and returns the parameters.
  std::vector<fg::NamedValue> load(const std::string& name, const std::vector<fg::detail::Member>& members) {
    std::vector<fg::NamedValue> parameters;
    std::map<std::string, Reals> shapes;
    for (const fg::detail::Member& member : members) {
      if (member.generator) continue;
      const ir::Value& state = member.variable.node;
      Reals& shape = shapes[name + ":" + member.path];
      for (const fg::Size size : state->shape()) shape.push_back(static_cast<double>(size.factor()));
      fg::detail::write(fg::detail::cell_of(state), pattern(member.path).fill(state->type));
      if (member.trained) parameters.push_back({member.path, state});
      if (!member.trained) buffers_.push_back({name + ">" + member.path, state});
    }
    INFO(name);
    CHECK(shapes == std::map(records_.lower_bound(name + ":"), records_.lower_bound(name + ";")));
    return parameters;
  }

  void add_node(const std::string& name, const ir::Value& x, const std::vector<fg::detail::Member>& members,
                const ir::Value& y, bool curved) {
    std::vector<fg::NamedValue> variables = load(name, members);
    variables.push_back({"x", x});
    const auto derive = [&](const std::string& prefix, const ir::Value& total) {
      std::vector<ir::Value> nodes(variables.size());
      std::ranges::transform(variables, nodes.begin(), &fg::NamedValue::value);
      std::vector<ir::Value> found = fg::autodiff::gradients(total, nodes);
      ir::Value next = ir::constant_like(total, 0);
      for (std::size_t i = 0; i < found.size(); ++i) {
        output(prefix + variables[i].name, found[i] ? found[i] : ir::constant_like(nodes[i], 0));
        next = next + weighted_sum(graph_.outputs.back());
      }
      return next;
    };
    output(name, y);
    const ir::Value derivatives = derive(name + "/", weighted_sum(y));
    if (curved) derive(name + "//", derivatives);
    if (backend_) return;

    // Forward mode along the weights gives that same sum of derivatives, and so the same second derivatives.
    std::vector<fg::autodiff::Seed> seeds;
    seeds.reserve(variables.size());
    for (const fg::NamedValue& variable : variables) seeds.push_back({variable.value, weights_for(variable.value)});
    derive(name + "//", fg::autodiff::push_forward(seeds, weighted_sum(y)));
  }

  support::Backend backend_ = support::each_backend();
  std::map<std::string, Reals> records_ = support::read_records(RECORDS);
  std::vector<std::string> names_;
  std::vector<fg::NamedValue> buffers_;
  ir::Graph graph_;
};

struct Lookup : nn::Embedding<4, 3> {
  auto operator()(const fg::Expression auto& x) const { return Embedding::operator()(fg::cast<int>((x * 2) + 2)); }
};

struct Causal : nn::MultiheadAttention<4, 2> {
  auto operator()(const fg::Expression auto& x) const { return MultiheadAttention::operator()(x, {.causal = true}); }
};

struct Crossed : nn::MultiheadAttention<4, 2> {
  auto operator()(const fg::Expression auto& x) const {
    const auto [queries, keys] = fg::split<1, 2>(x);
    const auto mask = fg::reshape<Shape<2, 1>>(fg::iota<2>()) == fg::iota<3>();
    return MultiheadAttention::operator()(queries, keys, fg::flip<1>(keys), {.blocked = mask});
  }
};

/// All the results in one line. With two directions the batch is ragged, and starts from states made of `x`.
template <template <auto, auto, class, nn::RecurrentOptions> class Kind, nn::RecurrentOptions options>
struct Recurrent : Kind<3, 2, float, options> {
  auto operator()(const fg::Expression auto& x) const {
    constexpr bool is_lstm = std::derived_from<Recurrent, nn::LSTM<3, 2, float, options>>;
    const auto hidden = fg::transpose<1, 0, 2>(fg::slice<2, 0, 2>(x));
    nn::RecurrentStart<> start{.lengths = fg::State<Shape<3>, int>{2, 4, 1}, .hidden = hidden};
    if (is_lstm) start.cell = -hidden;
    const auto result =
        Kind<3, 2, float, options>::operator()(x, options.bidirectional ? start : nn::RecurrentStart<>());
    std::vector<ir::Value> parts{result.output.value(), result.hidden.value()};
    if constexpr (is_lstm) parts.push_back(result.cell.value());
    for (ir::Value& part : parts) part = ir::reshape(part, {part->count()});
    return Any(ir::concat(parts, 0));
  }
};

}  // namespace

TEST_CASE("layers agree with PyTorch's") {
  using Conv = fg::ConvOptions;
  using Pool = fg::PoolOptions;
  using fg::PerAxis;
  Comparison all;
  all.add<2, 2, 3, 4>("conv2d", nn::Conv2d<2, 3, 3, Conv{.padding = 1}>());
  constexpr Conv uneven{.stride = {2, 3}, .padding = {2, 1}, .dilation = {1, 2}, .groups = 2, .bias = false};
  all.add<1, 4, 4, 6>("conv2d_options", nn::Conv2d<4, 6, PerAxis{3, 2}, uneven>());
  all.add<2, 2, 4, 3>("conv2d_depthwise", nn::Conv2d<2, 2, 2, Conv{.dilation = 2, .groups = 2}>());
  all.add<1, 2, 2, 4>("conv2d_sparse", nn::Conv2d<2, 2, 1, Conv{.stride = 2, .padding = {3, 0}}>());
  all.add<2, 2, 8>("conv1d", nn::Conv1d<2, 3, 3, Conv{.stride = 2, .padding = 1, .dilation = 2}>());
  constexpr Conv doubling{.stride = 2, .padding = 1, .output_padding = {1, 0}, .groups = 2};
  all.add<2, 4, 2, 2>("conv_transpose2d", nn::ConvTranspose2d<4, 2, PerAxis{3, 4}, doubling>());
  constexpr Conv dilated{.stride = 2, .padding = 1, .output_padding = 2, .dilation = 3};
  all.add<2, 2, 3>("conv_transpose1d", nn::ConvTranspose1d<2, 3, 2, dilated>());

  all.add<2, 2, 5, 4>("max_pool2d", nn::MaxPool2d<2>());
  all.add<1, 2, 5, 4>("max_pool2d_overlapping", nn::MaxPool2d<3, Pool{.stride = 2, .padding = 1}>());
  all.add<2, 2, 5>("max_pool1d", nn::MaxPool1d<2, Pool{.stride = 1, .dilation = 2}>());
  all.add<1, 2, 4, 3>("avg_pool2d", nn::AvgPool2d<PerAxis{3, 2}, Pool{.stride = {2, 1}, .padding = 1}>());
  all.add<2, 2, 7>("avg_pool1d", nn::AvgPool1d<3, Pool{.padding = 1, .count_padding = false}>());
  all.add<2, 2, 2, 3>("global_max_pool", nn::GlobalMaxPool());
  all.add<2, 2, 3>("global_avg_pool", nn::GlobalAvgPool());
  all.add<2, 2, 3>("upsample", nn::Upsample<2>());
  all.add<1, 2, 2, 3>("upsample_linear", nn::Upsample<PerAxis{2, 3}, fg::Interpolation::linear>());

  all.add<2, 2, 5>("layer_norm", nn::LayerNorm<5>());
  all.add<3, 5>("rms_norm", nn::RMSNorm<5>());
  all.add<2, 3, 2, 2>("batch_norm", nn::BatchNorm<3>());
  all.add<1, 3>("batch_norm_evaluation", fg::evaluating(nn::BatchNorm<3>()));

  all.add<2, 3>("embedding", Lookup());
  all.add<2, 3, 4>("causal_attention", Causal());
  all.add<2, 5, 4>("masked_attention", Crossed());
  all.add<3, 2>("frequency_encoding", nn::FrequencyEncoding<3>(), true);
  all.add<4, 3>("hash_grid", nn::HashGrid<3, 8>({.resolution = 3, .growth = 1.6}));
  all.add<4, 2>("hash_grid_smooth", nn::HashGrid<3, 8>({.resolution = 3, .growth = 1.6, .smooth = true}), true);

  using Tail = nn::Sequential<nn::Linear<3, 2, float, nn::LinearOptions{.bias = false}>, nn::GELU>;
  all.add<2, 2, 3>("sequential", nn::Sequential<nn::Flatten, nn::Linear<6, 3>, nn::Tanh, Tail>());
  all.compare();
}

TEST_CASE("recurrent layers agree with PyTorch's") {
  using Options = nn::RecurrentOptions;
  Comparison all;
  all.add<3, 4, 3>("lstm", Recurrent<nn::LSTM, Options{}>());
  all.add<3, 4, 3>("gru", Recurrent<nn::GRU, Options{}>());
  all.add<3, 4, 3>("lstm_ragged", Recurrent<nn::LSTM, Options{.layers = 2, .bidirectional = true, .bias = false}>());
  all.add<3, 4, 3>("gru_ragged", Recurrent<nn::GRU, Options{.layers = 2, .bidirectional = true}>());
  all.compare();
}
