"""Model files as exporters write them, and as they get damaged."""

import resource
import subprocess
import sys
import zipfile

import node_cases
import numpy as np
import onnx
import onnxruntime
import pytest
from networks import NETWORKS, SAME, Net, float_outputs, inputs_for, residual, snr_db
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from test_skipping import clip, follow

import cnnc


def run(model, inputs):
    return cnnc.Session(model).run(None, {"x": inputs})


def assert_tracks(result, model, inputs, least=30):
    for wanted, got in zip(float_outputs(model, inputs), run(result, inputs), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert snr_db(wanted.astype(float), got) > least


ON_DEVICE = (
    *("basic_conv", "conv_with", "convtranspose_pad", "averagepool_1d", "averagepool_2d"),
    *("maxpool_1d", "maxpool_2d", "resize_upsample", "resize_downsample", "leakyrelu", "sigmoid"),
    *("hardsigmoid", "hardswish", "prelu_broadcast", "add_bcast", "mul_bcast", "mul_example"),
    *("qlinearconv", "convinteger", "globalaveragepool", "batchnorm_epsilon"),
)
UNLIKE_ONNXRUNTIME = ("training_dropout", "averagepool_3d_dilations_large")
"""Dropout is random, and for one of those pools onnxruntime's own result is not ONNX's."""


def test_the_node_cases_of_onnx(tmp_path):
    outcomes = {}
    for case in node_cases.cases():
        name = case.name.removeprefix("test_")
        outcomes[name] = node_cases.outcome(case.with_weights(), tmp_path)
        if name.startswith(("conv_with", "gemm_default", "resize_upsample_scales", "slice")):
            assert node_cases.outcome(case, tmp_path) == "host", name
    passing = ("device", "host", "onnxruntime refuses it too")
    failed = [name for name, outcome in outcomes.items() if outcome not in passing]
    assert [name for name in failed if not name.startswith(UNLIKE_ONNXRUNTIME)] == []
    listed = {n: x for n, x in outcomes.items() if n.startswith(ON_DEVICE) and "training" not in n}
    assert len(listed) > 50 and [name for name in listed if listed[name] != "device"] == []


def two_inputs():
    """The gain is read only on the host, and comes first."""
    n = Net(3, 8, 11)
    depth = n.conv(n.node("Transpose", "depth", perm=[0, 3, 1, 2]), 2, 5, then="Relu", **SAME)
    y = n.conv(n.node("Add", n.conv("x", 3, 5, **SAME), depth), 5, 4)
    model = n.model(n.node("Mul", y, n.node("Cast", "gain", to=TensorProto.FLOAT)))
    model.graph.input.insert(0, helper.make_tensor_value_info("gain", TensorProto.INT64, [1]))
    model.graph.input.append(helper.make_tensor_value_info("depth", 1, [1, 8, 11, 2]))
    depths = np.random.default_rng(0).uniform(0, 3, (20, 8, 11, 2)).astype(np.float32)
    feeds = {"x": inputs_for(residual(), 20)[:, :, :8, :11], "depth": depths}
    return model, feeds | {"gain": np.arange(1000, 1020)}


def test_several_inputs(cli, saved, tmp_path):
    model, feeds = two_inputs()
    np.savez(tmp_path / "in.npz", **feeds)
    report = cli(saved(model), "-o", tmp_path / "out").report
    assert report["device_macs"] == report["macs"] and not report["paged"]
    words = ("run", tmp_path / "out", "--source", tmp_path / "in.npz")
    assert cli(*words, "--output", tmp_path / "y.npz").report["frames"] == 20

    original = onnxruntime.InferenceSession(model.SerializeToString())
    wanted = [original.run(None, {n: x[[i]] for n, x in feeds.items()})[0][0] for i in range(20)]
    (got,) = cnnc.Session(tmp_path / "out").run(None, feeds)
    assert snr_db(np.array(wanted), got) > 30
    np.testing.assert_array_equal(got, *np.load(tmp_path / "y.npz").values())
    assert cnnc.simulate(tmp_path / "out", feeds, frames=2).mismatches == 0

    with pytest.raises(cnnc.BadInput, match=r"inputs are \['x', 'depth', 'gain'\]"):
        run(tmp_path / "out", feeds["x"])
    with pytest.raises(cnnc.BadInput, match="differ in their numbers of samples"):
        cnnc.Session(tmp_path / "out").run(None, feeds | {"gain": np.arange(3)})


def test_a_model_with_nothing_for_the_device_runs_on_the_host(cli, saved, tmp_path):
    net = Net(3, 5, 7)
    model = net.model(net.node("LRN", "x", size=3))
    outcome = cli(saved(model), "-o", tmp_path / "out")
    assert outcome.report["host_ops"] == ["LRN"] and "host runs it all" in outcome.stderr
    inputs = inputs_for(model, 2)
    np.testing.assert_array_equal(run(tmp_path / "out", inputs), float_outputs(model, inputs))
    assert "nothing to simulate" in cli("sim", tmp_path / "out").report["error"]


@pytest.mark.parametrize("mixed", [False, True])
def test_a_fixed_batch_goes_a_sample_at_a_time_unless_its_samples_mix(mixed, compiled):
    net = Net(3, 6, 8)
    net.shape = (4, 3, 6, 8)
    y = net.dense(net.node("Reshape", net.conv("x", 3, 5, then="Relu"), [4, 120]), 120, 7)
    model = net.model(net.node("Softmax", y, axis=0) if mixed else y)
    inputs = inputs_for(model, 64)
    result = compiled(model, calib=inputs)
    assert result.report["input_shape"][0] == (4 if mixed else 1)
    assert mixed or result.report["device_macs"] == result.report["macs"]
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (wanted,), (got,) = session.run(None, {"x": inputs[:4]}), run(result, inputs[:4])
    assert got.shape == wanted.shape and snr_db(wanted, got) > 30


@pytest.mark.parametrize("opset", [7, 11, 18, onnx.defs.onnx_opset_version()])
def test_opsets_and_nodes_out_of_order(opset, compiled):
    original, model = residual(), residual()
    model.opset_import[0].version, model.ir_version = opset, 3 if opset == 7 else onnx.IR_VERSION
    model.graph.node.reverse()
    for node in model.graph.node:
        node.name = "the same/näme"
    assert_tracks(compiled(model), original, inputs_for(model, 3, seed=1))


@pytest.mark.parametrize("name", ["mobile", "gated", "excited"])
def test_float16(name, compiled):
    model = convert_float_to_float16(NETWORKS[name](), op_block_list=[])
    inputs = inputs_for(model, 32).astype(np.float16)
    result = compiled(model, calib=inputs)
    assert not result.report["host_ops"]
    assert_tracks(result, model, inputs[:4])


def test_a_uint8_image_needs_no_scaling(compiled):
    net = Net(6, 9, 3)
    x = net.node("Div", net.node("Cast", "x", to=TensorProto.FLOAT), 255.0)
    model = net.model(net.conv(net.node("Transpose", x, perm=[0, 3, 1, 2]), 3, 4, **SAME))
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.UINT8
    frames = np.random.default_rng(0).integers(256, size=(12, 6, 9, 3), dtype=np.uint8)
    assert_tracks(compiled(model, calib=list(frames)), model, frames)
    with pytest.raises(cnnc.BadInput, match="takes uint8, not fractions"):
        compiled(model, std=255)


def test_same_padding_with_dilation(compiled):
    def make(**padding):
        net = Net(2, 9, 12)
        return net.model(net.conv("x", 2, 3, (2, 3), dilations=[3, 2], strides=[1, 2], **padding))

    explicit = make(pads=[2, 2, 1, 1])
    assert_tracks(compiled(make(auto_pad="SAME_LOWER")), explicit, inputs_for(explicit, 3))


@pytest.mark.parametrize("form", ["QOperator", "QDQ", "dynamic"])
def test_what_the_quantisers_of_onnxruntime_write(form, compiled, saved, tmp_path):
    net = Net(3, 10, 12)
    x = net.conv("x", 3, 8, then="Relu", **SAME)
    x = net.node("Concat", net.node("Add", x, net.conv(x, 8, 8, **SAME)), x, axis=1)
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2])
    x = net.node("Flatten", net.node("GlobalAveragePool", net.conv(x, 16, 9)))
    path = saved(net.model(net.node("MatMul", net.dense(x, 9, 6), net.normal(6, 5))))
    inputs, written = inputs_for(onnx.load(path), 32), tmp_path / "int8.onnx"

    class Reader(quantization.CalibrationDataReader):
        samples = iter(inputs)

        def get_next(self):
            return next(({"x": sample[None]} for sample in self.samples), None)

    unsigned = quantization.QuantType.QUInt8
    if form == "dynamic":
        quantization.quantize_dynamic(path, written, weight_type=unsigned)
    else:
        options = {"per_channel": True, "reduce_range": True, "activation_type": unsigned}
        quantization.quantize_static(
            path, written, Reader(), quantization.QuantFormat[form], **options
        )
    model = onnx.load(written)
    result = compiled(model, calib=inputs if form == "dynamic" else None)
    assert result.report["calibrated"] and not result.report["host_ops"]
    assert_tracks(result, model, inputs)


def test_quantised_sums_on_the_host_do_not_overflow(compiled):
    """onnxruntime would fuse these nodes into a kernel that does, on x86 without VNNI."""
    net, grid = Net(8, 2, 3, 5), (0.01, np.uint8(0))
    weights = np.full((4, 8, 1, 1, 1), 127, np.int8)

    def rounded(x):
        return net.node("DequantizeLinear", net.node("QuantizeLinear", x, *grid), *grid)

    mean = net.node("DequantizeLinear", weights, 1 / 127 / 8, np.int8(0))
    x = rounded(net.node("Max", "x", net.normal(2, 3, 5) / 9))
    result = compiled(net.model(rounded(net.node("Conv", x, mean))), calib=None)
    assert {"QuantizeLinear", "Conv"} < set(result.report["host_ops"])
    (got,) = run(result, np.full((1, 8, 2, 3, 5), 2.5, np.float32))
    np.testing.assert_allclose(got, 2.5, atol=0.011)


def test_a_product_that_the_device_would_spoil_goes_to_the_host(compiled):
    """Where one factor is large the other is small, so the squares dwarf the product."""
    net = Net(2, 9, 12)
    x = net.conv("x", 2, 4)
    first, second = (net.node("Relu", net.node("Add", y, 0.2)) for y in (x, net.node("Neg", x)))
    gated = net.node("Mul", net.node("Mul", first, [[[1.0]]] * 4), second)
    model = net.model(net.conv(gated, 4, 3))
    (node,) = compiled(model).report["host_nodes"]
    assert node["op"] == "Mul" and "the product's accuracy" in node["reason"]
    assert node["link_bytes"] == 3 * 4 * 7 * 10


def test_a_function_too_steep_for_a_table_goes_to_the_host(compiled):
    def host_ops(offset):
        net = Net(2, 6, 9)
        x = net.node("Log", net.node("Add", net.node("Abs", net.conv("x", 2, 4)), offset))
        return compiled(net.model(net.conv(x, 4, 3))).report["host_ops"]

    assert (host_ops(3.0), host_ops(1e-4)) == ([], ["Log"])


@pytest.mark.parametrize("name", ["excited", "resampled", "cropped"])
def test_skipping_stays_exact(name, compiled, rtl):
    model = compiled(NETWORKS[name]()).model
    graph = model.quantised.graph
    follow(graph, rtl(graph, model.board.engine), clip(graph.input.shape))


def test_every_fault_is_listed_by_node_with_a_remedy(compiled):
    net = Net(3, 6, 9)
    custom = net.node("DeformConv2d", "x", domain="mmcv")
    late = net.node("Frobnicate", net.conv(custom, 3, 4))
    diverged = net.node("Conv", "x", np.full((2, 3, 1, 1), np.nan))
    model = net.model(late, diverged, net.conv("x", 5, 2), net.node("Add", "x", "absent"))
    with pytest.raises(cnnc.BadInput) as refusal:
        compiled(model)
    lines = str(refusal.value).splitlines()[1:]
    names = ["deformconv2d0", "frobnicate2", "conv3", "add5", "conv4"]
    assert [line.split("'")[1] for line in lines] == names
    assert all("; export" in line or "; check" in line for line in lines)


def _cyclic(model, folder):
    model.graph.node[0].input[0] = model.graph.node[1].output[0]


def _weights_elsewhere(model, folder):
    weights = model.graph.initializer[0]
    (folder.parent / "private").write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "../private")
    weights.ClearField("raw_data")


def _huge_weights(model, folder):
    model.graph.initializer[0].dims[0] = 1 << 40


def _huge_constant(model, folder):
    model.graph.initializer.append(numpy_helper.from_array(np.array([60_000, 60_000]), "size"))
    model.graph.node.append(helper.make_node("ConstantOfShape", ["size"], ["huge"]))


def _huge_padding(model, folder):
    next(a for a in model.graph.node[0].attribute if a.name == "pads").ints[:] = [40_000] * 4


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (_cyclic, "a cycle through"),
        (_weights_elsewhere, "keep it beside the model"),
        (_huge_weights, "does not match its shape"),
        (_huge_constant, "3,600,000,000 values"),
        (_huge_padding, "Conv 'conv0': it makes"),
    ],
)
def test_a_damaged_model_is_refused_within_4_gb(damage, cause, tmp_path):
    model, folder = residual(), tmp_path / "models"
    folder.mkdir()
    damage(model, folder)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    done = subprocess.run(
        [sys.executable, "-m", "cnnc.cli.main", "m.onnx"],
        cwd=folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 << 30,) * 2),
    )
    assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b'"FixedLayer"', b'"HostNode"  '),
        lambda data: data.replace(b'"type": "Model"', b'"kind": "Model"'),
        lambda data: data.replace(b"(20,), }         ", b"(99999999999,), }"),
        lambda data: data.replace(b"(20,), }", b"(19,), }"),
    ],
    ids=["record", "root", "huge", "short"],
)
def test_a_folder_with_altered_parts_is_refused(change, compiled):
    file = compiled(residual()).path / "compiled.npz"
    with zipfile.ZipFile(file) as archive:
        parts = {name: change(archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    with pytest.raises(cnnc.BadInput, match="is damaged"):
        cnnc.load(file.parent)
