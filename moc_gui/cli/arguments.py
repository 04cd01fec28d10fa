"""Command-line options that several commands share."""

from argparse import ArgumentParser
from pathlib import Path

from moc_gui.params import Params, format_param_value, get_param_field
from moc_gui.runtime.errors import InputError

COMMON_SHORTCUTS = ("seed", "sample_key")


def add_input_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("input")
    group.add_argument(
        "inputs", nargs="*", type=Path, metavar="INPUT", help="files, directories, or one project"
    )
    for modality in ("rna", "atac"):
        name = modality.upper()
        group.add_argument(
            f"--{modality}",
            nargs="+",
            action="extend",
            default=[],
            type=Path,
            metavar="INPUT",
            help=f"read as {name}",
        )
        group.add_argument(
            f"--{modality}-layer", metavar="NAME", help=f"the matrix with the {name} counts"
        )
    group.add_argument(
        "--cells-in", choices=("rows", "columns"), help="orientation of a text table"
    )
    group.add_argument(
        "--keep-droplets", action="store_true", help="keep a raw matrix's empty droplets"
    )
    group.add_argument(
        "--keep-values", action="store_true", help="do not recover counts from normalised values"
    )
    group.add_argument(
        "--keep-features",
        action="store_true",
        help="keep rows and columns that are not genes or cells",
    )
    group.add_argument(
        "--match-symbols", action="store_true", help="merge samples on gene symbols, not ids"
    )
    group.add_argument(
        "--keep-non-genes", action="store_true", help="read spike-ins and antibodies as genes"
    )
    group.add_argument(
        "--keep-zeros", action="store_true", help="keep features that some samples did not measure"
    )
    group.add_argument(
        "--gene-annotation", type=Path, metavar="GTF", help="give symbols to Ensembl ids"
    )
    group.add_argument(
        "--reread",
        action="store_true",
        help="reload a project's input files, keeping its annotation",
    )
    group.add_argument(
        "--metadata",
        action="append",
        default=[],
        type=Path,
        metavar="TABLE",
        help="join by barcode",
    )
    group.add_argument("--demo", action="store_true", help="use simulated data")


def add_parameter_options(parser: ArgumentParser, shortcuts: tuple[str, ...]) -> None:
    """Add `--set`, the cell and peak filters, and one option per parameter in `shortcuts`."""
    group = parser.add_argument_group("parameters")
    for name in (*shortcuts, *COMMON_SHORTCUTS):
        help_text = str(get_param_field(name).description)
        group.add_argument(f"--{name.replace('_', '-')}", help=help_text.replace("%", "%%"))
    group.add_argument("--no-qc", action="store_true", help="keep every cell that is not empty")
    group.add_argument("--cells", type=Path, metavar="BARCODES", help="analyse these cells only")
    group.add_argument(
        "--blacklist", type=Path, metavar="BED", help="ignore peaks in these regions"
    )
    group.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="any parameter below"
    )
    parser.epilog = "parameters for --set, with their defaults:\n" + "\n".join(
        f"  {name}={format_param_value(field.default)}".replace("=()", "=")
        for name, field in Params.model_fields.items()
    )


def add_groups_option(parser: ArgumentParser) -> None:
    parser.add_argument("--groups", default="cluster", metavar="COLUMN", help="default: cluster")


def add_modality_option(parser: ArgumentParser, *other_choices: str) -> None:
    choices = "rna", "atac", *other_choices
    parser.add_argument("--modality", choices=choices, default="rna", help="default: rna")


def add_motif_options(parser: ArgumentParser) -> None:
    parser.add_argument("--genome", type=Path, help="FASTA or 2bit")
    parser.add_argument(
        "--motifs", type=Path, help="JASPAR, MEME, HOMER or TRANSFAC; default: JASPAR CORE"
    )


def parse_assignments(strings: list[str]) -> dict[str, str]:
    """Parse `NAME=VALUE` strings into a dictionary. Hyphens in a name become underscores."""
    assignments = {}
    for string in strings:
        name, separator, value = string.partition("=")
        if not separator:
            raise InputError(f"Expected the form name=value, but got “{string}”.")
        assignments[name.strip().replace("-", "_")] = value.strip()
    return assignments
