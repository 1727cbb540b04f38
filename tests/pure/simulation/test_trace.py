import re

import pytest

from sublet.simulation.csv_reader import BadTrace
from sublet.simulation.trace import Submission, read_trace

HEADER = "team,gpus,submit_minute,duration_minutes\n"
PLAIN = HEADER + "vision,2,10,89.5\nrésumé,1,1510,1200\n"
JOBS = [Submission("vision", 2, 0, 90), Submission("résumé", 1, 1500, 1200)]
GERMAN = PLAIN.replace(",", ";").replace(".", ",")

FORMS = {
    "plain": PLAIN.encode(),
    **{name: PLAIN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "Excel's Unicode text": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old Mac line ends": PLAIN.replace("\n", "\r").encode(),
    "semicolons and decimal commas": GERMAN.encode(),
    "points between thousands": GERMAN.replace("1510", "1.510").replace("1200", "1.200,00").encode(),
    "spaces between thousands": GERMAN.replace("1510", "1\u202f510").encode(),
    "commas between thousands": PLAIN.replace("1510", '"1,510"').encode(),
    "a quoted decimal comma": PLAIN.replace("89.5", '"89,5"').encode(),
    "an exponent": PLAIN.replace("1200", "1.2E+03").encode(),
    "a sep line": ("sep=:\r\n" + PLAIN.replace(",", ":")).encode("utf-8-sig"),
    "titles": ("Jobs, by team\n,,,\n" + PLAIN).encode(),
    "empty rows": (PLAIN.replace("\n", "\n\n") + ",,,\n , ,,\n").encode(),
    "empty columns": PLAIN.replace("\n", ",,\n").encode(),
    "a total": (PLAIN + "Total,3,,\n").encode(),
    "typed headings": PLAIN.replace(HEADER, " Team ,GPUs,Submit Minute,Duration (minutes)\n").encode(),
    "spaces around quotes": PLAIN.replace("vision,", '"vision" , ').encode(),
    "two files joined": PLAIN.replace("résumé", "\ufeff" + HEADER + "résumé").encode(),
    "another order": "duration_minutes,submit_minute,gpus,team\n1200,1510,1,résumé\n89.5,10,2.0,vision".encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_spreadsheets_forms_read_the_same(form):
    assert read_trace(FORMS[form]).jobs == JOBS


def test_optional_columns_may_have_gaps_and_others_are_named():
    trace = read_trace(
        (HEADER.strip() + ",Priority,Preemptible,Deadline,Owner\na,1,0,5,-3,TRUE,60,me\nb,1,0,5,,nO\nc,1,0,0").encode()
    )
    assert trace.jobs == [
        Submission("a", 1, 0, 5, -3, True, 60),
        Submission("b", 1, 0, 5, 0, False),
        Submission("c", 1, 0, 1),
    ]
    assert trace.ignored_columns == ["Owner"]


def test_teams_that_look_like_something_else_stay_text():
    names = ["007", "NA", "1e3", "#1", "total", "TRUE"]
    assert [job.team for job in read_trace((HEADER + "".join(f"{n},1,0,5\n" for n in names)).encode()).jobs] == names


@pytest.mark.parametrize(("mark", "minutes"), [(",", 2), (".", 1234)])
def test_a_decimal_mark_in_doubt_is_not_guessed(mark, minutes):
    data = (HEADER.replace(",", ";") + "a;1;0;1,234\n").encode()
    with pytest.raises(BadTrace, match=r"row 2, column duration_minutes: '1,234' could be .* --decimal"):
        read_trace(data)
    assert read_trace(data, mark).jobs[0].duration == minutes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it has no header that names the columns team, gpus, submit_minute, duration_minutes"),
        (HEADER, "it has a header and no jobs"),
        ("team,gpus,submit_minute\n", "row 1: the header has no column duration_minutes"),
        ("GPUs," + HEADER, "row 1: there are two columns named gpus"),
        (HEADER + "a,1,0,5\n\na,two,0,5", "row 4, column gpus: 'two' must be a number"),
        (HEADER + '"a\nb",1,0,5\na,1.5,0,5', "row 3, column gpus: '1.5' must be a whole number"),
        (HEADER + "a,-1,0,5", "row 2, column gpus: '-1' must be from 0 to 100,000"),
        (HEADER + "a,1,0", "row 2, column duration_minutes: the cell is empty, but must be a number"),
        (HEADER + "a,1,0,nan", "row 2, column duration_minutes: 'nan' must be a number"),
        (HEADER + "a,1,0,1e999", "row 2, column duration_minutes: '1e999' must be from 0 to"),
        (HEADER + "a,1,0,1.2.3", "row 2, column duration_minutes: '1.2.3' must be a number"),
        (HEADER + "a,1,2024-01-02,5", "row 2, column submit_minute: '2024-01-02' must be a number"),
        (HEADER + "a,1,0,5\na,1,1700000000,5", "row 3, column submit_minute: '1700000000' is more than three years"),
        (HEADER + " ,1,0,5", "row 2, column team: the cell is empty, but must name a team"),
        (HEADER + "a,1,0,89,5", "row 2 has 5 cells, and the header has 4"),
        (HEADER + 'a,1,0,5\n"a,1,0,5\na,1,0,5', "row 3 is not CSV"),
        ("preemptible," + HEADER + "maybe,a,1,0,5", "row 2, column preemptible: 'maybe' must be true or false"),
        ("PK\x03\x04", "save the sheet as CSV"),
    ],
)
def test_a_bad_trace_says_where(text, message):
    with pytest.raises(BadTrace, match=re.escape(message)):
        read_trace(text.encode())


def test_text_that_is_cut_inside_a_character_is_refused():
    with pytest.raises(BadTrace, match="is not utf-16"):
        read_trace(PLAIN.encode("utf-16")[:-1])
