// SPDX-License-Identifier: GPL-2.0
//
// Turns an indirect call into a compare and a direct call to a likely target.

#ifndef PIBE_PROMOTION_H
#define PIBE_PROMOTION_H

#include "llvm/IR/InstrTypes.h"

namespace pibe {

/// Put "if the target is \p Callee, call it directly" before the indirect
/// \p Call, of whose runs \p Share go there. Returns the direct call.
llvm::CallBase &promoteCall(llvm::CallBase &Call, llvm::Function &Callee,
                            double Share);

/// Inlining may reveal which function a pointer holds. Remove the compares and
/// guards in \p F that are then no longer needed. Returns whether it changed.
bool foldSettledGuesses(llvm::Function &F);

} // namespace pibe

#endif
