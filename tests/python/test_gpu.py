import subprocess
import sys
from pathlib import Path


def test_gpu_buffers_on_the_stand_in_driver():
    # In a process of its own, since a driver cannot be unloaded.
    scenarios = Path(__file__).with_name("gpu_scenarios.py")
    command = [sys.executable, "-m", "pytest", "--quiet", scenarios]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
