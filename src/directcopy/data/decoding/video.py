"""A video's frames, through PyAV. Times are seconds from its first frame."""

import errno
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from directcopy.data.decoding.picture import Picture, picture
from directcopy.data.items import Unreadable
from directcopy.data.limits import check_dimensions
from directcopy.errors import import_extra

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".wmv", ".flv"),
)
# Never a playlist, which could name other files or addresses.
_FORMATS = "mov,mp4,m4a,3gp,3g2,mj2,avi,matroska,webm,mpeg,mpegvideo,mpegts,asf,flv"
_SLACK = 6e-4  # names have milliseconds


def require_reader() -> Any:
    return import_extra("av", "video", "Reading a video")


class Video:
    """Frames come fastest in their order."""

    def __init__(self, file: BinaryIO) -> None:
        self._av = require_reader()
        file.seek(0)
        try:
            self._container = self._av.open(file, "r", container_options={"format_whitelist": _FORMATS})
        except (self._av.FFmpegError, OSError) as error:
            _raise_if_passing(error)
            raise Unreadable(
                "is a video that cannot be opened. If its recording was cut short, it lacks its index, and "
                "needs a tool that repairs videos"
            ) from error
        if not self._container.streams.video:
            raise Unreadable("holds no video, only sound or data")
        self._stream = self._container.streams.video[0]
        check_dimensions(self._stream.width, self._stream.height, 3)
        self._stamps, self._keyframes = self._index()
        self._frames: Iterator[Any] = iter(())
        self._last: Any = None
        self._wanted = 0

    @contextmanager
    def _up_to_damage(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            _raise_if_passing(error)

    def _index(self) -> tuple[list[int], list[int]]:
        """Read from the packets, of which none is decoded."""
        stamps, keyframes = [], []
        with self._up_to_damage():
            for packet in self._container.demux(self._stream):
                if packet.is_corrupt:
                    break
                if (stamp := _stamp(packet)) is not None and not packet.is_discard:
                    stamps.append(stamp)
                    keyframes += [stamp] * packet.is_keyframe
        if not stamps:
            raise Unreadable("is a video with no frames")
        return sorted(stamps), sorted(keyframes)

    def _seconds(self, stamp: int) -> float:
        return float((stamp - self._stamps[0]) * self._stream.time_base)

    def _shown_at(self, time: float) -> int:
        return self._stamps[bisect_right(self._stamps, time + _SLACK, key=self._seconds) - 1]

    @property
    def length(self) -> float:
        """The time of the last frame."""
        return self._seconds(self._stamps[-1])

    @property
    def cut_short(self) -> bool:
        """Whether it holds less than its header announces."""
        stream, step = self._stream, self.length / max(1, len(self._stamps) - 1)
        announced = float((stream.duration or 0) * stream.time_base)
        if not announced and len(self._container.streams) == 1:
            announced = (self._container.duration or 0) / self._av.time_base
        fewer = (
            stream.frames and self._container.format.name == "avi" and stream.frames * step > self.length + 1
        )
        return bool(fewer or announced > self.length + max(0.25, 3 * step))

    def times(self, every: float) -> list[float]:
        """The multiples of `every`, less those at which the same frame is still shown."""
        seconds = np.array([self._seconds(stamp) for stamp in self._stamps])
        times = (np.ceil((seconds - _SLACK) / every).clip(min=0) * every).round(3)
        return np.unique(times[times <= self.length + _SLACK]).tolist()  # type: ignore[no-any-return]

    def read(self, time: float) -> Picture:
        """The frame that is shown at that time, upright."""
        if time > self.length + 1:
            raise Unreadable(f"lies past the end of its video, at {self.length:.1f} s")
        self._wanted = self._shown_at(time)
        key = bisect_right(self._keyframes, self._wanted) - 1
        # Some containers seek inexactly, and land after the keyframe. Then an earlier one is tried.
        starts = [*self._keyframes[: key + 1][:-3:-1], 0]
        if not (self._last and starts[0] <= _stamp(self._last) <= self._wanted and self._go_on()):
            for start in starts:
                self._container.seek(start, stream=self._stream)
                self._frames, self._last = self._decoded(), None
                if self._go_on():
                    break
        if self._last is None or _stamp(self._last) < self._wanted or self._last.is_corrupt:
            self._last = None
            raise Unreadable("is a damaged frame")
        pixels = self._last.to_ndarray(format="rgb24")
        return picture(np.rot90(pixels, round(self._last.rotation / 90)), rgb=True)

    def _go_on(self) -> bool:
        """Decode as far as the wanted frame. True if that very frame came."""
        while self._last is None or _stamp(self._last) < self._wanted:
            if (frame := next(self._frames, None)) is None:
                return False
            self._last = frame
        return bool(_stamp(self._last) == self._wanted)

    def _decoded(self) -> Iterator[Any]:
        with self._up_to_damage():
            for packet in self._container.demux(self._stream):
                # On the way to a frame, those that no other depends on need not be decoded.
                early = packet.pts is not None and packet.pts < self._wanted
                self._stream.codec_context.skip_frame = "NONREF" if early else "DEFAULT"
                yield from (frame for frame in packet.decode() if _stamp(frame) is not None)


def _raise_if_passing(error: Exception) -> None:
    """A failing drive is no damaged video. What Python's own file raises comes through as it is."""
    if type(error).__module__ == "builtins" and getattr(error, "errno", None) not in (None, errno.EINVAL):
        raise error


def _stamp(unit: Any) -> Any:
    return unit.dts if unit.pts is None else unit.pts
