"""What is said of a stock export, in the terminal and on its card."""

import json
from pathlib import Path
from typing import cast

from huggingface_hub import ModelCardData

from ..records import Results
from ..reporting.results import metric_name
from ..storage.card_text import marked
from ..storage.folder import CARD
from ..tasks import task_of
from .stock_checks import StockFacts

_BODY = """# A plain {title}

It needs no remote code, and `onnx/` has it for transformers.js. hf-bert-blend taught it from a `{head}` model.

## Use

```python
from transformers import pipeline

model_id = {model_id}
classify = pipeline("text-classification", model=model_id, trust_remote_code=False)
print(classify({example}, truncation=True))
```

## Against the original

{comparison}

## Limits

- A text of over {max_length} tokens keeps only its start, where the original keeps its end too.
- It gives scores alone. The original's routing threshold was not certified for it.
- It repeats any bias or mistake in the original's training labels.
"""


def describe_stock(results: Results) -> list[str]:
    facts, task = cast(StockFacts, results["export"]), task_of(results["task"])
    agreement = f"{facts['agreement']:.1%}" if task.routes else f"a rank correlation of {facts['agreement']:.3f}"
    lines = [
        f"This is a {facts['architecture']}, taught with {facts['texts']:,} texts.",
        f"On {facts['rows']:,} other rows, its agreement with the original is {agreement}.",
        f"{metric_name(facts['metric'])} is {facts['exported']:.3f}, against the original's {facts['original']:.3f}. "
        f"The difference has a standard error of {facts['standard_error']:.3f}.",
    ]
    if "int8" in facts:
        lines.append(f"The int8 file scores {facts['int8']:.3f}.")
    if not facts["unseen"]:
        lines.append(
            "Those rows are from the original's training data, so this check is a rough one. "
            "For a fair check, export with --data and rows that it has not seen."
        )
    return lines


def write_stock_card(folder: Path, name: str, results: Results) -> None:
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag="text-classification",
        base_model=results["encoder"],
        language=results["language"],
        tags=["bert-blend", "transformers.js"],
    )
    body = _BODY.format(
        title=task_of(results["task"]).title,
        head=results["head"],
        model_id=json.dumps(name, ensure_ascii=False),
        example='{"text": "Your text here", "text_pair": "The second text"}'
        if results["pairs"]
        else '"Your text here"',
        comparison="\n".join(describe_stock(results)),
        max_length=results["max_length"],
    )
    (folder / CARD).write_text(f"---\n{metadata.to_yaml()}\n---\n\n{marked(body)}", "utf-8")
