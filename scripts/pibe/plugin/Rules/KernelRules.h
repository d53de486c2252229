// SPDX-License-Identifier: GPL-2.0
//
// The kernel's rules on what may be counted, promoted, inlined and split.
// LLVM's inliner and call promotion know none of them, so every change that the
// plugin makes is checked here first.

#ifndef PIBE_KERNELRULES_H
#define PIBE_KERNELRULES_H

#include "Rules/OptOuts.h"
#include "Support/Sites.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/IR/PassManager.h"

namespace pibe {

/// Why a change was not made. Both strings appear in remarks and "pibe
/// explain".
struct Refusal {
  const char *Name; ///< Of the remark.
  const char *Reason;
};

/// Whether \p F is init or exit text, whose memory is freed and reused.
bool isTransient(const llvm::Function &F);

/// Whether a counter may stand before this call.
bool isCounted(const Site &S);

/// Whether \p I is __builtin_return_address(0), which is the kernel's _RET_IP_.
bool isOwnReturnAddress(const llvm::Instruction &I);

/// Whether slow paths may be moved out of \p F, and whether \p Block may be
/// part of such a path.
bool maySplit(const llvm::Function &F);
bool mayMove(const llvm::BasicBlock &Block);

class KernelRules {
public:
  KernelRules(llvm::Module &M, llvm::FunctionAnalysisManager &FAM,
              const OptOuts &Wishes);

  /// Whether a tracer or a live patch could attach to \p F, so that every copy
  /// of it needs a gate.
  bool needsGate(const llvm::Function &F) const;

  std::optional<Refusal> refusePromotion(const llvm::CallBase &Call,
                                         llvm::Function &Target) const;

  /// \p CalleeBytes is the estimated size of the callee's code.
  std::optional<Refusal> refuseInlining(llvm::CallBase &Call,
                                        unsigned CalleeBytes);

  /// Whether the callee may be split. That is allowed only if its fast path
  /// could then be inlined at \p Call.
  bool maySplitCallee(llvm::CallBase &Call, unsigned FastPathBytes);

  /// Call these before \p Call is inlined, and before \p F is deleted.
  void noteInlining(const llvm::CallBase &Call);
  void forget(const llvm::Function &F);

private:
  std::optional<Refusal> refuseCallee(llvm::Function &Callee) const;
  std::optional<Refusal> refuseSettings(llvm::Function &Caller,
                                        llvm::Function &Callee) const;
  std::optional<Refusal> refuseFrames(const llvm::Function &Caller,
                                      const llvm::Function &Callee) const;

  llvm::FunctionAnalysisManager &FAM;
  const OptOuts &Wishes;
  llvm::DenseSet<const llvm::Value *> NoKprobe, OddFrame;
  llvm::DenseMap<const llvm::Function *, uint64_t> GainedLocals;
  /// The cached verdict on each callee. Inlining into a function does not
  /// change its verdict, since it adds only code that has passed the same
  /// checks.
  llvm::DenseMap<const llvm::Function *, std::optional<Refusal>> Callees;
};

} // namespace pibe

#endif
