"""Runs every speed benchmark, each in a process of its own. It takes about half an hour."""

import subprocess
import sys

for topic in (
    "online",
    "replay",
    "interfaces",
    "batch",
    "report",
    "live",
    "checkpoint",
    "console",
    "formats",
    "posting",
    "prometheus",
    "spark",
):
    print(f"\n{topic}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{topic}"], check=False)
