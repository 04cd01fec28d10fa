"""Simulated genomes and fragment files, shared by the tests and the benchmarks."""

import struct
import zlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from moc_gui.demo import simulation
from moc_gui.demo.references import write_demo_references
from tests.support import make_dataset

_BGZF_BLOCK_BYTES = 0xFF00


def _compress_bgzf_block(data):
    compressed = zlib.compress(data, 1, wbits=-15)
    header = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0" + struct.pack(
        "<H", len(compressed) + 25
    )
    return header + compressed + struct.pack("<II", zlib.crc32(data), len(data))


def _write_bgzf_blocks(file, data):
    """Write `data` as BGZF blocks; return each block's file offset, then the end offset."""
    block_offsets = [file.tell()]
    for start in range(0, len(data), _BGZF_BLOCK_BYTES):
        file.write(_compress_bgzf_block(data[start : start + _BGZF_BLOCK_BYTES]))
        block_offsets.append(file.tell())
    return np.array(block_offsets)


def _build_chromosome_index(starts, ends, virtual_offsets):
    """Encode one chromosome's binning index and linear index, as the tabix format specifies."""
    bins = np.zeros(len(starts), np.int64)
    for shift, first_bin in ((26, 1), (23, 9), (20, 73), (17, 585), (14, 4681)):
        bins = np.where(starts >> shift == (ends - 1) >> shift, first_bin + (starts >> shift), bins)
    run_boundaries = np.flatnonzero(np.diff(bins, prepend=-1, append=-1))
    chunks = {}
    for bin_number, begin, end in zip(
        bins[run_boundaries[:-1]],
        virtual_offsets[run_boundaries[:-1]],
        virtual_offsets[run_boundaries[1:]],
        strict=True,
    ):
        bin_chunks = chunks.setdefault(bin_number, [])
        if bin_chunks and bin_chunks[-1] >> 16 == begin >> 16:
            bin_chunks[-1] = end
        else:
            bin_chunks += [begin, end]
    sections = [struct.pack("<i", len(chunks))]
    sections += [
        struct.pack(f"<Ii{len(bin_chunks)}Q", bin_id, len(bin_chunks) // 2, *bin_chunks)
        for bin_id, bin_chunks in chunks.items()
    ]
    max_ends = np.maximum.accumulate(ends)
    linear_index = virtual_offsets[
        np.searchsorted(max_ends, np.arange(0, max_ends[-1], 1 << 14), side="right")
    ]
    return b"".join(
        [*sections, struct.pack("<i", len(linear_index)), linear_index.astype("<u8").tobytes()]
    )


def write_tabix_indexed(path, chromosomes):
    """Write a BGZF file at `path`, and its tabix index.

    `chromosomes` yields (name, starts, ends, encoded rows, length of each row in bytes).
    """
    names, indices = b"", []
    with path.open("wb") as file:
        _write_bgzf_blocks(file, b"# id=simulated\n")
        for name, starts, ends, data, row_lengths in chromosomes:
            block_offsets, row_offsets = (
                _write_bgzf_blocks(file, data),
                np.r_[0, np.cumsum(row_lengths)],
            )
            virtual_offsets = (
                block_offsets[row_offsets // _BGZF_BLOCK_BYTES] << 16
                | row_offsets % _BGZF_BLOCK_BYTES
            )
            virtual_offsets[-1] = block_offsets[-1] << 16
            names += name.encode() + b"\0"
            indices.append(_build_chromosome_index(starts, ends, virtual_offsets))
        file.write(_compress_bgzf_block(b""))
    header = struct.pack("<4s8i", b"TBI\1", len(indices), 0x10000, 1, 2, 3, 35, 0, len(names))
    with path.with_name(path.name + ".tbi").open("wb") as file:
        _write_bgzf_blocks(file, b"".join([header, names, *indices]))
        file.write(_compress_bgzf_block(b""))
    return path


def write_fragments(path, fragments):
    """Write the data frame `fragments` as a tabix-indexed fragment file."""

    def iter_chromosomes():
        for name, records in fragments.sort_values("start").groupby("chromosome"):
            rows = [
                f"{name}\t{row.start}\t{row.end}\t{row.barcode}\t2\n".encode()
                for row in records.itertuples()
            ]
            yield (
                name,
                *records[["start", "end"]].to_numpy().T,
                b"".join(rows),
                list(map(len, rows)),
            )

    return write_tabix_indexed(path, iter_chromosomes())


def read_fragments(path):
    column_names = ["chromosome", "start", "end", "barcode"]
    return pd.read_csv(path, sep="\t", comment="#", usecols=range(4), names=column_names)


def count_cut_sites_naively(fragments, group_by_barcode, chromosome, start, end, bin_width):
    """Count cut sites by (group, bin start), one fragment at a time, as a test oracle."""
    counts = {}
    for row in fragments[fragments["chromosome"] == chromosome].itertuples():
        for cut_site in (row.start, row.end - 1):
            if start <= cut_site < end and row.barcode in group_by_barcode:
                key = group_by_barcode[row.barcode], cut_site - (cut_site - start) % bin_width
                counts[key] = counts.get(key, 0) + 1
    return counts


def extract_cut_site_counts(track):
    """Return the non-zero cut site counts of a coverage table, keyed by (group, bin start)."""
    return track[track["cut_sites"] > 0].set_index(["group", "start"])["cut_sites"].to_dict()


def generate_barcodes(count, rng):
    return np.array(
        ["".join(bases) + "-1" for bases in rng.choice(list("ACGT"), (count, 16))], object
    )


def simulate_fragments(dataset, rng):
    """Simulate one fragment per ATAC count of `dataset`, starting inside that count's peak."""
    entries = dataset.atac.counts[:].tocoo()
    cells, peaks = (np.repeat(indices, entries.data.astype(int)) for indices in entries.coords)
    intervals = pd.Series(dataset.atac.features).str.extract(r"(.*):(\d+)-(\d+)").to_numpy()[peaks]
    starts = rng.integers(intervals[:, 1].astype(int), intervals[:, 2].astype(int))
    return pd.DataFrame(
        {
            "chromosome": intervals[:, 0],
            "start": starts,
            "end": starts + rng.integers(30, 400, len(starts)),
            "barcode": dataset.cells.barcodes[cells],
        }
    )


def write_gtf(path, names, chromosomes, starts, length=3000):
    """Write a GTF file of plus-strand genes, each `length` bp long. `starts` are 0-based."""
    genes = zip(names, chromosomes, starts, strict=True)
    path.write_text(
        "".join(
            f'{chromosome}\t.\tgene\t{start + 1}\t{start + length}\t.\t+\t.\tgene_name "{name}";\n'
            for name, chromosome, start in genes
        )
    )
    return path


@dataclass(frozen=True)
class LinkSimulation:
    """A simulated dataset with its true links, as sets of (gene, peak) names."""

    dataset: object
    cell_types: np.ndarray
    gene_starts: np.ndarray
    within_type_links: set
    between_type_links: set

    def write_gtf(self, path):
        genes = self.dataset.rna.features
        return write_gtf(path, genes, ["chr1"] * len(genes), self.gene_starts)


def simulate_links(seed, n_cells=2000, n_genes=200, n_links=15):
    """Simulate genes 1 Mb apart with 10 peaks each, in 4 cell types of widely varying depth.

    The first `n_links` genes covary with their first peak from cell to cell. The next `n_links`
    genes covary with it only through the cell type.
    """
    rng = np.random.default_rng(seed)
    cell_types, size_factors = rng.integers(4, size=n_cells), rng.lognormal(0, 0.6, (n_cells, 1))
    gene_rates = rng.lognormal(-1, 1, n_genes) * size_factors
    peak_rates = (
        rng.lognormal(-3, 1, 10 * n_genes) * size_factors * rng.lognormal(0, 0.3, (n_cells, 1))
    )
    for gene in range(2 * n_links):
        is_active = rng.random(n_cells) < 0.25 if gene < n_links else cell_types == gene % 4
        gene_rates[:, gene] = np.where(is_active, 1.5, 0.2) * size_factors[:, 0]
        peak_rates[:, 10 * gene] = np.where(is_active, 0.3, 0.03) * size_factors[:, 0]
    dataset = make_dataset(rng.poisson(gene_rates), sp.csr_array(rng.poisson(peak_rates)))
    gene_starts = 1_000_000 * np.arange(1, n_genes + 1)
    peak_starts = (gene_starts[:, None] + 20_000 * np.arange(10) - 200).ravel()
    peak_names = np.array([f"chr1:{start}-{start + 500}" for start in peak_starts], object)
    pairs = [(f"gene{gene}", peak_names[10 * gene]) for gene in range(2 * n_links)]
    dataset = replace(dataset, atac=replace(dataset.atac, features=peak_names))
    return LinkSimulation(
        dataset, cell_types, gene_starts, set(pairs[:n_links]), set(pairs[n_links:])
    )


def check_top_motifs(demo, directory):
    """Return, for each demo state with specific peaks, whether its simulated motif ranks first."""
    files = write_demo_references(directory)
    activity = demo.active_motifs("simulated_type", files["genome"], files["motifs"])
    return {
        state: activity[activity["group"] == state]["name"].iloc[0] == f"SimFactor{index + 1}"
        for index, (state, (_, parent)) in enumerate(simulation.STATES.items())
        if parent is None
    }
