// SPDX-License-Identifier: GPL-2.0
//
// Records in the debug info what became of each call, so that samples of an
// optimised kernel give the edges that the counters would have counted.

#ifndef PIBE_DEBUGMARKS_H
#define PIBE_DEBUGMARKS_H

#include "llvm/IR/InstrTypes.h"

namespace pibe {

/// Bits of the copy identifier in a call's discriminator. LLVM's own passes
/// leave that part zero, and it is no part of a place.
enum DebugMark : unsigned { WasInlined = 1, WasIndirect = 2, ToSlowPath = 4 };

void addDebugMark(llvm::CallBase &Call, DebugMark Mark);

/// \p Call goes to a slow path that has just been split from its caller. Mark
/// it, and let the calls in the slow path keep their places.
void describeSlowPath(llvm::CallBase &Call);

} // namespace pibe

#endif
