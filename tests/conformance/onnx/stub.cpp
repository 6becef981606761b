// A stub that was generated from an ONNX file alone, called from C++ and through its C header.
#include <policy.h>

#include <fusegrad/check/interpret.hpp>
#include <fusegrad/io/onnx.hpp>
#include <policy.hpp>
#include <support/expect.hpp>

TEST_CASE("the stub of an ONNX file predicts what the imported model does") {
  std::vector<float> views(22);
  for (std::size_t i = 0; i < views.size(); ++i) views[i] = std::sin(static_cast<float>(i));
  const fg::check::HostInputs inputs{{"view", support::Reals(views.begin(), views.end())}};
  const support::Reals wanted =
      fg::check::to_reals(fg::check::interpret(fg::read_onnx(POLICY).graph(), inputs).outputs[0].elements);

  const Policy stub(fg::Device::best());
  std::vector<float> means = std::get<0>(stub.predict({.view = views})).to_vector();
  support::expect_close({means.begin(), means.end()}, wanted);
  CHECK(stub.state("mean.bias").to_vector().size() == 3);

  means.assign(means.size(), 0);
  policy* const model = policy_create(nullptr);
  REQUIRE(policy_predict(model, 2, views.data(), means.data(), nullptr, nullptr) == 0);
  policy_destroy(model);
  support::expect_close({means.begin(), means.end()}, wanted);
}
