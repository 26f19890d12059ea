"""A decoded file, as a read holds it and the cache stores it."""

from __future__ import annotations

from functools import cached_property

from msgspec import Raw, Struct, msgpack

from nbtasks.logs.files.sources import Stamp
from nbtasks.logs.history.session_groups import Links, links_of
from nbtasks.logs.rows import Decoded, Part

_split = msgpack.Decoder(list[Raw]).decode
unpack_part = msgpack.Decoder(Part).decode


class LogFile(Struct, array_like=True, dict=True):
    decoded: Decoded
    links: list[Links]
    stamp: Stamp = (0, 0, 0, 0)
    # Two quick writes can leave the same stamp, so a file that just changed gets a checksum too.
    checksum: int | None = None

    @classmethod
    def of(cls, decoded: Decoded, stamp: Stamp = (0, 0, 0, 0)) -> LogFile:
        parts = decoded.parts()
        if len(parts) == 1:
            decoded.with_spare(parts)
        packed = map(bytes, _split(decoded.packed))
        return cls(decoded, list(map(links_of, parts, packed)), stamp)

    def parts(self, places: list[int]) -> list[Part]:
        """A copy of its own for each caller, since merging changes parts in place."""
        if len(places) == len(self.links):
            return self.decoded.parts()
        return [unpack_part(self.packed_parts[place]) for place in places]

    @cached_property
    def packed_parts(self) -> list[Raw]:
        return _split(self.decoded.packed)
