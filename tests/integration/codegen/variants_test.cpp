// A stub whose variants have been cut down or spoiled.
#include <array>
#include <fusegrad/runtime/stub.hpp>
#include <support/expect.hpp>
#include <variants.hpp>

namespace {

using Variant = fg::detail::Module::Variant;

struct Edited : fg::Stub {
  explicit Edited(const std::string& text, const fg::StubOptions& options = {})
      : Stub(fg::Device::best(), options, std::array{std::string_view(text)}) {}

  [[nodiscard]] float twice(float x) const {
    return std::get<0>(step.run_as<float>(std::array{fg::Binding("x", {x})})).item();
  }

  fg::Executable step = entry_point(0);
};

std::string doubling(const std::invocable<std::vector<Variant>&> auto& edit) {
  fg::Kernels kernels;
  kernels.add("twice", fg::Input<"x", fg::Shape<fg::dyn>>() * 2);
  fg::detail::Module module = fg::codegen::compile_module(kernels);
  edit(module.entries.at(0).variants);
  return fg::detail::Archive::write(module);
}

}  // namespace

TEST_CASE("a stub says what it lacks") {
  const Edited stub(doubling([](std::vector<Variant>& variants) {
    for (Variant& variant : variants) {
      for (auto& [target, batch] : variant.requests) target.local_bytes = std::int64_t{1} << 40;
    }
  }));
  support::expect_error(fg::ErrorCode::program_not_found, {"no variant of \"twice\"", "local memory"},
                        [&] { return stub.twice(1); });
  support::expect_error(fg::ErrorCode::bad_binding, {"add_model"}, [&] { return stub.weights(); });
}

TEST_CASE("a stub falls back to the gpu kernels if the driver refuses the tuned ones, unless those were asked for") {
  const std::string text = doubling([](std::vector<Variant>& variants) {
    const auto is_portable = [](const fg::Target& target) { return target.kind == fg::TargetKind::gpu; };
    std::vector<Variant> apart;
    for (const Variant& variant : variants) {
      for (const fg::detail::Module::Request& request : variant.requests) {
        apart.push_back({{request}, variant.plan});
        if (!is_portable(request.target)) apart.back().plan.source += "\n#error spoiled on purpose\n";
      }
    }
    variants = std::move(apart);
  });
  const Edited stub(text);
  CHECK(stub.twice(21) == 42);
  CHECK(stub.step.plan().target.kind == fg::TargetKind::gpu);
  support::expect_error(fg::ErrorCode::compilation_failed, {"spoiled on purpose"},
                        [&] { return Edited(text, {.target = fg::TargetKind::cpu}).twice(1); });
}

TEST_CASE("the variants that NVIDIA's chips before Hopper take leave room for the driver's local memory") {
  fg::Kernels kernels;
  kernels.add("twice", fg::Input<"x", fg::Shape<fg::dyn>>() * 2);
  const fg::detail::Module module = fg::codegen::compile_module(kernels);
  std::int64_t most = 0;
  for (const Variant& variant : module.entries.at(0).variants) {
    for (const auto& [target, batch] : variant.requests) {
      if (target.kind != fg::TargetKind::cpu && target.generation != 9) most = std::max(most, target.local_bytes);
    }
  }
  CHECK(most == 47 << 10);
}

TEST_CASE("two models cannot give a stub the same weight") {
  fg::Kernels kernels;
  const fg::nn::Linear<1, 1> first;
  kernels.add("step", first(fg::Input<"x", fg::Shape<1, 1>>()));
  kernels.add_model(first);
  kernels.add_model(fg::clone(first));
  support::expect_error(fg::ErrorCode::invalid_option, {"two models", "\"weight\""},
                        [&] { fg::codegen::compile_module(kernels); });
}
