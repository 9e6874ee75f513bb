"""How a process runs one version of a policy after another, and on what."""

from types import SimpleNamespace

import numpy as np
import onnx
import psutil
import pytest
from gymnasium import spaces
from test_export import HYBRID, build

from common.errors import InputError
from common.policy import sessions
from common.policy.exported import ExportedPolicy, Version
from common.policy.runtime import OnnxRuntime, PolicyLoader, import_onnxruntime
from common.policy.sessions import Hardware
from learner.export.graph import ActingStep

CUDA = "CUDAExecutionProvider"
CAMERA = spaces.Box(0, 255, (3, 20, 20), np.uint8)


def versions_of(member, count=3):
    """Policies that differ in every variable, as they arrive from a learner, and inputs for them.

    The first is untrained, since a session might optimise its zeros and ones away.
    """
    first = member.policy()
    random = np.random.default_rng(0)
    versions = []
    for update in range(count):
        variables = {
            name: np.asarray(array + random.uniform(0, 0.05 * update, array.shape)).astype(array.dtype)
            for name, array in first.variables.items()
        }
        versions.append(ExportedPolicy.of(ExportedPolicy(Version(1, update), first.graph, variables).to_message()))
    return versions, ActingStep(member.engine.algorithm).dummy_inputs(9, random)


@pytest.fixture(scope="module")
def recurrent():
    observation = spaces.Dict(wide=spaces.Box(-1, 1, (3,), np.float64), both=HYBRID)
    return versions_of(build(observation, algorithm__correction="vtrace", network__memory="lstm"))


@pytest.fixture(scope="module")
def convolutional():
    return versions_of(build(CAMERA, algorithm__name="ppo"))


@pytest.fixture
def built(monkeypatch):
    """The options of each session that gets built."""
    ort = import_onnxruntime()
    real = ort.InferenceSession
    seen = []

    def counting(graph, options, **settings):
        seen.append(options)
        return real(graph, options, **settings)

    monkeypatch.setattr(ort, "InferenceSession", counting)
    return seen


def assert_each_acts_as_alone(runtimes, versions, inputs):
    expected = [OnnxRuntime(version).run(inputs) for version in versions]
    assert not np.allclose(expected[0]["log_prob"], expected[1]["log_prob"], atol=1e-3)
    for index in (0, 1, 2, 0, 2):  # a rollout may keep an older version after a newer has been loaded
        assert runtimes[index].version == versions[index].version
        for name, array in runtimes[index].run(inputs).items():
            np.testing.assert_allclose(array, expected[index][name], rtol=1e-4, atol=2e-5, err_msg=name)


def test_versions_of_a_small_policy_share_one_session(recurrent, built):
    versions, inputs = recurrent
    loader = PolicyLoader()
    runtimes = [loader.load(version) for version in versions]
    assert len(built) == 1
    assert_each_acts_as_alone(runtimes, versions, inputs)


def test_calls_that_repeat_their_shapes_are_still_right_and_keep_their_outputs(recurrent):
    versions, inputs = recurrent
    loader = PolicyLoader()
    runtimes = [(loader.load(version), OnnxRuntime(version)) for version in versions]
    random = np.random.default_rng(0)
    results = []
    for call, rows in enumerate([4] * 20 + [1, 4, 9] + [2] * 20):
        chosen = random.permutation(9)[:rows]
        given = {name: array[chosen] for name, array in inputs.items()}
        results.append([runtime.run(given) for runtime in runtimes[call % 3]])
    assert runtimes[0][0]._session._binding.run(given)
    for shared, alone in results:
        for name, array in alone.items():
            assert (shared[name].shape, shared[name].dtype) == (array.shape, array.dtype)
            np.testing.assert_allclose(shared[name], array, rtol=1e-4, atol=2e-5)
    with pytest.raises(Exception, match="Unexpected input data type"):
        runtimes[0][0].run(given | {"state": given["state"].astype(np.float64)})


def test_convolutions_keep_their_weights_as_constants(convolutional, built):
    versions, inputs = convolutional
    loader = PolicyLoader()
    runtimes = [loader.load(version) for version in versions]
    assert len(built) == 3
    assert_each_acts_as_alone(runtimes, versions, inputs)


def test_another_graph_gets_another_session(recurrent):
    loader = PolicyLoader()
    loader.load(recurrent[0][0])
    versions, inputs = versions_of(build(algorithm__name="ppo"))
    assert_each_acts_as_alone([loader.load(version) for version in versions], versions, inputs)


def test_variables_are_listed_as_onnx_itself_would_list_them():
    variables = {dtype: np.zeros((300, 0, 2), dtype) for dtype in sessions._ELEMENT_TYPES} | {"é" * 99: np.zeros(())}
    listed = onnx.load_from_string(sessions._as_inputs(variables)).graph.input
    assert list(listed) == [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in variables.items()
    ]


def test_threads_give_the_same_actions_and_do_not_spin(convolutional, built):
    versions, inputs = convolutional
    before = {thread.id for thread in psutil.Process().threads()}
    runtimes = [PolicyLoader(Hardware(threads=3)).load(version) for version in versions]
    assert len({thread.id for thread in psutil.Process().threads()} - before) >= 3 * 2
    assert {options.get_session_config_entry("session.intra_op.allow_spinning") for options in built} == {"0"}
    assert_each_acts_as_alone(runtimes, versions, inputs)


def broken_driver(*_, **__):
    raise RuntimeError("CUDA driver version is insufficient")


@pytest.mark.parametrize(
    ("providers", "session", "message"),
    [
        ([], None, "built without CUDA; install onnxruntime-gpu"),
        ([CUDA], broken_driver, "driver version is insufficient"),
        ([CUDA], lambda *_, **__: SimpleNamespace(get_providers=lambda: ["CPUExecutionProvider"]), "needs a GPU"),
    ],
)
def test_cuda_that_does_not_work_is_refused(recurrent, monkeypatch, providers, session, message):
    ort = import_onnxruntime()
    monkeypatch.setattr(ort, "get_available_providers", lambda: providers)
    monkeypatch.setattr(ort, "InferenceSession", session)
    with pytest.raises(InputError, match=f"{message}.*--device cpu"):
        PolicyLoader(Hardware(device="cuda")).load(recurrent[0][0])


@pytest.mark.parametrize("device", ["pretended", "real"])
def test_on_a_gpu_every_version_shares_one_exact_session(convolutional, built, monkeypatch, device):
    ort = import_onnxruntime()
    if device == "pretended":  # the same calls, with the CPU in the GPU's place
        on_cpu = ort.OrtValue.ortvalue_from_numpy
        monkeypatch.setattr(ort.OrtValue, "ortvalue_from_numpy", lambda array, *_: on_cpu(array))
        monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA])
        monkeypatch.setattr(
            sessions,
            "_cuda_session",
            lambda _, graph, options: ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"]),
        )
    elif CUDA not in ort.get_available_providers():
        pytest.skip("needs onnxruntime-gpu and a GPU")
    versions, inputs = convolutional
    loader = PolicyLoader(Hardware(device="cuda"), changes_often=False)
    runtimes = [loader.load(version) for version in versions]
    assert len(built) == 1
    assert_each_acts_as_alone(runtimes, versions, inputs)  # more closely than TF32 would
