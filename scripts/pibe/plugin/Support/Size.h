// SPDX-License-Identifier: GPL-2.0
//
// Estimates the size of machine code from the IR, for the size budget.

#ifndef PIBE_SIZE_H
#define PIBE_SIZE_H

#include "llvm/IR/Function.h"

namespace pibe {

/// Bytes of machine code, roughly.
unsigned estimateBytes(const llvm::BasicBlock &Block);
unsigned estimateBytes(const llvm::Function &F);

} // namespace pibe

#endif
