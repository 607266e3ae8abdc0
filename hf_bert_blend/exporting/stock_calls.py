"""How each host is called for a stock export's task, as Markdown.

Left to itself, TEI takes a softmax of several outputs and a sigmoid of one, whatever the task. The pipeline of
transformers.js takes no pairs, and its softmax makes every regression's answer 1.
"""

import json

from ..report.terminal import printable
from ..shell import quoted

_TEXT = "Your text here"
_SECOND_TEXT = "The second text"

_PYTHON = """```python
from transformers import pipeline

model_id = {model_id}
classify = pipeline("text-classification", model=model_id, trust_remote_code=False)
texts = [{example}]
{ending}
```"""
_PYTHON_ENDINGS = {
    "single_label": "print(classify(texts, truncation=True))",
    "multi_label": """config = classify.model.config
thresholds = {label: config.label_thresholds[index] for label, index in config.label2id.items()}
for scores in classify(texts, top_k=None, truncation=True):
    print([found for found in scores if found["score"] >= thresholds[found["label"]]])""",
    "regression": 'print([found["score"] for found in classify(texts, function_to_apply="none", truncation=True)])',
}

_JS_PIPELINE = """```js
import {{ pipeline }} from "@huggingface/transformers";

const modelId = {model_id};
const classify = await pipeline("text-classification", modelId);
console.log(await classify("{text}"));
```"""
_JS_MODEL = """```js
import {{ AutoModelForSequenceClassification, AutoTokenizer{imports} }} from "@huggingface/transformers";

const modelId = {model_id};
const tokenizer = await AutoTokenizer.from_pretrained(modelId);
const model = await AutoModelForSequenceClassification.from_pretrained(modelId);
const inputs = tokenizer("{text}", {{ {options} }});
const {{ logits }} = await model(inputs);
{ending}
```"""
_JS_ENDINGS = {
    "single_label": """const scores = softmax(logits.tolist()[0]);
const best = scores.indexOf(Math.max(...scores));
console.log([{ label: model.config.id2label[best], score: scores[best] }]);""",
    "multi_label": """const { id2label, label_thresholds } = model.config;
const scores = logits.sigmoid().tolist()[0].map((score, index) => ({ label: id2label[index], score }));
console.log(scores.filter(({ score }, index) => score >= label_thresholds[index]));""",
    "regression": "console.log(logits.tolist()[0]);",
}

_TEI = """```
text-embeddings-router --port 8080 --model-id {model_id}
curl localhost:8080/predict -H 'Content-Type: application/json' -d '{body}'
```"""
_TEI_NOTES = {
    "single_label": "It gives every label's score, the best first.",
    "multi_label": "With `raw_scores` each score is a logit, x. A label applies where 1 / (1 + exp(-x)) reaches its "
    "entry in `label_thresholds` of `config.json`, which follows `id2label`. Without it, the scores are wrong.",
    "regression": "With `raw_scores` the score is the predicted number. Without it, that is squeezed between 0 and 1.",
}


def python_call(name: str, task: str, takes_pairs: bool) -> str:
    example = {"text": _TEXT, "text_pair": _SECOND_TEXT} if takes_pairs else _TEXT
    model_id = json.dumps(name, ensure_ascii=False)
    return _PYTHON.format(model_id=model_id, example=json.dumps(example), ending=_PYTHON_ENDINGS[task])


def js_call(name: str, task: str, takes_pairs: bool) -> str:
    model_id = json.dumps(f"./{name}", ensure_ascii=False)
    if task == "single_label" and not takes_pairs:
        return _JS_PIPELINE.format(model_id=model_id, text=_TEXT)
    pair = f'text_pair: "{_SECOND_TEXT}", return_token_type_ids: true, ' if takes_pairs else ""
    return _JS_MODEL.format(
        imports=", softmax" if task == "single_label" else "",
        model_id=model_id,
        text=_TEXT,
        options=f"{pair}truncation: true",
        ending=_JS_ENDINGS[task],
    )


def tei_call(name: str, task: str, takes_pairs: bool) -> str:
    body: dict[str, object] = {"inputs": [_TEXT, _SECOND_TEXT] if takes_pairs else _TEXT, "truncate": True}
    if task != "single_label":
        body["raw_scores"] = True
    model_id = quoted(printable(f"./{name}"), windows=False)
    return f"{_TEI.format(model_id=model_id, body=json.dumps(body))}\n\n{_TEI_NOTES[task]}"
