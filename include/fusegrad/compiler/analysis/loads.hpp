// Which elements of which tensors a fusion root reads.
#pragma once

#include <fusegrad/compiler/analysis/subgraph.hpp>
#include <fusegrad/compiler/tile/translate.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class LoadAnalysis {
 public:
  explicit LoadAnalysis(const NodeSet& roots) : roots_(&roots) {}

  struct Result {
    std::vector<tile::Load> loads;
    std::size_t nodes;  ///< The size of the root's expression.
  };

  /// What the root would need if it were alone in a task over `domain`.
  Result of(const ir::Node* root, const Domain& domain) {
    Subgraph subgraph({&root, 1}, [&](const ir::Node* node) { return roots_->contains(node); });
    add_to(subgraph.key, domain);
    std::vector<tile::Load> loads = cache_.get(subgraph, [&](std::size_t) {
      Translator translator(*roots_, domain);
      translator.define(*root);
      return translator.loads();
    });
    return {std::move(loads), subgraph.nodes.size()};
  }

 private:
  const NodeSet* roots_;
  SubgraphCache<std::vector<tile::Load>> cache_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
