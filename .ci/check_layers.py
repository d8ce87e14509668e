"""Fails when a folder includes from one that comes after it in src/CMakeLists.txt."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')


def faults(root: Path) -> Iterator[str]:
    build = (root / "src/CMakeLists.txt").read_text()
    order = re.findall(r"set\(CATRACA_FOLDERS ([^)]+)\)", build)[0].split()
    for path in sorted([*root.glob("src/*/*.[ch]"), *root.glob("include/catraca/*/*.h")]):
        folder, name = path.parent.name, path.relative_to(root)
        if folder not in order:
            yield f"{name}: {folder} is not in CATRACA_FOLDERS"
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            parts = match[1].split("/") if (match := INCLUDE.match(line)) else [""]
            if ".." in parts:
                yield f"{name}:{number}: reach another folder through its public headers"
            elif parts[0] == "catraca" and parts[1] not in order[:order.index(folder) + 1]:
                yield f"{name}:{number}: {folder} may not use {parts[1]}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parent.parent)) or 0)
