"""Exports an algorithm's acting step as an ONNX graph whose variables travel apart from it."""

import copy
import io
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from common.data.codec import Columns
from common.data.layout import Column, Layout
from common.errors import InputError
from common.policy.exported import ExportedPolicy, Version
from common.policy.inputs import input_columns
from common.policy.runtime import OnnxRuntime
from common.process.user_modules import describe_error
from common.runs.checkpoint import Checkpoint
from learner.algorithms.base import Algorithm
from learner.assembly import UserCode, build_algorithm
from learner.data.dummy import dummy_rows
from learner.data.tensors import to_tensors
from learner.update.engine import Engine

OPSET = 17


class ActingStep(nn.Module):
    """A private copy of an algorithm's networks, which takes one acting step in evaluation mode."""

    def __init__(self, algorithm: Algorithm) -> None:
        super().__init__()
        self.networks = copy.deepcopy(algorithm).eval().requires_grad_(False)
        self.networks.hyperparameters.include_in_state()
        config, spec = algorithm.config, algorithm.spec
        self.input_columns = input_columns(config, spec)
        self.output_columns = dict(Layout.of(config, spec).decided)
        if config.network.state_size:
            self.output_columns["next_state"] = Column((config.network.state_size,), "float32")
        self.output_names = list(self.output_columns)

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        """Takes and gives tensors by position, as the exporter needs."""
        outputs = self.networks.act(dict(zip(self.input_columns, values, strict=True)))
        return tuple(outputs[name] for name in self.output_names)

    def run(self, inputs: Columns) -> Columns:
        """Acts in torch, with the same inputs and outputs as the exported graph."""
        tensors, device = to_tensors(inputs), next(self.parameters()).device
        with torch.no_grad():
            outputs = self(*(tensors[name].to(device) for name in self.input_columns))
        return {name: output.cpu().numpy() for name, output in zip(self.output_names, outputs, strict=True)}

    def load_variables(self, variables: Columns) -> None:
        """Takes the weights of a published policy."""
        self.networks.load_state_dict(to_tensors(variables), strict=False)

    def dummy_inputs(self, rows: int, random: np.random.Generator) -> Columns:
        """Gives random inputs for this many agents."""
        return dummy_rows(self.networks.spec, self.input_columns, rows, random)


def load_acting_step(checkpoint: Checkpoint, code: UserCode | None) -> ActingStep:
    """Builds a checkpoint's networks, with its weights. It leaves torch's random stream as it was."""
    description = checkpoint.description
    with torch.random.fork_rng(devices=[]):
        engine = Engine(build_algorithm(description.config, description.spec, code), torch.device("cpu"))
    engine.load_weights(checkpoint.state)
    engine.algorithm.update_count.fill_(description.version.update)
    acting = ActingStep(engine.algorithm)
    acting.load_variables(checkpoint.policy.variables)  # they hold the hyperparameters that `decide` read, as they were
    return acting


class Exporter:
    """Traces the policy graph once. After that, a new version of the policy is only a copy of its variables."""

    def __init__(self, algorithm: Algorithm) -> None:
        acting = ActingStep(algorithm).cpu()
        random = np.random.default_rng(0)
        _check_outputs(acting, acting.dummy_inputs(7, random))
        algorithm.hyperparameters.names_read |= acting.networks.hyperparameters.names_read
        model = trace(acting, acting.dummy_inputs(2, random), acting.output_names)
        names = _detach_variables(model)
        self._graph: bytes = model.SerializeToString()
        live = dict(algorithm.named_buffers()) | algorithm.state_dict()
        self._variables = {name: live[name] for name in names}
        self._compare_with_torch(acting, random)

    def snapshot(self, version: Version, warm_up: bool = False) -> ExportedPolicy:
        """Gives the policy with a copy of its variables as they are now."""
        return ExportedPolicy(version, self._graph, _to_arrays(self._variables), warm_up)

    def _compare_with_torch(self, acting: ActingStep, random: np.random.Generator) -> None:
        """Disturbs every variable and tries other batch sizes, so that nothing baked in at export goes unseen."""
        tensors, generator = acting.networks.state_dict(), torch.Generator().manual_seed(0)
        for tensor in tensors.values():
            if tensor.is_floating_point():
                tensor.mul_(1 + 0.2 * torch.rand(tensor.shape, generator=generator))
                tensor.add_(0.1 / (1 + tensor.numel() ** 0.5) * torch.rand(tensor.shape, generator=generator))
        disturbed = ExportedPolicy(
            Version(), self._graph, _to_arrays({name: tensors[name] for name in self._variables})
        )
        for rows in (1, 5):
            inputs = acting.dummy_inputs(rows, random)
            try:
                exported = OnnxRuntime(disturbed).run(inputs)
            except Exception as error:
                raise InputError(f"the exported policy does not run on {rows} rows: {str(error)[:400]}") from error
            for name, expected in acting.run(inputs).items():
                if exported[name].shape != expected.shape or not np.allclose(exported[name], expected, 1e-3, 1e-3):
                    raise InputError(
                        f"the exported policy disagrees with torch on {name!r}. Export records one run, so the network "
                        "must not branch on its values or batch size, draw random numbers, or leave torch for numpy"
                    )


def _check_outputs(acting: ActingStep, inputs: Columns) -> None:
    """A user's `decide` may lack an output, or give one in a form that actors cannot store."""
    name, rows = acting.networks.config.algorithm.name, len(inputs["deterministic"])
    try:
        outputs = acting.networks.act(to_tensors(inputs))
    except Exception as error:
        raise InputError(f"the acting step of {name} fails: {describe_error(error)}") from error
    for output, (shape, dtype) in acting.output_columns.items():
        wanted = f"{dtype}{[rows, *shape]}"
        given = outputs.get(output)
        found = "nothing" if given is None else f"{str(given.dtype).removeprefix('torch.')}{list(given.shape)}"
        if found != wanted:
            raise InputError(f"{name}: for {rows} agents, `decide` must give {output!r} as {wanted}, but gives {found}")
    if "continuous" in acting.output_columns and outputs["continuous"].abs().max() > 1:
        raise InputError(f"{name}: `decide` must give 'continuous' in [-1, 1], which Covey scales to the action space")


def trace(
    module: nn.Module, inputs: Columns, outputs: Sequence[str], opset: int = OPSET, fixed: Sequence[str] = ()
) -> onnx.ModelProto:
    """Exports a module to ONNX by tracing it. That form is deprecated, but starts in a fraction of the time.

    All inputs and outputs have a row for each agent, except the `fixed` ones.
    """
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):  # what they warn of, the comparison with torch finds
            torch.onnx.export(
                module.eval(),
                tuple(to_tensors(inputs).values()),
                file,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_axes={name: {0: "agents"} for name in [*inputs, *outputs] if name not in fixed},
                opset_version=opset,
                dynamo=False,
                do_constant_folding=False,
                keep_initializers_as_inputs=True,  # or tensors that are equal now would be merged for good
            )
    except Exception as error:
        raise InputError(f"the policy cannot be exported to ONNX: {describe_error(error)[:600]}") from error
    model = onnx.load_from_string(file.getvalue())
    for node in model.graph.input:
        if node.name in inputs:  # undoes the widening that torch needed; the graph's first act is to cast
            node.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(inputs[node.name].dtype)
    return model


def _detach_variables(model: onnx.ModelProto) -> list[str]:
    """Marks the weights as external data, under their names in the algorithm, for onnxruntime to be handed."""
    graph = model.graph
    renamed = {tensor.name: tensor.name.removeprefix("networks.") for tensor in graph.initializer}
    inputs = [node for node in graph.input if node.name not in renamed]
    del graph.input[:]
    graph.input.extend(inputs)
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for tensor in graph.initializer:
        tensor.name = renamed[tensor.name]
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="variables")
    return list(renamed.values())


def _to_arrays(tensors: Mapping[str, Tensor]) -> Columns:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}
