// SPDX-License-Identifier: GPL-2.0
//
// The moves that a policy can make. They keep counts and sizes up to date, obey
// the kernel's rules, and leave a remark for every decision.

#ifndef PIBE_EDITOR_H
#define PIBE_EDITOR_H

#include "Output/Decisions.h"
#include "Output/InlinedList.h"
#include "Profile/Counts.h"
#include "Rules/KernelRules.h"
#include "Transform/Cleanup.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/IR/ValueHandle.h"
#include "llvm/IR/ValueMap.h"

namespace pibe {

/// A new call may get a deleted one's address, in some runs and not in others.
/// The keys are values, since ValueMap asserts that what replaces a key has its
/// type, even if it does not follow.
struct UntilDeleted : llvm::ValueMapConfig<const llvm::Value *> {
  enum { FollowRAUW = false };
};
template <typename T>
using CallMap = llvm::ValueMap<const llvm::Value *, T, UntilDeleted>;

class Editor {
public:
  /// Runs in the profile of the branches removed, and the number of moves.
  struct Totals {
    double InlinedRuns = 0, PromotedRuns = 0;
    unsigned Inlined = 0, Promoted = 0;
  };

  Editor(llvm::Module &M, llvm::FunctionAnalysisManager &FAM,
         EntryCounts Entries, const OptOuts &Wishes, Decisions &Record);

  /// These say why not in a remark.
  bool mayPromote(llvm::CallBase &Call, llvm::Function &Callee);
  bool mayInline(llvm::CallBase &Call);

  /// Give a reason of the policy's own.
  void refuse(llvm::CallBase &Call, const llvm::Function &Callee, Refusal Why);

  /// Returns the new direct call. \p Call stays, for the other targets.
  llvm::CallBase &promote(llvm::CallBase &Call, llvm::Function &Callee);

  /// Returns the calls that the caller gained, with their inherited counts.
  /// Deletes the callee if that was its last use.
  llvm::SmallVector<Site> inlineCall(llvm::CallBase &Call);

  /// Whether the callee has slow paths, and could be inlined without them.
  bool maySplitCallee(llvm::CallBase &Call);

  /// Move the slow paths out of \p F. Returns the calls to them.
  llvm::SmallVector<Site> split(llvm::Function &F);

  /// The size that \p F would have after split().
  unsigned fastPathBytes(llvm::Function &F);

  /// Whether inlining \p Call would delete its callee.
  bool isLastUse(const llvm::CallBase &Call) const;

  /// The runs to allow for in a call. A copy inherits an average over all its
  /// function's callers, and may run far more often than that.
  double cautiousRuns(const llvm::CallBase &Call) const;

  double entries(const llvm::Function &F) const { return Entries.lookup(&F); }
  unsigned bytes(const llvm::Function &F) const { return Bytes.lookup(&F); }
  double originalBytes() const { return OriginalBytes; }
  double totalBytes() const { return TotalBytes; }
  const Totals &totals() const { return Done; }
  const InlinedList &inlined() const { return Inlined; }

  void cleanUp(Cleanup &Passes);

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
  Totals Done;
};

} // namespace pibe

#endif
