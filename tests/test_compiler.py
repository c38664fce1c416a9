"""The fixed-point reference against onnxruntime."""

import numpy as np
import pytest
from networks import NETWORKS, SAME, Net, float_outputs, inputs_for, lenet, snr_db

import cnnc

HOST_OPS = {
    "lenet": ["Softmax"],
    "host_tail": ["Div", "Tan", "Mul"],
    "interrupted": ["LRN", "InstanceNormalization", "Slice"],
}


def run(model, inputs):
    return cnnc.Session(model).run(None, {"x": inputs})


def first_output_db(compiled, model, samples):
    inputs = inputs_for(model, samples)
    return snr_db(float_outputs(model, inputs)[0], run(compiled(model), inputs)[0])


@pytest.mark.parametrize("name", NETWORKS)
def test_outputs_track_float_on_unseen_inputs(name, compiled):
    model = NETWORKS[name]()
    result, inputs = compiled(model), inputs_for(model, 10, seed=1)
    assert result.report["host_ops"] == HOST_OPS.get(name, [])
    assert result.report["device_macs"] == result.report["macs"] > 0
    for wanted, got in zip(float_outputs(model, inputs), run(result, inputs), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert snr_db(wanted, got) > 30


def test_norm_activation_and_pool_join_their_convolution(compiled):
    operators = [x["operators"] for x in compiled(NETWORKS["mobile"]()).report["layers"]]
    assert ["Conv", "BatchNormalization", "Clip"] in operators
    assert ["MatMul", "Add"] in operators
    assert ["Conv", "MaxPool", "Relu"] in [
        x["operators"] for x in compiled(lenet()).report["layers"]
    ]


def test_macs_are_those_of_the_arithmetic(compiled):
    net = Net(3, 8, 10)
    x = net.conv("x", 3, 6, (3, 2), group=3)
    report = compiled(net.model(net.dense(net.node("Flatten", x), 6 * 6 * 9, 4))).report
    assert report["macs"] == 6 * 6 * 9 * 3 * 2 + 6 * 6 * 9 * 4


def test_channels_with_next_to_no_weights_keep_their_bias(compiled):
    net = Net(2, 5, 7)
    weights = net.normal(3, 2, 1, 1) * np.reshape([1, 1e-9, 0], (3, 1, 1, 1))
    x = net.node("Relu", net.node("Conv", "x", weights, [0.0, 0.7, -500.0]))
    model = net.model(net.node("Conv", x, np.eye(3).reshape(3, 3, 1, 1)))
    (got,) = run(compiled(model), inputs_for(model, 4))
    np.testing.assert_allclose(got[:, 1], 0.7, atol=0.01)
    np.testing.assert_allclose(got[:, 2], 0, atol=0.001)


def test_final_outputs_have_more_than_eight_bits(compiled):
    net = Net(3, 20, 30)
    model = net.model(net.conv("x", 3, 1))
    (got,) = run(compiled(model), inputs_for(model, 8))
    assert len(np.unique(got)) > 1000


def test_padding_is_the_mean_of_each_colour(compiled):
    net = Net(3, 6, 9)
    model = net.model(net.conv("x", 3, 5, **SAME))
    mean, std = np.array([200, 120, 30]), np.array([50, 60, 70])
    frames = np.random.default_rng(0).integers(256, size=(12, 6, 9, 3), dtype=np.uint8)
    session = cnnc.Session(compiled(model, mean=mean, std=std, bgr=True, calib=list(frames)))
    got = [next(iter(x.outputs.values())) for x in session.stream(iter(frames), skip=False)]
    inputs = ((frames[..., ::-1] - mean) / std).transpose(0, 3, 1, 2).astype(np.float32)
    assert snr_db(float_outputs(model, inputs)[0], np.concatenate(got)) > 40


def test_a_vector_too_long_for_32_bits_is_summed_in_parts(compiled):
    net = Net(70_000)
    model = net.model(net.node("MatMul", "x", np.resize([1.0, -1.0], (70_000, 1))))
    result, inputs = compiled(model), inputs_for(model, 32)
    assert not result.report["host_ops"]
    assert snr_db(float_outputs(model, inputs)[0], run(result, inputs)[0]) > 30


def test_nan_weights_are_refused_by_layer(compiled):
    net = Net(4)
    with pytest.raises(cnnc.BadInput, match="'matmul0': its weights are NaN or infinite"):
        compiled(net.model(net.node("MatMul", "x", np.full((4, 2), np.nan))))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_quantised_model_keeps_its_scales_and_needs_no_samples(dtype, compiled):
    net, lowest = Net(3, 9, 12), np.iinfo(dtype).min

    def stated(x, scale, zero):
        grid = (scale, np.array(lowest + zero, dtype))
        return net.node("DequantizeLinear", net.node("QuantizeLinear", x, *grid), *grid)

    def conv(x, inputs, outputs):
        integers = net.random.integers(-100, 101, (outputs, inputs, 3, 3), dtype=np.int8)
        return net.node("Conv", x, net.node("DequantizeLinear", integers, 0.003), **SAME)

    x = stated(net.node("Relu", conv(stated("x", 0.012, 85), 3, 8)), 0.02, 30)
    x = stated(net.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), 0.02, 30)
    model = net.model(stated(conv(x, 8, 4), 0.05, 128))
    result, inputs = compiled(model, calib=None), inputs_for(model, 4)
    assert result.report["calibrated"] and not result.report["host_ops"]
    steps = np.rint((run(result, inputs)[0] - float_outputs(model, inputs)[0]) / 0.05)
    assert abs(steps).max() <= 1 and np.mean(steps == 0) > 0.97


def test_copies_between_equal_scales_take_no_layer(compiled):
    net = Net(3, 9, 12)

    def stated(x):
        grid = (0.02, np.uint8(90))
        return net.node("DequantizeLinear", net.node("QuantizeLinear", x, *grid), *grid)

    x = stated(net.node("Pad", stated("x"), [0, 0, 1, 1, 0, 0, 1, 1]))
    x = stated(net.conv(x, 3, 4))
    model = net.model(stated(net.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])))
    result, inputs = compiled(model, calib=None), inputs_for(model, 4)
    assert len(result.report["layers"]) == 1 and result.report["calibrated"]
    assert abs(run(result, inputs)[0] - float_outputs(model, inputs)[0]).max() < 0.041


def test_a_model_that_scales_its_own_pixels_does_so_for_nothing(compiled):
    net = Net(3, 9, 12)
    x = net.node("Sub", "x", np.reshape([200.0, 120, 30], (3, 1, 1)))
    model = net.model(net.conv(net.node("Div", x, 58.0), 3, 4, **SAME))
    pixels = np.random.default_rng(0).integers(256, size=(16, 3, 9, 12)).astype(np.float32)
    result = compiled(model, std=1, calib=pixels)
    assert [layer["operators"] for layer in result.report["layers"]] == [["Conv"]]
    assert snr_db(float_outputs(model, pixels)[0], run(result, pixels)[0]) > 42


@pytest.mark.parametrize(("middle", "layers"), [(12, 1), (2, 2)])
def test_a_linear_layer_joins_a_1x1_one_unless_that_is_more_work(middle, layers, compiled):
    net = Net(5, 9, 12)
    x = net.conv("x", 5, middle, strides=[2, 1], **SAME)
    model = net.model(net.conv(x, middle, 7, (1, 1), then="Relu"))
    result, inputs = compiled(model), inputs_for(model, 4, seed=1)
    assert len(result.report["layers"]) == layers
    assert result.report["device_macs"] == result.report["macs"]
    assert snr_db(float_outputs(model, inputs)[0], run(result, inputs)[0]) > 35


def test_scores_that_only_the_host_reads_keep_more_than_eight_bits(compiled):
    net = Net(3, 9, 12)
    scores = net.node("Sigmoid", net.conv("x", 3, 2))
    assert not compiled(net.model(scores)).report["host_ops"]
    model = net.model(net.node("Softmax", scores, axis=1))
    assert compiled(model).report["host_ops"] == ["Sigmoid", "Softmax"]


@pytest.mark.parametrize("bias", [0.0, -25.0])
def test_a_table_keeps_results_that_are_constant_or_tiny(bias, compiled):
    net = Net(2, 5, 7)
    x = net.node("Conv", "x", net.normal(3, 2, 1, 1) * bias / 99, np.full(3, bias))
    model = net.model(net.node("Softplus", x))
    assert first_output_db(compiled, model, 4) > 35


@pytest.mark.parametrize("top", np.linspace(30, 45, 6))
def test_a_table_gives_zero_far_down_a_flat_tail(top, compiled):
    net = Net(1, 5, 7, opset=20)
    x = net.node("Conv", "x", np.full((2, 1, 1, 1), 0.1), np.array([top, -12]))
    model = net.model(net.node("Gelu", x))
    assert not run(compiled(model), inputs_for(model, 4))[0][:, 1].any()


def test_a_function_of_tiny_values_times_a_large_gain(compiled):
    net = Net(2, 5, 7)
    x = net.node("Conv", "x", net.normal(3, 2, 1, 1) * 1e-7)
    model = net.model(net.conv(net.node("Sinh", net.node("Mul", x, 1e6)), 3, 2))
    result, inputs = compiled(model), inputs_for(model, 4)
    assert not result.report["host_ops"]
    assert snr_db(float_outputs(model, inputs)[0], run(result, inputs)[0]) > 25


def test_a_pool_is_not_moved_across_a_dip_at_tiny_values(compiled):
    net = Net(2, 6, 8)
    x = net.node("Conv", "x", net.normal(3, 2, 1, 1) * 1e-5, np.full(3, -2e-5))
    x = net.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.node("Mul", x, 1e5)
    model = net.model(net.node("Mul", x, net.node("Sigmoid", x)))
    assert first_output_db(compiled, model, 4) > 25


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("op", ["Concat", "Add"])
def test_a_1x1_depthwise_convolution_of_two_maps(op, channels, compiled):
    net = Net(channels, 6, 9)
    branch, joins = net.conv("x", channels, channels, **SAME), op == "Concat"
    x = net.node(op, "x", branch, **{"axis": 1} if joins else {})
    channels *= 1 + joins
    x = net.conv(x, channels, channels, (1, 1), group=channels)
    model = net.model(net.conv(x, channels, 2, (1, 1)))
    assert first_output_db(compiled, model, 4) > 30


@pytest.mark.parametrize("op", ["Relu", "Softplus", "Sqrt"])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_map_that_is_always_zero_adds_no_error(op, pooled, compiled):
    net = Net(2, 5, 7)
    x = net.node("Conv", "x", net.normal(2, 2, 1, 1) * 100, np.full(2, -1e4))
    x = net.node(op, net.node("Relu", x) if op == "Sqrt" else x)
    x = net.node("MaxPool", x, kernel_shape=[2, 2]) if pooled else x
    bias = np.array([0.3, -0.1, 0.02])
    model = net.model(net.node("Conv", x, net.normal(3, 2, 1, 1) * 1e4, bias))
    (got,) = run(compiled(model), inputs_for(model, 4))
    assert abs(got - bias[:, None, None]).max() < 1e-3


def test_a_sum_of_zero_is_zero_in_sixteen_bits(compiled):
    net = Net(4, 5, 7)
    model = net.model(net.node("Mul", net.node("Sub", "x", "x"), net.normal(4, 1, 1) * 9))
    assert not run(compiled(model), inputs_for(model, 2))[0].any()


def test_a_few_wrong_values_do_not_shift_the_right_ones(compiled):
    net = Net(1, 5, 7)
    step = net.node("Clip", net.node("Conv", "x", np.full((1, 1, 1, 1), 1e4)), 20.0, 40.0)
    model = net.model(net.conv(step, 1, 2, (1, 1)))
    inputs = inputs_for(model, 16)
    inputs[..., 0] = 0.005  # it rounds to zero, on the wrong side of the step
    (wanted,), (got,) = float_outputs(model, inputs), run(compiled(model, calib=inputs), inputs)
    assert np.median(abs(got - wanted)) < 0.01 * np.ptp(wanted[:, 0])


@pytest.mark.parametrize("op", ["Slice", "Pad", "Resize"])
@pytest.mark.parametrize("first", [0, 1])
def test_what_is_cropped_does_not_show_as_padding(op, first, compiled):
    net = Net(2, 3, 7)
    settings = {
        "Slice": ([first], [first + 1], [2]),
        "Pad": ([0, 0, -first, 0, 0, 0, first - 2, 0],),
        "Resize": ("", "", [1, 2, 1, 7]),
    }
    mode = {"coordinate_transformation_mode": ("asymmetric", "half_pixel")[first]}
    x = net.node(op, net.conv("x", 2, 2, **SAME), *settings[op], **mode if op == "Resize" else {})
    model = net.model(net.conv(x, 2, 3, **SAME))
    assert first_output_db(compiled, model, 4) > 30


def test_weights_that_only_meet_padding_cost_no_accuracy(compiled):
    net = Net(4, 1, 9)
    weights = net.normal(3, 4, 3, 3) * np.reshape([1e3, 1, 1e3], (3, 1))
    model = net.model(net.node("Conv", "x", weights, **SAME))
    assert first_output_db(compiled, model, 4) > 40


@pytest.mark.parametrize(("activation", "db"), [("Identity", 24), ("Relu", 16), ("LeakyRelu", 16)])
def test_many_small_weights_survive_beside_a_large_one(activation, db, compiled):
    net = Net(200, 9, 12)
    x = net.node(activation, net.conv("x", 200, 200, (1, 1), group=200))
    weights = net.normal(1, 200, 1, 1) / 200
    weights[0, 0] = 1
    model = net.model(net.node("Conv", x, weights))
    assert first_output_db(compiled, model, 32) > db


def test_roundings_do_not_pile_up_along_residuals(compiled):
    def accuracy(blocks):
        net = Net(8, 9, 12)
        x = net.conv("x", 8, 8, (1, 1))
        for _ in range(blocks):
            x = net.node("Sub", x, net.node("Conv", x, net.normal(8, 8, 1, 1, fan_in=800)))
        model = net.model(net.conv(x, 8, 8, (1, 1)))
        return first_output_db(compiled, model, 8)

    assert accuracy(5) > accuracy(1) - 3.5  # six roundings in a row would cost 7 dB


def test_smooth_photographs_calibrate_for_finer_detail(compiled):
    net, random = Net(1, 32, 48), np.random.default_rng(0)
    edges = net.node("Relu", net.node("Conv", "x", np.reshape([1.0, -1], (1, 1, 1, 2))))
    model = net.model(net.conv(edges, 1, 2, (1, 1)))

    def waves(frequency):
        phases = random.uniform(0, 7, (24, 1, 1)) + frequency * np.tile(np.arange(48), (32, 1))
        return np.rint(128 + 100 * np.sin(phases)).astype(np.uint8)

    result = compiled(model, std=255, calib=list(waves(0.1)))
    inputs = waves(0.3)[:, None] / np.float32(255)
    assert snr_db(float_outputs(model, inputs)[0], run(result, inputs)[0]) > 30


def test_a_sum_too_long_for_the_chip_is_split(compiled):
    net = Net(40, 21, 23)
    model = net.model(net.dense(net.node("Flatten", "x"), 40 * 21 * 23, 6))
    result, inputs = compiled(model), inputs_for(model, 8)
    assert len(result.report["layers"]) == 3
    assert snr_db(float_outputs(model, inputs)[0], run(result, inputs)[0]) > 30


def test_a_large_global_pool_goes_an_axis_at_a_time(compiled):
    net = Net(2, 70, 90)
    x = net.conv("x", 2, 5, (1, 1))
    model = net.model(net.node("GlobalAveragePool", x), net.node("GlobalMaxPool", x))
    result, inputs = compiled(model), inputs_for(model, 8)
    assert not result.report["paged"]
    for wanted, got in zip(float_outputs(model, inputs), run(result, inputs), strict=True):
        assert snr_db(wanted, got) > 30


def test_windows_beyond_the_fields_of_an_instruction_are_split_or_go_to_the_host(compiled):
    net = Net(2, 270, 19)
    x = net.conv("x", 2, 3, (1, 1), then="Relu")
    pools = [net.node(op, x) for op in ("GlobalAveragePool", "GlobalMaxPool")]
    pools.append(net.node("MaxPool", x, kernel_shape=[41, 37], strides=[9, 4], pads=[20, 18] * 2))
    model = net.model(*pools, net.conv(x, 3, 2, strides=[70, 3]))
    result, inputs = compiled(model), inputs_for(model, 2)
    assert [node["reason"] for node in result.report["host_nodes"]] == [
        "its stride is over 63 rows"
    ]
    for wanted, got in zip(float_outputs(model, inputs), run(result, inputs), strict=True):
        assert snr_db(wanted, got) > 30
