// A transformer that predicts each byte from those before it.
#pragma once

#include <cstddef>
#include <fusegrad/language.hpp>
#include <vector>

namespace gpt {

namespace fg = fusegrad;
namespace nn = fg::nn;

inline constexpr int context = 64;
inline constexpr int width = 128;

using Bytes = fg::Tensor<fg::Shape<fg::dyn, context>, int>;
using Stream = fg::Tensor<fg::Shape<fg::dyn, context, width>>;
using Logits = fg::Tensor<fg::Shape<fg::dyn, context, 256>>;

struct Block {
  nn::LayerNorm<width> norm;
  nn::MultiheadAttention<width, 4> attention;
  nn::Sequential<nn::LayerNorm<width>, nn::Linear<width, 4 * width>, nn::GELU, nn::Linear<4 * width, width>> dense;

  Stream operator()(const Stream& x) const {
    const Stream mixed = x + attention(norm(x), {.causal = true});
    return mixed + dense(mixed);
  }
};

struct Transformer {
  nn::Embedding<256, width> bytes{};
  fg::Parameter<fg::Shape<context, width>> places{};
  std::vector<Block> blocks;
  nn::Sequential<nn::LayerNorm<width>, nn::Linear<width, 256>> head{};

  Logits operator()(const Bytes& text) const {
    Stream x = bytes(text) + places;
    for (const Block& block : blocks) x = block(x);
    return head(x);
  }
};

}  // namespace gpt

BOOST_HANA_ADAPT_STRUCT(gpt::Block, norm, attention, dense);
BOOST_HANA_ADAPT_STRUCT(gpt::Transformer, bytes, places, blocks, head);
