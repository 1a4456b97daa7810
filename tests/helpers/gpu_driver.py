"""A stand-in for a GPU's driver, with the function names of CUDA and HIP and none of their code."""

import os
import subprocess

# Each answer is read from a file in the folder STAND_IN_GPU, so that it can change during a run.
_SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>

static int answer(const char *name, int usual) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN_GPU"), name);
  FILE *file = fopen(path, "r");
  if (file) {
    if (fscanf(file, "%d", &usual) != 1) abort();
    fclose(file);
  }
  return usual;
}

int cuDriverGetVersion(int *version) { *version = answer("version", 13000); return 0; }
int cuInit(unsigned flags) { return answer("start", 0); }
int cuDeviceGetCount(int *count) { *count = answer("count", 1); return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) {
  *context = context;
  return device ? 0 : answer("first_context", 0);
}
int cuDeviceGetName(char *name, int size, int device) {
  snprintf(name, size, "Stand-in GPU %d", device);
  return 0;
}
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  int capability = answer(device ? "other_capability" : "capability", 90);
  *value = attribute == 75 ? capability / 10 : capability % 10;
  return attribute == 75 || attribute == 76 ? 0 : 1;
}
int cuCtxSetCurrent(void *context) { return context ? 0 : 201; }
int cuMemAlloc_v2(void **address, size_t size) { return answer("allocate", 0); }

int hipRuntimeGetVersion(int *version) { *version = answer("version", 70051831); return 0; }
int hipInit(unsigned flags) { return cuInit(flags); }
int hipGetDeviceCount(int *count) { return cuDeviceGetCount(count); }
int hipDevicePrimaryCtxRetain(void **c, int device) { return cuDevicePrimaryCtxRetain(c, device); }
int hipCtxSetCurrent(void *context) { return cuCtxSetCurrent(context); }
int hipMalloc(void **address, size_t size) { return cuMemAlloc_v2(address, size); }
"""


class StandInDriver:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        folder.mkdir()
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "libcuda.so.1"]
        subprocess.run(command, input=_SOURCE.encode(), check=True)
        (folder / "libamdhip64.so.7").symlink_to("libcuda.so.1")
        monkeypatch.setenv("STAND_IN_GPU", str(folder))
        monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.delenv("HIP_VISIBLE_DEVICES", raising=False)

    def answers(self, **values):
        """A value that is not a number makes it crash."""
        for name, value in values.items():
            (self.folder / name).write_text(str(value))
