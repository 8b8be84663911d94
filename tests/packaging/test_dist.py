"""Each package of dist/, installed by a user who has no Rust."""

import os
import shutil
import subprocess
from pathlib import Path

from kit import ARCH, ROOT, User, sections

SUDO = 'sudo() { "$@"; }\n'


class Dist(User):
    def setUp(self):
        super().setUp()
        tools = self.folder / "tools"
        tools.mkdir()
        kept = []
        for folder in filter(os.path.isdir, self.env["PATH"].split(":")):
            if not shutil.which("cargo", path=folder):
                kept.append(folder)
                continue
            for tool in Path(folder).iterdir():
                if not tool.name.startswith(("cargo", "rust")) and not (tools / tool.name).exists():
                    (tools / tool.name).symlink_to(tool)
        self.env["PATH"] = ":".join([*kept, str(tools)])
        self.sh("! command -v cargo rustc")

    def test_wheel(self):
        from_dist, _, _ = sections()["Python"]
        self.try_python(from_dist)
        self.try_libucp("venv/bin/plait")

    def test_jar(self):
        dependency, repository, _ = sections()["Java"]
        self.new_maven_repository()
        self.try_java(dependency + repository)

    def test_spark(self):
        [copying] = sections()["Spark"]
        self.sh(f'mkdir -p "$SPARK_HOME/jars"\n{copying}', SPARK_HOME="spark")
        running = '"$tests/spark/run" "$PLAIT_TEST_SPARK" Defaults'
        self.sh(running, PLAIT_TEST_JARS=str(self.folder / "spark/jars"))

    def test_go_module(self):
        from_dist, _ = sections()["Go"]
        self.try_go(from_dist)
        self.sh("ls module/vendor/plait.dev/plait/LICENSE{,-THIRD-PARTY}")

    def test_tarball(self):
        unpacking, _, _ = sections()["C"]
        self.try_prefix(unpacking)
        prefix = self.folder / "moved"
        (self.folder / "plait").rename(prefix)
        self.env["PKG_CONFIG_PATH"] = f"{prefix}/lib/pkgconfig"
        self.try_c(f"-Wl,-rpath,{prefix}/lib", f"-DCMAKE_PREFIX_PATH={prefix}")
        self.try_command("moved/bin/plait")
        self.try_libucp("moved/bin/plait")
        names = self.sh("nm --extern-only --defined-only --just-symbols moved/lib/libplait.a")
        self.assertEqual([it for it in names.split() if not it.startswith("plait")], [])

    def test_it_runs_on_the_oldest_glibc(self):
        unpacking, _, _ = sections()["C"]
        old = os.environ["PLAIT_TEST_GLIBC"]
        loader = f"{old}/ld-2.28.so --library-path {old}:plait/lib"
        # This machine's libgcc would need this machine's glibc.
        self.sh(
            f"""{unpacking.replace("$HOME", ".")}
            for name in echo_client echo_server; do
                for library in so a; do
                    "$("$tests/../packaging/tools")/python" -m ziglang cc \
                        -target {ARCH}-linux-gnu.2.28 "$examples/c/$name.c" -o $name-$library \
                        -Iplait/include plait/lib/libplait.$library -lunwind
                done
            done"""
        )
        self.assertIn("Transport shm", self.sh(f"{loader} plait/bin/plait info"))
        for library in "so", "a":
            self.assertIn(f"{old}/libc.so.6", self.sh(f"{loader} --list ./echo_client-{library}"))
            self.echo(loader + " ./echo_{}-" + library)

    def test_deb(self):
        installing, removing = sections()["Debian and Ubuntu"]
        self.enter_overlay()
        before = self.sh("ldconfig && ldconfig -p")
        self.sh(SUDO + installing)
        self.assertEqual(self.sh("dpkg --verify plait libplait0 libplait-dev"), "")
        needs = self.sh("dpkg-query -Wf '${Depends} ${Recommends}' plait libplait0 libplait-dev")
        self.assertNotRegex(needs, "verbs|rdma|cuda|nvidia|ucx")
        self.assertNotRegex(self.sh("ldconfig -p"), "libucp.*plait")
        self.assertEqual(self.sh("pkg-config --cflags --libs plait").split(), ["-lplait"])
        self.try_c()
        self.try_command("/usr/bin/plait")
        self.try_libucp("/usr/bin/plait")
        self.try_help("/usr")
        self.assertIn(
            "_plait", self.sh("zsh -fc 'autoload compinit; compinit -Du; echo $_comps[plait]'")
        )

        self.sh(SUDO + removing)
        self.assertEqual(self.sh("ldconfig -p"), before)
        self.assertEqual(self.sh("dpkg-query -W '*plait*' 2>/dev/null || true"), "")
        added = self.sh("cd overlay/upper && find usr -mindepth 1 -printf '/%p\n'").splitlines()
        self.assertEqual([it for it in added if not os.path.isdir(it)], [])

    def enter_overlay(self):
        """Later commands run as root, in a system whose changes nobody else sees."""
        sudo = ["sudo", "--preserve-env", "env", f"PATH={self.env['PATH']}"] * (os.geteuid() != 0)
        holder = subprocess.Popen(
            [
                *sudo,
                "unshare",
                "--mount",
                ROOT / "tests/packaging/overlay",
                self.folder / "overlay",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.enterContext(holder)
        process = holder.stdout.readline().strip()
        self.assertTrue(process, "cannot mount overlays: this test needs root, or sudo")
        self.setting = [*sudo, "nsenter", "--mount", "--target", process, f"--wdns={self.folder}"]
        self.addCleanup(self.sh, f"find . -xdev -exec chown -h {os.getuid()} {{}} +")

    def test_rpm(self):
        installing, removing = sections()["RHEL and Fedora"]
        root = self.folder / "root"
        # An empty root has no glibc, so what the packages require is checked below.
        as_root = "unshare --map-root-user" * (os.geteuid() != 0)
        scratch = (
            f'sudo() {{ {as_root} "$1" --root {root} --dbpath /database "${{@:2}}" $more; }}\n'
        )
        self.sh(scratch + installing, more="--nodeps")
        self.assertEqual(self.sh(scratch + "sudo rpm --verify --all", more="--nodeps"), "")
        packages = f'--package "$plait"/dist/rpm/*.{ARCH}.rpm'
        for need in self.sh(f"rpm --query --requires {packages}").splitlines():
            self.assertRegex(
                need,
                r"^(rpmlib|rtld|ld-linux|lib(c|dl|m|pthread|rt|util|plait)\.so|plait-libs)",
            )
        provides = self.sh(f"rpm --query --provides {packages}")
        self.assertIn("libplait.so.0()(64bit)", provides)
        self.assertNotIn("libucp", provides)

        self.env["PKG_CONFIG_SYSROOT_DIR"] = str(root)
        self.env["PKG_CONFIG_PATH"] = f"{root}/usr/lib64/pkgconfig"
        self.try_c(f"-Wl,-rpath,{root}/usr/lib64", f"-Dplait_DIR={root}/usr/lib64/cmake/plait")
        self.try_command("root/usr/bin/plait")
        self.try_libucp("root/usr/bin/plait")
        self.try_help(root / "usr")

        self.sh(scratch + removing, more="")
        self.assertEqual(self.sh("find root/usr -name '*plait*' -o -not -type d"), "")

    def try_help(self, prefix):
        page = self.sh(f"man --local-file {prefix}/share/man/man1/plait-perf.1.gz")
        self.assertIn("--sizes", page)
        offered = self.sh(
            f""". {prefix}/share/bash-completion/completions/plait
            COMP_WORDS=(plait doc) COMP_CWORD=1
            _plait plait doc plait
            echo "${{COMPREPLY[@]}}"
            fish --no-config -c 'source {prefix}/share/fish/vendor_completions.d/plait.fish
                complete --do-complete "plait insp"' | cut -f1"""
        )
        self.assertEqual(offered, "doctor\ninspect\n")
