"""Marker lists, gene sets, gene models, motifs and a genome for the simulated demo dataset."""

from pathlib import Path

import numpy as np

from moc_gui.demo import simulation

_MOTIF_LENGTH = 10


def write_demo_references(output_directory: Path) -> dict[str, Path]:
    """Write the reference files to `output_directory`, and return their paths by role.

    Each cell state has one motif, which is planted in every second one of its marker peaks.
    """
    rng, genes = np.random.default_rng(0), simulation.build_gene_names()
    genome = rng.integers(4, size=simulation.N_PEAKS * simulation.PEAK_SPACING, dtype=np.uint8)
    lines_by_role: dict[str, list[str]] = {"cell_types": [], "gene_sets": [], "motifs": []}
    for index, state in enumerate(simulation.STATES):
        marker_genes = genes[simulation.get_marker_slice(index, simulation.MARKERS_PER_STATE)]
        lines_by_role["cell_types"] += [f'"{state}",{gene}' for gene in marker_genes[:12]]
        set_genes = [*marker_genes[8:], *rng.choice(genes, 15, replace=False)]
        lines_by_role["gene_sets"].append(
            "\t".join([f"Simulated {state} programme", "", *set_genes])
        )
        consensus = rng.integers(4, size=_MOTIF_LENGTH)
        for peak in range(simulation.N_PEAKS)[
            simulation.get_marker_slice(index, simulation.PEAKS_PER_STATE)
        ][::2]:
            start = peak * simulation.PEAK_SPACING + rng.integers(
                simulation.PEAK_LENGTH - _MOTIF_LENGTH
            )
            genome[start : start + _MOTIF_LENGTH] = consensus
        motif_counts = 90 * np.eye(4, dtype=int)[consensus] + rng.integers(
            0, 12, (_MOTIF_LENGTH, 4)
        )
        lines_by_role["motifs"].append(f">SIM{index + 1:04}\tSimFactor{index + 1}")
        lines_by_role["motifs"] += [
            f"{base} [ {' '.join(map(str, base_counts))} ]"
            for base, base_counts in zip("ACGT", motif_counts.T, strict=True)
        ]
    lines_by_role["genome"] = [
        ">chrSim",
        np.frombuffer(b"ACGT", np.uint8)[genome].tobytes().decode(),
    ]
    starts = np.linspace(1, len(genome) - 1000, len(genes)).astype(int)
    lines_by_role["genes"] = [
        f'chrSim\tdemo\tgene\t{start}\t{start + 900}\t.\t+\t.\tgene_name "{gene}";'
        for gene, start in zip(genes, starts, strict=True)
    ]
    suffixes = {
        "cell_types": "csv",
        "gene_sets": "gmt",
        "motifs": "jaspar",
        "genome": "fa",
        "genes": "gtf",
    }
    paths = {
        role: output_directory / f"simulated_{role}.{suffix}" for role, suffix in suffixes.items()
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for role, path in paths.items():
        path.write_text("\n".join(lines_by_role[role]) + "\n", encoding="utf-8")
    return paths
