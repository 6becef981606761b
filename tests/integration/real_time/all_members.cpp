// Calls every member of a generated class, so that build_test.sh can see all that those need.
#include <agent_cpp.hpp>
#include <new>
#include <utility>

extern "C" bool call_all_members(void* memory, std::array<float, 16>& x, const int* label, std::string_view name) {
  AgentCpp& agent = *new (memory) AgentCpp;
  const std::span<float, 1> one = std::span(x).first<1>();
  const std::span<const int, 1> labels(label, 1);
  std::array<bool, 1> flag{};
  static_assert(noexcept(AgentCpp()) && noexcept(agent.play(one, one)) && noexcept(agent.learn(labels, x, one)));
  static_assert(std::is_trivially_copyable_v<AgentCpp> && std::is_trivially_destructible_v<AgentCpp>);
  const bool is_ok = agent.set(name, agent.get(name)).ok() && agent.play(one, one).ok() &&
                     agent.learn(labels, x, one).ok() && agent.predict(x, std::span(x).first<3>()).ok() &&
                     agent.scale(one, flag).ok() && agent.squash(x, x, x).ok();
  if (!is_ok) agent.reset();
  return is_ok;
}
