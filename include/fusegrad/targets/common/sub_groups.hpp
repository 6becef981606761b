// The first rounds of a reduction or a scan across work-items, as far as a sub-group reaches. Its size may be known
// only to the driver's compiler, which then folds the tests of it.
#pragma once

#include <fusegrad/targets/common/context.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// For each bit of a peer's number, from the lowest on, the bit of the work-item's number that holds it. They rise.
using PeerBits = std::vector<std::int64_t>;

inline PeerBits bits_of(Peers peers) {
  PeerBits bits;
  for (std::int64_t reach = 1; reach < peers.count; reach *= 2) bits.push_back(reach * peers.stride);
  return bits;
}

inline bool is_known(const Expr& number) { return number->op == kir::Op::integer; }

class SubGroups {
 public:
  SubGroups(Context& context, Combiner combiner, PeerBits bits)
      : out_(context.out), backend_(context.backend), combiner_(combiner), bits_(std::move(bits)) {}

  /// How many peers, in aligned blocks, `reduce` and `scan` combine. It is 1 without sub-groups.
  [[nodiscard]] Expr covered() const {
    Expr shuffled = 1;
    for (std::int64_t count = 2; const std::int64_t bit : shuffled_bits())
      shuffled = select(reaches(bit), std::exchange(count, 2 * count), shuffled);
    return collective_width() * shuffled;
  }

  /// Each peer's variable becomes the reduction over its block.
  void reduce(const Expr& variable) const {
    if (const Expr width = collective_width(); !width.is(1)) {
      const auto whole = out_.when(width > 1);
      out_.assign(variable, collective(is_sum() ? "SUB_GROUP_SUM" : "SUB_GROUP_MAX", variable));
    }
    shuffle(variable, [&](const Expr& other, std::int64_t) {
      out_.assign(variable, backend_.combine(combiner_, variable, other));
    });
  }

  /// Both variables start as a peer's term. They become the sum up to that peer within its block, and that of the
  /// block.
  void scan(const Expr& prefix, const Expr& total) const {
    if (const Expr width = collective_width(); !width.is(1)) {
      const auto whole = out_.when(width > 1);
      out_.assign(prefix, collective("SUB_GROUP_SCAN", prefix));
      out_.assign(total, collective("SUB_GROUP_SUM", total));
    }
    shuffle(total, [&](const Expr& other, std::int64_t bit) {
      out_.assign(prefix, select(ne(var::item() & bit, 0), combiner_(other, prefix), prefix));
      combiner_.accumulate(out_, total, other);
    });
  }

 private:
  [[nodiscard]] bool is_sum() const { return combiner_.kind == ir::Reduction::sum; }
  [[nodiscard]] bool moves_words() const { return register_bytes(combiner_.element) == 4; }

  /// Those that a sub-group may reach across.
  [[nodiscard]] std::span<const std::int64_t> shuffled_bits() const {
    constexpr std::int64_t widest = 64;
    const Expr width = backend_.shuffle_width();
    const std::int64_t limit = !moves_words() ? 1 : is_known(width) ? width->value : widest;
    return {bits_.begin(), std::ranges::lower_bound(bits_, limit)};
  }
  [[nodiscard]] Expr reaches(std::int64_t bit) const {
    return is_known(backend_.shuffle_width()) ? true : backend_.shuffle_width() > bit;
  }

  /// A built-in collective takes a whole sub-group, so all of that must be peers.
  [[nodiscard]] Expr collective_width() const {
    const std::int64_t count = std::int64_t{1} << bits_.size();
    const Expr width = backend_.collective_width();
    const bool exists = is_sum() || (combiner_.kind == ir::Reduction::max && is_real(combiner_.element));
    if (!exists || !moves_words() || width.is(1) || count < 8 || bits_.back() != count / 2) return 1;
    return select(width <= count, width, 1);
  }

  static Expr collective(std::string_view function, const Expr& x) {
    const Type scalar = x.type().x(1);
    return make_vector(scalar, x.lanes(), [&](std::int64_t i) { return call(scalar, function, {lane_of(x, i)}); });
  }

  /// Each round gets the `value` of the peer that differs in one bit.
  void shuffle(const Expr& value, const std::function<void(const Expr& other, std::int64_t bit)>& round) const {
    for (const std::int64_t bit : shuffled_bits()) {
      const auto inside = reaches(bit).is(1) ? out_.block() : out_.when(reaches(bit));
      const Expr words = make_vector(kir::u32, value.lanes(), [&](std::int64_t i) {
        return call(kir::u32, "shuffle_xor", {bitcast(kir::u32, lane_of(value, i)), bit});
      });
      round(out_.let("other", bitcast(value.type(), words)), bit);
    }
  }

  Builder& out_;
  const Backend& backend_;
  Combiner combiner_;
  PeerBits bits_;
};

/// Gives a name to `SubGroups::covered`, unless it is a number.
inline Expr declare_covered(Builder& out, const SubGroups& sub_groups) {
  const Expr covered = sub_groups.covered();
  return is_known(covered) ? covered : out.let("covered", covered);
}

/// Opens the part of a reduction or a scan that goes through local memory, for the peers that no sub-group has covered.
inline Builder::Scope beyond_sub_groups(Context& context, const Expr& covered, std::int64_t count) {
  const bool may_branch = !is_known(covered) && context.backend.target().barriers_in_branches;
  return may_branch ? context.out.when(covered < count) : context.out.block();
}

/// Visits the peers after the first whose number, times the stride, starts a block of `covered`. That stays a loop, or
/// drivers would put off the additions, and keep all the terms of several reductions in registers.
inline void for_other_peers(Builder& out, Peers peers, const Expr& covered,
                            const std::function<void(const Expr&)>& visit) {
  const auto peer = out.loop(variable(i32, "peer"), 1, peers.count, 1, kir::unroll_by(4));
  const auto leads = out.when(eq((peer * peers.stride) & (covered - 1), 0));
  visit(peer);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
