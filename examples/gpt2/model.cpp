#include "model.hpp"

#include <common/json.hpp>
#include <fusegrad/train/weights.hpp>
#include <stdexcept>
#include <string>

namespace gpt2 {

using fg::dyn;
using fg::Shape;

Transformer Transformer::load(const std::filesystem::path& folder) {
  const std::size_t depth = example::read_json(folder / "config.json", [](const nlohmann::json& config) {
    example::require_settings(config, {{"model_type", "gpt2"},
                                       {"n_embd", width},
                                       {"n_head", heads},
                                       {"activation_function", "gelu_new"},
                                       {"layer_norm_epsilon", 1e-5},
                                       {"scale_attn_weights", true},
                                       {"scale_attn_by_inverse_layer_idx", false}});
    const std::size_t layers = config.at("n_layer");
    if (layers > 1000) throw std::runtime_error("n_layer is " + config.at("n_layer").dump());
    return layers;
  });
  Transformer net{.h = std::vector<Block>(depth)};
  // The published file holds each block's causal mask too, and its matrices are [inputs, outputs].
  const auto own_name = [](const std::string& name) {
    const bool is_mask = name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
    return is_mask ? "" : name.substr(name.starts_with("transformer.") ? name.find('.') + 1 : 0);
  };
  const auto is_dense = [](const std::string& name) {
    return name.find(".c_") != std::string::npos && name.ends_with(".weight");
  };
  fg::load_weights(folder / "model.safetensors", fg::weights_of(net), {.rename = own_name, .transposed = is_dense});
  return net;
}

fg::Tensor<Shape<dyn, length, vocabulary>> Transformer::operator()(
    const fg::Tensor<Shape<dyn, length>, int>& tokens) const {
  using Stream = fg::Tensor<Shape<dyn, length, width>>;
  const auto in_heads = [](const Stream& x) {
    return fg::transpose<0, 2, 1, 3>(fg::reshape<Shape<dyn, length, heads, width / heads>>(x));
  };
  const auto attend = [&](const Stream& query, const Stream& key, const Stream& value) {
    const auto mixed = fg::attention(in_heads(query), in_heads(key), in_heads(value), {.causal = true});
    return fg::reshape<Stream::ShapeOf>(fg::transpose<0, 2, 1, 3>(mixed));
  };
  Stream x = wte(tokens) + wpe(fg::iota<length>(length = tokens.shape().back().factor()));
  for (const Block& block : h) x = block(x, attend);
  return fg::matmul(ln_f(x), fg::transpose(wte.weight));
}

Transformer::Reading Transformer::read_on(const fg::Tensor<Shape<dyn>, int>& tokens, int room) const {
  using Stream = fg::Tensor<Shape<dyn, width>>;
  const fg::State<Shape<>, int> done;
  const auto positions = done + fg::iota<dyn>();
  const auto visible = fg::iota<length>(length = room) <= fg::reshape<Shape<dyn, 1>>(positions);
  std::vector<fg::ir::Update> updates{done.next(fg::max(positions) + 1)};

  const auto in_heads = [](const Stream& x) {
    return fg::transpose<1, 0, 2>(fg::reshape<Shape<dyn, heads, width / heads>>(x));
  };
  const auto with_earlier = [&](const Stream& x) {
    const fg::State<Shape<heads, length, width / heads>> earlier(length = room);
    const auto all = fg::scatter_add<1>(earlier, positions, in_heads(x));
    updates.push_back(earlier.next(all));
    return all;
  };
  const auto attend = [&](const Stream& query, const Stream& key, const Stream& value) {
    const auto mixed = fg::attention(in_heads(query), with_earlier(key), with_earlier(value), {.mask = visible});
    return fg::reshape<Stream::ShapeOf>(fg::transpose<1, 0, 2>(mixed));
  };
  Stream x = wte(tokens) + wpe(positions);
  for (const Block& block : h) x = block(x, attend);
  return {fg::matmul(wte.weight, ln_f(fg::gather(x, fg::argmax(positions)))), std::move(updates)};
}

}  // namespace gpt2
