import json
from base64 import b64encode

import pytest
from huggingface_hub import InferenceClient
from transformers import pipeline

from hf_bert_blend import Predictor

from .running import serving

TEXTS = ["refund", "why is my parcel late 好", "please help " * 300 + "password locked"]


@pytest.fixture(scope="module")
def server(router):
    with serving(router) as client:
        yield client


def close_to(rows):
    return [
        {name: pytest.approx(v, rel=1e-4, abs=1e-5) if type(v) is float else v for name, v in r.items()} for r in rows
    ]


@pytest.mark.parametrize("model", ["router", "tagger", "pricer"])
def test_every_route_and_the_real_client_give_the_scores_of_predictor_and_pipeline(model, request):
    folder, is_pair = request.getfixturevalue(model), model == "pricer"
    inputs = [{"text": "hello", "text_pair": text} for text in TEXTS] if is_pair else TEXTS
    lists = [["hello", text] if is_pair else [text] for text in TEXTS]
    classify = pipeline("text-classification", str(folder))
    expected = [close_to(row) for row in classify(inputs, top_k=None)]
    with serving(folder) as server:
        client = InferenceClient(server.url, token="unused")
        for function in (None, "none", "sigmoid", "softmax"):
            found = client.text_classification(inputs[1], top_k=2, function_to_apply=function)
            wanted = classify([inputs[1]], top_k=2, function_to_apply=function)[0]
            assert [row.score for row in found] == pytest.approx([row["score"] for row in wanted], rel=1e-4, abs=1e-5)
            assert found[0].label == wanted[0]["label"]
        assert server.post("/", inputs=inputs) == (200, expected)
        assert server.post("/predict", inputs=lists, truncate=True) == (200, expected)
        assert server.post("/predict", inputs=lists[0]) == (200, expected[0])
        raw = classify(inputs[:1], top_k=None, function_to_apply="none")[0]
        assert server.post("/predict", inputs=lists[0], raw_scores=True) == (200, close_to(raw))
        rows = server.post("/classify", texts=[*inputs, None])[1]
    assert rows == close_to(Predictor.from_pretrained(folder)([*inputs, None]))
    assert [{"label": row["label"], "score": row["score"]} for row in rows[:-1]] == [row[0] for row in expected]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/", b'{"inputs": "cut sho', 400, '"inputs"'),
        ("/", b"\xff\xfe", 400, "JSON"),
        ("/", b"[" * 9999, 400, "JSON"),
        ("/", b'{"inputs": "\\ud800"}', 400, "JSON"),
        ("/classify", ["refund"], 400, '"texts"'),
        ("/", {"inputs": float("nan")}, 422, "inputs: expected a text"),
        ("/", {"inputs": []}, 422, "inputs: the list is empty"),
        ("/", {"inputs": ["a", " "]}, 422, "inputs[1] is blank"),
        ("/", {"inputs": "a", "parameters": {"top_k": 0}}, 422, "parameters.top_k"),
        ("/predict", {"inputs": ["a", "b"]}, 422, "A batch is [[text], [text]]"),
        ("/predict", {"inputs": [[]]}, 422, "inputs[0] has 0"),
        ("/predict", {}, 422, "inputs: expected"),
        ("/classify", {"texts": "a"}, 422, "texts: expected a list"),
        ("/classify", {"texts": ["a"], "topk": 2}, 422, "topk"),
        ("/classify", {"texts": ["a"] * 257}, 413, "limit of 256"),
        ("/classify", {"texts": ["a"] * 5, "explain": True}, 413, "limit of 4"),
        ("/classify", {"texts": ["a", "a" * 100_001]}, 413, "texts[1] is over the limit of 100,000"),
        ("/", {"inputs": "a" * 2_000_000}, 413, "2,000,000 bytes"),
        ("/", iter([b" " * 1_000_001] * 2), 413, "2,000,000 bytes"),
        ("/classify", {"texts": [1] * 600_000}, 413, "over 2,048 JSON values"),
        ("/predict", {"inputs": [[1] * 200] * 200}, 413, "over 2,048 JSON values"),
        ("/", {"inputs": "a", "unused": dict.fromkeys(range(9999))}, 413, "over 2,048 JSON values"),
        ("/", {"inputs": ["\\", *[1] * 9999, '"']}, 413, "over 2,048 JSON values"),
        ("/", {"inputs": json.loads(f"[{','.join(['[' * 99 + ']' * 99] * 99)}]")}, 400, "nested too deeply"),
        ("/classify", {"texts": ["a"], "top_k": 10**4000}, 422, "100 digits"),
        ("/file?name=a.exe", b"a", 422, ".xlsx"),
        ("/file?name=a.csv&text_position=first", b"a", 422, "text_position"),
        ("/preview?name=a.csv&header=perhaps", b"a", 422, "header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_what_is_wrong(server, path, body, status, words):
    found, content = server.raw(path, json.dumps(body) if isinstance(body, dict | list) else body)
    assert found == status and words in json.loads(content)["error"]


def test_the_largest_batch_is_taken_whatever_its_texts_hold(pricer):
    text = '", [{\\' * 20 + "7" * 200 + "\\"
    with serving(pricer) as server:
        status, rows = server.post("/classify", texts=[{"text": text, "text_pair": text}] * 256)
    assert (status, len(rows)) == (200, 256)


def test_no_file_of_the_folder_and_no_path_is_served(server, router):
    for path in ("/report/index.html", "/report/rows/train.jsonl", "/config.json", "/page.js/../../app.py", "/docs"):
        assert server.raw(path)[0] == 404
    info = server.raw("/info")[1]
    assert json.loads(info)["labels"] == ["billing", "delivery", "login"] and str(router.parent).encode() not in info
    assert b"train.jsonl" not in server.raw("/metrics")[1]


def test_the_key_guards_all_but_health(router):
    password = f"Basic {b64encode(b'anyone:sesame').decode()}"
    with serving(router, key="sesame") as server:
        assert server.raw("/health")[0] == 200
        for path, body in [
            *((p, None) for p in ("/", "/page.js", "/info", "/metrics")),
            ("/classify", '{"texts": []}'),
        ]:
            for given in ("", "Bearer sesam", "Bearer é", "Basic é", "Basic =", "sesame"):
                assert server.raw(path, body, Authorization=given)[0] == 401
            assert server.raw(path, body, Authorization=password)[0] == 200
        assert InferenceClient(server.url, token="sesame").text_classification("refund invoice")[0].label == "billing"


class Novel(Predictor):
    def __call__(self, texts, **options):
        rows = zip(texts, super().__call__(texts, **options), strict=True)
        return [
            row | {"novel": text == "odd", "decision": "auto" if text == "sure" else "review"} for text, row in rows
        ]


def test_metrics_have_the_share_of_routed_and_of_novel_rows(router):
    with serving(Novel.from_pretrained(router)) as server:
        server.post("/classify", texts=["sure", "odd", "", "other"])
        server.post("/predict", inputs="sure")
        assert [server.metric(name) for name in ("rows_total", "routed_share", "novel_share")] == [4, 0.5, 0.25]
        assert server.metric('requests_total{route="/predict",status="200"}') == 1
