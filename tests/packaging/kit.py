"""A user's scratch folder, in which the manual's commands are typed."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DIST = ROOT / "dist"
ARCH = platform.machine()
VERSION = subprocess.check_output([ROOT / "packaging/version"], text=True).strip()
FENCE = re.compile(r"^```\w+\n(.*?)^```$", re.S | re.M)
ECHOES = "tag 1: one\ntag 2: two\ntag 3: three\n"


def sections(page="docs/install.md"):
    """The code blocks under each heading. Tests unpack them, so a new one cannot go untested."""
    parts = re.split(r"^## (.*)\n", (ROOT / page).read_text(), flags=re.M)
    return dict(zip(["", *parts[1::2]], map(FENCE.findall, parts[::2]), strict=True))


def build():
    [command] = sections()["Build the packages"]
    subprocess.run(["bash", "-ec", command], env=os.environ | {"plait": str(ROOT)}, check=True)


class User(unittest.TestCase):
    """Has an empty folder, and a clone in $plait of which only dist/ is there."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="plait-user-")))
        self.env = dict(os.environ)
        for name in "CARGO_TARGET_DIR", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH":
            self.env.pop(name, None)
        self.env |= {
            "plait": str(self.clone()),
            "examples": str(ROOT / "examples"),
            "tests": str(ROOT / "tests"),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        }
        # What each command is run through.
        self.setting = []

    def clone(self):
        clone = self.folder / "clone"
        shutil.copytree(DIST, clone / "dist")
        return clone

    def sh(self, script, *, alone=False, **variables):
        """What the script prints. `alone` gives it a network of its own."""
        network = [ROOT / "tests/tools/loopback-only"] * alone
        done = subprocess.run(
            [*self.setting, *network, "bash", "-euo", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.env | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300 if alone else 1800,
        )
        self.assertEqual(done.returncode, 0, f"{script}\n{done.stdout}\n{done.stderr}")
        return done.stdout

    def echo(self, command):
        """Runs an echo pair over shm, TCP and TLS. `command` has {} for server or client."""
        encrypted = {"PLAIT_SECRET": "a secret for the tests alone", "PLAIT_ENCRYPTION": "required"}
        for transport, security in ("shm", {}), ("tcp", {}), ("tcp", encrypted):
            said = self.sh(
                f"""exec 3< <(exec timeout 100 {command.format("server")} 127.0.0.1:0)
                trap 'kill $!' EXIT
                read -r -u3 _ _ address
                timeout 100 {command.format("client")} "$address"
                head -n2 <&3""",
                alone=True,
                PLAIT_TRANSPORTS=transport,
                **security,
            )
            self.assertEqual(said, f"{ECHOES}a client came over {transport}\na client left\n")

    def try_command(self, command):
        self.assertEqual(self.sh(f"{command} --version"), f"plait {VERSION}\n")
        rows = self.sh(f"{command} perf -t tag_lat --sizes 8 -n 100 -w 10", alone=True)
        self.assertRegex(rows, r"shm")

    def try_libucp(self, command):
        """Debian's Open MPI, which was built for UCX."""
        said = self.sh(
            f"""mpicc.openmpi "$tests/ucp/mpi.c" -o mpi -pthread
            {command} run --report -- mpirun.openmpi --oversubscribe -n 2 ./mpi 2>&1""",
            alone=True,
        )
        self.assertEqual(len(re.findall(r"plait carried [1-9]\d* sends", said)), 2, said)

    def try_c(self, flags="", cmake=""):
        """The echo pair, linked both ways by pkg-config and by CMake."""
        self.sh(
            f"""mkdir -p pc-OFF pc-ON
            for name in echo_client echo_server; do
                source=$examples/c/$name.c
                cc "$source" -o pc-OFF/$name $(pkg-config --cflags --libs plait) {flags}
                cc "$source" -o pc-ON/$name $(pkg-config --cflags --libs plait-static)
            done
            for static in OFF ON; do
                cmake -S "$examples/c" -B cmake-$static -DSTATIC=$static {cmake}
                cmake --build cmake-$static
            done"""
        )
        for built in "pc-OFF", "pc-ON", "cmake-OFF", "cmake-ON":
            needed = self.sh(f"readelf -d {built}/echo_client")
            self.assertEqual("[libplait.so.0]" in needed, built.endswith("OFF"), needed)
            self.echo(built + "/echo_{}")

    def try_prefix(self, making):
        """The prefix that `making` puts into the home folder, linked as the manual does."""
        *_, linking = sections()["C"]
        # Only the prefix moves: Cargo keeps its home.
        in_folder = lambda script: script.replace("$HOME", str(self.folder))  # noqa: E731
        self.sh(in_folder(making))
        for side in "server", "client":
            self.sh(
                f"""cp "$examples/c/echo_{side}.c" program.c
                {in_folder(linking)}
                mv shared shared_{side} && mv static static_{side}"""
            )
        self.echo("./shared_{}")
        self.echo("./static_{}")

    def try_python(self, installing):
        self.sh(f"python3 -m venv venv && . venv/bin/activate\n{installing}")
        self.echo('venv/bin/python "$examples/python/echo_{}.py"')
        self.try_command("venv/bin/plait")

    def new_maven_repository(self):
        """One that has Maven's plug-ins from earlier runs, and nothing of plait."""
        cache = Path(self.env.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        repository = cache / "plait-tools/maven-of-a-user"
        shutil.rmtree(repository / "dev/plait", ignore_errors=True)
        self.env["MAVEN_OPTS"] = (
            self.env.get("MAVEN_OPTS", "") + f" -Dmaven.repo.local={repository}"
        )

    def try_java(self, xml):
        """A new project, whose POM has the examples' build settings and this."""
        pom = (ROOT / "examples/java/pom.xml").read_text()
        xml = xml.replace("$plait", self.env["plait"])
        pom = re.sub(r"<dependencies>.*</dependencies>", lambda _: xml, pom, flags=re.S)
        (self.folder / "pom.xml").write_text(pom)
        self.sh(
            """cp -r "$examples/java/src" .
            mvn -B -q --strict-checksums compile exec:exec -Dexec.executable=echo \
                -Dexec.args=%classpath -Dexec.outputFile=classpath
            echo 'exec java -cp "$(<classpath)" "Echo${1^}" "$2"' >start"""
        )
        self.echo("bash start {}")

    def try_go(self, getting):
        """A new module, built as it is and then from vendor/ alone."""
        self.sh(
            f"""mkdir module && cd module
            go mod init example.com/user
            cp -r "$examples"/go/echo_* .
            {getting}
            go build -o ../plain/ ./...
            go mod vendor
            GOPROXY=off GOMODCACHE=$PWD/../empty go build -mod=vendor -o ../vendored/ ./...""",
            GOMODCACHE=str(self.folder / "modules"),
            GOFLAGS="-modcacherw -buildvcs=false",
        )
        for built in "plain", "vendored":
            self.assertNotIn("plait", self.sh(f"readelf -d {built}/echo_client"))
            self.echo(built + "/echo_{}")
