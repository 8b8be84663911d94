"""Says who runs each fenced block of the manual, so that a new one cannot go untested."""

import re
from collections.abc import Iterator
from fnmatch import fnmatch

from pages import PAGES, Block, blocks

HERE = "manual"

# Page, languages, and the suite of tests/run that runs them. A block of `text` is output.
SUITES = [
    ("*", "rust", "rust"),
    ("examples/README.md", "sh", "packaging"),
    ("README.md", "sh", "packaging"),
    ("docs/install.md", "sh xml", "packaging"),
    ("docs/performance*.md", "sh", "bench"),
    ("docs/c.md", "c", "c"),
    ("docs/python.md", "python sh", "python"),
    ("docs/python-groups.md", "python", "python"),
    ("bindings-python/README.md", "python", "python"),
    ("docs/java.md", "java", "java"),
    ("docs/spark.md", "properties", "spark"),
    ("docs/go.md", "go", "go"),
    ("docs/command.md", "sh", HERE),
    ("docs/inspection.md", "sh", HERE),
    ("docs/operations.md", "sh", HERE),
    ("docs/rdma.md", "sh", HERE),
    ("docs/security.md", "sh toml", HERE),
    ("docs/settings.md", "sh toml", HERE),
    ("docs/troubleshooting.md", "sh", HERE),
    ("docs/ucx.md", "sh", HERE),
]
# The README's other commands build and install.
README_USES = re.compile(r"(target/release/)?plait ")


def suite_of(block: Block) -> str | None:
    if block.page == "docs/performance.md" and " HOST " in block.text:
        return "rdma-full"
    for pages, languages, suite in SUITES:
        if fnmatch(block.page, pages) and block.language in languages.split():
            return suite
    return None


def commands_run_here(block: Block) -> list[str]:
    if block.language != "sh":
        return []
    if block.page == "README.md":
        return [command for command in block.commands() if README_USES.match(command)]
    return block.commands() if suite_of(block) == HERE else []


def settings_file(page: str) -> Block | None:
    """The block that the page's commands find as plait.toml."""
    return next((block for block in blocks(page) if block.language == "toml"), None)


def untested_blocks() -> Iterator[str]:
    for page in PAGES:
        commands = [command for block in blocks(page) for command in commands_run_here(block)]
        loaded = settings_file(page) if "=plait.toml" in " ".join(commands) else None
        for block in blocks(page):
            if not block.language:
                yield f"{block.place}: give the block a language, or `text` if it is output"
            elif block.language != "text" and not suite_of(block):
                yield f"{block.place}: test this {block.language} block, and list it in census.py"
            elif block.language == "toml" and suite_of(block) == HERE and block != loaded:
                yield f"{block.place}: no command of the page loads this block as plait.toml"
