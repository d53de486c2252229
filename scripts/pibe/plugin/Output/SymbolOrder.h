// SPDX-License-Identifier: GPL-2.0
//
// A live patch tells a module's symbols of one name apart by their order in its
// symbol table, where a build without LTO has them in the order of their files.

#ifndef PIBE_SYMBOLORDER_H
#define PIBE_SYMBOLORDER_H

#include "llvm/IR/Module.h"

namespace pibe {

/// Keep that order, whichever code comes to use a symbol first.
void pinSymbolOrder(llvm::Module &M);

} // namespace pibe

#endif
