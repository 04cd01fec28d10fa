"""Entry point of `moc-gui` and `python -m moc_gui.qt`."""

import gc


def prepare_process() -> None:
    """Disable automatic garbage collection, and compile in parallel at the first launch."""
    # Imports create little garbage, and collection would take a fifth of the import time.
    gc.disable()
    from moc_gui.runtime.precompilation import start_precompilation

    start_precompilation("moc_gui.analysis.compile_kernels")


def start() -> int:
    """Import and run the application."""
    prepare_process()
    from moc_gui.qt.app.application import main

    return main()


if __name__ == "__main__":
    raise SystemExit(start())
