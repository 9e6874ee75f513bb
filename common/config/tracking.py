"""The `tracking` section, which names the experiment trackers that follow a run."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, field_serializer, field_validator, model_validator

from common.config.values import Name, OneOrMany, Section
from common.errors import shorten, suggest

SECRET_NAME = r"(?:password|passwd|pwd|secret|token|credentials?|(?:api|access|secret|private)[-_]?key)"
"""Matches the end of a name whose value is likely to be a credential."""

_CREDENTIALS_IN_URI = rf"(?i)^https?://[^/]*@|(^|//)[^/:]*:(?!//).*@|{SECRET_NAME}="
_MOST_TAGS = 50


class TrackerConfig(Section):
    """What the sections of all trackers have in common."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    how_to_log_in: ClassVar[str]

    name: Annotated[Name, StringConstraints(max_length=128)] | None = None
    """The tracked run's name. By default it is that of the run directory."""

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        unknown = [str(key) for key in values if key not in cls.model_fields] if isinstance(values, Mapping) else []
        if not unknown:
            return values
        if re.search(rf"(?i)({SECRET_NAME}|^key|^user(name)?)$", unknown[0][-100:]):
            raise ValueError(f"a config is stored and shown, so it takes no credentials; {cls.how_to_log_in}")
        key = shorten(unknown[0])
        raise ValueError(f"unknown key {key}; {suggest(key, cls.model_fields)}")


class MlflowConfig(TrackerConfig):
    """The keys of `tracking.mlflow`."""

    how_to_log_in = "set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"

    uri: Annotated[Name, StringConstraints(max_length=2000)] | None = None
    """The tracking server, such as `http://localhost:5000`. By default it is `MLFLOW_TRACKING_URI`."""
    experiment: Annotated[Name, StringConstraints(max_length=256)] | None = None
    """The experiment, which is created if need be. By default `MLFLOW_EXPERIMENT_NAME` or `_ID`, or else `covey`."""
    tags: Annotated[dict[Name, Annotated[str, StringConstraints(max_length=5000)]], Field(max_length=_MOST_TAGS)] = (
        Field(default_factory=dict)
    )
    """The tracked run's tags, as names and values."""

    @field_validator("tags", mode="before")
    @classmethod
    def _as_plain_text(cls, tags: Any) -> Any:
        return dict(_dotted_tags(tags)) if isinstance(tags, Mapping) else tags

    @model_validator(mode="before")
    @classmethod
    def _refuse_credentials(cls, values: Any) -> Any:
        """This runs on the whole section, since the message about one key would quote its value."""
        uri = values.get("uri") if isinstance(values, Mapping) else None
        if isinstance(uri, str) and re.search(_CREDENTIALS_IN_URI, uri[:4000].strip()):
            raise ValueError(
                "uri holds a credential, but a config is stored and shown; give the whole URI as MLFLOW_TRACKING_URI, "
                f"or {cls.how_to_log_in}"
            )
        return values

    @model_validator(mode="after")
    def _require_a_scheme(self) -> Self:
        if self.uri and re.fullmatch(r"[\w.-]+:\d+(/.*)?", self.uri):
            raise ValueError(f"uri needs a scheme, as in http://{shorten(self.uri)}")
        return self


class WandbConfig(TrackerConfig):
    """The keys of `tracking.wandb`."""

    how_to_log_in = "run `wandb login`, or set WANDB_API_KEY"

    project: Annotated[Name, StringConstraints(max_length=128)] | None = None
    """The project. By default it is `WANDB_PROJECT`, or else `covey`."""
    entity: Name | None = None
    """The user or team that owns the project. By default it is `WANDB_ENTITY`, or else your account's own."""
    group: Annotated[Name, StringConstraints(max_length=128)] | None = None
    """A name that related runs share, such as the seeds of one config. By default it is `WANDB_RUN_GROUP`."""
    tags: Annotated[
        list[Annotated[Name, StringConstraints(max_length=64)]], Field(max_length=_MOST_TAGS), OneOrMany
    ] = Field(default_factory=list)
    """The tracked run's tags. By default they are `WANDB_TAGS`."""
    mode: Literal["online", "offline", "disabled"] | None = None
    """`online`, `disabled`, or `offline`, which writes files for `wandb sync`. By default it is `WANDB_MODE`."""

    @field_validator("mode", mode="before")
    @classmethod
    def _in_lower_case(cls, mode: Any) -> Any:
        return mode.strip().lower() if isinstance(mode, str) else mode

    @field_validator("project")
    @classmethod
    def _as_wandb_requires(cls, project: str | None) -> str | None:
        if project and set(project) & set("/\\#?%:"):
            raise ValueError("must hold none of / \\ # ? % : and a team's name belongs in entity")
        return project


class TrackingConfig(Section):
    """The `tracking` section. A tracker that is off is None here, and `false` in a file."""

    mlflow: MlflowConfig | None = Field(default=False, validate_default=True)
    """Sends the run to MLflow. It is `true`, `false`, or the keys in [tracking.md](tracking.md#mlflow)."""
    wandb: WandbConfig | None = Field(default=False, validate_default=True)
    """Sends it to Weights & Biases. It is `true`, `false`, or the keys in [tracking.md](tracking.md#wandb)."""

    def trackers(self) -> dict[str, TrackerConfig]:
        """Gives the trackers that are switched on, by their keys."""
        return {name: section for name, section in self if section is not None}

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, section: Any) -> Any:
        section = spelled_out(section)
        if not isinstance(section, Mapping):
            raise ValueError("must name its trackers, as in tracking: {mlflow: true, wandb: true}")
        for name in cls.model_fields:
            value = section.get(name, False)
            if value is None:  # in a file this is likely to mean on, and after --set it is likely to mean off
                raise ValueError(f"{name} is empty; write true to switch it on, or false to switch it off")
            if not (value is False or isinstance(value, Mapping | TrackerConfig)):
                example = "uri: http://localhost:5000" if name == "mlflow" else "project: robots"
                raise ValueError(f"{name} must be true, false, or its keys, as in {name}: {{{example}}}")
        return section

    @field_validator("mlflow", "wandb", mode="before")
    @classmethod
    def _false_is_off(cls, value: Any) -> Any:
        return None if value is False else value

    @field_serializer("mlflow", "wandb", mode="wrap")
    def _off_is_false(self, value: TrackerConfig | None, serialize: Any) -> Any:
        return False if value is None else serialize(value)


def spelled_out(section: Any) -> Any:
    """Turns the short forms of `tracking` into mappings, which layers can merge. Anything else is left as it is.

    The short forms are a tracker's name, a list of names, `true` for one tracker, and `false` for them all.
    """
    if section is False:
        return dict.fromkeys(TrackingConfig.model_fields, False)
    names = [section] if isinstance(section, str) else section
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        chosen = {name.strip().lower() for name in names}
        if chosen <= TrackingConfig.model_fields.keys():
            return {name: {} if name in chosen else False for name in TrackingConfig.model_fields}
    if isinstance(section, Mapping):
        return {name: {} if value is True else value for name, value in section.items()}
    return section


def _dotted_tags(tags: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """MLflow's tags often have dots in their names, which `--set` takes for nesting."""
    for name, value in tags.items():
        if isinstance(value, Mapping):
            yield from _dotted_tags(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", str(value).lower() if isinstance(value, bool) else value
