// onnx_speed resnet18|encoder|decoder BATCH FILE...
// For speed.py. Prints the milliseconds and the launches of a prediction, for the model as written here and then for
// each file. The programs take turns, so that a change in the machine's speed meets them all.
#include <benchmarks/timing.hpp>
#include <fusegrad/fusegrad.hpp>
#include <fusegrad/io/onnx.hpp>
#include <iostream>
#include <resnet18/model.hpp>

namespace fg = fusegrad;
namespace nn = fg::nn;

namespace {

constexpr int width = 384;
using Sequences = fg::Shape<fg::dyn, 128, width>;

struct Block {
  using Attention = nn::MultiheadAttention<width, 6>;
  using Up = nn::Linear<width, 4 * width>;
  using Down = nn::Linear<4 * width, width>;

  fg::Tensor<Sequences> operator()(const fg::Tensor<Sequences>& x, bool causal) const {
    const auto mixed = x + attention(first(x), {.causal = causal});
    return mixed + down(fg::gelu(up(second(mixed))));
  }

  BOOST_HANA_DEFINE_STRUCT(Block, (nn::LayerNorm<width>, first), (Attention, attention), (nn::LayerNorm<width>, second),
                           (Up, up), (Down, down));
};

template <fg::ShapeType S>
void race(const std::function<fg::AnyTensor<>(const fg::Tensor<S>&)>& written,
          const std::vector<std::string>& arguments) {
  const fg::Device device = fg::Device::best();
  const std::int64_t batch = std::stoll(arguments.at(2));
  const fg::Input<"x", S> x;
  std::vector<fg::Program<float>> programs{fg::compile(device, {.batch = batch}, written(x))};
  for (const std::string& file : std::span(arguments).subspan(3))
    programs.push_back(fg::compile(device, {.batch = batch}, fg::read_onnx(file)(x)));

  std::vector<float> values(static_cast<std::size_t>(element_count(x.shape()).at(batch)));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i));
  constexpr std::size_t rounds = 11;
  std::vector<std::vector<double>> times(programs.size());
  for (std::size_t turn = 0; turn < rounds * programs.size(); ++turn) {
    const auto call = [&] { return std::get<0>(programs[turn % programs.size()](x.bind(values))).to_vector(); };
    call();
    times[turn % programs.size()].push_back(benchmark::seconds_each(device, batch == 1 ? 3 : 1, call));
  }
  for (std::size_t i = 0; i < programs.size(); ++i) {
    std::ranges::sort(times[i]);
    std::cout << 1000 * times[i][rounds / 2] << ' ' << programs[i].launches() << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  if (arguments.at(1) == "resnet18") {
    const resnet::ResNet18 net{.fc = fg::Sizes(resnet::classes = 1000)};
    race<resnet::Pictures>([&](const auto& x) { return fg::evaluating(net)(x); }, arguments);
  } else {
    const std::array<Block, 6> blocks;
    const auto transformer = [&](fg::Tensor<Sequences> x) {
      for (const Block& block : blocks) x = block(x, arguments[1] == "decoder");
      return x;
    };
    race<Sequences>(transformer, arguments);
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
