/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _OBJTOOL_PIBE_VERIFY_H
#define _OBJTOOL_PIBE_VERIFY_H

#include "branches.h"

/* Report each branch that is not protected. Returns how many there are. */
unsigned int verify_branches(const struct branches *branches);

#endif /* _OBJTOOL_PIBE_VERIFY_H */
