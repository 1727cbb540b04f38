"""spacy-train, on a slice of the bundled data and with small models."""

import csv
import json
import re
import signal

import pytest
import spacy
import srsly
from spacy.cli.init_config import init_config
from spacy.tokens import DocBin

from sublet_workloads.common.output import WorkloadError
from sublet_workloads.spacy_train.corpus import BUNDLED, read_rows

# It stops a run at a known step, as a node might, without the test having to race it.
STOPPER = """
import os, spacy

@spacy.registry.callbacks("stopper.v1")
def stopper():
    def before_update(nlp, info):
        if str(info["step"]) == os.environ.get("STOP_AT"):
            print("ready to be stopped", flush=True)
            if os.environ["STOP_WITH"] == "SIGTERM":
                os.kill(os.getpid(), 15)
            else:
                __import__("signal").pause()
    return before_update
"""


@pytest.fixture(autouse=True)
def volume(monkeypatch, tmp_path):
    monkeypatch.setenv("SUBLET_CHECKPOINT_DIR", str(tmp_path / "volume"))
    return tmp_path / "volume"


@pytest.fixture
def data(tmp_path):
    with BUNDLED.open(encoding="utf-8") as file:
        rows = [{"text": row["text"][:60], "label": row["label"]} for row in csv.DictReader(file)][::20]
    srsly.write_jsonl(tmp_path / "texts.jsonl", rows)
    return tmp_path / "texts.jsonl"


def checkpoint(volume):
    return srsly.msgpack_loads((volume / "checkpoint.msgpack").read_bytes())


def test_a_run_that_is_killed_and_then_terminated_ends_with_the_same_weights(
    run, interrupt, data, volume, tmp_path, monkeypatch
):
    (code := tmp_path / "stopper.py").write_text(STOPPER)
    schedule = {"@schedules": "warmup_linear.v1", "initial_rate": 0.01, "warmup_steps": 3, "total_steps": 20}
    arguments = ("spacy_train", "--data", data, "--code", code, "--training.eval_frequency", 3)
    arguments += ("--training.before_update", '{"@callbacks": "stopper.v1"}', "--training.max_steps", 10)
    arguments += ("--training.optimizer.learn_rate", json.dumps(schedule))
    unbroken = run(*arguments)
    weights = checkpoint(volume)["weights"]
    (volume / "checkpoint.msgpack").unlink()

    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "4")
        patch.setenv("STOP_WITH", "SIGKILL")
        code = interrupt(*arguments, "--checkpoint-seconds", 1e-9, after="ready to be", signal=signal.SIGKILL)
        assert (code, checkpoint(volume)["step"]) == (-signal.SIGKILL, 4)
        patch.setenv("STOP_AT", "6")
        patch.setenv("STOP_WITH", "SIGTERM")
        with pytest.raises(SystemExit, match="143"):
            run(*arguments, "--checkpoint-seconds", 3600)
        assert checkpoint(volume)["step"] == 7

    resumed = run(*arguments)
    assert (resumed["resumedFromStep"], resumed["steps"]) == (7, 10)
    assert checkpoint(volume)["weights"] == weights
    assert (resumed["scores"], resumed["bestStep"]) == (unbroken["scores"], unbroken["bestStep"])
    assert sorted(each.name for each in volume.iterdir()) == ["checkpoint.msgpack", "model-best"]


def test_a_users_config_trains_and_resumes_another_kind_of_pipeline(run, volume, tmp_path):
    blank, documents = spacy.blank("en"), DocBin()
    for city in "Paris", "Lagos", "Lima", "Oslo", "Hanoi", "Quito":
        document = blank(f"We flew to {city} today")
        document.ents = [spacy.tokens.Span(document, 3, 4, "CITY")]
        documents.add(document)
    for split in "train", "dev":
        documents.to_disk(tmp_path / f"{split}.spacy")
    init_config(lang="en", pipeline=["ner"]).to_disk(config := tmp_path / "ner.cfg")
    arguments = ("spacy_train", "--config", config, "--training.eval_frequency", 5, "--training.patience", 15)
    paths = ("--paths.train", tmp_path / "train.spacy", "--paths.dev", tmp_path / "dev.spacy")

    assert run(*arguments, *paths, "--training.max_steps", 2)["steps"] == 2
    result = run(*arguments, "--data", tmp_path)
    assert (result["resumedFromStep"], result["heldOut"], result["scores"]) == (2, "dev", {"ents_f": 1})
    assert result["steps"] == result["bestStep"] + 15
    assert "accuracy" not in result
    assert [each.text for each in spacy.load(volume / "model-best")("We flew to Lima today").ents] == ["Lima"]


def test_a_checkpoint_of_other_data_or_a_damaged_one_is_kept_and_explained(run, data, volume):
    arguments = ("spacy_train", "--data", data, "--training.max_steps", 1)
    run(*arguments)
    data.write_text(data.read_text() + '{"text": "One more.", "label": "outcome"}\n')
    with pytest.raises(WorkloadError, match="another pipeline or other data"):
        run(*arguments)
    (volume / "checkpoint.msgpack").write_text("damaged")
    with pytest.raises(WorkloadError, match="is damaged"):
        run(*arguments)
    assert (volume / "checkpoint.msgpack").read_text() == "damaged"


def test_a_spreadsheets_csv_is_read(tmp_path):
    (file := tmp_path / "a.CSV").write_bytes('\ufeffText,Label,Split\r\n"é, b",1,train\r\nc,0 ,dev\r\n,,\r\n'.encode())
    assert [(r.text, r.label, r.split) for r in read_rows(file)] == [("é, b", "1", "train"), ("c", "0", "dev")]


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("absent.csv", None, "No such file"),
        ("texts.txt", b"a", "give a .csv or .jsonl file"),
        ("texts.csv", b"review,stars\ngood,5\n", "line 2 of .* needs a 'text' and a 'label'"),
        ("texts.csv", b"text,label\ngood, really,5\n", "line 2 of .* has too many cells"),
        ("texts.csv", b"text,label\ncaf\xe9,a\n", "not UTF-8"),
        ("texts.csv", b"text,label\na,x\nb,x\n", "at least two labels"),
        ("texts.csv", b"text,label,split\na,x,train\nb,y,train\n", "no texts for 'dev'"),
        ("texts.csv", b"text,label,split\na,x,valid\n", "the split 'valid'"),
        ("texts.jsonl", b'{"text": "a", "label": 0}\n{\n', "line 2 of .* is not JSON"),
    ],
)
def test_data_that_cannot_be_used_is_explained(run, tmp_path, name, content, says):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(WorkloadError, match=says):
        run("spacy_train", "--data", tmp_path / name)


def test_a_folder_or_config_that_cannot_be_used_is_explained(run, tmp_path):
    (tmp_path / "train.spacy").write_text("damaged")
    with pytest.raises(WorkloadError, match=re.escape("has no dev.spacy")):
        run("spacy_train", "--data", tmp_path)
    with pytest.raises(WorkloadError, match=re.escape("train.spacy as spaCy documents")):
        run("spacy_train", "--paths.train", tmp_path / "train.spacy")
    for config in "absent.cfg", "train.spacy":
        with pytest.raises(WorkloadError, match="cannot read the config"):
            run("spacy_train", "--config", tmp_path / config)


def test_a_config_that_does_not_suit_the_data_or_the_image_is_explained(run, data):
    with pytest.raises(WorkloadError, match="corpora do not read them"):
        run("spacy_train", "--data", data, "--corpora.train.path", "elsewhere.spacy")
    with pytest.raises(WorkloadError, match=r"cannot set up the pipeline .* vectors could not be found at 'absent'"):
        run("spacy_train", "--data", data, "--config", config_with_vectors(data.parent))


def config_with_vectors(folder):
    config = init_config(lang="en", pipeline=["textcat"])
    config["paths"]["vectors"] = "absent"
    config.to_disk(folder / "vectors.cfg")
    return folder / "vectors.cfg"
