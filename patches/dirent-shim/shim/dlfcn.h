/* SPDX-License-Identifier: Apache-2.0
 * Loading a DLL by POSIX's names. Windows binds every symbol at once, whatever the flags. */
#ifndef POSIX_SHIM_DLFCN_H_
#define POSIX_SHIM_DLFCN_H_

#define RTLD_LAZY 1
#define RTLD_NOW 2

#ifdef __cplusplus
extern "C" {
#endif

void* dlopen(const char* path, int flags);
void* dlsym(void* library, const char* name);
int dlclose(void* library);
/* This thread's last failure, once; NULL if there is none. */
char* dlerror(void);

#ifdef __cplusplus
}
#endif
#endif
