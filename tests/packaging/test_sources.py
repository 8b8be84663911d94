"""Each way to install that builds plait again: from a clone, its URL or the source distribution."""

import os
import subprocess
import tempfile
from pathlib import Path

from kit import DIST, ROOT, VERSION, User, sections

# Optimising takes minutes each time, and test_command shows that it works.
UNOPTIMISED = {
    "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "16",
    "CARGO_PROFILE_RELEASE_LTO": "off",
    "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
}


class Sources(User):
    @classmethod
    def setUpClass(cls):
        """A clone of the files as they are now, committed or not."""
        cls.shared = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="plait-clone-")))
        subprocess.run(
            """git init -q origin && git -C origin --work-tree "$root" add -A &&
            git -C origin -c user.name=tests -c user.email= commit --no-gpg-sign -qm Test &&
            git clone -q origin plait""",
            shell=True,
            check=True,
            cwd=cls.shared,
            env=os.environ | {"root": str(ROOT)},
        )

    def clone(self):
        return self.shared / "plait"

    def setUp(self):
        super().setUp()
        self.env |= UNOPTIMISED | {
            "CARGO_TARGET_DIR": str(self.clone() / "target"),
            "PIP_NO_CACHE_DIR": "1",
        }

    def test_source_distribution(self):
        self.try_python(f"pip install '{DIST}/python/plait-{VERSION}.tar.gz'")

    def test_readme(self):
        starting, installing, _ = (it.splitlines() for it in sections("README.md")[""])
        self.assertEqual([starting.pop().split()[0]], ["tests/run"])
        self.assertEqual([installing.pop().split()[0]], ["packaging/build"])
        self.new_maven_repository()
        self.try_python("\n".join(['cd "$plait"', *installing]))
        self.try_libucp('"$plait/target/release/plait"')
        said = self.sh("\n".join(['cd "$plait"', *starting]), alone=True)
        self.assertRegex(said, r"(?s)shm +8 B.*tcp +8 B")

    def test_python_from_the_folder(self):
        _, from_folder, _ = sections()["Python"]
        self.try_python(from_folder)

    def test_python_from_the_url(self):
        _, _, from_url = sections()["Python"]
        self.try_python(from_url)

    def test_java(self):
        dependency, _, installing = sections()["Java"]
        self.new_maven_repository()
        self.sh(installing)
        self.try_java(dependency)

    def test_go(self):
        _, from_clone = sections()["Go"]
        self.try_go(from_clone)

    def test_c(self):
        _, from_clone, _ = sections()["C"]
        self.try_prefix(from_clone)

    def test_crate_from_the_url(self):
        from_url, _ = sections()["Rust"]
        self.try_crate(from_url)

    def test_crate_from_the_folder(self):
        _, from_folder = sections()["Rust"]
        self.try_crate(from_folder)

    def test_an_example(self):
        [running] = sections("examples/README.md")["More programs"]
        self.assertTrue(self.sh(f'cd "$plait"\n{running.strip()} --release', alone=True))

    def try_crate(self, adding):
        self.sh(
            f"""cargo new --vcs none user && cd user
            {adding}
            mkdir src/bin && cp "$examples"/echo_*.rs src/bin
            cargo build --release
            cp "$CARGO_TARGET_DIR"/release/echo_{{client,server}} .."""
        )
        self.echo("./echo_{}")

    def test_command(self):
        [installing] = sections()["The command"]
        for name in "CARGO_TARGET_DIR", *UNOPTIMISED:
            del self.env[name]
        self.sh(installing, CARGO_INSTALL_ROOT=str(self.folder))
        self.try_command("bin/plait")
