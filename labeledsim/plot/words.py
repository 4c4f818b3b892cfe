"""What labels, dims and variables are called in a figure."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_OF_THE_SECOND_SIDE = re.compile("(_other)+$")
_SPELLINGS = {
    "cka": "CKA",
    "naive": "plain CKA",
    "unclipped": "unclipped CKA",
    "chance": "chance CKA",
    "ensd": "ENSD",
    "rsa": "RDM similarity",
    "rdm": "dissimilarity",
    "pr": "participation ratio",
    "procrustes": "Procrustes angle (rad)",
    "r2": "held-out R²",
    "n_dims": "dimensions",
    "n_neurons": "neurons",
    "n_stimuli": "stimuli",
    "p_value": "p-value",
    "p_uncorrected": "uncorrected p-value",
    "stderr": "standard error",
    "low": "lower bound",
    "high": "upper bound",
    "gaussian": "Gaussian",
    "lognormal": "log-normal",
    "poisson": "Poisson",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "rho_a": "rho-a",
    "tau_a": "tau-a",
}


def text(label: object) -> str:
    """Return a label as its owner wrote it."""
    if isinstance(label, tuple):
        return ", ".join(map(text, label))
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, "auto"))
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def spelled(name: object) -> str:
    """Return the name of a dim or variable in words: "other area" for ``area_other``."""
    name = str(name)
    if (own := either_side(name)) != name:
        return f"other {spelled(own)}"
    if name in _SPELLINGS or not name.isidentifier():
        return _SPELLINGS.get(name, name)
    return " ".join(_SPELLINGS.get(word, word) for word in name.split("_") if word)


def spelled_measure(measure: str, attrs: Mapping[Any, Any]) -> str:
    """Return a measure in words, with the method or the correction in a result's ``attrs``."""
    if measure == "rsa" and "method" in attrs:
        return f"{spelled(measure)} ({spelled(attrs['method'])})"
    if measure in ("cka", "ensd", "pr") and attrs.get("correct", "none") != "none":
        return f"corrected {spelled(measure)}"
    return spelled(measure)


def either_side(name: object) -> str:
    """Return a name without the suffix that the second side of a comparison gives it."""
    return _OF_THE_SECOND_SIDE.sub("", str(name))
