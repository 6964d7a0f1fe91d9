"""The generated blocks of docs/speed.md and the README's timings. See `study.pages`."""

from collections.abc import Callable

import pandas as pd

from study.scores.tables import format_markdown, format_table
from study.speed import stored_times
from study.speed.stored_times import read_timings, tabulate_against_baseline


def format_value(value: object) -> str:
    """Format a float to two significant digits, or as an integer from 10 up. NaN is empty."""
    if pd.isna(value):
        return ""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if value >= 9.95 else f"{value:#.2g}"


def format_timings(table: pd.DataFrame) -> str:
    """Format a table of timings as Markdown."""
    return format_markdown(table.astype(object).map(format_value))


def format_hardware() -> str:
    """List the hardware on which the stored rows were measured."""
    return ", ".join(f"`{name}`" for name in read_timings("api")["hardware"].unique()) + "\n"


def format_headline() -> str:
    """Summarise the three whole jobs in one sentence."""
    ratio = read_timings("real").query("not copies > 1").set_index("scene")["ratio"]
    return (
        "From a cold start on two cores, the command takes "
        f"{ratio['phone_12mp']:.2f} of the time of `align_image_stack` + `enfuse` on a "
        f"12-megapixel bracket, {ratio['pcb']:.2f} on a 3-megapixel focus stack, and "
        f"{ratio['SecretBeach']:.2f} on a small bracket, where importing PyTorch dominates.\n"
    )


def format_by_size() -> str:
    """Format each method's ratio to Mertens by size, with absolute figures at 24 megapixels."""
    table, rows = stored_times.tabulate_mertens_ratios(), read_timings("api").query("count == 2")
    largest = rows.query("size == '6000x4000'").set_index(["method", "task"])
    table["seconds at 24 MP"], table["peak MB at 24 MP"] = largest["seconds"], largest["peak_mb"]
    table = table.reset_index()
    baseline_seconds = rows.groupby("size")["yardstick_seconds"].median()
    table.loc[len(table)] = pd.Series({"method": "*Mertens, seconds*", **baseline_seconds})
    return format_timings(table.reset_index(drop=True))


def format_by_frame_count() -> str:
    """Format the time per frame and the peak memory against the number of frames."""
    rows = read_timings("api").query("size == '520x520' and task == 'focus'").astype({"count": int})
    columns = {"ms per frame": rows["seconds"] / rows["count"] * 1e3, "peak MB": rows["peak_mb"]}
    table = (
        rows.assign(**columns).pivot_table(list(columns), "method", "count", sort=False).dropna()
    )
    table.columns = [f"{name}, {count}" for name, count in table.columns]
    return format_timings(table)


def format_commands() -> str:
    """Format the command's timings on simulated frames, and that of `--help`."""
    table = tabulate_against_baseline(
        "command", "import torch", ["method", "task", "count", "size"]
    )
    help_seconds = read_timings("usage")["seconds"].item()
    return f"{format_timings(table)}\n`transfuse --help` takes {help_seconds:.2f} s.\n"


def format_h100_estimate() -> str:
    """Format the roofline estimate of training throughput on one H100."""
    work, seconds = read_timings("training").iloc[-1], stored_times.estimate_h100_seconds()
    rates = pd.Series({f"{f:.0%}": f / sum(seconds.values()) for f in (1, 0.75, 0.5)})
    columns = {
        "estimated images/s": rates.round(-2),
        "minutes for the paper's schedule": 70 * 70_000 / rates / 60,
    }
    return (
        f"One image costs {work['flops'] / 1e9:.0f} GFLOP and moves {work['bytes'] / 1e9:.2f} GB. "
        f"At an H100's peak rates they take {seconds['flops'] * 1e3:.2f} and "
        f"{seconds['bytes'] * 1e3:.2f} ms.\n\n"
        f"{format_table(pd.DataFrame(columns), '{:.0f}', 'fraction of peak rates')}"
    )


def format_cases(interface: str, baseline: str, *case_columns: str) -> str:
    """Format the stored rows of one benchmark."""
    return format_timings(tabulate_against_baseline(interface, baseline, case_columns))


BLOCKS: dict[str, Callable[[], str]] = {
    "hardware": format_hardware,
    "speed_headline": format_headline,
    "real_jobs": lambda: format_cases("real", "enfuse", "task", "scene", "count", "copies"),
    "features": lambda: format_cases("feature", "", "job", "size"),
    "by_size": format_by_size,
    "by_frames": format_by_frame_count,
    "against_eager": lambda: format_cases("plain", "eager", "method", "size"),
    "public_pairs": lambda: format_timings(stored_times.tabulate_public_pairs()),
    "commands": format_commands,
    "scoring": lambda: format_cases("scoring", "", "size"),
    "training": lambda: format_timings(stored_times.tabulate_training().rename(str)),
    "h100_estimate": format_h100_estimate,
}
