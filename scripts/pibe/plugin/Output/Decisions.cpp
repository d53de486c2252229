// SPDX-License-Identifier: GPL-2.0

#include "Output/Decisions.h"
#include "Output/DebugMarks.h"
#include "Profile/Counts.h"
#include "Support/Options.h"
#include "Support/Size.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/Support/CRC.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace pibe;

static cl::opt<std::string>
    Path("pibe-decisions", cl::desc("Record every decision in this file"));

static StringRef symbolOf(const Function &F) {
  return GlobalValue::dropLLVMManglingEscape(F.getName());
}

static bool hasMark(const DILocation *L, DebugMark Mark) {
  return L && (L->getCopyIdentifier() & Mark);
}

static StringRef kindOf(const Site &S) {
  static constexpr StringLiteral Kinds[] = {"direct", "builtin", "asm",
                                            "indirect", "static"};
  if (hasMark(S.Call->getDebugLoc(), ToSlowPath))
    return "slow";
  // Only a call that was never promoted has kept its targets.
  if (hasMark(S.Call->getDebugLoc(), WasIndirect))
    return getTargets(*S.Call).empty() ? "promoted" : "resolved";
  return Kinds[static_cast<unsigned>(S.Kind)];
}

bool Decisions::isWorthARow(const Site &S) {
  const DILocation *L = S.Call->getDebugLoc();
  return getCount(*S.Call).Profiled || hasMark(L, WasIndirect) ||
         hasMark(L, ToSlowPath);
}

void Decisions::addFunction(const Function &F, double Entries,
                            StringRef OptOut) {
  Entered[&F] = {Entries, 0};
  Rows << formatv("function\t{0}\t{1}\t{2:F0}\t{3}\t{4}\n",
                  join(symbolsOf(F), " "), Names.name(F), Entries,
                  estimateBytes(F), OptOut);
}

void Decisions::addNewSize(const Function &F, unsigned Bytes) {
  Rows << formatv("resized\t{0}\t{1}\n", symbolOf(F), Bytes);
}

/// Leave out the weight that was added for unseen workloads.
static double runsOf(const Site &S) {
  CallCount Count = getCount(*S.Call);
  return std::min(Count.Here, Count.Profiled);
}

/// How much of the weight of the calls in \p F stands for runs of the profile.
double Decisions::profiledShare(const Function &F) const {
  auto [Profiled, Supposed] = Entered.lookup(&F);
  return Supposed > 0 ? Profiled / (Profiled + Supposed) : 1;
}

void Decisions::addCall(StringRef Row, const Site &S, const Function *Callee,
                        double Share) {
  Chain Frames = Names.chain(*S.Call);
  SmallVector<std::string> Places(Frames.size());
  const DILocation *L = S.Call->getDebugLoc();
  for (size_t I = Frames.size(); I--; L = L ? L->getInlinedAt() : nullptr)
    Places[I] = formatv("{0}:{1}{2}", Frames[I].Function, L ? L->getLine() : 0,
                        hasMark(L, WasInlined) ? "*" : "");

  const Function &Host = *S.Call->getFunction();
  Rows << formatv("{0}\t{1}\t{2}\t{3}\t{4:F1}\t{5}", Row, symbolOf(Host),
                  Callee ? symbolOf(*Callee) : S.Symbol, kindOf(S),
                  runsOf(S) * profiledShare(Host) * Share, join(Places, ">"));
}

void Decisions::addInlined(const Site &S, double OpenShare) {
  addCall("inlined", S, S.callee(), 1);
  Rows << '\n';

  double Runs = runsOf(S), Share = profiledShare(*S.Call->getFunction());
  auto &[Profiled, Supposed] = Entered[S.callee()];
  Profiled = std::max(Profiled - Runs * Share, 0.0);
  Supposed = std::max(Supposed - Runs * (1 - Share), 0.0) + Runs * OpenShare;
}

void Decisions::addKept(const Site &S, const Function *Callee, double Share,
                        std::optional<Refusal> Why) {
  addCall("kept", S, Callee, Share);
  Rows << formatv("\t{0}\t{1}\n", Why ? Why->Name : "", Why ? Why->Reason : "");
}

Error Decisions::write(StringRef InlinedList) const {
  if (Path.empty())
    return Error::success();
  return writeToOutput(Path, [&](raw_ostream &OS) {
    OS << formatv("pibe-decisions\t1\t{0}\t{1}\t{2}\n",
                  opts::Policy == Policy::Paper ? "paper" : "guarded",
                  opts::Switches ? "switches" : "no-switches",
                  crc32(arrayRefFromStringRef(InlinedList)))
       << Text << "end\n";
    return Error::success();
  });
}
