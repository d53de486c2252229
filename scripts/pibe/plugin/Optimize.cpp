// SPDX-License-Identifier: GPL-2.0
//
// The steps of an optimising link, in order: read the profile, fill in the
// counts that it lacks, let a policy promote and inline, clean up, and leave
// the records that the kernel, objtool and "pibe explain" need.

#include "Optimize.h"
#include "Policy/Policies.h"
#include "Profile/Inference.h"
#include "Support/Options.h"
#include "Transform/SwitchMarks.h"
#include "Transform/Unfinished.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FormatVariadic.h"
#include <numeric>

using namespace llvm;
using namespace pibe;

static cl::opt<double> UnseenShare(
    "pibe-unseen", cl::init(2),
    cl::desc("Weight of unprofiled workloads, as a percentage of the profile"));
static cl::opt<std::string>
    GeneralProfile("pibe-general-profile",
                   cl::desc("A profile of common workloads"));
static cl::opt<double>
    GeneralShare("pibe-general", cl::init(5),
                 cl::desc("Its weight, as a percentage of the profile"));

/// A profile is rejected for vmlinux if less than 5% of all its weight matches
/// a call, or less than half of the weight that belongs to vmlinux's files. Any
/// profile of a similar kernel does better than that.
static constexpr double MinShareOfVmlinux = 0.05, MinMatched = 0.5;

static Error checkFit(const ProfileFit &Fit) {
  if (Fit.Matched > 0 && Fit.Matched >= MinShareOfVmlinux * Fit.Total &&
      Fit.Matched >= MinMatched * Fit.InThisLink)
    return Error::success();
  return createStringError(formatv(
      "only {0:P1} of the profile's weight matches a call in this kernel; "
      "record a profile on a kernel built from similar source and options",
      Fit.Total ? Fit.Matched / Fit.Total : 0));
}

static Error writeReport(const ProfileFit &Fit, const Editor &E) {
  const std::pair<StringRef, double> Rows[] = {
      {"weight", Fit.Total},
      {"weight-in-link", Fit.InThisLink},
      {"weight-matched", Fit.Matched},
      {"weight-indirect", std::accumulate(Fit.IndirectCounts.begin(),
                                          Fit.IndirectCounts.end(), 0.0)},
      {"inlined", E.totals().Inlined},
      {"inlined-weight", E.totals().InlinedRuns},
      {"promoted", E.totals().Promoted},
      {"promoted-weight", E.totals().PromotedRuns},
      {"estimated-bytes-before", E.originalBytes()},
      {"estimated-bytes-after", E.totalBytes()}};
  return writeToOutput(opts::Report, [&](raw_ostream &OS) {
    for (auto [Key, Number] : Rows)
      OS << formatv("{0}\t{1:F0}\n", Key, Number);
    return Error::success();
  });
}

/// Keep what runs together: hot paths fall through, and hot functions share
/// pages and cache sets with each other rather than with error handling.
static void layOut(Module &M, const EntryCounts &Entries,
                   const OptOuts &Wishes) {
  StringMap<unsigned> Namesakes;
  for (const Function &F : M)
    Namesakes[finalName(F.getName())]++;

  for (Function &F : M)
    if (double Entered = Entries.lookup(&F); Entered && !F.isDeclaration() &&
                                             !isTransient(F) &&
                                             !Wishes.LeftAlone.contains(&F)) {
      setBranchWeights(F, Entered);
      // A live patch tells functions of one name apart by their order.
      if (Namesakes[finalName(F.getName())] == 1)
        (void)F.setSectionPrefix("hot");
    }
}

static void recordFunctions(Decisions &Record, const Module &M,
                            const EntryCounts &Entries, const OptOuts &Wishes) {
  for (const Function &F : M)
    if (!F.isDeclaration())
      Record.addFunction(F, Entries.lookup(&F),
                         Wishes.LeftAlone.contains(&F)   ? "NO_OPTIMIZE"
                         : Wishes.KeptWhole.contains(&F) ? "KEEP_WHOLE"
                                                         : "");
}

Error pibe::optimize(Module &M, ModuleAnalysisManager &MAM, Cleanup &Passes) {
  Expected<OptOuts> Wishes = findOptOuts(M);
  if (!Wishes)
    return Wishes.takeError();
  auto &FAM = MAM.getResult<FunctionAnalysisManagerModuleProxy>(M).getManager();
  Expected<ProfileFit> Fit = applyProfile(M, FAM, opts::Profile);
  if (!Fit)
    return Fit.takeError();
  if (opts::Vmlinux)
    if (Error E = checkFit(*Fit))
      return E;

  makeCalleesOpaque(M, MAM);
  EntryCounts Entries = inferUncounted(M, FAM);
  Decisions Record;
  recordFunctions(Record, M, Entries, *Wishes);
  if (opts::Policy == Policy::Guarded) {
    EntryCounts Profiled = Entries;
    if (!GeneralProfile.empty() && GeneralShare > 0)
      if (Error Failure =
              addGeneralProfile(M, FAM, GeneralProfile,
                                Fit->Matched * GeneralShare / 100, Entries))
        return Failure;
    if (opts::Switches)
      addUnseenCalls(M, FAM, Fit->Matched * UnseenShare / 100, Entries);
    layOut(M, Profiled, *Wishes);
    FAM.clear();
  }

  if (opts::LivePatches)
    noteUnfinished(M);
  Editor E(M, FAM, std::move(Entries), *Wishes, Record);
  double MaxBytes = sizeLimit(E.originalBytes());
  if (opts::Policy == Policy::Paper)
    runPaperPolicy(E, *Fit);
  else
    runPlanner(E, MaxBytes);
  E.cleanUp(Passes);
  E.inlined().define(M);
  E.recordOutcome();
  if (Error Failure = Record.write(E.inlined().text()))
    return Failure;

  if (opts::Switches && opts::Policy == Policy::Guarded)
    markSwitches(E, std::max(MaxBytes / E.totalBytes() - 1, 0.0));
  E.writeTables();
  return opts::Report.empty() ? Error::success() : writeReport(*Fit, E);
}
