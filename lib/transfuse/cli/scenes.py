"""Finding the scenes in users' directories, and processing each of them despite failures."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from transfuse.base.errors import InputError
from transfuse.cli.failures import describe_error
from transfuse.cli.options import print_error
from transfuse.io.bursts import group_into_scenes
from transfuse.io.discovery import list_directory, list_frames, list_images
from transfuse.io.signature import has_output_signature

T = TypeVar("T")
Scenes = dict[str, list[Path]]  # each scene's inputs, by name
Candidates = dict[str, list[list[Path]]]  # by scene name, all inputs of that name in one directory


def index_by_stem(directory: Path) -> Candidates:
    """Group a directory's images by their names without the suffix."""
    candidates = defaultdict(list)
    for path in list_images(directory):
        candidates[Path(path.name.removesuffix(".gz")).stem].append([path])
    return candidates


def index_by_scene(
    directory: Path, result_directory: Path, task: str, count: int | None
) -> tuple[Candidates, list[str]]:
    """Return the scenes among a directory's subdirectories and shots, and any problems."""
    candidates, problems = defaultdict(list), []
    for path in list_directory(directory):
        try:
            if path.is_dir() and path.resolve() != result_directory.resolve() and list_images(path):
                candidates[path.name].append([path])
        except InputError as error:
            problems.append(str(error))
    groups, shot_problems = group_into_scenes(list_frames(directory), task, count)
    for paths in groups:
        name = paths[0].stem if len(paths) == 1 else f"{paths[0].stem}-{paths[-1].stem}"
        candidates[name].append(paths)
    return candidates, problems + shot_problems


def find_scenes(
    directories: list[Path],
    result_directory: Path,
    task: str,
    count: int | None = None,
    fused: bool = False,
) -> tuple[Scenes, list[str]]:
    """Return each complete scene's inputs, and a message for each file that is in no scene.

    One directory holds whole scenes. Several hold one file of each scene, matched by name and
    never by order. If `fused` is true, each scene's file in `result_directory` is appended.
    """
    if len(directories) == 1:
        candidates, problems = index_by_scene(directories[0], result_directory, task, count)
        columns = [(directories[0], candidates)]
    else:
        columns, problems = [(path, index_by_stem(path)) for path in directories], []
    if fused:
        columns.append((result_directory, index_by_stem(result_directory)))
    scenes = {}
    for name in dict.fromkeys(name for _, candidates in columns for name in candidates):
        matches = [paths for _, candidates in columns for paths in candidates.get(name, [])]
        if missing := [str(path) for path, candidates in columns if name not in candidates]:
            problems.append(f"{matches[0][0]}: has no partner in {' or '.join(missing)}")
        elif len(matches) > len(columns):
            listing = " and ".join(str(paths[0]) for paths in matches)
            problems.append(f"{listing}: have the same name, so the scene is ambiguous")
        else:
            scenes[name] = [path for paths in matches for path in paths]
    if not scenes:
        example = f" ({problems[0]})" if problems else ""
        raise InputError(f"no scenes in {', '.join(map(str, directories))}{example}")
    return scenes, problems


def list_scene_files(scenes: Scenes) -> Iterator[Path]:
    """Iterate over the files of all scenes, including those inside a scene's directory."""
    for inputs in scenes.values():
        for path in inputs:
            yield from list_directory(path) if path.is_dir() else [path]


def validate_output_directory(output_directory: Path, directories: list[Path]) -> None:
    """Refuse an output directory that is an input directory, or a scene inside the only one."""
    if not output_directory.is_dir():
        return
    holds_inputs = any(path.is_dir() and path.samefile(output_directory) for path in directories)
    if not holds_inputs and len(directories) == 1:
        subdirectories = filter(Path.is_dir, list_directory(directories[0]))
        if any(map(output_directory.samefile, subdirectories)):
            holds_inputs = not all(map(has_output_signature, list_images(output_directory)))
    if holds_inputs:
        raise InputError(
            f"{output_directory}: holds inputs; choose another directory for the results"
        )


def process_scenes(
    scenes: Scenes, problems: list[str], process: Callable[[str, list[Path]], T]
) -> tuple[dict[str, T], int]:
    """Call `process(name, inputs)` on each scene. Return its results and the number of failures.

    Each of `problems`, and each scene that raises, counts as a failure and is printed as one line.
    """
    for problem in problems:
        print_error(problem)
    results = {}
    for name, inputs in tqdm(scenes.items(), "scenes", delay=1, leave=False, disable=None):
        try:
            results[name] = process(name, inputs)
        except Exception as error:  # whatever the cause, the other scenes may succeed
            print_error(f"{name}: {describe_error(error)}")
    return results, len(problems) + len(scenes) - len(results)
