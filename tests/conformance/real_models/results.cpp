// real_model_results gpt2|resnet18|minilm FOLDER QUESTIONS ANSWERS
// What the examples' code makes of the inputs in one safetensors file, written to another for compare.py.
#include <fusegrad/fusegrad.hpp>
#include <fusegrad/io/onnx.hpp>
#include <fusegrad/io/safetensors.hpp>
#include <gpt2/model.hpp>
#include <gpt2/tokenizer.hpp>
#include <iostream>
#include <resnet18/model.hpp>
#include <resnet18/preprocess.hpp>

namespace fg = fusegrad;
using fg::dyn;
using fg::Shape;

namespace {

class Examination {
 public:
  explicit Examination(const std::string& questions) : asked_(fg::read_safetensors(questions)) {}

  void run_gpt2(const std::string& folder) {
    const gpt2::Tokenizer tokenizer(folder);
    for (const auto& [name, text] : asked_.metadata) {
      const std::vector<int> tokens = tokenizer.encode(text);
      answers_.tensors[name] = fg::HostArray::of(tokens, {std::ssize(tokens)});
    }

    const gpt2::Transformer net = gpt2::Transformer::load(folder);
    const fg::HostArray& texts = asked_.tensors.at("tokens");
    const auto length = static_cast<std::size_t>(texts.type.shape.back().factor());
    const std::vector<int> all = texts.to_vector<int>();
    const fg::Input<"more", Shape<dyn>, int> more;
    const auto [last, updates] = net.read_on(more, 128);
    const auto read = fg::compile(device_, {.batch = 1}, last, updates);
    read(more.bind(std::span(all).first(length - 2)));
    read(more.bind({all[length - 2]}));
    keep("logits from cached keys", std::get<0>(read(more.bind({all[length - 1]}))));

    const fg::Input<"tokens", Shape<dyn, gpt2::length>, int> tokens(gpt2::length = static_cast<std::int64_t>(length));
    const fg::Input<"next", Shape<dyn, gpt2::length>, int> next(gpt2::length = static_cast<std::int64_t>(length));
    const auto logits = net(tokens);
    keep("logits", std::get<0>(fg::compile(device_, logits)(tokens.bind(all))));
    fine_tune(net, fg::cross_entropy<fg::LossReduction::mean, -1>(logits, next),
              {tokens.bind(all), next.bind(asked_.tensors.at("next").to_vector<int>())});
  }

  void run_resnet18(const std::string& folder) {
    const resnet::Config config = resnet::read_config(folder);
    std::vector<float> pixels;
    for (const auto& [name, path] : asked_.metadata) {
      std::ranges::copy(resnet::preprocess(example::read_picture(path), config), std::back_inserter(pixels));
    }
    answers_.tensors["pixels"] =
        fg::HostArray::of(pixels, {std::ssize(asked_.metadata), 3, resnet::side, resnet::side});

    const resnet::ResNet18 net = resnet::load(folder, config);
    const fg::Input<"pictures", resnet::Pictures> pictures;
    const fg::Input<"labels", Shape<dyn>, int> labels;
    keep("logits", std::get<0>(fg::compile(device_, fg::evaluating(net)(pictures))(pictures.bind(pixels))));
    fine_tune(net, fg::cross_entropy(net(pictures), labels),
              {pictures.bind(pixels), labels.bind(asked_.tensors.at("labels").to_vector<int>())});
  }

  /// One program with one set of kernels takes all the batches. The last is then trained on, and the model is written
  /// to the file that the questions name.
  void run_minilm(const std::string& folder) {
    constexpr auto length = fg::dyn_dim<"length">;
    using Tokens = fg::Tensor<Shape<dyn, length>, std::int64_t>;
    const auto net =
        fg::read_onnx<fg::Tensor<Shape<dyn, length, 384>>(Tokens, Tokens, Tokens)>(folder + "/onnx/model.onnx");
    const fg::Input<"tokens", Shape<dyn, length>, std::int64_t> tokens;
    const fg::Input<"mask", Shape<dyn, length>, std::int64_t> mask;
    const auto states = net(tokens, mask, tokens * 0);
    const auto embed = fg::compile(device_, {.size_classes = false}, states);
    std::vector<fg::Binding> batch;
    for (const auto& [name, texts] : asked_.tensors) {
      if (!name.starts_with("tokens")) continue;
      batch = {tokens.bind(texts.to_vector<std::int64_t>(), texts.type.shape),
               mask.bind(asked_.tensors.at("mask of " + name).to_vector<std::int64_t>(), texts.type.shape)};
      keep(name, fg::Array<float>(embed.run(batch).front()));
    }
    const double rate = asked_.tensors.at("lr").to_vector<double>().front();
    fg::compile(device_, fg::minimize(fg::mean(fg::square(states)), net, fg::SGD{.lr = rate})).run(batch);
    keep("tuned", fg::Array<float>(embed.run(batch).front()));
    fg::write_onnx(asked_.metadata.at("tuned"), net);
  }

  [[nodiscard]] const fg::Safetensors& answers() const { return answers_; }

 private:
  template <fg::Element T>
  void keep(const std::string& name, const fg::Array<T>& array) {
    answers_.tensors[name] = fg::HostArray::of(array.to_vector(), array.shape());
  }

  /// What the momentum holds after the first step is the gradient. The step also tells which ReLUs were on.
  void fine_tune(const fg::Model auto& net, const fg::Tensor<Shape<>>& loss, const std::vector<fg::Binding>& data) {
    const double rate = asked_.tensors.at("lr").to_vector<double>().front();
    fg::ir::Graph graph = fg::graph_of(fg::minimize(loss, net, fg::SGD{.lr = rate, .momentum = 0.9}));
    for (const fg::ir::Value& node : fg::ir::topological_order({&loss.value(), 1})) {
      if (fg::ir::name_of(node->operation) == "relu") graph.outputs.push_back((fg::AnyTensor<>(node) > 0).value());
    }
    const fg::AnyProgram step(device_, std::move(graph));
    const std::vector<fg::AnyArray> results = step.run(data);
    keep("loss", fg::Array<float>(results.front()));
    for (std::size_t i = 1; i < results.size(); ++i) keep("relu " + std::to_string(i), fg::Array<bool>(results[i]));
    for (const auto& cell : step.cells()) answers_.tensors[cell->name] = {cell->type, fg::detail::read(*cell)};
  }

  fg::Device device_ = fg::Device::best();
  fg::Safetensors asked_;
  fg::Safetensors answers_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  Examination examination(arguments.at(3));
  if (arguments[1] == "gpt2") examination.run_gpt2(arguments[2]);
  if (arguments[1] == "resnet18") examination.run_resnet18(arguments[2]);
  if (arguments[1] == "minilm") examination.run_minilm(arguments[2]);
  fg::write_safetensors(arguments.at(4), examination.answers());
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
