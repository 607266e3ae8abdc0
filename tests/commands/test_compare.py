import json

from ..tiny import tickets, write_csv


def test_compare_gives_a_verdict_resumes_and_refuses_other_data(command, encoder, tmp_path):
    options = ["-o", tmp_path / "c", "--encoder", encoder, "--heads", "blend,blend_cnn", "--epochs", 1]
    data = write_csv(tmp_path / "a.csv", tickets(150))
    assert "one seed cannot show one" in command("compare", data, *options, "--seeds", 1).out

    outcome = command("compare", data, *options, "--seeds", 4, "--json")
    results = json.loads(outcome.out)
    assert "seed 0" not in outcome.err and "seed 3" in outcome.err
    assert len(results["heads"]["blend"]["scores"]) == 4
    assert results["differences"][0]["verdict"] == "blend is better"
    assert "blend_cnn</text>" in (tmp_path / "c" / "comparison.svg").read_text()
    assert "data changed" in command("compare", write_csv(data, tickets(151)), *options).err
