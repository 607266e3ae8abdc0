"""A stock export is held to what TEI demands, for each architecture."""

import json
import re

import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from hf_bert_blend import Predictor
from hf_bert_blend.exporting.onnx_graph import write_stock_onnx
from hf_bert_blend.exporting.stock_card import describe_stock, write_stock_card
from hf_bert_blend.exporting.stock_distillation import StockModel
from hf_bert_blend.exporting.stock_hosts import hosts_of, write_host_files
from hf_bert_blend.io.storage.card_text import for_repo, with_users_text
from hf_bert_blend.io.storage.folder import model_files
from hf_bert_blend.modeling.tokenizer_files import save_tokenizer

from ..tiny import ENCODERS, new_model, save_encoder, slow
from .stand_in_tei import OnCpu, starts_on_a_gpu

EVERYWHERE = {"transformers": True, "transformers_js": True, "tei_cpu": True, "tei_gpu": True}


def untaught(tmp_path, kind, **fields):
    """A stock folder without its graph, its student and its text encoder."""
    teacher = new_model(save_encoder(tmp_path / "encoder", kind, **fields))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "encoder")
    student, folder = StockModel(Predictor.from_model(teacher, tokenizer), teacher), tmp_path / "plain"
    model, encoder = student.model, student.encoder
    model.save_pretrained(folder)
    save_tokenizer(tokenizer, folder)
    write_host_files(folder, model.config, encoder.max_length)
    (folder / "onnx").mkdir()
    return folder, student, encoder


@pytest.mark.parametrize("kind", [kind for kind in ENCODERS if kind != "gpt2"])
def test_a_gpu_is_promised_just_where_tei_starts_on_one_and_transformers_reads_the_same_model(kind, tmp_path):
    folder, student, encoder = untaught(tmp_path, kind)
    on_a_gpu = kind in ("bert", "roberta", "xlm-roberta", "modernbert")
    assert hosts_of(folder, encoder, False) == EVERYWHERE | {"tei_gpu": on_a_gpu}
    assert starts_on_a_gpu(folder) == on_a_gpu
    assert folder / "sentence_bert_config.json" in model_files(folder)
    loaded = AutoModelForSequenceClassification.from_pretrained(folder)
    inputs = AutoTokenizer.from_pretrained(folder)(["late parcel"], return_tensors="pt")
    torch.testing.assert_close(loaded(**inputs).logits, torch.from_numpy(student.logits(["late parcel"])))


@pytest.mark.parametrize("kind", list(map(slow, ["mpnet", "distilbert", "modernbert"])))
def test_tei_warms_up_on_a_cpu_and_cuts_a_long_text_at_our_length(kind, tmp_path):
    folder, student, encoder = untaught(tmp_path, kind, layers=2, initializer_range=0.2)
    write_stock_onnx(student.model, encoder, folder / "onnx" / "model.onnx")
    text = "late parcel " * 30 + "refund invoice " * 30
    found = OnCpu(folder).predict(text, truncate=True, raw_scores=True)
    assert list(found.values()) == pytest.approx(student.logits([text])[0].tolist(), abs=1e-4)


@pytest.mark.parametrize(("layers", "every"), [(5, 2), (4, 3), (2, 3)])
def test_modernberts_attention_is_described_as_tei_reads_it(tmp_path, layers, every):
    kinds = ["sliding_attention" if index % every else "full_attention" for index in range(layers)]
    thetas = {"full_attention": {"rope_theta": 7000.0}, "sliding_attention": {"rope_theta": 300.0}}
    folder = untaught(tmp_path, "modernbert", layers=layers, layer_types=kinds, rope_parameters=thetas)[0]
    config = json.loads((folder / "config.json").read_bytes())
    assert (config["global_rope_theta"], config["local_rope_theta"]) == (7000, 300)
    assert all((index % config["global_attn_every_n_layers"] == 0) == (index % every == 0) for index in range(layers))
    assert AutoConfig.from_pretrained(folder).layer_types == kinds


@pytest.mark.parametrize(
    ("kind", "fields"), [("bert", {"hidden_act": "mish"}), ("modernbert", {"classifier_bias": True})]
)
def test_no_gpu_is_promised_for_a_variant_that_tei_lacks(tmp_path, kind, fields):
    folder, _, encoder = untaught(tmp_path, kind, **fields)
    assert hosts_of(folder, encoder, False) == EVERYWHERE | {"tei_gpu": False}


def test_no_gpu_is_promised_for_pairs_that_were_learnt_without_type_ids(tmp_path):
    folder, _, encoder = untaught(tmp_path, "bert")
    encoder.uses_types = False
    assert [hosts_of(folder, encoder, pairs)["tei_gpu"] for pairs in (False, True)] == [True, False]


def test_a_graph_in_two_files_is_promised_to_no_host(tmp_path):
    folder, _, encoder = untaught(tmp_path, "mpnet")
    (folder / "onnx" / "model.onnx.data").touch()
    assert [host for host, runs in hosts_of(folder, encoder, False).items() if runs] == ["transformers"]


def said(folder, name="plain", **hosts):
    """The terminal's summary and the card."""
    facts = {"architecture": "X", "texts": 9, "rows": 9, "agreement": 1.0, "hosts": EVERYWHERE | hosts}
    results = {"task": "single_label", "pairs": False, "head": "blend", "max_length": 64, "export": facts}
    results |= {"encoder": None, "language": None}
    write_stock_card(folder, name, results)
    return "\n".join(describe_stock(results)), (folder / "README.md").read_text("utf-8")


def test_the_summary_and_the_card_name_the_hosts_and_only_those_get_a_call(tmp_path):
    assert all("on a CPU or a GPU" in words for words in said(tmp_path))
    assert all("only on a CPU" in words for words in said(tmp_path, tei_gpu=False))
    earlier = said(tmp_path)[1]
    assert re.findall("### (.*)", earlier) == ["transformers", "transformers.js", "TEI"]
    summary, card = said(tmp_path, transformers_js=False, tei_cpu=False, tei_gpu=False)
    assert all("transformers.js cannot" in words and "(TEI) cannot" in words for words in (summary, card))
    replaced = with_users_text(card, earlier)
    assert re.findall("### (.*)", replaced) == ["transformers"] and "- transformers.js" not in replaced


def test_after_a_push_every_call_names_the_repo_and_a_second_push_repeats_none(tmp_path):
    card = said(tmp_path, "my $folder")[1]
    assert "--model-id './my $folder'" in card
    pushed = for_repo(card, "me/plain", False)
    assert pushed.count("me/plain") == 3 and "$folder" not in pushed
    assert with_users_text(pushed, pushed).count("```") == card.count("```")
