"""What is in dist/, for every processor that it was built for."""

import re
import subprocess
import zipfile
from pathlib import Path

from kit import ARCH, DIST, ROOT, VERSION, User, sections

GLIBC = re.compile(r"(ld-linux.*|lib(c|dl|m|pthread|rt|util))\.so\.\d")


class Contents(User):
    def unpack(self):
        """Each binary package, in a folder of its name."""
        self.sh(
            """for file in $(find "$plait/dist" -type f); do
                into=unpacked/${file##*/}
                case $file in
                *-sources.jar | *-javadoc.jar | */python/*.tar.gz | */plait-spark-*) ;;
                *.deb) mkdir -p "$into" && dpkg-deb -x "$file" "$into" ;;
                *.rpm) mkdir -p "$into" && rpm2archive - <"$file" | tar -xz -C "$into" ;;
                *.tar.gz) mkdir -p "$into" && tar -xf "$file" -C "$into" ;;
                *.whl | *.jar | *.zip) python3 -m zipfile -e "$file" "$into" ;;
                esac
            done"""
        )
        packages = sorted((self.folder / "unpacked").iterdir())
        self.assertEqual(len(packages), 2 + 8 * len(list(DIST.glob("*.tar.gz"))))
        return packages

    def test_the_checksums_cover_every_file(self):
        checked = self.sh('cd "$plait/dist" && sha256sum --check --strict SHA256SUMS')
        files = [it for it in DIST.rglob("*") if it.is_file()]
        self.assertEqual(checked.count(": OK\n"), len(files) - 1)

    def test_every_package_has_the_version_and_the_licences(self):
        notices = (DIST / "LICENSE-THIRD-PARTY").read_text()
        for name in "ring ", "rustls ", "pyo3 ", "jni ", "Rust's standard", "LLVM's libunwind":
            self.assertIn("\n" + name, notices)
        for package in self.unpack():
            with self.subTest(package.name):
                self.assertIn(VERSION, package.name)
                # It requires plait-libs, which has them.
                if not package.name.startswith("plait-devel"):
                    self.assertTrue(list(package.rglob("LICENSE-THIRD-PARTY*")))
                    self.assertTrue([*package.rglob("LICENSE"), *package.rglob("copyright")])

    def test_the_binaries_need_only_an_old_glibc(self):
        for package in self.unpack():
            found = [it for it in package.rglob("*") if it.is_file() and not it.is_symlink()]
            for file in found:
                data = file.read_bytes()
                with self.subTest(str(file.relative_to(package.parent))):
                    for private in ROOT, self.env.get("CARGO_HOME", Path.home() / ".cargo"):
                        self.assertEqual(data.count(f"{private}/".encode()), 0, private)
                    if data.startswith(b"\x7fELF") and file.suffix != ".syso":
                        self.check_binary(file)

    def check_binary(self, file):
        said = self.sh(f"readelf --wide --dynamic --dyn-syms --program-headers '{file}'")
        for needed in re.findall(r"Shared library: \[(.*)\]", said):
            self.assertRegex(needed, GLIBC)
        self.assertLessEqual(max(map(int, re.findall(r"@GLIBC_2\.(\d+)", said))), 28)
        self.assertNotRegex(said, r"RPATH|RUNPATH|GNU_STACK.*RWE")
        # Zig has a memcpy of its own, which is far slower.
        self.assertRegex(said, r"UND memcpy@GLIBC")
        if library := re.match(r"lib(plait|ucp)\.so", file.name):
            self.assertIn(f"soname: [{library[0]}.0]", said)
        if file.name.startswith("lib"):
            self.assertIn("NODELETE", said)
            # Nothing of the runtime may take the place of the program's own.
            for name in re.findall(r"(?:GLOBAL|WEAK) +DEFAULT +\d+ (\S+)", said):
                self.assertRegex(name, r"^(plait_|uc[ps]_|Java_|JNI_)")

    def test_the_wheels_pass_auditwheel(self):
        tools = subprocess.check_output([ROOT / "packaging/tools"], text=True).strip()
        self.assertTrue(list(DIST.glob(f"python/*-cp311-abi3-manylinux_2_28_{ARCH}.whl")))
        for wheel in DIST.glob("python/*.whl"):
            said = " ".join(self.sh(f"'{tools}/auditwheel' show '{wheel}'").split())
            tag = re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)', said)
            self.assertTrue(tag and int(tag[1]) <= 28, said)

    def test_the_jars_come_with_sources_and_javadoc(self):
        for name, a_class in (
            ("plait", "ucp/UcpWorker"),
            ("plait-spark", "spark/PlaitShuffleManager"),
        ):
            stem = DIST / f"maven/dev/plait/{name}/{VERSION}/{name}-{VERSION}"
            self.assertIn("<name>", Path(f"{stem}.pom").read_text())
            for kind, ending in ("", "class"), ("-sources", "java"), ("-javadoc", "html"):
                with zipfile.ZipFile(f"{stem}{kind}.jar") as jar:
                    self.assertIn(f"dev/plait/{a_class}.{ending}", " ".join(jar.namelist()))

    def test_the_jar_and_the_module_serve_every_processor(self):
        count = len(list(DIST.glob("*.tar.gz")))
        self.unpack()
        for library in "libplait_jni.so", "*.syso":
            self.assertEqual(len(list((self.folder / "unpacked").rglob(library))), count)

    def test_each_section_of_the_page_is_tested(self):
        tests = "".join(it.read_text() for it in Path(__file__).parent.glob("*.py"))
        for heading, blocks in sections().items():
            self.assertTrue(not blocks or f'sections()["{heading}"]' in tests, heading)
