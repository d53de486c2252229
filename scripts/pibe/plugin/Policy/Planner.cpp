// SPDX-License-Identifier: GPL-2.0
//
// The default policy. At first every return and indirect call goes through a
// thunk. Three moves make one cheaper, each at a cost in bytes: promoting a
// target, switching a return, and inlining. The planner repeatedly makes the
// move that saves most time per byte, until the size budget is spent. For a
// switch it only sets bytes aside; objtool later chooses the arms.

#include "Policy/Policies.h"
#include "Support/Options.h"
#include "llvm/IR/Instructions.h"

using namespace llvm;
using namespace pibe;

static cl::opt<unsigned>
    SizeBudget("pibe-size-budget",
               cl::desc("Percentage by which the text may grow"));
static cl::opt<double>
    MinBudgetBytes("pibe-min-budget", cl::init(16384),
                   cl::desc("Bytes by which even a small module may grow"));
static cl::opt<unsigned>
    MaxCallerBytes("pibe-max-caller", cl::init(24576),
                   cl::desc("Bytes to which inlining may grow a function"));
static cl::opt<double>
    SwitchCycles("pibe-switch-cycles", cl::init(15),
                 cl::desc("Cost of a call and its switched return"));

static cl::opt<bool>
    SplitSlowPaths("pibe-split", cl::init(true),
                   cl::desc("Inline only the fast path of a function"));

static constexpr double ThunkCycles = 70, TailCallCycles = 3, CompareCycles = 1;
/// The size of a switch's arm with its entry in the plan, and of a promotion's
/// compare, guard and call.
static constexpr double ArmBytes = 80, PromotionBytes = 48;
/// An inlined copy is this much smaller than its function, as it needs no call
/// and saves no registers.
static constexpr double CallBytes = 24;
/// A gate costs its NOP and what it keeps LLVM from simplifying. Its size is
/// that of the NOP and of the jump back from the real call, which stays.
static constexpr double GateCycles = 2, GateBytes = 12;
/// Larger functions than this are taken to need registers saved.
static constexpr unsigned MaxFramelessBytes = 192;

namespace {

enum class Move { Promote, Switch, Inline };

class Planner {
public:
  Planner(Editor &E, double MaxBytes) : E(E), MaxBytes(MaxBytes) {}
  void run();

private:
  struct Quote {
    double Cycles = 0, Bytes = 1;
    double density() const { return Cycles / std::max(Bytes, 1.0); }
  };

  Quote quote(CallBase &Call, Move M);
  Quote quoteInlining(CallBase &Call);
  std::optional<Target> nextTarget(CallBase &Call);
  bool needsFrame(Function &F) const;
  void offer(CallBase &Call, Move M);
  void offer(ArrayRef<Site> Sites);
  void make(CallBase &Call, Move M);
  void inlineCall(CallBase &Call);
  double copyBytes(Function &F) {
    return SplitSlowPaths ? E.fastPathBytes(F) : E.bytes(F);
  }
  double bytesLeft() const {
    return MaxBytes - E.totalBytes() - Switched.size() * ArmBytes;
  }

  Editor &E;
  double MaxBytes;
  MoveQueue<Move> Queue;
  /// Calls for whose return switch bytes have been set aside.
  CallMap<bool> Switched;
};

} // namespace

std::optional<Target> Planner::nextTarget(CallBase &Call) {
  for (const Target &T : getTargets(Call))
    if (E.mayPromote(Call, *T.Callee))
      return T;
  return std::nullopt;
}

bool Planner::needsFrame(Function &F) const {
  return E.bytes(F) > MaxFramelessBytes ||
         any_of(sitesOf(F),
                [](const Site &S) { return !isSiblingCall(*S.Call); });
}

Planner::Quote Planner::quoteInlining(CallBase &Call) {
  Function &Callee = *Call.getCalledFunction();
  if (isRealCall(Call))
    return {};
  bool IsSibling = isSiblingCall(Call);
  // A dispatcher, which only chooses among tail calls, needs no stack frame.
  // With this callee inlined it would set one up on all its paths.
  if (IsSibling && 2 * getCount(Call).Here < E.entries(*Call.getFunction()) &&
      needsFrame(Callee)) {
    E.refuse(Call, Callee,
             {"Dispatcher",
              "the caller's other tail calls would pay for its frame"});
    return {};
  }
  double Cycles = IsSibling        ? TailCallCycles
                  : opts::Switches ? SwitchCycles
                                   : ThunkCycles;
  double Bytes = E.isLastUse(Call) ? 0 : copyBytes(Callee) - CallBytes;
  if (E.needsGate(Callee)) {
    Cycles -= GateCycles;
    Bytes = copyBytes(Callee) + GateBytes;
  }
  return {getCount(Call).Here * Cycles,
          Bytes - Switched.lookup(&Call) * ArmBytes};
}

Planner::Quote Planner::quote(CallBase &Call, Move M) {
  switch (M) {
  case Move::Promote:
    if (std::optional<Target> T = nextTarget(Call))
      // The compare costs time whenever the call goes elsewhere. So many
      // equally likely targets are better left to a switch, which searches a
      // tree.
      return {E.cautiousRuns(Call) *
                  (T->Share * ThunkCycles - (1 - T->Share) * CompareCycles),
              PromotionBytes};
    return {};
  case Move::Switch:
    // A memcpy() is no site once inlining has shown that it is short.
    if (!opts::Switches || Switched.lookup(&Call) || Call.doesNotReturn() ||
        !asSite(Call) || E.Wishes.leaveAlone(Call))
      return {};
    return {E.cautiousRuns(Call) * (ThunkCycles - SwitchCycles), ArmBytes};
  case Move::Inline:
    return quoteInlining(Call);
  }
  llvm_unreachable("unknown move");
}

void Planner::offer(CallBase &Call, Move M) {
  if (double Density = quote(Call, M).density(); Density > 0)
    Queue.push(Density, Call, M);
}

void Planner::offer(ArrayRef<Site> Sites) {
  for (const Site &S : Sites) {
    offer(*S.Call, S.Kind == SiteKind::Indirect ? Move::Promote : Move::Switch);
    if (S.callee())
      offer(*S.Call, Move::Inline);
  }
}

void Planner::inlineCall(CallBase &Call) {
  Function &Callee = *Call.getCalledFunction();
  bool Split = SplitSlowPaths && E.maySplitCallee(Call);
  if (!Split && !E.mayInline(Call))
    return;
  unsigned Copied = Split ? E.fastPathBytes(Callee) : E.bytes(Callee);
  if (E.bytes(*Call.getFunction()) + Copied > MaxCallerBytes &&
      Copied > ArmBytes)
    return E.refuse(Call, Callee,
                    {"CallerSize", "the caller would be too large"});
  if (Split) {
    for (const Site &S : E.split(Callee))
      offer(*S.Call, Move::Switch);
    if (!E.mayInline(Call))
      return;
  }

  // The calls left in the callee will run less, so decide on them afresh.
  SmallVector<CallBase *> Released;
  for (const Site &S : sitesOf(Callee))
    if (Switched.erase(S.Call) && !E.isLastUse(Call))
      Released.push_back(S.Call);
  Switched.erase(&Call);

  offer(E.inlineCall(Call));
  for (CallBase *Original : Released)
    offer(*Original, Move::Switch);
}

void Planner::make(CallBase &Call, Move M) {
  switch (M) {
  case Move::Promote:
    offer(*asSite(E.promote(Call, *nextTarget(Call)->Callee)));
    return offer(Call, Move::Promote);
  case Move::Switch:
    Switched[&Call] = true;
    // Inlining has become cheaper by the arm that it would save.
    if (asSite(Call)->callee())
      offer(Call, Move::Inline);
    return;
  case Move::Inline:
    return inlineCall(Call);
  }
}

void Planner::run() {
  for (Function &F : E.M)
    offer(sitesOf(F));

  while (auto Next = Queue.pop()) {
    auto &Call = *cast<CallBase>(Next->Call);
    Quote Now = quote(Call, Next->Move);
    if (Now.density() < Next->Priority)
      offer(Call, Next->Move);
    else if (Now.Bytes <= std::max(bytesLeft(), 0.0))
      make(Call, Next->Move);
    else if (Next->Move != Move::Switch && getCount(Call).Profiled)
      E.refuse(Call,
               Next->Move == Move::Inline ? *Call.getCalledFunction()
                                          : *nextTarget(Call)->Callee,
               {"SizeBudget", "the size budget is spent on better moves"});
  }
}

/// The default size budget. The amount of hot code hardly depends on the
/// config, so a large kernel needs a smaller share of its text.
static double defaultGrowth(double OriginalBytes) {
  constexpr double ShareOfSmall = 0.28, ShareOfLarge = 0.07, HotBytes = 1 << 20;
  // A traceable kernel starts smaller, by what LTO's own inlining would add.
  constexpr double ShareOfLto = 0.3;
  return std::min(ShareOfSmall * OriginalBytes,
                  HotBytes + ShareOfLarge * OriginalBytes) +
         (opts::Traceable ? ShareOfLto * OriginalBytes : 0);
}

double pibe::sizeLimit(double OriginalBytes) {
  double Growth = SizeBudget.getNumOccurrences()
                      ? OriginalBytes * SizeBudget / 100
                      : defaultGrowth(OriginalBytes);
  return OriginalBytes + std::max<double>(Growth, MinBudgetBytes);
}

void pibe::runPlanner(Editor &E, double MaxBytes) {
  Planner(E, MaxBytes).run();
}
