// SPDX-License-Identifier: GPL-2.0
//
// The changes, called moves, that a policy can make: promoting an indirect
// call, inlining a call, and splitting off slow paths. The editor checks them
// against the kernel's rules, keeps counts and sizes up to date, and leaves a
// remark for every decision. Which moves to make is up to the policy.

#ifndef PIBE_EDITOR_H
#define PIBE_EDITOR_H

#include "Output/Decisions.h"
#include "Output/InlinedList.h"
#include "Profile/Counts.h"
#include "Rules/KernelRules.h"
#include "Transform/Cleanup.h"
#include "Transform/Gates.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/IR/ValueHandle.h"
#include "llvm/IR/ValueMap.h"

namespace pibe {

/// CallMap drops an entry when its call is deleted. A plain map would pass the
/// entry on to a new call that happened to get the same address, and the output
/// would vary between runs. The keys are Values because ValueMap asserts that
/// whatever replaces a key has the key's type, even if it does not follow
/// replacements.
struct UntilDeleted : llvm::ValueMapConfig<const llvm::Value *> {
  enum { FollowRAUW = false };
};
template <typename T>
using CallMap = llvm::ValueMap<const llvm::Value *, T, UntilDeleted>;

class Editor {
public:
  /// How often the removed branches ran in the profile, and how many moves were
  /// made.
  struct Totals {
    double InlinedRuns = 0, PromotedRuns = 0;
    unsigned Inlined = 0, Promoted = 0;
  };

  Editor(llvm::Module &M, llvm::FunctionAnalysisManager &FAM,
         EntryCounts Entries, const OptOuts &Wishes, Decisions &Record);

  /// Whether the rules allow the move. If not, these emit a remark that says
  /// why.
  bool mayPromote(llvm::CallBase &Call, llvm::Function &Callee);
  bool mayInline(llvm::CallBase &Call);

  /// Record that the policy has decided against a move, and why.
  void refuse(llvm::CallBase &Call, const llvm::Function &Callee, Refusal Why);

  /// Returns the new direct call. \p Call stays, for the other targets.
  llvm::CallBase &promote(llvm::CallBase &Call, llvm::Function &Callee);

  /// Returns the calls that the caller gained, with their inherited counts. If
  /// the copy has a gate, its real call is among them. Deletes the callee if
  /// that was its last use.
  llvm::SmallVector<Site> inlineCall(llvm::CallBase &Call);

  /// Whether the callee has slow paths, and could be inlined without them.
  bool maySplitCallee(llvm::CallBase &Call);

  /// Move the slow paths out of \p F. Returns the calls to them.
  llvm::SmallVector<Site> split(llvm::Function &F);

  /// The size that \p F would have after split().
  unsigned fastPathBytes(llvm::Function &F);

  bool needsGate(const llvm::Function &F) const { return Rules.needsGate(F); }

  /// Whether inlining \p Call would delete its callee.
  bool isLastUse(const llvm::CallBase &Call) const;

  /// How often to assume that \p Call runs, erring on the high side. An inlined
  /// copy inherits an average over all the callers of its function, and may
  /// really run far more often than that.
  double cautiousRuns(const llvm::CallBase &Call) const;

  double entries(const llvm::Function &F) const { return Entries.lookup(&F); }
  unsigned bytes(const llvm::Function &F) const { return Bytes.lookup(&F); }
  double originalBytes() const { return OriginalBytes; }
  double totalBytes() const { return TotalBytes; }
  const Totals &totals() const { return Done; }
  const InlinedList &inlined() const { return Inlined; }

  void cleanUp(Cleanup &Passes);

  /// Leave the tables by which the kernel undoes inlining. No pass may run
  /// after this.
  void writeTables();

  /// Record the calls that are left, and the sizes that have changed.
  void recordOutcome();

  llvm::Module &M;
  llvm::FunctionAnalysisManager &FAM;
  const OptOuts &Wishes;

private:
  std::optional<Refusal> whyKept(const Site &S, llvm::Function *Callee);
  bool isRunningAway(const llvm::CallBase &Call) const;
  void noteChange(llvm::Function &F);
  void measure(const llvm::Function &F);

  KernelRules Rules;
  Decisions &Record;
  CallMap<Refusal> PolicyRefusals;
  EntryCounts Entries;
  llvm::DenseMap<const llvm::Function *, unsigned> Bytes, SlowBytes;
  double OriginalBytes, TotalBytes = 0;
  llvm::SetVector<llvm::Function *> Changed;
  InlinedList Inlined;
  PartMap Parts;
  Totals Done;
};

} // namespace pibe

#endif
