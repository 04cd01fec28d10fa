"""Layers of the track plot. They paint in pixels, so that line widths are independent of zoom."""

from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QPainter, QPainterPath, QPen

from moc_gui.analysis.genome.links import WITHIN_CLUSTERS
from moc_gui.analysis.genome.tracks import Tracks
from moc_gui.data import Array
from moc_gui.data.genes import GeneModels
from moc_gui.qt.plots.plot_decorations import get_plot_font
from moc_gui.qt.views.genome.track_canvas import TrackCanvas

_GENE_ROW_PX, _GENE_ROW_COUNT, _LINK_BAND_PX, _PEAK_BAND_PX = 12, 2, 18, 8
_GENE_MEAN_WIDTH_PX = 66
_MIN_PEAK_WIDTH_PX = 4.0
_ARROW_SPACING_PX = 36
_TRACK_FILL_FRACTION = 0.92
_MIN_OPAQUE_COUNT, _LOW_COUNT_ALPHA = 3, 0.25
"""Bars with fewer counts are translucent: in a small group, one count makes a tall bar."""


class _Layer(pg.GraphicsWidget):
    def __init__(self, plot: TrackCanvas) -> None:
        super().__init__()
        self.plot = plot
        self.setAcceptedMouseButtons(Qt.MouseButton.NoButton)

    def paint(self, painter: QPainter, *_: Any) -> None:
        if self.plot.tracks:
            painter.setFont(get_plot_font())
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            self.paint_tracks(painter, self.plot.tracks)

    def paint_tracks(self, painter: QPainter, tracks: Tracks) -> None:
        raise NotImplementedError

    @property
    def view_rect(self) -> QRectF:
        """The plot's view box, in this layer's coordinates."""
        return self.mapRectFromItem(self.plot.view_box, self.plot.view_box.rect())

    def map_to_pixels(self, coordinates: Any) -> Any:
        """Map genomic `coordinates` (bp) to x positions in this layer."""
        (view_start, view_end), view_rect = self.plot.view_box.viewRange()[0], self.view_rect
        return view_rect.left() + (coordinates - view_start) * (
            view_rect.width() / (view_end - view_start)
        )

    def get_row_geometry(self) -> list[tuple[float, float, QColor]]:
        """Return the baseline, height and colour of each row."""
        edges = self.plot.row_edges * self.view_rect.height() / self.plot.row_edges[-1]
        return list(
            zip(
                edges[1:].tolist(),
                np.diff(edges).tolist(),
                self.plot.get_row_colours(),
                strict=True,
            )
        )

    def get_pixel_spans(
        self, starts: Array, ends: Array, min_width: float
    ) -> list[tuple[float, float]]:
        """Return the left edge and width of each interval, at least `min_width` pixels wide."""
        left, right = self.map_to_pixels(starts), self.map_to_pixels(ends)
        widths = np.maximum(right - left, min_width)
        return list(zip(((left + right - widths) / 2).tolist(), widths.tolist(), strict=True))


class CoverageLayer(_Layer):
    """One coverage track per row, all on the same scale."""

    def paint_tracks(self, painter: QPainter, tracks: Tracks) -> None:
        coverage, scale_maximum = tracks.coverage, self.plot.get_scale_maximum()
        bars = (
            []
            if coverage.is_from_fragments
            else self.get_pixel_spans(coverage.starts, coverage.ends, _MIN_PEAK_WIDTH_PX)
        )
        if coverage.is_from_fragments:
            x = self.map_to_pixels(
                np.r_[coverage.starts[0], (coverage.starts + coverage.ends) / 2, coverage.ends[-1]]
            )
        unit_row_height = self.view_rect.height() / self.plot.row_edges[-1]
        rows = zip(self.plot.heights, self.plot.counts, self.get_row_geometry(), strict=True)
        for heights, counts, (baseline, row_height, colour) in rows:
            # A taller row only extends the range: equal values have equal heights in all rows.
            bar_heights = (
                np.minimum(heights / scale_maximum * unit_row_height, row_height)
                * _TRACK_FILL_FRACTION
            )
            if coverage.is_from_fragments:
                painter.fillPath(pg.arrayToQPath(x, baseline - np.r_[0, bar_heights, 0]), colour)
            pale_colour = QColor(colour)
            pale_colour.setAlphaF(_LOW_COUNT_ALPHA)
            for (left, width), height, count in zip(
                bars, bar_heights.tolist(), counts, strict=False
            ):
                if height:
                    bar_colour = colour if count >= _MIN_OPAQUE_COUNT else pale_colour
                    painter.fillRect(QRectF(left, baseline - height, width, height), bar_colour)


class GeneMeanLayer(_Layer):
    """Bar of the current gene's mean in each row, including cells with a value of zero."""

    def __init__(self, plot: TrackCanvas) -> None:
        super().__init__(plot)
        self.setFixedWidth(_GENE_MEAN_WIDTH_PX)

    def paint_tracks(self, painter: QPainter, tracks: Tracks) -> None:
        if tracks.gene is None:
            return
        plot = self.plot
        widths = (self.width() - 8) * plot.gene_means / (plot.gene_means.max() or 1)
        for width, (baseline, row_height, colour) in zip(
            widths, self.get_row_geometry(), strict=True
        ):
            thickness = min(0.7 * row_height, 14)
            painter.fillRect(
                QRectF(8, baseline - (row_height + thickness) / 2, width, thickness), colour
            )
        painter.setPen(plot.get_colour("border"))
        painter.drawLine(QLineF(8, 0, 8, self.height()))


class ChromosomeLabelLayer(_Layer):
    """The chromosome name, to the left of the x-axis."""

    def paint_tracks(self, painter: QPainter, tracks: Tracks) -> None:
        painter.setPen(self.plot.get_colour("muted"))
        text_rect = self.rect().adjusted(0, 0, -6, 0)
        flags = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        painter.drawText(text_rect, flags, tracks.locus.chromosome)


class AnnotationLayer(_Layer):
    """Genes, links and peaks above the tracks, and the heading of `GeneMeanLayer`."""

    def __init__(self, plot: TrackCanvas) -> None:
        super().__init__(plot)
        self.setFixedHeight(_GENE_ROW_COUNT * _GENE_ROW_PX + _LINK_BAND_PX + _PEAK_BAND_PX)
        self.gene_boxes: list[tuple[QRectF, str]] = []

    def mouseDragEvent(self, event: Any) -> None:
        self.plot.view_box.mouseDragEvent(event, axis=0)

    def wheelEvent(self, event: Any) -> None:
        self.plot.view_box.wheelEvent(event, axis=0)

    def paint_tracks(self, painter: QPainter, tracks: Tracks) -> None:
        view_rect, peaks_top = self.view_rect, self.height() - _PEAK_BAND_PX
        self._paint_headings(painter, tracks)
        painter.setClipRect(QRectF(view_rect.left(), 0, view_rect.width(), self.height()))
        self.gene_boxes = []
        if tracks.models:
            self._paint_genes(painter, tracks, tracks.models)
        self._paint_links(painter, tracks, peaks_top)
        boxes = self.get_pixel_spans(
            tracks.peak_regions.starts, tracks.peak_regions.ends, _MIN_PEAK_WIDTH_PX
        )
        for peak, (left, width) in zip(tracks.peaks, boxes, strict=True):
            colour = self.plot.get_colour(
                "accent" if peak == self.plot.highlighted_peak_index else "muted"
            )
            painter.fillRect(QRectF(left, peaks_top, width, _PEAK_BAND_PX - 2), colour)

    def _paint_headings(self, painter: QPainter, tracks: Tracks) -> None:
        view_rect, metrics = self.view_rect, QFontMetricsF(get_plot_font())
        painter.setPen(self.plot.get_colour("muted"))
        heading_baselines = {"Peaks": self.height() - 1}
        if tracks.models:
            heading_baselines["Genes"] = _GENE_ROW_PX - 2
        if self.plot.links is not None:
            heading_baselines["Links"] = self.height() - _PEAK_BAND_PX - 6
        for name, y in heading_baselines.items():
            painter.drawText(
                QPointF(view_rect.left() - 4 - metrics.horizontalAdvance(name), y), name
            )
        if gene := tracks.gene:
            left, y = view_rect.right() + 8, self.height() - 3
            painter.drawText(QPointF(left, y), f"0–{self.plot.gene_means.max():.2g}")
            painter.drawText(QPointF(left, y - 12), "log RNA" if gene.feature else "activity")
            painter.setPen(self.plot.get_colour("text"))
            name = metrics.elidedText(
                gene.name, Qt.TextElideMode.ElideRight, _GENE_MEAN_WIDTH_PX - 8
            )
            painter.drawText(QPointF(left, y - 24), name)

    def _paint_genes(self, painter: QPainter, tracks: Tracks, models: GeneModels) -> None:
        """Pack genes into rows: the current gene first, then by descending length.

        Genes that do not fit are omitted and counted.
        """
        view_rect, metrics, bodies = self.view_rect, QFontMetricsF(get_plot_font()), models.bodies
        current_gene = tracks.gene.name if tracks.gene else ""
        lengths = (bodies.ends - bodies.starts)[tracks.genes]
        omitted_count = 0
        for gene in tracks.genes[
            np.lexsort((-lengths, models.names[tracks.genes] != current_gene))
        ]:
            name = models.names[gene]
            start, end = (
                self.map_to_pixels(bodies.starts[gene]),
                self.map_to_pixels(bodies.ends[gene]),
            )
            if end < view_rect.left() or start > view_rect.right():
                continue
            label_width = metrics.horizontalAdvance(name) + 6
            start, end = max(start, view_rect.left()), min(end, view_rect.right())
            # Put the label left of the gene, else right of it, else over its clipped end.
            is_label_after = (
                start - label_width < view_rect.left() and end + label_width <= view_rect.right()
            )
            label_left = end if is_label_after else max(start - label_width, view_rect.left())
            box = QRectF(
                min(label_left, start),
                0,
                max(end, label_left + label_width) - min(label_left, start),
                _GENE_ROW_PX,
            )
            candidate_boxes = (
                box.translated(0, row_index * _GENE_ROW_PX) for row_index in range(_GENE_ROW_COUNT)
            )
            free_boxes = (
                candidate
                for candidate in candidate_boxes
                if not any(candidate.intersects(occupied) for occupied, _ in self.gene_boxes)
            )
            if (gene_box := next(free_boxes, None)) is None:
                omitted_count += 1
                continue
            self.gene_boxes.append((gene_box, name))
            colour = self.plot.get_colour("text" if name == current_gene else "muted")
            self._paint_gene(
                painter,
                models,
                gene,
                QLineF(start, gene_box.center().y(), end, gene_box.center().y()),
                colour,
            )
            painter.fillRect(
                QRectF(label_left, gene_box.top(), label_width - 1, _GENE_ROW_PX),
                self.plot.get_colour("canvas"),
            )
            painter.drawText(QPointF(label_left + 3, gene_box.bottom() - 2.5), name)
        if omitted_count:
            painter.setPen(self.plot.get_colour("muted"))
            position = QPointF(view_rect.left() + 2, _GENE_ROW_COUNT * _GENE_ROW_PX + 9)
            painter.drawText(
                position,
                f"{omitted_count} more {'genes' if omitted_count > 1 else 'gene'}: zoom in",
            )

    def _paint_gene(
        self, painter: QPainter, models: GeneModels, gene: int, line: QLineF, colour: QColor
    ) -> None:
        y, strand, exons = line.y1(), int(models.strands[gene]), models.get_exons(gene)
        painter.setPen(QPen(colour, 1))
        painter.drawLine(line)
        for x in np.arange(line.x1() + 8, line.x2() - 4, _ARROW_SPACING_PX) if strand else ():
            tail_x = x - 2.5 * strand
            painter.drawLines([QLineF(tail_x, y - 2.5, x, y), QLineF(tail_x, y + 2.5, x, y)])
        for x in self.map_to_pixels(models.promoters[models.promoters[:, 0] == gene, 1]):
            painter.drawLines(
                [QLineF(x, y, x, y - 5.5), QLineF(x, y - 5.5, x + 4 * strand, y - 5.5)]
            )
        if not strand:
            exons = np.array([[models.bodies.starts[gene], models.bodies.ends[gene]]])
        for left, width in self.get_pixel_spans(exons[:, 0], exons[:, 1], 1.5):
            painter.fillRect(QRectF(left, y - 4, width, 8), colour)

    def _paint_links(self, painter: QPainter, tracks: Tracks, baseline: float) -> None:
        """Draw each link as an arc whose height grows with its absolute correlation.

        Links that are not significant within clusters are dashed.
        """
        if (links := self.plot.get_visible_links()) is None or links.empty:
            return
        current_gene, max_score = (
            tracks.gene.name if tracks.gene else "",
            links["score"].abs().max(),
        )
        for link in links.itertuples():
            peak_x, site_x = self.map_to_pixels(link.middle), self.map_to_pixels(link.site)
            arc_height = (_LINK_BAND_PX - 2) * (0.4 + 0.6 * abs(link.score) / max_score)
            if abs(peak_x - site_x) < _MIN_PEAK_WIDTH_PX:  # Draw a peak at the promoter as a loop.
                peak_x, site_x = peak_x - _MIN_PEAK_WIDTH_PX, peak_x + _MIN_PEAK_WIDTH_PX
            arc = QPainterPath(QPointF(peak_x, baseline))
            control_y = baseline - 4 / 3 * arc_height  # The curve peaks at 3/4 of this offset.
            arc.cubicTo(
                QPointF(peak_x, control_y), QPointF(site_x, control_y), QPointF(site_x, baseline)
            )
            colour_role = (
                "muted" if link.model != current_gene else "accent" if link.score > 0 else "error"
            )
            pen_style = (
                Qt.PenStyle.SolidLine if link.holds == WITHIN_CLUSTERS else Qt.PenStyle.DashLine
            )
            painter.strokePath(arc, QPen(self.plot.get_colour(colour_role), 1.2, pen_style))
