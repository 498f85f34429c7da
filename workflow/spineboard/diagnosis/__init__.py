"""A log and an exit status in; the kind of failure, its blame and its signature out."""

from spineboard.diagnosis.banner import crash_banner
from spineboard.diagnosis.describe import diagnose
from spineboard.diagnosis.logfile import without_colour
from spineboard.diagnosis.signature import sign_problem
from spineboard.diagnosis.verdict import STARTED, ExitMarker
from spineboard.diagnosis.vocabulary import Diagnosis, next_step

__all__ = [
    "STARTED",
    "Diagnosis",
    "ExitMarker",
    "crash_banner",
    "diagnose",
    "next_step",
    "sign_problem",
    "without_colour",
]
