// SPDX-License-Identifier: GPL-2.0

#ifndef PIBE_PASSES_H
#define PIBE_PASSES_H

#include "Cleanup.h"
#include "llvm/IR/PassManager.h"
#include "llvm/Support/Error.h"

namespace pibe {

/// Count every call, and describe the counters in __pibe_unit.
void instrument(llvm::Module &M);

/// Remove hot branches, and run \p Passes on each function that changed.
llvm::Error optimize(llvm::Module &M, llvm::ModuleAnalysisManager &MAM,
                     Cleanup &Passes);

} // namespace pibe

#endif
