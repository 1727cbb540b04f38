"""Kubernetes label selectors."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal

from pydantic import ConfigDict, Field

from sublet.api.base import Model, checked_by, rule


class LabelRequirement(Model):
    model_config = ConfigDict(
        json_schema_extra=checked_by(
            rule(
                "(self.operator in ['In', 'NotIn']) == (has(self.values) && self.values.size() > 0)",
                "In and NotIn need values; Exists and DoesNotExist take none",
                "values",
            )
        )
    )

    key: str
    """The label's name."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label relates to the values."""
    values: list[str] | None = None
    """The values for In and NotIn."""

    @cached_property
    def _value_set(self) -> frozenset[str]:
        return frozenset(self.values or ())

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self._value_set) == (self.operator == "In")
        return (self.key in labels) == (self.operator == "Exists")


class LabelSelector(Model):
    match_labels: dict[str, str] | None = None
    """Labels that must all be present, with these values."""
    # The limit is only in the CRD's schema, because this model also reads the selectors of pods and
    # PodDisruptionBudgets, which have no limit.
    match_expressions: list[LabelRequirement] | None = Field(None, json_schema_extra={"maxItems": 64})
    """Requirements that must all hold."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in (self.match_labels or {}).items()) and all(
            requirement.matches(labels) for requirement in self.match_expressions or ()
        )
