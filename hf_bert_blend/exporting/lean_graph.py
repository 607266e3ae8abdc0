"""The graph of a `blend` model with BERT's layers, written node by node for ONNX Runtime.

It makes fewer passes over memory than a trace, and it drops from the batch the rows that an exit is sure of.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper
from transformers import PreTrainedModel

from ..inference.backends import ALONE_BEYOND
from ..inference.bert_weights import FURTHEST, Affine, BertWeights, CueWeights, Layer, bert_weights
from ..inference.predictor import NEVER_LEAVES, Predictor
from ..stats.out_of_distribution import Centres
from .graph_files import save_graph
from .graph_writer import RUNTIME, GraphWriter
from .onnx_graph import traced_cut
from .open_set_graph import write_novelty, write_other
from .static_table import StaticTable


class Exit(NamedTuple):
    depth: int  # the layers before it
    head: Affine | StaticTable  # on the last layer's normalised CLS vector and token mean, or on the tokens
    margin: float  # from which a row leaves, as `exit_thresholds.margins` measures it
    thresholds: np.ndarray | None  # the logits from which labels count as present, unless they compete


class _Batch(NamedTuple):
    """The names of what is held for each row that has not left."""

    states: str  # [rows, tokens, hidden]
    blocked: str  # [rows, 1, 1, tokens]: added to the attention's scores
    pooling: str  # [rows, 2, tokens]: it picks CLS, and takes the mean
    summaries: str  # [rows, depth + 1, 2, hidden]
    places: str  # [rows, 1]: in the batch that was given
    may_leave: str  # [rows]
    cue_shares: str = ""  # [rows, layers, labels], once the cues' layer is passed


class _Writer:
    def __init__(self, weights: BertWeights, quantizes: bool) -> None:
        self.graph = GraphWriter("lean")
        self.weights = weights
        self.quantizes = quantizes
        self.width = weights.words.shape[1]
        self.distances = self.is_long_and_whole = ""
        self.results: dict[str, str] = {}

    def linear(self, values: str, layer: Affine) -> str:
        return self.graph("Add", self.graph("MatMul", values, layer.weight), layer.bias)

    def norm(self, values: str, norm: Affine) -> str:
        return self.graph("LayerNormalization", values, *norm, epsilon=self.weights.epsilon)

    def summary(self, pooled: str) -> str:
        graph = self.graph
        return graph("Unsqueeze", graph("LayerNormalization", pooled, np.ones(self.width)), [1])

    def words(self, ids: str) -> str:
        graph = self.graph
        table = self.weights.words
        if not self.quantizes:
            return graph("Gather", table, ids)
        steps = np.maximum(np.abs(table).max(1, keepdims=True), 1e-12) / 127
        integers = graph("Gather", np.round(table / steps).astype(np.int8), ids)
        return graph("Mul", graph("Cast", integers, to=TensorProto.FLOAT), graph("Gather", steps, ids))

    def start(self, ids: str, mask: str, types: str | None) -> _Batch:
        graph = self.graph
        weights = self.weights
        rows, columns = (graph("Range", 0, graph("Gather", graph("Shape", ids), axis), 1) for axis in (0, 1))
        places = columns
        if weights.padding_id is not None:
            counts = graph("Cast", graph("Not", graph("Equal", ids, weights.padding_id)), to=TensorProto.INT64)
            places = graph("Add", graph("Mul", graph("CumSum", counts, 1), counts), weights.padding_id)
        states = graph("Add", self.words(ids), graph("Gather", weights.positions, places))
        if weights.types is not None:
            states = graph("Add", states, graph("Gather", weights.types, types or 0))
        states = self.norm(states, weights.norm)
        if weights.distances is not None:
            apart = graph("Clip", graph("Sub", columns, graph("Unsqueeze", columns, [1])), -FURTHEST, FURTHEST)
            self.distances = graph("Gather", weights.distances[None], graph("Add", apart, FURTHEST), axis=2)

        real = graph("Cast", graph("Unsqueeze", mask, [1]), to=TensorProto.FLOAT)  # [rows, 1, tokens]
        is_unpadded = graph("Equal", graph("ReduceSum", mask, keepdims=0), graph("Size", mask))
        is_long = graph("Greater", graph("Size", columns), ALONE_BEYOND)
        self.is_long_and_whole = graph("And", is_unpadded, is_long)
        first = graph("Mul", real, graph("Cast", graph("Equal", columns, 0), to=TensorProto.FLOAT))
        mean = graph("Div", real, graph("Max", graph("ReduceSum", real, [2]), 1.0))
        blocked = graph("Unsqueeze", graph("Mul", graph("Sub", real, 1.0), 1e30), [1])
        may_leave = graph("Less", graph("ReduceMax", "attention_mask", [1], keepdims=0), NEVER_LEAVES)
        pooling = graph("Concat", first, mean, axis=1)
        summaries = self.summary(graph("MatMul", pooling, states))
        return _Batch(states, blocked, pooling, summaries, graph("Unsqueeze", rows, [1]), may_leave)

    def attention(self, layer: Layer, batch: _Batch) -> str:
        graph = self.graph
        heads = self.weights.heads
        scaled = layer.query.rescaled((self.width // heads) ** -0.5)
        parts = [self.linear(batch.states, part) for part in (scaled, layer.key, layer.value)]
        if self.distances:
            return self.stepwise(graph, parts, batch.blocked)
        # The fused operator keeps a long text's scores in the cache, but only where nothing is added to them.
        fused = graph.branch("fused")
        stepwise = graph.branch("stepwise")
        fused("MultiHeadAttention", *parts, num_heads=heads, scale=1.0, domain=RUNTIME)
        self.stepwise(stepwise, parts, batch.blocked)
        is_alone = graph("And", self.is_long_and_whole, graph("Greater", graph("Size", batch.places), 0))
        return graph("If", is_alone, then_branch=fused.as_graph(), else_branch=stepwise.as_graph())

    def stepwise(self, graph: GraphWriter, parts: list[str], blocked: str) -> str:
        shape = [0, 0, self.weights.heads, self.width // self.weights.heads]
        swap = [0, 2, 1, 3]
        query, key, value = (graph("Transpose", graph("Reshape", part, shape), perm=swap) for part in parts)
        scores = graph("Add", graph("FusedMatMul", query, key, transB=1, domain=RUNTIME), blocked)
        scores = graph("Add", scores, self.distances) if self.distances else scores
        context = graph("Transpose", graph("MatMul", graph("Softmax", scores), value), perm=swap)
        return graph("Reshape", context, [0, 0, self.width])

    def through(self, layer: Layer, batch: _Batch) -> _Batch:
        graph = self.graph
        states = graph("Add", self.linear(self.attention(layer, batch), layer.attended), batch.states)
        states = self.norm(states, layer.first_norm)
        # The approximation takes half the time, and errs by far less than quantization does.
        inner = graph("FastGelu" if self.quantizes else "Gelu", self.linear(states, layer.inner), domain=RUNTIME)
        states = self.norm(graph("Add", self.linear(inner, layer.output), states), layer.second_norm)
        summary = self.summary(graph("MatMul", batch.pooling, states))
        return batch._replace(states=states, summaries=graph("Concat", batch.summaries, summary, axis=1))

    def with_cues(self, cues: CueWeights, batch: _Batch) -> _Batch:
        """Add the cues' share of the logits. Both weights have a batch axis, which keeps them in fp32."""
        graph = self.graph
        tokens = graph("LpNormalization", graph("Mul", graph("Sub", batch.states, cues.centre), cues.gain))
        padding = graph("Transpose", graph("Squeeze", batch.blocked, [1]), perm=[0, 2, 1])
        cosines = graph("Add", graph("MatMul", tokens, cues.directions[None]), padding)
        features = graph("Sub", graph("ReduceMax", cosines, [1]), cues.usual)
        layers = np.eye(len(self.weights.layers))[cues.layer - 1, :, None]
        return batch._replace(cue_shares=graph("Mul", graph("MatMul", features, cues.classifier[None]), layers))

    def answer(self, batch: _Batch, depth: int, logits: str) -> None:
        """Answer every row that is still here. A later answer replaces an earlier one."""
        graph = self.graph
        vector = self.weights.pooled if depth == len(self.weights.layers) else 1  # an exit's detector reads the mean
        pooled = graph("Gather", graph("MatMul", batch.pooling, batch.states), vector, axis=1)
        outputs = {
            "logits": logits,
            "embeddings": graph("LpNormalization", pooled),
            "depth": graph("Expand", depth, graph("Shape", batch.may_leave)),
        }
        for name, value in outputs.items():
            earlier = self.results.get(name)
            self.results[name] = graph("ScatterND", earlier, batch.places, value) if earlier else value

    def past(self, exit_: Exit, batch: _Batch) -> _Batch:
        graph = self.graph
        if isinstance(exit_.head, StaticTable):  # it comes first, so no row has left
            logits = exit_.head.write(graph)[0]
        else:
            summary = graph("Flatten", graph("Gather", batch.summaries, exit_.depth, axis=1))
            logits = graph("Gemm", summary, exit_.head.weight.T, exit_.head.bias, transB=1)  # so it stays in fp32
        self.answer(batch, exit_.depth, logits)
        if exit_.thresholds is None:
            best = graph("TopK", logits, [2])
            graph.nodes[-1].output.append(f"{best} places")
            margin = graph("Sub", graph("Gather", best, 0, axis=1), graph("Gather", best, 1, axis=1))
        else:
            margin = graph("ReduceMin", graph("Abs", graph("Sub", logits, exit_.thresholds)), [1], keepdims=0)
        stays = graph("Not", graph("And", graph("GreaterOrEqual", margin, exit_.margin), batch.may_leave))
        staying = graph("Squeeze", graph("NonZero", stays), [0])
        return _Batch(*(graph("Gather", name, staying) for name in batch if name))

    def finish(self, batch: _Batch) -> None:
        graph = self.graph
        weights = self.weights
        depth = len(self.weights.layers)
        layers = graph("Slice", batch.summaries, [1], [depth + 1], [1])
        features = graph("Mul", graph("Sub", layers, weights.centre), weights.gain)
        features = graph("Transpose", graph("Reshape", features, [0, depth, 2 * self.width]), perm=[1, 0, 2])
        shares = graph("Transpose", graph("MatMul", features, weights.classifier.weight), perm=[1, 0, 2])
        shares = graph("Add", shares, batch.cue_shares) if batch.cue_shares else shares
        logits = graph("Add", graph("ReduceSum", shares, [1], keepdims=0), weights.classifier.bias)
        self.answer(batch, depth, graph("Add", graph("Mul", logits, float(weights.scale)), float(weights.shift)))
        self.results |= {"layer_shares": shares, "summaries": batch.summaries}


def write_lean_onnx(
    model: PreTrainedModel, original: Predictor, path: Path, *, quantizes: bool = False, exits: Sequence[Exit] = ()
) -> None:
    """Write the graph. Without exits, it also gives each layer's `summaries`, from which they learn.

    `quantizes` stores the vocabulary in int8 and approximates GELU. The matmuls are left to `quantize`.
    """
    tensors = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    writer = _Writer(bert_weights(original.config, tensors), quantizes)
    whole = traced_cut(model, original.encoder)
    cut = [output.name for output in whole.graph.output]
    batch = writer.start(cut[0], cut[1], cut[2] if len(cut) > 2 else None)
    exit_at = {exit_.depth: exit_ for exit_ in exits}
    for depth, layer in enumerate(writer.weights.layers):
        batch = writer.through(layer, writer.past(exit_at[depth], batch) if depth in exit_at else batch)
        if (cues := writer.weights.cues) and depth + 1 == cues.layer:
            batch = writer.with_cues(cues, batch)
    writer.finish(batch)
    if original.other and original.boundary and isinstance(original.novelty, Centres):
        novelty = write_novelty(writer.graph, writer.results["embeddings"], original.novelty)
        writer.results["logits"] = write_other(writer.graph, writer.results["logits"], novelty, original.boundary)

    del whole.graph.output[:]
    ranks = {"logits": 2, "embeddings": 2, "layer_shares": 3} | ({"depth": 1} if exits else {"summaries": 4})
    for name, rank in ranks.items():
        kind = TensorProto.INT64 if name == "depth" else TensorProto.FLOAT
        writer.graph.output(whole.graph, name, writer.results[name], rank, kind)
    writer.graph.add_to(whole.graph)
    whole.opset_import.append(helper.make_opsetid(RUNTIME, 1))
    save_graph(whole, path)
