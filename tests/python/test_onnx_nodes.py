"""ONNX's own node tests, each set into a classifier: its result is ONNX's, or it is refused by name."""

from pathlib import Path

import convoy
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

CASES = Path("/usr/share/libonnx-testdata/data/node")
pytestmark = pytest.mark.skipif(not CASES.exists(), reason="libonnx-testdata is not installed")

# Each of these must pass with its first input computed from the image, and the rest with constants alone.
ON_MAPS = """
    averagepool_2d_ceil averagepool_2d_default averagepool_2d_pads averagepool_2d_pads_count_include_pad
    averagepool_2d_same_lower averagepool_2d_same_upper averagepool_2d_strides basic_conv_with_padding
    basic_conv_without_padding conv_with_autopad_same gemm_default_no_bias gemm_default_vector_bias
    globalaveragepool globalmaxpool hardswish hardswish_expanded identity matmul_2d maxpool_2d_ceil
    maxpool_2d_default maxpool_2d_pads maxpool_2d_same_lower maxpool_2d_same_upper maxpool_2d_strides
    relu sigmoid flatten_axis1 dropout_default
"""
ON_CONSTANTS = """
    add add_bcast ceil clip concat_3d_axis_1 constant constantofshape_float_ones div equal erf
    expand_dim_changed flatten_axis2 gather_1 gather_negative_indices mod_mixed_sign_int64 mul pow
    range_int32_type_negative_delta reshape_negative_dim shape shape_start_1 slice slice_neg_steps
    split_variable_parts_2d sqrt squeeze sub transpose_all_permutations_3 unsqueeze_two_axes
    where_example
"""


def load(folder, kind):
    paths = sorted((folder / "test_data_set_0").glob(f"{kind}_*.pb"))
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def as_images(x):
    """Images, and a convolution that makes x of them: as a feature map, or as one pixel's channels."""
    is_map = x.ndim == 4 and x.shape[2] == x.shape[3]
    planes = x if is_map else x.reshape(len(x) if x.ndim in (2, 4) else 1, -1, 1, 1)
    count, channels, side, _ = planes.shape
    patch = int(np.ceil(np.sqrt(channels / 3)))
    padded = np.zeros((count, 3 * patch * patch, side, side), np.float32)
    padded[:, :channels] = planes
    images = padded.reshape(count, 3, patch, patch, side, side).transpose(0, 1, 4, 2, 5, 3)
    weights = np.eye(channels, 3 * patch * patch, dtype=np.float32).reshape(channels, 3, patch, patch)
    return images.reshape(count, 3, side * patch, side * patch), weights


def classifier(case, inputs, expected, on_map):
    names, result = [port.name for port in case.graph.input], case.graph.output[0].name
    images, picker = as_images(inputs[0] if on_map else np.zeros((1, 1), np.float32))
    count = expected.size // len(images)
    tensors = {**dict(zip(names, inputs)), "picker": picker, "row": np.array([len(images), -1])}
    nodes = [helper.make_node("Conv", ["images", "picker"], ["map"], strides=picker.shape[2:])]
    if on_map:
        tensors["shape"] = np.array(tensors.pop(names[0]).shape, np.int64)
        tensors.update(head=np.eye(count, dtype=np.float32), bias=np.zeros(count, np.float32))
        nodes += [helper.make_node("Reshape", ["map", "shape"], names[:1]), *case.graph.node]
        nodes += [helper.make_node("Reshape", [result, "row"], ["features"])]
    else:
        tensors["head"] = np.zeros((1, count), np.float32)
        nodes += [*case.graph.node, helper.make_node("Cast", [result], ["floats"], to=TensorProto.FLOAT)]
        nodes += [
            helper.make_node("Reshape", [a, "row"], [b]) for a, b in (("floats", "bias"), ("map", "features"))
        ]
    nodes.append(helper.make_node("Gemm", ["features", "head", "bias"], ["logits"]))
    ports = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("images", images.shape), ("logits", None))
    ]
    initializers = [numpy_helper.from_array(value, name) for name, value in tensors.items()]
    graph = helper.make_graph(nodes, "case", ports[:1], ports[1:], initializers)
    opset = max(7, *(entry.version for entry in case.opset_import))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), images


def try_case(folder, path):
    """The ways in which it passed; a wrong result or a nameless refusal fails the test."""
    case = onnx.load(folder / "model.onnx")
    if "training_dropout" in folder.name:  # these expect NumPy's random numbers, and scoring drops nothing
        return
    if not all(port.type.HasField("tensor_type") for port in [*case.graph.input, *case.graph.output]):
        return
    inputs, expected = load(folder, "input"), load(folder, "output")[0]
    if expected.dtype.kind not in "fiub" or not 0 < expected.size < 4000 or not np.isfinite(expected).all():
        return
    if any(x.dtype.kind == "f" and not np.isfinite(x).all() for x in inputs):
        return
    fits_images = inputs and inputs[0].dtype == np.float32 and 0 < inputs[0].size < 4000
    for on_map in (False, True) if fits_images else (False,):
        model, images = classifier(case, inputs, expected, on_map)
        onnx.save(model, path)
        try:
            with convoy.Trainer(model=path, device="reference", threads=1, batch=2) as trainer:
                scores = trainer.score(images.transpose(0, 2, 3, 1))
        except convoy.ConvoyError as error:
            assert any(node.op_type in str(error) for node in model.graph.node), f"{folder.name}: {error}"
            continue
        if expected.size == len(images):  # one logit is read as two classes, with 0 for the first
            scores = scores[:, 1]
        np.testing.assert_allclose(
            scores.ravel(), expected.ravel(), rtol=1e-3, atol=1e-5, err_msg=folder.name
        )
        yield folder.name.removeprefix("test_"), on_map


@pytest.mark.filterwarnings("ignore")
def test_each_node_test_passes_or_is_refused_by_name(tmp_path):
    passed = {way for folder in sorted(CASES.iterdir()) for way in try_case(folder, tmp_path / "case.onnx")}
    print(len({name for name, _ in passed}), "of ONNX's node tests pass")
    assert {
        *((name, True) for name in ON_MAPS.split()),
        *((name, False) for name in ON_CONSTANTS.split()),
    } - passed == set()
