// SPDX-License-Identifier: GPL-2.0
//
// The tables by which the kernel finds inlined copies. Each row is a pair of
// addresses; kernel/pibe/tracing/tables.h says what they mean. Rows are written
// as assembly, because they name places inside functions, and because a pointer
// in the IR would make every function a target for indirect calls.

#ifndef PIBE_TABLES_H
#define PIBE_TABLES_H

#include "llvm/ADT/StringRef.h"
#include <string>

namespace pibe {

/// The assembly that adds one row to the table in \p Section.
std::string tableRow(llvm::StringRef Section, llvm::StringRef From,
                     llvm::StringRef To);

/// How assembly refers to the function that has this name in the IR.
std::string asmName(llvm::StringRef Name);

} // namespace pibe

#endif
