"""Prints the licences of all that is linked into plait's packages. A step of packaging/build.

Usage: licences.py ARCH...
"""

import html
import importlib.util
import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

SHIPPED = ["plait-capi", "plait-cli", "plait-jni", "plait-python", "plait-ucp"]
LICENCE_FILE = re.compile(r"(licen[cs]e|unlicense|copying|copyright|notice)(?!.*\.rs$)", re.I)
# Terms that ask for no more than this notice. Anything else needs a person's decision first.
PERMISSIVE = {
    *("0BSD", "Apache-2.0", "Apache-2.0 WITH LLVM-exception", "BSD-2-Clause", "BSD-3-Clause"),
    *("ISC", "MIT", "Unicode-3.0", "Unlicense", "Zlib"),
}


def output(*words: str) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def is_permissive(expression: str) -> bool:
    """Whether an SPDX expression can be met with permissive terms alone."""
    while group := re.search(r"\(([^()]*)\)", expression):
        expression = expression.replace(group[0], "MIT" if is_permissive(group[1]) else "other")
    return any(
        all(term.strip() in PERMISSIVE for term in choice.split(" AND "))
        for choice in re.split(" OR |/", expression)
    )


def crates(arches: list[str]) -> Iterator[tuple[str, list[Path]]]:
    """Each crate of others that is linked in, with its licence files."""
    targets = [f"{arch}-unknown-linux-gnu" for arch in arches]
    tree = output(
        *("cargo", "tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none"),
        *(f"--target={target}" for target in targets),
        *(f"--package={name}" for name in SHIPPED),
    )
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = output(
        *("cargo", "metadata", "--locked", "--format-version=1"),
        *(f"--filter-platform={target}" for target in targets),
    )
    for crate in json.loads(metadata)["packages"]:
        if crate["source"] and (crate["name"], "v" + crate["version"]) in linked:
            title = f"{crate['name']} {crate['version']} ({crate['license']})"
            if not is_permissive(crate["license"] or ""):
                sys.exit(f"packaging/licences.py: {title} has terms that nobody has accepted yet")
            found = Path(crate["manifest_path"]).parent.rglob("*")
            yield title, sorted(it for it in found if it.is_file() and LICENCE_FILE.match(it.name))


def runtimes() -> Iterator[tuple[str, list[Path]]]:
    """What the compilers add."""
    rust = Path(output("rustc", "--print", "sysroot").strip(), "share/doc/rust")
    yield "Rust's standard library", [rust / "COPYRIGHT-library.html"]
    spec = importlib.util.find_spec("ziglang")
    assert spec and spec.origin
    zig = Path(spec.origin).parent
    yield "LLVM's libunwind", [zig / "lib/libunwind/LICENSE.TXT"]
    yield "Zig's compiler runtime", [zig / "LICENSE"]


def read(path: Path) -> str:
    text = path.read_text(encoding="utf-8", errors="replace")
    if path.suffix == ".html":
        text = html.unescape(re.sub(r"<[^>]*>", "", text))
    return re.sub(r"\n\s*\n", "\n\n", text).strip("\n")


def main() -> None:
    users: dict[str, list[str]] = defaultdict(list)
    for title, files in [*crates(sys.argv[1:]), *runtimes()]:
        if not files:
            sys.exit(f"packaging/licences.py: {title} comes with no licence file")
        for text in dict.fromkeys(map(read, files)):
            users[text].append(title)
    print("plait's packages hold code from the projects below. Each text follows those it is for.")
    for text, titles in users.items():
        print("", "=" * 80, *titles, "-" * 80, text, sep="\n")


if __name__ == "__main__":
    main()
