#include <csignal>
#include <fusegrad/io/safetensors.hpp>
#include <fusegrad/train/checkpoint.hpp>
#include <fusegrad/train/weights.hpp>
#include <set>
#include <support/backends.hpp>
#include <support/files.hpp>
#include <support/process.hpp>

#include "regularized.hpp"

using support::expect_error;
using support::Files;
using namespace toy;

namespace {

/// Adam on the square of one weight.
template <int size = 1>
struct Square {
  struct Net {
    BOOST_HANA_DEFINE_STRUCT(Net, (fg::Parameter<fg::Shape<size>>, w));
  };
  Net net{fg::Parameter<fg::Shape<size>>(fg::init::constant(1))};
  fg::Input<"unused", Rows> unused;  // with a batch, nothing is built before the first call
  fg::Program<float, float> step =
      fg::compile(fg::Device::best(), fg::minimize(fg::sum(net.w* net.w), net, fg::Adam{.lr = 0.1}), unused);

  [[nodiscard]] double descend() const {
    step(unused.bind({0}));
    return net.w.to_vector()[0];
  }
};

}  // namespace

TEST_CASE("the second process" * doctest::skip()) {
  const std::filesystem::path folder = support::variable("FUSEGRAD_TEST_FOLDER");
  const Square square;
  CHECK(fg::load_checkpoint(folder / "square", square.step).step == 2);
  support::expect_close({square.descend(), square.descend()}, {0.7015863, 0.6039391});
  CHECK(Regularized().fit(Regularized::data({.device_bytes = 0}), folder / "broken").steps == 24);
}

TEST_CASE_FIXTURE(Files, "a run that is interrupted and resumed in a new process equals the unbroken one") {
  const Square square;
  support::expect_close({square.descend(), square.descend()}, {0.9, 0.8004122});
  fg::save_checkpoint(folder / "square", square.step, {.step = 2});

  const Regularized run;
  const fg::Dataset data = Regularized::data();
  fg::save_checkpoint(folder / "broken", run.step);
  const fg::History unbroken = run.fit(data, folder / "unbroken");
  const auto state = snapshot(run.step);
  const auto press_ctrl_c = [](std::int64_t steps) {
    if (steps == 9) CHECK(std::raise(SIGINT) == 0);
  };
  CHECK(run.fit(data, folder / "broken", {.on_step = press_ctrl_c, .interruptible = true}).steps == 9);
  CHECK(snapshot(run.step) != state);

  expect_error(Code::invalid_option, {"middle of an epoch", "the seed 0", "the seed 5"},
               [&] { return run.fit(data, folder / "broken", {.seed = 5}); });

  REQUIRE(support::Child("the second process", {"FUSEGRAD_TEST_FOLDER=" + folder.string()}).passes());

  const auto no_step = [](std::int64_t) { FAIL("the run was finished"); };
  const fg::History resumed = run.fit(data, folder / "broken", {.on_step = no_step});
  for (const auto& entry : snapshot(run.step)) CHECK_MESSAGE(entry.second == state.at(entry.first), entry.first);
  CHECK(resumed.series("loss") == unbroken.series("loss"));

  // The names are the format: a change here leaves users' checkpoints behind.
  std::set<std::string> names{"learning_rate",     "step",
                              "dropout.generator", "norm.running_mean",
                              "norm.running_var",  "norm.num_batches_tracked"};
  for (const std::string table : {"sums", "divisors", "first_rates", "training", "validation"})
    names.insert("fusegrad.fit." + table);
  for (const std::string parameter : {"hidden.weight", "hidden.bias", "norm.weight", "norm.bias"}) {
    names.insert({parameter, parameter + ".exp_avg", parameter + ".exp_avg_sq"});
  }
  auto [tensors, metadata] = fg::read_safetensors(folder / "broken");
  for (const std::string key : {"version", "program", "data", "validation_program", "validation_data"})
    CHECK(metadata.erase("fusegrad.fit." + key) == 1);
  CHECK(std::ranges::equal(tensors, names, {}, [](const auto& tensor) { return tensor.first; }));
  CHECK(metadata == decltype(metadata){{"fusegrad.checkpoint", "2"},
                                       {"fusegrad.step", "24"},
                                       {"fusegrad.fit.epochs", "4"},
                                       {"fusegrad.fit.row", "0"},
                                       {"fusegrad.fit.rows", "22"},
                                       {"fusegrad.fit.batch", "4"},
                                       {"fusegrad.fit.seed", "0"},
                                       {"fusegrad.fit.shuffle", "1"}});
}

TEST_CASE("a step with a bad label or a gradient that is not finite changes no state") {
  const Regularized run;
  const auto step = [&](double x, int label) {
    return fg::Array<double>(
               run.step.run(std::array{run.x.bind({x, 1, 2, 0, 5, 3, -1, 7}), run.label.bind({label, 0, 1, 2})}).at(0))
        .item();
  };
  CHECK(std::isfinite(step(1, 2)));
  const auto before = snapshot(run.step);
  expect_error(Code::out_of_range, {"label 3"}, [&] { step(1, 3); });
  CHECK(snapshot(run.step) == before);
  for (const double x : {support::inf, support::not_a_number}) CHECK_FALSE(std::isfinite(step(x, 2)));
  CHECK(snapshot(run.step) == before);

  CHECK(std::isfinite(step(1, 2)));
  for (const auto& [name, value] : snapshot(run.step))
    CHECK_MESSAGE((value == before.at(name)) == (name == "learning_rate"), name);

  fg::FitOptions options{.epochs = 2, .batch = 4, .shuffle = false, .verbosity = silent};
  expect_error(Code::out_of_range, {"epoch 1", "label 200", "[0, 3)"},
               [&] { fg::fit(run.step, Regularized::data({}, 200), options); });
  CHECK(snapshot(run.step).at("step") == fg::HostArray::of(std::vector<std::int64_t>{2 + 5}, {}).bytes);
}

TEST_CASE_FIXTURE(Files, "fit saves as it goes, but never a NaN") {
  const Centring& model = centring(0.25);
  const fg::FitOptions options{
      .batch = 2, .shuffle = false, .verbosity = silent, .checkpoint = fg::checkpoint_file(path, {.every_seconds = 0})};
  const fg::Dataset data = column_of({8, 8, 8, 8, support::not_a_number});
  expect_error(Code::not_finite, {"step 3"}, [&] { fg::fit(model.step, data, options); });
  CHECK(fg::load_checkpoint(path, model.step).step == 2);
  CHECK(model.centre.item() == 6);

  fg::FitOptions careless = options;
  careless.stop.non_finite = false;
  CHECK(fg::fit(model.step, data, careless).steps == 3);
  CHECK(model.centre.item() == 6);

  careless.epochs = 2;
  careless.on_step = [&](std::int64_t) { model.centre.set({support::not_a_number}); };
  expect_error(Code::not_finite, {"holds NaN"}, [&] { fg::fit(model.step, data, careless); });
  CHECK(fg::load_checkpoint(path, model.step).step == 3);

  careless.on_step = {};
  careless.checkpoint = fg::checkpoint_file(folder / "quiet", {.only_on_interrupt = true});
  fg::fit(model.step, data, careless);
  CHECK(file_count() == 1);
  careless.checkpoint = fg::checkpoint_file(folder / "nowhere" / "run");
  careless.on_step = [](std::int64_t) { FAIL("the path is tried first"); };
  expect_bad_file("No such file", [&] { fg::fit(model.step, data, careless); });
}

TEST_CASE_FIXTURE(Files, "a resumed run keeps its validation scores and its patience, whatever the locale") {
  const support::CommaLocale locale;
  const Square bystander;
  const fg::Dataset data = column_of({8, 8});
  fg::FitOptions options{.epochs = 3,
                         .seed = 1234567,
                         .verbosity = silent,
                         .validation = fg::Validation{centring(0).score, column_of({6.25F, 6.25F})},
                         .stop = {.patience = 2},
                         .checkpoint = fg::checkpoint_file(path, {.also = bystander.step})};
  CHECK(fg::fit(centring(0.25).step, data, options).ending == fg::Ending::epochs);
  CHECK(fg::read_safetensors(path).metadata.at("fusegrad.fit.seed") == "1234567");

  bystander.net.w.set({5});
  options.epochs = 9;
  const fg::History history = fg::fit(centring(0.25).step, data, options);
  CHECK(history.ending == fg::Ending::patience);
  CHECK(history.series("val_loss") == support::Reals{5.0625, 0.0625, 0.5625, 1.5625});
  CHECK(bystander.net.w.to_vector() == std::vector{1.0F});

  options.validation.reset();
  const Centring& model = centring(0);
  expect_error(Code::invalid_option, {"had 2 validation scores"}, [&] { fg::fit(model.step, data, options); });
  CHECK(model.centre.item() == 0);
}

TEST_CASE_FIXTURE(Files, "state of one name is told apart by the order in which it is passed") {
  const Square first;
  const Square second;
  second.net.w.set({5});
  fg::save_checkpoint(path, {second.step, first.step, second.step}, {.notes = {{"why", "a \"test\""}}});
  const auto tensors = fg::read_safetensors(path).tensors;
  CHECK(tensors.size() == 10);
  CHECK(tensors.at("w").to_vector<float>() == std::vector{5.0F});
  CHECK((tensors.contains("w.exp_avg#2") && tensors.contains("step#2") && tensors.contains("learning_rate#2")));

  const Square third;
  const Square fourth;
  CHECK(fg::load_checkpoint(path, {fourth.step, third.step}).notes ==
        decltype(fg::Bookmark::notes){{"why", "a \"test\""}});
  CHECK(third.net.w.to_vector() == std::vector{1.0F});
  CHECK(fourth.net.w.to_vector() == std::vector{5.0F});
  expect_error(Code::bad_binding, {"several models", "w"}, [&] { fg::load_weights(path, fg::weights_of(third.net)); });
}

TEST_CASE_FIXTURE(Files, "two models of one type in one step keep their weights, whichever was made first") {
  const fg::CompileOptions target = support::each_target();
  using Net = Square<>::Net;
  const auto both = [&](const Net& a, const Net& b) {
    return fg::compile(support::device(), target, fg::minimize(fg::sum(a.w), a, fg::Adam{}),
                       fg::minimize(fg::sum(b.w), b, fg::Adam{}));
  };
  const Net actor{{1}};
  const Net critic{{2}};
  fg::save_checkpoint(path, both(actor, critic));
  const Net new_critic{{0}};
  const Net new_actor{{0}};
  fg::load_checkpoint(path, both(new_actor, new_critic));
  CHECK(std::pair(new_actor.w.to_vector()[0], new_critic.w.to_vector()[0]) == std::pair(1.0F, 2.0F));
}

TEST_CASE_FIXTURE(Files, "fit resumes only the run that it was asked for") {
  const fg::CompileOptions target = support::each_target();
  struct Variant {
    float slope = 2;
    double lr = 0.125;
    double momentum = 0.5;
    std::int64_t batch = 2;
    bool allow_changes = false;
  };
  const auto train = [&](std::int64_t epochs, const Variant& variant) {
    const fg::Input<"x", Rows> x;
    const fg::Parameter<fg::Shape<>> w{0};
    const auto training =
        fg::minimize(fg::mean(fg::square(w - x)), w, fg::SGD{.lr = variant.lr, .momentum = variant.momentum});
    const auto halve_rate = [&](const fg::History& so_far) {
      if (so_far.epochs.size() == 1) training.set_learning_rate(variant.lr / 2);
    };
    fg::fit(fg::compile(support::device(), target, training), column_of({variant.slope, variant.slope}),
            {.epochs = epochs,
             .batch = variant.batch,
             .verbosity = silent,
             .on_epoch = halve_rate,
             .checkpoint = fg::checkpoint_file(path, {.allow_changes = variant.allow_changes})});
    return w.item();
  };
  CHECK(train(1, {}) == 0.5);
  const auto refused = [&](std::string_view why, const Variant& variant) {
    expect_error(Code::invalid_option, {why, "allow_changes", "another path"}, [&] { train(1, variant); });
  };
  refused("other training data", {.slope = -2});
  refused("the learning rate 0.125, and this one has 0.25", {.lr = 0.25});
  refused("another step", {.momentum = 0.75});
  refused("batches of 2", {.batch = 1});
  CHECK(train(2, {}) == 0.8125);
  CHECK(train(3, {.lr = 0.25, .allow_changes = true}) == 2.03125);
  CHECK(train(4, {.lr = 0.25}) == 2.625);
}

TEST_CASE_FIXTURE(Files, "a checkpoint that does not fit is refused by name, and changes nothing") {
  const Square saved;
  saved.net.w.set({5});
  fg::save_checkpoint(path, saved.step);
  const fg::Safetensors good = fg::read_safetensors(path);

  const Square<2> wider;
  expect_error(Code::shape_mismatch, {"w is [1] in the file and [2] in the model"},
               [&] { fg::load_checkpoint(path, wider.step); });

  const Square square;
  const auto before = snapshot(square.step);
  const auto refuses = [&](Code code, std::string_view why, const std::function<void(fg::Safetensors&)>& spoil) {
    fg::Safetensors file = good;
    spoil(file);
    fg::write_safetensors(path, file);
    expect_error(code, {path.string(), why}, [&] { fg::load_checkpoint(path, square.step); });
    CHECK(snapshot(square.step) == before);
  };
  using File = fg::Safetensors;
  refuses(Code::bad_binding, "the file lacks w.exp_avg", [](File& file) { file.tensors.erase("w.exp_avg"); });
  refuses(Code::bad_binding, "the model lacks v", [](File& file) { file.tensors["v"] = file.tensors["w"]; });
  refuses(Code::type_mismatch, "step is int32[]",
          [](File& file) { file.tensors["step"] = file.tensors["step"].as<int>(); });
  refuses(Code::unsupported, "format 3", [](File& file) { file.metadata["fusegrad.checkpoint"] = "3"; });
  refuses(Code::bad_file, "no count", [](File& file) { file.metadata["fusegrad.step"] = "-1"; });
  refuses(Code::bad_file, "no checkpoint", [](File& file) { file.metadata.clear(); });

  fg::write_safetensors(path, good);
  fg::load_weights(path, fg::weights_of(square.net));
  CHECK(square.net.w.to_vector() == std::vector{5.0F});
  expect_error(Code::invalid_option, {"reserved"},
               [&] { fg::save_checkpoint(path, square.step, {.notes = {{"fusegrad.step", "1"}}}); });
}
