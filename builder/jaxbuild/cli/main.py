"""The `jaxbuild` command, and the one place where an error becomes an exit code."""

import gc
import logging
import signal
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

from jaxbuild import VERSION
from jaxbuild.cli.output import (
    only_the_last,
    prepare_streams,
    print_error,
    report_error,
    stderr_progress,
)
from jaxbuild.support.errors import BadInput, ExitCode, MachineLacks
from jaxbuild.support.wording import suggest

# Under each heading of --help, the commands. Each has the module that defines `<name>_command`,
# which is imported only when it is run, and a summary.
_GROUPS = {
    "Get JAX working": {
        "wheel": ("wheel_command", "Build, patch and test the wheels for a platform."),
        "env": ("env_command", "Make an environment in which a project runs."),
        "list": ("catalog_commands", "List the platforms and their releases."),
        "show": ("show_command", "Show how a platform's wheels are made and tested."),
    },
    "Find out what is wrong": {
        "smoke": ("smoke_commands", "Test an installed environment, a set or wheel files."),
        "bugs": ("bugs_command", "List a release's known wrong answers, or look for them."),
        "compat": ("compat_command", "Find the releases of jax that your code fits."),
        "explain": ("diagnosis_commands", "Name the cause of a failure from its log."),
        "bisect": ("bisect_command", "Find the release that changed the result of a script."),
        "doctor": ("diagnosis_commands", "List what this machine lacks for a build."),
    },
    "Fix and check wheels": {
        "patch": ("patch_command", "List, check and write patches."),
        "repack": ("repack_command", "Patch wheels that you already have."),
        "audit": ("smoke_commands", "Inspect wheels without running them."),
        "kit": ("smoke_commands", "Pack a set and its checks for a machine with no network."),
    },
    "Maintain wheels for a team": {
        "build": ("project_commands", "Build every set of a project file."),
        "lock": ("project_commands", "Record what a project's sets are built from."),
        "index": ("index_command", "Publish sets as a static package index."),
        "matrix": ("ci_commands", "Print a GitHub Actions matrix."),
        "workflow": ("ci_commands", "Run a step of jaxbuild's GitHub workflows."),
    },
    "Other commands": {
        "cache": ("cache_command", "Show or prune the cache."),
        "schema": ("catalog_commands", "Print the JSON Schema of recipes, patches or projects."),
    },
}
_COMMANDS = {name: entry for group in _GROUPS.values() for name, entry in group.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if ctx.resilient_parsing:
                return None
            raise BadInput(f"There is no command '{cmd_name}'.", suggest(cmd_name, _COMMANDS))
        module_name, _ = _COMMANDS[cmd_name]
        module = import_module(f"jaxbuild.cli.{module_name}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            for option in _repeated_options(command, rest, ctx):
                stderr_progress().warn(only_the_last(option, builds=name == "wheel"))
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for heading, group in _GROUPS.items():
            rows = [(name.ljust(width), summary) for name, (_, summary) in group.items()]
            with formatter.section(heading):
                formatter.write_dl(rows)


def _repeated_options(
    command: click.Command, arguments: list[str], parent: click.Context
) -> list[str]:
    """The options that take one value and were given several.

    click keeps the last in silence, and only its parser sees the others. Asking it here covers
    every option of every command, with nothing to add where an option is declared.
    """
    # A command keeps the help option of its first context, and only the parent knows of -h.
    context = click.Context(command, parent, resilient_parsing=True)
    _, rest, given = command.make_parser(context).parse_args(list(arguments))
    repeated = []
    for option, count in Counter(given).items():
        if count > 1 and _takes_one_value(option):
            repeated.append(option.opts[0])
    if isinstance(command, click.Group) and rest:
        subcommand = command.get_command(context, rest[0])
        if subcommand:
            repeated += _repeated_options(subcommand, rest[1:], context)
    return repeated


def _takes_one_value(parameter: click.Parameter) -> bool:
    return isinstance(parameter, click.Option) and not parameter.multiple and not parameter.is_flag


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION)
def jaxbuild() -> None:
    """Build, patch and test JAX wheels for each platform.

    To get tested wheels for this machine, run `jaxbuild wheel --platform auto`.
    """


def main() -> NoReturn:
    try:
        sys.exit(_run_as_a_program())
    except KeyboardInterrupt as caught:  # Just before the command, or just after it.
        sys.exit(report_error(caught, as_json=False))


def _run_as_a_program() -> int:
    # Start-up makes many objects that stay. Looking for garbage among them took a fifth of it.
    gc.set_threshold(100_000)
    # A thread that inflates or hashes needs the GIL after each piece, and waits this long for it.
    sys.setswitchinterval(0.0005)
    stdout = prepare_streams()
    if not sys.warnoptions:  # A user cannot act on what our libraries warn of.
        warnings.simplefilter("ignore")
        logging.disable()
    # A cancelled CI job gets the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # So does a closed terminal, unless nohup says to carry on.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    code = run(sys.argv[1:])
    gc.freeze()  # Python would look for garbage once more, as it exits.
    sys.stdout.flush()
    if isinstance(stdout.error, BrokenPipeError):  # As in `jaxbuild list | head`.
        return code or ExitCode.BROKEN_PIPE
    if stdout.error:
        message = f"Cannot write to standard output: {stdout.error.strerror}."
        error = MachineLacks(message, "Check where the output is sent. The command itself has run.")
        print_error(error, as_json=False)
        return code or error.code
    return code


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    try:
        code = jaxbuild.main(list(arguments), "jaxbuild", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return ExitCode.BAD_INPUT
    except (Exception, KeyboardInterrupt) as caught:
        return report_error(caught, as_json="--json" in arguments)
    return int(code or ExitCode.DONE)
