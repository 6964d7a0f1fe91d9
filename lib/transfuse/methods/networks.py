"""Loading the network that a method uses."""

from typing import Any

from transfuse import store
from transfuse.base.devices import select_device
from transfuse.base.errors import InputError
from transfuse.base.files import PathLike
from transfuse.methods import METHODS


def load_network(method: str, weights: PathLike | None, device: str) -> Any:
    """Return the shared, frozen network in the file `weights`, or the one shipped for `method`."""
    path = weights or store.shipped(METHODS[method].weights)
    if method == "densefuse":
        if store.read_record(path)["recipe"]["network"].get("attention") != "none":
            raise InputError(
                f"{path}: densefuse needs an edge network trained with attention 'none'"
            )
    model = "edge" if method in ("sesf", "densefuse") else method
    return store.load(path, model, select_device(device))
