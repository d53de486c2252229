// SPDX-License-Identifier: GPL-2.0

#include "Transform/Editor.h"
#include "Output/DebugMarks.h"
#include "Support/Options.h"
#include "Support/Size.h"
#include "Transform/Promotion.h"
#include "Transform/SlowPaths.h"
#include "Transform/Unfinished.h"
#include "llvm/Analysis/OptimizationRemarkEmitter.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace llvm;
using namespace pibe;
using ore::NV;

static cl::opt<bool>
    MergeGates("pibe-merge-gates", cl::init(true),
               cl::desc("Let one gate serve the copies nested behind it"));
static cl::opt<double> AttachedShare(
    "pibe-attached", cl::init(2),
    cl::desc("Percentage of the time for which a gate is taken to be open"));

/// cautiousRuns() assumes at least this fraction of the most that a copy could
/// run.
static constexpr double Caution = 0.1;
/// The shares of a call's targets may fall short of 1 by this much.
static constexpr double RoundingError = 1e-6;

Editor::Editor(Module &M, FunctionAnalysisManager &FAM, EntryCounts Entries,
               const OptOuts &Wishes, Decisions &Record)
    : M(M), FAM(FAM), Wishes(Wishes), Rules(M, FAM, Wishes), Record(Record),
      Entries(std::move(Entries)) {
  for (const Function &F : M)
    measure(F);
  OriginalBytes = TotalBytes;
}

void Editor::measure(const Function &F) {
  unsigned &Size = Bytes[&F];
  TotalBytes -= Size;
  Size = estimateBytes(F);
  TotalBytes += Size;
}

void Editor::noteChange(Function &F) {
  Changed.insert(&F);
  FAM.invalidate(F, PreservedAnalyses::none());
  measure(F);
}

static uint64_t shownCount(double Runs) {
  return std::min(Runs + 0.5, static_cast<double>(INT64_MAX));
}

static void remarkRefusal(CallBase &Call, const Function &Callee, Refusal Why) {
  OptimizationRemarkEmitter(Call.getFunction(), nullptr).emit([&] {
    return OptimizationRemarkMissed(PassName, Why.Name, &Call)
           << NV("Callee", &Callee)
           << (Call.isIndirectCall() ? " not promoted in "
                                     : " not inlined into ")
           << NV("Caller", Call.getFunction()) << ": " << Why.Reason << " ["
           << Why.Name << "]";
  });
}

void Editor::refuse(CallBase &Call, const Function &Callee, Refusal Why) {
  remarkRefusal(Call, Callee, Why);
  PolicyRefusals[&Call] = Why;
}

static void remark(CallBase &Call, const char *Name, StringRef Verb) {
  OptimizationRemarkEmitter(Call.getFunction(), nullptr).emit([&] {
    return OptimizationRemark(PassName, Name, &Call)
           << NV("Callee", Call.getCalledFunction()) << Verb
           << NV("Caller", Call.getFunction()) << " with count "
           << NV("Count", shownCount(getCount(Call).Here));
  });
}

bool Editor::mayPromote(CallBase &Call, Function &Callee) {
  std::optional<Refusal> Why = Rules.refusePromotion(Call, Callee);
  if (Why)
    remarkRefusal(Call, Callee, *Why);
  return !Why;
}

/// A backstop on growth, so that the link ends even if a wrong profile misleads
/// the policy.
bool Editor::isRunningAway(const CallBase &Call) const {
  constexpr double MaxGrowth = 4, SpareBytes = 1 << 16;
  constexpr double BytesPerInlining = 16, SpareInlinings = 512;
  constexpr unsigned MaxFunctionBytes = 1 << 18;
  return TotalBytes > MaxGrowth * OriginalBytes + SpareBytes ||
         Done.Inlined > OriginalBytes / BytesPerInlining + SpareInlinings ||
         bytes(*Call.getFunction()) + bytes(*Call.getCalledFunction()) >
             MaxFunctionBytes;
}

bool Editor::mayInline(CallBase &Call) {
  Function &Callee = *Call.getCalledFunction();
  if (std::optional<Refusal> Why = Rules.refuseInlining(Call, bytes(Callee)))
    remarkRefusal(Call, Callee, *Why);
  else if (isRunningAway(Call))
    refuse(Call, Callee,
           {"Runaway", "inlining has gone further than any real profile asks"});
  else
    return true;
  return false;
}

CallBase &Editor::promote(CallBase &Call, Function &Callee) {
  SmallVector<Target> Others = getTargets(Call);
  auto *Chosen =
      find_if(Others, [&](const Target &T) { return T.Callee == &Callee; });
  double Share = std::min(Chosen->Share, 1.0), Rest = 1 - Share;
  Others.erase(Chosen);
  for (Target &T : Others)
    T.Share /= std::max(Rest, T.Share);

  CallCount Count = getCount(Call);
  CallBase &Direct = promoteCall(Call, Callee, Share);
  addDebugMark(Direct, WasIndirect);
  setCount(Direct, {Count.Here * Share, Count.Profiled * Share});
  setCount(Call, {Count.Here * Rest, Count.Profiled * Rest});
  setTargets(Call, Others);

  remark(Direct, "Promoted", " promoted in ");
  Done.Promoted++;
  Done.PromotedRuns += std::min(Count.Here, Count.Profiled) * Share;
  noteChange(*Call.getFunction());
  return Direct;
}

unsigned Editor::fastPathBytes(Function &F) {
  auto [Slow, IsNew] = SlowBytes.try_emplace(&F);
  if (IsNew)
    Slow->second = slowPathBytes(F, entries(F));
  return bytes(F) - std::min(Slow->second, bytes(F));
}

bool Editor::maySplitCallee(CallBase &Call) {
  Function &Callee = *Call.getCalledFunction();
  return !isLastUse(Call) && fastPathBytes(Callee) < bytes(Callee) &&
         !isRunningAway(Call) &&
         Rules.maySplitCallee(Call, fastPathBytes(Callee));
}

SmallVector<Site> Editor::split(Function &F) {
  SmallVector<Site> Added;
  for (CallBase *Call : splitSlowPaths(F, entries(F))) {
    Function &Slow = *Call->getCalledFunction();
    Entries[&Slow] = getCount(*Call).Here;
    SlowBytes[&Slow] = 0;
    describeSlowPath(*Call);
    remark(*Call, "Split", " split from ");
    Record.addFunction(Slow, 0);
    noteSlowPathCall(*Call);
    Inlined.add(F);
    if (needsGate(F)) {
      Parts[&F] = &F;
      Parts[&Slow] = &F;
    }
    noteChange(Slow);
    Added.push_back(*asSite(*Call));
  }
  SlowBytes[&F] = 0;
  noteChange(F);
  return Added;
}

/// Inlining may show which function a pointer holds.
static void markIfOnceIndirect(const Site &S) {
  if (S.Kind == SiteKind::Direct && !getTargets(*S.Call).empty())
    addDebugMark(*S.Call, WasIndirect);
}

/// Replace _RET_IP_ in an inlined copy by the current address, which is in the
/// caller that the callee would have returned to. The unused operand keeps LLVM
/// from merging the addresses of different copies.
static void replaceReturnAddress(CallBase &Intrinsic, const DebugLoc &Where,
                                 unsigned Copy) {
  Value *Unique =
      ConstantInt::get(Type::getInt32Ty(Intrinsic.getContext()), Copy);
  auto *Here = CallInst::Create(
      InlineAsm::get(
          FunctionType::get(Intrinsic.getType(), Unique->getType(), false),
          "leaq 0(%rip), $0", "=r,i", /*hasSideEffects=*/false),
      Unique, "", Intrinsic.getIterator());
  Here->setDebugLoc(Where);
  Here->setDoesNotAccessMemory();
  Here->setDoesNotThrow();
  Here->addFnAttr(Attribute::WillReturn);
  Intrinsic.replaceAllUsesWith(Here);
  Intrinsic.eraseFromParent();
}

bool Editor::isLastUse(const CallBase &Call) const {
  const Function &Callee = *Call.getCalledFunction();
  return Callee.hasLocalLinkage() && Callee.hasOneUse() && !needsGate(Callee);
}

double Editor::cautiousRuns(const CallBase &Call) const {
  CallCount Count = getCount(Call);
  return std::max(Count.Here, Caution * std::min(Count.Profiled,
                                                 entries(*Call.getFunction())));
}

SmallVector<Site> Editor::inlineCall(CallBase &Call) {
  Function &Caller = *Call.getFunction(), &Callee = *Call.getCalledFunction();
  CallCount Count = getCount(Call);
  bool LastUse = isLastUse(Call);
  double Entered = std::max(entries(Callee), Count.Here);
  double Share = LastUse || Entered == 0 ? 1 : Count.Here / Entered;
  remark(Call, "Inlined", " inlined into ");
  Record.addInlined(*asSite(Call), needsGate(Callee) ? AttachedShare / 100 : 0);

  // The copies take their share of each count with them.
  SmallVector<std::pair<CallBase *, CallCount>> Originals;
  for (const Site &S : sitesOf(Callee))
    if (CallCount Whole = getCount(*S.Call); Whole.Here || Whole.Profiled) {
      Originals.emplace_back(S.Call, Whole);
      setCount(*S.Call, {Whole.Here * Share, Whole.Profiled});
    }

  // Agents stay attached for months, so the real call and the original that it
  // runs keep some weight, by which they earn switches of their own.
  SmallVector<Site> Gained;
  double Left = 1 - Share;
  if (needsGate(Callee)) {
    double Open = AttachedShare / 100;
    CallBase &Real = placeGate(Call);
    setCount(Real, {Count.Here * Open, Count.Profiled * Open});
    Gained.push_back(*asSite(Real));
    Left += Share * Open;
    Parts[&Callee] = &Callee;
  }
  size_t FirstCopied = Gained.size();
  Attribute Unfinished = unfinishedAt(Call);

  // The copy lands between these two, in the order of the blocks.
  Instruction *Before = Call.getPrevNode();
  BasicBlock *First = Call.getParent();
  Instruction *After = Call.getNextNode();
  BasicBlock *End = First->getNextNode();
  DebugLoc Where = Call.getDebugLoc();
  addDebugMark(Call, WasInlined);
  Inlined.add(Callee);
  Rules.noteInlining(Call);
  InlineFunctionInfo Info(nullptr, nullptr, nullptr, nullptr,
                          /*UpdateProfile=*/false);
  InlineResult Result = InlineFunction(Call, Info, /*MergeAttributes=*/true);
  if (!Result.isSuccess())
    report_fatal_error(Twine("pibe: ") + Result.getFailureReason());

  SmallVector<CallBase *> ReturnAddresses;
  bool Inside = !Before;
  for (BasicBlock *Block = First; Block != End; Block = Block->getNextNode())
    for (Instruction &I : *Block) {
      Inside &= &I != After;
      if (std::optional<Site> S = Inside ? asSite(I) : std::nullopt)
        Gained.push_back(*S);
      if (Inside && isOwnReturnAddress(I))
        ReturnAddresses.push_back(cast<CallBase>(&I));
      Inside |= &I == Before;
    }
  for_each(Gained, markIfOnceIndirect);
  inheritUnfinished(ArrayRef(Gained).drop_front(FirstCopied), Unfinished);
  for (CallBase *Address : ReturnAddresses)
    replaceReturnAddress(*Address, Where, Done.Inlined);

  for (auto [Original, Whole] : Originals)
    setCount(*Original, {Whole.Here * Left, Whole.Profiled});
  Entries[&Callee] = Entered * Left;
  Done.Inlined++;
  Done.InlinedRuns += std::min(Count.Here, Count.Profiled);
  noteChange(Caller);

  if (LastUse) {
    Changed.remove(&Callee);
    FAM.clear(Callee, Callee.getName());
    TotalBytes -= bytes(Callee);
    // Splitting makes functions, and one of them may get this address.
    Bytes.erase(&Callee);
    SlowBytes.erase(&Callee);
    Rules.forget(Callee);
    Callee.eraseFromParent();
  }
  return Gained;
}

void Editor::cleanUp(Cleanup &Passes) {
  for (Function *F : Changed) {
    if (MergeGates && hasGate(*F)) {
      mergeGates(*F);
      FAM.invalidate(*F, PreservedAnalyses::none());
    }
    Passes.run(*F, FAM);
    for_each(sitesOf(*F), markIfOnceIndirect);
    measure(*F);
  }
}

void Editor::writeTables() {
  for (Function *F : Changed)
    if (hasGate(*F) || (Parts.contains(F) && Parts[F] != F))
      writeUnfinished(*F);
  writeGates(M, Parts);
}

/// Why \p S was not optimised. A policy may give up before it asks the rules.
/// If the rules forbid the move too, theirs is the more useful reason, since no
/// larger budget would help.
std::optional<Refusal> Editor::whyKept(const Site &S, Function *Callee) {
  std::optional<Refusal> Why;
  if (Callee && S.Kind == SiteKind::Indirect)
    Why = Rules.refusePromotion(*S.Call, *Callee);
  else if (S.callee())
    Why = Rules.refuseInlining(*S.Call, bytes(*Callee));
  if (auto It = PolicyRefusals.find(S.Call); !Why && It != PolicyRefusals.end())
    Why = It->second;
  return Why;
}

void Editor::recordOutcome() {
  for (Function *F : Changed)
    Record.addNewSize(*F, bytes(*F));
  for (Function &F : M)
    for (const Site &S : sitesOf(F)) {
      if (!Decisions::isWorthARow(S) || isRealCall(*S.Call))
        continue;
      SmallVector<Target> Targets;
      if (!S.hasFixedCallee())
        Targets = getTargets(*S.Call);
      double Rest = 1;
      for (const Target &T : Targets)
        Rest -= T.Share;
      // An indirect call may also go to functions of other links.
      if (Targets.empty() || Rest > RoundingError)
        Targets.push_back({S.callee(), Rest});
      for (const Target &T : Targets)
        Record.addKept(S, T.Callee, T.Share, whyKept(S, T.Callee));
    }
}
