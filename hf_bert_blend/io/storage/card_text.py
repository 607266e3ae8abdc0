"""Telling the user's part of a model card from ours, so that a new card loses none of theirs.

Our card ends with a comment that lists a digest of each of our paragraphs, list items and table rows. Any other is
the user's.
"""

import hashlib
import re
from itertools import pairwise

import yaml

from ...base.options import HEADS

_MARK = re.compile(r"<!-- written by bert-blend: ([\w ]*) -->")
_HEADER = re.compile(r"\s*---\n(.*?)\n---\n", re.DOTALL)
_PARAGRAPH = re.compile(r"(?m)^```(?s:.*?)\n```|^(?:- |\|).*|^[ \t]*\S.*(?:\n(?!- |\||```)[ \t]*\S.*)*")
# The line that names the model differs between a folder and a repo.
_MODEL_ID = re.compile(r"(?m)^(from huggingface_hub import snapshot_download\n\n)?model_id = .*$")
_JS_MODEL_ID = re.compile(r"(?m)^const modelId = .*$")
_TEI_MODEL_ID = re.compile(r"(?m)^(text-embeddings-router .*?--model-id) .*$")
# These describe one model. The rest of the header, such as a licence, outlives it.
_OWN_KEYS = ("base_model", "library_name", "model-index", "model_name", "pipeline_tag")
_OWN_TAGS = (*HEADS, "transformers.js")
# The first release left no comment, so its paragraphs are known by their wording.
_METRIC = r"(Accuracy|(Macro-|Weighted |Micro-)F1|Spearman|Pearson|(Mean|RMS) error)"
_FIRST_RELEASE = re.compile(
    r"## (Use|Scores|Data and labels|Limits|Settings)|A [\w -]+(:| with) the `\w+` head of hf-bert-blend.*"
    r"|(The model (is|gets)|On [\d,]+ test rows the model) .*(commonest label|the average) .*[\d%]\."
    r"|It needs only `transformers` and `torch`\.|This is an \w+ ONNX export\..*folder\."
    r"|(?s:```python\n(from transformers import pipeline|import json)\n.*(Your text here|你的文本).*)"
    r"|A label is present when .*none\.|For [\d.]+% precision, act on .*person\."
    r"|On ([\d,]+ rows (held out from the data|of a separate test set)|the evaluation set given in training)\."
    r"|Expected calibration error: [\d.]+|None: the model was not scored .*|Trained on .* this repository\."
    rf"|It predicts a number: .*|(.* \([\d,]+\),\n)+.* \([\d,]+\)\.|- {_METRIC}: [-\d,.]+|(\|---)+\|"
    rf"|\| (\| This model|{_METRIC}|Setting|epochs|steps|batch size|(head )?learning rate|precision|class weights|seed"
    r"|hf.bert.blend|transformers|torch) \|.*"
    r"|- (A text of over|Scores (hold for|are not calibrated)|The (routing bound|keyword|scores rest|test scores are)"
    r"|The (model (repeats any|gives nearly|uses only)|encoder reads)|Too few rows|No training row|Training was stopped"
    r"|Labels .* differ only|[\d,%]+ (label\(s\)|of the|rows were left|validation rows)).*"
)


def _digest(paragraph: str) -> str:
    for naming in (_MODEL_ID, _JS_MODEL_ID, _TEI_MODEL_ID):
        paragraph = naming.sub("", paragraph)
    return hashlib.sha256(" ".join(paragraph.split()).encode()).hexdigest()[:6]


def _parts(card: str) -> tuple[dict[str, object], str]:
    if front := _HEADER.match(card := card.removeprefix("\ufeff")):
        try:
            if isinstance(header := yaml.safe_load(front[1]), dict):
                return header, card[front.end() :]
        except yaml.YAMLError:
            pass  # it is then kept as text
    return {}, card


def _tags(header: dict[str, object]) -> list[str]:
    return tags if isinstance(tags := header.get("tags") or [], list) else [str(tags)]


def marked(body: str) -> str:
    return f"{body.strip()}\n\n<!-- written by bert-blend: {' '.join(map(_digest, _PARAGRAPH.findall(body)))} -->\n"


def with_users_text(card: str, earlier: str) -> str:
    """Return `card`, followed by all that the user added to `earlier` or changed in it."""
    header, body = _parts(card)
    old_header, old_body = _parts(earlier)
    mark = _MARK.search(old_body)
    known = {*(mark[1].split() if mark else []), *map(_digest, _PARAGRAPH.findall(body))}
    kept = [text for text in _PARAGRAPH.findall(_MARK.sub("\n\n", old_body)) if _digest(text) not in known]
    if not mark and "head of hf-bert-blend" in old_body:
        title = old_body.strip().splitlines()[0]
        kept = [text for text in kept if not _FIRST_RELEASE.fullmatch(text) and (text != title or text[:2] != "# ")]
    # Items of one list, and rows of one table, stay together.
    gaps = ["\n" if one[:1] == other[:1] in "-|" else "\n\n" for one, other in pairwise([" ", *kept])]
    tags = dict.fromkeys(_tags(header) + [tag for tag in _tags(old_header) if tag not in _OWN_TAGS])
    header = {key: value for key, value in old_header.items() if key not in _OWN_KEYS} | header | {"tags": list(tags)}
    front = yaml.safe_dump(header, allow_unicode=True, sort_keys=False)
    return f"---\n{front}---\n\n{body.strip()}{''.join(map(str.__add__, gaps, kept))}\n"


def for_repo(card: str, repo_id: str, is_export: bool) -> str:
    """Make a card's snippets load the repo. All of it is marked, so that the next push can change any of it."""
    body = _parts(card)[1]
    card = card.removesuffix(body) + "\n" + marked(_MARK.sub("", body))
    card = _JS_MODEL_ID.sub(f'const modelId = "{repo_id}";', card)
    card = _TEI_MODEL_ID.sub(rf"\1 {repo_id}", card)
    download = 'from huggingface_hub import snapshot_download\n\nmodel_id = snapshot_download("{}")'
    return _MODEL_ID.sub((download if is_export else 'model_id = "{}"').format(repo_id), card)
