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
NVCC_SCRIPT = (
    "ERROR: BUILD:1:1: Compiling a.cu.cc failed: crosstool_wrapper_driver_is_not_gcc failed"
)
FAILED = """\
Target //build:build_wheel failed to build
FAILED: Build did NOT complete successfully
ERROR: Build failed. Not running target
Traceback (most recent call last):
subprocess.CalledProcessError: Command '['bazel', 'run']' returned non-zero exit status 1.
"""
SUCCEEDED = "INFO: Build completed successfully, 7512 total actions\n"


def traceback(error, *files):
    frames = [
        f'  File "/venv/lib/python3.11/site-packages/{file}", line 7, in <module>' for file in files
    ]
    return "\n".join(
        [
            "Traceback (most recent call last):",
            '  File "run.py", line 1, in <module>',
            *frames,
            error,
            "",
        ]
    )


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
    ("old-upb", "upb.c:9:3: error: defining a type within 'offsetof' is a Clang extension [-Werror,-Wgnu-offsetof-extensions]"),
    ("old-upb-c23", "upb.c:9:3: error: defining a type within 'offsetof' is a C23 extension [-Werror,-Wc23-extensions]"),
    ("clang-flag-to-gcc", "gcc: error: unrecognized command-line option '-Qunused-arguments'"),
    ("local-cuda-layout", "a.cc:2:10: fatal error: 'third_party/gpus/cuda/include/cuda.h' file not found"),
    ("local-cuda-layout", "a.cc:2:10: fatal error: third_party/gpus/cuda/include/cublas_v2.h: No such file or directory"),
    ("local-cudnn-layout", "a.cc:2:10: fatal error: 'third_party/gpus/cudnn/cudnn.h' file not found"),
    ("no-cpp-headers", "a.cc:2:10: fatal error: 'cstddef' file not found"),
    ("old-assembler", "a.s:40: Error: unsupported instruction `vpdpbusd'"),
    ("hermetic-python-version", "Could not find requirements_lock.txt file matching specified Python version."),
    ("xcode-version", "ERROR: BUILD:5:5: Xcode version must be specified to use an Apple CROSSTOOL."),
    ("build-script-options", "build.py: error: unrecognized arguments: --enable_cuda"),
    ("labelled-jaxlib", "ERROR: No matching distribution found for jaxlib==0.4.20+cuda12.cudnn89"),
    ("no-wheel", "ERROR: No matching distribution found for jaxlib==0.4.10"),
    ("label-not-in-metadata", "ERROR: Requested jaxlib==0.1.60+cuda111 has different version in metadata: '0.1.60'"),
    ("unknown-extra", "WARNING: jax 0.4.6 does not provide the extra 'cuda12'"),
    ("no-avx", "RuntimeError: This version of jaxlib was built using AVX instructions, which"),
    ("other-architecture", "ImportError: dlopen(a.so): (mach-o file, but is an incompatible architecture (have 'x86_64', need 'arm64'))"),
    ("no-jaxlib", "ModuleNotFoundError: jax requires jaxlib to be installed."),
    ("jaxlib-too-new", "RuntimeError: jaxlib version 0.4.30 is newer than and incompatible with jax version 0.4.23. Please"),
    ("jaxlib-too-old", "RuntimeError: jaxlib is version 0.4.13, but this version of jax requires version >= 0.4.27."),
    ("named-like-jax", "ModuleNotFoundError: No module named 'jax.numpy'; 'jax' is not a package"),
    ("second-import", "AttributeError: partially initialized module 'jax' has no attribute 'version'"),
    ("ml-dtypes-too-new", "AttributeError: module 'ml_dtypes' has no attribute 'float8_e4m3b11'"),
    ("ml-dtypes-too-old", "AttributeError: module 'ml_dtypes' has no attribute 'float8_e3m4'"),
    ("numpy-too-old", "AttributeError: module 'numpy' has no attribute 'dtypes'"),
    ("numpy-too-old", "RuntimeError: module compiled against API version 0x10 but this version of numpy is 0xe"),
    ("built-for-numpy-1", "ValueError: numpy.dtype size changed, may indicate binary incompatibility."),
    ("removed-from-jax", "ImportError: cannot import name 'linear_util' from 'jax' (/venv/jax/__init__.py)"),
    ("removed-from-jax", "AttributeError: module 'jax.random' has no attribute 'KeyArray'"),
    ("removed-from-jax", "AttributeError: jax.tree_map was removed in JAX v0.6.0"),
    ("removed-from-jax", "ModuleNotFoundError: No module named 'jaxlib.xla_extension'"),
    ("old-libstdcxx", "ImportError: /lib/libstdc++.so.6: version `GLIBCXX_3.4.30' not found (required by a.so)"),
    ("old-glibc", "ImportError: /lib64/libm.so.6: version `GLIBC_2.27' not found (required by a.so)"),
    ("undefined-symbol", "ImportError: /env/jaxlib/xla_extension.so: undefined symbol: _ZN4absl5MutexD1Ev"),
    ("shared-protobuf", "[libprotobuf ERROR a.cc:6] File already exists in database: xla/xla_data.proto"),
    ("unknown-xla-flag", "F0101 parse_flags_from_env.cc:9] Unknown flags in XLA_FLAGS: --xla_gone=true"),
    ("plugin-version", "RuntimeWarning: JAX plugin jax_cuda12_plugin version 0.7.2 is installed, but it is not compatible with the installed jaxlib version 0.7.1, so"),
    ("pjrt-version", "RuntimeError: INVALID_ARGUMENT: Mismatched PJRT plugin PJRT API version (0.54) and"),
    ("plugin-twice", "JaxRuntimeError: ALREADY_EXISTS: PJRT_Api already exists for device type cuda"),
    ("metal-plugin", "XlaRuntimeError: UNIMPLEMENTED: default_memory_space is not supported."),
    ("cusparse-not-loaded", "RuntimeError: Unable to load cuSPARSE. Is it installed?"),
    ("cuda-library-not-loaded", "jax_plugins: RuntimeError: Unable to load cuDNN. Is it installed?"),
    ("cuda-library-too-old", "CUDA backend failed to initialize: Found cuBLAS version 120103, but JAX was built against version 120304"),
    ("cuda-library-too-old", "E0101 cuda_dnn.cc:4] Loaded runtime CuDNN library: 9.1.0 but source was compiled with: 9.8.0."),
    ("cudnn-not-started", "XlaRuntimeError: FAILED_PRECONDITION: DNN library initialization failed."),
    ("cudnn-without-code", "JaxRuntimeError: UNKNOWN: <unknown cudnn status: 5003>"),
    ("cusolver-not-started", "XlaRuntimeError: INTERNAL: operation gpusolverDnCreate(&handle) failed: cuSolver internal error"),
    ("old-ptxas", "ptxas a.ptx, line 5; fatal   : Unsupported .version 8.3; current version is '8.1'"),
    ("no-cuda-compiler", "XlaRuntimeError: INTERNAL: libdevice not found at ./libdevice.10.bc"),
    ("no-gpu-code", "XlaRuntimeError: INTERNAL: no kernel image is available for execution on the device"),
    ("driver-mismatch", "E cuda_diagnostics.cc:3] kernel version 535.1.0 does not match DSO version 550.2.0"),
    ("no-gpu", "RuntimeError: Unable to initialize backend 'cuda': FAILED_PRECONDITION: No visible GPU devices."),
    ("rocm-not-usable", "the rocm backend does not start: ValueError: No AMD GPUs were found"),
    ("oneapi-not-started", "the oneapi backend does not start: RuntimeError: something new"),
    ("cuda-not-started", "the cuda backend does not start: RuntimeError: something new"),
    ("tpu-in-use", "XlaRuntimeError: ABORTED: The TPU is already in use by process with pid 7."),
    ("no-libtpu", "RuntimeError: Unable to initialize backend 'tpu': INTERNAL: Failed to open libtpu.so"),
    ("old-driver", "RuntimeError: CUDA driver version is insufficient for CUDA runtime version"),
    ("noexec", "ImportError: /tmp/env/jaxlib/_jax.so: failed to map segment from shared object"),
    ("thread-limit", "2026-01-01 09:00:00.5: F env.cc:9] Check failed: ret == 0 (11 vs. 0)Thread tf_pool creation via pthread_create() failed."),
    ("thread-limit", "OpenBLAS blas_thread_init: pthread_create failed for thread 3 of 8: Resource temporarily unavailable"),
    ("open-files-limit", "OSError: [Errno 24] Too many open files: 'a.py'"),
    ("worker-killed", "the process ended with status -9: no message"),
    ("no-memory", "OSError: [Errno 12] Cannot allocate memory"),
    ("driver-not-started", "the cuda backend does not start: RuntimeError: operation cuInit(0) failed: CUDA_ERROR_UNKNOWN"),
    ("gpus-cannot-talk", "XlaRuntimeError: INTERNAL: NCCL operation ncclGroupEnd() failed: unhandled system error"),
    ("gpu-busy", "XlaRuntimeError: INTERNAL: CUDA_ERROR_DEVICE_UNAVAILABLE"),
    ("gpu-full", "RuntimeError: Unable to initialize backend 'cuda': INTERNAL: CUDA_ERROR_OUT_OF_MEMORY: out of memory"),
    ("no-jax", "ModuleNotFoundError: No module named 'jax'"),
    ("no-jaxlib", "ModuleNotFoundError: No module named 'jaxlib'"),
    ("ml-dtypes-too-old", "AttributeError: module 'ml_dtypes' has no attribute 'float8_e4m3b11fnuz'"),
    ("removed-from-jax", "Failed to import a model: module 'jax.numpy' has no attribute 'DeviceArray'"),
    ("missing-cstdint", "a.h:4:1: error: 'uint32_t' does not name a type"),
    ("undeclared-inclusion", "this rule is missing dependency declarations for the following files included by 'a.cc':"),
    ("xcode-sdk", 'stderr: xcrun: error: SDK "macosx10.11" cannot be located'),
    ("no-program", "bash: line 1: bazel: command not found"),
    ("allocation-failed", "what():  std::bad_alloc"),
    ("process-killed", "run.sh: line 3:  4242 Killed  python train.py"),
    ("no-xxd", "/bin/bash: line 1: xxd: command not found"),
    ("no-backend", "RuntimeError: Unknown backend: 'gpu' requested, but no platforms that are instances of gpu are present."),
]  # fmt: skip

# These depend on more than their own line.
WHOLE_LOGS = [
    ("no-python-for-nvcc", failed(NVCC_SCRIPT, "/usr/bin/env: 'python': No such file or directory")),
    ("python-too-new-for-nvcc", failed(NVCC_SCRIPT, "ModuleNotFoundError: No module named 'pipes'")),
    ("process-killed", "Step 100\nKilled\n"),
    ("old-zlib", failed("In file included from zlib/zutil.c:10:", "/sdk/_stdio.h:318:7: error: expected identifier")),
    ("no-accelerator", "INFO:absl:Unable to initialize backend 'rocm': module 'jaxlib.a' has no attribute 'b'\nNo GPU/TPU found, falling back to CPU."),
    ("rosetta", traceback("RuntimeError: This version of jaxlib was built using AVX instructions", "jax/_src/lib/__init__.py").replace("/venv", "/Users/me/venv")),
    ("mixed-files", traceback("ImportError: cannot import name 'new' from 'jax._src.core'", "flax/a.py", "jax/core.py")),
    ("plugin-of-another-release", traceback("AttributeError: module 'jaxlib.xla_client' has no attribute 'new'", "jax/_src/xla_bridge.py", "jax_plugins/xla_cuda12/__init__.py")),
    ("cpu-only", "WARNING:2025-01-01 09:00:00,000:jax._src.xla_bridge:791: An NVIDIA GPU may be present on this machine, but a CUDA-enabled jaxlib is not installed.\n"),
]  # fmt: skip
