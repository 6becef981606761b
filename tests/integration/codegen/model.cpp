#include <factor.hpp>
#include <fusegrad/kernels.hpp>

namespace fg = fusegrad;

void define_kernels(fg::Kernels& kernels) {
  const fg::Parameter<fg::Shape<>> a{2};
  const fg::Parameter<fg::Shape<>> b(fg::init::constant(3));
  a.set_name("a");
  b.set_name("b");
  const auto miss = fg::square((a * b) - 1);
  kernels.add("descend", miss, a.next(a - (0.01F * fg::grad(miss, a))), b.next(b - (0.01F * fg::grad(miss, b))));

  kernels.options.max_batch = 100;
  const fg::Input<"x", fg::Shape<fg::dyn>> x;
  kernels.add("scale", x * factor, x * a > 5);

  const fg::Input<"features", fg::Shape<fg::dyn, 33>> features;
  const fg::Input<"label", fg::Shape<fg::dyn>, int> label;
  const fg::nn::Linear<33, 3> layer;
  kernels.add_model(layer);
  kernels.add("classify", layer(features), fg::cross_entropy(layer(features), label));

  kernels.add("grow", x * fg::exp(a));

  const fg::Generator generator(7);
  generator.set_name("generator");
  kernels.add("noise", x + fg::random_uniform<fg::Shape<fg::dyn>>(generator));

  const fg::Input<"x", fg::Shape<fg::dyn>, double> wide;
  const fg::Parameter<fg::Shape<>, double> centre{0};
  centre.set_name("centre");
  kernels.add("centre",
              fg::minimize(fg::mean(fg::square(wide - centre)), centre, fg::SGD{.lr = 0.25, .momentum = 0.5}));

  // Two run-time sizes, a constant, a user's kernel, and a loop that ends under vmap.
  constexpr auto columns = fg::dyn_dim<"columns">;
  using Grid = fg::Tensor<fg::Shape<fg::dyn_dim<"rows">, columns>>;
  const fg::Input<"grid", fg::ShapeOf<Grid>> grid;
  const fg::Kernel<Grid(Grid)> mirror{.name = "mirror",
                                      .source = R"(kernel void mirror(global const float* x, global float* y, long n) {
                                        long row = get_global_id(1) * n, i = get_global_id(0); // "??/ \t
                                        y[row + i] = x[row + n - 1 - i];
                                      })",
                                      .global = {columns, fg::dyn_dim<"rows">},
                                      .sizes = {columns}};
  const auto halved = fg::vmap([](const auto& row) {
    return fg::while_loop(row, 10, [](const auto& y) { return fg::sum(y) > 4; }, [](const auto& y) { return y / 2; });
  });
  kernels.add("shrink", fg::pad<1, 0, 1>(halved(mirror(grid))) + fg::constant<fg::Shape<1>>({10}));

  // Names that are keywords, that collide once they are identifiers, or that try to leave their literal.
  const fg::NamedInput<fg::Shape<>> keyword("class");
  const fg::NamedInput<fg::Shape<>> spaced("a b");
  const fg::NamedInput<fg::Shape<>> dotted("a.b");
  const fg::State<fg::Shape<>> odd(fg::init::constant(1000));
  odd.set_name("\"*/\n#error \xc3\xa9\\");
  kernels.add("state", keyword + (10 * spaced) + (100 * dotted) + odd);
}
