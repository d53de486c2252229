// SPDX-License-Identifier: GPL-2.0
//
// What is spelled differently in LLVM 19 and 22.

#ifndef PIBE_LLVMVERSIONS_H
#define PIBE_LLVMVERSIONS_H

#include "llvm/Config/llvm-config.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#if LLVM_VERSION_MAJOR >= 22
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

namespace pibe {

#if LLVM_VERSION_MAJOR >= 22
using llvm::sys::path::make_absolute;
#else
using llvm::sys::fs::make_absolute;
#endif

/// Ends the process if a flag is wrong.
inline void parseFlagsFrom(const char *Variable, const char *Program) {
#if LLVM_VERSION_MAJOR >= 22
  llvm::cl::ParseCommandLineOptions(1, &Program, "", nullptr, nullptr,
                                    Variable);
#else
  llvm::cl::ParseCommandLineOptions(1, &Program, "", nullptr, Variable);
#endif
}

} // namespace pibe

#endif
