import pytest

from jaxbuild.tools.known_failures import load_failures, machine_fault_in
from tests.checking.diagnosis.samples import KNOWN, traceback

MACHINES = {
    *("disk-full", "noexec", "thread-limit", "open-files-limit", "no-memory"),
    *("driver-not-started", "gpu-busy", "gpu-full", "tpu-in-use", "worker-killed"),
    *("gpus-cannot-talk", "rocm-not-usable", "oneapi-not-started"),
}
FULL = "OSError: [Errno 28] No space left on device"
OLD_DRIVER = "RuntimeError: CUDA driver version is insufficient for CUDA runtime version"
WRONG = traceback("AssertionError: gives 3, expected 2")


@pytest.mark.parametrize(("name", "line"), KNOWN)
def test_of_the_known_failures_only_the_machines_are_blamed_on_it(name, line):
    cure = machine_fault_in(traceback(line))
    if name in MACHINES:
        assert load_failures()[name].remedy in cure
    else:
        assert cure is None


def test_an_old_driver_is_at_fault_only_if_the_gpu_was_to_be_used():
    assert "Update the driver" in machine_fault_in(f"the cuda backend does not start: {OLD_DRIVER}")
    assert machine_fault_in(f"the cpu backend does not start: {OLD_DRIVER}") is None


@pytest.mark.parametrize(
    "line",
    [
        "ImportError: libgomp.so: cannot allocate memory in static TLS block",
        "ImportError: _jax.so: invalid ELF header",
        "  what():  std::bad_alloc",
        "MemoryError: Unable to allocate 8.00 PiB for an array",
        "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating 900000000000 bytes.",
        "XlaRuntimeError: INTERNAL: CUDA_ERROR_OUT_OF_MEMORY: out of memory",
        "Check failed: ret == 0 (22 vs. 0)Thread a creation via pthread_create() failed.",
        "the cuda backend does not start: RuntimeError: No visible GPU devices.",
    ],
)
def test_what_a_broken_wheel_can_print_is_not_blamed_on_the_machine(line):
    assert machine_fault_in(line) is None


@pytest.mark.parametrize(
    "remark",
    [
        f"/env/jax/compiler.py:7: UserWarning: Error writing a cache entry: {FULL}",
        f"WARNING:absl:{FULL}",
        "E0101 09:00:00.5 77 cuda_executor.cc:9] CUDA_ERROR_DEVICE_UNAVAILABLE",
        "2026-01-01 09:00:00.5: W external/xla/dump.cc:9] No space left on device",
        f"ERROR:2026-01-01 09:00:00,5:jax._src.xla_bridge:9: A plugin failed\n{traceback(FULL)}",
        f"Exception ignored in: <function close>\n{traceback(FULL)}",
        '    raise AssertionError("Too many open files")',
        f'jaxbuild-check {{"name": "other", "status": "not-run", "detail": "{FULL}"}}',
    ],
)
def test_a_remark_neither_excuses_a_wrong_value_nor_hides_a_fault(remark):
    assert machine_fault_in(f"{remark}\n{WRONG}") is None
    assert "disk is full" in machine_fault_in(f"{remark}\n{traceback(FULL)}")


def test_an_abort_for_lack_of_threads_is_the_machines():
    abort = "terminate called after throwing an instance of 'std::system_error'\n"
    assert "ulimit -u" in machine_fault_in(f"{abort}  what():  Resource temporarily unavailable")
