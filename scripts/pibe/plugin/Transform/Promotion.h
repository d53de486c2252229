// SPDX-License-Identifier: GPL-2.0

#ifndef PIBE_PROMOTION_H
#define PIBE_PROMOTION_H

#include "llvm/IR/InstrTypes.h"

namespace pibe {

/// Put "if the target is \p Callee, call it directly" before the indirect
/// \p Call, of whose runs \p Share go there. Returns the direct call.
llvm::CallBase &promoteCall(llvm::CallBase &Call, llvm::Function &Callee,
                            double Share);

/// Inlining may show which function a pointer holds, and then there is no
/// guess left to check or to guard. Returns whether \p F changed.
bool foldSettledGuesses(llvm::Function &F);

} // namespace pibe

#endif
