// SPDX-License-Identifier: GPL-2.0
//
// Reads a profile, and matches each of its edges with calls in this link. The
// result is left on the calls; see Counts.h.

#ifndef PIBE_PROFILE_H
#define PIBE_PROFILE_H

#include "Profile/Counts.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/PassManager.h"
#include "llvm/Support/Error.h"
#include <vector>

namespace pibe {

/// How well a profile matched this link.
struct ProfileFit {
  /// Sums of counts: of all edges, of those whose caller's file is part of this
  /// link, and of those that found their call.
  double Total = 0, InThisLink = 0, Matched = 0;
  /// The counts of all direct and indirect calls, and of the indirect alone, in
  /// any link, hottest first.
  std::vector<double> CallCounts, IndirectCounts;
};

/// Give each call its count from the profile at \p Path. That file is the
/// output of "pibe_kbuild prepare", which has already checked it.
llvm::Expected<ProfileFit> applyProfile(llvm::Module &M,
                                        llvm::FunctionAnalysisManager &FAM,
                                        llvm::StringRef Path);

/// Add a total of \p Runs calls, distributed as in the general profile at \p
/// Path. This is a guess at the workloads that the user's own profile has not
/// seen, so it is no error if little of it matches this kernel.
llvm::Error addGeneralProfile(llvm::Module &M,
                              llvm::FunctionAnalysisManager &FAM,
                              llvm::StringRef Path, double Runs,
                              EntryCounts &Entries);

} // namespace pibe

#endif
