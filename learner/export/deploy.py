"""A checkpoint as one self-contained ONNX file, in a plain form or in the form that Unity ML-Agents loads."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from common.data.codec import Columns
from common.data.layout import observed_columns
from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.data.unity_package import UnityPackage, is_buffer
from common.errors import InputError
from common.policy.inputs import memory_columns
from common.policy.runtime import import_onnxruntime
from common.runs.checkpoint import Checkpoint
from learner.assembly import UserCode
from learner.data.batch import Tensors
from learner.data.tensors import to_tensors
from learner.export.barracuda import require_importable
from learner.export.estimates import Inspector, estimate, value_unit
from learner.export.graph import ActingStep, load_acting_step, trace
from learner.export.simplify import simplify
from learner.networks.memory import Memory

OPSET = 15
UNITY_OPSET = 11  # Barracuda, in ML-Agents 2, cannot read Split as opset 13 has it
_UNITY_MODEL_VERSION = 3


class Deployed(nn.Module):
    """A policy from raw observations to the environment's actions. Its memory is one vector, of zeros at the start."""

    def __init__(self, acting: ActingStep, estimates: Sequence[str] = (), sample: bool = False) -> None:
        """`estimates` are what it gives beside the actions: any of `probabilities`, `value` and `q_values`."""
        super().__init__()
        self.acting = acting
        self._estimates = estimates
        self._sample = sample
        self.spec = acting.networks.spec.for_acting(acting.networks.config)
        self._carried = memory_columns(self.spec, acting.networks.config.network.state_size)
        self.memory_size = sum(column.shape[0] for column in self._carried.values())
        self._mask_parts = _mask_parts(self.spec)
        self.input_names = list(self.example(1, np.random.default_rng(0)))

    def example(self, rows: int, random: np.random.Generator) -> Columns:
        """Gives random inputs for this many agents."""
        dummy = self.acting.dummy_inputs(rows, random)
        memory = [dummy[name].astype(np.float32) for name in self._carried]
        observed = {name: dummy[name] for name in observed_columns(self.spec)}
        if self._mask_parts:
            del observed["mask"]
            observed |= {name: np.ones_like(observed[name]) for name in self._mask_parts}
        return observed | {"state": np.concatenate(memory, axis=1)} if memory else observed

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        """Takes and gives tensors by position, as the exporter needs."""
        return tuple(self.outputs(dict(zip(self.input_names, values, strict=True))).values())

    def outputs(self, inputs: Tensors) -> Tensors:
        """Gives the file's outputs, by name."""
        decided = self.decide(inputs, self._sample)
        outputs = dict(self._actions(decided)) | ({"next_state": self.pack(decided)} if self.memory_size else {})
        if self._estimates:
            outputs |= estimate(self.acting.networks, self._graph_inputs(inputs, sample=False), self._estimates)
        return outputs

    def decide(self, inputs: Tensors, sample: bool) -> Tensors:
        """Runs the actors' policy graph, with its noise drawn here or switched off."""
        return self.acting.networks.act(self._graph_inputs(inputs, sample))

    def _graph_inputs(self, inputs: Tensors, sample: bool) -> Tensors:
        inputs, sizes = dict(inputs), [column.shape[0] for column in self._carried.values()]
        if sizes:
            inputs |= zip(self._carried, inputs["state"].split(sizes, dim=1), strict=True)
        if self._mask_parts:
            masks = [inputs[name].float().reshape(-1, inputs[name][0].numel()) for name in self._mask_parts]
            inputs["mask"] = torch.cat(masks, dim=1) > 0.5
        if "previous_discrete" in inputs:
            inputs["previous_discrete"] = inputs["previous_discrete"].long() - 1
        # Made from an input, so that the number of rows stays free.
        first = inputs[next(iter(self.spec.observations))].float()
        zero = first.reshape(-1, first[0].numel() if first.dim() > 1 else 1)[:, :1].clamp(0, 0)
        normal, gumbel = (zero + zero.new_zeros(size) for size in (self.spec.continuous, sum(self.spec.branches)))
        if sample:
            normal = torch.randn_like(normal)
            gumbel = -(-torch.rand_like(gumbel).clamp(1e-7, 1 - 1e-7).log()).log()
        return inputs | {
            "normal": normal,
            "gumbel": gumbel,
            "noise_scale": zero,
            "deterministic": zero > (1 if sample else -1),
        }

    def pack(self, decided: Tensors) -> Tensor:
        """Joins the next recurrent state and the action just taken into the one memory vector."""
        parts = [decided["next_state"]]
        if self.spec.continuous:
            parts.append(decided["continuous"])
        if self.spec.branches:
            parts.append(decided["discrete"].float() + 1)  # so that 0 stands for no action yet
        return torch.cat(parts, dim=1)

    def _actions(self, decided: Tensors) -> Iterator[tuple[str, Tensor]]:
        used = {"continuous": 0, "discrete": 0}
        for leaf in self.spec.action.leaves():
            space = leaf.space
            kind = "continuous" if space.kind == "box" else "discrete"
            dtype = getattr(torch, space.dtype)
            values = decided[kind][:, used[kind] : used[kind] + space.size]
            used[kind] += space.size
            if kind == "discrete":
                values = values.long() + torch.tensor(space.starts)
            else:
                wide = torch.promote_types(dtype, torch.float32)
                low, high = torch.tensor(space.low, dtype=wide), torch.tensor(space.high, dtype=wide)
                values = (values.to(wide) * (high / 2 - low / 2) + (high / 2 + low / 2)).maximum(low).minimum(high)
            yield leaf.name("action"), values.to(dtype).reshape(-1, *space.shape)


class ForUnity(Deployed):
    """The same policy, with the inputs and outputs that ML-Agents looks for."""

    def __init__(self, acting: ActingStep, sample: bool, package: UnityPackage | None = None) -> None:
        """Without a `package`, it is for version 3 and later."""
        super().__init__(acting, sample=sample)
        self.for_barracuda = package is not None and package.uses_barracuda

    def example(self, rows: int, random: np.random.Generator) -> Columns:
        """Gives random inputs, in Unity's form."""
        plain = super().example(rows, random)
        inputs = {}
        for index, (name, (_, space)) in enumerate(self.spec.observations.items()):
            values = (plain[name] / (255 if space.is_image else 1)).astype(np.float32)
            values = values.reshape(rows, -1) if space.layout == "rays" else values
            inputs[f"obs_{index}"] = np.ascontiguousarray(values.transpose(0, 3, 1, 2) if values.ndim == 4 else values)
        if self.spec.branches:
            inputs["action_masks"] = plain["mask"].astype(np.float32)
        return inputs | {"recurrent_in": plain["state"][:, None]} if self.memory_size else inputs

    def outputs(self, inputs: Tensors) -> Tensors:
        """Gives the file's outputs, under Unity's names."""
        spec = self.spec
        plain = {
            name: _as_trained(inputs[f"obs_{index}"], leaf.space, self.for_barracuda)
            for index, (name, leaf) in enumerate(spec.observations.items())
        }
        if spec.branches:
            plain["mask"] = inputs["action_masks"] > 0.5
        if self.memory_size:
            plain["state"] = inputs["recurrent_in"].reshape(-1, self.memory_size)
        likeliest = self.decide(plain, sample=False)
        taken = self.decide(plain, sample=True) if self._sample else likeliest
        outputs = {"version_number": _constant([_UNITY_MODEL_VERSION]), "memory_size": _constant([self.memory_size])}
        for kind, sizes in (("continuous", [spec.continuous]), ("discrete", [list(spec.branches)])):
            if kind in likeliest:
                dtype = torch.float32 if kind == "continuous" else torch.int64
                outputs[f"{kind}_actions"] = taken[kind].to(dtype)
                outputs[f"{kind}_action_output_shape"] = _constant(sizes)
                outputs[f"deterministic_{kind}_actions"] = likeliest[kind].to(dtype) * 1  # an output has one name
        return outputs | {"recurrent_out": self.pack(taken)[:, None]} if self.memory_size else outputs


def _mask_parts(spec: EnvSpec) -> list[str]:
    """Names the inputs that hold the mask, if it is within the observation. The file then needs no input `mask`."""
    path = spec.mask_from
    if isinstance(path, str):
        return []
    return [name for name, leaf in spec.observations.items() if leaf.path[: len(path)] == path]


def _constant(values: list[int] | list[list[int]]) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _as_trained(values: Tensor, space: Space, for_barracuda: bool) -> Tensor:
    if for_barracuda and is_buffer(space):
        # Barracuda stores this input with its two axes swapped, and the sensor fills that memory from start to end.
        return values.transpose(1, 2).reshape(-1, *space.shape)
    if len(space.shape) == 3:
        return (values * (255 if space.is_image else 1)).permute(0, 2, 3, 1)
    return values.reshape(-1, *space.shape) if space.layout == "rays" else values


def load_deployed(
    checkpoint: Checkpoint,
    code: UserCode | None,
    unity: bool,
    sample: bool = False,
    include: Sequence[str] = (),
    package: UnityPackage | None = None,
) -> Deployed:
    """Builds the module that `covey export` writes, with a checkpoint's weights.

    `include` names further outputs: any of `probabilities`, `value` and `q_values`, or `all` that the algorithm has.
    `package` is the version of ML-Agents that is to load the `unity` form.
    """
    config = checkpoint.description.config
    if unity and not config.env.abilities.loads_unity_models:
        raise InputError(f"--unity is for runs with env.kind: unity, but this one trained on {config.env.id}")
    if include and unity:
        raise InputError("--unity writes only the outputs that ML-Agents reads; use --include for a second, plain file")
    acting = load_acting_step(checkpoint, code)
    inspector = Inspector(acting)
    for name in include:
        if name != "all":
            inspector.require(name)
    for module in acting.modules():
        if isinstance(module, Memory):
            module.spelled_out = True
    if unity:
        return ForUnity(acting, sample, package)
    return Deployed(acting, inspector.available() if "all" in include else include, sample)


def to_onnx(deployed: Deployed, sampled: bool = False, metadata: Mapping[str, object] | None = None) -> bytes:
    """Exports the module, and checks the file against torch. If it samples, only its other outputs are checked."""
    random = np.random.default_rng(0)
    example = deployed.example(2, random)
    names = list(deployed.outputs(to_tensors(example)))
    fixed = [name for name in names if name in ("version_number", "memory_size") or name.endswith("_output_shape")]
    model = trace(deployed, example, names, UNITY_OPSET if isinstance(deployed, ForUnity) else OPSET, fixed)
    kept = [node for node in model.graph.input if node.name in example]
    del model.graph.input[:]  # the weights are listed there too
    model.graph.input.extend(kept)
    if isinstance(deployed, ForUnity):
        simplify(model, [deployed.example(rows, random) for rows in (1, 2, 5)])
        if deployed.for_barracuda:
            require_importable(model)
    onnx.helper.set_model_props(model, {key: str(value) for key, value in (metadata or {}).items()})
    onnx.checker.check_model(model)
    file: bytes = model.SerializeToString()
    session = import_onnxruntime().InferenceSession(file, providers=["CPUExecutionProvider"])
    for rows in (1, 7):
        inputs = deployed.example(rows, random)
        found = dict(zip(names, session.run(names, {node.name: inputs[node.name] for node in kept}), strict=True))
        for name, expected in deployed.outputs(to_tensors(inputs)).items():
            is_drawn = name.startswith("action") or name.endswith("_actions") or name in ("next_state", "recurrent_out")
            comparable = not (sampled and is_drawn) or name.startswith("deterministic_")
            # Rounding in a value is in proportion to the critics' unit, however near to zero the value is.
            tolerance = 1e-3 * (value_unit(deployed.acting.networks) if name in ("value", "q_values") else 1)
            if found[name].shape != expected.shape or (
                comparable and not np.allclose(found[name], expected, 1e-3, tolerance)
            ):
                raise InputError(f"the exported file disagrees with torch on {name!r}, so it was not written")
    return file
