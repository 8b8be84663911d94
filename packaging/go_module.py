"""Makes the Go module, as a folder that GOPROXY can name. A step of packaging/build.

Usage: go_module.py ARCH...
"""

import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

MODULE = "plait.dev/plait"
GO_ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}
SOURCE = Path("bindings-go")


def contents(arches: list[str]) -> dict[str, Path]:
    """The module's files by name. Its tests need the repository, and stay out."""
    files = {
        str(path.relative_to(SOURCE)): path
        for path in SOURCE.rglob("*")
        if path.suffix in (".go", ".c", ".h", ".mod") and not path.name.endswith("_test.go")
    }
    files["internal/capi/plait.h"] = Path("core/capi/include/plait.h")
    files |= {path.name: path for path in Path(os.environ["LICENCES"]).iterdir()}
    work = Path(os.environ["WORK"])
    for arch in arches:
        sealed = work / f"libplait_linux_{GO_ARCHES[arch]}.syso"
        subprocess.run(["core/capi/seal", work / arch / "libplait.a", sealed], check=True)
        files[f"internal/capi/{sealed.name}"] = sealed
    return files


def main() -> None:
    version = "v" + os.environ["VERSION"]
    when = time.gmtime(int(os.environ["SOURCE_DATE_EPOCH"]))
    folder = Path(os.environ["DIST"], "go", MODULE, "@v")
    folder.mkdir(parents=True)
    (folder / "list").write_text(version + "\n")
    info = {"Version": version, "Time": time.strftime("%Y-%m-%dT%H:%M:%SZ", when)}
    (folder / f"{version}.info").write_text(json.dumps(info) + "\n")
    shutil.copyfile(SOURCE / "go.mod", folder / f"{version}.mod")
    with zipfile.ZipFile(folder / f"{version}.zip", "w") as archive:
        for name, path in sorted(contents(sys.argv[1:]).items()):
            entry = zipfile.ZipInfo(f"{MODULE}@{version}/{name}")
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
