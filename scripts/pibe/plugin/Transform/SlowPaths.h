// SPDX-License-Identifier: GPL-2.0
//
// Partial inlining: move a function's slow paths into functions of their own,
// so that each copy of it holds only the fast path.

#ifndef PIBE_SLOWPATHS_H
#define PIBE_SLOWPATHS_H

#include "llvm/ADT/SmallVector.h"
#include "llvm/IR/InstrTypes.h"

namespace pibe {

/// How much smaller splitting would make \p F, which is entered \p Entries
/// times.
unsigned slowPathBytes(llvm::Function &F, double Entries);

/// Returns the calls to the new functions, with their counts.
llvm::SmallVector<llvm::CallBase *> splitSlowPaths(llvm::Function &F,
                                                   double Entries);

} // namespace pibe

#endif
