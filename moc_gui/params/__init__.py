"""The analysis parameters. Forms, tooltips, `--set`, cache keys and projects derive from them."""

from difflib import get_close_matches
from typing import Any, Literal, Self

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from moc_gui.params.clustering import RESOLUTION_FIELD, ClusteringParams
from moc_gui.params.fields import ParamGroup
from moc_gui.params.quality_control import QualityParams
from moc_gui.params.rare_search import RareParams
from moc_gui.runtime.errors import InputError


class Params(QualityParams, RareParams, ClusteringParams):
    """All analysis parameters, as one immutable model."""

    def with_changes(self, **changes: object) -> Self:
        """Return a validated copy with `changes` applied.

        `resolution` sets both `rna_resolution` and `atac_resolution`. An unknown name or an invalid
        value raises `InputError`.
        """
        if "resolution" in changes:
            resolution = changes.pop("resolution")
            changes = {"rna_resolution": resolution, "atac_resolution": resolution, **changes}
        for name in changes.keys() - Params.model_fields.keys():
            close_matches = get_close_matches(name, Params.model_fields, 1)
            hint = f" Did you mean “{close_matches[0]}”?" if close_matches else ""
            raise InputError(f"Unknown parameter “{name}”.{hint}")
        try:
            return self.model_validate({**dict(self), **changes})
        except ValidationError as error:
            first_error = error.errors()[0]
            reason = first_error["msg"].replace("Input", "it", 1)
            raise InputError(
                f"{first_error['loc'][0]} cannot be {first_error['input']}: {reason}."
            ) from None

    @property
    def resolution(self) -> float:
        """The geometric mean of the two resolutions, or exactly their value if they are equal."""
        return self.rna_resolution * (self.atac_resolution / self.rna_resolution) ** 0.5

    def get_non_defaults(self) -> dict[str, Any]:
        """Return the parameters that differ from their defaults."""
        return self.model_dump(exclude_defaults=True)


def get_param_field(name: str) -> FieldInfo:
    """Return the declaration of the parameter `name`, which may be the shorthand `resolution`."""
    return RESOLUTION_FIELD if name == "resolution" else Params.model_fields[name]


def get_param_hint(name: str, key: Literal["group", "slider"]) -> Any:
    """Return the form group or the slider range of the parameter `name`."""
    extra = get_param_field(name).json_schema_extra
    assert isinstance(extra, dict)
    return extra[key]


def get_param_title(name: str) -> str:
    return str(get_param_field(name).title)


def format_param_value(value: object) -> str:
    """Format `value` as the user would enter it. None becomes `auto`."""
    return "auto" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def get_param_bounds(name: str) -> tuple[float, float]:
    """Return the minimum and maximum valid values of the parameter `name`."""
    constraints = get_param_field(name).metadata
    limits = {
        key: getattr(constraint, key)
        for constraint in constraints
        for key in ("ge", "gt", "le")
        if hasattr(constraint, key)
    }
    return limits.get("ge", limits.get("gt", 0) + 1e-6), limits.get("le", 1e12)


def get_param_names(*groups: ParamGroup) -> list[str]:
    """Return the names of the parameters in `groups`, in field order."""
    return [name for name in Params.model_fields if get_param_hint(name, "group") in groups]
