"""Upgrading files of earlier formats, which differ from format 5 only in the learned rule.

A migrated network predicts the logits and gains that it always did, and a migrated checkpoint
resumes from its step. docs/data.md lists what each format changed.
"""

import re
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Tensors = dict[str, Tensor]
Recipe = dict[str, Any]  # as a record holds it
FORMAT_1_SWITCHES = ("told", "formula")  # arguments of that rule, which ablations turned off
FORMAT_2_LAYERS = {"see": "input_conv", "think": "encoder_conv", "decide": "decoder_conv"}
FORMAT_2_FILM_ROWS = {"infrared": [0, 4], "medical": [1], "exposure": [2], "focus": [3]}
MULTIMODAL_NAME = re.compile(r"(network|optimiser)\.(infrared|medical)\.unet\.")
MULTIMODAL_CHANNELS = {"infrared": (15, 16), "medical": (13, 15)}  # inputs, and finest outputs
FORMAT_2_NAME = re.compile(r"(network|optimiser)\.levels\.(\d)\.(\w+)(.*)")
CHANGED_RECIPE_FIELDS = ("steps", "size", "lr", "real_pairs")


def convert_network_options(options: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the arguments of `LearnedRule` that build what `options` did in format `version`."""
    if version == 3:
        return {"base_octaves": 4} | options
    coarse = options.get("coarse", 32)
    widths = {"fine": 16, "coarse": coarse, "focus_coarse": coarse, "levels": 5, "focus_levels": 5}
    return widths | {"halvings": 0, "base_octaves": 0} | options


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return a file's record with the arguments that build its network in this release."""
    recipe = record["recipe"]
    if record["format"] >= 4 or recipe["model"] != "learned-pyramid":
        return record
    options = {k: v for k, v in recipe["network"].items() if k not in FORMAT_1_SWITCHES}
    network = convert_network_options(options, record["format"])
    return record | {"recipe": recipe | {"network": network}}


def get_resumed_fields(stored: Recipe, requested: Recipe, named: Recipe) -> Recipe:
    """Return the recipe fields that a run from an earlier release keeps when it is resumed.

    `stored` is the run's recipe, `requested` the one asked for now, and `named` this release's
    recipe of that name. The learned pyramid's named recipes have changed, and the command that
    began a run must still resume it. So a field that the command leaves unset keeps its value.
    """
    network = stored["network"]
    earlier_networks = [convert_network_options(requested["network"], n) for n in (2, 3)]
    if stored["model"] != "learned-pyramid" or network not in earlier_networks:
        return {}
    unset = [name for name in CHANGED_RECIPE_FIELDS if requested[name] == named[name]]
    kept = {name: stored[name] for name in unset if name in stored} | {"network": network}
    return kept if "real_pairs" in stored else kept | {"real_pairs": 0.0}  # format 1 had none


def migrate_tensors(tensors: Tensors, record: dict[str, Any]) -> Tensors:
    """Return a file's parameters and optimiser state in format 5. `record` is as stored."""
    if record["format"] >= 5 or record["recipe"]["model"] != "learned-pyramid":
        return tensors
    if record["format"] == 1:
        options = record["recipe"]["network"]
        tensors = {name: convert_1_to_2(name, x, options) for name, x in tensors.items()}
    if record["format"] <= 2:
        tensors = split_by_task(tensors, record["format"])
    tensors = {name: add_tone_channels(name, x) for name, x in tensors.items()}
    if record["format"] == 4:
        return tensors | {"network.exposure.near_white": torch.tensor(0.9)}
    return tensors | {
        "network.infrared.max_amplification": torch.tensor(1.0),
        "network.medical.max_amplification": torch.tensor(1.0),
        "network.exposure.shadow_lift": torch.tensor(0.0),
        "network.exposure.near_white": torch.tensor(0.0),
    }


def split_by_task(tensors: Tensors, version: int) -> Tensors:
    """Return format 3's four rules, from the U-Net that all tasks shared in format `version`."""
    migrated: Tensors = {}
    for task in FORMAT_2_FILM_ROWS:
        migrated |= dict(convert_2_to_3(name, x, task) for name, x in tensors.items())
    # Format 3 starts from classical rules. These values turn them off, except for the focus
    # priors and the highlight headroom, which format 2's release applied after the network.
    return migrated | {
        "network.infrared.maximum_logits": torch.full((7,), -1e4),
        "network.medical.maximum_logits": torch.full((7,), -1e4),
        "network.infrared.headroom": torch.tensor(0.0),
        "network.medical.headroom": torch.tensor(0.0),
        "network.exposure.prior_weights": torch.zeros(7),
        "network.exposure.headroom": torch.tensor(0.3 if version == 2 else 0.0),
        "network.focus.prior_weights": torch.tensor([16.0, 4.0, 3.0]),
    }


def convert_1_to_2(name: str, x: Tensor, options: dict[str, Any]) -> Tensor:
    """Add two input features of weight 0, the thermal image's condition, and gains of 1."""
    if not x.ndim:  # the optimiser's step count
        return x
    is_conditioned, has_formula = (options.get(switch, True) for switch in FORMAT_1_SWITCHES)
    if ".see.weight" in name:
        return F.pad(x, (0, 0, 0, 0, 0, 2))
    if ".task" in name:
        return x[[0, 1, 2, 3, 0] if is_conditioned else [0] * 5]
    if "levels.0.head" in name:
        if not has_formula:  # the two finest levels took the logits of the third
            x = torch.cat([x[:1], x[:1], x[:1], torch.zeros_like(x[3:])])
        return torch.cat([x, torch.zeros_like(x[:2])])
    if ".head" in name:
        return torch.cat([x, torch.zeros_like(x)])
    return x


def convert_2_to_3(name: str, x: Tensor, task: str) -> tuple[str, Tensor]:
    """Return the name and value, in one task's U-Net, of a tensor of the U-Net that all shared."""
    match = FORMAT_2_NAME.fullmatch(name)
    if match is None:
        return name, x
    section, level, layer, rest = match.groups()
    if layer == "task":
        layer, x = "film", x[FORMAT_2_FILM_ROWS[task]] if x.ndim else x
    elif layer == "head" and x.ndim and level == "0":
        # Two coefficients are new, before the gains, and the floor, which a low logit turns off.
        zeros, floor = torch.zeros_like(x[:2]), -100 * (name == "network.levels.0.head.bias")
        x = torch.cat([x[:7], zeros, x[7:], zeros[:1] + floor])
        x = x[: {"focus": 9, "exposure": 11}.get(task, 12)]
    elif layer == "head" and x.ndim and (task == "focus" or level == "4"):
        x = x[:1]  # these gains were never used
    return f"{section}.{task}.unet.{level}.{FORMAT_2_LAYERS.get(layer, layer)}{rest}", x.clone()


def add_tone_channels(name: str, x: Tensor) -> Tensor:
    """Give a multimodal rule the inputs that it lacks, of weight 0, and tone maps that are off."""
    if not x.ndim or not (match := MULTIMODAL_NAME.match(name)):
        return x
    input_count, output_count = MULTIMODAL_CHANNELS[match[2]]
    if ".input_conv.weight" in name:
        return F.pad(x, (0, 0, 0, 0, 0, input_count - x.shape[1]))
    if ".unet.0.head." in name:
        is_bias = name.startswith("network.") and name.endswith(".bias")
        return torch.cat([x, torch.zeros_like(x[: output_count - len(x)]) - 100 * is_bias])
    return x
