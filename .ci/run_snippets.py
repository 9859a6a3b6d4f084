"""Runs the Python blocks of Markdown pages, each page in order in a namespace of its own."""

import contextlib
import io
import re
import sys
from pathlib import Path

if __name__ == "__main__":
    for page in sys.argv[1:]:
        text, namespace = Path(page).read_text(encoding="utf-8"), {"__name__": "snippet"}
        blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
        for block in blocks:
            padding = "\n" * text.count("\n", 0, block.start(1))  # for true line numbers
            with contextlib.redirect_stdout(io.StringIO()):
                exec(compile(padding + block[1], page, "exec"), namespace)
        print(f"{page}: {len(blocks)} snippets ran")
