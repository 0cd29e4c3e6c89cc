"""Hands out offsets in one block of memory, reusing what is given back."""

from bisect import bisect_left


class Arena:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        """Allocates by best fit: in the smallest gap that is large enough, or else at the end."""
        fitting = [
            (end - start, i) for i, (start, end) in enumerate(self._gaps) if end - start >= size
        ]
        if fitting:
            index = min(fitting)[1]
            start, end = self._gaps[index]
            self._gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
            return start
        ends_in_gap = self._gaps and self._gaps[-1][1] == self.size
        start = self._gaps.pop()[0] if ends_in_gap else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        end, index = start + size, bisect_left(self._gaps, (start, start))
        if index < len(self._gaps) and self._gaps[index][0] == end:
            end = self._gaps.pop(index)[1]
        if index and self._gaps[index - 1][1] == start:
            index -= 1
            start = self._gaps.pop(index)[0]
        self._gaps.insert(index, (start, end))
