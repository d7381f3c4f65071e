"""Signed slots, several to a plaintext.

From the low end, a plaintext holds a count of contributions and then its slots. The bits above are
left unused, so that anything but a complete total is told from one.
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
        capacity = n.bit_length() - 2 - COUNT_BITS - UNUSED_BITS
        self._bits = [slot.bits for slot in self._slots]
        narrowest = min(self._bits)
        room: dict[int, int] = {}
        # First fit, so that counts fill the gaps that wide slots leave.
        for index, (slot, bits) in enumerate(zip(self._slots, self._bits, strict=True)):
            if bits > capacity:
                raise StudyError(f"The range of {listing(slot.columns)} is too wide for its power. Rescale it.")
            target = next((place for place, free in room.items() if free >= bits), len(self._members))
            if target == len(self._members):
                self._members.append([])
            self._members[target].append(index)
            room[target] = room.get(target, capacity) - bits
            if room[target] < narrowest:
                del room[target]

    def narrowed(self, layout: Layout | None) -> "Packing":
        """For a round that carries only part of the layout, or whose slots have been placed by the screen."""
        if layout is None:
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
        return [COUNT_BITS, [[(index, self._bits[index]) for index in members] for members in self._members]]

    def pack(self, units: Sequence[int]) -> list[int]:
        plaintexts = []
        for members in self._members:
            packed = 0
            for index in reversed(members):
                packed = (packed << self._bits[index]) + units[index]
            plaintexts.append(((packed << COUNT_BITS) + 1) % self.n)
        return plaintexts

    def unpack(self, plaintexts: Sequence[int], contributions: int) -> list[int]:
        units = [0] * len(self._slots)
        for plaintext, members in zip(plaintexts, self._members, strict=True):
            rest, count = divmod(plaintext - self.n if plaintext > self.n // 2 else plaintext, 1 << COUNT_BITS)
            for index in members:
                half = 1 << (self._bits[index] - 1)
                rest, shifted = divmod(rest + half, 2 * half)
                units[index] = shifted - half
            if rest or count != contributions or any(abs(units[i]) > self._slots[i].limit for i in members):
                raise FitError(
                    "The total decrypts to noise, so there is no fit: some party's pads or sums were not "
                    "veilfit's, and the protocol cannot tell whose. Open a new study."
                )
        return units
