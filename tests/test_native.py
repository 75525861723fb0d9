"""The C kernels on their own, under AddressSanitizer and UBSan, on every instruction set of this CPU."""

import os
import subprocess
from pathlib import Path

import pytest

from auxcore._core import runtime


def has_sanitizers(folder):
    command = [*os.environ.get("CC", "cc").split(), "-fsanitize=address,undefined", "-xc", "-", "-o", folder / "probe"]
    built = subprocess.run(command, input=b"int main(void) { return 0; }", capture_output=True).returncode == 0
    return built and subprocess.run([folder / "probe"], env={"ASAN_OPTIONS": "detect_leaks=0"}).returncode == 0


def test_kernels_match_the_reference_under_sanitizers(tmp_path):
    if not has_sanitizers(tmp_path):
        assert not os.environ.get("CI"), "CI must run the sanitizers."
        pytest.skip("This compiler has no working sanitizers.")
    script = Path(__file__).parent / "native" / "check.sh"
    result = subprocess.run(["sh", script, "sanitize"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    *names, summary = result.stdout.splitlines()
    assert names == runtime.instruction_sets()
    assert summary.startswith("0 of ")
