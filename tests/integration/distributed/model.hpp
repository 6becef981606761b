// One training step, for `compile` and for a stub.
#pragma once

#include <fusegrad/language.hpp>

namespace ranks {

namespace fg = fusegrad;

inline constexpr int features = 5;
inline constexpr int classes = 4;

struct Classifier {
  BOOST_HANA_DEFINE_STRUCT(Classifier, (fg::nn::Linear<features, 9>, hidden), (fg::nn::Linear<9, classes>, out));
};

/// SGD, unlike Adam, shows a wrong scale. The norm is clipped in some steps, and some shards hold only ignored labels.
struct Problem {
  explicit Problem(double slope = 1)
      : logits(net.out(fg::tanh(slope * net.hidden(x)))),
        step(fg::minimize(fg::cross_entropy(logits, label, {.ignore_index = classes - 1}), net,
                          fg::SGD{.lr = 0.2, .momentum = 0.5}, {.clip_norm = 0.6})) {}

  fg::Input<"x", fg::Shape<fg::dyn, features>> x;
  fg::Input<"label", fg::Shape<fg::dyn>, int> label;
  Classifier net;
  fg::Tensor<fg::Shape<fg::dyn, classes>> logits;
  fg::TrainingStep<float> step;
};

}  // namespace ranks
