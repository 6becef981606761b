// A small run that has each kind of state.
#pragma once

#include <fusegrad/train/checkpoint.hpp>
#include <map>

#include "toy.hpp"

namespace toy {

struct Regularized {
  struct Net {
    BOOST_HANA_DEFINE_STRUCT(Net, (fg::nn::Linear<2, 3, double>, hidden), (fg::nn::BatchNorm<3, double>, norm),
                             (fg::nn::Dropout, dropout));
  };

  fg::Input<"x", fg::Shape<fg::dyn, 2>, double> x;
  fg::Input<"label", Rows, int> label;
  Net net;
  fg::Executable step = compiled();

  [[nodiscard]] fg::Executable compiled() const {
    fg::reseed(net, 1);
    const auto loss = fg::cross_entropy(net.dropout(net.norm(net.hidden(x))), label);
    const fg::MinimizeOptions<double> options{.skip_non_finite = true, .schedule = fg::schedule::cosine(40)};
    return fg::compile(fg::Device::best(), {.batch = 4}, fg::minimize(loss, net, fg::Adam{.lr = 0.1}, options));
  }

  static fg::Dataset data(const fg::DatasetOptions& options = {}, int last_label = 1) {
    std::vector<double> points;
    std::vector<int> labels;
    for (int i = 0; i < 22; ++i) {
      points.insert(points.end(), {i % 3 - 1.0, i / 8.0});
      labels.push_back(i == 21 ? last_label : i % 3);
    }
    return fg::Dataset(fg::Device::best(), options)
        .add("x", fg::HostArray::of(points, {22, 2}))
        .add("label", fg::HostArray::of(labels, {22}));
  }

  [[nodiscard]] fg::History fit(const fg::Dataset& rows, const std::filesystem::path& path,
                                fg::FitOptions options = {}) const {
    options.epochs = 4;
    options.batch = 4;
    options.verbosity = silent;
    options.checkpoint = fg::checkpoint_file(path);
    return fg::fit(step, rows, options);
  }
};

/// The bytes of all state.
inline std::map<std::string, std::vector<std::byte>> snapshot(const fg::States& states) {
  std::map<std::string, std::vector<std::byte>> values;
  for (const auto& [name, cell] : fg::detail::named_apart(states.cells())) values[name] = read(*cell);
  return values;
}

}  // namespace toy
