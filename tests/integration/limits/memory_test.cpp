// Steps near and past the size of the device. Data are made there, so that the host needs little memory.
#include <conformance/kernels/harness.hpp>
#include <fusegrad/check/to_host.hpp>
#include <support/expect.hpp>

using namespace harness;
using support::Reals;

namespace {

constexpr fg::ErrorCode no_room = fg::ErrorCode::buffer_operation;
constexpr std::int64_t period = 1021;

Value remainder(const Value& x, std::int64_t divisor) {
  const Value by = ir::constant(divisor, {{}, x->element()});
  return x - (x / by * by);
}

/// 0, 1... 1020, 0, 1...
fg::AnyArray sawtooth(const fg::Dims& shape) {
  const Value places = ir::iota(fg::element_count(shape), ElementType::int64);
  const Value teeth = ir::reshape(ir::cast(remainder(places, period), ElementType::float32), shape);
  return fg::AnyProgram(device(), {{teeth}}).run({}).at(0);
}

double tooth(std::int64_t place) { return static_cast<double>(place % period); }

Reals values_of(const fg::AnyArray& array) { return fg::check::to_reals(fg::check::to_host(array).elements); }

}  // namespace

TEST_CASE("a model that is too large says what it needs, before anything is built or allocated") {
  const auto state = [](const std::string& name, std::int64_t rows) {
    return ir::state(std::make_shared<fg::detail::Cell>(name, fg::TensorType{{rows, 1 << 20}}));
  };
  const ir::Graph graph{{sum(state("small", 1), {0, 1}) + sum(state("table", 1 << 18), {0, 1})}};
  const fg::DeviceUsage before = (static_cast<void>(device().target()), device().usage());
  support::expect_error(no_room,
                        {"needs 1024.0 GiB", device().name() + " has ",
                         "are:\n  1024.0 GiB  state \"table\", float32[262144, 1048576]\n", "4.0 MiB  state \"small\""},
                        [&] { return fg::AnyProgram(device(), graph); });
  CHECK(device().usage().allocations == before.allocations);
  CHECK(device().usage().builds == before.builds);
}

TEST_CASE("so does a batch that is too large, and a smaller one still runs") {
  const Value x = ir::input("x", {{batch, 1}});
  const fg::AnyProgram step(device(), {{sum(x * ir::transpose(x), {0, 1})}}, {.batch = 1 << 19, .fuse = false});
  support::expect_error(no_room,
                        {"at a batch of 524288", "1024.0 GiB  the intermediate multiply, float32[batch, batch]"},
                        [&] { step.prepare(1 << 19); });
  const auto root = static_cast<std::int64_t>(std::sqrt(device().memory().largest_array / 4)) + 1;
  support::expect_error(no_room, {"multiply"}, [&] { step.prepare(root); });
  CHECK(values_of(step.run(std::array{fg::Binding("x", {1.0F, 2.0F})}).at(0)) == Reals{9});
}

TEST_CASE("a plan may be larger than the largest buffer") {
  const auto [total, largest] = device().memory();
  const std::int64_t count = std::min(largest, total / 4) / 5;
  const Value x = ir::input("x", {{count}});
  const Value flipped = ir::flip(x + x, 0);
  const Value y = flipped + x;
  const fg::AnyProgram step(device(), {{y, ir::slice(y - flipped, 0, count - 1, 1)}}, {.fuse = false});
  const std::vector<fg::AnyArray> results = step.run(std::array{fg::Binding("x", sawtooth({count}))});
  CHECK(step.device_bytes() + (4 * count) > largest);
  CHECK(values_of(results[0].rows(0, 2)) == Reals{2 * tooth(count - 1), (2 * tooth(count - 2)) + 1});
  CHECK(values_of(results[1]) == Reals{tooth(count - 1)});
}

// It needs 18 GiB.
TEST_CASE("tensors past 2^31 elements" * doctest::skip()) {
  constexpr std::int64_t rows = (1 << 21) + 37;
  constexpr std::int64_t columns = 1024;
  const fg::Binding data("x", sawtooth({rows, columns}));
  const Value x = ir::input("x", {{rows, columns}});
  const auto end_of = [&](const Value& y, std::int64_t count, const fg::CompileOptions& options) {
    const fg::AnyArray all = fg::AnyProgram(device(), {{y}}, options).run(std::array{data}).at(0);
    return values_of(all.reshape({all.size()}).rows(all.size() - count, count));
  };
  const auto at = [](std::int64_t row, std::int64_t column) { return tooth((row * columns) + column); };
  double last_row = 0;
  double last_column = 0;
  for (std::int64_t column = 0; column < columns; ++column) last_row += at(rows - 1, column);
  for (std::int64_t row = 0; row < rows; ++row) last_column += at(row, columns - 1);

  for (const fg::CompileOptions& options : targets()) {
    CHECK(end_of(x + x, 1, options) == Reals{2 * at(rows - 1, columns - 1)});
    CHECK(end_of(ir::transpose(x), 2, options) == Reals{at(rows - 2, columns - 1), at(rows - 1, columns - 1)});
    CHECK(end_of(sum(x, {1}), 1, options) == Reals{last_row});
    CHECK(end_of(ir::cumsum(x, 1), 1, options) == Reals{last_row});
    support::expect_close(end_of(sum(x, {0}), 1, options), {last_column});

    const Value picks = ir::reshape(ir::iota(64, ElementType::float32), {1, 64});
    const Value weights = ir::broadcast(picks, {columns, 64});
    support::expect_close(end_of(ir::matmul(x, weights), 1, options), {63 * last_row});
    support::expect_close(end_of(ir::matmul(ir::transpose(x), ir::broadcast(picks, {rows, 64})), 1, options),
                          {63 * last_column}, {.relative = 1e-4});

    const Value far = ir::constant((rows * columns) - 3, {{1}, ElementType::int64});
    CHECK(end_of(ir::gather(ir::merge_axes(x, 0), far, 0), 1, options) == Reals{at(rows - 1, columns - 3)});
  }
}
