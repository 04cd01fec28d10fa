"""Types and helpers for declaring parameters."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

type ParamGroup = Literal[
    "scmoc", "scmoc_more", "umap", "sccross", "sccross_more", "qc", "limits", "other"
]
"""The form that shows a parameter. Each parameter in `other` has a dedicated control."""


class ParamSection(BaseModel):
    """Base class for the parameters of one method."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def _parse_auto(value: object) -> object:
    return None if value == "auto" else value


def _parse_list(value: object) -> object:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [value] if isinstance(value, int) else value


def _parse_column_names(value: object) -> object:
    """Split at commas alone, since a column's name may have spaces."""
    return list(filter(None, map(str.strip, value.split(",")))) if isinstance(value, str) else value


AutoFloat = Annotated[float | None, BeforeValidator(_parse_auto)]
Components = Annotated[
    tuple[Annotated[int, Field(ge=1, le=100)], ...], BeforeValidator(_parse_list)
]
Names = Annotated[tuple[str, ...], BeforeValidator(_parse_list)]
ColumnNames = Annotated[tuple[str, ...], BeforeValidator(_parse_column_names)]


def param(
    default: Any, group: ParamGroup, label: str, help: str, slider: Any = None, **bounds: Any
) -> Any:
    """Declare a parameter as a pydantic field.

    `slider` is the (minimum, maximum) range of its slider, if it has one. `bounds` are the
    constraints `ge`, `gt` and `le` on its value, which may be wider.
    """
    extra = {"group": group, "slider": slider}
    return Field(default, title=label, description=help, json_schema_extra=extra, **bounds)
