import math

import pytest
from kubernetes.utils import quantity

from sublet.gpus import MAX_AMOUNT, parse_quantity


@pytest.mark.parametrize("suffix", ["", *"numkMGTPE", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "e3", "E+2", "e-2"])
def test_quantities_are_read_as_the_kubernetes_package_reads_them(suffix):
    for text in (number + suffix for number in ("0", "1", "+7", "2.", ".5", "1.001")):
        expected = quantity.parse_quantity(text)
        assert (parse_quantity(text), parse_quantity(text, True)) == (math.ceil(expected), math.ceil(expected * 1000))


@pytest.mark.parametrize(
    ("text", "amount"),
    [("1e" + "9" * 5000, MAX_AMOUNT), ("9" * 5000, MAX_AMOUNT), ("1e-999999999", 1), ("0e999999999", 0), ("-1", 0)],
    ids=["exponent", "digits", "tiny", "zero", "negative"],
)
def test_an_absurd_quantity_is_bounded(text, amount):
    assert parse_quantity(text) == amount


@pytest.mark.parametrize("text", ["", "16GB", "1e", "NaN", "1 ", "٣"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)
