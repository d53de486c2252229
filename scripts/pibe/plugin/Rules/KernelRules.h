// SPDX-License-Identifier: GPL-2.0
//
// What the kernel allows. LLVM's inliner and call promotion enforce none of it.

#ifndef PIBE_KERNELRULES_H
#define PIBE_KERNELRULES_H

#include "Rules/OptOuts.h"
#include "Support/Sites.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/IR/PassManager.h"

namespace pibe {

struct Refusal {
  const char *Name; ///< Of the remark.
  const char *Reason;
};

/// Init or exit text, whose memory is freed and reused.
bool isTransient(const llvm::Function &F);

/// Whether a counter may stand before this call.
bool isCounted(const Site &S);

/// __builtin_return_address(0), which is _RET_IP_.
bool isOwnReturnAddress(const llvm::Instruction &I);

/// Whether parts of \p F, and this block of it, may become other functions.
bool maySplit(const llvm::Function &F);
bool mayMove(const llvm::BasicBlock &Block);

class KernelRules {
public:
  KernelRules(llvm::Module &M, llvm::FunctionAnalysisManager &FAM,
              const OptOuts &Wishes);

  std::optional<Refusal> refusePromotion(const llvm::CallBase &Call,
                                         llvm::Function &Target) const;

  /// \p CalleeBytes is the estimated size of the callee's code.
  std::optional<Refusal> refuseInlining(llvm::CallBase &Call,
                                        unsigned CalleeBytes);

  /// Only if its fast path could then be inlined.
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
  llvm::DenseSet<const llvm::Value *> NoKprobe, ErrorInjectable, OddFrame;
  llvm::DenseMap<const llvm::Function *, uint64_t> GainedLocals;
  /// Inlining never changes these: it adds only code that passed them.
  llvm::DenseMap<const llvm::Function *, std::optional<Refusal>> Callees;
};

} // namespace pibe

#endif
