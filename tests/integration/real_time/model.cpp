#include "model.hpp"

#include <fstream>
#include <fusegrad/kernels.hpp>
#include <iterator>

namespace fg = fusegrad;
using fg::Shape;

void define_kernels(fg::Kernels& kernels) {
  const real_time::Models models;
  std::ifstream file(BIAS_FILE);
  models.classes.bias.set(std::vector(std::istream_iterator<float>(file), {}));
  kernels.add_model(models);
  kernels.options.batch = 1;
  kernels.options.size_classes = false;

  const fg::Input<"sample", Shape<1, 1, 1>> sample;
  const fg::State<Shape<1, 1, 8>, float, "h"> hidden;
  const fg::State<Shape<1, 1, 8>, float, "c"> cell;
  const auto next = models.memory(sample, {.hidden = hidden, .cell = cell});
  kernels.add("play", models.out(next.output), hidden.next(next.hidden), cell.next(next.cell));

  const fg::Input<"x", Shape<fg::dyn, 16>> x;
  const fg::Input<"label", Shape<fg::dyn>, int> label;
  kernels.add("predict", models.logits(x));
  kernels.add("learn", models.learn(x, label));
  kernels.add_function("logits_of", models.logits(x));

  // The loss is finite and the last update is not. The names try to leave their literals.
  const fg::NamedInput<Shape<>> gain("class");
  const fg::Parameter<Shape<2>, float, "first"> first{1, 2};
  const fg::Parameter<Shape<40>> second(fg::init::constant(1));
  second.set_name("\"*/\n#error \\");
  kernels.add("scale", gain > 0, first.next(first + 1), second.next(second * fg::pow(gain, fg::iota<40, float>())));

  kernels.add("squash", fg::tanh(x), fg::sigmoid(x));
  kernels.add("every_function", real_time::every_function(fg::Input<"x", Shape<16>>()));

  kernels.options.cpp_header = false;
  kernels.add("only_in_the_stub", x + 1);
}
