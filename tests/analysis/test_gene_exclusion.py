"""Excluded genes, the cell cycle's columns, and symbols from a gene annotation."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy

import moc_gui
from moc_gui import InputError
from moc_gui.analysis.cell_cycle import load_phase_genes
from moc_gui.analysis.gene_exclusion import flag_excluded_genes
from tests.support import compute_f1, make_step_context

PHASE_GENES = load_phase_genes()


def simulate_cycling_types(seed=0, unlisted_count=100, n_cells=900):
    """Three types, a third of each in S and a third in G2M, with listed and unlisted genes."""
    rng = np.random.default_rng(seed)
    names = [*PHASE_GENES["S"], *PHASE_GENES["G2M"]]
    gene_phases = np.r_[
        np.repeat([1, 2], [len(PHASE_GENES["S"]), len(PHASE_GENES["G2M"])]),
        1 + np.arange(unlisted_count) % 2,
        np.full(1000, -1),
    ]
    names += [f"Gene{index}" for index in range(len(gene_phases) - len(names))]
    types, phases = np.arange(n_cells) % 3, np.arange(n_cells) // 3 % 3
    is_marker = (rng.random((3, len(names))) < 0.05) & (gene_phases < 0)
    rates = rng.lognormal(-0.5, 0.8, len(names)) * (1 + 5 * is_marker)[types]
    counts = rng.poisson(rates * (1 + 7 * (gene_phases == phases[:, None])))
    obs = pd.DataFrame({"type": types, "phase": phases}, map(str, range(n_cells)))
    return anndata.AnnData(counts.astype(np.float32), obs, pd.DataFrame(index=names))


@pytest.mark.parametrize(("seed", "unlisted_count"), [(0, 0), (1, 100), (2, 300)])
def test_excluded_cycle_splits_no_type_and_marks_none(seed, unlisted_count):
    analysis = moc_gui.open_data(simulate_cycling_types(seed, unlisted_count))
    assert analysis.labels(["cluster"])["cluster"].nunique() > 3
    excluded = analysis.with_params(exclude_genes="cell_cycle")
    assert excluded.agreement("type").adjusted_rand == 1
    assert "MKI67" in set(analysis.markers("phase")["feature"])
    assert "MKI67" not in set(excluded.markers("phase")["feature"])


def test_phases_and_scores_agree_with_scanpy():
    data = simulate_cycling_types()
    names = ["cell_cycle_phase", "cell_cycle_s", "cell_cycle_g2m"]
    table = moc_gui.open_data(data).labels(names)
    scanpy.pp.normalize_total(data, target_sum=1e4)
    scanpy.pp.log1p(data)
    expected_phases = np.array(["G1", "S", "G2M"])[data.obs["phase"]]
    scanpy.tl.score_genes_cell_cycle(data, s_genes=PHASE_GENES["S"], g2m_genes=PHASE_GENES["G2M"])
    for name, expected_name in zip(names[1:], ("S_score", "G2M_score"), strict=True):
        assert np.corrcoef(table[name], data.obs[expected_name])[0, 1] > 0.98
    for phase in ("S", "G2M"):
        cells = (np.flatnonzero(column == phase) for column in (table[names[0]], expected_phases))
        assert compute_f1(*cells) > 0.9


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("mito", "MT-CO1"),
        ("RIBO", "RPL13A Rps27l RPLP0 RPS4Y1"),
        ("sex", "Xist RPS4Y1"),
        ("immune_receptor", "IGHV3-23 Trbv13-1 IGKC IGHG1 TRAC"),
        ("mito, traf1 Unknown", "MT-CO1 TRAF1"),
    ],
)
def test_classes_have_their_genes_and_no_namesakes(entries, expected):
    names = [
        "MT-CO1",
        "MTOR",
        "RPL13A",
        "Rps27l",
        "RPLP0",
        "RPS6KA1",
        "Xist",
        "RPS4Y1",
        "IGHV3-23",
        "Trbv13-1",
        "IGKC",
        "IGHG1",
        "TRAC",
        "TRAF1",
        "IGHMBP2",
        "TRADD",
        "IGLON5",
    ]
    counts = np.random.default_rng(0).poisson(5, (50, len(names))).astype(np.float32)
    data = anndata.AnnData(counts, var=pd.DataFrame(index=names))
    context = make_step_context(moc_gui.open_data(data).with_params(exclude_genes=entries))
    assert np.array(names)[flag_excluded_genes(context)].tolist() == expected.split()


def test_misspelt_class_is_refused():
    analysis = moc_gui.open_data(simulate_cycling_types(n_cells=90))
    with pytest.raises(InputError, match="“cellcycle”, which is no gene"):
        analysis.with_params(exclude_genes="mito,cellcycle").labels()


def write_data_with_ids(directory):
    """Write counts that are named by ids, and an annotation that lacks the last of them."""
    data = simulate_cycling_types(n_cells=180)
    symbols, ids = data.var_names, [f"ENSG{index:011}" for index in range(data.n_vars)]
    data.var_names = [f"{gene_id}.7" for gene_id in ids]
    data.write_h5ad(directory / "ids.h5ad")
    rows = (
        f'chr1\tsource\tgene\t1\t9\t.\t+\t.\tgene_id "{gene_id}.2"; gene_name "{symbol}";\n'
        for gene_id, symbol in zip(ids[:-1], symbols[:-1], strict=True)
    )
    (directory / "genes.gtf").write_text("".join(rows))
    return directory / "ids.h5ad", directory / "genes.gtf"


def test_gene_annotation_gives_symbols_to_ids(tmp_path):
    path, annotation = write_data_with_ids(tmp_path)
    moc_gui.open_data(path, gene_annotation=annotation).save(tmp_path / "p.moc")
    analysis = moc_gui.open_project(tmp_path / "p.moc")
    assert "MKI67" in set(analysis.markers("phase")["feature"])
    assert make_step_context(analysis).data["rna"].features[-1].startswith("ENSG")
    with pytest.raises(InputError, match="needs gene symbols"):
        moc_gui.open_data(path).with_params(exclude_genes="cell_cycle").labels()
    annotation.write_text(annotation.read_text().replace("ENSG", "ENSMUSG"))
    with pytest.raises(InputError, match="same species"):
        moc_gui.open_data(path, gene_annotation=annotation)
