"""Makes the messages of mlagents-envs importable.

Its generated modules are too old for current protobuf to run. Each holds its schema as bytes, though, and from those
the same classes can be built. No installed file is changed.
"""

import ast
import sys
import types
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder
from mlagents_envs import communicator_objects


def rebuild_messages() -> None:
    """Builds each message module of mlagents-envs from its schema, and registers it for later imports."""
    for path in sorted(Path(communicator_objects.__file__).parent.glob("*_pb2.py")):
        _rebuild(path)


def _rebuild(path: Path) -> None:
    name = f"{communicator_objects.__name__}.{path.stem}"
    if name in sys.modules:
        return
    schema = _embedded_schema(path)
    for dependency in descriptor_pb2.FileDescriptorProto.FromString(schema).dependency:
        _rebuild(path.with_name(f"{Path(dependency).stem}_pb2.py"))
    module = types.ModuleType(name)
    descriptor = descriptor_pool.Default().AddSerializedFile(schema)
    builder.BuildMessageAndEnumDescriptors(descriptor, vars(module))
    builder.BuildTopDescriptorsAndMessages(descriptor, name, vars(module))
    sys.modules[name] = module
    setattr(communicator_objects, path.stem, module)


def _embedded_schema(path: Path) -> bytes:
    """Returns the schema's bytes, which a generated module holds as serialized_pb=_b('...')."""
    keywords = (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.keyword))
    call = next(keyword.value for keyword in keywords if keyword.arg == "serialized_pb")
    assert isinstance(call, ast.Call)
    return ast.literal_eval(call.args[0]).encode("latin1")
