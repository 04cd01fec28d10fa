"""Weighting of the modalities by signal-to-noise ratio (SNR), and their concatenation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from moc_gui.data import Array, Mask, Modality, Points
from moc_gui.methods.linalg.norms import compute_row_norms, normalise_rows

MIN_SNR = 0.5
"""The SNR above which an ATAC component counts as signal."""
NOISE_SNR = 0.1
"""The SNR that noise components reach."""
STRUCTURE_SNR = 3.0
"""RNA of one cell type stays below this SNR: sequencing depth alone gives about 2."""
MIN_COMPONENTS = 16
"""With only one or two components, the kNN graph would degenerate into chains."""
MIN_Z = 4.0
"""The z-score from which two independent measurements count as agreeing."""
MIN_CELLS_PER_COMPONENT = 5
"""With fewer, the last component is not noise, and halves of the peaks agree by chance."""
_MAX_DEPTH_CORRELATION = 0.75


@dataclass(frozen=True)
class ModalityEmbedding:
    """The (n_cells, n_components) embedding of one modality, with each component's SNR."""

    coordinates: Points
    snr: Array
    """(n_components,): signal variance divided by noise variance."""

    @property
    def informative_components(self) -> slice:
        """The components up to the last one above `NOISE_SNR`, at least `MIN_COMPONENTS`.

        The trailing noise components cost time and have almost no effect.
        """
        return slice(max(MIN_COMPONENTS, np.flatnonzero(self.snr > NOISE_SNR).max(initial=0) + 1))


@dataclass(frozen=True)
class AtacSignal:
    """The strength of the signal in measured ATAC."""

    snr: float
    """The highest SNR of any component."""
    verdict: Literal["signal", "noise", "unpaired"]
    """`unpaired` means that ATAC has structure, but does not covary with the same cells' RNA."""
    weight: float = 0.0
    """The weight of ATAC in the joint embedding, from 0 to 1."""

    @property
    def has_signal(self) -> bool:
        return self.verdict == "signal"


def flag_depth_components(embedding: Points, total_counts: Array) -> Mask:
    """Flag components that correlate with log sequencing depth, as one LSI component often does.

    Parameters
    ----------
    embedding : (n_cells, n_components)
        Cell coordinates, with each column centred.
    total_counts : (n_cells,)
        Counts per cell, not log-transformed.

    Returns
    -------
    (n_components,) bool
        True where |Pearson r| exceeds `_MAX_DEPTH_CORRELATION`.
    """
    log_totals = np.log(total_counts) - np.log(total_counts).mean()
    norms = np.linalg.norm(embedding, axis=0) * np.linalg.norm(log_totals)
    return np.abs(log_totals @ embedding) > _MAX_DEPTH_CORRELATION * norms.clip(1e-9)


def estimate_atac_signal(atac: ModalityEmbedding, rna: ModalityEmbedding | None) -> AtacSignal:
    """Classify ATAC as signal, noise or unpaired, and compute its weight.

    The weight is ATAC's fraction of the summed SNR of both modalities.
    It is 0 for noise or unpaired ATAC, and otherwise 1 if `rna` is None.
    """
    max_snr, total_snr = float(atac.snr.max()), float(atac.snr[atac.snr > MIN_SNR].sum())
    if not total_snr:
        return AtacSignal(max_snr, "noise")
    if rna is None:
        return AtacSignal(max_snr, "signal", 1.0)
    if (
        rna.snr.max() > STRUCTURE_SNR
        and _compute_pairing_z(atac.coordinates, rna.coordinates) < MIN_Z
    ):
        return AtacSignal(max_snr, "unpaired")
    # RNA's components are not validated on a second half, and noise alone gives them an SNR near 1.
    fraction = total_snr / (total_snr + float(rna.snr[rna.snr > 1].sum()))
    return AtacSignal(max_snr, "signal", fraction)


def _compute_pairing_z(atac: Points, rna: Points) -> float:
    """Compute the z-score of the cross-covariance's norm among random pairings of the cells.

    The squared norm is a weighted sum of χ² variables with known moments (Robert and Escoufier
    1976). Its cube root is nearly normal (Wilson and Hilferty 1931).
    """
    atac, rna = (centred - centred.mean(axis=0) for centred in map(normalise_rows, (atac, rna)))
    scatters = [(rows.T @ rows).astype(np.float64) for rows in (atac, rna)]
    mean = np.prod([np.trace(scatter) for scatter in scatters]) / len(rna)
    variance = 2 * np.prod([np.sum(scatter**2) for scatter in scatters]) / len(rna) ** 2
    if not variance:
        return 0
    spread = variance / (9 * mean**2)
    return float((np.cbrt(np.sum((atac.T @ rna) ** 2) / mean) - 1 + spread) / np.sqrt(spread))


@dataclass(frozen=True)
class JointEmbedding(ModalityEmbedding):
    """Concatenated embeddings, with a total variance of 1."""

    components: dict[Modality, slice]
    """The columns of each modality."""

    def exceeds_noise(self, direction: Array) -> bool:
        """Return whether the data has structure, and `direction` lies mostly in its components."""
        weights = direction**2
        return bool(self.snr.max() > 1 and weights @ self.snr > MIN_SNR * weights.sum())


def concatenate_embeddings(
    embeddings: Mapping[Modality, ModalityEmbedding], weights: Mapping[Modality, float]
) -> JointEmbedding:
    """Concatenate the `embeddings`, each projected onto a sphere and with its weight as variance.

    Sequencing depth mostly scales a cell's distance from the origin, which unit rows would remove.
    But they would also scatter a type that lies near the origin, such as a dominant one. So each
    row first gets a constant coordinate, equal to the root mean square of the row norms.
    """
    blocks, snrs, components, start = [], [], {}, 0
    for modality, embedding in embeddings.items():
        coordinates = embedding.coordinates
        height = np.sqrt(np.mean(compute_row_norms(coordinates) ** 2))
        block = normalise_rows(np.c_[coordinates, np.full_like(coordinates[:, 0], height)])
        block -= block.mean(axis=0, dtype=np.float64).astype(np.float32)
        variance = max(float(np.mean(compute_row_norms(block) ** 2)), 1e-12)
        blocks.append(block * (weights[modality] / variance) ** 0.5)
        snrs += [*embedding.snr, embedding.snr.max()]
        components[modality], start = slice(start, len(snrs)), len(snrs)
    return JointEmbedding(np.hstack(blocks), np.array(snrs), components)
