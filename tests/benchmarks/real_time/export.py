"""Writes the benchmark's three models as ONNX files, from the weights that `latency weights` has left here."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

Shapes = dict[str, list[int]]


def weight(name: str, *shape: int) -> np.ndarray:
    return np.fromfile(name, np.float32).reshape(shape)


def node(operation: str, inputs: str, outputs: str, **attributes: int) -> onnx.NodeProto:
    return helper.make_node(operation, inputs.split(","), outputs.split(","), **attributes)


def save(name: str, nodes: list[onnx.NodeProto], ports: list[Shapes], weights: dict[str, np.ndarray]) -> None:
    inputs, outputs = (
        [helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, shape) for port, shape in side.items()]
        for side in ports
    )
    tensors = [numpy_helper.from_array(values, key) for key, values in weights.items()]
    graph = helper.make_graph(nodes, name, inputs, outputs, tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), f"{name}.onnx")


def gates(name: str, *shape: int) -> np.ndarray:
    """ONNX has the output gate second, and PyTorch has it last."""
    return weight(f"memory.{name}_l0", 4, -1)[[0, 3, 1, 2]].reshape(shape)


def save_lstm() -> None:
    weights = {
        "w": gates("weight_ih", 1, 64, 1),
        "r": gates("weight_hh", 1, 64, 16),
        "b": np.concatenate([gates("bias_ih", 1, 64), gates("bias_hh", 1, 64)], axis=1),
        "out": weight("out.weight", 16, 1),
        "bias": weight("out.bias", 1),
    }
    nodes = [
        node("LSTM", "x,w,r,b,,h,c", ",h2,c2", hidden_size=16),
        node("MatMul", "h2,out", "product"),
        node("Add", "product,bias", "y"),
    ]
    one, state = [1, 1, 1], [1, 1, 16]
    save("lstm", nodes, [{"x": one, "h": state, "c": state}, {"y": one, "h2": state, "c2": state}], weights)


def save_policy() -> None:
    weights = {"one": np.ones(1, np.float32)}
    for layer, rows in enumerate([64, 64, 6]):
        weights[f"w{layer}"] = weight(f"{2 * layer}.weight", rows, -1)
        weights[f"b{layer}"] = weight(f"{2 * layer}.bias", rows)
    hidden = [
        node("Gemm", "x,w0,b0", "z0", transB=1),
        node("Tanh", "z0", "h0"),
        node("Gemm", "h0,w1,b1", "z1", transB=1),
        node("Tanh", "z1", "h1"),
    ]
    save("policy", [*hidden, node("Gemm", "h1,w2,b2", "y", transB=1)], [{"x": [1, 17]}, {"y": [1, 6]}], weights)
    for layer, seed, result in [(1, "w2", "g1"), (0, "g1", "y")]:
        hidden += [
            node("Mul", f"h{layer},h{layer}", f"square{layer}"),
            node("Sub", f"one,square{layer}", f"slope{layer}"),
            node("Mul", f"{seed},slope{layer}", f"scaled{layer}"),
            node("MatMul", f"scaled{layer},w{layer}", result),
        ]
    save("jacobian", hidden, [{"x": [1, 17]}, {"y": [6, 17]}], weights)


save_lstm()
save_policy()
