"""A video's frames, through PyAV. Times are seconds from its first frame."""

import errno
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, BinaryIO

import av
import numpy as np

from directcopy.data.decoding.picture import Box, Header, Picture, Reader, picture
from directcopy.data.items import Unreadable
from directcopy.data.limits import check_dimensions

# Never a playlist, which could name other files or addresses.
_FORMATS = "mov,mp4,m4a,3gp,3g2,mj2,avi,matroska,webm,mpeg,mpegvideo,mpegts,asf,flv,ogg,mxf"
_SLACK = 6e-4  # names have milliseconds
# Python 3.11 gets PyAV 18, which refuses a title that is not UTF-8. Later versions have no such option.
ANY_METADATA: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)


class Video(Reader):
    """Reads a video's frames, which come fastest in their order."""

    def __init__(self, file: BinaryIO) -> None:
        self._container: Any = None
        with _past_damage():
            options = {"format_whitelist": _FORMATS}
            self._container = av.open(file, "r", container_options=options, **ANY_METADATA)
        if not self._container:
            raise Unreadable(
                "is a video that cannot be opened. If its recording was cut short, it lacks its index, and "
                "needs a tool that repairs videos"
            )
        if not self._container.streams.video:
            raise Unreadable("holds no video, only sound or data")
        self._stream = self._container.streams.video[0]
        check_dimensions(self._stream.codec_context.width, self._stream.codec_context.height, 3)
        self._index()
        self._frames: Iterator[tuple[int, Any]] = iter(())
        self._last: tuple[float, Any] = (-np.inf, None)  # the newest frame, after its stamp
        self._wanted: float = np.inf
        self._header: Header | None = None

    def _index(self) -> None:
        """List the frames' stamps and note any damage, from the packets alone."""
        stream, stamps, keyframes, ends, damaged = self._stream, [], [], dict[Any, int](), False
        with _past_damage():
            for packet in self._container.demux():
                if (stamp := _stamp(packet)) is None:
                    continue
                ends[packet.stream] = max(ends.get(packet.stream, 0), stamp + (packet.duration or 0))
                if packet.stream is stream and not (packet.is_discard or packet.is_corrupt):
                    stamps.append(stamp)
                    keyframes += [stamp] * packet.is_keyframe
                damaged |= packet.stream is stream and packet.is_corrupt
        if not stamps:
            raise Unreadable("is a video with no frames")
        self._stamps, self._keyframes, kind = sorted(stamps), sorted(keyframes), self._container.format.name
        # These formats stamp frames in the order in which they are stored, and not in which they are shown.
        self._restamp = (
            kind in ("avi", "asf") and stream.codec_context.has_b_frames and stamps == self._stamps
        )
        self._length = self._seconds(self._stamps[-1])
        step = self._length / max(1, len(stamps) - 1)
        # Some formats announce how long they are, and others when they end.
        start = 0 if kind in ("matroska,webm", "flv", "asf") else self._container.start_time or 0
        announced = (start + (self._container.duration or 0)) / av.time_base
        announced = max(announced, stream.frames * stream.time_base) if kind == "avi" else announced
        if announced > max(end * track.time_base for track, end in ends.items()) + max(0.25, 3 * step):
            self.remark = f"is cut short, so only its frames up to {self._length:g} s are used"
        elif damaged:
            self.remark = "has lost some of its data, so frames may be missing or blurred"

    def _seconds(self, stamp: int) -> float:
        return float((stamp - self._stamps[0]) * self._stream.time_base)

    def times(self, every: float) -> list[float]:
        """Return the multiples of `every`, less those at which the same frame is still shown."""
        seconds = (np.array(self._stamps) - self._stamps[0]) * float(self._stream.time_base)
        times = (np.ceil((seconds - _SLACK) / every).clip(min=0) * every).round(3)
        return np.unique(times[times <= self._length + _SLACK]).tolist()  # type: ignore[no-any-return]

    def header(self, plane: float) -> Header:
        """Return the first frame's header. A stream may change its size later."""
        if not self._header:
            height, width, _ = self._shown(self._frame(0)).shape
            self._header = Header(width, height, 3, True, False)
        return self._header

    def read(self, plane: float, box: Box | None) -> Picture:
        """Read the frame that is shown at the time `plane`."""
        if (frame := self._frame(plane)).is_corrupt:
            raise Unreadable("is a damaged frame")
        return picture(self._shown(frame), rgb=True)

    def _shown(self, frame: Any) -> np.ndarray:
        """Return a frame as a player shows it: with square pixels, turned and mirrored."""
        width = round(frame.width * (self._stream.sample_aspect_ratio or 1))
        check_dimensions(width, frame.height, 3)
        pixels = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return pixels
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        pixels, across, down = (pixels.swapaxes(0, 1), c, b) if abs(b) > abs(a) else (pixels, a, d)
        return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]

    def _frame(self, time: float) -> Any:
        """Decode the frame of a time, or the next one if that frame is lost."""
        if time > self._length + 1:
            raise Unreadable(f"lies past the end of its video, at {self._length:.1f} s")
        before = self._wanted
        self._wanted = self._stamps[bisect_right(self._stamps, time + _SLACK, key=self._seconds) - 1]
        starts = [*self._keyframes[: bisect_right(self._keyframes, self._wanted)][:-3:-1], 0]
        if not (before <= self._wanted and starts[0] <= self._last[0]):
            for start in starts:  # some formats seek inexactly, and land after the keyframe
                self._container.seek(start, stream=self._stream)
                first = next(packets := self._container.demux(self._stream))
                if (landed := _stamp(first)) is not None and landed <= starts[0]:
                    break
            self._frames, self._last = self._decoded(chain([first], packets)), (-np.inf, None)
        while self._last[0] < self._wanted:
            self._last = next(self._frames, (np.inf, None))
        if self._last[1] is None:
            raise Unreadable("is a damaged frame")
        return self._last[1]

    def _decoded(self, packets: Iterator[Any]) -> Iterator[tuple[int, Any]]:
        stamps: deque[int] = deque()
        with _past_damage():
            for packet in packets:
                stamps += [_stamp(packet)] * self._restamp
                # On the way to a frame, those that no other depends on need not be decoded.
                early = not self._restamp and packet.pts is not None and packet.pts < self._wanted
                self._stream.codec_context.skip_frame = "NONREF" if early else "DEFAULT"
                with _past_damage():
                    for frame in packet.decode():
                        if (stamp := stamps.popleft() if stamps else _stamp(frame)) is not None:
                            yield stamp, frame


@contextmanager
def _past_damage() -> Iterator[None]:
    """Suppress the errors of a damaged video, but not those of a failing drive."""
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        if not isinstance(error, av.FFmpegError) and error.errno not in (None, errno.EINVAL):
            raise


def _stamp(unit: Any) -> Any:
    return unit.dts if unit.pts is None else unit.pts
