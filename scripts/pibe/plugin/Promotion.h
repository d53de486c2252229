// SPDX-License-Identifier: GPL-2.0

#ifndef PIBE_PROMOTION_H
#define PIBE_PROMOTION_H

#include "llvm/IR/InstrTypes.h"

namespace pibe {

/// Put "if the target is \p Callee, call it directly" before the indirect
/// \p Call, of whose runs \p Share go there. Returns the direct call.
llvm::CallBase &promoteCall(llvm::CallBase &Call, llvm::Function &Callee,
                            double Share);

} // namespace pibe

#endif
