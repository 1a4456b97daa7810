"""`explain` on a 1 GB log whose one error is at the end, beside grep."""

from benchmarks.timing import JAXBUILD, cost, row

NOISE = (
    "\x1b[32m[{n:,} / 19,500]\x1b[0m Compiling xla/service/gpu/pass_{n}.cc; 41s local\r\n"
    "external/xla/xla/shape.h({n}): warning C4267: conversion from 'size_t', possible loss\r\n"
)
ERROR = "helper.cc(18): fatal error C1083: Cannot open include file: 'dirent.h': No such file\r\n"


def measure(scratch):
    log = scratch / "build.log"
    block = "".join(NOISE.format(n=n) for n in range(10_000)).encode()
    with log.open("wb") as stream:
        while stream.tell() < 1e9:
            stream.write(block)
        stream.write(ERROR.encode())
    ours, grep = cost([JAXBUILD, "explain", log]), cost(["grep", "-ci", "error", log])
    return [
        row("`explain` on a 1 GB log", ours.seconds, grep.seconds, "`grep -ci error`"),
        row("Its peak memory", ours.megabytes, unit="MB"),
    ]
