// SPDX-License-Identifier: GPL-2.0
//
// Derives the counts that a profile does not give: those of calls that cannot
// be counted, those of workloads that were not profiled, and those of branches.

#ifndef PIBE_INFERENCE_H
#define PIBE_INFERENCE_H

#include "Profile/Counts.h"
#include "llvm/IR/PassManager.h"

namespace pibe {

/// Give counts to the calls that can have no counter, from their counted
/// neighbours. Returns how often each function is entered.
EntryCounts inferUncounted(llvm::Module &M, llvm::FunctionAnalysisManager &FAM);

using CallRuns = llvm::MapVector<llvm::CallBase *, double>;

/// A profile has no edge for a call that LTO had inlined. Guess how often those
/// calls ran, from the \p Counted ones and from the \p Entries that these make.
CallRuns guessOnceInlined(llvm::Module &M, llvm::FunctionAnalysisManager &FAM,
                          const CallRuns &Counted, EntryCounts Entries);

/// Add \p Runs calls in all, as a guess at what workloads will run that the
/// profile has not seen.
void addUnseenCalls(llvm::Module &M, llvm::FunctionAnalysisManager &FAM,
                    double Runs, EntryCounts &Entries);

/// Weigh the branches of \p F whose outcome follows from its calls' counts.
void setBranchWeights(llvm::Function &F, double Entries);

} // namespace pibe

#endif
