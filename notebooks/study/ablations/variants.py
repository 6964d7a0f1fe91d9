"""The variants that the ablations compare, and the scales at which they are trained.

A variant is a paper's method with at most one change. To add one, extend
`define_transfuse_variants` or `define_edge_variants`, and run `transfuse ablate` again.
Variant names, `network` values and `options` keys are stored in users' results: do not rename them.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from transfuse.training.recipes import Recipe, get_recipe

# "cpu" halves the side of TransFuse's images and subregions, so that the destroyed fraction of an
# image is unchanged. "paper" trains on as many images as the papers' ablations did.
_CPU_RECIPES = {
    "transfuse": get_recipe(
        "transfuse", "cpu", steps=2000, batch=1, network={"depth": 2}, size=128, view="resize",
        regions=4, region_size=8, settle=0.0, lr=1e-3,
    ),
    "edge": get_recipe("edge", "cpu"),
}  # fmt: skip
SCALES = {  # scale -> model -> base recipe
    "quick": {
        model: replace(recipe, name="quick", steps=10) for model, recipe in _CPU_RECIPES.items()
    },
    "cpu": _CPU_RECIPES,
    "paper": {
        "transfuse": get_recipe("transfuse", "paper", steps=math.ceil(70 * 14_000 / 64)),
        "edge": get_recipe("edge", "paper", steps=math.ceil(50 * 10_000 / 32)),
    },
}

FULL_MODEL = "transformer + destruction"  # the paper's; also N4_R16, and Table 7's "all three"
PIXEL_CONTROL = "pixels"  # the fusion rule applied to pixels, without a network
RANDOM_START, DOUBLE_STEPS = ", random start", ", twice the steps"  # suffixes of variant names
TABLE6_VARIANTS = ["CNN", "transformer", "CNN + destruction", FULL_MODEL]
TABLE6_COMPARISONS = {  # the added component -> (variant, baseline)
    "transformer, with destruction": (FULL_MODEL, "CNN + destruction"),
    "transformer, without destruction": ("transformer", "CNN"),
    "destruction": (FULL_MODEL, "transformer"),
}
# Table 8: (number of subregions, side of a subregion in pixels of a 256x256 image).
TABLE8_SETTINGS = [(1, 256), *((count, side) for count in (2, 4, 8) for side in (8, 16, 32, 64))]
TABLE8_VARIANTS = [
    FULL_MODEL if setting == (4, 16) else "N{}_R{}".format(*setting) for setting in TABLE8_SETTINGS
]
ATTENTION_LABELS = {
    "psa": "PSA", "se": "SENet", "cbam": "CBAM", "gc": "GCNet", "none": "no attention",
}  # fmt: skip

# Values of the `task` column for rows measured on validation images: under the destruction that
# all variants share, and under the one that the variant was trained on.
VALIDATION_TASK, OWN_DESTRUCTION_TASK = "photographs", "own damage"


@dataclass(frozen=True)
class Variant:
    """One row of an ablation table. The CSV files call it an `arm`."""

    model: str
    name: str
    recipe_changes: dict[str, Any] = field(default_factory=dict)
    seed_count: int = 3
    network: str = "trained"  # by the runner; or "shipped", "untrained", or "pixels" for none
    options: dict[str, Any] = field(default_factory=dict)  # for fusion: see measurements.py
    step_multiplier: int = 1  # 2 for the convergence check

    @property
    def uses_destruction(self) -> bool:
        """Whether it is trained on destroyed images, and so should learn to restore them."""
        is_trained = self.model == "transfuse" and self.network == "trained"
        return is_trained and self.recipe_changes.get("regions") != 0

    def build_recipe(self, base: Recipe, seed: int) -> Recipe:
        """Return `base` with this variant's changes and `seed`."""
        changes = dict(self.recipe_changes)
        changes["network"] = base.network | changes.get("network", {})
        if "region_size" in changes:  # specified for the paper's 256-pixel images
            changes["region_size"] = changes["region_size"] * base.size // 256
        return replace(base, seed=seed, steps=base.steps * self.step_multiplier, **changes)


def double_steps(variant: Variant) -> Variant:
    """Return the variant's convergence check: one seed, trained for twice the steps."""
    return replace(variant, name=variant.name + DOUBLE_STEPS, seed_count=1, step_multiplier=2)


def define_control(model: str, name: str, network: str, **options: Any) -> Variant:
    """Return a variant that needs no training. Only an untrained network depends on the seed."""
    return Variant(model, name, {}, 3 if network == "untrained" else 1, network, options)


def define_transfuse_variants() -> list[Variant]:
    """Return the variants of TransFuse's Tables 6 to 8, and our controls."""

    def define(name: str, seed_count: int = 3, **recipe_changes: Any) -> Variant:
        return Variant("transfuse", name, recipe_changes, seed_count)

    table6 = [
        define(FULL_MODEL),
        define("transformer", regions=0),
        define("CNN + destruction", network={"depth": 0}),
        define("CNN", network={"depth": 0}, regions=0),
    ]
    random_start = [
        define(variant.name + RANDOM_START, identity_start=False, **variant.recipe_changes)
        for variant in table6
    ]
    return [
        *table6,
        *random_start,
        define("Bezier only", probabilities=(0.6, 0.0, 0.0)),
        define("gamma only", probabilities=(0.0, 0.6, 0.0)),
        define("blur only", probabilities=(0.0, 0.0, 0.6)),
        *(
            define(name, 1, regions=count, region_size=side)
            for name, (count, side) in zip(TABLE8_VARIANTS, TABLE8_SETTINGS, strict=True)
            if name != FULL_MODEL
        ),
        *map(double_steps, (table6[0], table6[2], random_start[0])),
        define_control("transfuse", "shipped", "shipped"),
        define_control("transfuse", "shipped, stretched", "shipped", stretch=True),
        define_control("transfuse", "plane zeroed", "shipped", plane="zeroed"),
        define_control("transfuse", "plane shuffled", "shipped", plane="shuffled"),
        define_control("transfuse", "trained encoder, no decoder", "shipped", decode=False),
        define_control("transfuse", "untrained encoder, no decoder", "untrained", decode=False),
        define_control("transfuse", PIXEL_CONTROL, "pixels"),
        define_control("transfuse", "pixels, stretched", "pixels", stretch=True),
    ]


def define_edge_variants() -> list[Variant]:
    """Return the variants of the edge paper's ablations, and our controls."""
    loss_weights = [(20.0, 1.0, 1.0), (1.0, 20.0, 0.0), (1.0, 20.0, 20.0), (1.0, 1e3, 0.0)]
    attention_variants = [
        Variant("edge", name, {} if name == "psa" else {"network": {"attention": name}})
        for name in ATTENTION_LABELS  # "psa" is the paper's network and loss (1, 20, 1)
    ]
    return [
        *attention_variants,
        *(
            Variant("edge", "loss {:g} {:g} {:g}".format(*weights), {"loss_weights": weights})
            for weights in loss_weights
        ),
        *map(double_steps, attention_variants),
        *(
            define_control("edge", f"{rule} rule, {network}", network, rule=rule)
            for network in ("shipped", "untrained", "pixels")
            for rule in ("edge", "sf")
        ),
        *(
            define_control("edge", f"area {area:g}", "shipped", area=area)
            for area in (0, 0.001, 0.03, 0.1)
        ),
        define_control("edge", "refined", "shipped", refine=True),
    ]


VARIANTS = {
    (variant.model, variant.name): variant
    for variant in (*define_transfuse_variants(), *define_edge_variants())
}
