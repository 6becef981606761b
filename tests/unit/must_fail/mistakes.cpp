// Mistakes that must not compile. Each is built on its own, and must give one error. The comment above it lists what
// that error shows.
#include <fusegrad/fusegrad.hpp>

namespace fg = fusegrad;
using fg::Shape;

struct Unlisted {
  fg::Parameter<Shape<3>> gain;
};
struct Outer {
  Unlisted inner;
};
BOOST_HANA_ADAPT_STRUCT(Outer, inner);
struct Forgetful {
  fg::nn::Linear<784, 256> hidden;
  float slope = 0.1F;
  std::array<fg::nn::Linear<256, 256>, 2> forgotten;
  fg::nn::Linear<256, 10> out;
};
BOOST_HANA_ADAPT_STRUCT(Forgetful, hidden, out);
struct Pointing {
  fg::nn::Linear<784, 256> hidden;
  std::shared_ptr<fg::nn::Linear<256, 10>> forgotten;
};
BOOST_HANA_ADAPT_STRUCT(Pointing, hidden);
struct Abstract {
  virtual ~Abstract() = default;
};

int main() {
  const fg::Input<"x", Shape<fg::dyn, 784>> x;
  const fg::Input<"label", Shape<fg::dyn>, int> label;
  const fg::Parameter<Shape<256, 10>> w;
  const fg::nn::Linear<256, 10> layer;

#if defined(INNER_SIZES)  // inner sizes differ | 784> | Shape<256, 10>
  fg::graph_of(fg::minimize(fg::cross_entropy(fg::relu(fg::matmul(x, w)) + 1, label), w, fg::SGD{}));
#elif defined(LAYER_WIDTH)                // inner sizes differ | 784> | Shape<256, 10>
  fg::softmax(layer(layer(x)));
#elif defined(BROADCAST)                  // do not broadcast | 784> | Shape<256, 10>
  fg::grad(fg::sum<1>(fg::exp(x + w)), w);
#elif defined(NAMED_SIZES)                // do not broadcast | Dim<
  fg::iota<fg::dim<"rows">>(fg::dim<"rows"> = 2) + fg::iota<fg::dim<"columns">>(fg::dim<"columns"> = 2);
#elif defined(SOLVE)                      // must be [..., n, n] | Shape<256, 10>
  fg::sum(fg::solve(w, w));
#elif defined(AXIS)                       // axis does not exist | Shape<256, 10>
  fg::mean(fg::sum<2>(w) * x);
#elif defined(RESHAPE)                    // element counts differ | Shape<256, 10> | Shape<2561>
  fg::sum(fg::reshape<Shape<2561>>(w));
#elif defined(SPLIT)                      // points must ascend | Shape<256, 10>
  fg::sum(std::get<1>(fg::split<1, 7, 3>(w)));
#elif defined(SQUEEZE)                    // must have the size 1 | Shape<256, 10>
  fg::sum(fg::squeeze<1>(w));
#elif defined(CONCAT)                     // equal off it | Shape<256, 10> | Shape<10, 256>
  fg::sum(fg::concat<0>(w, fg::transpose(w)));
#elif defined(TARGET_SHAPE)               // different shapes | Shape<3, 1> | Shape<3>
  fg::mse(fg::full<Shape<3, 1>>(0), fg::full<Shape<3>>(0));
#elif defined(LABEL_SHAPE)                // without the axis of the classes | Shape<256, 10>
  fg::cross_entropy(w, label);
#elif defined(ELEMENT_TYPES)              // element types differ | float | int
  fg::sum(fg::sum<1>(x) * label);
#elif defined(REAL_WITH_INTEGERS)         // cast the tensor
  fg::sum(label * 0.5);
#elif defined(INTEGER_GRADIENT)           // has a gradient | int
  fg::grad(fg::sum(x), label);
#elif defined(LOSS_WITH_AXES)             // must be a scalar | Shape<256, 10>
  fg::grad(w * w, w);
#elif defined(GRADIENT_READ_AS_OTHER)     // conversion from | Tensor<
  const fg::Tensor<Shape<10, 256>> gradient = fg::backward(fg::sum(w)).get(fg::gradient_id(w));
#elif defined(GRADIENT_OF_OTHER_ELEMENT)  // double | float
  const std::optional<fg::Tensor<Shape<256, 10>, double>> gradient = fg::backward(fg::sum(w)).read(fg::gradient_id(w));
#elif defined(GRADIENT_ID_OF_OTHER)       // GradientId | Parameter
  const fg::GradientId<fg::Input<"w", Shape<256, 10>>> id = fg::gradient_id(w);
#elif defined(TANGENT_SHAPE)              // tangent must stretch | Shape<256, 10>
  fg::jvp(fg::sum(x), x, w);
#elif defined(JACOBIAN_ROWS)              // same first axis | Shape<256, 10>
  fg::batch_jacobian(x, w);
#elif defined(TENSOR_WITHOUT_A_VALUE)     // no matching | Tensor
  const fg::Tensor<Shape<3>> unset;
#elif defined(STATE_WITH_BATCH)           // outlives a batch
  const fg::State<Shape<fg::dyn>> state;
#elif defined(COPIED_PARAMETER)           // deleted | use clone or tie
  const auto copy = w;
#elif defined(UNLISTED_STRUCT)            // BOOST_HANA_ADAPT_STRUCT | Unlisted
  fg::parameters(Outer());
#elif defined(MEMBER_LEFT_OUT)            // would not be trained | Forgetful
  fg::minimize(fg::sum(x), Forgetful(), fg::SGD{});
#elif defined(POINTER_LEFT_OUT)           // would not be trained | Pointing
  fg::parameters(Pointing());
#elif defined(LAYER_IN_LAMBDA)            // may hide layers | not in a lambda
  fg::parameters(fg::nn::Sequential([own = fg::tie(layer)](const auto& y) { return own(y); }));
#elif defined(LAYER_BEHIND_A_BASE)        // may hide layers | by a base class
  fg::parameters(std::shared_ptr<Abstract>());
#elif defined(CLONE_OF_POINTER)           // only points to a layer
  fg::clone(&layer);
#elif defined(CONV_CHANNELS)              // weight's channels | 1, 28, 28> | Shape<8, 3, 5, 5>
  fg::max_pool2d<2>(fg::nn::Conv2d<3, 8, 5>()(fg::reshape<Shape<fg::dyn, 1, 28, 28>>(x)));
#elif defined(NORM_WIDTH)                 // input's last axes | 784> | Shape<10>
  fg::relu(fg::nn::LayerNorm<10>()(x));
#elif defined(ATTENTION_WIDTH)            // [..., length, width] | Shape<256, 10>
  fg::relu(fg::nn::MultiheadAttention<8, 2>()(w));
#elif defined(SCAN_STATE)                 // must return the next state | 784>
  fg::scan(x, 3, [&](const auto& state) { return fg::sum(state); });
#elif defined(WHILE_CONDITION)            // must return one bool | 784>
  fg::while_loop(x, 3, [](const auto& y) { return y > 0; }, [](const auto& y) { return y - 1; });
#elif defined(VMAP_OF_SCALAR)             // no axis to map over
  fg::vmap([](const auto& y) { return y; })(fg::sum(x));
#elif defined(RUN_TIME_SIZES)             // do not broadcast | DynDim<
  fg::iota<fg::dyn_dim<"nodes">>() + fg::iota<fg::dyn_dim<"edges">>();
#elif defined(LSTM_INPUT)                 // [batch, steps, inputs] | Shape<256, 10>
  fg::relu(fg::nn::LSTM<8, 2>()(w).output);
#elif defined(SUM_WITH_AXIS)              // sum: the axis is a template argument, as in sum<1>(x)
  fg::mean(fg::sum(x, 1) * 2);
#elif defined(SOFTMAX_WITH_AXIS)          // as in softmax<1>(x)
  fg::softmax(x, -1);
#elif defined(MAX_OF_TWO)                 // or maximum(a, b)
  fg::sum(fg::max(x, 0.0F));
#elif defined(RESHAPE_BY_LIST)            // as in reshape<Shape<2, 3>>(x)
  fg::reshape(w, {10, 256});
#elif defined(TRANSPOSE_BY_ARGUMENTS)     // as in transpose<1, 0, 2>(x)
  fg::transpose(w, 0, 1);
#elif defined(CONCAT_WITHOUT_AXIS)        // as in concat<1>(a, b)
  fg::concat(x, x);
#elif defined(ONE_HOT_BY_ARGUMENT)        // as in one_hot<10>(labels)
  fg::one_hot(label, 10);
#elif defined(DROPOUT_WITHOUT_GENERATOR)  // needs a generator
  fg::dropout(x, 0.5);
#elif defined(BRANCH_ON_TENSOR)           // use where(condition, yes, no)
  if (fg::sum(x) > 0) return 1;
#elif defined(CAST_TO_NUMBER)             // has no values: compile it
  return static_cast<int>(fg::sum(x));
#elif defined(ITEM_OF_EXPRESSION)         // has no values: compile it
  const double loss = fg::sum(x).item();
#elif defined(VALUES_OF_EXPRESSION)       // has no values: compile it
  const std::vector<float> values = fg::relu(w).to_vector();
#elif defined(SUBSCRIPT)                  // use select<axis, position>(x)
  fg::sum(w[0]);
#elif defined(BACKWARD_MEMBER)            // use grad(loss, x)
  fg::sum(w).backward();
#elif defined(ASSIGN_OTHER_SHAPE)         // keeps its shape | 784> | Shape<256, 10>
  auto h = fg::tanh(x);
  h = fg::tanh(w);
#elif defined(ASSIGN_TO_INPUT)            // an input cannot become an expression
  auto h = x;
  h = fg::tanh(h);
#elif defined(POWER_BY_CARET)             // or pow
  fg::sum(x ^ 2);
#elif defined(MINIMIZE_WITHOUT_MODEL)     // minimize(loss, model, optimizer)
  fg::minimize(fg::sum(w), fg::Adam{});
#elif defined(COMPILE_WITHOUT_DEVICE)     // takes a device first
  fg::compile(fg::sum(w))();
#elif defined(CALL_WITHOUT_BINDING)       // step(x.bind(values)
  const auto [total] = fg::compile(fg::Device::best(), fg::sum(x))(std::vector<float>(784));
#elif defined(EINSUM_SIZES)               // one size for each letter | Shape<256, 10>
  fg::sum(fg::einsum<"ij,jk->ik">(x, w));
#elif defined(TOPK_TOO_MANY)              // must have k elements | Shape<256, 10>
  fg::sum(fg::topk<11>(w).values);
#endif
}
