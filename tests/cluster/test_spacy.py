"""spacy-train, as a job and from inside its image."""

import json

import pytest

from tests.cluster import in_image
from tests.cluster.workloads import logs, run_example

pytestmark = pytest.mark.slow

SCORE_THE_SAVED_MODEL = """
import collections, csv, json, spacy
nlp = spacy.load('/volume/model-best')
rows = list(csv.DictReader(open('/opt/sublet/data/sentences.csv', encoding='utf-8')))
test, train = ([row for row in rows if row['split'] == split] for split in ('test', 'train'))
guesses = [max(doc.cats, key=doc.cats.get) for doc in nlp.pipe(row['text'] for row in test)]
majority = collections.Counter(row['label'] for row in train).most_common(1)[0][0]
print(json.dumps({
    'accuracy': sum(guess == row['label'] for guess, row in zip(guesses, test)) / len(test),
    'majorityAccuracy': sum(row['label'] == majority for row in test) / len(test),
    'sharedPapers': len({row['paper'] for row in test} & {row['paper'] for row in train}),
}))
"""


def test_the_example_saves_a_classifier_that_beats_the_majority_class(cluster, kubectl, tmp_path):
    result = run_example(cluster, kubectl, "spacy-train")
    assert result["accuracy"] > result["majorityAccuracy"] + 0.25
    assert (result["heldOut"], result["device"]) == ("test", "cpu")
    assert "uses cpu" in logs(kubectl, "spacy-train")

    in_image.start(kubectl, "spacy", job="spacy-train")
    saved = json.loads(kubectl("exec", "spacy", "--", "python", "-c", SCORE_THE_SAVED_MODEL))
    assert saved.pop("sharedPapers") == 0
    assert saved == pytest.approx({name: result[name] for name in saved}, abs=1e-4)
    in_image.check(kubectl, "spacy", tmp_path, "check_spacy.py")
