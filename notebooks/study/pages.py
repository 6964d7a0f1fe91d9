"""The figures that the README and docs quote. `make docs` rewrites them from data/results.

A page holds a block between `<!-- name -->` and `<!-- end -->`, where name is a key of BLOCKS.
"""

import re

from study import CHECKOUT
from study.ablations import report as ablations
from study.scores import report as scores
from study.speed import report as speed
from transfuse.base.files import write_atomically

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
BLOCKS = ablations.BLOCKS | scores.BLOCKS | speed.BLOCKS


def fill_generated_blocks(text: str) -> str:
    """Return the page `text` with each of its blocks regenerated."""
    pattern = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    return pattern.sub(lambda m: f"{m[1]}\n{BLOCKS[m[2]]()}\n{m[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        with write_atomically(page) as temporary_path:
            temporary_path.write_text(fill_generated_blocks(page.read_text("utf-8")), "utf-8")
