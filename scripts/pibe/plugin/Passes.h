// SPDX-License-Identifier: GPL-2.0

#ifndef PIBE_PASSES_H
#define PIBE_PASSES_H

#include "llvm/IR/PassManager.h"
#include "llvm/Support/Error.h"

namespace pibe {

/// Count every call, and describe the counters in __pibe_unit.
void instrument(llvm::Module &M);

/// Remove hot branches, and run \p Cleanup on each function that changed.
llvm::Error optimize(llvm::Module &M, llvm::FunctionAnalysisManager &FAM,
                     llvm::FunctionPassManager &Cleanup);

} // namespace pibe

#endif
