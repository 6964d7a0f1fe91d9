"""The jobs of the two experiments. runner.py runs either list.

The sweep (`transfuse ablate`) covers every variant of both papers, and scores each once. The retest
(`transfuse retest`) trains the four variants of TransFuse's Table 6 from a random initialisation,
with the paper's loss, and scores them during training.
"""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from study.ablations.variants import RANDOM_START, SCALES, TABLE6_VARIANTS, VARIANTS, Variant
from transfuse import store
from transfuse.base.errors import InputError, require_known
from transfuse.training.recipes import Recipe, get_recipe
from transfuse.training.run_directory import WEIGHTS

_RETEST_CPU = {
    "steps": 40_000, "batch": 4, "size": 64, "view": "crop", "regions": 1, "region_size": 8,
    "network": {"depth": 2, "width": 64},
    "optimiser": "adamw", "lr": 1e-3, "weight_decay": 0.0, "warmup": 0.02, "clip": 0.5,
}  # fmt: skip
RETEST_SCALES = {  # scale -> changes to the paper's recipe
    "quick": _RETEST_CPU | {"steps": 4},
    "cpu": _RETEST_CPU,
    "paper": {"steps": SCALES["paper"]["transfuse"].steps},
}
CURVE_POINT_COUNT = 6  # a retest job is scored after all of its steps, half, a quarter, and so on


def compute_hash(content: bytes) -> str:
    """Return the first 12 hexadecimal digits of the SHA-256."""
    return hashlib.sha256(content).hexdigest()[:12]


@dataclass(frozen=True)
class Job:
    """One variant with one seed."""

    variant: Variant
    seed: int
    base_recipe: Recipe  # shared by the variants that are compared; its name is the scale
    subdirectory: Path  # relative to the experiment's output directory
    curve_steps: frozenset[int] = frozenset()  # if any, score after these steps of training

    @property
    def recipe(self) -> Recipe:
        return self.variant.build_recipe(self.base_recipe, self.seed)

    @property
    def scale(self) -> str:
        return self.base_recipe.name

    def compute_fingerprint(self) -> str:
        """Hash the job's settings. A stored result counts only if its `made_from` is this value.

        Recipe fields at their default are omitted, so that a new field invalidates nothing.
        """
        variant, defaults = self.variant, Recipe().record()
        recipe = {
            key: value for key, value in self.recipe.record().items() if value != defaults[key]
        }
        weights_hash = ""
        if variant.network == "shipped":
            weights_hash = compute_hash(store.shipped(variant.model).read_bytes())
        settings = [recipe, variant.network, variant.options, weights_hash]
        return compute_hash(hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).digest())


def format_directory_name(variant_name: str, seed: int) -> str:
    """Return a job's directory name, such as "CNN-destruction-0"."""
    return f"{re.sub(r'[^a-zA-Z0-9.]+', '-', variant_name)}-{seed}"


def list_sweep_jobs(scale: str, only: Collection[str] = ()) -> list[Job]:
    """List the sweep's jobs, by seed. If given, `only` holds the models or variants to include."""
    require_known("scale", scale, SCALES)
    known_names = dict.fromkeys(name for key in VARIANTS for name in key)
    for name in only:
        require_known("model or variant", name, known_names)
    jobs = []
    for key, variant in VARIANTS.items():
        if only and not set(key) & set(only):
            continue
        base_recipe, name = SCALES[scale][variant.model], variant.name
        if not base_recipe.identity_start:  # "X" and "X, random start" are then the same run
            name = name.replace(RANDOM_START, "")
        for seed in range(variant.seed_count):
            subdirectory = Path(variant.model, format_directory_name(name, seed))
            jobs.append(Job(variant, seed, base_recipe, subdirectory))
    return sorted(jobs, key=lambda job: job.seed)


def list_retest_jobs(
    scale: str, seed_count: int, recipe_changes: dict[str, Any], only: Collection[str] = ()
) -> list[Job]:
    """List the retest's jobs, by seed. If given, `only` holds the variants to include."""
    require_known("scale", scale, RETEST_SCALES)
    for name in only:
        require_known("variant", name, TABLE6_VARIANTS)
    base = get_recipe("transfuse", "paper", **(RETEST_SCALES[scale] | recipe_changes))
    for name, value in {"steps": base.steps, "regions": base.regions, "seeds": seed_count}.items():
        if value <= 0:
            raise InputError(f"{name} must be positive, got {value}")
    base = replace(base, name=scale, seed=0)
    curve_steps = frozenset(base.steps >> shift for shift in range(CURVE_POINT_COUNT))
    return [
        Job(
            VARIANTS["transfuse", name],
            seed,
            base,
            Path(format_directory_name(name, seed)),
            curve_steps,
        )
        for seed in range(seed_count)
        for name in reversed(TABLE6_VARIANTS)
        if not only or name in only
    ]


def validate_same_retest(base_recipe: Recipe, output_directory: Path) -> None:
    """Raise InputError if `output_directory` holds a finished run with another base recipe.

    retest.csv collects every finished run in the directory, and must not mix two experiments.
    """
    for weights_path in output_directory.glob(f"*/{WEIGHTS}"):
        stored = Recipe().record() | store.read_record(weights_path)["recipe"]
        expected = [
            VARIANTS["transfuse", name].build_recipe(base_recipe, stored["seed"]).record()
            for name in TABLE6_VARIANTS
        ]
        if stored not in expected:
            raise InputError(
                f"{output_directory} holds runs with other settings; choose another directory"
            )
