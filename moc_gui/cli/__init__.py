"""The `moc-cli` command line. Progress goes to stderr, and invalid input exits with status 2."""

import gc
import sys
import time
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from moc_gui.cli.commands import COMMANDS
from moc_gui.runtime.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="moc-cli", description="scMoC and scCross from the command line.")
    parser.add_argument("--version", action="version", version=version("moc-gui"))
    subparsers = parser.add_subparsers(dest="command", required=True)
    for command in COMMANDS:
        command.add_subparser(subparsers)
    options = parser.parse_args(argv)
    start = time.perf_counter()
    with _pause_garbage_collection():
        # Imported after parsing, so that --help and usage errors return immediately.
        from moc_gui.cli.job import Job

    command, import_seconds = options.command, time.perf_counter() - start
    try:
        job = Job(
            options,
            command.output_formats,
            command.shortcuts or (),
            command.warm_up,
            import_seconds,
        )
        command.run(job)
        job.finish()
    except InputError as error:
        print(f"moc-cli: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("moc-cli: The data does not fit in memory.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable garbage collection during imports, then freeze the imported objects.

    Modules are never freed, and scanning them, during the import and later, would take 0.3 s.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    yield
    gc.freeze()
    if was_enabled:
        gc.enable()
