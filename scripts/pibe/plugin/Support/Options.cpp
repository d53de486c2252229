// SPDX-License-Identifier: GPL-2.0

#include "Support/Options.h"

using namespace llvm;
using namespace pibe;

cl::list<std::string>
    opts::Roots("pibe-root", cl::desc("A directory to strip from file names"));
cl::opt<bool> opts::Instrument("pibe-instrument",
                               cl::desc("Count every call edge"));
cl::opt<bool> opts::Vmlinux("pibe-vmlinux",
                            cl::desc("This link is vmlinux, not a module"));
cl::opt<bool> opts::Switches("pibe-switches",
                             cl::desc("Leave calls for objtool to switch"));
cl::opt<bool> opts::Traceable("pibe-traceable",
                              cl::desc("Put a gate before each inlined copy"));
cl::opt<bool>
    opts::LivePatches("pibe-live-patches",
                      cl::desc("Record which calls lie within inlined copies"));
cl::opt<bool>
    opts::InlineLocks("pibe-inline-locks",
                      cl::desc("Nothing in this config looks for lock text"));
cl::opt<std::string>
    opts::Profile("pibe-profile",
                  cl::desc("Optimise with this checked, canonical profile"));
cl::opt<std::string> opts::Report("pibe-report",
                                  cl::desc("Write the totals to this file"));
cl::opt<Policy> opts::Policy(
    "pibe-policy", cl::desc("What to remove"), cl::init(Policy::Guarded),
    cl::values(clEnumValN(Policy::Guarded, "guarded", "by gain per byte"),
               clEnumValN(Policy::Paper, "paper", "as the paper, unguarded")));
cl::opt<unsigned> opts::FrameLimit("pibe-frame-limit", cl::init(2048),
                                   cl::desc("CONFIG_FRAME_WARN; 0 for none"));
