"""Reads the manual: its fenced blocks, its links and the messages that it quotes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    "README.md",
    *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md")),
    "examples/README.md",
    "bindings-python/README.md",
]
FENCE = re.compile(r"^ *```+(.*)\n((?:.*\n)*?) *```+ *$", re.M)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    @property
    def place(self) -> str:
        return f"{self.page}:{self.line}"

    def commands(self) -> list[str]:
        """One for each line and its continuations, without comments."""
        lines = re.sub(r" *\\\n *", " ", self.text).splitlines()
        bare = (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)
        return [command for command in bare if command]


def blocks(page: str) -> Iterator[Block]:
    text = (ROOT / page).read_text()
    for found in FENCE.finditer(text):
        yield Block(page, text.count("\n", 0, found.start()) + 1, found[1].strip(), found[2])


def prose(file: Path) -> str:
    return FENCE.sub("", file.read_text())


def anchors(file: Path) -> Iterator[str]:
    """Those that GitHub makes of the headings."""
    seen: list[str] = []
    for heading in re.findall(r"^#+ (.*)", prose(file), re.M):
        words = re.sub(r"\]\([^)]*\)", "", heading).lower()
        anchor = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
        yield f"{anchor}-{seen.count(anchor)}" if anchor in seen else anchor
        seen.append(anchor)


def broken_links() -> Iterator[str]:
    for page in PAGES:
        here = ROOT / page
        for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(here))):
            if re.match("https?://", link):
                continue
            path, _, anchor = link.partition("#")
            file = here.parent / path if path else here
            if not file.exists():
                yield f"{page}: {link}: there is no such file"
            elif anchor and anchor not in anchors(file):
                yield f"{page}: {link}: there is no such heading"


def misquoted_messages() -> Iterator[str]:
    """Checks the code spans in the first column of the troubleshooting tables. `…` is a gap."""
    files = [*ROOT.glob("core/*/src/**/*.rs"), *ROOT.glob("bindings-java/*/src/main/**/*.java")]
    source = re.sub(r"\\\n *", "", "".join(file.read_text() for file in files))
    cells = re.findall(r"^\|([^|]*)", prose(ROOT / "docs/troubleshooting.md"), re.M)
    quotes = [quote for cell in cells for quote in re.findall(r"`([^`]*)`", cell)]
    if not quotes:
        yield "docs/troubleshooting.md quotes no message"
    for quote in quotes:
        if not all(part.strip() in source for part in quote.split("…")):
            yield f"docs/troubleshooting.md: no source has the message: {quote}"
