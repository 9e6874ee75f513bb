"""The kinds of value that config keys take. They accept what people type, and refuse what they cannot have meant."""

from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from common.config.keys import Keys, keys_of
from common.process import start_up


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _listed(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_boolean)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Whole = Annotated[int, Field(ge=0, le=2**62), BeforeValidator(_not_boolean)]
Count = Annotated[Whole, Field(ge=1)]
MAX_COPIES = 65_536
Copies = Annotated[Count, Field(le=MAX_COPIES)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
OneOrMany = BeforeValidator(_listed)


def read_as(kind: Any, value: Any) -> Any:
    """Gives a value as validation will read it, such as 2e4 as a count, or None if validation will refuse it."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError:
        return None


class Section(BaseModel):
    """One section of a config. The docstring under each key is its entry in the reference."""

    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=not start_up.is_command,  # they are slow to parse, and no command shows them
        serialize_by_alias=True,
        hide_input_in_errors=True,
    )

    numbers_are_searchable: ClassVar[bool] = False

    def key_facts(self) -> Keys:
        """Gives the facts about each of this section's keys."""
        return keys_of(type(self))

    @field_validator("*", mode="before")
    @classmethod
    def _forgive_spelling(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if get_origin(field.annotation) is Literal:
            if (value is None or value is False) and "none" in get_args(field.annotation):
                return "none"
            return value.strip().lower() if isinstance(value, str) else value
        # A heading whose lines are all commented out loads as null.
        holds_keys = field.default_factory not in (None, list)
        return {} if value is None and holds_keys else value
