"""What every kind shares: the base model, object metadata, conditions and field types."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator
from pydantic.alias_generators import to_camel

from sublet.api.names import API_VERSION, FOREIGN_ANNOTATIONS, GROUP

Json = dict[str, Any]
EPOCH = datetime.fromtimestamp(0, UTC)
LATEST_TIME = datetime(3000, 1, 1, tzinfo=UTC)
"""A later time in a stored status is read as this one, so that adding a duration to it cannot overflow."""
INT32_MAX = 2**31 - 1


@lru_cache(maxsize=1024)
def _one_set(names: frozenset[str]) -> set[str]:
    return set(names)


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        frozen=True,
        hide_input_in_errors=True,  # Errors are logged, and a value may be a token or a worker's output.
        defer_build=True,  # A command starts sooner if it builds only the models that it uses.
    )

    def model_post_init(self, context: Any) -> None:
        """Saves memory by sharing the set of field names between objects. That set is a third of an object's size."""
        object.__setattr__(self, "__pydantic_fields_set__", _one_set(frozenset(self.__pydantic_fields_set__)))

    def dump(self) -> Json:
        """Returns the object as the JSON that the API server stores."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """Returns the object itself, which is immutable.

        Otherwise pydantic would copy a field's default for every object.
        """
        return self

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with some fields changed."""
        unknown = changes.keys() - self.__dict__.keys()
        if unknown:
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        changed = self.model_copy(update=changes)
        changed.model_post_init(None)
        return changed


def rule(expression: str, message: str, field: str | None = None) -> Json:
    """Returns a CEL validation rule. `field` is the path that the API server's error names."""
    return {"rule": expression, "message": message} | ({"fieldPath": f".{field}"} if field else {})


def checked_by(*rules: Json) -> Json:
    return {"x-kubernetes-validations": list(rules)}


def column(name: str, kind: str, path: str, *, wide: bool = False) -> Json:
    """Returns a printer column for `kubectl get`."""
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


_DURATION_PART = r"([0-9]{1,6}(?:[.][0-9]{1,3})?)(h|m|s)"
_SECONDS_IN = {"h": 3600, "m": 60, "s": 1}

_IS_DURATION = f"self.matches('^({_DURATION_PART})+$')"
_ANY_DURATION = rule(_IS_DURATION, "must be a duration, such as 0s, 30m or 1h30m")
_SOME_DURATION = rule(
    f"{_IS_DURATION} && duration(self) >= duration('1s')",
    "must be a duration of at least one second, such as 90s, 30m or 1h30m",
)

Duration = Annotated[str, Field(max_length=32, json_schema_extra=checked_by(_SOME_DURATION))]
DurationOrZero = Annotated[str, Field(max_length=32, json_schema_extra=checked_by(_ANY_DURATION))]

GpuResource = Annotated[
    str,
    Field(
        max_length=253,
        json_schema_extra=checked_by(
            rule(
                "self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')",
                "must be an extended resource, such as nvidia.com/gpu",
            )
        ),
    ),
]


def parse_duration(text: str) -> timedelta:
    return timedelta(seconds=sum(float(n) * _SECONDS_IN[unit] for n, unit in re.findall(_DURATION_PART, text)))


class OwnerReference(Model):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool | None = None


class Metadata(Model):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: int = 0
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()

    @field_validator("annotations")
    @classmethod
    def _only_those_read(cls, annotations: dict[str, str]) -> dict[str, str]:
        # Every pod in the cluster is cached, and other tools keep whole manifests in annotations. So only the
        # annotations that Sublet reads are kept.
        return {
            key: value
            for key, value in annotations.items()
            if key.startswith(f"{GROUP}/") or key in FOREIGN_ANNOTATIONS
        }

    @property
    def created(self) -> datetime:
        return self.creation_timestamp or EPOCH

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Resource(Model):
    """A Kubernetes object, reduced to the fields that Sublet reads."""

    API_VERSION: ClassVar[str]
    KIND: ClassVar[str]
    PLURAL: ClassVar[str]

    metadata: Metadata = Metadata()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    def reference(self) -> OwnerReference:
        return OwnerReference(api_version=self.API_VERSION, kind=self.KIND, name=self.name, uid=self.uid)


class CustomResource(Resource):
    """A kind that Sublet defines."""

    API_VERSION = API_VERSION
    SCOPE: ClassVar[str] = "Namespaced"
    SHORT_NAMES: ClassVar[tuple[str, ...]] = ()
    COLUMNS: ClassVar[tuple[Json, ...]] = ()
    RULES: ClassVar[tuple[Json, ...]] = ()

    excess: str | None = Field(None, exclude=True)
    """Set only in the operator's cache, if a field of the spec was dropped for being too large or too deep. It says
    which field, and why."""


class Condition(Model):
    type: str
    """The condition's name."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str = ""
    """The cause, as a CamelCase code."""
    message: str = ""
    """The cause, as a sentence."""
    last_transition_time: datetime | None = None
    """When the status last changed."""
