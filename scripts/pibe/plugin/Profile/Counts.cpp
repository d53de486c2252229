// SPDX-License-Identifier: GPL-2.0

#include "Profile/Counts.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/Metadata.h"

using namespace llvm;
using namespace pibe;

static constexpr StringLiteral CountKind = "pibe.count";
static constexpr StringLiteral TargetsKind = "pibe.targets";

static Metadata *toMetadata(LLVMContext &Context, double Number) {
  return ConstantAsMetadata::get(ConstantFP::get(Context, APFloat(Number)));
}

static double toNumber(const MDOperand &Operand) {
  return mdconst::extract<ConstantFP>(Operand)->getValue().convertToDouble();
}

CallCount pibe::getCount(const CallBase &Call) {
  MDNode *Node = Call.getMetadata(CountKind);
  if (!Node)
    return {};
  return {toNumber(Node->getOperand(0)), toNumber(Node->getOperand(1))};
}

void pibe::setCount(CallBase &Call, CallCount Count) {
  LLVMContext &Context = Call.getContext();
  Call.setMetadata(CountKind,
                   MDNode::get(Context, {toMetadata(Context, Count.Here),
                                         toMetadata(Context, Count.Profiled)}));
}

SmallVector<Target> pibe::getTargets(const CallBase &Call) {
  SmallVector<Target> Targets;
  MDNode *Node = Call.getMetadata(TargetsKind);
  for (unsigned I = 0; Node && I < Node->getNumOperands(); I += 2)
    // A wrong profile can name a function that inlining has since deleted.
    if (auto *Callee = mdconst::extract_or_null<Function>(Node->getOperand(I)))
      Targets.push_back({Callee, toNumber(Node->getOperand(I + 1))});
  return Targets;
}

void pibe::setTargets(CallBase &Call, ArrayRef<Target> Targets) {
  SmallVector<Metadata *> Operands;
  for (const Target &T : Targets)
    Operands.append({ConstantAsMetadata::get(T.Callee),
                     toMetadata(Call.getContext(), T.Share)});
  Call.setMetadata(TargetsKind, Targets.empty()
                                    ? nullptr
                                    : MDNode::get(Call.getContext(), Operands));
}

SmallVector<Target> pibe::rankTargets(const MapVector<Function *, double> &Runs,
                                      double Total) {
  if (Total == 0)
    for (double Count : make_second_range(Runs))
      Total += Count;
  SmallVector<Target> Targets;
  for (auto [Callee, Count] : Runs)
    Targets.push_back({Callee, Count / Total});
  stable_sort(Targets, [](const Target &A, const Target &B) {
    return A.Share > B.Share;
  });
  return Targets;
}

void pibe::addEntries(const CallBase &Call, double Runs, EntryCounts &Entries) {
  if (const Function *Callee = Call.getCalledFunction())
    Entries[Callee] += Runs;
  for (const Target &T : getTargets(Call))
    Entries[T.Callee] += Runs * T.Share;
}
