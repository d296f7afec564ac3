"""The parts of the site that are generated from the code."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
