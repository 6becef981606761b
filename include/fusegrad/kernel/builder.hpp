// Appends statements to a body. A block stays open while the object that opened it lives, so a lowering is nested like
// the code that it makes.
#pragma once

#include <fusegrad/core/error.hpp>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/kernel/builtins.hpp>
#include <fusegrad/kernel/stmt.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::kir {

class Builder : detail::Pinned {
 public:
  class [[nodiscard]] Scope : detail::Pinned {
   public:
    /// Opens nothing.
    Scope() = default;
    Scope(Builder& builder, Body& body) : builder_(&builder), outer_(std::exchange(builder.current_, &body)) {}
    ~Scope() {
      if (builder_ != nullptr) builder_->current_ = outer_;
    }

   private:
    Builder* builder_ = nullptr;
    Body* outer_ = nullptr;
  };

  /// An open loop, which stands for its counter.
  class [[nodiscard]] Loop : public Expr {
   public:
    /// Opens nothing: the one value of a loop that is not needed.
    explicit Loop(Expr only) : Expr(std::move(only)) {}
    Loop(Builder& builder, For& loop) : Expr(loop.counter), scope_(builder, loop.body) {}

   private:
    Scope scope_;
  };

  explicit Builder(Body& body) : current_(&body) {}

  /// A constant.
  FUSEGRAD_NOINLINE Expr let(Type type, std::string_view name, const Expr& value) {
    return append(Declare{variable(type, name), {value}, {}, false}).variable;
  }
  Expr let(std::string_view name, const Expr& value) { return let(value.type(), name, value); }
  /// For a variable that other code refers to by its name.
  Expr bind(const Expr& known, const Expr& value) { return let(known.type(), known->text, value); }

  FUSEGRAD_NOINLINE Expr var(Type type, std::string_view name, const Expr& value) {
    return append(Declare{variable(type, name), {value}}).variable;
  }

  /// In private memory, which means registers if every subscript is a constant after unrolling.
  FUSEGRAD_NOINLINE Expr array(Type element, std::string_view name, std::initializer_list<std::int64_t> extents,
                               std::int64_t alignment = 0, std::initializer_list<Expr> initial = {}) {
    element.rank = static_cast<std::uint8_t>(extents.size());
    return append(Declare{variable(element, name), initial, extents, true, alignment}).variable;
  }

  FUSEGRAD_NOINLINE Expr local_array(Type element, std::string_view name, std::int64_t offset, std::int64_t bytes) {
    return append(LocalArray{variable(element.pointer(Space::local), name), offset, bytes}).variable;
  }

  FUSEGRAD_NOINLINE void assign(const Expr& target, const Expr& value, std::optional<Op> op = {}) {
    append(Assign{target, value, op});
  }
  void add_to(const Expr& target, const Expr& value) { assign(target, value, Op::add); }
  /// To an address that need not be aligned.
  void store(const Expr& pointer, const Expr& value) {
    value.lanes() == 1 ? assign(*pointer, value) : evaluate(vstore(value, pointer));
  }
  FUSEGRAD_NOINLINE void evaluate(const Expr& effect) { append(Evaluate{effect}); }
  void barrier(Space space = Space::local) { append(Barrier{space}); }
  void contract() { append(Contract{}); }
  void comment(std::string text) { append(Comment{std::move(text)}); }

  FUSEGRAD_NOINLINE Scope block(bool is_needed = true) {
    return is_needed ? Scope(*this, append(Block{{}}).body) : Scope();
  }
  /// Opens nothing if the condition is the constant `true`.
  FUSEGRAD_NOINLINE Scope when(const Expr& condition) {
    return condition.is(1) ? Scope() : Scope(*this, append(If{condition, {}, {}}).body);
  }
  /// Comes straight after a `when` has closed.
  Scope otherwise() {
    If* const branch = current_->empty() ? nullptr : std::get_if<If>(&current_->back().kind);
    if (branch == nullptr) detail::internal_error("an else has no if");
    return {*this, branch->otherwise};
  }

  FUSEGRAD_NOINLINE Loop loop(LoopHeader header) { return {*this, append(For{std::move(header), {}})}; }
  FUSEGRAD_NOINLINE Loop loop(const Expr& counter, const Expr& begin, const Expr& end, const Expr& step = 1,
                              Unroll unroll = Unroll::as_driver_likes) {
    return loop({counter, begin, counter < end, step, Op::add, unroll});
  }
  /// An int from 0 on.
  FUSEGRAD_NOINLINE Loop range(std::string_view name, const Expr& end, std::int64_t step = 1,
                               Unroll unroll = Unroll::as_driver_likes) {
    return loop(variable(i32, name), 0, end, step, unroll);
  }
  Loop unrolled(std::string_view name, std::int64_t end, std::int64_t step = 1) {
    return range(name, end, step, Unroll::fully);
  }

  /// The innermost body that is open.
  [[nodiscard]] Body& body() const { return *current_; }

 private:
  template <std::movable Kind>
  Kind& append(Kind statement) {
    return std::get<Kind>(current_->emplace_back(Stmt{std::move(statement)}).kind);
  }

  Body* current_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::kir
