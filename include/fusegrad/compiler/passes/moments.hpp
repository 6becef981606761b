// Takes the statistics of a norm in one pass over memory. A variance sums the squares of `x - c`, where `c` needs all
// of `x` first. So the lines of `x` are cut into chunks that a work-group can hold, and each chunk gets a pivot near
// its mean, and the sums of `x - pivot` and of its square. The sum of any polynomial in `x` up to degree 2 follows from
// those, whenever its coefficients become known. That also serves the backward pass, whose other sums go by the same
// chunks, and so can share one kernel.
#pragma once

#include <fusegrad/compiler/passes/simplify.hpp>
#include <fusegrad/compiler/tile/target_info.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace moments {

using ir::Value;
using enum ir::Arithmetic;

/// If `x` is a broadcast along K, its shape without that axis.
inline std::optional<Dims> shape_without_k(const ir::Node& x, const Domain& domain) {
  if (!x.is<ir::op::Broadcast, ir::op::Constant>()) return std::nullopt;
  const Size begin = domain.n;  // K's digit of the row-major position
  const Size end = domain.n * domain.k;
  Dims shape = x.shape();
  Size low = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; low = low * x.shape()[axis]) {
    const Size high = low * shape[axis];
    if (begin.divisible_by(high) || low.divisible_by(end)) continue;
    const bool is_stretched = x.operands.empty() || x.operands[0]->shape()[axis] == 1;
    const Size from = low.divisible_by(begin) ? low : begin;
    const Size to = end.divisible_by(high) ? high : end;
    if (!is_stretched || !from.divisible_by(low) || !high.divisible_by(to) || !to.divisible_by(from))
      return std::nullopt;
    shape[axis] = shape[axis] / (to / from);
  }
  return shape;
}

/// The `x` of which the node sums `(x - c)^2`, or null.
inline const ir::Node* variance_of(const ir::Node& sum) {
  const auto* reduce = sum.as<ir::op::Reduce>();
  if (reduce == nullptr || reduce->kind != ir::Reduction::sum || !is_real(sum.element())) return nullptr;
  const ir::Node& term = without_reshapes(*sum.operands[0]);
  if (!ir::applies(term, multiply) || term.operands[0] != term.operands[1]) return nullptr;
  const ir::Node* const centred = &without_reshapes(*term.operands[0]);
  const ir::Node* x = centred;
  while (ir::applies(*x, subtract) && !behind_views(*x->operands[1]).operands.empty() &&
         shape_without_k(without_reshapes(*x->operands[1]), domain_of(sum)))
    x = &without_reshapes(*x->operands[0]);
  return x == centred ? nullptr : x;
}

/// Each is [chunks, 1, N].
struct Moments {
  Value pivot;
  std::array<Value, 2> sums;  ///< Of `x - pivot`, and of its square.

  /// Measured from the first element, a chunk of equal values has exactly that value as its pivot.
  static Moments of(const Value& chunks) {
    const auto sum = [](const Value& x) { return ir::reduce(ir::Reduction::sum, x, {1}); };
    const Value first = ir::slice(chunks, 1, 0, 1);
    const auto number = [&](double value) { return ir::constant_like(first, value); };
    const Value mean = first + (sum(chunks - first) / number(static_cast<double>(chunks->shape()[1].factor())));
    const Value pivot = ir::select(ir::equal(mean * number(0), number(0)), mean, number(0));
    const Value rest = chunks - pivot;
    return {pivot, {sum(rest), sum(rest * rest)}};
  }
};

/// What all reductions over chunks of one length share.
struct Chunking {
  std::int64_t length = 0;
  NodeMap<Moments> moments{};                                          ///< Of each tensor that has a variance.
  std::map<std::pair<const ir::Node*, ir::Reduction>, Value> plain{};  ///< The reductions of other terms.
};

/// Builds the partial results of one reduction, as [M, chunks, N].
class Partials {
 public:
  Partials(const Domain& domain, Chunking& chunking)
      : domain_(domain), chunking_(&chunking), shape_{domain.m, domain.k / chunking.length, domain.n} {}

  Value of(ir::Reduction kind, const Value& term) {
    return kind == ir::Reduction::sum ? sum(term, most_depth) : plain(kind, term);
  }

 private:
  static constexpr int most_depth = 8;  ///< Of a polynomial's expression.
  static constexpr int opaque = 3;      ///< The degree of whatever is no polynomial.

  /// The coefficients of the powers of `x - pivot`.
  using Polynomial = std::vector<Value>;

  static const Value& unwrapped(const Value& x) { return x->is<ir::op::Reshape>() ? unwrapped(x->operands[0]) : x; }

  /// All polynomials of one reduction are in the same tensor: the first that is found.
  int degree(const Value& term, int depth) {
    const Value& x = unwrapped(term);
    if (shape_without_k(*x, domain_)) return 0;
    if (const Moments* own = chunking_->moments.get(x.get())) {
      if (variable_ == nullptr) variable_ = own;
      return variable_ == own ? 1 : opaque;
    }
    if (depth == 0 || !x->is<ir::op::Map>()) return opaque;
    const auto of = [&](std::size_t i) { return degree(x->operands[i], depth - 1); };
    if (ir::applies(*x, negate) || (ir::applies(*x, divide) && of(1) == 0)) return of(0);
    if (ir::applies(*x, multiply)) return std::min(of(0) + of(1), opaque);
    return ir::applies(*x, add) || ir::applies(*x, subtract) ? std::max(of(0), of(1)) : opaque;
  }

  Value apply(ir::Arithmetic function, std::vector<Value> operands) {
    return simplifier_.remake(ir::map(function, std::move(operands)));
  }
  [[nodiscard]] Value number(double value, const Value& like) const {
    return ir::constant(value, {shape_, like->element()});
  }

  Polynomial product(const Polynomial& a, const Polynomial& b) {
    Polynomial result(a.size() + b.size() - 1);
    for (std::size_t i = 0; i < a.size(); ++i) {
      for (std::size_t j = 0; j < b.size(); ++j) {
        const Value term = apply(multiply, {a[i], b[j]});
        result[i + j] = result[i + j] ? apply(add, {result[i + j], term}) : term;
      }
    }
    return result;
  }

  Polynomial polynomial(const Value& term) {
    const Value& x = unwrapped(term);
    if (const auto* constant = x->as<ir::op::Constant>())
      return {ir::constant(constant->value, {shape_, x->element()})};
    if (const std::optional<Dims> shape = shape_without_k(*x, domain_))
      return {ir::broadcast(ir::reshape(ir::broadcast(x->operands[0], *shape), {domain_.m, 1, domain_.n}), shape_)};
    if (chunking_->moments.contains(x.get())) return {ir::reshape(variable_->pivot, shape_), number(1, x)};
    Polynomial a = polynomial(x->operands[0]);
    if (ir::applies(*x, negate)) return product(a, {number(-1, x)});
    Polynomial b = polynomial(x->operands[1]);
    if (ir::applies(*x, multiply)) return product(a, b);
    if (ir::applies(*x, divide)) b.resize(a.size(), Value(b[0]));
    a.resize(std::max(a.size(), b.size()), number(0, x));
    for (std::size_t i = 0; i < b.size(); ++i) a[i] = simplifier_.make(x->operation, {a[i], b[i]}, a[i]->type);
    return a;
  }

  /// Whether the term adds a multiple of a polynomial to something else, as the gradient of a variance does.
  bool adds_polynomial(const Value& term, int depth) {
    const Value& x = unwrapped(term);
    if (depth == 0 || !x->origin.is_backward) return false;
    if (ir::applies(*x, multiply)) return degree(x, depth) % opaque != 0;
    return (ir::applies(*x, add) || ir::applies(*x, subtract) || ir::applies(*x, negate)) &&
           std::ranges::any_of(x->operands, [&](const Value& operand) { return adds_polynomial(operand, depth - 1); });
  }

  Value sum(const Value& term, int depth) {
    if (degree(term, depth) < opaque) {
      const Polynomial coefficients = polynomial(term);
      Value total = apply(multiply, {coefficients[0], number(static_cast<double>(chunking_->length), term)});
      for (std::size_t power = 1; power < coefficients.size(); ++power)
        total = apply(
            add, {total, apply(multiply, {coefficients[power], ir::reshape(variable_->sums.at(power - 1), shape_)})});
      return total;
    }
    if (!adds_polynomial(term, depth)) return plain(ir::Reduction::sum, term);
    std::vector<Value> sums = unwrapped(term)->operands;
    for (Value& operand : sums) operand = sum(operand, depth - 1);
    return ir::make(unwrapped(term)->operation, std::move(sums), {shape_, term->element()});
  }

  Value plain(ir::Reduction kind, const Value& term) {
    Value& known = chunking_->plain[{unwrapped(term).get(), kind}];
    if (!known)
      known =
          ir::reduce(kind, ir::reshape(unwrapped(term), {shape_[0] * shape_[1], chunking_->length, domain_.n}), {1});
    return ir::reshape(known, shape_);
  }

  Domain domain_;
  Chunking* chunking_;
  Dims shape_;
  const Moments* variable_ = nullptr;
  Simplifier simplifier_;  ///< One for each reduction, so that two share no node that would have to be stored.
};

class Chunker {
 public:
  Chunker(const AnalyzedGraph& graph, const TargetInfo& target, const SizeValues& sizes) {
    constexpr std::int64_t least_elements = 1 << 16;
    for (const Value& value : graph.order()) {
      const ir::Node* const x = variance_of(*value);
      if (x == nullptr || x->count().at(sizes) < least_elements) continue;
      const Domain domain = domain_of(*value);
      // A kernel that has a whole row to itself reads it once in any case.
      if (domain.n == 1 && target.splits(domain, x->element()) == 1) continue;
      const std::optional<std::int64_t> length = chunk_length(domain.k.factor(), x->count().at(sizes));
      if (!length || variables_.contains(x)) continue;
      chunkings_.try_emplace({x->count(), domain.n}, *length);
      variables_[x] = domain.n;
    }
  }

  [[nodiscard]] bool has_work() const { return !chunkings_.empty(); }

  Value operator()(const Value& old, std::vector<Value> operands) {
    Value node = old->is<ir::op::Reduce>() ? reduce(old, operands[0]) : Value();
    if (!node) node = with_operands(old, std::move(operands));
    if (const Size* columns = variables_.get(old.get())) {
      Chunking& chunking = chunkings_.at({old->count(), *columns});
      const ir::OriginScope origin(ir::Origin{"moments"});
      chunking.moments.emplace(
          &without_reshapes(*node),
          Moments::of(ir::reshape(node, {old->count() / *columns / chunking.length, chunking.length, *columns})));
    }
    return node;
  }

 private:
  /// A divisor of `k`: the largest that leaves enough chunks to keep a device busy, or else the next one.
  static std::optional<std::int64_t> chunk_length(std::int64_t k, std::int64_t elements) {
    constexpr std::int64_t shortest = 32;
    constexpr std::int64_t longest = 512;
    const std::int64_t wanted = std::clamp(elements >> 14, 2 * shortest, longest);
    std::optional<std::int64_t> best;
    for (std::int64_t length = shortest; length <= (best ? wanted : 4 * longest); ++length) {
      if (k % length == 0) best = length;
    }
    return best;
  }

  /// No value if the reduction stays as it is.
  Value reduce(const Value& old, const Value& term) {
    const ir::Reduction kind = old->as<ir::op::Reduce>()->kind;
    const Domain domain = domain_of(*old);
    // A group norm goes on to reduce a few channels, which the same kernel can do.
    if (const Value* inner = partials_.get(&without_reshapes(*old->operands[0]))) {
      const Dims& shape = (*inner)->shape();
      const Size group = domain.k * domain.n;
      if (without_reshapes(*old->operands[0]).as<ir::op::Reduce>()->kind == kind && shape[2].divisible_by(group)) {
        const Value grouped = ir::reshape(*inner, {shape[0], shape[1], shape[2] / group, domain.k, domain.n});
        return ir::reshape(ir::reduce(kind, grouped, {1, 3}), old->shape());
      }
    }
    const auto chunking = chunkings_.find({term->count(), domain.n});
    if (chunking == chunkings_.end() || !domain.k.divisible_by(chunking->second.length) || !is_real(old->element()))
      return {};
    const Value& partials = partials_[old.get()] = Partials(domain, chunking->second).of(kind, term);
    return ir::reshape(partials->shape()[1] == 1 ? partials : ir::reduce(kind, partials, {1}), old->shape());
  }

  std::map<std::pair<Size, Size>, Chunking> chunkings_;  ///< By the number of terms, and N.
  NodeMap<Size> variables_;                              ///< The old nodes that have a variance, with its N.
  NodeMap<Value> partials_;                              ///< Of each old reduction.
};

}  // namespace moments

inline AnalyzedGraph chunk_moments(const AnalyzedGraph& graph, const TargetInfo& target, const SizeValues& sizes) {
  moments::Chunker chunker(graph, target, sizes);
  return chunker.has_work() ? rewrite(graph, std::ref(chunker)) : graph;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
