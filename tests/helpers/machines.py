"""Folders that stand in for another machine, laid out as its installers lay them out."""

from dataclasses import dataclass
from pathlib import Path

from jaxbuild.making.source.machine import HostResources
from jaxbuild.making.source.prerequisites import GB
from jaxbuild.support.host import Host, Python


@dataclass
class Drive:
    root: Path

    def file(self, path, text=""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())
        file.chmod(0o755)
        return file

    def msvc(self, *toolsets, studio="Program Files/Microsoft Visual Studio/2022/Community"):
        for name in ("Auxiliary", "Redist"):
            (self.root / studio / "VC" / name).mkdir(parents=True, exist_ok=True)
        for toolset in toolsets:
            self.file(f"{studio}/VC/Tools/MSVC/{toolset}/bin/Hostx64/x64/cl.exe")
        return self.root / studio / "VC"

    def cuda(self, version, folder=None, nvcc="nvcc.exe"):
        folder = folder or f"Program Files/NVIDIA GPU Computing Toolkit/CUDA/v{version}"
        major, minor = map(int, version.split("."))
        self.file(f"{folder}/include/cuda.h", f"#define CUDA_VERSION {major}{minor:02}0\r\n")
        self.file(f"{folder}/bin/{nvcc}")
        return self.root / folder

    def cudnn(self, version, folder):
        parts = zip(("MAJOR", "MINOR", "PATCHLEVEL"), version.split("."), strict=True)
        text = "".join(f"#define CUDNN_{name} {number}\r\n" for name, number in parts)
        return self.file(Path(folder, "include/cudnn_version.h"), text).parents[1]

    def msys2(self, *programs, folder="msys64"):
        for name in programs:
            self.file(f"{folder}/usr/bin/{name}.exe")
        return self.root / folder / "usr/bin"

    def computer(self, os="win", cores=8, memory_gb=32, arch="x86_64", glibc=None, **environ):
        host = Host(os, arch, Python(3, 11))
        variables = {name: str(value) for name, value in environ.items()}
        return HostResources(host, variables, self.root, cores, int(memory_gb * GB), glibc)
