/* SPDX-License-Identifier: Apache-2.0
 * Listing a folder on Windows, as POSIX does. Names are UTF-8. */
#ifndef POSIX_SHIM_DIRENT_H_
#define POSIX_SHIM_DIRENT_H_

#ifdef __cplusplus
extern "C" {
#endif

typedef struct posix_shim_dir DIR;

struct dirent {
  /* A name has at most 260 UTF-16 units, and each takes at most three bytes. */
  char d_name[260 * 3 + 1];
};

DIR* opendir(const char* path);
/* NULL at the end, with errno unchanged, or on an error, with errno set. */
struct dirent* readdir(DIR* dir);
/* Not a macro: TensorFlow takes its address. */
int closedir(DIR* dir);

#ifdef __cplusplus
}
#endif
#endif
