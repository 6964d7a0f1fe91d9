"""Reading the experiments' tables, and computing paired gains with their uncertainty."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from study import RESULTS
from study.ablations.variants import (
    DOUBLE_STEPS,
    FULL_MODEL,
    OWN_DESTRUCTION_TASK,
    PIXEL_CONTROL,
    RANDOM_START,
    SCALES,
    VALIDATION_TASK,
)
from study.scores.tables import compute_interval

LOWER_IS_BETTER = {"q_cv", "wrong", "raw_wrong"}
Tasks = str | Collection[str] | None  # None: every task on which the metric is measured


@dataclass
class Effect:
    """The gains of a variant over its baseline, (seeds, scenes). Positive is always better."""

    gains: np.ndarray
    drift: float = 0.0  # the absolute change in the score when the training steps are doubled

    @cached_property
    def interval(self) -> tuple[float, float, float]:
        """The mean gain, and the ends of its 95% bootstrap interval over the scenes."""
        return compute_interval(self.gains.mean(axis=0))

    @property
    def mean(self) -> float:
        """The mean gain over seeds and scenes."""
        return float(self.gains.mean())

    @property
    def seed_means(self) -> np.ndarray:
        """The mean gain of each seed."""
        return np.asarray(self.gains.mean(axis=1))

    @property
    def evidence_range(self) -> tuple[float, float]:
        """The bootstrap interval, widened to contain every seed's mean, and then by the drift."""
        _, low, high = self.interval
        return min(low, *self.seed_means) - self.drift, max(high, *self.seed_means) + self.drift

    def get_verdict(self, reported_gain: float = 0.0) -> str:
        """Judge the claim that the variant is better, by `reported_gain` if the paper gives one."""
        low, high = self.evidence_range
        if low > 0:
            return "reproduced"
        if high < max(0, reported_gain / 2):
            return "not reproduced"
        return "undecided"


class ScoreTable:
    """A table with one row per variant (the `arm` column), seed, task and scene."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self.rows = rows

    def restrict_focus_to_lytro(self) -> "ScoreTable":
        """Return the table with only the 20 Lytro pairs for focus, as in TransFuse's tables."""
        return ScoreTable(self.rows.query("task != 'focus' or scene.str.startswith('lytro')"))

    def get_scores(self, variant: str, metric: str, tasks: Tasks = None) -> pd.DataFrame:
        """Return one metric, with a row per seed and a column per (task, scene)."""
        rows = self.rows[self.rows["arm"] == variant]
        if tasks is None:
            tasks = self.rows["task"][self.rows[metric].notna()].unique()
        rows = rows[rows["task"].isin([tasks] if isinstance(tasks, str) else tasks)]
        return rows.pivot(index="seed", columns=["task", "scene"], values=metric)

    def compute_mean(self, variant: str, metric: str, tasks: Tasks = None) -> float:
        """Return the mean of one metric over seeds and scenes."""
        return float(self.get_scores(variant, metric, tasks).to_numpy().mean())

    def compute_effect(
        self, variant: str, baseline: str, metric: str = "q_abf", tasks: Tasks = None
    ) -> Effect:
        """Return the gains, paired by seed and scene. A single seed is paired with every seed."""
        names = variant, baseline
        scores, baseline_scores = (self.get_scores(name, metric, tasks) for name in names)
        sign = -1 if metric in LOWER_IS_BETTER else 1
        gains = sign * (scores.to_numpy() - baseline_scores[scores.columns].to_numpy())
        return Effect(gains, max(self.compute_drift(name, metric, tasks) for name in names))

    def compute_drift(self, variant: str, metric: str, tasks: Tasks = None) -> float:
        """Return the absolute change in the mean score over a doubling of the training steps."""
        return 0.0

    def tabulate_metrics(
        self, variants: Collection[str], metrics: Collection[str], task: str
    ) -> pd.DataFrame:
        """Return mean scores on one task, with a row per variant and a column per metric."""
        columns = {
            metric: [self.compute_mean(variant, metric, task) for variant in variants]
            for metric in metrics
        }
        return pd.DataFrame(columns, index=list(variants))

    def tabulate_tasks(self, variants: Collection[str], metric: str = "q_abf") -> pd.DataFrame:
        """Return a row per variant: its mean on each task, and the range of its seeds' means."""
        rows = {}
        for variant in variants:
            scores = self.get_scores(variant, metric)
            rows[variant] = scores.mean().groupby("task", sort=False).mean()
            rows[variant]["seed range"] = np.ptp(scores.mean(axis=1)) if len(scores) > 1 else np.nan
        return pd.DataFrame(rows).T.rename_axis(columns=None)

    def compute_restoration_db(self, variant: str) -> float:
        """Return by how many dB the network lowers the squared error in destroyed subregions.

        This is measured on the destruction that the variant was trained on.
        """
        tasks = self.rows.loc[self.rows["arm"] == variant, "task"]
        task = OWN_DESTRUCTION_TASK if (tasks == OWN_DESTRUCTION_TASK).any() else VALIDATION_TASK
        before, after = (self.compute_mean(variant, column, task) for column in ("before", "after"))
        return float(10 * np.log10(before / after))


class Experiment(ScoreTable):
    """A table of trained variants, each of which saw `image_count` images of side `image_size`."""

    def __init__(
        self, rows: pd.DataFrame, model: str, scale: str, image_count: int, image_size: int
    ) -> None:
        super().__init__(rows)
        self.model, self.scale = model, scale
        self.image_count, self.image_size = image_count, image_size

    @property
    def has_paper_budget(self) -> bool:
        """Whether training saw at least the paper's number and size of images, at any `scale`."""
        paper = SCALES["paper"][self.model]
        return self.image_count >= paper.steps * paper.batch and self.image_size >= paper.size

    def describe_budget(self) -> str:
        """Return a sentence that states the training budget, to accompany a table."""
        paper = SCALES["paper"][self.model]
        return (
            f"Scale `{self.scale}`: {self.image_count:,} training images of "
            f"{self.image_size}x{self.image_size} pixels per run, against the paper's "
            f"{round(paper.steps * paper.batch, -3):,} of {paper.size}x{paper.size}."
        )


class Ablations(Experiment):
    """One model's rows of the sweep's `ablation_*.csv` in `directory`."""

    def __init__(self, model: str, directory: Path = RESULTS) -> None:
        rows = pd.read_csv(directory / f"ablation_{model.replace('-', '_')}.csv")
        if "loss" in rows:  # in decibels, so that no single image dominates the mean
            rows["loss_db"] = -10 * np.log10(rows["loss"].clip(lower=1e-9))
        self.runs = pd.read_csv(directory / "ablation_runs.csv").query("model == @model")
        self.trained_variants = list(self.runs.dropna(subset="step")["arm"].unique())
        scale = str(self.runs["scale"].iloc[0])
        image_count = image_size = 0  # unknown for a model that only an earlier release swept
        if self.trained_variants and (recipe := SCALES[scale].get(model)):
            image_count, image_size = int(self.runs["step"].min()) * recipe.batch, recipe.size
        super().__init__(rows, model, scale, image_count, image_size)

    def compute_drift(self, variant: str, metric: str, tasks: Tasks = None) -> float:
        """Compare seed 0 with its run of twice the steps.

        A variant without one uses that of the first variant with the same initialisation.
        """
        trained = self.trained_variants
        if variant not in trained:
            return 0.0
        doubled = [name for name in trained if name + DOUBLE_STEPS in trained]
        if variant not in doubled:
            is_random = variant.endswith(RANDOM_START)
            variant = next(name for name in doubled if name.endswith(RANDOM_START) == is_random)
        before, after = (
            self.get_scores(name, metric, tasks).loc[0]
            for name in (variant, variant + DOUBLE_STEPS)
        )
        return abs(float((after - before).mean(skipna=False)))


class Retest(Experiment):
    """The retest.csv in `directory`: `rows` at the end of training, and `history` during it."""

    def __init__(self, directory: Path = RESULTS) -> None:
        rows = pd.read_csv(directory / "retest.csv")
        self.curve_points = sorted(map(int, rows["images"].dropna().unique()))  # images seen
        first_point, last_point = self.curve_points[0], self.curve_points[-1]
        rows["images"] = rows["images"].fillna(last_point)  # the pixel control is not trained
        scale, image_size = rows["scale"].iloc[0], int(rows["side"].iloc[0])
        final_rows = rows[rows["images"] == last_point]
        super().__init__(final_rows, "transfuse", scale, last_point, image_size)
        curve_scenes = rows.loc[rows["images"] == first_point, ["task", "scene"]]
        self.history = rows.merge(curve_scenes.drop_duplicates())

    def get_curve_point(self, image_count: int) -> ScoreTable:
        """Return the scores after `image_count` images, on the scenes scored at every point."""
        return ScoreTable(self.history[self.history["images"] == image_count])

    def compute_drift(self, variant: str, metric: str, tasks: Tasks = None) -> float:
        """Compare the end of training with its halfway point."""
        if variant == PIXEL_CONTROL:
            return 0.0
        before, after = (
            self.get_curve_point(image_count).get_scores(variant, metric, tasks)
            for image_count in self.curve_points[-2:]
        )
        return abs(float((after - before).to_numpy().mean()))

    def compute_curves(self) -> pd.DataFrame:
        """Return mean `q_abf`, `clean_db` and `repair_db` by `arm`, `seed` and `images`."""
        groups = self.history.groupby(["arm", "seed", "images"])
        table = groups[["q_abf", "clean_db", "before", "after"]].mean()
        table["repair_db"] = 10 * np.log10(table.pop("before") / table.pop("after"))
        return table.reset_index()

    def describe_budget(self) -> str:
        seed_count = len(self.get_scores(FULL_MODEL, "q_abf"))
        return f"{super().describe_budget()} Seeds: {seed_count}."


def read_reported_ablation(table_number: int) -> pd.DataFrame:
    """Return TransFuse's Table 6, 7 or 8 as published, errata included, by task and variant."""
    rows = pd.read_csv(RESULTS / "printed_ablations.csv")
    return rows[rows["table"] == table_number].drop(columns="table").set_index(["task", "arm"])
