"""Signed slots, several to a plaintext.

A plaintext is a number in mixed radix. Its lowest digit counts the contributions, and each further digit is a slot.
The bits above are left unused, so that anything but a complete total is told from one.
"""

from collections.abc import Sequence

from veilfit.errors import FitError, StudyError, listing
from veilfit.stats.sums.slots import Layout

COUNT_BITS = 16
UNUSED_BITS = 48


class Packing:
    def __init__(self, layout: Layout, n: int) -> None:
        self.n, self.layout = n, layout
        self._slots = list(layout.values())
        self._members: list[list[int]] = []
        capacity = 1 << (n.bit_length() - 2 - COUNT_BITS - UNUSED_BITS)
        self._radices = [slot.radix for slot in self._slots]
        room: list[int] = []
        last_used: dict[int, int] = {}
        # First fit, so that counts fill the gaps that wide slots leave.
        for index, radix in enumerate(self._radices):
            target = last_used.get(radix, 0)
            while target < len(room) and room[target] < radix:
                target += 1
            if target == len(room):
                if radix > capacity:
                    columns = listing(self._slots[index].columns)
                    raise StudyError(f"The range of {columns} is too wide for its power. Rescale it.")
                room.append(capacity)
                self._members.append([])
            self._members[target].append(index)
            room[target] //= radix
            last_used[radix] = target

    def narrowed(self, layout: Layout | None) -> "Packing":
        """For a round that carries only part of the layout, or whose slots have been placed by the screen."""
        if layout is None or layout is self.layout:
            return self
        narrowed = Packing(layout, self.n)
        # Fewer slots can, by bad luck, pack worse.
        return narrowed if narrowed.size <= self.size else Packing(self.layout | layout, self.n)

    @property
    def size(self) -> int:
        """How many plaintexts a contribution takes."""
        return len(self._members)

    @property
    def description(self) -> object:
        """Where every slot lies, for the hash of a study's layouts."""
        return [COUNT_BITS, self._members]

    def pack(self, units: Sequence[int]) -> list[int]:
        plaintexts = []
        for members in self._members:
            packed = 0
            for index in reversed(members):
                packed = packed * self._radices[index] + units[index]
            plaintexts.append(((packed << COUNT_BITS) + 1) % self.n)
        return plaintexts

    def unpack(self, plaintexts: Sequence[int], contributions: int) -> list[int]:
        units = [0] * len(self._slots)
        for plaintext, members in zip(plaintexts, self._members, strict=True):
            rest, count = divmod(plaintext - self.n if plaintext > self.n // 2 else plaintext, 1 << COUNT_BITS)
            for index in members:
                least = self._slots[index].least
                rest, digit = divmod(rest - least, self._radices[index])
                units[index] = digit + least
            if rest or count != contributions:
                raise FitError(
                    "The total decrypts to noise, so there is no fit: some party's pads or sums were not "
                    "veilfit's, and the protocol cannot tell whose. Open a new study."
                )
        return units
