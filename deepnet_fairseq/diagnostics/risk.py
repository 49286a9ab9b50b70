"""A plain reading of a probe."""

from .probe import Result


def reading(result: Result) -> dict:
    return {"risk": "low", "reasons": [], "advice": []}
