// SPDX-License-Identifier: GPL-2.0
//
// Simplifies a function after inlining and promotion have changed it. The
// cleanup must not remove a call that would have run, even to an empty
// function: a tracer may be watching it, and a live patch may give it something
// to do.

#ifndef PIBE_CLEANUP_H
#define PIBE_CLEANUP_H

#include "llvm/IR/PassManager.h"

namespace llvm {
class PassBuilder;
} // namespace llvm

namespace pibe {

/// Drop what LLVM has inferred from the bodies of functions, so that the
/// cleanup cannot remove or simplify calls on the strength of it.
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
