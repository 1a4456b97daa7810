/* SPDX-License-Identifier: Apache-2.0
 * Shared memory on Windows: an object is a file in the user's temporary folder. */
#ifndef POSIX_SHIM_SYS_MMAN_H_
#define POSIX_SHIM_SYS_MMAN_H_

#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

/* MSVC has <sys/stat.h> without these. They are the modes that shm_open is given. */
#ifndef S_IRUSR
#define S_IRUSR _S_IREAD
#define S_IWUSR _S_IWRITE
#endif

#define PROT_READ 1
#define PROT_WRITE 2
#define MAP_SHARED 1
#define MAP_FAILED ((void*)(intptr_t)-1)

#ifdef __cplusplus
extern "C" {
#endif

int shm_open(const char* name, int flags, int mode);
/* Unlike POSIX's, this fails while the object is open. */
int shm_unlink(const char* name);
/* Only MAP_SHARED, and `offset` must be a multiple of 64 KiB. `hint` is ignored. */
void* mmap(void* hint, size_t length, int protection, int flags, int fd, int64_t offset);
/* Unmaps the whole of a mapping. */
int munmap(void* address, size_t length);

#ifdef __cplusplus
}
#endif
#endif
