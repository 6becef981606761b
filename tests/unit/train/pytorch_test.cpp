// Weights both ways between this model and its twin in pytorch/record.py.
#include <fusegrad/io/safetensors.hpp>
#include <fusegrad/train/weights.hpp>
#include <support/files.hpp>

#include "toy.hpp"

namespace {

namespace nn = fg::nn;

struct Twin {
  nn::Sequential<nn::Conv2d<2, 5, 3, fg::ConvOptions{.padding = 1}>, nn::BatchNorm<5>, nn::ReLU, nn::MaxPool2d<2>> stem;
  nn::MultiheadAttention<6, 2> attention;
  nn::LayerNorm<6> norm;
  nn::Dropout dropout;
  std::array<nn::Linear<6, 6>, 2> twins;

  fg::AnyTensor<float> operator()(const fg::AnyTensor<float>& image) const {
    const auto tokens = fg::reshape<fg::Shape<fg::dyn, 5, 6>>(stem(image));
    return twins[1](fg::tanh(twins[0](dropout(norm(tokens + attention(tokens))))));
  }
};

}  // namespace

BOOST_HANA_ADAPT_STRUCT(Twin, stem, attention, norm, dropout, twins);

namespace {

struct Exchange : support::Files {
  Exchange() { net.twins[1].weight = fg::tie(net.twins[0].weight); }

  const std::filesystem::path recorded = std::filesystem::path(__FILE__).replace_filename("pytorch");
  fg::Input<"image", fg::Shape<fg::dyn, 2, 4, 6>> image;
  Twin net;
};

}  // namespace

TEST_CASE_FIXTURE(Exchange, "record weights for PyTorch" * doctest::skip()) {
  const auto step =
      fg::compile(fg::Device::best(), fg::minimize(fg::mean(fg::square(net(image) + 1)), net, fg::Adam{.lr = 0.02}));
  const fg::State<fg::Shape<160, 2, 4, 6>> images(fg::init::normal(0.5, 2));
  const auto data = fg::Dataset(step.device()).add("image", fg::HostArray::of(images.to_vector(), images.shape()));
  CHECK(fg::fit(step, data, {.batch = 8}).steps == 20);
  fg::save_weights(recorded / "ours.safetensors", fg::weights_of(net));
}

TEST_CASE_FIXTURE(Exchange, "weights trained on either side give the same outputs on both") {
  const auto outputs = fg::read_safetensors(recorded / "outputs.safetensors").tensors;
  const auto infer = fg::compile(fg::Device::best(), fg::evaluating(net)(image));
  for (const std::string side : {"theirs", "ours"}) {
    CAPTURE(side);
    fg::load_weights(recorded / (side + ".safetensors"), fg::weights_of(net));
    const auto got = std::get<0>(infer(image.bind(outputs.at("image").to_vector<float>()))).to_vector();
    support::expect_close({got.begin(), got.end()}, outputs.at(side).to_vector<double>());
  }

  // What is saved today is still the file that `load_state_dict` took.
  fg::save_weights(path, fg::weights_of(net));
  CHECK(fg::read_safetensors(path) == fg::read_safetensors(recorded / "ours.safetensors"));
}
