// SPDX-License-Identifier: GPL-2.0
//
// The flags that several parts of the plugin read. A flag that only one file
// needs is defined in that file. opt takes flags on its command line. lld
// parses its own before it loads a plugin, so there they come from $PIBE_FLAGS.

#ifndef PIBE_OPTIONS_H
#define PIBE_OPTIONS_H

#include "llvm/Support/CommandLine.h"

namespace pibe {

/// The name under which every remark is filed.
inline constexpr const char *PassName = "pibe";

enum class Policy { Guarded, Paper };

namespace opts {
extern llvm::cl::list<std::string> Roots;
extern llvm::cl::opt<bool> Instrument, Vmlinux, Switches, Traceable,
    LivePatches, InlineLocks;
extern llvm::cl::opt<std::string> Profile, Report;
extern llvm::cl::opt<pibe::Policy> Policy;
extern llvm::cl::opt<unsigned> FrameLimit;
} // namespace opts

} // namespace pibe

#endif
