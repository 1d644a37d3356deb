"""Packing a BERT encoder's published weights as an ONNX model with one byte for each weight."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import numpy_helper, parser
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.quant_utils import add_pre_process_metadata
from safetensors.numpy import load_file


def pack(sources: dict[str, Path], target: Path) -> None:
    """The model takes one text's token `ids` and their `places`, and gives a vector for each."""
    config, tensors = json.loads(sources["config.json"].read_bytes()), {}
    width, heads = config["hidden_size"], config["num_attention_heads"]
    for name, tensor in load_file(sources["model.safetensors"]).items():
        is_matrix = name.startswith("encoder.") and tensor.ndim == 2
        tensors[name.replace(".", "_")] = tensor.T if is_matrix else tensor
    tensors |= {
        "first_segment": tensors["embeddings_token_type_embeddings_weight"][0],
        "by_head": np.array([-1, heads, width // heads], np.int64),
        "whole": np.array([-1, width], np.int64),
        "scale": np.array((width // heads) ** -0.5, np.float32),
    }
    normalized = f"LayerNormalization<epsilon = {config['layer_norm_eps']:.15f}>"
    layers = config["num_hidden_layers"]
    steps = "\n".join(step for n in range(layers) for step in _layer(n, normalized))
    model = parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 20]>
        bert (int64[n] ids, int64[n] places) => (float[n, {width}] x{layers}) {{
            words = Gather(embeddings_word_embeddings_weight, ids)
            positions = Gather(embeddings_position_embeddings_weight, places)
            summed = Sum(words, positions, first_segment)
            x0 = {normalized}(summed, embeddings_LayerNorm_weight, embeddings_LayerNorm_bias)
            {steps}
        }}""")
    for name in sorted(tensors.keys() & {name for node in model.graph.node for name in node.input}):
        model.graph.initializer.append(numpy_helper.from_array(tensors[name], name))
    add_pre_process_metadata(model)  # Its shapes are plain, and need no preparing.
    quantize_dynamic(model, target, per_channel=True, reduce_range=True)


def _layer(n: int, normalized: str) -> Iterator[str]:
    """From the tensor `x{n}` to the next."""

    def linear(result: str, source: str, part: str) -> Iterator[str]:
        yield f"{result}_product = MatMul({source}, encoder_layer_{n}_{part}_weight)"
        yield f"{result} = Add({result}_product, encoder_layer_{n}_{part}_bias)"

    def residual(result: str, source: str, skipped: str, part: str) -> Iterator[str]:
        norm = f"encoder_layer_{n}_{part}_LayerNorm"
        yield from linear(f"{result}_dense", source, f"{part}_dense")
        yield f"{result}_sum = Add({result}_dense, {skipped})"
        yield f"{result} = {normalized}({result}_sum, {norm}_weight, {norm}_bias)"

    for role, order in {"query": [1, 0, 2], "key": [1, 2, 0], "value": [1, 0, 2]}.items():
        yield from linear(f"{role}{n}_flat", f"x{n}", f"attention_self_{role}")
        yield f"{role}{n}_split = Reshape({role}{n}_flat, by_head)"
        yield f"{role}{n} = Transpose<perm = {order}>({role}{n}_split)"
    yield f"""
        scores{n} = MatMul(query{n}, key{n})
        scaled{n} = Mul(scores{n}, scale)
        attention{n} = Softmax(scaled{n})
        mixed{n} = MatMul(attention{n}, value{n})
        by_token{n} = Transpose<perm = [1, 0, 2]>(mixed{n})
        joined{n} = Reshape(by_token{n}, whole)"""
    yield from residual(f"attended{n}", f"joined{n}", f"x{n}", "attention_output")
    yield from linear(f"wide{n}", f"attended{n}", "intermediate_dense")
    yield f"active{n} = Gelu(wide{n})"
    yield from residual(f"x{n + 1}", f"active{n}", f"attended{n}", "output")
