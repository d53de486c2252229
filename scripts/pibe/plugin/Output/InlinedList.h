// SPDX-License-Identifier: GPL-2.0
//
// The functions whose entry points no longer see all of their calls, or whose
// code is in more than one place. The kernel warns of tracing them, and refuses
// to patch them.

#ifndef PIBE_INLINEDLIST_H
#define PIBE_INLINEDLIST_H

#include "llvm/IR/Module.h"
#include <set>

namespace pibe {

class InlinedList {
public:
  void add(const llvm::Function &F);

  /// The sorted symbols, each with a NUL.
  std::string text() const;

  /// Define __pibe_inlined: the text, and one more NUL.
  void define(llvm::Module &M) const;

private:
  std::set<std::string> Symbols;
};

} // namespace pibe

#endif
