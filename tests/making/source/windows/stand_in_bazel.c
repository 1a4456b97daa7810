/* A stand-in for bazel.exe: its "build" puts the wheel NAME, from WHEEL, where Bazel would. */
#include <direct.h>
#include <stdio.h>
#include <string.h>
#include <windows.h>

int main(int count, char** words) {
  if (count == 2 && !strcmp(words[1], "--version")) return puts("bazel 6.5.0") < 0;
  const char* folders[] = {"bazel-bin", "jaxlib", "tools", "dist"};
  for (int level = 0; level < 4; level++) {
    _mkdir(folders[level]);
    _chdir(folders[level]);
  }
  puts("INFO: 3 processes: 1 internal, 2 local.");
  return !CopyFileA(WHEEL, NAME, FALSE);
}
