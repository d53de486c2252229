// SPDX-License-Identifier: GPL-2.0
//
// The figures are averages over x86-64 kernel code.

#include "Support/Size.h"
#include "llvm/IR/IntrinsicInst.h"

using namespace llvm;

static unsigned estimateBytes(const Instruction &I) {
  if (auto *Intrinsic = dyn_cast<IntrinsicInst>(&I))
    if (Intrinsic->isAssumeLikeIntrinsic())
      return 0;
  if (auto *Call = dyn_cast<CallBase>(&I))
    return Call->isInlineAsm() ? 6 : 6 + 3 * Call->arg_size();
  if (auto *Switch = dyn_cast<SwitchInst>(&I))
    return 8 * Switch->getNumCases();
  if (auto *Address = dyn_cast<GetElementPtrInst>(&I))
    return Address->hasAllConstantIndices() ? 0 : 3;
  if (isa<AllocaInst, ExtractValueInst, FreezeInst, UnreachableInst>(I))
    return 0;
  return isa<CastInst, PHINode>(I) ? 2 : 4;
}

unsigned pibe::estimateBytes(const BasicBlock &Block) {
  unsigned Bytes = 0;
  for (const Instruction &I : Block)
    Bytes += ::estimateBytes(I);
  return Bytes;
}

unsigned pibe::estimateBytes(const Function &F) {
  unsigned Bytes = 0;
  for (const BasicBlock &Block : F)
    Bytes += estimateBytes(Block);
  return Bytes;
}
