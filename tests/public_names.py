"""Lists every name that a program may rely on. `store_samples.py` keeps the list of each release."""

import importlib
import inspect
import tomllib
from pathlib import Path

import typer
from pydantic import BaseModel

from common.config import Config
from common.config.sources import preset_names
from common.config.variants import VARIANTS
from common.rpc.auth import Security
from common.v1 import data_pb2, evolver_pb2, learner_pb2, replay_pb2
from covey.cli import app
from evolver.dashboard import api
from evolver.dashboard.guard import Guard

MODULES = ("covey", "covey.algorithms", "learner.networks")


def public_names():
    return {*_python(), *_commands(), *_config_keys(), *_protocol(), *_routes()}


def _python():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from _definition(f"python {module.__name__}.{name}", getattr(module, name))


def _definition(name, value):
    yield name
    if inspect.isclass(value) and issubclass(value, BaseModel):
        yield from (f"{name}.{field}" for field in value.model_fields)
    elif inspect.isclass(value):
        for method, function in vars(value).items():
            if inspect.isfunction(function) and (method == "__init__" or not method.startswith("_")):
                yield from _definition(f"{name}.{method}", function)
    elif inspect.isfunction(value):
        for position, argument in enumerate(inspect.signature(value).parameters.values()):
            place = "keyword" if argument.kind is argument.KEYWORD_ONLY else position
            default = "" if argument.default is argument.empty else f"={argument.default!r}"
            yield f"{name}({place}: {argument.name}{default})"


def _commands():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    yield from (f"script {name} = {target}" for name, target in project["scripts"].items())
    yield from (f"extra {name}" for name in project["optional-dependencies"])
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        for flag in command.params:
            yield from (f"command {name} {spelling}" for spelling in flag.opts)
            if flag.envvar:
                yield f"command {name} ${flag.envvar}"


def _config_keys():
    yield from (f"preset {name}" for name in preset_names())
    for section, field in Config.model_fields.items():
        yield f"key {section}"
        if section in VARIANTS:
            classes = {f"{section}[{name}]": each for name, each in VARIANTS[section].kinds.items()}
        else:
            classes = {section: field.annotation}
        for label, each in classes.items():
            fields = getattr(each, "model_fields", {})
            yield from (f"key {label}.{field.alias or name}" for name, field in fields.items())


def _protocol():
    for file in (module.DESCRIPTOR for module in (data_pb2, evolver_pb2, learner_pb2, replay_pb2)):
        for service in file.services_by_name.values():
            for call in service.methods:
                yield f"rpc {call.full_name}({call.input_type.name}) {call.output_type.name}"
        enums = list(file.enum_types_by_name.values())
        for message in file.message_types_by_name.values():
            enums += message.enum_types
            yield from (f"field {field.full_name} = {field.number}, type {field.type}" for field in message.fields)
        yield from (f"enum {enum.full_name}.{value.name} = {value.number}" for enum in enums for value in enum.values)


def _routes():
    described = api.make_app(api.Source(None, None, None, None, None), Guard("127.0.0.1", Security())).openapi()
    for path, methods in described["paths"].items():
        for method, route in methods.items():
            yield f"route {method} {path}"
            yield from (f"route {method} {path} ?{each['name']}" for each in route.get("parameters", ()))
    for schema in (each for each in described["components"]["schemas"].values() if "Error" not in each["title"]):
        yield from (f"reply field {name}" for name in schema.get("properties", ()))
