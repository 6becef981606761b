// Heat on a plate that is cut into uneven triangles. Short edges conduct best.
#pragma once

#include <cmath>
#include <random>
#include <vector>

namespace plate {

struct Mesh {
  std::vector<float> heat{};    ///< At each node.
  std::vector<float> change{};  ///< What two steps of time add to it.
  std::vector<int> from{};      ///< Each edge is listed in both directions.
  std::vector<int> to{};
  std::vector<float> length{};
};

inline std::vector<float> after_a_step(const Mesh& mesh, const std::vector<float>& heat) {
  std::vector<float> next = heat;
  for (std::size_t e = 0; e < mesh.from.size(); ++e)
    next[mesh.to[e]] += 0.1F * (heat[mesh.from[e]] - heat[mesh.to[e]]) / mesh.length[e];
  return next;
}

/// A grid of nodes, each moved a little off its place.
inline Mesh random_mesh(int rows, int columns, std::mt19937& random) {
  const auto noise = [&] { return (static_cast<float>(random()) * 0x1p-31F) - 1; };
  Mesh mesh;
  std::vector<float> x;
  std::vector<float> y;
  const auto join = [&](int a, int b) {
    mesh.from.insert(mesh.from.end(), {a, b});
    mesh.to.insert(mesh.to.end(), {b, a});
    mesh.length.insert(mesh.length.end(), 2, std::hypot(x[a] - x[b], y[a] - y[b]));
  };
  for (int node = 0; node < rows * columns; ++node) {
    const auto [row, column] = std::div(node, columns);
    x.push_back(static_cast<float>(column) + (0.2F * noise()));
    y.push_back(static_cast<float>(row) + (0.2F * noise()));
    mesh.heat.push_back(noise());
    if (column > 0) join(node, node - 1);
    if (row > 0) join(node, node - columns);
    if (column > 0 && row > 0) join(node, node - columns - 1);
  }
  mesh.change = after_a_step(mesh, after_a_step(mesh, mesh.heat));
  for (std::size_t node = 0; node < mesh.heat.size(); ++node) mesh.change[node] -= mesh.heat[node];
  return mesh;
}

}  // namespace plate
