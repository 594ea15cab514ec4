"""Times the shipped demo and weighs its processes: python -m benchmarks.demo [--program msgode-daemon]

Fails unless the log shows two modes learned and then the first recognised, within two minutes of starting.
"""

import argparse
import re
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.processes import Daemon, command

LIMIT_SECONDS = 120
STORY = r"learned new mode (\S+) (?s:.*)learned new mode (?s:.*)recognised known mode \1,"
MILESTONES = {
    "first mode learned": r"learned new mode",
    "second mode learned": r"learned new mode(?s:.*)learned new mode",
    "first mode recognised": STORY,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=command("msgode-daemon"))
    program, waiting = parser.parse_args().program, dict(MILESTONES)
    peaks = dict.fromkeys(("daemon, resident", "trainer, resident", "all processes, shared pages counted once"), 0)
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder), program=[program]) as daemon:
        start, process = time.monotonic(), psutil.Process(daemon.process.pid)
        while waiting and time.monotonic() - start < LIMIT_SECONDS and daemon.process.poll() is None:
            own, *others = (each.memory_full_info() for each in (process, *process.children()))
            now = own.rss, max((other.rss for other in others), default=0), own.pss + sum(o.pss for o in others)
            peaks = {name: max(peak, size) for (name, peak), size in zip(peaks.items(), now, strict=True)}
            for name in [name for name, pattern in waiting.items() if re.search(pattern, daemon.log)]:
                print(f"{name}: {time.monotonic() - start:.0f} s", flush=True)
                del waiting[name]
            time.sleep(1)
        # A wheel must hold the page's files too.
        missing = [path for path in ("/", "/page.css", "/page.js", "/status") if daemon.get(path)[0] != 200]
        waiting |= dict.fromkeys(missing, "")
        status = daemon.stop()
        print(daemon.log)
    for name, peak in peaks.items():
        print(f"{name}: {peak / 1e6:.0f} MB")
    if waiting or status:
        print(f"FAILED: exit status {status}; not seen: {', '.join(waiting) or 'nothing'}")
    return int(bool(waiting or status))


if __name__ == "__main__":
    sys.exit(main())
