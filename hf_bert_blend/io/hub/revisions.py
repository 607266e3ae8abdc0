"""A Hub id and its revision travel as one name, `ID@REVISION`, which whatever loads a model takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from ...base.errors import BertBlendError
from ...base.options import Flag


def is_hub_id(name: str) -> bool:
    from huggingface_hub.utils import HFValidationError, validate_repo_id

    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return not Path(name).exists()


def pinned(name: Any, revision: str | None) -> Any:
    """Return `ID@REVISION`, or `name` itself where there is no revision."""
    if not revision:
        return name
    if not (isinstance(name, str) and is_hub_id(name)):
        given = f"{name} is not one" if name else "no --encoder was given"
        raise BertBlendError(f"--revision needs the id of a model on the Hub, and {given}.")
    return f"{name}@{revision}"


def unpinned(name: str | Path) -> tuple[str, dict[str, Any]]:
    """Split a name into the Hub id or the folder, and any revision as an option for the Hub's client."""
    repo, _, revision = str(name).partition("@")
    is_pinned = revision and not Path(name).expanduser().exists() and is_hub_id(repo)
    return (repo, {"revision": revision}) if is_pinned else (str(name), {})


@dataclass(kw_only=True)
class Pinning:
    """Settings with a `model` or an `encoder`, into whose name the revision is moved."""

    revision: Annotated[str | None, Flag("A branch, a tag or a commit of that Hub id.", metavar="REV")] = None

    def __post_init__(self) -> None:
        field = "model" if hasattr(self, "model") else "encoder"
        setattr(self, field, pinned(getattr(self, field), self.revision))
        self.revision = None
        if hasattr(super(), "__post_init__"):
            super().__post_init__()  # type: ignore[misc]
