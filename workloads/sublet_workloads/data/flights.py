"""The bundled table: every flight from New York City in 2013. See workloads/rapids/DATA-NOTICE."""

from pathlib import Path

BUNDLED = Path("/opt/sublet/data/flights.csv.gz")
GROUP_BY = "carrier"
VALUE = "arr_delay"  # In minutes. It is missing if the flight never arrived.
