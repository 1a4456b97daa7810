"""--via, through a real sshd and a real Slurm. Both listen on loopback, with keys of their own."""

import getpass
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from jaxbuild.checking import via
from tests.helpers.demo import write
from tests.helpers.lab import ALL_PASS
from tests.workflows.test_smoke import stored

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="starts Linux's servers")
PYTHON = ("--via-python", sys.executable)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    """Its port, and a function that gives the ssh command for a port."""
    program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("sshd is not installed")
    folder, port = tmp_path_factory.mktemp("sshd"), free_port()
    for key in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
        )
    write(
        folder / "sshd_config",
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user.pub\nAuthenticationMethods publickey\nPermitUserRC no\n",
    )
    write(folder / "known", f"far {(folder / 'host.pub').read_text()}")
    write(
        folder / "config",
        f"HostName 127.0.0.1\nHostKeyAlias far\nUserKnownHostsFile {folder}/known\nBatchMode yes\n"
        f"IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n",
    )
    if os.getuid() == 0:  # As root, sshd needs the empty folder that its service would make.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    with running(program, "-D", "-E", folder / "log", "-f", folder / "sshd_config"):
        wait_for(lambda: is_listening(port))
        yield port, lambda port: f"ssh -F {folder}/config -p {port} far"


@pytest.fixture
def far(tmp_path_factory):
    """The far end's temporary folder."""
    return tmp_path_factory.mktemp("far")


@contextmanager
def unreliable(port, fails, *, silently):
    """A port that forwards to `port` until `fails`, which is told how many bytes were sent."""
    sent, finished = 0, threading.Event()

    def forward(source, target):
        nonlocal sent
        source.settimeout(0.05)
        with suppress(OSError):
            while not fails(sent) and not finished.is_set():
                with suppress(TimeoutError):
                    if not (data := source.recv(4096)):
                        break
                    target.sendall(data)
                    sent += len(data)
        if silently:
            finished.wait()

    def serve():
        with server.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as other:
            back = threading.Thread(target=forward, args=(other, near))
            back.start()
            forward(near, other)
            back.join()

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield server.getsockname()[1]
        finished.set()
        thread.join()


@pytest.mark.needs("ssh")
def test_a_build_is_tested_through_ssh_as_that_machine_is(lab, sshd, far):
    """Only the far end has the device, which is a command that looks for ssh's variable."""
    device = "device = { name = 'card', command = ['printenv', 'SSH_CONNECTION'] }"
    lab.recipe(f"import gadget; assert gadget.answer == 42\n{ALL_PASS}", checks=device)
    lab.patch()
    port, ssh = sshd
    result = lab.build("--via", f"{ssh(port)} env TMPDIR={far}", *PYTHON, "--require", "hardware")
    assert result.code == 0, result.err
    assert result.checks["patch:answer"]["status"] == "passed"
    assert not list(far.iterdir())
    assert (
        lab.smoke("out", "--via", "env -u SSH_CONNECTION", *PYTHON).json["evidence"] == "compiled"
    )


@pytest.mark.needs("ssh")
@pytest.mark.parametrize("when", ["sending", "running", "running, silently"])
def test_a_connection_that_drops_records_nothing_and_leaves_nothing(
    lab, sshd, far, monkeypatch, when
):
    started = lab.folder / "started"
    lab.recipe(f"import time; open({str(started)!r}, 'w').write(str(os.getpid())); time.sleep(600)")
    lab.build("--no-smoke")
    before, (port, ssh) = stored(lab), sshd
    silently = "silently" in when
    monkeypatch.setattr(via, "LONGEST_SILENCE", 6 if silently else 120)

    def fails(sent):
        return sent > 25_000 if when == "sending" else started.exists() and started.read_text()

    with unreliable(port, fails, silently=silently) as near:
        result = lab.smoke("out", "--via", f"{ssh(near)} env TMPDIR={far}", *PYTHON)
    assert (result.code, "The connection through ssh" in result.err) == (4, True), result.err
    assert ("was silent" in result.err, stored(lab)) == (silently, before)
    wait_for(lambda: not list(far.iterdir()))
    assert started.exists() == (when != "sending")
    assert when == "sending" or not psutil.pid_exists(int(started.read_text()))


@pytest.mark.needs("ssh")
def test_a_far_end_that_cannot_be_used_is_named(lab, sshd):
    lab.build("--no-smoke")
    port, ssh = sshd
    for arguments, code, message in [
        ([ssh(free_port())], 4, "Connection refused"),
        ([ssh(port), "--via-python", "python0"], 4, "python0: "),
        ([ssh(port).replace("ssh ", "ssh -n ", 1), *PYTHON], 4, "passes its standard input on"),
        ([ssh(port).replace("ssh ", "ssh -tt ", 1), *PYTHON], 2, "ssh opened a terminal"),
        (["no-such-program gpu1"], 3, "there is no program no-such-program"),
    ]:
        result = lab.smoke("out", "--via", *arguments)
        assert (result.code, message in result.err) == (code, True), result.err
        assert "b64decode" not in result.err
        assert not re.search(r"[\w+/]{200}", result.err)


@pytest.fixture
def oddly_named(tmp_path):
    """The options for a Python whose path a shell would split."""
    folder = tmp_path / "Ann's env (2)"
    folder.mkdir()
    (folder / "python").symlink_to(sys.executable)
    return "--via-python", folder / "python"


@pytest.mark.needs("ssh")
def test_a_python_with_a_space_in_its_path_starts_with_or_without_a_shell(lab, sshd, oddly_named):
    lab.build("--no-smoke")
    port, ssh = sshd
    for command in ("env", ssh(port)):
        result = lab.smoke("out", "--via", command, *oddly_named)
        assert (result.code, result.json["status"]) == (0, "passed"), result.err
    terminal = ssh(port).replace("ssh ", "ssh -tt ", 1)
    assert lab.smoke("out", "--via", terminal, *oddly_named).code == 2
    result = lab.smoke("out", "--via", ssh(port), "--via-python", "/no such/python")
    assert (result.code, "/no such/python" in result.err) == (4, True), result.err


@pytest.mark.slow
def test_a_kit_that_is_killed_there_is_the_machines_fault(lab):
    lab.recipe("os.kill(os.getppid(), 9)")
    result = lab.smoke(lab.wheel(), "--via", "env", *PYTHON)
    assert (result.code, "SIGKILL" in result.err) == (3, True), result.err


def test_a_receiver_that_cannot_start_ends_the_run(lab, monkeypatch):
    """As on a Python that is too old for it."""
    write(lab.folder / "receiver.py", "import too_new")
    monkeypatch.setattr(via.receiver, "__file__", str(lab.folder / "receiver.py"))
    result = lab.smoke(lab.wheel(), "--via", "env", *PYTHON)
    assert (result.code, "too_new" in result.err) == (4, True), result.err


def test_a_command_that_starts_two_tasks_is_refused(lab):
    """A stand-in for `srun --ntasks=2` answers for the second task."""
    twice = shlex.join(["sh", "-c", 'echo jaxbuild-via ready; exec "$@"', "sh"])
    result = lab.smoke(lab.wheel(), "--via", twice, *PYTHON)
    assert (result.code, "--ntasks=1" in result.err) == (2, True), result.err


def test_a_machine_of_another_kind_is_refused(lab):
    lab.recipe(platform="mac-arm64-gadget")
    result = lab.build("--via", "env", *PYTHON, platform="mac-arm64-gadget")
    assert (result.code, "This kit is for mac-arm64-gadget" in result.err) == (3, True)


def test_long_results_come_back_whole_beside_other_output(lab):
    lab.recipe(f"{ALL_PASS}\nfor n in range(3000): report(f'n{{n}}', detail=os.urandom(40).hex())")
    chatty = shlex.join(["sh", "-c", 'printf "Welcome!"; exec "$@"', "sh"])
    result = lab.smoke(lab.wheel(), "--via", chatty, *PYTHON, "--changed-only")
    assert (result.code, "have the set's gadget" in result.err) == (3, True)
    result = lab.smoke(lab.wheel(), "--via", chatty, *PYTHON)
    assert (result.code, result.checks["n2999"]["status"]) == (0, "passed")


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    """One node, whose GPU is a stand-in: Slurm is told that /dev/null is one."""
    folder, user = tmp_path_factory.mktemp("slurm"), getpass.getuser()
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "SlurmUser": user,
        "SlurmdUser": user,
        "AuthInfo": f"socket={folder}/munge",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder,
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "MailProg": shutil.which("true"),
        "GresTypes": "gpu",
        "NodeName": "node NodeAddr=127.0.0.1 Gres=gpu:1",
        "PartitionName": "all Nodes=node Default=YES",
    }
    write(folder / "slurm.conf", "".join(f"{key}={value}\n" for key, value in settings.items()))
    write(folder / "gres.conf", "Name=gpu File=/dev/null\n")
    # With version 2, slurmd would make control groups even though no plugin here uses them.
    write(folder / "cgroup.conf", "CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n")
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
    with ExitStack() as servers:
        # Slurm listens on every address, so it gets a network that has only loopback.
        # getaddrinfo offers IPv4 only if there is an address other than 127.0.0.1.
        own = "ip link set lo up; ip address add 127.0.0.2/8 dev lo; echo; exec sleep 600"
        holder = servers.enter_context(
            running("unshare", "-n", "sh", "-c", own, stdout=subprocess.PIPE)
        )
        holder.stdout.readline()
        inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        servers.enter_context(running("munged", "-F", "-f", f"--socket={folder}/munge", *files))
        wait_for((folder / "munge").exists)
        servers.enter_context(running(*inside, "slurmctld", "-D"))
        servers.enter_context(running(*inside, "slurmd", "-D", "-N", "node"))
        wait_for(lambda: b"idle" in subprocess.run([*inside, "sinfo"], capture_output=True).stdout)
        yield shlex.join([*inside, "srun"])


@pytest.mark.optin
@pytest.mark.needs("slurmctld", "slurmd", "srun", "munged", "nsenter", "ip")
@pytest.mark.skipif(os.name != "posix" or os.getuid(), reason="Slurm's servers need root")
def test_a_set_is_tested_through_srun(lab, slurm, oddly_named):
    device = "device = { name = 'card', command = ['printenv', 'SLURM_STEP_GPUS'] }"
    lab.recipe(checks=device)
    lab.wheel({"gadget/big.bin": os.urandom(20_000_000)}, version="2.0")
    lab.build("--no-smoke")
    for options, evidence in (("", "compiled"), ("--gres=gpu:1", "hardware")):
        result = lab.smoke("out", "--via", f"{slurm} {options}", *PYTHON)
        assert (result.code, result.json.get("evidence")) == (0, evidence), result.err
    assert lab.smoke("out", "--via", slurm, *oddly_named).code == 0
    result = lab.smoke("out", "--via", f"{slurm} --ntasks=2 --overcommit", *PYTHON)
    assert (result.code, "--ntasks=1" in result.err) == (2, True), result.err
