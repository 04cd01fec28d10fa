"""A writer of self-contained HTML documents, without scripts or external resources.

The document is built as an element tree, so text is always escaped.
"""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import pandas as pd

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2028; background: #fff;
       max-width: 56em; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }
h1 { margin-bottom: .2em } h2 { margin-top: 1.8em; border-bottom: 1px solid #dde0e6 }
p { white-space: pre-line } a { color: #1769d6 } nav a { margin-right: 1em }
figure { margin: 1.5em 0; break-inside: avoid } img { max-width: 100% }
figcaption, summary { color: #5a6270; font-size: 14px } summary { cursor: pointer }
details { margin: 1.2em 0; overflow-x: auto } table { border-collapse: collapse; font-size: 13px }
th, td { padding: 3px 10px 3px 0; text-align: left; vertical-align: top;
         border-bottom: 1px solid #eef0f3 }
th { border-color: #bcc2cd } .number { text-align: right; font-variant-numeric: tabular-nums }
.swatch { display: inline-block; width: .8em; height: .8em; margin-right: .4em; border-radius: 50% }
"""
_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class ImageBlock:
    png: bytes
    caption: str
    width_mm: float
    """The width of the figure in print."""


@dataclass(frozen=True)
class TableBlock:
    caption: str
    table: pd.DataFrame
    colours: Mapping[str, int] = field(default_factory=dict)
    """The swatch colour, as an RGB integer, for each name in the first column."""
    collapsed: bool = False


@dataclass(frozen=True)
class Citation:
    authors: str
    year: int
    title: str
    doi: str


type Block = str | ImageBlock | TableBlock | Citation


def write_html(path: Path, title: str, sections: Mapping[str, Sequence[Block]]) -> None:
    """Write an HTML page to `path`, with `sections` mapping each heading to its blocks.

    An empty heading gives an untitled introduction. Sections without blocks are omitted.
    """
    page = Element("html", lang="en")
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(
        head, "meta", {"http-equiv": "Content-Security-Policy", "content": _CONTENT_SECURITY_POLICY}
    )
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "title").text = SubElement(body, "h1").text = title
    SubElement(head, "style").text = _STYLE
    navigation = SubElement(body, "nav")
    for index, (heading, blocks) in enumerate(sections.items()):
        if heading and blocks:
            SubElement(navigation, "a", href=f"#part{index}").text = heading
            SubElement(body, "h2", id=f"part{index}").text = heading
        for block in blocks:
            _append_block(body, block)
    path.write_text("<!DOCTYPE html>\n" + tostring(page, "unicode", method="html"), "utf-8")


def _append_block(body: Element, block: Block) -> None:
    match block:
        case str():
            SubElement(body, "p").text = block
        case ImageBlock(png, caption, width_mm):
            figure, encoded_png = SubElement(body, "figure"), b64encode(png).decode()
            image = SubElement(
                figure, "img", src=f"data:image/png;base64,{encoded_png}", alt=caption
            )
            # Enlarge the figure, because print size looks small on a screen.
            image.set("style", f"width: {1.3 * width_mm:.0f}mm")
            SubElement(figure, "figcaption").text = caption
        case Citation(authors, year, title, doi):
            paragraph = SubElement(body, "p")
            paragraph.text = f"{authors} ({year}). {title}. "
            SubElement(paragraph, "a", href=f"https://doi.org/{doi}").text = f"doi:{doi}"
        case TableBlock():
            _append_table(body, block)


def _append_table(body: Element, block: TableBlock) -> None:
    details = SubElement(body, "details", {} if block.collapsed else {"open": ""})
    SubElement(details, "summary").text = block.caption
    table, frame = SubElement(details, "table"), block.table
    column_attributes = [
        {"class": "number"} if dtype.kind in "iuf" else {} for dtype in frame.dtypes
    ]
    header = SubElement(table, "tr")
    for name, attributes in zip(frame.columns, column_attributes, strict=True):
        SubElement(header, "th", attributes).text = str(name)
    for values in frame.itertuples(index=False):
        row = SubElement(table, "tr")
        for value, attributes in zip(values, column_attributes, strict=True):
            SubElement(row, "td", attributes).text = _format_value(value)
        if (colour := block.colours.get(values[0])) is not None:
            attributes = {"class": "swatch", "style": f"background: #{colour & 0xFFFFFF:06x}"}
            SubElement(row[0], "span", attributes).tail, row[0].text = row[0].text, None


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
