"""What `onnx.export` and `treadle export` write, as ONNX Runtime runs it."""

import io
import warnings

import numpy as np
import pytest

import small_models
import treadle
from layer_records import each_layer
from op_harness import Sample, draw, flatten, samples, to_tensor
from op_records import Op, all_records
from processes import COMMAND, run
from treadle import nn

onnx, onnxruntime = map(pytest.importorskip, ["onnx", "onnxruntime"])

_OPTIONS = onnxruntime.SessionOptions()
_OPTIONS.intra_op_num_threads, _OPTIONS.log_severity_level = 1, 4


def exported(model, args, **options):
    file = io.BytesIO()
    treadle.onnx.export(model, args, file, **options)
    onnx.checker.check_model(file.getvalue(), full_check=True)
    return file.getvalue()


def outputs_of(model, arrays):
    session = onnxruntime.InferenceSession(model, _OPTIONS, ["CPUExecutionProvider"])
    return session.run(None, {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)})


def assert_agree(model, function, arrays, tolerance=2e-5):
    expected = flatten(function(*map(treadle.tensor, arrays)))
    for found, wanted in zip(outputs_of(model, arrays), expected, strict=True):
        np.testing.assert_allclose(found, treadle.as_tensor(wanted).detach().numpy(), tolerance, tolerance, strict=True)


def sizes_in(port):
    return [
        dim.dim_param or (dim.dim_value if dim.HasField("dim_value") else None)
        for dim in port.type.tensor_type.shape.dim
    ]


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("opset", [14, None, 21])
@pytest.mark.parametrize("name", small_models.NAMES)
def test_models_give_the_same_values_at_other_sizes(name, opset):
    model, examples = small_models.build(treadle, name), small_models.inputs(name, 2, 4)
    axes = {0: "batch", 2: "height", 3: "width"} if "input" in examples else {0: "batch", 1: "length"}
    arguments = tuple(map(treadle.tensor, examples.values()))
    file = exported(model, arguments, dynamic_axes=dict.fromkeys(examples, axes), opset_version=opset)
    graph = onnx.load_from_string(file).graph
    assert [port.name for port in graph.input] == list(examples) and sizes_in(graph.output[0])[0] == "batch"
    for batch, length in [(2, 4), (1, 1), (3, 7)]:
        assert_agree(file, model, list(small_models.inputs(name, batch, length).values()))


@pytest.mark.peer
@pytest.mark.parametrize("name", small_models.NAMES)
def test_models_give_pytorchs_values(name, torch):
    examples, others = (small_models.inputs(name, batch, 4) for batch in (1, 3))
    arguments = tuple(map(treadle.tensor, examples.values()))
    file = exported(small_models.build(treadle, name), arguments, dynamic_axes=dict.fromkeys(examples, (0,)))
    expected = flatten(small_models.build(torch, name)(*map(torch.tensor, others.values())))
    for found, wanted in zip(outputs_of(file, others.values()), expected, strict=True):
        np.testing.assert_allclose(found, wanted.detach().numpy(), 1e-4, 1e-4)


def assert_right_or_refused(function, sample, is_dynamic):
    """Gives whether it has a mapping."""
    tensors = tuple(sample.tensors(treadle, "cpu"))
    results = flatten(function(*sample.tensors(treadle, "cpu")))
    # Runtimes treat empty tensors in their own ways.
    if not tensors or not results or not all(isinstance(x, treadle.Tensor) and x.numel() for x in [*tensors, *results]):
        return False
    if any(x.dtype == treadle.bfloat16 for x in results):  # which NumPy lacks
        return False
    axes = {f"input_{index}": range(x.dim()) for index, x in enumerate(tensors)} if is_dynamic else None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = exported(lambda *given: flatten(function(*given)), tensors, dynamic_axes=axes, opset_version=19)
    except NotImplementedError:
        return False
    rng = np.random.default_rng(1)
    fresh = [
        to_tensor(treadle, draw(spec, dtype, rng), dtype, "cpu") for spec, dtype in zip(sample.specs, sample.dtypes)
    ]
    # ONNX leaves NaN to the runtime. This one, the last for Python 3.10, neither sorts it nor keeps it through `Erf`.
    if onnxruntime.__version__.startswith("1.23."):
        fresh = [x.masked_fill(x.isnan(), 0) for x in fresh]
    if b"Random" not in model:
        assert_agree(model, function, [x.numpy() for x in fresh], 1e-4)
    return True


def test_each_op_is_right_or_refused():
    mapped = set()
    for op in all_records():
        dtype = next((name for name in ("float32", "int64", "bool") if name in op.dtypes), None)
        for index, sample in enumerate(samples(op, [dtype]) if dtype else ()):
            with sample.named():
                function = lambda *tensors, sample=sample: sample.call(treadle, "cpu", tensors)  # noqa: E731
                if assert_right_or_refused(function, sample, is_dynamic=index % 2 == 1):
                    mapped.add(op.name)
    assert len(mapped) > 200


@each_layer
def test_each_layer_is_right_or_refused(record):
    module, sample = record.build(nn).eval(), Sample(Op(record.name, None, ()), record.call, "float32")
    assert_right_or_refused(lambda *tensors: record.run(treadle, module, tensors), sample, is_dynamic=True)


def writes_through_views(x):
    y = x * 2
    row, column = y[0], y.t()[1]
    y[:, 1:] += 1
    row.mul_(3)
    y[y > 4] = -1.0
    y[treadle.tensor([0, 0]), -1] = x[0, :2].sum()
    made = treadle.zeros(3, 3)
    made[0].fill_(1)
    made[1, : x.size(0)] = column[:3]
    y.unsqueeze_(0).relu_()
    return y, row, column, made, x.clone().copy_(row).view(-1)


def indexes(x):
    rows = treadle.arange(x.size(0))
    cube = x[:, :, None] * x[:, None, :]
    mask = x[:, 0] > 0
    pair = rows[:, None], treadle.tensor([[0, -1]])
    return cube[rows, :, rows % 2], cube[:, pair[0], pair[1]], cube[mask, ..., 1::2], x[x > 0], x[-1, x.size(0) // 2 :]


def computes_with_sizes(x):
    count = x.size(0)
    ramp = treadle.arange(count * 2 - 1, 0, -2) / count**0.5
    first, second = x.chunk(2, dim=1)
    return ramp, x.new_ones(count // 2 + 1), x.numel(), first.roll(count, 0), second


@pytest.mark.parametrize("function", [writes_through_views, indexes, computes_with_sizes])
def test_python_around_the_ops_holds_at_other_sizes(function):
    assert_agree(exported(function, treadle.tensor(normal(2, 4))), function, [normal(2, 4) * 3])
    model = exported(function, treadle.tensor(normal(2, 4)), dynamic_axes={"x": [0]})
    assert_agree(model, function, [normal(3, 4) * 3])


def test_what_the_trace_cannot_serve_fails_in_the_runtime():
    def branches(x):
        return (x + 1 if x.size(0) > 1 else x) * (2 if x.sum() > 0 else 3)

    with pytest.warns(treadle.jit.TracerWarning):
        model = exported(branches, treadle.ones(2), dynamic_axes={"x": [0]})
    assert_agree(model, branches, [np.ones(5, np.float32)])
    for array, words in [
        (np.ones(1), r"x.size\(0\), used at test_onnx.py:\d+, must be > 1"),
        (-np.ones(2), "must be != 0"),
    ]:
        with pytest.raises(Exception, match=words):
            outputs_of(model, [array.astype(np.float32)])
    with pytest.warns(UserWarning, match="axis 0 of 'x' is dynamic, but the program refused"):
        model = exported(lambda x: x / len(x), treadle.ones(2), dynamic_axes={"x": [0]})
    with pytest.raises(Exception, match="must be == 2"):
        outputs_of(model, [normal(3)])


def test_a_fixed_graph_is_plain_and_the_model_is_left_as_it_was():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(8, 3))
    state = treadle.get_rng_state()
    graph = onnx.load_from_string(exported(model, treadle.ones(1, 1, 4, 4), output_names=["scores"])).graph
    assert [node.op_type for node in graph.node] == [
        "Conv",
        "BatchNormalization",
        "Relu",
        "Flatten",
        "Gemm",
        "Identity",
    ]
    assert {each.name for each in graph.initializer} == {key for key in model.state_dict() if "tracked" not in key}
    assert (graph.output[0].name, sizes_in(graph.output[0])) == ("scores", [1, 3])
    assert model[1].training and model[1].num_batches_tracked == 0 and treadle.equal(state, treadle.get_rng_state())


def test_arguments_by_name_and_those_that_are_no_tensors():
    def scaled(pair, factor=1, mask=None, extra=None):
        assert treadle.onnx.is_in_onnx_export()
        return {"sum": (pair[0] + pair[1]) * factor * mask, "first": pair[0]}

    pair, mask = [treadle.ones(2, 3), treadle.ones(3)], treadle.ones(2, 1)
    shapes = {"pair": [{0: "rows"}, None], "mask": ("rows", None)}
    for options in (dict(args=(pair, 3), kwargs={"mask": mask}), dict(args=(pair, 3, {"mask": mask}))):
        graph = onnx.load_from_string(exported(scaled, **options, input_names=["a"], dynamic_shapes=shapes)).graph
        ports = {port.name: sizes_in(port) for port in [*graph.input, *graph.output]}
        rows = ["rows", 3]
        assert ports == {"a": rows, "pair.1": [3], "mask": ["rows", 1], "output.sum": rows, "output.first": rows}
    assert not treadle.onnx.is_in_onnx_export()


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", treadle.zeros(()))

    def forward(self, x):
        return x + self.calls.add_(1)


@pytest.mark.parametrize(
    ("model", "options", "error", "words"),
    [
        (lambda x: x.inverse().erfinv().relu(), {}, NotImplementedError, "no mapping to ONNX for erfinv, inverse$"),
        (
            lambda x: x.round(decimals=1),
            {},
            NotImplementedError,
            "round has no mapping to ONNX with its argument `decimals`",
        ),
        (lambda x: x * 1j, {}, NotImplementedError, "complex"),
        (Counter(), {}, NotImplementedError, r"writes to its weight 'calls'.*\(in Counter\)"),
        (nn.Dropout(), {"training": treadle.onnx.TrainingMode.TRAINING}, NotImplementedError, "dropout .* in training"),
        (nn.ReLU(), {"dynamic_axes": {"image": [0]}}, ValueError, "'image' has dynamic axes, but is no input"),
        (nn.ReLU(), {"dynamic_axes": {"input": [2]}}, ValueError, "has 2 dimensions, and no axis 2"),
        (nn.ReLU(), {"output_names": ["input"]}, ValueError, "two inputs or outputs are named 'input'"),
        (nn.ReLU(), {"input_names": ["a", "b"]}, ValueError, "2 names for inputs"),
        (nn.ReLU(), {"opset_version": 99}, ValueError, "from 14 to 23"),
        (nn.ReLU(), {"custom_opsets": {}}, TypeError, "`custom_opsets` is not supported"),
    ],
)
def test_what_cannot_be_exported_is_named_and_the_old_file_stays(tmp_path, model, options, error, words):
    (tmp_path / "model.onnx").write_bytes(b"old")
    with pytest.raises(error, match=words):
        treadle.onnx.export(model, treadle.eye(2) / 2, tmp_path / "model.onnx", **options)
    assert (tmp_path / "model.onnx").read_bytes() == b"old"


def test_quantized_weights_are_written_as_floats():
    codes = nn.functional.quantize_weight(treadle.tensor(normal(3, 32)), 4)

    def layer(x):
        return nn.functional.quantized_linear(x, codes, 4)

    assert_agree(exported(layer, treadle.ones(2, 32)), layer, [normal(2, 32)])


def test_an_older_opset_is_raised_with_a_warning():
    with pytest.warns(UserWarning, match="writing opset 14"):
        assert (
            onnx.load_from_string(exported(nn.ReLU(), treadle.ones(1), opset_version=11)).opset_import[0].version == 14
        )


def test_programs_are_exported_from_python_and_the_shell(tmp_path):
    model, others = small_models.build(treadle, "bert"), list(small_models.inputs("bert", 3, 5).values())
    program = treadle.jit.trace(model, tuple(map(treadle.tensor, small_models.inputs("bert", 2, 5).values())))
    assert_agree(exported(program, (), dynamic_axes={"ids": [0], "mask": [0]}), model, others)

    program.save(tmp_path / "bert.pt")
    command = COMMAND, "export", tmp_path / "bert.pt", "-o", tmp_path / "bert.onnx", "--dynamic"
    run(*command, "ids:0=batch", "--dynamic", "mask:0=batch", "--opset", 18)
    assert sizes_in(onnx.load(tmp_path / "bert.onnx").graph.output[0]) == ["batch", 5, 8]
    assert_agree((tmp_path / "bert.onnx").read_bytes(), model, others)
    assert "--dynamic takes NAME:DIM" in run(*command, "ids", check=False).stderr
