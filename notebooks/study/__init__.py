"""Code that only the notebooks need: scenes x methods -> metrics -> tables -> figures."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
SAMPLES, RESULTS = CHECKOUT / "data" / "samples", CHECKOUT / "data" / "results"
