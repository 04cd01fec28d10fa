"""The cluster tree, and the edits that steer it."""

from dataclasses import replace
from typing import Self

import pandas as pd

from moc_gui.analysis import columns
from moc_gui.analysis.clusters import edits, steering, tree_evidence
from moc_gui.api.base import AnalysisBase
from moc_gui.api.messages import reports_findings
from moc_gui.runtime.errors import InputError


class TreeMixin(AnalysisBase):
    @reports_findings
    def get_cluster_tree(self, *, evidence: bool = True) -> pd.DataFrame:
        """Return the tree of nested clusters, of which the column `cluster` is a cut.

        Parameters
        ----------
        evidence
            Whether to add each node's verdict and the evidence for its split.

        Returns
        -------
        DataFrame
            One row per node, parents first: its name `node`, its `parent` (empty for the root),
            `cell_count`, `split_resolution` (NaN for a leaf), and the columns in
            `docs/evidence.md`.
        """
        cut = steering.require_cut(self._context)
        return tree_evidence.build_tree_table(self._context, cut, evidence=evidence)

    def with_split(self, cluster: str | int) -> Self:
        """Replace a cluster by its two children. All other cells keep their labels.

        The split is defined by its cells, so it persists when parameters change.

        Parameters
        ----------
        cluster
            The name of a cluster. One that `with_merged` made is taken apart again.
        """
        context = self._context
        tree = steering.require_cut(context).tree
        labels = columns.get_labelling(context, columns.CLUSTER)
        if (name := str(cluster)) not in labels.names:
            raise InputError(
                f"There is no cluster “{name}”. The clusters are: {', '.join(labels.names)}."
            )
        if name not in tree.names:
            return self._with_config(
                edits.without_merges(context.config, columns.CLUSTER, labels.isin({name}))
            )
        return self._with_config(steering.with_split(context, tree.names.index(name)))

    def with_collapsed(self, node: str | int) -> Self:
        """Join clusters into their parent in the tree. All other cells keep their labels.

        Parameters
        ----------
        node
            The name of a cluster, to join it with its sibling, or of a node above the clusters.
        """
        cut = steering.require_cut(self._context)
        index = steering.find_node(cut.tree, node)
        if index and index in cut.clusters:
            index = int(cut.tree.parents[index])
        return self._with_config(steering.with_collapse(self._context, index))

    def with_grafted(self) -> Self:
        """Return to all cells, with the clusters of this `with_cells` analysis in their tree.

        Examples
        --------
        >>> analysis.with_cells(t_cells).with_params(resolution=1.5).with_grafted().labels()
        """
        return self._with_config(steering.with_graft(self._context))

    def with_recomputed_clusters(self) -> Self:
        """Replace the clusters of a project from before the cluster tree by a cut of the tree.

        The saved labels remain as the column `cluster (saved)`.
        """
        return self._with_config(replace(self.project.config, use_saved_clusters=False))
