"""Redraw the pictures of textbook.md by running its examples: `python docs/make_images.py`."""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib
from PIL import Image

DOCS = Path(__file__).resolve().parent

if __name__ == "__main__":
    matplotlib.use("agg")
    matplotlib.rcParams.update({"figure.figsize": (6, 3.4), "savefig.dpi": 100, "font.size": 9})
    page = (DOCS / "textbook.md").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(re.findall(r"(?ms)^```python\n(.*?)^```$", page)), {})
        for path in Path().glob("*.png"):
            with Image.open(path) as picture:  # a palette makes the file several times smaller
                small = picture.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
            small.save(DOCS / "images" / path.name, optimize=True)
