import re

import pytest

from hf_bert_blend.io.storage.card_text import for_repo, marked, with_users_text

NEW = "---\ntags: [bert-blend]\n---\n\n" + marked("# new")
ADDED = [
    "- Not for legal advice.",
    "# Contact",
    "    indented = True",
    "- version: 1.2",
    "| Mine | 3 |\n|---|\n| a | b |",
]


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("origin", ["today", "the first release"])
def test_all_that_the_user_added_stays_and_no_old_figure_does(router, released, origin, start):
    card = ((router if origin == "today" else released / "blend") / "README.md").read_text("utf-8")
    card = card.replace("---", "---\nlicense: mit", 1).replace(
        "- The model repeats", f"{ADDED[0]}\n- The model repeats"
    )
    card = re.sub(r"(?m)^(?=\|.* This model \|)", "See below.\n", card) + "\n" + "\n\n".join(ADDED[1:4])
    header, body = with_users_text(NEW, start + card).split("---\n")[1:]
    assert "license: mit" in header and "model-index" not in header
    assert body.split("-->")[1].split("\n\n")[1:] == ["See below.", *ADDED[:3], ADDED[3] + "\n"]


def test_a_table_of_the_users_stays_whole():
    assert ADDED[4] in with_users_text(NEW, NEW + "\n" + ADDED[4])


def test_text_that_was_pushed_can_be_taken_back_and_text_from_the_hub_stays():
    on_hub = for_repo(NEW + "\nCall the old desk.\n", "me/a", False) + "\nWritten on the Hub.\n"
    card = with_users_text(for_repo(NEW + "\nCall the new desk.\n", "me/a", False), on_hub)
    assert "new desk" in card and "Written on the Hub." in card and "old desk" not in card
