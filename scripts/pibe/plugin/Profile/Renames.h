// SPDX-License-Identifier: GPL-2.0
//
// Finds the functions that have changed name or file since a profile was made.

#ifndef PIBE_RENAMES_H
#define PIBE_RENAMES_H

#include "Support/Sites.h"

namespace pibe {

/// A call by its names alone. With no frames, it only mentions a function.
struct NamedCall {
  Chain Frames;
  /// Empty if it is not fixed.
  llvm::StringRef Callee;
};

/// From the profile's FILE:NAME to this link's. The old one is never in the
/// link, nor the new one in the profile.
llvm::DenseMap<llvm::StringRef, llvm::StringRef>
findRenames(llvm::ArrayRef<NamedCall> Profiled,
            llvm::ArrayRef<NamedCall> Linked);

} // namespace pibe

#endif
