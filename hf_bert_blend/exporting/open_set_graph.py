"""The logit of the label for texts that fit none, in a graph that is written by hand."""

from ..stats.open_set import Boundary
from ..stats.out_of_distribution import Centres
from .graph_writer import GraphWriter


def write_novelty(graph: GraphWriter, embeddings: str, centres: Centres) -> str:
    """Add the novelty of [rows, hidden], and return the name of its [rows, 1]."""
    vectors = graph("LpNormalization", graph("Sub", embeddings, graph("ReduceMean", embeddings, [1])))
    vectors = graph("Unsqueeze", graph("LpNormalization", graph("Sub", vectors, centres.origin)), [1])
    # With a batch axis on the centres, quantization leaves these products in fp32.
    other, own = (
        graph("ReduceMax", graph("MatMul", vectors, part.T[None]), [2], keepdims=0)
        for part in (centres.other_centres, centres.centres)
    )
    low, high = centres.marks.tolist()
    return graph("Div", graph("Sub", graph("Sub", other, own), low), high - low)


def write_other(graph: GraphWriter, logits: str, novelty: str, boundary: Boundary) -> str:
    """Add what `Boundary.with_other` computes, from a `novelty` of [rows, 1], and return the new logits' name."""
    own = graph("Slice", logits, [0], [-1], [1])
    highest = graph("ReduceMax", own, [1])
    lead = graph("Min", graph("Sub", highest, graph("ReduceMean", own, [1])), boundary.usual_lead)
    odds = graph("Add", graph("Mul", lead, boundary.lead_weight), graph("Mul", novelty, boundary.novelty_weight))
    return graph("Concat", own, graph("Add", highest, graph("Add", odds, boundary.bias)), axis=1)
