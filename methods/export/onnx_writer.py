"""Writes a `Graph` as an ONNX model in float64, with standard operators only."""

import re
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from methods.export.graph import (
    CASE_FOLDS,
    NUMBER_PATTERN,
    WHITESPACE,
    Graph,
    Node,
    TextRule,
    make_unique_name,
)

OPSET, IR_VERSION = 20, 9
"""The first with `RegexFullMatch`. They need onnxruntime 1.17."""
_OUTPUT_NAMES = ("data", "probabilities", "labels", "cluster_names")
_SPACE = f"[{WHITESPACE}]"


def write_onnx(graph: Graph, name: str) -> bytes:
    writer = _Writer(graph)
    for node in graph.sort_nodes():
        writer.tensors[node] = writer.write_node(node, *map(writer.tensors.get, node.operands))
    if graph.cluster_index:
        index = writer.tensors[graph.cluster_index]
        # A null row gets the last item of each list.
        index = writer.add("Where", writer.add("IsNaN", index), np.array(-1.0), index)
        index = writer.add("Cast", index, to=TensorProto.INT64)
        index = writer.add("Squeeze", index, np.array([1]))
        labels = writer.add("Gather", np.array([*graph.cluster_ids, -1]), index)
        writer.add_output("labels", labels, TensorProto.INT64)
        if graph.cluster_names:
            names = np.array([name or "" for name in (*graph.cluster_names, None)], object)
            writer.add_output(
                "cluster_names", writer.add("Gather", names, index), TensorProto.STRING
            )
    if graph.data:
        output_name = "probabilities" if graph.cluster_index else "data"
        writer.add_output(
            output_name, writer.tensors[graph.data], TensorProto.DOUBLE, graph.data.width
        )
    model = helper.make_model(
        helper.make_graph(writer.nodes, name, writer.inputs, writer.outputs, writer.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="latentia",
    )
    return model.SerializeToString()


class _Writer:
    """Collects the parts of an ONNX graph. A tensor is identified by its name."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self.tensors: dict[Node, Any] = {}
        self._input_tensors: dict[Node, str] = {}
        self._distinct_texts: dict[str, tuple[str, str]] = {}
        features = [node.attribute for node in graph.inputs]
        # No feature name starts with exactly this many underscores, so generated names are unique.
        self._prefix = make_unique_name("_", [re.sub(r"(?s)[^_].*", "", name) for name in features])
        if all(node.operator == "Number" for node in graph.inputs):
            self.inputs.append(_describe_tensor("X", TensorProto.DOUBLE, len(features)))
            for index, node in enumerate(graph.inputs):
                self._input_tensors[node] = self.add("Gather", "X", np.array([index]), axis=1)
            return
        for node in graph.inputs:
            name = node.attribute
            if name in ("", *_OUTPUT_NAMES):
                name = make_unique_name(name, [*features, *_OUTPUT_NAMES])
            element_type = TensorProto.STRING if node.operator == "Text" else TensorProto.DOUBLE
            self.inputs.append(_describe_tensor(name, element_type, node.width))
            self._input_tensors[node] = name

    def add(self, operator: str, *operands: str | np.ndarray, **attributes: Any) -> str:
        """Append an ONNX node, and return its output."""
        inputs = [item if isinstance(item, str) else self._add_constant(item) for item in operands]
        output = f"{self._prefix}n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_output(self, name: str, tensor: str, element_type: int, *widths: int) -> None:
        self.nodes.append(helper.make_node("Identity", [tensor], [name]))
        self.outputs.append(_describe_tensor(name, element_type, *widths))

    def write_node(self, node: Node, *operands: Any) -> str:
        match node.operator:
            case "Number" | "Vector" | "Text":
                return self._input_tensors[node]
            case "Constant":
                return self._add_constant(node.attribute[None])
            case "Gemm":
                return self.add("Gemm", *operands, node.attribute)
            case "Gather":
                return self.add("Gather", *operands, node.attribute, axis=1)
            case "Concat":
                return self.add("Concat", *operands, axis=1)
            case "Square":
                return self.add("Mul", *operands, *operands)
            case "ReduceSum" | "ReduceMax":
                return self.add(node.operator, *operands, np.array([1]))
            case "ArgMax":
                return self.add(
                    "Cast", self.add("ArgMax", *operands, axis=1), to=TensorProto.DOUBLE
                )
            case "Parse":
                texts, inverse = self._factorize_text(*operands)
                pattern = f"(?i)[ \t\n\r]*{NUMBER_PATTERN}{_SPACE}*"
                is_number = self.add("RegexFullMatch", texts, pattern=pattern)
                texts = self.add("Where", is_number, texts, np.array(["NaN"], object))
                return self.add("Gather", self.add("Cast", texts, to=TensorProto.DOUBLE), inverse)
            case "Lookup":
                return self._write_lookup(node.attribute, *operands)
        return self.add(node.operator, *operands)

    def _write_lookup(self, rules: list[TextRule], text: str, default: str) -> str:
        texts, inverse = self._factorize_text(text)
        rule_index: str | np.ndarray = np.array([-1])
        for index, rule in reversed(list(enumerate(rules))):
            matches = self.add("RegexFullMatch", texts, pattern=_build_pattern(rule))
            rule_index = self.add("Where", matches, np.array([index]), rule_index)
        rule_index = self.add("Gather", rule_index, inverse)
        values = self.add("Gather", np.array([rule.value for rule in rules]), rule_index)
        return self.add("Where", self.add("Less", rule_index, np.array([0])), default, values)

    def _factorize_text(self, text: str) -> tuple[str, str]:
        """Return the distinct cells, so that each is matched once, and each row's index in them."""
        if text not in self._distinct_texts:
            texts = self.add("Unique", text, sorted=0)
            self.nodes[-1].output.extend([f"{texts}_first", f"{texts}_inverse"])
            inverse = self.add("Unsqueeze", f"{texts}_inverse", np.array([1]))
            self._distinct_texts[text] = texts, inverse
        return self._distinct_texts[text]

    def _add_constant(self, values: np.ndarray) -> str:
        name = f"{self._prefix}c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values, name))
        return name


def _describe_tensor(name: str, element_type: int, *widths: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type, ["rows", *widths])


def _build_pattern(rule: TextRule) -> str:
    """Return an RE2 pattern that matches unnormalised text, since ONNX cannot strip or replace."""
    keys = rule.keys
    if rule.mode != "pattern":
        keys = [re.sub(r"[\\.^$*+?()[\]{}|]", r"\\\g<0>", key) for key in keys]
    pattern = "|".join(keys)
    if rule.mode in ("casefolded", "response"):
        for character, casefolded in CASE_FOLDS.items():
            pattern = pattern.replace(
                re.escape(casefolded), f"({re.escape(casefolded)}|{character})"
            )
    if rule.mode in ("response", "pattern"):
        pattern = pattern.replace(" ", f"({_SPACE}+)").replace("'", "['\u2019]")
    return f"{'' if rule.mode == 'exact' else '(?i)'}{_SPACE}*({pattern}){_SPACE}*"
