/* SPDX-License-Identifier: GPL-2.0 */
/* The kernel's small text files. A call that returns no error ends the test on one. */
#ifndef PIBE_FILES_H
#define PIBE_FILES_H

#include <stdbool.h>

#define PIBE_DIR	"/sys/kernel/debug/pibe/"

/* Both return the whole content, for free(). */
char *read_fd(int fd);
char *read_file(const char *path);

/* Both return 0 or an errno value. */
int try_open(const char *path, int flags);
int try_write(const char *path, const char *text);

void write_file(const char *path, const char *text);

/* The value of a key in the status file, or NULL. Valid until the next call. */
const char *status_value(const char *key);

/* Skip the whole program unless @path, which @option provides, is within reach. */
void require_file(const char *path, const char *option);

#endif /* PIBE_FILES_H */
