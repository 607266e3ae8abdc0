"""Telling the user's part of a model card from ours, so that a new card loses none of theirs.

Our card ends with a comment that lists a digest of each of our paragraphs. Any other paragraph is the user's.
"""

import hashlib
import re

import yaml

_MARK = re.compile(r"<!-- written by bert-blend: ([\w ]*) -->")
_HEADER = re.compile(r"\s*---\n(.*?)\n---\n", re.DOTALL)
_PARAGRAPH = re.compile(r"```.*?\n```|\S.*?(?=\n\s*\n|\Z)", re.DOTALL)
# The line that names the model differs between a folder and a repo.
_MODEL_ID = re.compile(r"(?m)^(from huggingface_hub import snapshot_download\n\n)?model_id = .*$")
# These describe one model. The rest of the header, such as a licence, outlives it.
_OWN_KEYS = ("base_model", "library_name", "model-index", "model_name", "pipeline_tag")
_HEAD_TAGS = ("blend", "pooler", "blend_cnn", "text_cnn")
# The first release left no comment, so its paragraphs are known by their wording.
_FIRST_RELEASE = re.compile(
    r"# \S+|## (Use|Scores|Data and labels|Limits|Settings)|A [\w -]+(:| with) the `\w+` head of hf-bert-blend.*"
    r"|(The model (is|gets)|On [\d,]+ test rows the model) .*(commonest label|the average) .*[\d%]\."
    r"|It needs only `transformers` and `torch`\.|This is an \w+ ONNX export\..*folder\."
    r"|(?s:```python\n(from transformers import pipeline|import json)\n.*)"
    r"|A label is present when .*none\.|For [\d.]+% precision, act on .*person\."
    r"|On ([\d,]+ rows (held out from the data|of a separate test set)|the evaluation set given in training)\."
    r"|\| (\| This model|Setting) \|.*(\n\|.*)+|(- [\w -]+: -?[\d,.]+\n?)+|Expected calibration error: [\d.]+"
    r"|None: the model was not scored .*|Trained on .* this repository\.|It predicts a number: .*"
    r"|(.* \([\d,]+\),\n)+.* \([\d,]+\)\.|- A text of over \d+ tokens .*(\n- .*)+"
)


def _digest(paragraph: str) -> str:
    return hashlib.sha256(" ".join(_MODEL_ID.sub("", paragraph).split()).encode()).hexdigest()[:6]


def _parts(card: str) -> tuple[dict[str, object], str]:
    if found := _HEADER.match(card):
        try:
            if isinstance(header := yaml.safe_load(found[1]), dict):
                return header, card[found.end() :]
        except yaml.YAMLError:
            pass  # it is then kept as text
    return {}, card


def _tags(header: dict[str, object]) -> list[str]:
    return tags if isinstance(tags := header.get("tags") or [], list) else [str(tags)]


def marked(body: str) -> str:
    return f"{body.strip()}\n\n<!-- written by bert-blend: {' '.join(map(_digest, _PARAGRAPH.findall(body)))} -->\n"


def with_users_text(card: str, earlier: str) -> str:
    """`card`, followed by all that the user added to `earlier` or changed in it."""
    (header, body), (old_header, old_body) = _parts(card), _parts(earlier)
    mark = _MARK.search(old_body)
    known = {*(mark[1].split() if mark else []), *map(_digest, _PARAGRAPH.findall(body))}
    kept = [text.strip() for text in _PARAGRAPH.findall(_MARK.sub("\n\n", old_body)) if _digest(text) not in known]
    if not mark and "head of hf-bert-blend" in old_body:
        kept = [text for text in kept if not _FIRST_RELEASE.fullmatch(text)]
    tags = dict.fromkeys(_tags(header) + [tag for tag in _tags(old_header) if tag not in _HEAD_TAGS])
    header = {key: value for key, value in old_header.items() if key not in _OWN_KEYS} | header | {"tags": list(tags)}
    front = yaml.safe_dump(header, allow_unicode=True, sort_keys=False)
    return "\n\n".join([f"---\n{front}---", body.strip(), *kept]) + "\n"


def for_repo(card: str, repo_id: str, is_export: bool) -> str:
    """A card's snippet loads the folder by name. On the Hub it must load the repo."""
    download = 'from huggingface_hub import snapshot_download\n\nmodel_id = snapshot_download("{}")'
    return _MODEL_ID.sub((download if is_export else 'model_id = "{}"').format(repo_id), card)
