/* SPDX-License-Identifier: Apache-2.0
 * The functions behind the headers in this folder. They are kept out of the headers so that
 * <windows.h> and its macros stay out of TensorFlow's code. This is valid C and valid C++. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <windows.h>

#include "dirent.h"
#include "dlfcn.h"
#include "sys/mman.h"
#include "unistd.h"

static int fail(int number) {
  errno = number;
  return -1;
}

static int fail_as(DWORD error) {
  switch (error) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_NAME:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH:
      return fail(ENOENT);
    case ERROR_ACCESS_DENIED:
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION:
      return fail(EACCES);
    case ERROR_DIRECTORY:
      return fail(ENOTDIR);
    case ERROR_FILENAME_EXCED_RANGE:
      return fail(ENAMETOOLONG);
    case ERROR_NOT_ENOUGH_MEMORY:
      return fail(ENOMEM);
    case ERROR_NO_UNICODE_TRANSLATION:
      return fail(EILSEQ);
    case ERROR_INVALID_PARAMETER:
    case ERROR_INVALID_ADDRESS:
    case ERROR_MAPPED_ALIGNMENT:
      return fail(EINVAL);
    default:
      return fail(EIO);
  }
}

/* UTF-8 as UTF-16, with room for `spare` more units. The caller frees it. */
static wchar_t* widen(const char* text, size_t spare) {
  int units = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
  wchar_t* wide = units ? (wchar_t*)calloc((size_t)units + spare, sizeof(wchar_t)) : NULL;
  if (wide) {
    MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, units);
  } else {
    fail(units ? ENOMEM : EILSEQ);
  }
  return wide;
}

/* The C runtime ends the process if it is given -1, which is what a failed open() returns. */
static HANDLE handle_of(int fd) {
  return fd < 0 ? INVALID_HANDLE_VALUE : (HANDLE)_get_osfhandle(fd);
}

/* dirent.h */

struct posix_shim_dir {
  HANDLE search; /* Invalid for a drive's root with nothing in it, not even "." */
  WIN32_FIND_DATAW found;
  int found_is_unread;
  struct dirent entry;
};

/* `path` has room for two more units. */
static int start_search(DIR* dir, wchar_t* path) {
  size_t end = wcslen(path);
  DWORD attributes;
  if (!end) return fail(ENOENT);
  attributes = GetFileAttributesW(path);
  if (attributes == INVALID_FILE_ATTRIBUTES) return fail_as(GetLastError());
  if (!(attributes & FILE_ATTRIBUTE_DIRECTORY)) return fail(ENOTDIR);
  if (!wcschr(L"\\/:", path[end - 1])) path[end++] = L'\\';
  path[end] = L'*';
  dir->search = FindFirstFileW(path, &dir->found);
  dir->found_is_unread = dir->search != INVALID_HANDLE_VALUE;
  if (dir->found_is_unread || GetLastError() == ERROR_FILE_NOT_FOUND) return 0;
  return fail_as(GetLastError());
}

DIR* opendir(const char* path) {
  wchar_t* wide = widen(path, 2);
  DIR* dir = wide ? (DIR*)calloc(1, sizeof(DIR)) : NULL;
  if (dir && start_search(dir, wide) != 0) {
    free(dir);
    dir = NULL;
  }
  free(wide);
  return dir;
}

struct dirent* readdir(DIR* dir) {
  if (!dir) {
    fail(EBADF);
    return NULL;
  }
  if (dir->search == INVALID_HANDLE_VALUE) return NULL;
  if (!dir->found_is_unread && !FindNextFileW(dir->search, &dir->found)) {
    if (GetLastError() != ERROR_NO_MORE_FILES) fail_as(GetLastError());
    return NULL;
  }
  dir->found_is_unread = 0;
  WideCharToMultiByte(CP_UTF8, 0, dir->found.cFileName, -1, dir->entry.d_name,
                      (int)sizeof dir->entry.d_name, NULL, NULL);
  return &dir->entry;
}

int closedir(DIR* dir) {
  if (!dir) return fail(EBADF);
  if (dir->search != INVALID_HANDLE_VALUE) FindClose(dir->search);
  free(dir);
  return 0;
}

/* dlfcn.h */

#ifdef _MSC_VER
#define PER_THREAD __declspec(thread)
#else
#define PER_THREAD __thread
#endif

static PER_THREAD DWORD loader_error;

void* dlopen(const char* path, int flags) {
  wchar_t* wide = path ? widen(path, 0) : NULL;
  HMODULE library = NULL;
  DWORD mode;
  (void)flags;
  /* A missing library is an answer for the caller, not a dialog box for the user. */
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);
  if (wide) library = LoadLibraryW(wide);
  if (!path) GetModuleHandleExW(0, NULL, &library);
  if (!library) loader_error = wide ? GetLastError() : ERROR_NO_UNICODE_TRANSLATION;
  SetThreadErrorMode(mode, NULL);
  free(wide);
  return library;
}

void* dlsym(void* library, const char* name) {
  FARPROC symbol = GetProcAddress((HMODULE)library, name);
  if (!symbol) loader_error = GetLastError();
  return (void*)(intptr_t)symbol;
}

int dlclose(void* library) {
  if (FreeLibrary((HMODULE)library)) return 0;
  loader_error = GetLastError();
  return -1;
}

char* dlerror(void) {
  static PER_THREAD char text[32];
  if (!loader_error) return NULL;
  snprintf(text, sizeof text, "Windows error %lu", loader_error);
  loader_error = 0;
  return text;
}

/* sys/mman.h */

enum { kLongestName = 255, kPathUnits = MAX_PATH + 1 + kLongestName + 1 };

static int object_path(const char* name, wchar_t path[kPathUnits]) {
  DWORD end = GetTempPathW(MAX_PATH + 1, path);
  if (!end || end > MAX_PATH) return fail(ENOENT);
  if (*name == '/') ++name;
  if (!*name || strpbrk(name, "/\\:")) return fail(EINVAL);
  if (strlen(name) > kLongestName) return fail(ENAMETOOLONG);
  if (MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, name, -1, path + end, kLongestName + 1)) {
    return 0;
  }
  return fail_as(GetLastError());
}

int shm_open(const char* name, int flags, int mode) {
  wchar_t path[kPathUnits];
  if (object_path(name, path) != 0) return -1;
  return _wopen(path, flags | _O_BINARY | _O_NOINHERIT, mode & (_S_IREAD | _S_IWRITE));
}

int shm_unlink(const char* name) {
  wchar_t path[kPathUnits];
  if (object_path(name, path) != 0) return -1;
  return DeleteFileW(path) ? 0 : fail_as(GetLastError());
}

static int map_view(HANDLE file, size_t length, int writable, uint64_t offset, void** view) {
  HANDLE mapping;
  DWORD error;
  if (file == INVALID_HANDLE_VALUE) return fail(EBADF);
  mapping = CreateFileMappingW(file, NULL, writable ? PAGE_READWRITE : PAGE_READONLY, 0, 0, NULL);
  if (!mapping) return fail_as(GetLastError());
  *view = MapViewOfFile(mapping, writable ? FILE_MAP_WRITE : FILE_MAP_READ, (DWORD)(offset >> 32),
                        (DWORD)offset, length);
  error = GetLastError();
  CloseHandle(mapping); /* The view keeps the mapping alive. */
  return *view ? 0 : fail_as(error);
}

void* mmap(void* hint, size_t length, int protection, int flags, int fd, int64_t offset) {
  void* view = NULL;
  int valid = flags == MAP_SHARED && length && offset >= 0;
  int status = valid ? map_view(handle_of(fd), length, protection & PROT_WRITE, offset, &view)
                     : fail(EINVAL);
  (void)hint;
  return status == 0 ? view : MAP_FAILED;
}

int munmap(void* address, size_t length) {
  (void)length;
  return UnmapViewOfFile(address) ? 0 : fail(EINVAL);
}

/* unistd.h */

static ptrdiff_t final_target(const wchar_t* link, char* buffer, size_t size) {
  wchar_t wide[4096];
  char target[3 * 4096];
  DWORD units;
  size_t length;
  int skip;
  HANDLE file = CreateFileW(link, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                            OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
  if (file == INVALID_HANDLE_VALUE) return fail_as(GetLastError());
  units = GetFinalPathNameByHandleW(file, wide, ARRAYSIZE(wide), 0);
  CloseHandle(file);
  if (!units || units >= ARRAYSIZE(wide)) return fail(units ? ENAMETOOLONG : EIO);
  skip = units > 5 && wide[5] == L':' ? 4 : 0; /* \\?\C:\folder is C:\folder */
  WideCharToMultiByte(CP_UTF8, 0, wide + skip, -1, target, (int)sizeof target, NULL, NULL);
  length = strlen(target) < size ? strlen(target) : size;
  memcpy(buffer, target, length);
  return (ptrdiff_t)length;
}

ptrdiff_t readlink(const char* path, char* buffer, size_t size) {
  wchar_t* wide = widen(path, 0);
  DWORD attributes;
  ptrdiff_t result;
  if (!wide) return -1;
  attributes = GetFileAttributesW(wide);
  if (attributes == INVALID_FILE_ATTRIBUTES) {
    result = fail_as(GetLastError());
  } else if (attributes & FILE_ATTRIBUTE_REPARSE_POINT) {
    result = final_target(wide, buffer, size);
  } else {
    result = fail(EINVAL);
  }
  free(wide);
  return result;
}

int lockf(int fd, int command, int64_t length) {
  HANDLE file = handle_of(fd);
  if (file == INVALID_HANDLE_VALUE) return fail(EBADF);
  if (command != F_TLOCK || length != 0) return fail(EINVAL);
  return LockFile(file, 0, 0, MAXDWORD, MAXLONG) ? 0 : fail_as(GetLastError());
}

int ftruncate(int fd, int64_t length) {
  int error = fd < 0 ? EBADF : length < 0 ? EINVAL : _chsize_s(fd, length);
  return error ? fail(error) : 0;
}

int setenv(const char* name, const char* value, int overwrite) {
  int error;
  if (!name || !*name || strchr(name, '=')) return fail(EINVAL);
  error = overwrite || !getenv(name) ? _putenv_s(name, value) : 0;
  return error ? fail(error) : 0;
}
