"""The quick check of the whole catalogue, over every release in each patch's range."""

from benchmarks.timing import JAXBUILD, cost, row


def measure(scratch):
    check, env = [JAXBUILD, "patch", "check"], {"JAXBUILD_CACHE": str(scratch / "cache")}
    cold, warm = cost(check, clear=[scratch / "cache"], env=env), cost(check, env=env)
    return [
        row("`patch check`, from an empty cache", cold.seconds),
        row("The same, with a filled cache", warm.seconds),
    ]
