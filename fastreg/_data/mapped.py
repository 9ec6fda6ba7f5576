"""Rows that are computed on the fly from those of another source, and never stored."""

from collections.abc import Callable
from typing import Any

from .._backend import HOST, Device, move
from .array import ArrayRows
from .rows import Block, Result, Rows, add

Transform = Callable[[ArrayRows], ArrayRows]


class MappedRows(Rows):
    """transform(part) for each part of `source`. The transform must keep height and device."""

    def __init__(self, source: Rows, transform: Transform) -> None:
        self._source, self._transform = source, transform
        # Transforming a small sample shows what the new columns look like.
        sample = ArrayRows(*move(source.sample(1), HOST)).copy_description(source, HOST)
        self._sample = transform(sample)
        self.copy_description(self._sample)
        self.device, self.input_device = source.device, source.input_device

    @property
    def n_rows(self) -> int:
        return self._source.n_rows

    def sample(self, size: int) -> Block:
        return self._sample.whole()

    def reduce_parts(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        merge: Callable[[Result, Result], Result] = add,
        to: Device = HOST,
    ) -> Result:
        transform = self._transform  # so that the source itself is not sent to Dask's workers

        def on_part(part: ArrayRows, *moved: Any) -> Result:
            return function(transform(part), *moved)

        return self._source.reduce_parts(on_part, *arguments, merge=merge, to=to)


def mapped(source: Rows, transform: Transform) -> Rows:
    """Transform one array at once, and the parts of any other source as they are read."""
    return transform(source) if isinstance(source, ArrayRows) else MappedRows(source, transform)
