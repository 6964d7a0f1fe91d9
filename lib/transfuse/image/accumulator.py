"""Sums, minima and maxima over a stack's frames, without whole-image temporaries."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy import ndarray as Array

from transfuse.base.cache import CACHED_FRAME_COUNT
from transfuse.base.parallel import map_over_strips

Term = Callable[[slice], Sequence[Array]]  # maps rows to one frame's operand for each total


class StripAccumulator:
    """Reduces frames with each of `operations`, such as np.add, one strip of rows at a time.

    Up to CACHED_FRAME_COUNT frames are evaluated lazily, so the totals of a short stack are never
    held for the whole image.
    """

    def __init__(self, size: tuple[int, int], *operations: np.ufunc) -> None:
        self.size, self.operations = size, operations
        self.pending_terms: list[Term] = []
        self.partial_totals: dict[int, Sequence[Array]] = {}  # by each strip's first row

    def add_frame(self, term: Term) -> None:
        """Add a frame, whose `term` returns one array for each operation."""
        if len(self.pending_terms) == CACHED_FRAME_COUNT:
            self.partial_totals = dict(
                map_over_strips(lambda rows: (rows.start, self.compute_totals(rows)), *self.size)
            )
            self.pending_terms.clear()
        self.pending_terms.append(term)

    def compute_totals(self, rows: slice) -> Sequence[Array]:
        """Return the totals over all frames. Call it once for each strip of `map_over_strips`."""
        totals = self.partial_totals.pop(rows.start, ())
        for term in self.pending_terms:
            operands = term(rows)
            if totals:
                steps = zip(self.operations, totals, operands, strict=True)
                operands = [operation(total, operand) for operation, total, operand in steps]
            totals = operands
        return totals
