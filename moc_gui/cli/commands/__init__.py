"""The subcommands, in `--help` order. To add one, subclass `Command` and list it in `COMMANDS`."""

from moc_gui.cli.commands.cluster import Cluster, Sweep
from moc_gui.cli.commands.compare import Compare
from moc_gui.cli.commands.convert import Convert, Export
from moc_gui.cli.commands.genome import Activity, Coverage, Links
from moc_gui.cli.commands.interpret import Annotate, Enrich, Markers, Motifs, Transfer
from moc_gui.cli.commands.rare import Rare

COMMANDS = (
    Convert(),
    Cluster(),
    Rare(),
    Markers(),
    Annotate(),
    Transfer(),
    Compare(),
    Enrich(),
    Motifs(),
    Links(),
    Coverage(),
    Activity(),
    Sweep(),
    Export(),
)
