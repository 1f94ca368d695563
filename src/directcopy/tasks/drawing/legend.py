"""Legends that show whole names, in any script for which the computer has a font."""

import textwrap
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.patches import Patch
from PIL import Image

from directcopy.core import progress

_USUAL = "DejaVu Sans"
_LETTERS_IN_A_LINE, _NAMES_IN_A_COLUMN = 32, 30


class Fonts:
    """The fonts for some texts. A letter that no font has is spelt out, so that names stay apart."""

    def __init__(self, texts: Iterable[str]) -> None:
        usual = FT2Font(font_manager.findfont(_USUAL)).get_charmap()
        self._families = [_USUAL]
        self._missing = {ord(letter) for text in texts for letter in progress.legible(text, "")} - set(usual)
        offers = _regular_fonts(self._missing) if self._missing else {}
        while any(letters & self._missing for letters in offers.values()):
            file = max(offers, key=lambda file: len(offers[file] & self._missing))
            font_manager.fontManager.addfont(file)
            self._families.append(FT2Font(file).family_name)
            self._missing -= offers[file]
        if self._missing:
            progress.warn(
                f"No installed font has {chr(min(self._missing))}, so the picture spells such letters "
                "by their codes. Install one that does, such as one of the Noto fonts."
            )

    def __call__(self, text: str) -> str:
        return progress.legible(text, "").translate({code: ascii(chr(code))[1:-1] for code in self._missing})

    def in_use(self) -> AbstractContextManager[Any]:
        style = {"text.parse_math": False, "text.usetex": False, "font.size": 10}
        return matplotlib.rc_context({**style, "font.family": self._families})  # type: ignore[dict-item]


def _regular_fonts(letters: set[int]) -> dict[str, set[int]]:
    """Return which of the letters each font file has. matplotlib's list lacks newer fonts."""
    offers: dict[str, set[int]] = {}
    for file in sorted(font_manager.findSystemFonts()):
        with suppress(NotImplementedError, OSError, RuntimeError):
            font = FT2Font(file)
            if has := set(filter(font.get_char_index, letters)):
                entry = font_manager.ttfFontProperty(font)
                offers |= {file: has} if entry.style == "normal" and 300 <= int(entry.weight) <= 500 else {}
    return offers


def draw_legend(names: Sequence[str], colours: Sequence[Sequence[int]]) -> Image.Image:
    """Draw the names with their colours, in a picture that is just large enough."""
    fonts = Fonts(names)
    with fonts.in_use():
        canvas = FigureCanvasAgg(figure := Figure(dpi=100))
        drawn = figure.legend(
            [Patch(color=np.divide(colour, 255).tolist()) for colour in colours],
            ["name"] * len(names),
            loc="upper left",
            frameon=False,
            ncols=-(-len(names) // _NAMES_IN_A_COLUMN),
        )
        for text, name in zip(drawn.get_texts(), names, strict=True):  # as a label, a leading _ would hide it
            text.set_text(textwrap.fill(fonts(name), _LETTERS_IN_A_LINE, break_long_words=False))
        extent = drawn.get_window_extent(canvas.get_renderer())
        figure.set_size_inches((extent.width + 14) / 100, (extent.height + 14) / 100)
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
