"""Text formatting helpers for report sentences."""

from collections.abc import Sequence

from moc_gui.data import Modality

FEATURE_NOUNS: dict[Modality, str] = {"rna": "genes", "atac": "peaks"}


def format_list(items: Sequence[str], conjunction: str = "and") -> str:
    """Join `items` as in "a, b and c"."""
    return (
        f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else "".join(items)
    )


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun`, pluralised as needed: "1 cell", "1,000 cells"."""
    return f"{count:,} {noun}" + "s" * (count != 1)


def format_truncated_list(items: Sequence[str], max_count: int) -> str:
    """Join the first `max_count` of `items`, as in "a, b and 3 more"."""
    omitted_count = len(items) - max_count
    return ", ".join(items[:max_count]) + f" and {omitted_count} more" * (omitted_count > 0)
