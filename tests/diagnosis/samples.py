"""Stand-ins for real logs: the identifying words of public reports, in lines of our own."""
# ruff: noqa: E501

MIRROR_404 = (
    "WARNING: Download from https://storage.googleapis.com/mirror.tensorflow.org/github.com/"
    "tensorflow/tensorflow/archive/994bca45.tar.gz failed: class java.io.FileNotFoundException "
    "GET returned 404 Not Found"
)
START = f"""\
Loading: 0 packages loaded
{MIRROR_404}
INFO: Analyzed target //build:build_wheel (231 packages loaded, 16021 targets configured).
[1,204 / 7,512] Compiling tensorflow/core/platform/errors.cc; 3s local
errors.h(43): warning C4267: 'argument': conversion to an enum, in 'tensorflow::error::Code'
"""
ACTION = (
    "ERROR: C:/jb/x/external/org_tensorflow/tensorflow/core/tpu/BUILD:149:11: Compiling "
    "tensorflow/core/tpu/tpu_initializer_helper.cc failed: (Exit 2): cl.exe failed"
)
DIRENT = (
    "external/org_tensorflow/tensorflow/core/tpu/tpu_initializer_helper.cc(18): fatal error "
    "C1083: Cannot open include file: 'dirent.h': No such file or directory"
)
FAILED = """\
Target //build:build_wheel failed to build
FAILED: Build did NOT complete successfully
ERROR: Build failed. Not running target
Traceback (most recent call last):
subprocess.CalledProcessError: Command '['bazel', 'run']' returned non-zero exit status 1.
"""
SUCCEEDED = "INFO: Build completed successfully, 7512 total actions\n"


def failed(*lines):
    return START + "".join(f"{line}\n" for line in lines) + FAILED


KNOWN = [
    ("posix-header", DIRENT),
    ("posix-header", "a.cc(18): fatal error C1083: Cannot open include file: 'dlfcn.h': No such"),
    ("posix-header", 'a.cc(18): fatal error C1083: Datei kann nicht geöffnet werden: "dirent.h"'),
    ("posix-header", "a.cc:18:10: fatal error: dirent.h: No such file or directory"),
    ("posix-header", "a.cc(18,10): fatal error: 'dirent.h' file not found"),
    ("msvc-heap", "a.cc(9): fatal error C1060: compiler is out of heap space"),
    ("command-length", "Action failed: Command is longer than CreateProcessW's limit (32767)"),
    ("gcc-flag-to-msvc", "cl : Command line error D8021 : invalid numeric argument '/Wno-error'"),
    ("flatc-link", "bin\\flatbuffers\\flatc.exe : fatal error LNK1120: 1 unresolved externals"),
    ("mlir-exports", "m.obj : error LNK2019: unresolved external symbol stablehloTokenTypeGet"),
    ("mlir-exports", "m.obj : error LNK2019: unresolved symbol mlirGetDialectHandle__chlo__"),
    ("long-literal", "profiles.h(812): error C2026: string too big, trailing characters truncated"),
    ("jax-jit-preprocessor", "xla/python/jax_jit.cc(1190): error C2059: syntax error: '#'"),
    ("msvc-too-new", "h.h(153): fatal error C1189: unsupported Microsoft Visual Studio version!"),
    ("clang-too-old", "yvals_core.h(908,1): error: static assertion failed: error STL1000: Unex"),
    ("cuda-stubs", "ERROR: no such target ':NOT_IMPLEMENTED_FOR_THIS_PLATFORM_OR_ARCHITECTURE'"),
    ("symlink-right", "OSError: [WinError 1314] Le client ne dispose pas d'un privilège"),
    ("symlink-right", "java.io.IOException: A required privilege is not held by the client."),
    ("bazel-version", "ERROR: The project you're trying to build requires Bazel 5.1.0"),
    ("checksum", "Error in download: Error downloading [a] to b: Checksum was 1f but wanted 2e"),
    ("hermetic-cuda-version", 'Error in fail: The supported CUDA versions are ["12.3.2"].'),
    ("hermetic-cuda-version", 'Error in fail: The supported CUDNN versions are ["9.1.1"].'),
    ("gpu-architecture", "nvcc fatal   : Unsupported gpu architecture 'compute_90'"),
    ("clang-flag-to-gcc", "gcc: error: unrecognized command-line option \u2018--cuda-path=x\u2019"),
    ("no-cuda-header", "Could not find any cuda.h matching version '12' in any subdirectory:"),
    ("out-of-memory", "gcc: fatal error: Killed signal terminated program cc1plus"),
    ("undeclared-inclusion", "ERROR: BUILD:1:1: undeclared inclusion(s) in rule '//:a':"),
    ("old-setuptools", "ValueError: underlying buffer has been detached"),
    ("executable-stack", "ImportError: a.so: cannot enable executable stack as shared object"),
    ("cuda-wheel-target", "Error in fail: JAX wheel shouldn't be built directly against the CUDA libraries."),
    ("illegal-instruction", "ERROR: BUILD:3:1: Generating a.inc failed: (Illegal instruction)"),
    ("disk-full", "a.s: Fatal error: can't write 8 bytes: 'No space left on device'"),
    ("disk-full", "java.io.IOException: There is not enough space on the disk"),
    ("path-length", "a.cc : fatal error C1083: Cannot open compiler generated file: '': Invalid argument"),
    ("path-length", "ERROR: CreateProcessW: The filename or extension is too long."),
    ("dll-load", "ImportError: DLL load failed while importing xla_extension: module not found."),
    ("bazel-heap", "FATAL: bazel ran out of memory and crashed."),
    ("server-vanished", "Server terminated abruptly (error code: 14, error message: 'closed')"),
    ("killed", "ERROR: The build script was killed by signal 9."),
    ("killed", "subprocess.CalledProcessError: Command '['bazel']' died with <Signals.SIGKILL: 9>."),
    ("killed", "RuntimeError: Command failed with return code 137"),
    ("download", "Error in download: Error downloading [a, b] to c: GET returned 404 Not Found"),
]  # fmt: skip
