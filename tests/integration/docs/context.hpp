// What the fragments of C++ in the manual take for granted. Nothing is linked, so nothing is defined.
#pragma once

#include <algorithm>
#include <filesystem>
#include <fusegrad/fusegrad.hpp>
#include <fusegrad/io/csv.hpp>
#include <fusegrad/io/idx.hpp>
#include <fusegrad/io/npy.hpp>
#include <fusegrad/io/npz.hpp>
#include <fusegrad/io/onnx.hpp>
#include <fusegrad/io/safetensors.hpp>
#include <fusegrad/kernels.hpp>
#include <fusegrad/train/weights.hpp>
#include <iostream>

namespace fg = fusegrad;
namespace nn = fg::nn;

// NOLINTBEGIN(*-identifier-naming, *-reserved-identifier): OpenCL's own
using cl_mem = _cl_mem*;
// NOLINTEND(*-identifier-naming, *-reserved-identifier)

namespace page {

template <int width>
using Rows = fg::Tensor<fg::Shape<fg::dyn, width>>;

struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (nn::Linear<1, 1>, out));
  Rows<1> operator()(const Rows<1>& x) const;
  Rows<1> operator()(const Rows<1>& x, const Rows<1>& t) const;
};

extern const fg::Device device;
extern const Net net, first, second;
extern const fg::Input<"x", fg::Shape<fg::dyn, 1>> x, y, t;
extern const fg::Input<"image", fg::Shape<fg::dyn, 1, 28, 28>> image;
extern const fg::Input<"label", fg::Shape<fg::dyn>, int> label;
extern const Rows<10> logits, prediction, target, my_own_loss;
extern const fg::Tensor<fg::Shape<>> loss;
extern fg::Program<float> step, predict;
extern fg::Dataset data, held_out, test;
extern const std::vector<float> pixels, values, batch, times, heights, angles;
extern const std::vector<int> labels;
extern const std::filesystem::path path;

namespace checkpoints {
extern const std::int64_t total;
std::vector<float> batch_number(std::int64_t done);
}  // namespace checkpoints

namespace derivatives {
extern const float nu;
extern const std::vector<std::vector<float>> batches;
}  // namespace derivatives

namespace devices {
extern _cl_command_queue* const queue;
extern _cl_mem* const buffer;
extern _cl_event* const filled;
extern const int n;
}  // namespace devices

namespace files {
extern const fg::HostArray bias;
}  // namespace files

namespace fitting {
extern const std::vector<double> solution;
}  // namespace fitting

namespace matrices {
extern const fg::Tensor<fg::Shape<fg::dyn, 3, 3>> hessians, covariance;
extern const Rows<3> gradients, residuals;
}  // namespace matrices

namespace onnx {
extern fg::Kernels kernels;
}  // namespace onnx

namespace precision {
extern fg::Kernels kernels;
}  // namespace precision

namespace several_models {
using View = fg::Tensor<fg::Shape<3>>;
using Torque = fg::Tensor<fg::Shape<1>>;
using Reward = fg::Tensor<fg::Shape<1>>;
using Views = fg::Tensor<fg::Shape<256, 3>>;
using Numbers = fg::Tensor<fg::Shape<256, 1>>;

struct Agent {
  BOOST_HANA_DEFINE_STRUCT(Agent, (nn::Linear<3, 1>, actor), (nn::Linear<4, 1>, critic));
  [[nodiscard]] Numbers torque(const Views& views) const;
  [[nodiscard]] Numbers worth(const Views& views, const Numbers& torques) const;
};
extern const Agent agent;
}  // namespace several_models

}  // namespace page
