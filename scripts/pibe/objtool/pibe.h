/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _OBJTOOL_PIBE_H
#define _OBJTOOL_PIBE_H

/* "objtool --pibe". Returns the exit status. */
int pibe_run(const char *name);

#endif /* _OBJTOOL_PIBE_H */
