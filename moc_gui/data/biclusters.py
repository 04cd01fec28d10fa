"""The results of the rare-cell search."""

from dataclasses import dataclass

from moc_gui.data.arrays import Array


@dataclass(frozen=True, eq=False)
class Bicluster:
    """A group of cells, with the genes that mark it and its scCross objective."""

    cells: Array
    genes: tuple[str, ...]
    objective: float
    related: Array
    """Cells outside the group that express most of `genes`."""
    mu: float | None = None
    """The tolerance μ that the group meets, or None if that is the μ of its `RareGroups`."""
    strength: float | None = None
    """The evidence divided by the maximum that noise could reach, or None if untested."""
    number: int | None = None
    """The rank under automatic κ and μ, which identifies the group under other values."""
    isolation: float | None = None
    """The separation of the group from its neighbouring cells, from 0 to 1."""
    tested_cells: Array | None = None
    """The cells before κ, μ or the user moved the boundary, or None if those are `cells`."""
    is_edited: bool = False
    """Whether the user added or removed cells."""
    name: str = ""
    """The display name, which is assigned after the search."""

    @property
    def identity(self) -> Array:
        """The cells by which the group is recognised under other settings."""
        return self.cells if self.tested_cells is None else self.tested_cells


@dataclass(frozen=True)
class RareGroups:
    """The biclusters of one search, with the κ and μ that it used."""

    kappa: float
    mu: float
    """The maximum tolerance of any group."""
    biclusters: tuple[Bicluster, ...] = ()
    common: tuple[Bicluster, ...] = ()
    """Groups that are too large to be rare."""
    ending: str = ""
    """The reason why the search terminated, or empty while it is running."""

    def get_mu(self, group: Bicluster) -> float:
        return self.mu if group.mu is None else group.mu

    @property
    def by_name(self) -> dict[str, Bicluster]:
        """The rare and then the common groups, once they have their display names."""
        return {group.name: group for group in (*self.biclusters, *self.common)}
