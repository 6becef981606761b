// One sample through an LSTM of 16 with a dense output.
#include <fusegrad/kernels.hpp>

namespace fg = fusegrad;

namespace {

struct Model {
  BOOST_HANA_DEFINE_STRUCT(Model, (fg::nn::LSTM<1, 16>, memory), (fg::nn::Linear<16, 1>, out));
};

}  // namespace

void define_kernels(fg::Kernels& kernels) {
  const Model model;
  const fg::Input<"x", fg::Shape<1, 1, 1>> x;
  const fg::State<fg::Shape<1, 1, 16>> hidden;
  const fg::State<fg::Shape<1, 1, 16>> cell;
  const auto next = model.memory(x, {.hidden = hidden, .cell = cell});
  kernels.add_model(model);
  kernels.add("step", model.out(next.output), hidden.next(next.hidden), cell.next(next.cell));
}
