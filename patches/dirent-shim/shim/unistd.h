/* SPDX-License-Identifier: Apache-2.0
 * The part of <unistd.h> that TensorFlow's TPU loader uses. Paths are UTF-8. */
#ifndef POSIX_SHIM_UNISTD_H_
#define POSIX_SHIM_UNISTD_H_

#include <io.h>      /* close, open */
#include <process.h> /* getpid */
#include <stddef.h>
#include <stdint.h>

#define F_TLOCK 2

#ifdef __cplusplus
extern "C" {
#endif

/* Gives the link's final target, as an absolute path. */
ptrdiff_t readlink(const char* path, char* buffer, size_t size);
/* Only F_TLOCK with a length of 0, which locks the whole file until it is closed. */
int lockf(int fd, int command, int64_t length);
int ftruncate(int fd, int64_t length);
/* POSIX has this in <stdlib.h>. On Windows an empty value removes the variable. */
int setenv(const char* name, const char* value, int overwrite);

#ifdef __cplusplus
}
#endif
#endif
