// A graph network learns how heat spreads. Each mesh has its own numbers of nodes and edges, and one program takes all.
#include <common/training.hpp>
#include <fusegrad/fusegrad.hpp>
#include <iomanip>

#include "plate.hpp"

namespace {

namespace nn = fg::nn;
using fg::Shape;

constexpr auto nodes = fg::dyn_dim<"nodes">;
constexpr auto edges = fg::dyn_dim<"edges">;
constexpr int width = 16;

using Message = nn::Sequential<nn::Linear<(2 * width) + 1, 32>, nn::Tanh, nn::Linear<32, width>>;
struct Network {
  BOOST_HANA_DEFINE_STRUCT(Network, (nn::Linear<1, width>, encode), (std::array<Message, 2>, rounds),
                           (nn::Linear<width, 1>, decode));
};

}  // namespace

int main(int argc, char** argv) try {
  std::int64_t steps = 3000;
  example::parse_command_line(argc, argv, "Trains a graph network on meshes of many sizes.",
                              {{"--steps", &steps, "Meshes to learn from"}});
  const fg::Device device = example::open_device();

  const fg::Input<"heat", Shape<nodes, 1>> heat;
  const fg::Input<"change", Shape<nodes, 1>> change;
  const fg::Input<"from", Shape<edges>, int> from;
  const fg::Input<"to", Shape<edges>, int> to;
  const fg::Input<"length", Shape<edges, 1>> length;
  const Network net;
  fg::Tensor<Shape<nodes, width>> state = net.encode(heat);
  for (const Message& message : net.rounds)
    state = fg::scatter_add<0>(
        state, to, message(fg::concat<1>(fg::gather<0>(state, from), fg::gather<0>(state, to), length - 1)) / 6);
  const auto error = fg::sum(fg::square(net.decode(state) - change)) / fg::sum(fg::square(change));

  // The kernels for these sizes also serve all down to a quarter of them.
  const auto train =
      fg::compile(device, {.sizes = {nodes = 400, edges = 2400}},
                  fg::minimize(error, net, fg::Adam{.lr = 1e-2}, {.schedule = fg::schedule::cosine(steps)}));
  const auto run = [&](const auto& program, const plate::Mesh& mesh) {
    return std::get<0>(program(heat.bind(mesh.heat), change.bind(mesh.change), from.bind(mesh.from), to.bind(mesh.to),
                               length.bind(mesh.length)));
  };
  std::mt19937 random;
  const auto side = [&] { return 12 + static_cast<int>(random() % 9); };
  const std::int64_t builds = device.usage().builds;
  for (std::int64_t step = 0; step < steps; ++step) {
    const int rows = side();
    run(train, plate::random_mesh(rows, side(), random));
  }
  std::cout << steps << " meshes of 144 to 400 nodes took " << device.usage().builds - builds << " more builds\n";

  const float left = run(fg::compile(device, error), plate::random_mesh(100, 100, random)).item();
  std::cout << "relative L2 error on 10,000 nodes: " << std::fixed << std::setprecision(2) << 100 * std::sqrt(left)
            << "%\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
