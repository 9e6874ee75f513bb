"""Facts about a config key. Each stands once, on the key, as in `Annotated[Count, Key(fixed_on_resume=True)]`."""

from dataclasses import dataclass, replace
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel


@dataclass(frozen=True)
class Key:
    """What the rest of Covey must know about a key, besides its type and its default."""

    aliases: tuple[str, ...] = ()
    """Other names for the same quantity."""
    searchable: bool | None = None
    """Whether members of a population may differ in it. By default, the numbers of algorithms and auxiliaries may."""
    only_searched: bool = False
    """Members may differ in it, but it cannot be scheduled, nor changed unless it is searched."""
    changes_shapes: bool = False
    """It sizes a network or a batch, so it is never searchable."""
    fixed_on_resume: bool | Literal["presence"] = False
    """Checkpoints depend on it, so a resume cannot change it. `presence` only forbids setting or unsetting it."""
    path: bool = False
    """It names a file, relative to the config that gives it."""
    unless_like: str = ""
    """A pattern for the values of such a key that are no paths, unless there is a file of that name."""
    derived: bool = False
    """Its default depends on other keys. That is taken to hold for every key of an algorithm."""
    scope: str = ""
    """When the algorithm changes, an inherited value is kept only if the new algorithm's key has the same scope."""
    replaces: str = ""
    """Another key that says the same in other units. Giving this one drops an inherited value of that one."""
    zero_is_off: bool = False
    """A value of 0 removes a part of the update, so a search must stay above it."""
    horizon: bool = False
    """It is a discount, so a mutation scales its horizon, 1 / (1 - value)."""
    after_first_release: bool = False
    """Workers of release 0.1 do not know it, so it is sent to workers only when it is in use."""
    in_first_release: Any = None
    """The value that says what release 0.1 did, if the default does not. Runs that it stored keep that value."""
    is_refinement: bool = False
    """`effort` may switch it on, so workers of release 0.1 are not refused for it. They do without it."""
    varies: bool = False
    """A lesson or `evaluation.env` may change this key of `env`. Scores depend on it."""
    changes_scores: bool = False
    """Scores depend on this key of `env`, though it is the same throughout a run."""
    whole: bool = False
    """It is an integer. This follows from its type."""


Keys = dict[str, Key]
NEW = Key(after_first_release=True)
REFINEMENT = Key(searchable=False, derived=True, after_first_release=True, is_refinement=True)
PER_MEMBER = Key(searchable=True, only_searched=True)


@cache
def keys_of(section: type[BaseModel]) -> Keys:
    """Gives the facts about each key of a section. A subclass that declares a key again inherits its facts."""
    keys = {}
    for name, field in section.model_fields.items():
        key = _declared_key(section, name)
        types = _plain_types(field.annotation)
        searchable = key.searchable
        if searchable is None:
            is_tunable = getattr(section, "numbers_are_searchable", False) and types <= {int, float}
            searchable = is_tunable and not (key.changes_shapes or key.fixed_on_resume is True)
        keys[field.alias or name] = replace(key, searchable=searchable, whole=types == {int})
    return keys


def canonical_name(name: str, keys: Keys) -> str:
    """Gives the key that `name` is an alias of, or else `name` itself."""
    if name in keys:
        return name
    return next((own for own, key in keys.items() if name in key.aliases), name)


def _declared_key(section: type[BaseModel], name: str) -> Key:
    for base in section.__mro__:
        field = getattr(base, "__pydantic_fields__", {}).get(name)
        marks = [mark for mark in field.metadata if isinstance(mark, Key)] if field else []
        if marks:
            return marks[-1]
    return Key()


def _plain_types(annotation: Any) -> set[Any]:
    """The types that an annotation allows, without its constraints and without None."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _plain_types(arguments[0])
    if origin in (Union, UnionType):
        return {plain for argument in arguments for plain in _plain_types(argument)} - {NoneType}
    return {origin or annotation}
