// SPDX-License-Identifier: GPL-2.0
//
// Derives branch weights from the counts of calls. A block that holds a call
// ran as often as that call, and a block is left as often as it is entered.
// Those two facts settle many branches. The others keep the compiler's guess
// and the source's likely(), which a mere estimate would only make worse.

#include "Profile/Inference.h"
#include "Rules/KernelRules.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/PostDominators.h"
#include "llvm/IR/CFG.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/MDBuilder.h"

using namespace llvm;
using namespace pibe;

/// Fewer runs than this say little about a branch.
static constexpr double MinRuns = 16;
/// The odds given to a side that never ran; those of unlikely().
static constexpr double MaxOdds = 2000;

namespace {

class Flow {
public:
  Flow(Function &F, double Entries);
  void weigh(BasicBlock &Block) const;

private:
  using Edge = std::pair<BasicBlock *, BasicBlock *>;
  using Edges = SmallSetVector<Edge, 4>;

  bool balance(BasicBlock *Block, const Edges &Side);
  bool equate(BasicBlock *A, BasicBlock *B);

  DenseMap<BasicBlock *, double> BlockRuns;
  DenseMap<Edge, double> EdgeRuns;
  bool IsHot;
};

} // namespace

/// Solve runs(Block) = the sum of runs over \p Side, if one term is unknown.
bool Flow::balance(BasicBlock *Block, const Edges &Side) {
  SmallVector<Edge> Unknown;
  double Sum = 0;
  for (const Edge &E : Side)
    if (auto It = EdgeRuns.find(E); It != EdgeRuns.end())
      Sum += It->second;
    else
      Unknown.push_back(E);

  auto Known = BlockRuns.find(Block);
  if (Known == BlockRuns.end())
    return !Side.empty() && Unknown.empty() &&
           BlockRuns.try_emplace(Block, Sum).second;

  double Rest = std::max(Known->second - Sum, 0.0);
  if (Unknown.empty() || (Unknown.size() > 1 && Rest > 0))
    return false;
  for (const Edge &E : Unknown)
    EdgeRuns[E] = Rest;
  return true;
}

bool Flow::equate(BasicBlock *A, BasicBlock *B) {
  if (BlockRuns.contains(A) == BlockRuns.contains(B))
    return false;
  double Runs = BlockRuns.lookup(A) + BlockRuns.lookup(B);
  BlockRuns[A] = BlockRuns[B] = Runs;
  return true;
}

Flow::Flow(Function &F, double Entries) : IsHot(Entries >= MinRuns) {
  for (const Site &S : sitesOf(F))
    if (isCounted(S)) {
      double &Runs = BlockRuns[S.Call->getParent()];
      Runs = std::max(Runs, getCount(*S.Call).Profiled);
    }
  BlockRuns.try_emplace(&F.getEntryBlock(), Entries);
  for (BasicBlock &Block : F)
    if (isa<UnreachableInst>(Block.getTerminator()))
      BlockRuns.try_emplace(&Block, 0);

  // The two ends of a region run equally often, whatever lies between them.
  DominatorTree DT(F);
  PostDominatorTree PDT(F);
  LoopInfo Loops(DT);
  SmallVector<Edge> Regions;
  for (BasicBlock &Block : F) {
    DomTreeNode *Node = DT.getNode(&Block);
    BasicBlock *Start =
        Node && Node->getIDom() ? Node->getIDom()->getBlock() : nullptr;
    if (Start && PDT.dominates(&Block, Start) &&
        Loops.getLoopFor(Start) == Loops.getLoopFor(&Block))
      Regions.emplace_back(Start, &Block);
  }

  for (bool Changed = true; Changed;) {
    Changed = false;
    for (auto [Start, End] : Regions)
      Changed |= equate(Start, End);
    for (BasicBlock &Block : F) {
      Edges In, Out;
      for (BasicBlock *From : predecessors(&Block))
        In.insert({From, &Block});
      for (BasicBlock *To : successors(&Block))
        Out.insert({&Block, To});
      Changed |= balance(&Block, In);
      Changed |= balance(&Block, Out);
    }
  }
}

void Flow::weigh(BasicBlock &Block) const {
  Instruction *Branch = Block.getTerminator();
  if (!isa<BranchInst, SwitchInst>(Branch) || Branch->getNumSuccessors() < 2)
    return;

  SmallVector<std::optional<double>> Runs;
  double Sum = 0;
  for (BasicBlock *To : successors(&Block)) {
    auto It = EdgeRuns.find({&Block, To});
    Runs.emplace_back();
    if (It != EdgeRuns.end())
      Sum += *(Runs.back() = It->second / count(successors(&Block), To));
  }

  // One side is unknown, but the other never ran in a function that did.
  size_t Unknown = count(Runs, std::nullopt);
  bool OneSided = IsHot && Runs.size() == 2 && Unknown == 1 && Sum == 0;
  if (!OneSided && (Unknown || Sum < MinRuns))
    return;

  SmallVector<uint32_t> Weights;
  for (std::optional<double> Side : Runs)
    Weights.push_back(1 + MaxOdds * (OneSided ? !Side : *Side / Sum));
  Branch->setMetadata(
      LLVMContext::MD_prof,
      MDBuilder(Block.getContext()).createBranchWeights(Weights));
}

void pibe::setBranchWeights(Function &F, double Entries) {
  Flow Solved(F, Entries);
  for (BasicBlock &Block : F)
    Solved.weigh(Block);
}
