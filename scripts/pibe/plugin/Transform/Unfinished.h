// SPDX-License-Identifier: GPL-2.0
//
// A live patch waits until no task is inside the old function, which it tells
// from the return addresses on each stack. An inlined copy leaves none. So each
// call carries a list of the functions that are unfinished while it runs: those
// whose frames it would have under it if nothing had been inlined or split.

#ifndef PIBE_UNFINISHED_H
#define PIBE_UNFINISHED_H

#include "Support/Sites.h"

namespace pibe {

/// Start the list of every call, before any function is changed.
void noteUnfinished(llvm::Module &M);

/// The list of \p Call. There is none if it is unknown, or in a kernel without
/// live patches.
llvm::Attribute unfinishedAt(const llvm::CallBase &Call);

/// \p Gained are the calls in an inlined copy, and \p Outer is the list of the
/// call that the copy has replaced.
void inheritUnfinished(llvm::ArrayRef<Site> Gained, llvm::Attribute Outer);

/// Give the call of a new slow path the list of the calls in that path.
void noteSlowPathCall(llvm::CallBase &Call);

/// Put the lists of the calls in \p F into the kernel's table.
void writeUnfinished(llvm::Function &F);

} // namespace pibe

#endif
