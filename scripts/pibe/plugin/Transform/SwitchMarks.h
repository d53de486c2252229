// SPDX-License-Identifier: GPL-2.0
//
// Passes the counts of the remaining calls to objtool, which plans the
// switches.

#ifndef PIBE_SWITCHMARKS_H
#define PIBE_SWITCHMARKS_H

#include "Transform/Editor.h"

namespace pibe {

/// Tell objtool which calls are worth a switch, and that the stubs may take
/// \p StubShare of the size of the text.
void markSwitches(Editor &E, double StubShare);

} // namespace pibe

#endif
