"""The 25 fusion metrics. docs/metrics.md says which public version each one follows."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from transfuse.base.errors import require_known
from transfuse.metrics import features, gradients, perception, phase, statistics, structure
from transfuse.metrics.common import Array, UndefinedMetricError


@dataclass(frozen=True)
class Metric:
    """A function of the 8-bit (H, W) sources A and B and the fused image F, and its description."""

    compute: Callable[..., float]
    label: str
    publication: str
    smallest: int = 1  # the shortest side, in pixels, on which the metric is defined
    higher_is_better: bool = True
    # The part of the work that needs only A and B. `compute` takes it as its keyword `analyse`.
    analyse_sources: Callable[[Array, Array], object] | None = None

    def __call__(self, A: Array, B: Array, F: Array) -> float:
        """Return a finite score, or raise UndefinedMetricError."""
        if min(F.shape) < self.smallest:
            raise UndefinedMetricError(f"it needs at least {self.smallest} pixels on each side")
        with np.errstate(all="ignore"):
            value = float(self.compute(*map(np.ascontiguousarray, (A, B, F))))
        if not math.isfinite(value):
            raise UndefinedMetricError("it is 0/0 without any contrast")
        return value


Names = str | Iterable[str] | None
FMI_PUBLICATION = "Haghighat and Razian 2014"
METRICS = {
    metric.compute.__name__: metric
    for metric in (
        Metric(statistics.en, "EN", "Shannon 1948"),
        Metric(statistics.sd, "SD", "Rao 1997"),
        Metric(statistics.mi, "MI", "Qu, Zhang and Yan 2002"),
        Metric(statistics.q_mi, "Q_MI", "Hossny, Nahavandi and Creighton 2008"),
        Metric(statistics.q_ncie, "Q_NCIE", "Wang, Shen and Zhang 2005"),
        Metric(statistics.psnr, "PSNR", "Jagalingam and Hegde 2015"),
        Metric(statistics.ag, "AG", "Cui et al. 2015", 2),
        Metric(statistics.sf, "SF", "Eskicioglu and Fisher 1995"),
        Metric(statistics.scd, "SCD", "Aslantas and Bendes 2015"),
        Metric(gradients.q_abf, "Q_AB/F", "Xydeas and Petrović 2000"),
        Metric(gradients.q_g, "Q_G", "Xydeas and Petrović 2000"),
        Metric(gradients.n_abf, "N_AB/F", "Shreyamsha Kumar 2013", 2, higher_is_better=False),
        Metric(gradients.q_m, "Q_M", "Wang and Liu 2008", 4),
        Metric(
            phase.q_p,
            "Q_P",
            "Zhao, Laganière and Liu 2007",
            2,
            analyse_sources=phase.analyse_sources,
        ),
        Metric(structure.ssim, "SSIM", "Wang et al. 2004", 11),
        Metric(structure.q_y, "Q_Y", "Yang, Zhang, Wang and Liu 2008", 7),
        Metric(structure.mef_ssim, "MEF-SSIM", "Ma, Zeng and Wang 2015", 44),
        Metric(perception.viff, "VIFF", "Han, Cai, Cao and Xu 2013", 41),
        Metric(perception.vifp_sum, "VIF", "Sheikh and Bovik 2006", 41),
        Metric(perception.q_cv, "Q_CV", "Chen and Varshney 2007", higher_is_better=False),
        Metric(
            perception.q_cb,
            "Q_CB",
            "Chen and Blum 2009",
            analyse_sources=perception.analyse_sources,
        ),
        Metric(features.fmi_pixel, "FMI (pixel)", FMI_PUBLICATION, 3),
        Metric(features.fmi_gradient, "FMI (gradient)", FMI_PUBLICATION, 3),
        Metric(features.fmi_dct, "FMI (DCT)", FMI_PUBLICATION, 3),
        Metric(
            features.fmi_wavelet, "FMI", FMI_PUBLICATION, analyse_sources=features.analyse_sources
        ),
    )
}
TRANSFUSE_NINE = (
    "fmi_wavelet", "q_ncie", "q_m", "q_abf", "q_p", "mef_ssim", "q_y", "viff", "q_cv",
)  # fmt: skip
EDGE_SEVEN = ("mi", "ssim", "psnr", "ag", "sf", "q_mi", "q_abf")


def validate_metric_names(names: Names) -> list[str]:
    """Return `names` as a list, or all 25 for None. An unknown name raises InputError."""
    selected = list(METRICS if names is None else [names] if isinstance(names, str) else names)
    for name in selected:
        require_known("metric", name, METRICS)
    return selected


def compute_metrics(
    A: Array, B: Array, F: Array, names: Names = None, metrics: Mapping[str, Metric] = METRICS
) -> tuple[dict[str, float], dict[str, str]]:
    """Score 8-bit (H, W) images. Returns the values by name, and the reason for each NaN."""
    values, reasons = {}, {}
    for name in validate_metric_names(names):
        try:
            values[name] = metrics[name](A, B, F)
        except UndefinedMetricError as error:
            values[name], reasons[name] = math.nan, str(error)
    return values, reasons


def bind_metrics_to_pair(A: Array, B: Array, single_precision: bool = False) -> dict[str, Metric]:
    """Return `METRICS` for scoring several results of one pair: A and B are analysed only once.

    With `single_precision`, Q_P filters in float32, which halves its time. See docs/metrics.md.
    """
    analyse_phase = partial(phase.analyse_sources, single_precision=single_precision)
    metrics = METRICS | {"q_p": replace(METRICS["q_p"], analyse_sources=analyse_phase)}

    def bind_metric(metric: Metric) -> Metric:
        if metric.analyse_sources is None:
            return metric
        get_analysis = cache(partial(metric.analyse_sources, A, B))
        return replace(metric, compute=partial(metric.compute, analyse=lambda *_: get_analysis()))

    return {name: bind_metric(metric) for name, metric in metrics.items()}
