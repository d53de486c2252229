// SPDX-License-Identifier: GPL-2.0
//
// Simplifies what inlining and promotion open up. It takes away no call that
// would have run: a tracer may be waiting for it, and a live patch may give the
// callee something to do.

#ifndef PIBE_CLEANUP_H
#define PIBE_CLEANUP_H

#include "llvm/IR/PassManager.h"

namespace llvm {
class PassBuilder;
} // namespace llvm

namespace pibe {

/// Forget what LLVM has concluded from the bodies of functions.
void makeCalleesOpaque(llvm::Module &M, llvm::ModuleAnalysisManager &MAM);

class Cleanup {
public:
  explicit Cleanup(llvm::PassBuilder &PB);
  void run(llvm::Function &F, llvm::FunctionAnalysisManager &FAM);

private:
  llvm::FunctionPassManager Passes;
};

} // namespace pibe

#endif
