"""Watches processes come and go, through ps, which Linux and macOS share."""

import os
import shutil
import subprocess
import time


def _living():
    # Without -ww, ps cuts command lines at COLUMNS, which xdist sets.
    listing = subprocess.check_output(["ps", "-Aww", "-o", "pid=,ppid=,stat=,args="], text=True)
    rows = (line.split(None, 3) for line in listing.splitlines())
    return {int(row[0]): (int(row[1]), row[-1]) for row in rows if not row[2].startswith("Z")}


def descendants(pid):
    """The command line of every living process below `pid`, by its id."""
    living, found, parents = _living(), {}, {pid}
    while parents := {child for child, (parent, _) in living.items() if parent in parents}:
        found.update({child: living[child][1] for child in parents})
    return found


def running(text):
    """The ids of this process's living descendants that have `text` in their command line."""
    return [pid for pid, command in descendants(os.getpid()).items() if text in command]


def eventually(condition, seconds=120):
    """The condition's first true value. The limit only tells "ends" from "hangs"."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.02)
    return value


def copy_to(folder):
    """Lets a script there import this module. psutil raises if a child ends as it is looked at."""
    shutil.copy(__file__, folder)


def assert_all_end(pids):
    assert pids
    eventually(lambda: not set(pids) & _living().keys(), 30)
