"""The encoders that are tried suit the text, and can read it."""

import pytest
from transformers import AutoTokenizer, BertTokenizer

from hf_bert_blend import Predictor, train
from hf_bert_blend.auto.candidates import language_of

from .. import seams, tiny

TERSE = {
    "de": ["Bildschirm flackert", "Tastatur klemmt", "Rechnung fehlt", "Zugang gesperrt"],
    "it": ["pacco danneggiato", "voglio rimborso", "ordine smarrito", "fattura sbagliata"],
    "sw": ["simu imeharibika", "nataka pesa zangu", "oda haijafika", "akaunti imefungwa"],
}


@pytest.mark.parametrize("language", TERSE)
def test_terse_foreign_text_is_not_taken_for_english(language):
    assert language_of(TERSE[language]) == "unsure"
    assert language_of(["screen flickers", "keyboard stuck", "invoice missing", "access blocked"]) == "en"


def test_a_fifth_of_the_rows_in_another_language_gets_the_multilingual_candidates_a_try():
    english = [row["text"] for row in tiny.tickets(16)]
    italian = [
        "voglio annullare ordine",
        "pacco arrivato danneggiato",
        "fattura sbagliata ancora",
        "rimborso mai ricevuto",
    ]
    assert (language_of(english), language_of(english + italian)) == ("en", "unsure")


def test_where_it_is_unsure_both_kinds_of_candidate_are_tried(encoder, steady_encoder, monkeypatch, tmp_path):
    seams.offer(monkeypatch, encoder)
    seams.offer(monkeypatch, steady_encoder, language="multilingual")
    rows = [{"text": text, "label": language} for language, texts in TERSE.items() for text in texts]
    foreign, english = (train(part, tmp_path / str(len(part)), epochs=0) for part in (rows, tiny.tickets(15)))
    assert (len(foreign["candidates"]), foreign["language"]) == (2, "multilingual")
    assert (len(english["candidates"]), english["language"]) == (1, "en")


def test_capitals_are_read_by_an_encoder_that_has_none(tmp_path):
    encoder = tiny.save_encoder(tmp_path / "encoder")
    vocabulary = {token: index for index, token in enumerate(tiny.VOCABULARY)}
    BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(encoder)
    train(tiny.tickets(tiny.FEW), tmp_path / "m", encoder=encoder, epochs=0, verbose=False)
    texts = ["INVOICE REFUND 好", "invoice refund 好", "PARCEL COURIER 好"]
    upper, lower, other = AutoTokenizer.from_pretrained(tmp_path / "m")(texts)["input_ids"]
    assert upper == lower != other
    assert [row["label"] for row in Predictor.from_pretrained(tmp_path / "m")(texts[::2])] == ["billing", "delivery"]
