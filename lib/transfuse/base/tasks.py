"""The four fusion tasks and their defaults."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """The defaults of one fusion task."""

    method: str  # the default method; the evidence is in docs/results.md
    single_modality: bool  # frames share an intensity range and are registered by default


TASKS = {
    "infrared": Task("learned-pyramid", single_modality=False),
    "medical": Task("learned-pyramid", single_modality=False),
    "exposure": Task("learned-pyramid", single_modality=True),
    "focus": Task("learned-pyramid", single_modality=True),
}
