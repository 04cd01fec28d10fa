"""Seeds of rare groups: the top cells of one gene, if they share further specific genes.

A few cells among very many, or a state that spans several types, has no principal component of its
own and so is no node of the cluster tree. Its marker genes still identify it.
"""

import numpy as np

from moc_gui.data import Array, Indices, get_sparse_arrays
from moc_gui.methods.rare.search_space import MIN_GROUP_CELLS, SearchSpace
from moc_gui.methods.rare.significance import accumulate_detections
from moc_gui.runtime.parallel import kernel, parallel_map, split_range

_SEED_SIZE = 2 * MIN_GROUP_CELLS
"""Enough cells to tell shared genes from chance, and few enough to fit in a tiny group."""
_CONTROLS_PER_CELL = 2
"""Controls are a seed cell's farthest neighbours, as the nearest may be in the same group."""


def find_seed_sets(space: SearchSpace, max_cells: int) -> list[Indices]:
    """Return the top cells of each variable gene whose top cells share further specific genes.

    The seed sets are sorted by descending score. A gene that more than `max_cells` cells express
    may mark a common type, so it counts only if the controls lack it.
    """
    model = space.model
    counts, rows, depths = model.counts, model.rows, model.depths
    detection_rates = model.overall_detections.by_threshold / len(rows)
    eligible_depths = np.where(space.is_eligible, depths, np.inf)
    top_cells = np.vstack(
        list(
            space.by_gene.map(
                lambda chunk, _: _select_top_cells(*get_sparse_arrays(chunk), eligible_depths),
                np.arange(len(space.genes)),
            )
        )
    )
    usable = np.flatnonzero(top_cells[:, -1] >= 0)
    if not len(usable):
        return []
    top_cells, seed_genes = top_cells[usable], space.genes[usable]
    controls = space.knn_indices[top_cells][:, :, -_CONTROLS_PER_CELL:].reshape(
        len(top_cells), _CONTROLS_PER_CELL * _SEED_SIZE
    )
    exposures = (depths[top_cells] / depths.mean()).sum(axis=1).clip(min=_SEED_SIZE)

    def score_span(span: tuple[int, int]) -> Array:
        batch = slice(*span)
        cells = np.hstack([top_cells[batch], controls[batch]])
        batch_counts = counts[rows[cells.ravel()]]
        return _score_seeds(
            *get_sparse_arrays(batch_counts),
            seed_genes[batch],
            exposures[batch],
            detection_rates,
            max_cells / len(rows),
        )

    scores = np.concatenate(parallel_map(score_span, split_range(len(top_cells), 25)))
    order = np.argsort(-scores, kind="stable")
    return [np.sort(top_cells[index]) for index in order if scores[index] > 0]


@kernel
def _select_top_cells(indptr: Array, cells: Array, counts: Array, depths: Array) -> Array:
    """Return (n_genes, `_SEED_SIZE`) highest-expressing cells, padded with -1."""
    top_cells, top_values = np.full((len(indptr) - 1, _SEED_SIZE), -1), np.empty(_SEED_SIZE)
    for gene in range(len(top_cells)):
        top_values[:] = 0
        for entry in range(indptr[gene], indptr[gene + 1]):
            value = counts[entry] / np.sqrt(depths[cells[entry]])
            rank = _SEED_SIZE
            while rank and top_values[rank - 1] < value:
                rank -= 1
                if rank + 1 < _SEED_SIZE:
                    top_values[rank + 1], top_cells[gene, rank + 1] = (
                        top_values[rank],
                        top_cells[gene, rank],
                    )
            if rank < _SEED_SIZE:
                top_values[rank], top_cells[gene, rank] = value, cells[entry]
    return top_cells


@kernel
def _score_seeds(
    indptr: Array,
    genes: Array,
    counts: Array,
    seed_genes: Array,
    exposures: Array,
    detection_rates: Array,
    max_rare_rate: float,
) -> Array:
    """Score each seed by the Poisson log likelihood ratio of its second-best other gene.

    A Bonferroni penalty of ln(n_genes) is subtracted. The CSR rows are each seed's cells, followed
    by its controls. A sum over genes would favour common types, which share hundreds of weakly
    enriched genes.
    """
    n_levels, n_genes = detection_rates.shape
    scores, penalty = np.zeros(len(seed_genes)), np.log(n_genes)
    for seed in range(len(seed_genes)):
        seed_detections, control_detections = (
            np.zeros(detection_rates.shape, np.int32),
            np.zeros(detection_rates.shape, np.int32),
        )
        seed_indptr = indptr[seed * (1 + _CONTROLS_PER_CELL) * _SEED_SIZE :]
        accumulate_detections(
            genes, counts, seed_indptr[0], seed_indptr[_SEED_SIZE], seed_detections
        )
        accumulate_detections(
            genes,
            counts,
            seed_indptr[_SEED_SIZE],
            seed_indptr[(1 + _CONTROLS_PER_CELL) * _SEED_SIZE],
            control_detections,
        )
        top_score = second_score = penalty
        for gene in range(n_genes):
            if seed_detections[0, gene] < MIN_GROUP_CELLS or gene == seed_genes[seed]:
                continue
            gene_score = penalty
            for level in range(n_levels):
                count = seed_detections[level, gene]
                if count < MIN_GROUP_CELLS:
                    break
                expected = exposures[seed] * detection_rates[level, gene]
                if detection_rates[level, gene] > max_rare_rate:
                    expected = max(expected, control_detections[level, gene] / _CONTROLS_PER_CELL)
                if count > expected:
                    gene_score = max(
                        gene_score, count * np.log(count / expected) - count + expected
                    )
            top_score, second_score = (
                max(top_score, gene_score),
                max(second_score, min(top_score, gene_score)),
            )
        scores[seed] = second_score - penalty
    return scores
