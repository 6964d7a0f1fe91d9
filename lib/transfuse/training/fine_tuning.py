"""The initial weights of a fine-tuning run, and the defaults that follow from them."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from transfuse import store
from transfuse.base.errors import InputError
from transfuse.base.files import PathLike
from transfuse.training.recipes import Recipe, get_recipe


def list_shipped_names() -> list[str]:
    """Return the names of the shipped weights, which `init` accepts in place of a path."""
    return sorted(path.stem for path in store.WEIGHTS_DIRECTORY.glob("*.safetensors"))


@dataclass(frozen=True)
class InitialWeights:
    """A weights or checkpoint file from which a run starts."""

    path: Path
    recipe_fields: dict[str, Any]

    @classmethod
    def open(cls, init: PathLike) -> "InitialWeights":
        """Read the header of `init`, which is a path or the name of shipped weights."""
        path, names = Path(init).expanduser(), list_shipped_names()
        if not path.is_file():
            if str(init) not in names:
                raise InputError(f"init: {init} is neither a file nor one of {', '.join(names)}")
            path = store.shipped(str(init))
        return cls(path, store.read_record(path)["recipe"])

    def adapt_recipe(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with these weights' network arguments. Raises if it names others."""
        model, arguments = self.recipe_fields["model"], self.recipe_fields["network"]
        if recipe.model != model:
            raise InputError(f"init: {self.path} is for model {model}, not {recipe.model}")
        if recipe.network and recipe.network != arguments:
            raise InputError(f"init: {self.path} has network {arguments}, not {recipe.network}")
        return replace(recipe, network=arguments, identity_start=False)

    def load_into(self, network: nn.Module) -> None:
        """Copy the weights into `network`, which `adapt_recipe`'s result must have built."""
        network.load_state_dict(store.load(self.path).state_dict())

    def describe(self) -> dict[str, str]:
        """Return the file's name and hash, for the run's record."""
        digest = hashlib.sha256(self.path.read_bytes()).hexdigest()
        return {"file": self.path.name, "sha256": digest}


def resolve_recipe(
    model: str | None, name: str | None, init: PathLike | None, /, **changes: Any
) -> Recipe:
    """Like `get_recipe`, with defaults for an empty `model` or `name`.

    With `init`, they are its model and "finetune"; otherwise "transfuse" and "quick".
    """
    if not init:
        return get_recipe(model or "transfuse", name or "quick", **changes)
    model = model or InitialWeights.open(init).recipe_fields["model"]
    return get_recipe(model, name or "finetune", **changes)
