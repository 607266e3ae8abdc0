"""The frozen model of more rows than the sample holds.

The sample gives the layers' weights and the principal directions. Every row is then read once, and only its components
are kept. Rows come in blocks of a bounded size, and the blocks' ensembles are averaged (Zhang et al. 2013).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from ..base.devices import current_device
from ..base.progress import tracking
from ..base.texts import Text
from ..io.splits import MOST_CROSS_FITTED
from ..training.linear_probe import Basis, fit_basis
from .encoding import Features
from .ensemble import Block, fit_block
from .frozen_features import FrozenEncoder
from .frozen_model import FrozenModel
from .processes import Processes

_BLOCK_ROWS = MOST_CROSS_FITTED  # so the rows that are cross-validated are all in one block
_CHUNK_ROWS = 500


def _components(basis: Basis, layers: torch.Tensor) -> list[np.ndarray]:
    return [basis(layers).half().numpy(), layers[:, -1, 1].clone().numpy()]


def learn_every_row(
    features: Features, frozen: FrozenModel, processes: Processes, only_first_block: bool
) -> tuple[Features, FrozenModel]:
    """Fit the winning encoder's ensemble again, to every row. All processes share the reading."""
    data, encoder = features.data, features.encoder(frozen.source)
    examples = encoder.examples(len(data.rows))
    basis = processes.on_main(
        lambda: fit_basis(encoder.layers.float(), data.targets, examples, data.recipe, current_device())
    )
    basis = basis.to(current_device())
    reader = FrozenEncoder.load(encoder.source, data.rows, features.settings)
    blocks = data.blocks(_BLOCK_ROWS)[: 1 if only_first_block else None]

    def read_texts(texts: Sequence[Text]) -> list[np.ndarray]:
        return _components(basis, reader.layers(texts))

    def read_block(indexes: np.ndarray) -> Block:
        places = data.places_of(indexes)
        known, new = np.flatnonzero(places >= 0), np.flatnonzero(places < 0)
        texts = data.rows.select(indexes[new]).texts()
        by_length = np.argsort([len(str(text)) for text in texts], kind="stable")
        widths = basis.mixes.shape[1], encoder.layers.shape[-1]
        components, embeddings = (np.empty((len(indexes), width), np.float16) for width in widths)
        for chunk in np.split(known, range(_CHUNK_ROWS, len(known), _CHUNK_ROWS)):
            components[chunk], embeddings[chunk] = _components(basis, encoder.layers[places[chunk]])
        advance(len(known))
        # In random order, so that the time left can be estimated.
        for start in np.random.default_rng(0).permutation(range(0, len(new), _CHUNK_ROWS)):
            chunk = by_length[start : start + _CHUNK_ROWS]
            components[new[chunk]], embeddings[new[chunk]] = processes.shared(read_texts, [texts[at] for at in chunk])
            advance(len(chunk))
        return Block(basis, indexes, torch.from_numpy(components), torch.from_numpy(embeddings))

    mean = None
    with tracking(f"Reading every row with {encoder.result['name']}", sum(map(len, blocks)), "texts") as advance:
        for indexes in blocks:
            block = read_block(indexes)
            probe, targets = processes.on_main(partial(fit_block, encoder, data, block))
            own = probe.linear._replace(bias=probe.linear.bias + probe.prior_logits).scaled(1 / len(blocks))
            mean = mean.plus(own) if mean else own
    assert mean
    probe = replace(probe, linear=mean._replace(bias=mean.bias - probe.prior_logits))
    return replace(features.only(frozen.source), block=block), frozen.with_probe(probe, targets)
