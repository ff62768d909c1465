"""How long the command and the packages take to start, beside Python's own start.

python benchmarks/startup.py
"""

import subprocess
import sys
import time

TARGET_SECONDS = 0.3  # for `laser --help` and `import devices`
PROGRAMS = {
    "python": "pass",
    "laser --help": "from laser_cli.main import main; main(['--help'])",
    "import devices": "import devices",
    "import acquisition": "import acquisition",
}


def time_process(code: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> int:
    best = {name: min(time_process(code) for _ in range(9)) for name, code in PROGRAMS.items()}
    for name, seconds in best.items():
        print(f"{name:20}{seconds:6.3f} s {seconds / best['python']:5.1f}× Python's start")
    return max(best["laser --help"], best["import devices"]) > TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
