"""Build this platform's wheel into dist/. It needs the dependency group `wheel`."""

import os
import subprocess
import sys
import sysconfig

from third_party import ROOT, write_licenses

# zig links against an old glibc, whichever this machine has. maturin then audits the result.
PORTABILITY_FLAGS = (
    ["--zig", "--compatibility", "manylinux_2_17"] if sys.platform == "linux" else []
)

if __name__ == "__main__":
    write_licenses()
    # maturin looks for zig through the first Python on the path.
    os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    sys.exit(
        subprocess.call(
            ["maturin", "build", "--release", "--out", "dist", *PORTABILITY_FLAGS], cwd=ROOT
        )
    )
