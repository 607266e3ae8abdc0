"""What test_devices.py runs on a GPU: a real one where there is one, and otherwise a pretended one."""

import io
import pickle
import sys
from pathlib import Path

import pytest
import torch

from . import pretend_gpu

encoder, folder, precision = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
is_real = torch.cuda.is_available()
if not is_real:
    pretend_gpu.install(count=2, has_bf16=precision == "bf16")

from accelerate import dispatch_model  # noqa: E402
from transformers import AutoTokenizer, Trainer, TrainingArguments  # noqa: E402

from hf_bert_blend import BertBlendTrainingArguments, Predictor, TextClassifier  # noqa: E402

from .tiny import ALL_HEADS, CUES, new_model, tickets, tokenised, zeroed_model  # noqa: E402

tokenizer = AutoTokenizer.from_pretrained(encoder)
rows, fresh = tickets(120), tickets(30, seed=9)
texts, labels = [row["text"] for row in fresh], [row["label"] for row in fresh]


def faults_are_noticed():
    here = torch.ones(2, device="cuda")
    with pytest.raises(RuntimeError, match="device"):
        here + torch.ones(2)
    with pytest.raises(TypeError):
        here.numpy()


def the_stock_trainer():
    for head in ("blend", "blend_cnn"):
        arguments = TrainingArguments(folder, save_strategy="no", optim="adamw_torch", **{precision: True})
        arguments._n_gpu = 1  # DataParallel needs real GPUs
        model = zeroed_model(encoder, head)
        trainer = Trainer(model, arguments, train_dataset=tokenised(tokenizer, rows), processing_class=tokenizer)
        trainer.train()
        output = trainer.predict(tokenised(tokenizer, fresh))
        assert (
            model.device.type == "cuda" and model.classifier.weight.any() and torch.tensor(output[0]).isfinite().all()
        )
        assert head != "blend" or (output.predictions.argmax(1) == output.label_ids).mean() > 0.7


def the_estimator():
    assert is_real or getattr(BertBlendTrainingArguments(folder), precision)
    classifier = TextClassifier(encoder=encoder, epochs=1, training_arguments={"optim": "adamw_torch"}).fit(rows)
    classifier.save_pretrained(folder / "m")
    predictor = Predictor.from_pretrained(folder / "m")
    assert predictor.backend.model.device.type == "cuda" and predictor(texts, explain=True)
    assert classifier.score(texts, labels) > 0.8

    class OnlyForCpus(pickle.Pickler):
        def reducer_override(self, value):
            assert not (isinstance(value, torch.Tensor) and value.is_cuda)
            return NotImplemented

    for kept in (predictor, classifier):
        OnlyForCpus(file := io.BytesIO()).dump(kept)
    again = pickle.loads(file.getvalue())
    assert {found.predictor_.backend.model.device.type for found in (again, classifier)} == {"cuda"}
    assert again.predict_proba(texts) == pytest.approx(classifier.predict_proba(texts), abs=1e-3)


def a_model_on_two_devices():
    other = 1 if torch.cuda.device_count() > 1 else "cpu"
    lower = ["model.encoder.embeddings", "model.encoder.encoder.layer.0"]
    upper = ["model.encoder.encoder.layer.1", "model.encoder.encoder.layer.2", "model.head", "classifier"]
    batch = dict(tokenizer([*texts[:3], "late " * 90], padding=True, return_tensors="pt"), labels=torch.arange(4) % 3)
    for fields in [*({"head": head} for head in ALL_HEADS), {"max_windows": 2}, CUES | {"cue_layer": 1}]:
        model = new_model(encoder, **fields)
        expected = model(**batch).logits
        model = dispatch_model(model, dict.fromkeys(lower, 0) | dict.fromkeys(upper, other))
        inputs = {name: values.to(0) for name, values in batch.items()}
        for states in (False, True):
            output = model(**inputs, output_hidden_states=states)
            torch.testing.assert_close(output.logits.cpu(), expected, atol=1e-3, rtol=0)
        model.train()(**inputs).loss.backward()


for job in (faults_are_noticed, the_stock_trainer, the_estimator, a_model_on_two_devices):
    job()
    print("Passed:", job.__name__)
