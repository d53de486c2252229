// SPDX-License-Identifier: GPL-2.0
//
// The entry point of a profiling link (-pibe-instrument).

#ifndef PIBE_INSTRUMENT_H
#define PIBE_INSTRUMENT_H

#include "llvm/IR/Module.h"

namespace pibe {

/// Count every call, and describe the counters in __pibe_unit.
void instrument(llvm::Module &M);

} // namespace pibe

#endif
