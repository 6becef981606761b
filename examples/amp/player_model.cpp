// The model for one sample at a time, which becomes the plain C++ header player_cpp.hpp.
#include <fusegrad/kernels.hpp>

#include "model.hpp"

namespace fg = fusegrad;

void define_kernels(fg::Kernels& kernels) {
  const amp::Model model;
  const fg::Input<"dry", fg::Shape<1, 1>> dry;
  const fg::State<fg::Shape<1, 1, amp::width>> hidden;
  const auto heard = model.listen(dry, {.hidden = hidden});
  kernels.add_model(model);
  kernels.add("play", model.out(heard.output), hidden.next(heard.hidden));
}
