"""What the user docs show a program: names, arguments, flags, routes and JSON keys, as this checkout has them."""

import contextlib
import inspect
import io
import json
import sys

import typer

import hf_bert_blend
from hf_bert_blend.commands.main import main, make_app

from .. import tiny
from ..server.running import serving

# Their keys are the user's own labels and heads.
_KEYED_BY_DATA = ("label_counts", "labels", "heads")

# The members that the docs name. Any other may change.
_MEMBERS = {
    "TextClassifier": "fit predict predict_proba score save_pretrained from_pretrained push_to_hub",
    "Predictor": "from_pretrained __call__ embed",
    "Labeller": "open next answer status predict export skip undo search accept labels rename split delete "
    "allow_several disagreements groups name_group merge_groups split_group skip_group regroup files progress",
    "Callback": "on_note on_progress on_stage_begin on_stage_end",
    "Recipe": "finalists cues",
    "BertBlendForSequenceClassification": "from_encoder_pretrained from_pretrained save_pretrained push_to_hub",
    "BertBlendTrainer": "train hyperparameter_search push_to_hub",
    "BertBlendTrainingArguments": "learning_rate num_train_epochs bf16 head_learning_rate warm_start last_layer_only "
    "class_weights",
    # The docs point to the class for its fields.
    "BertBlendConfig": " ".join(hf_bert_blend.BertBlendConfig.__annotations__),
}
_UNDOCUMENTED_ARGUMENTS = {"fit": ("tuning", "watch"), "predict_file": ("processes",)}


def arguments(function):
    """Each named argument's position (None if it is keyword-only) and default."""
    return {
        name: [
            position if found.kind is found.POSITIONAL_OR_KEYWORD else None,
            "required" if found.default is found.empty else repr(found.default),
        ]
        for position, (name, found) in enumerate(inspect.signature(function).parameters.items())
        if found.kind not in (found.VAR_KEYWORD, found.VAR_POSITIONAL)
    }


def flags():
    commands = typer.main.get_command(make_app()).commands
    return {
        name: {
            "arguments": [[p.nargs, p.required] for p in command.params if p.param_type_name == "argument"],
            "options": {
                flag: [p.is_flag, p.multiple, p.required, p.default]
                for p in command.params
                if p.param_type_name == "option"
                for flag in p.opts + p.secondary_opts
            },
        }
        for name, command in commands.items()
    }


def keys(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{prefix}[]")}
    if not isinstance(value, dict):
        return set()
    paths = [(f"{prefix}.{'*' if prefix.endswith(_KEYED_BY_DATA) else name}", item) for name, item in value.items()]
    return {key for path, item in paths for key in {path, *keys(item, path)}}


def printed_json(*words):
    output, sys.argv[1:] = io.TextIOWrapper(io.BytesIO(), "utf-8"), [*map(str, words), "--json"]
    with contextlib.redirect_stdout(output), contextlib.suppress(SystemExit):
        main()
    output.seek(0)
    return json.loads(output.readline())


def json_keys(encoder, folder):
    """Run every command for every task in `folder`, and list the keys that each prints."""
    sets = {
        "single_label": tiny.tickets(600, noise=0.02),
        "multi_label": tiny.tagged_tickets(400),
        "regression": tiny.priced_pairs(200),
    }
    found, quick = {}, ["--encoder", encoder, "--epochs", 1]
    for task, rows in sets.items():
        model, half = folder / task, len(rows) // 2
        data, more = (tiny.write_csv(folder / f"{task}{n}.csv", p) for n, p in enumerate((rows[:half], rows[half:])))
        texts = ["refund my invoice", "late"][: 1 + (task == "regression")]
        commands = {
            "inspect": ["inspect", data],
            "train": ["train", data, "-o", model, "--validation", more, *quick],
            "evaluate": ["evaluate", model, more],
            "predict": ["predict", model, *texts, "--top-k", 2, "--explain"],
            "predict a file": ["predict", model, "-i", more, "-o", folder / f"{task}.out.csv"],
        }
        if task == "single_label":
            commands["export"] = ["export", model, "-o", folder / "int8", "--int8"]
            commands["review"] = ["review", model, "-i", more, "-o", folder / "review.csv"]
            commands["against"] = ["evaluate", model, more, "--against", folder / "int8"]
            commands["calibrate"] = ["calibrate", model, tiny.write_csv(folder / "new.csv", tiny.tickets(300, seed=7))]
            commands["compare"] = ["compare", data, "-o", folder / "compared", "--seeds", 2, *quick]
        found |= {f"{name}, {task}": sorted(keys(printed_json(*words))) for name, words in commands.items()}
        found[f"results.json, {task}"] = sorted(keys(json.loads((model / "results.json").read_text())))
    return found


def routes(model):
    """The keys of each route's answer, and the names of the metrics."""
    requests = {
        "/": {"inputs": "refund", "parameters": {"top_k": 2, "function_to_apply": "softmax"}},
        "/predict": {"inputs": [["refund"]], "raw_scores": True, "truncate": True},
        "/classify": {"texts": ["refund my invoice"], "top_k": 2, "explain": True},
        "/classify?refused": {"texts": 1},
        "/info": None,
        "/health": None,
    }
    with serving(model) as server:
        answers = {path: json.loads(server.raw(path, body and json.dumps(body))[1]) for path, body in requests.items()}
        lines = server.raw("/file?name=a.csv&text=b&encoding=utf-8", b"a,b\nhello,late parcel\n")[1].splitlines()
        answers["/file"] = list(map(json.loads, lines))
        metrics = server.raw("/metrics")[1].decode().splitlines()
    names = sorted(line.split()[2] for line in metrics if line.startswith("# TYPE bert_blend_"))
    return {path: sorted(keys(answer)) for path, answer in answers.items()} | {"/metrics": names}


def python_names():
    found = {name: getattr(hf_bert_blend, name) for name in hf_bert_blend.__all__}
    found |= {f"{name}.{own}": getattr(found[name], own) for name in _MEMBERS for own in _MEMBERS[name].split()}
    signatures = {name: arguments(one) if inspect.isroutine(one) else {} for name, one in found.items()}
    signatures |= {name: arguments(found[name]) for name in ("TextClassifier", "FitSettings")}
    return {
        name: {key: value for key, value in signature.items() if key not in _UNDOCUMENTED_ARGUMENTS.get(name, ())}
        for name, signature in signatures.items()
    }
