// SPDX-License-Identifier: GPL-2.0

#include "Profile/Inference.h"
#include "Rules/KernelRules.h"
#include "Support/Size.h"
#include "llvm/ADT/SCCIterator.h"
#include "llvm/Analysis/BlockFrequencyInfo.h"
#include "llvm/Analysis/CallGraph.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Module.h"
#include <cmath>

using namespace llvm;
using namespace pibe;

/// The chance that a workload which was not profiled enters a function other
/// than by a call that we can see. It depends on whether the function is a
/// system call, ran in the profile, or merely has its address taken.
static constexpr double ChanceOfSyscall = 1, ChanceOfProfiled = 0.2,
                        ChanceOfAddressTaken = 0.05;

/// Callers before their callees, as far as recursion allows.
static SmallVector<Function *> topDown(Module &M) {
  CallGraph Graph(M);
  SmallVector<Function *> Order;
  for (auto SCC = scc_begin(&Graph); !SCC.isAtEnd(); ++SCC)
    for (CallGraphNode *Node : *SCC)
      if (Function *F = Node->getFunction();
          F && !F->isDeclaration() && !isTransient(*F))
        Order.push_back(F);
  std::reverse(Order.begin(), Order.end());
  return Order;
}

/// Runs of a call for each entry of its function, by the compiler's heuristics.
static double frequency(CallBase &Call, FunctionAnalysisManager &FAM) {
  auto &BFI = FAM.getResult<BlockFrequencyAnalysis>(*Call.getFunction());
  return static_cast<double>(
             BFI.getBlockFreq(Call.getParent()).getFrequency()) /
         BFI.getEntryFreq().getFrequency();
}

/// How often a function with these calls is entered, as far as their counts
/// tell.
static double entriesByOwnCalls(ArrayRef<Site> Sites,
                                FunctionAnalysisManager &FAM,
                                function_ref<double(CallBase &)> RunsOf) {
  double Entered = 0;
  for (const Site &S : Sites)
    if (double Runs = RunsOf(*S.Call))
      Entered =
          std::max(Entered, Runs / std::max(frequency(*S.Call, FAM), 1.0));
  return Entered;
}

EntryCounts pibe::inferUncounted(Module &M, FunctionAnalysisManager &FAM) {
  EntryCounts Entries;
  for (Function &F : M)
    for (const Site &S : sitesOf(F))
      addEntries(*S.Call, getCount(*S.Call).Here, Entries);

  for (Function *F : topDown(M)) {
    SmallVector<Site> Sites = sitesOf(*F);

    // If assembly calls it, only its own calls tell how often.
    double Entered = Entries.lookup(F);
    if (Entered == 0)
      Entered = entriesByOwnCalls(
          Sites, FAM, [](CallBase &Call) { return getCount(Call).Here; });
    if (Entered == 0)
      continue;
    Entries[F] = Entered;

    for (const Site &S : Sites) {
      if (isCounted(S) || getCount(*S.Call).Here)
        continue;
      double Runs = Entered * std::min(frequency(*S.Call, FAM), 1.0);
      setCount(*S.Call, {Runs, Runs});
      addEntries(*S.Call, Runs, Entries);
    }
  }
  return Entries;
}

/// Whether LTO would have inlined \p F. A static function that its own file's
/// compilation has left alone is not likely to be.
static bool isInlinedByLto(const Function &F) {
  constexpr unsigned MaxBytes = 400;
  return !F.isDeclaration() && !F.hasLocalLinkage() && !F.isInterposable() &&
         !F.hasFnAttribute(Attribute::NoInline) && estimateBytes(F) <= MaxBytes;
}

CallRuns pibe::guessOnceInlined(Module &M, FunctionAnalysisManager &FAM,
                                const CallRuns &Counted, EntryCounts Entries) {
  SmallVector<Function *> Order = topDown(M);
  SmallPtrSet<const Function *, 32> Inlined;
  for (const Function *F : Order)
    if (isInlinedByLto(*F))
      Inlined.insert(F);

  CallRuns Guessed;
  for (Function *F : Order) {
    SmallVector<Site> Sites = sitesOf(*F);
    double Entered = Entries.lookup(F);
    if (Entered == 0)
      Entered = entriesByOwnCalls(
          Sites, FAM, [&](CallBase &Call) { return Counted.lookup(&Call); });
    for (const Site &S : Sites)
      if (Entered && Inlined.contains(S.callee()) && !Counted.contains(S.Call))
        Entries[S.callee()] += Guessed[S.Call] =
            Entered * std::min(frequency(*S.Call, FAM), 1.0);
  }
  return Guessed;
}

static bool isSyscall(const Function *F) {
  return F && (F->getName().starts_with("__x64_sys_") ||
               F->getName().starts_with("__se_sys_") ||
               F->getName().starts_with("__do_sys_"));
}

static double chanceOfEntry(const Function &F, const EntryCounts &Entries) {
  if (isSyscall(&F))
    return ChanceOfSyscall;
  if (Entries.lookup(&F))
    return ChanceOfProfiled;
  return F.hasAddressTaken(nullptr, false, true, /*IgnoreLLVMUsed=*/true)
             ? ChanceOfAddressTaken
             : 0;
}

/// One indirect call in the source of an inline function becomes many calls in
/// the IR. Give the copies that never ran the targets of those that did.
static void shareTargets(Module &M) {
  using SourceLine = std::pair<const DIFile *, unsigned>;
  DenseMap<SourceLine, MapVector<Function *, double>> Shares;
  SmallVector<std::pair<CallBase *, SourceLine>> Unseen;
  for (Function &F : M)
    for (const Site &S : sitesOf(F)) {
      const DILocation *L = S.Call->getDebugLoc();
      if (S.hasFixedCallee() || !L || !L->getLine())
        continue;
      SourceLine Line(L->getFile(), L->getLine());
      if (!getCount(*S.Call).Here)
        Unseen.emplace_back(S.Call, Line);
      // The square root evens out the shares. For another workload, that a
      // target was seen at all says more than how often it was.
      for (const Target &T : getTargets(*S.Call))
        Shares[Line][T.Callee] += std::sqrt(T.Share);
    }

  for (auto [Call, Line] : Unseen)
    setTargets(*Call, rankTargets(Shares[Line]));
}

void pibe::addUnseenCalls(Module &M, FunctionAnalysisManager &FAM, double Runs,
                          EntryCounts &Entries) {
  shareTargets(M);
  EntryCounts Chances;
  SmallVector<std::pair<CallBase *, double>> Calls;
  double Sum = 0;

  for (Function *F : topDown(M)) {
    double Entered = Chances[F] =
        std::min(Chances[F] + chanceOfEntry(*F, Entries), 1.0);
    if (Entered == 0)
      continue;
    for (const Site &S : sitesOf(*F)) {
      // The heuristics halve the frequency at each error check, which real
      // workloads nearly always pass.
      double Chance =
          Entered * std::sqrt(std::min(frequency(*S.Call, FAM), 1.0));
      // A call that a profiled function never made is likely on an error path.
      if (!getCount(*S.Call).Here && Entries.lookup(F))
        Chance *= ChanceOfProfiled;
      if (isSyscall(S.Call->getCalledFunction()))
        Chance = ChanceOfSyscall;
      addEntries(*S.Call, Chance, Chances);
      Calls.emplace_back(S.Call, Chance);
      Sum += Chance;
    }
    FAM.clear(*F, F->getName());
  }
  if (Sum == 0)
    return;

  EntryCounts Added;
  for (auto [Call, Chance] : Calls) {
    CallCount Count = getCount(*Call);
    Count.Here += Chance * Runs / Sum;
    setCount(*Call, Count);
    addEntries(*Call, Chance * Runs / Sum, Added);
  }
  for (auto [F, Chance] : Chances)
    Entries[F] += std::max(Added.lookup(F), std::min(Chance, 1.0) * Runs / Sum);
}
