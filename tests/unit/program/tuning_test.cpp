#include <doctest/doctest.h>

#include <fusegrad/fusegrad.hpp>
#include <fusegrad/io/tuning.hpp>
#include <support/files.hpp>

namespace tuning_test {

namespace fg = fusegrad;

TEST_CASE("a tuning overrules the model, and one that does not fit is ignored") {
  const fg::Input<"a", fg::Shape<64, 1024>> a;
  const fg::Input<"b", fg::Shape<1024, 96>> b;
  const fg::ir::Graph graph = fg::graph_of(fg::matmul(a, b));
  const auto in_use = [&](const fg::Tuning& tuning) {
    return fg::pipeline::matmuls_of(graph, {}, {.tuning = tuning}).at(0).candidates.at(0);
  };
  const std::vector<fg::TileChoice> candidates = fg::pipeline::matmuls_of(graph, {}, {}).at(0).candidates;
  REQUIRE(candidates.size() > 3);
  for (const fg::TileChoice& choice : candidates) CHECK(in_use({{choice}}) == choice);
  CHECK(in_use({{{candidates[0].matmul, 7, -1, 99, 1 << 30}}}) == candidates[0]);

  fg::TileChoice split = candidates[1];
  split.splits = 4;
  CHECK(fg::pipeline::matmuls_of(graph, {}, {.tuning = {{split}}}).at(0).stages ==
        std::map<std::size_t, double>{{0, 1}, {1, 1}});
  const auto product =
      fg::compile(fg::Device::best(), {.target = fg::TargetKind::gpu, .tuning = {{split}}}, fg::matmul(a, b));
  const auto [sums] = product(a.bind(std::vector<float>(64UL * 1024, 2)), b.bind(std::vector<float>(96UL * 1024, 3)));
  CHECK(sums.to_vector() == std::vector<float>(64UL * 96, 6 * 1024));
}

TEST_CASE("the tuner picks among the candidates, and leaves the state alone") {
  const fg::Input<"x", fg::Shape<24, 400>> x;
  const fg::nn::Linear<400, 300> layer;
  const fg::CompileOptions options{.target = fg::TargetKind::gpu};
  const fg::ir::Graph graph = fg::graph_of(fg::minimize(fg::mean(fg::tanh(layer(x))), layer, fg::SGD{.lr = 1}));
  const fg::AnyProgram step(fg::Device::best(), graph, options);
  const std::vector<float> before = layer.bias.to_vector();
  const fg::Tuning tuning = step.tune(std::array{x.bind(std::vector<float>(24UL * 400, 0.5F))}, 6);
  CHECK(layer.bias.to_vector() == before);
  std::vector<fg::TileChoice> candidates;
  for (const auto& site : fg::pipeline::matmuls_of(graph, step.plan().target, options)) {
    candidates.insert(candidates.end(), site.candidates.begin() + 1, site.candidates.end());
  }
  CHECK(candidates.size() >= tuning.choices.size());
  for (const fg::TileChoice& choice : tuning.choices) CHECK(std::ranges::count(candidates, choice) == 1);
}

TEST_CASE("a tuning is kept as text") {
  const support::Files files;
  const fg::Tuning tuning{{{"gpu/fp32/float32/1x64x96x1024", 32, 64, 2, 4}, {"other", 128, 128, 3, 1}}};
  fg::write_tuning(files.path, tuning);
  CHECK(files.contents() == "fusegrad tuning 1\ngpu/fp32/float32/1x64x96x1024 32 64 2 4\nother 128 128 3 1\n");
  CHECK(fg::read_tuning(files.path) == tuning);
  files.expect_bad_file("white space", [&] { fg::write_tuning(files.path, {{{"two\nlines"}}}); });
  CHECK(fg::read_tuning(files.path) == tuning);

  const auto read = [&](const std::string& text) { return fg::read_tuning(files.holding(text)); };
  CHECK(read("\xEF\xBB\xBF"
             "fusegrad tuning 1\r\n\r\nother\t128 128 3 1 \r\n")
            .choices == std::vector{tuning.choices[1]});
  files.expect_bad_file("empty", [&] { read(""); });
  files.expect_bad_file("fusegrad tuning 2", [&] { read("fusegrad tuning 2\n"); });
  files.expect_bad_file("line 2", [&] { read("fusegrad tuning 1\nother 128 128 3\n"); });
  files.expect_bad_file("line 2", [&] { read("fusegrad tuning 1\nother 128 128 3 1.5\n"); });
}

}  // namespace tuning_test
