import json

import pytest

from sublet_workloads.common import output
from sublet_workloads.common.output import WorkloadError
from sublet_workloads.data import summary_pairs
from sublet_workloads.data.summary_pairs import END, PAD, UNKNOWN, Pair, Vocabulary

LINES = [json.dumps({"text": f"The cat saw dog{n}. It ran.", "summary": f"The cat saw dog{n}."}) for n in range(10)]


def written(tmp_path, content):
    (path := tmp_path / "data.jsonl").write_bytes(content)
    return path


def test_every_fifth_pair_is_held_out(tmp_path):
    training, held_out = summary_pairs.load(written(tmp_path, "\r\n\r\n".join(LINES).encode("utf-8-sig")))
    assert len(training) == 8
    assert [pair.lead for pair in held_out] == ["The cat saw dog4.", "The cat saw dog9."]


@pytest.mark.parametrize(
    ("last", "says"),
    [
        (b"text,summary", "line 11 is not JSON"),
        (b"[]", 'line 11 has no "text"'),
        (b'{"text": "a", "summary": " "}', 'line 11 has no "summary"'),
        (b'{"text": "caf\xe9"}', "can't decode"),
    ],
)
def test_a_bad_line_is_named(tmp_path, last, says):
    with pytest.raises(WorkloadError, match=rf"data\.jsonl: .*{says}.*--data takes"):
        summary_pairs.load(written(tmp_path, "\n".join([*LINES, ""]).encode() + last))


def test_a_missing_or_empty_file_is_refused(tmp_path):
    with pytest.raises(WorkloadError, match="No such file"):
        summary_pairs.load(tmp_path / "absent")
    with pytest.raises(WorkloadError, match="at least 5"):
        summary_pairs.load(written(tmp_path, b""))


def test_a_rare_word_can_be_spelt_only_if_the_text_has_it():
    vocabulary = Vocabulary.of([Pair("the cat sat .", "the cat")] * 5, size=100)
    pair = Pair("The ocelot sat.", "The ocelot slept.")
    (text,), (summary,) = vocabulary.encode([pair])
    assert summary[1] == text[1] >= len(vocabulary)
    assert list(summary[2:6]) == [UNKNOWN, text[3], END, PAD]
    assert vocabulary.decode(summary, pair.text) == "the ocelot <unknown>."


@pytest.mark.parametrize("character", ["a", '"', "語", "😀"])
def test_a_sample_is_cut_to_its_share_of_the_result(character):
    assert 240 - 12 < len(json.dumps(output.shorten(character * 999, 240))) - 2 <= 240
