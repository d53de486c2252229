// SPDX-License-Identifier: GPL-2.0
//
// Sections 5.2 and 5.3 of Duta et al., "PIBE: Practical Kernel Control-Flow
// Hardening with Profile-Guided Indirect Branch Elimination", ASPLOS 2021. The
// defaults are the best setting of its Table 5.

#include "Policy/Policies.h"
#include "Support/Options.h"
#include "llvm/Analysis/AssumptionCache.h"
#include "llvm/Analysis/InlineCost.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include <cmath>
#include <numeric>
#include <variant>

using namespace llvm;
using namespace pibe;

static cl::opt<double>
    PromoteBudget("pibe-promote-budget", cl::init(99.999),
                  cl::desc("Percentage of indirect calls to promote"));
static cl::opt<double>
    InlineBudget("pibe-inline-budget", cl::init(99.9999),
                 cl::desc("Rule 1: percentage of calls to inline"));
static cl::opt<double>
    LaxBudget("pibe-lax-budget", cl::init(99),
              cl::desc("Percentage of calls that Rules 2 and 3 do not limit"));
static cl::opt<int> CallerLimit("pibe-caller-limit", cl::init(12000),
                                cl::desc("Rule 2: the most a caller may cost"));
static cl::opt<int> CalleeLimit("pibe-callee-limit", cl::init(3000),
                                cl::desc("Rule 3: the most a callee may cost"));

/// The count of the coldest edge among those that make up \p Percent of all.
static double coldestWithin(ArrayRef<double> HottestFirst, double Percent) {
  double Left = Percent / 100 *
                std::accumulate(HottestFirst.begin(), HottestFirst.end(), 0.0);
  double Coldest = INFINITY;
  for (double Count : HottestFirst) {
    if (Left <= 0)
      break;
    Left -= Coldest = Count;
  }
  // Shares of a count do not multiply back exactly.
  return Coldest * (1 - 1e-9);
}

static void promoteHotTargets(Editor &E, double MinRuns) {
  for (Function &F : E.M)
    for (const Site &S : sitesOf(F)) {
      if (S.Kind != SiteKind::Indirect)
        continue;
      double Runs = getCount(*S.Call).Here;
      for (const Target &T : getTargets(*S.Call))
        if (Runs * T.Share < MinRuns)
          E.refuse(*S.Call, *T.Callee, {"Cold", "it is outside the budget"});
        else if (E.mayPromote(*S.Call, *T.Callee))
          E.promote(*S.Call, *T.Callee);
    }
}

static std::optional<Refusal> refuseComplexity(Editor &E, CallBase &Call) {
  Function &Callee = *Call.getCalledFunction();
  std::optional<int> Cost =
      getInliningCostEstimate(Call, E.FAM.getResult<TargetIRAnalysis>(Callee),
                              [&](Function &F) -> AssumptionCache & {
                                return E.FAM.getResult<AssumptionAnalysis>(F);
                              });
  if (!Cost || *Cost > CalleeLimit)
    return Refusal{"Rule3", "it is too complex"};
  int CallerCost = Call.getFunction()->getInstructionCount() *
                   InlineConstants::getInstrCost();
  if (CallerCost + *Cost > CallerLimit)
    return Refusal{"Rule2", "the caller would be too complex"};
  return std::nullopt;
}

static void inlineHotCalls(Editor &E, double MinRuns, double LaxRuns) {
  MoveQueue<std::monostate> Queue;
  auto Offer = [&](ArrayRef<Site> Sites) {
    for (const Site &S : Sites)
      if (double Runs = getCount(*S.Call).Here; Runs && S.callee())
        Queue.push(Runs, *S.Call, {});
  };
  for (Function &F : E.M)
    Offer(sitesOf(F));

  while (auto Next = Queue.pop()) {
    auto &Call = *cast<CallBase>(Next->Call);
    double Runs = getCount(Call).Here;
    if (Runs < Next->Priority) {
      // Copies of this call have taken some of its count.
      Offer(*asSite(Call));
      continue;
    }
    if (!E.mayInline(Call))
      continue;

    std::optional<Refusal> Why;
    if (Runs < MinRuns)
      Why = {"Rule1", "it is outside the budget"};
    else if (Runs < LaxRuns)
      Why = refuseComplexity(E, Call);
    if (Why)
      E.refuse(Call, *Call.getCalledFunction(), *Why);
    else
      Offer(E.inlineCall(Call));
  }
}

void pibe::runPaperPolicy(Editor &E, const ProfileFit &Fit) {
  promoteHotTargets(E, coldestWithin(Fit.IndirectCounts, PromoteBudget));
  inlineHotCalls(E, coldestWithin(Fit.CallCounts, InlineBudget),
                 coldestWithin(Fit.CallCounts, LaxBudget));
}
