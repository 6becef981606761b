#include <fusegrad/io/safetensors.hpp>
#include <fusegrad/train/weights.hpp>
#include <support/files.hpp>

#include "toy.hpp"

using support::expect_error;
using support::Files;
using namespace toy;

namespace {

template <int width, fg::Real T = float>
struct TwoLayers {
  BOOST_HANA_DEFINE_STRUCT(TwoLayers, (fg::nn::Linear<2, 2, T>, first), (fg::nn::Linear<2, width, T>, second),
                           (fg::Generator, generator));
};

}  // namespace

TEST_CASE_FIXTURE(Files, "weights load in another precision, and files are the same in every locale") {
  const TwoLayers<1000> saved;
  fg::save_weights(path, fg::weights_of(saved));
  const std::string bytes = contents();
  const support::CommaLocale locale;
  fg::save_weights(path, fg::weights_of(saved));
  CHECK(contents() == bytes);
  CHECK(fg::read_safetensors(path).tensors.size() == 4);

  const TwoLayers<1000, double> loaded;
  fg::load_weights(path, fg::weights_of(loaded));
  CHECK(std::ranges::equal(loaded.second.weight.to_vector(), saved.second.weight.to_vector()));

  loaded.second.bias.set(std::vector<double>(1000, 1e100));
  fg::save_weights(path, fg::weights_of(loaded));
  expect_error(Code::out_of_range, {"second.bias", "float32"}, [&] { fg::load_weights(path, fg::weights_of(saved)); });
}

TEST_CASE_FIXTURE(Files, "weights that do not fit are refused by name, and change nothing") {
  fg::save_weights(path, fg::weights_of(TwoLayers<3>()));
  const TwoLayers<4> net;
  const std::vector<float> before = net.first.weight.to_vector();
  for (const bool strict : {true, false}) {
    expect_error(Code::shape_mismatch, {"second.weight is [3, 2] in the file and [4, 2] in the model"},
                 [&] { fg::load_weights(path, fg::weights_of(net), {.strict = strict}); });
  }

  fg::Safetensors file = fg::read_safetensors(path);
  file.tensors["head.bias"] = file.tensors.extract("second.bias").mapped();
  file.tensors.erase("second.weight");
  fg::write_safetensors(path, file);
  expect_error(Code::bad_binding, {"the file lacks second.weight, second.bias; the model lacks head.bias"},
               [&] { fg::load_weights(path, fg::weights_of(net)); });
  CHECK(net.first.weight.to_vector() == before);

  const auto [missing, unexpected] = fg::load_weights(path, fg::weights_of(net), {.strict = false});
  CHECK(missing == std::vector<std::string>{"second.weight", "second.bias"});
  CHECK(unexpected == std::vector<std::string>{"head.bias"});
  CHECK(net.first.weight.to_vector() == file.tensors.at("first.weight").to_vector<float>());
}

TEST_CASE_FIXTURE(Files, "tied weights are saved under each name, load from any, and stay tied") {
  TwoLayers<2> net;
  net.second.weight = fg::tie(net.first.weight);
  net.first.weight.set({1, 2, 3, 4});
  fg::save_weights(path, fg::weights_of(net));
  fg::Safetensors file = fg::read_safetensors(path);
  CHECK(file.tensors.at("first.weight") == file.tensors.at("second.weight"));

  net.first.weight.set({0, 0, 0, 0});
  fg::load_weights(path, fg::weights_of(net));
  CHECK(net.second.weight.to_vector() == std::vector<float>{1, 2, 3, 4});
  net.first.weight.set({5, 6, 7, 8});
  CHECK(net.second.weight.to_vector() == std::vector<float>{5, 6, 7, 8});

  file.tensors["second.weight"] = fg::HostArray::of(std::vector<float>{9, 9, 9, 9}, {2, 2});
  fg::write_safetensors(path, file);
  expect_error(Code::bad_binding, {"first.weight and second.weight are tied"},
               [&] { fg::load_weights(path, fg::weights_of(net)); });
  file.tensors.erase("first.weight");
  fg::write_safetensors(path, file);
  fg::load_weights(path, fg::weights_of(net));
  CHECK(net.first.weight.to_vector() == std::vector<float>{9, 9, 9, 9});
}

TEST_CASE_FIXTURE(Files, "weights load from a file with other names and layouts") {
  fg::write_safetensors(path, {{{"net.kernel", fg::HostArray::of(std::vector<double>{1, 2, 3, 4, 5, 6}, {2, 3})},
                                {"net.bias", fg::HostArray::of(std::vector<float>{7, 8, 9}, {3})},
                                {"mask", fg::HostArray::of(std::vector{true}, {})}}});
  const fg::nn::Linear<2, 3> layer;
  fg::LoadOptions options{
      .rename = [](const std::string& name) { return name == "net.kernel" ? "weight" : name.substr(4); },
      .transposed = [](const std::string& name) { return name == "weight"; }};
  const auto load = [&] { fg::load_weights(path, fg::weights_of(layer), options); };
  load();
  CHECK(layer.weight.to_vector() == std::vector<float>{1, 4, 2, 5, 3, 6});
  CHECK(layer.bias.to_vector() == std::vector<float>{7, 8, 9});

  options.transposed = [](const std::string&) { return true; };
  expect_error(Code::shape_mismatch, {"bias is [3] in the file, to be transposed as a matrix"}, load);
  options.rename = [](const std::string&) { return "bias"; };
  expect_error(Code::bad_binding, {R"("mask" and "net.bias" are both renamed to "bias")"}, load);
}
