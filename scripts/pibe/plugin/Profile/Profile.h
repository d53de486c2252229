// SPDX-License-Identifier: GPL-2.0
//
// Lays a profile's edges onto the calls of this link.

#ifndef PIBE_PROFILE_H
#define PIBE_PROFILE_H

#include "Profile/Counts.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Error.h"
#include <vector>

namespace pibe {

struct ProfileFit {
  /// Sums of counts: of all edges, of those whose caller's file is part of this
  /// link, and of those that found their call.
  double Total = 0, InThisLink = 0, Matched = 0;
  /// The counts of all direct and indirect calls, and of the indirect alone, in
  /// any link, hottest first.
  std::vector<double> CallCounts, IndirectCounts;
};

/// \p Path is the output of "pibe_kbuild prepare", which has checked it.
llvm::Expected<ProfileFit> applyProfile(llvm::Module &M, llvm::StringRef Path);

/// Add \p Runs calls in all, as another profile spreads them: a guess at the
/// workloads that the user's has not seen. It need not fit this kernel.
llvm::Error addGeneralProfile(llvm::Module &M, llvm::StringRef Path,
                              double Runs, EntryCounts &Entries);

} // namespace pibe

#endif
