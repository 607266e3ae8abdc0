"""The server of `serve`, and the guards that the labelling page shares."""

from importlib.util import find_spec

from ..base.errors import BertBlendError


def check_extra() -> None:
    """Call this before importing any module here but `limits`."""
    if not all(map(find_spec, ("fastapi", "httptools", "prometheus_client", "uvicorn"))):
        raise BertBlendError("Serving needs FastAPI and uvicorn: install this package with its `serve` extra.")
