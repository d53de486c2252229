// SPDX-License-Identifier: GPL-2.0
//
// Inlining that the kernel can undo. A gate is a NOP before an inlined copy.
// While a tracer or a live patch is attached to the copied function, the kernel
// opens the gate: it turns the NOP into a jump to a real call of that function.

#ifndef PIBE_GATES_H
#define PIBE_GATES_H

#include "llvm/ADT/MapVector.h"
#include "llvm/IR/InstrTypes.h"

namespace pibe {

/// Put a gate before \p Call, which is about to be inlined. Returns the real
/// call.
llvm::CallBase &placeGate(llvm::CallBase &Call);

/// Whether \p Call runs only while its gate is open.
bool isRealCall(const llvm::CallBase &Call);

bool hasGate(const llvm::Function &F);

/// Let the gate of a copy also serve the copies that are nested in it, as far
/// as a task cannot linger on the way from one to the other.
void mergeGates(llvm::Function &F);

/// For each function that has copies, and each slow path: the function that it
/// is, or that it was split from.
using PartMap = llvm::MapVector<const llvm::Function *, const llvm::Function *>;

/// Give the gates their final assembly, and list them and \p Parts for the
/// kernel.
void writeGates(llvm::Module &M, const PartMap &Parts);

} // namespace pibe

#endif
