// SPDX-License-Identifier: GPL-2.0
//
// How often each call runs. The counts are metadata on the call, so that they
// follow it when it is copied.

#ifndef PIBE_COUNTS_H
#define PIBE_COUNTS_H

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/IR/InstrTypes.h"

namespace pibe {

struct CallCount {
  /// Runs of this copy of the call.
  double Here = 0;
  /// Runs in the profile, of all the copies that inlining makes of it.
  double Profiled = 0;
};

CallCount getCount(const llvm::CallBase &Call);
void setCount(llvm::CallBase &Call, CallCount Count);

struct Target {
  llvm::Function *Callee;
  /// The fraction of the call's runs that go there.
  double Share;
};

/// The known targets of an indirect or static call, hottest first.
llvm::SmallVector<Target> getTargets(const llvm::CallBase &Call);
void setTargets(llvm::CallBase &Call, llvm::ArrayRef<Target> Targets);

/// Hottest first, with their shares of \p Total, or else of their sum.
llvm::SmallVector<Target>
rankTargets(const llvm::MapVector<llvm::Function *, double> &Runs,
            double Total = 0);

/// Add the runs of \p Call to the functions that it enters.
using EntryCounts = llvm::DenseMap<const llvm::Function *, double>;
void addEntries(const llvm::CallBase &Call, double Runs, EntryCounts &Entries);

} // namespace pibe

#endif
