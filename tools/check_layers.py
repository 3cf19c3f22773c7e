#!/usr/bin/python3
"""Usage: check_layers.py BUILD [--graph]

Fails if a folder of user/ uses one that is not in a lower layer, by an #include or by a symbol in
its objects under BUILD. With --graph, it also prints what each folder uses.
"""
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["base", "net config", "datapath relay health guard fleet sched", "core", "control", "daemon"]
LEVELS = {folder: level for level, layer in enumerate(LAYERS) for folder in layer.split()}
SOURCES = sorted(Path("user").glob("*/*.[ch]"))


def symbols(source: Path, which: str) -> list[str]:
    path = Path(sys.argv[1]) / source.with_suffix(".o")
    return subprocess.check_output(["nm", "--extern-only", "-j", which, path], text=True).split()


def uses() -> Iterator[tuple[Path, str, str]]:
    """Yields a file, a folder that it uses, and how."""
    compiled = [source for source in SOURCES if source.suffix == ".c"]
    folders = {name: source.parent.name for source in compiled
               for name in symbols(source, "--defined-only")}
    for source in SOURCES:
        for header in re.findall(r'^#include "(.*)"', source.read_text(), re.MULTILINE):
            yield source, header.split("/")[0], header
    for source in compiled:
        for name in symbols(source, "--undefined-only"):
            if name in folders:
                yield source, folders[name], name


def main() -> bool:
    graph: dict[str, set[str]] = {source.parent.name: set() for source in SOURCES}
    faults = [f"user/{folder} is in no layer" for folder in graph if folder not in LEVELS]
    for source, used, how in uses():
        folder = source.parent.name
        if used == folder:
            continue
        graph[folder].add(used)
        if LEVELS.get(used, len(LAYERS)) >= LEVELS.get(folder, 0):
            faults.append(f"{source}: {folder} may not use {used}: {how}")
    if "--graph" in sys.argv:
        for folder in reversed(LEVELS):
            print(folder, "->", *sorted(graph[folder]))
    print(*faults, sep="\n", end="\n" if faults else "", file=sys.stderr)
    return bool(faults)


sys.exit(main())
