import pytest

from .. import seams
from ..tiny import save_encoder


@pytest.fixture
def only_candidate(monkeypatch, shared):
    encoder = str(shared("four-layers", lambda folder: save_encoder(folder, layers=4)))
    seams.offer(monkeypatch, encoder)
    return encoder
