// Uses the shims as TensorFlow does, and prints each expectation that fails. `list END` prints the
// names in a folder whose path is written here, since Windows does not pass arguments as UTF-8.
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <memory>
#include <string>

#ifdef _WINDOWS_
#error "The shims' headers must not bring in <windows.h>."
#endif

static int failures = 0;
#define EXPECT(holds) (errno = 0, (holds) || (printf("%s (errno %d)\n", #holds, errno), ++failures))

static void list(const char* folder) {
  std::unique_ptr<DIR, int (*)(DIR*)> dir(opendir(folder), closedir);
  if (!EXPECT(dir != nullptr) || !dir) return;
  errno = 0;
  while (struct dirent* entry = readdir(dir.get())) printf("%s\n", entry->d_name);
  failures += errno != 0;
  EXPECT(readdir(dir.get()) == nullptr && errno == 0);
}

static void check_folders() {
  char target[8];
  EXPECT(!opendir("missing") && errno == ENOENT);
  EXPECT(!opendir("") && errno == ENOENT);
  EXPECT(!opendir("file") && errno == ENOTDIR);
  EXPECT(!opendir("\xff") && errno == EILSEQ);
  EXPECT(!readdir(nullptr) && errno == EBADF);
  EXPECT(closedir(nullptr) == -1 && errno == EBADF);
  EXPECT(readlink("missing", target, sizeof target) == -1 && errno == ENOENT);
  EXPECT(readlink("file", target, sizeof target) == -1 && errno == EINVAL);
  EXPECT(readlink("link", target, 2) == 2 && target[1] == ':');
}

static void check_libraries() {
  EXPECT(dlopen("libtpu.so", RTLD_NOW) == nullptr);
  EXPECT(strcmp(dlerror(), "Windows error 126") == 0 && dlerror() == nullptr);
  void* library = dlopen("kernel32.dll", RTLD_NOW);
  auto process_id = reinterpret_cast<unsigned long (*)()>(dlsym(library, "GetCurrentProcessId"));
  EXPECT(process_id && static_cast<int>(process_id()) == getpid());
  EXPECT(dlsym(library, "TfTpu_Initialize") == nullptr && dlerror() != nullptr);
  EXPECT(dlclose(library) == 0);
}

static void check_locks() {
  int first = open("file", O_RDWR), second = open("file", O_RDWR);
  EXPECT(lockf(first, F_TLOCK, 0) == 0);
  EXPECT(lockf(second, F_TLOCK, 0) == -1 && errno == EACCES);
  close(first);
  EXPECT(lockf(second, F_TLOCK, 0) == 0);
  EXPECT(lockf(-1, F_TLOCK, 0) == -1 && errno == EBADF);
}

static void check_shared_memory() {
  std::string name = "/shim_checks_" + std::to_string(getpid());
  int fd = shm_open(name.c_str(), O_CREAT | O_RDWR, S_IRUSR | S_IWUSR);
  EXPECT(ftruncate(fd, 8) == 0);
  void* written = mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (written != MAP_FAILED) memcpy(written, "pointer", 8);
  EXPECT(munmap(written, 8) == 0 && close(fd) == 0);

  fd = shm_open(name.c_str(), O_RDONLY, 0);
  void* read = mmap(nullptr, 8, PROT_READ, MAP_SHARED, fd, 0);
  EXPECT(read != MAP_FAILED && strcmp(static_cast<char*>(read), "pointer") == 0);
  EXPECT(munmap(read, 8) == 0 && close(fd) == 0);
  EXPECT(shm_unlink(name.c_str()) == 0);
  EXPECT(shm_open(name.c_str(), O_RDONLY, 0) == -1 && errno == ENOENT);
  EXPECT(shm_open("/../elsewhere", O_CREAT | O_RDWR, S_IWUSR) == -1 && errno == EINVAL);
  EXPECT(mmap(nullptr, 8, PROT_READ, MAP_SHARED, -1, 0) == MAP_FAILED && errno == EBADF);
}

static void check_variables() {
  EXPECT(setenv("SHIM", "first", 0) == 0 && setenv("SHIM", "second", 0) == 0);
  EXPECT(strcmp(getenv("SHIM"), "first") == 0);
  EXPECT(setenv("SHIM", "third", 1) == 0 && strcmp(getenv("SHIM"), "third") == 0);
  EXPECT(setenv("A=B", "", 1) == -1 && errno == EINVAL);
}

int main(int, char** arguments) {
  if (strcmp(arguments[1], "list") == 0) {
    list((std::string("dossier d'été") + arguments[2]).c_str());
  } else {
    check_folders();
    check_libraries();
    check_locks();
    check_shared_memory();
    check_variables();
  }
  return failures;
}
