// Graphs that nobody would think of. They compute in wrapping integers, so that results are exact at any depth.
#include <cstdlib>

#include "harness.hpp"

using namespace harness;

namespace {

class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed) {
    test.graph.kept.push_back(test.input({batch}));
    for (int i = 0; i < 3; ++i) pool_.push_back(leaf(random_shape()));
    for (int i = 0; i < 40; ++i) {
      const Value next = grow(pool_[pool_.size() - 1 - below(std::min<std::size_t>(pool_.size(), 5))]);
      if (next->rank() > 0 && next->rank() <= 4 && next->count().at(20) <= 100000) pool_.push_back(next);
    }
    for (const Value& value : pool_) {
      const auto state = std::ranges::find(states_, value->shape(), [](const Value& x) { return x->shape(); });
      if (state != states_.end() && below(3) == 0) {
        test.update(*state, ir::cast(small(value), ElementType::float32));
        states_.erase(state);
      } else if (below(5) == 0 || value == pool_.back()) {
        test.output(value);
      }
    }
  }

  Case test;

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }
  std::int64_t number_below(fg::Size limit) {
    return static_cast<std::int64_t>(below(static_cast<std::size_t>(limit.factor())));
  }
  fg::Size random_size() { return std::array<fg::Size, 10>{1, 2, 3, 4, 7, 16, 20, 33, 64, batch}.at(below(10)); }
  fg::Dims random_shape() {
    fg::Dims shape(1 + below(3));
    std::ranges::generate(shape, [&] { return random_size(); });
    return shape;
  }

  static Value integer(double value) { return ir::constant(value, {{}, ElementType::int32}); }
  static Value remainder(const Value& x, double divisor) { return x - (x / integer(divisor) * integer(divisor)); }
  static Value small(const Value& x) { return remainder(x, 5); }
  static Value as_float(const Value& x) { return ir::cast(small(x), ElementType::float32); }
  static Value as_index(const Value& x, fg::Size size) {
    return size.is_fixed() ? relu(remainder(x, static_cast<double>(size.factor()))) : x * integer(0);
  }

  Value leaf(const fg::Dims& shape) {
    if (!std::ranges::all_of(shape, &fg::Size::is_fixed) || below(2) == 0) return test.input(shape, ElementType::int32);
    return ir::cast(states_.emplace_back(test.state(shape)), ElementType::int32);
  }

  /// An earlier value that stretches to `shape`, if there is one.
  Value partner(const fg::Dims& shape) {
    std::vector<Value> fitting;
    std::ranges::copy_if(pool_, std::back_inserter(fitting), [&](const Value& x) {
      return std::ranges::equal(x->shape(), shape, [](fg::Size own, fg::Size size) { return own == size || own == 1; });
    });
    return ir::broadcast(fitting.empty() || below(6) == 0 ? leaf(shape) : fitting[below(fitting.size())], shape);
  }

  Value view(const Value& x, std::size_t axis) {
    fg::Dims shape = x->shape();
    std::vector<std::size_t> order(x->rank());
    std::iota(order.begin(), order.end(), 0);
    const fg::Size size = shape[axis];
    switch (below(size.is_fixed() ? 6 : 4)) {
      case 0: std::ranges::shuffle(order, random_); return ir::transpose(x, order);
      case 1: std::ranges::shuffle(shape, random_); return ir::reshape(x, shape);
      case 2: return ir::reshape(x, {x->count() / size, size});
      case 3: return ir::flip(x, axis);
      case 4: return ir::concat({partner(shape), x}, axis);
      default: {
        const std::int64_t start = number_below(size);
        return ir::slice(x, axis, start, 1 + number_below(size.factor() - start));
      }
    }
  }

  Value product(const Value& x) {
    fg::Dims shape = x->shape();
    if (shape.size() < 2) return x;
    shape[shape.size() - 2] = random_size();
    return ir::cast(ir::matmul(as_float(x), ir::transpose(as_float(partner(shape)))), ElementType::int32);
  }

  Value grow(const Value& x) {
    const std::size_t axis = below(x->rank());
    switch (below(14)) {
      case 0: return x * partner(x->shape());
      case 1: return x - partner(x->shape());
      case 2: return ir::select(ir::less(x, partner(x->shape())), x, partner(x->shape()));
      case 3: return sum(x, {axis});
      case 4: return x + max(x, {axis});
      case 5: return x - ir::cast(sum(as_float(x), {axis}), ElementType::int32);
      case 6:
      case 7: return product(x);
      case 8: return ir::cumsum(x, axis);
      case 9: return ir::gather(x, as_index(partner(x->shape()), x->shape()[axis]), axis);
      case 10: return ir::scatter(ir::Reduction::sum, as_index(partner(x->shape()), 4), x, axis, 4);
      default: return view(x, axis);
    }
  }

  std::mt19937 random_;
  std::vector<Value> pool_;
  std::vector<Value> states_;
};

unsigned setting(const char* name, unsigned usual) {
  const char* const text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no thread sets any
  return text != nullptr ? static_cast<unsigned>(std::stoul(text)) : usual;
}

}  // namespace

TEST_CASE("random graphs agree with the host") {
  const unsigned first = setting("FUSEGRAD_FIRST_SEED", 0);
  for (unsigned seed = first; seed < first + setting("FUSEGRAD_SEEDS", 6); ++seed) {
    INFO("seed ", seed);
    for (fg::CompileOptions options : targets()) {
      options.batch = std::array{1, 20, 5000}.at(seed % 3);
      RandomGraph(seed).test.check(options, {19, 4});
    }
  }
}
