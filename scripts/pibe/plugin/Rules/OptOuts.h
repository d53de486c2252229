// SPDX-License-Identifier: GPL-2.0
//
// The functions that the user has kept from the optimiser. They are protected
// like all others.

#ifndef PIBE_OPTOUTS_H
#define PIBE_OPTOUTS_H

#include "llvm/ADT/DenseSet.h"
#include "llvm/IR/InstrTypes.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Error.h"

namespace pibe {

using FunctionSet = llvm::DenseSet<const llvm::Function *>;

struct OptOuts {
  /// To be traced or patched, so never inlined or split.
  FunctionSet KeptWhole;
  /// No branch in these changes, nor any that leads to them.
  FunctionSet LeftAlone;

  /// \p Callee is needed only for a target of an indirect call.
  bool leaveAlone(const llvm::CallBase &Call,
                  const llvm::Function *Callee = nullptr) const;
};

/// Fails if a glob is malformed.
llvm::Expected<OptOuts> findOptOuts(const llvm::Module &M);

} // namespace pibe

#endif
