// SPDX-License-Identifier: GPL-2.0
//
// The functions that the user has excluded from optimisation, with
// CONFIG_PIBE_KEEP_WHOLE or CONFIG_PIBE_NO_OPTIMIZE. Their branches still go
// through thunks like all others.

#ifndef PIBE_OPTOUTS_H
#define PIBE_OPTOUTS_H

#include "llvm/ADT/DenseSet.h"
#include "llvm/IR/InstrTypes.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Error.h"

namespace pibe {

using FunctionSet = llvm::DenseSet<const llvm::Function *>;

struct OptOuts {
  /// These are never inlined or split, so that they can be traced or patched.
  FunctionSet KeptWhole;
  /// No branch in these is changed, nor any branch that leads to them.
  FunctionSet LeftAlone;

  /// Whether \p Call is in, or goes to, a function that is to be left alone.
  /// For an indirect call, pass the target in question as \p Callee.
  bool leaveAlone(const llvm::CallBase &Call,
                  const llvm::Function *Callee = nullptr) const;
};

/// Fails if a glob is malformed.
llvm::Expected<OptOuts> findOptOuts(const llvm::Module &M);

} // namespace pibe

#endif
