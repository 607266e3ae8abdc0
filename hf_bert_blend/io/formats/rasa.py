"""Rasa's NLU data, in YAML or in the older Markdown. Its JSON is read as any other."""

import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from ...base.errors import BertBlendError
from .decoding import lines_of
from .table import Record, Table

_START = re.compile(r"""["']?nlu["']?:\s*(#.*)?$|##\s*intent:""")
# An entity is marked as [words](kind), [words]{...} or [words][{...}, ...].
_ENTITY = re.compile(r"\[([^\][]+)\](?:\([^()]+\)|\{[^{}]+\}|\[\s*\{[^\][]+\])")
_ITEM = re.compile(r"\s*[-*+]\s*(.*)")


def is_rasa(path: Path, encoding: str, first: list[str]) -> bool:
    lines = lines_of(path, encoding) if path.suffix.lower() in (".yml", ".yaml", ".md") else first[:20]
    return any(map(_START.match, lines))


def _example(line: int, text: str, intent: str) -> Record:
    return Record(line, [_ENTITY.sub(r"\1", text).strip(), intent.strip()])


def _from_markdown(text: str) -> Iterator[Record]:
    intent = None
    for number, line in enumerate(text.splitlines(), 1):
        if line.startswith("##"):
            kind, _, name = line[2:].partition(":")
            intent = name if kind.strip() == "intent" else None
        elif intent and (item := _ITEM.match(line.partition("<!--")[0])):
            yield _example(number, item[1], intent)


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}


def _from_yaml(text: str) -> Iterator[Record]:
    # Nodes keep their line, and leave an intent called `no` or `007` as it is written.
    blocks = _fields(yaml.compose(text, yaml.SafeLoader)).get("nlu")
    for block in map(_fields, blocks.value if isinstance(blocks, yaml.SequenceNode) else []):
        intent = block.get("intent")
        examples = block.get("examples")
        if not isinstance(intent, yaml.ScalarNode):
            continue  # a synonym, a regex or a lookup table
        if isinstance(examples, yaml.ScalarNode):
            for number, line in enumerate(examples.value.splitlines(), examples.start_mark.line + 2):
                if item := _ITEM.match(line):
                    yield _example(number, item[1], intent.value)
        for example in examples.value if isinstance(examples, yaml.SequenceNode) else []:
            if isinstance(scalar := _fields(example).get("text", example), yaml.ScalarNode):
                yield _example(scalar.start_mark.line + 1, scalar.value, intent.value)


def rasa_table(path: Path, encoding: str) -> Table:
    text = "".join(lines_of(path, encoding))
    try:
        records = list(_from_yaml(text) if re.search(r"(?m)^.?nlu.?:", text) else _from_markdown(text))
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise BertBlendError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not records:
        raise BertBlendError(f"{path} is a Rasa file with no examples of an intent.")
    return Table(
        str(path), ["text", "intent"], lambda: iter(records), notes=["Rasa's NLU data. A row is a line of it."]
    )
