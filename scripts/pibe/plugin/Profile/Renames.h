// SPDX-License-Identifier: GPL-2.0
//
// Finds the functions that have changed name or file since a profile was made.

#ifndef PIBE_RENAMES_H
#define PIBE_RENAMES_H

#include "Support/Sites.h"

namespace pibe {

/// A call, described only by names. An entry without frames is no call; it only
/// says that the function \p Callee exists.
struct NamedCall {
  Chain Frames;
  /// Empty if it is not fixed.
  llvm::StringRef Callee;
};

/// Returns a map from FILE:NAME in the profile to FILE:NAME in this link. It
/// maps only names that the link lacks, and only to names that the profile
/// lacks.
llvm::DenseMap<llvm::StringRef, llvm::StringRef>
findRenames(llvm::ArrayRef<NamedCall> Profiled,
            llvm::ArrayRef<NamedCall> Linked);

} // namespace pibe

#endif
