"""The entry point of both programs in the bundle, which dispatches on the executable's name."""

import os
import runpy
import sys
from pathlib import Path

# Compiled kernels belong to one processor, and writing them would break a signed bundle.
os.environ.setdefault(
    "NUMBA_CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator,UserWideCacheLocator"
)

if sys.argv[1:2] == ["-m"]:  # The program starts its helper process as it would start Python's.
    runpy.run_module(sys.argv[2], run_name="__main__")
    sys.exit()
if Path(sys.executable).stem == "moc-cli":
    from moc_gui.cli import main
else:
    from moc_gui.qt.__main__ import start as main

sys.exit(main())
