// SPDX-License-Identifier: GPL-2.0
//
// The entry point of an optimising link (-pibe-profile).

#ifndef PIBE_OPTIMIZE_H
#define PIBE_OPTIMIZE_H

#include "Transform/Cleanup.h"
#include "llvm/IR/PassManager.h"
#include "llvm/Support/Error.h"

namespace pibe {

/// Remove hot branches, and run \p Passes on each function that changed.
llvm::Error optimize(llvm::Module &M, llvm::ModuleAnalysisManager &MAM,
                     Cleanup &Passes);

} // namespace pibe

#endif
