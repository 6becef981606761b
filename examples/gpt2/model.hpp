// GPT-2 in its smallest width, without dropout. Members have the names of the published weights.
#pragma once

#include <filesystem>
#include <fusegrad/language.hpp>
#include <vector>

namespace gpt2 {

namespace fg = fusegrad;
namespace nn = fg::nn;

inline constexpr int vocabulary = 50257;
inline constexpr int context = 1024;
inline constexpr int heads = 12;
inline constexpr int width = 768;
inline constexpr auto length = fg::dim<"length">;

struct Attention {
  nn::Linear<width, 3 * width> c_attn;
  nn::Linear<width, width> c_proj;
};

struct Dense {
  nn::Linear<width, 4 * width> c_fc;
  nn::Linear<4 * width, width> c_proj;
};

struct Block {
  nn::LayerNorm<width> ln_1;
  Attention attn;
  nn::LayerNorm<width> ln_2;
  Dense mlp;

  /// `attend` makes the mixed values from the queries, keys and values.
  template <fg::ShapeType S>
  fg::Tensor<S> operator()(const fg::Tensor<S>& x, const auto& attend) const {
    const fg::Tensor<S> mixed =
        x + attn.c_proj(std::apply(attend, fg::split<-1, width, 2 * width>(attn.c_attn(ln_1(x)))));
    return mixed + mlp.c_proj(fg::gelu(mlp.c_fc(ln_2(mixed)), fg::GeluForm::tanh));
  }
};

struct Transformer {
  nn::Embedding<vocabulary, width> wte{};
  nn::Embedding<context, width> wpe{};
  std::vector<Block> h;
  nn::LayerNorm<width> ln_f{};

  /// From the folder's config.json and model.safetensors.
  static Transformer load(const std::filesystem::path& folder);

  /// For training: the logits of the next token, at each position of some texts.
  fg::Tensor<fg::Shape<fg::dyn, length, vocabulary>> operator()(
      const fg::Tensor<fg::Shape<fg::dyn, length>, int>& tokens) const;

  /// For writing: each step reads some more tokens of one text, and gives the logits of the one after them. The
  /// updates keep the keys and values so far on the device. There is room for `room` tokens in all.
  struct Reading {
    fg::Tensor<fg::Shape<vocabulary>> logits;
    std::vector<fg::ir::Update> updates;
  };
  [[nodiscard]] Reading read_on(const fg::Tensor<fg::Shape<fg::dyn>, int>& tokens, int room) const;
};

}  // namespace gpt2

BOOST_HANA_ADAPT_STRUCT(gpt2::Attention, c_attn, c_proj);
BOOST_HANA_ADAPT_STRUCT(gpt2::Dense, c_fc, c_proj);
BOOST_HANA_ADAPT_STRUCT(gpt2::Block, ln_1, attn, ln_2, mlp);
BOOST_HANA_ADAPT_STRUCT(gpt2::Transformer, wte, wpe, h, ln_f);
