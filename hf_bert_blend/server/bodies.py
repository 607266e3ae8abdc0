"""A request's bytes to checked texts and options. Whatever is wrong is refused here, before it can join a batch."""

from typing import Annotated, Literal, TypeVar

from fastapi import HTTPException, Request
from pydantic import BaseModel, Field, ValidationError

from ..base.texts import Text
from ..inference.predictor import Predictor
from .limits import LIMITS

_LONGEST_NUMBER = 100
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
Item = TypeVar("Item")
List = Annotated[list[Item], Field(fail_fast=True)]  # else pydantic builds an error for every item


class Strict(BaseModel, strict=True):
    """A field's description is what an error says was expected."""


class NamedText(Strict):
    text: str
    text_pair: str | None = None


Input = str | List[str] | NamedText
_INPUT = 'a text, or a pair as [text, text] or {"text": ..., "text_pair": ...}'


class HubParameters(Strict):
    top_k: int | None = Field(default=None, ge=1)
    function_to_apply: Literal["sigmoid", "softmax", "none"] | None = None


class HubBody(Strict):
    """As `InferenceClient` sends it. A list is a batch."""

    inputs: str | NamedText | List[Input] = Field(description=f"{_INPUT}, or a list of those")
    parameters: HubParameters | None = None


class TeiBody(Strict):
    """As Text Embeddings Inference takes it. A list of strings is one input, and a list of lists is a batch."""

    inputs: str | List[str] | List[List[str]] = Field(
        description="a text, a pair as [text, text], or a batch as [[text], [text], ...]"
    )
    raw_scores: bool = False


class ClassifyBody(Strict, extra="forbid"):
    texts: List[Input | None] = Field(description=f"a list, each item being {_INPUT}")
    top_k: int | None = Field(default=None, ge=1)
    explain: bool = False


Body = TypeVar("Body", bound=Strict)


def _check_shape(content: bytes) -> None:
    """Count the values in a few passes over the bytes, since parsing and validating cost by the value."""
    most = LIMITS.json_values
    unescaped = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    pieces = unescaped.split(b'"', 4 * most)  # a value and its key have four quotes
    outside_strings = b"".join(pieces[::2])
    if len(pieces) > 4 * most or outside_strings.count(b",") >= most:
        raise HTTPException(
            413, f"The body has over {most:,} JSON values, and the limit is {LIMITS.texts} texts. Send them in parts."
        )
    if outside_strings.count(b"[") + outside_strings.count(b"{") > most:
        raise HTTPException(400, "The JSON is nested too deeply.")
    if b"0" * _LONGEST_NUMBER in outside_strings.translate(_DIGITS_AS_ZERO):
        raise HTTPException(422, f"The JSON has a number of {_LONGEST_NUMBER} digits or more.")


async def read_body(request: Request, kind: type[Body]) -> Body:
    content = await request.body()
    _check_shape(content)
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
    if not first["loc"]:
        wanted = next(iter(kind.model_fields))
        raise HTTPException(400, f'The body must be a JSON object with "{wanted}". {first["msg"]}.')
    field = kind.model_fields.get(name := str(first["loc"][0]))
    if field and field.description:
        raise HTTPException(422, f"{name}: expected {field.description}.")
    raise HTTPException(422, f"{'.'.join(map(str, first['loc']))[:100]}: {first['msg']}.")


def _parts(item: Input | None) -> list[str]:
    if isinstance(item, NamedText):
        return [item.text] if item.text_pair is None else [item.text, item.text_pair]
    return item if isinstance(item, list) else [item or ""]


def texts_in(
    field: str, items: list[Input | None], predictor: Predictor, *, most: int = LIMITS.texts, takes_blanks: bool = False
) -> list[Text]:
    if len(items) > most:
        raise HTTPException(413, f"{field}: {len(items):,} texts are over the limit of {most}. Send them in parts.")
    if not items and not takes_blanks:
        raise HTTPException(422, f"{field}: the list is empty.")
    sizes = (2,) if predictor.takes_pairs else (1,) if predictor.config.get("columns") else (1, 2)
    texts: list[Text] = []
    for index, parts in enumerate(map(_parts, items)):
        is_blank = not all(map(str.strip, parts))
        if is_blank and not takes_blanks:
            raise HTTPException(422, f"{field}[{index}] is blank.")
        if not is_blank and len(parts) not in sizes:
            wanted = "a pair of texts" if predictor.takes_pairs else "one. A batch is [[text], [text]]"
            raise HTTPException(422, f"{field}[{index}] has {len(parts)} text(s), and this model takes {wanted}.")
        if max(map(len, parts)) > LIMITS.text_characters:
            raise HTTPException(413, f"{field}[{index}] is over the limit of {LIMITS.text_characters:,} characters.")
        texts.append("" if is_blank else parts[0] if len(parts) == 1 else (parts[0], parts[1]))
    return texts
