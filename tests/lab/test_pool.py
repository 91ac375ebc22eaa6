import re
import subprocess
import sys

import pytest

import microrig as api
from microrig.errors import LinkError
from microrig.lab.pool import Pool
from tests.support.attached_board import attached_board, needs_board
from tests.support.cables import Cable
from tests.support.command import microrig

HOLDER = """
import pathlib, sys, microrig
from microrig.lab.pool import Pool
pool = Pool(pathlib.Path("lab.toml"))
with pool.session(pool.target("only"), microrig.open_project("project"), purpose="nightly job"):
    print("holding", flush=True)
    sys.stdin.read()
"""


def built(suite, board):
    project = api.create_project(suite.folder / "probe.tar", suite.folder / "project", board=board)
    project.build()
    return project


def test_the_command_line_waits_for_a_holder_and_outlives_it(suite):
    built(suite, "host").close()
    lab = suite.lab({"name": "only", "type": "host"})
    flash = ["flash", suite.folder / "project", "--lab", lab, "--wait", 1.5]
    command = [sys.executable, "-c", HOLDER]
    with subprocess.Popen(
        command, cwd=suite.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline() == b"holding\n"
        waiting, refusal = microrig(*flash, status=1).stderr.splitlines()[-2:]
        assert f"'only' is held by nightly job (process {holder.pid}" in waiting
        assert "No board came free in 1.5 s" in refusal
        holder.kill()
    microrig(*flash)


def test_a_port_is_leased_with_or_without_the_lab_file(suite):
    needs_board("mps2-an386")
    with Cable() as cable, built(suite, "mps2-an386") as project:
        lab = suite.lab(
            {"name": "desk", "type": "mps2-an386", "port": cable.path, "flash_runner": "none"}
        )
        with Pool(lab).reserve(project):
            flags = ["-O", f"port={cable.path}", "-O", "flash_runner=none", "--wait", 0]
            assert "is held by" in microrig("flash", project.directory, *flags, status=1).stderr


def test_a_wedged_board_is_reset_then_power_cycled_then_set_aside(suite):
    needs_board("mps2-an386")
    trail = suite.folder / "trail"
    with Cable() as silent, built(suite, "mps2-an386") as project:
        lab = suite.write(
            "lab.toml",
            f"""
            version = 1
            [[board]]
            name = "wedged"
            type = "mps2-an386"
            port = "{silent.path}"
            flash_runner = "none"
            power_cycle = ["sh", "-c", "echo power >> trail"]
            options.connect_timeout_sec = 0.3
            options.reset_command = "sh -c 'echo reset >> {trail}'"
            [[board]]
            name = "sound"
            type = "mps2-an386"
            """,
        )
        events = []
        for pool in [Pool(lab, run_id="one run", on_event=events.append) for _ in range(2)]:
            with pool.session(pool.target("mps2-an386"), project) as session:
                assert (session.unit.name, session.device.call("probe")) == ("sound", 7)
        assert trail.read_text().split() == ["reset", "power"]
        steps = [re.search("reset|power cycle|set aside", event)[0] for event in events]
        assert steps == ["reset", "power cycle", "set aside"]

        pool = Pool(lab, on_event=events.append)
        with pytest.raises(LinkError, match="No 'wedged' board works"):
            pool.session(pool.target("wedged"), project).__enter__()
        assert len(trail.read_text().split()) == 4


def test_a_board_on_the_desk_is_flashed_again_only_when_it_may_have_changed(suite):
    def flashes(pool):
        with pool.session(pool.target("desk"), project) as session:
            assert session.device.call("probe") == 7
            return session.flashed

    with attached_board("mps2-an386") as board, built(suite, "mps2-an386") as project:
        lab = suite.write(
            "lab.toml",
            'version = 1\n[[board]]\nname = "desk"\ntype = "mps2-an386"\n[board.options]\n'
            + "".join(f'{key} = "{value}"\n' for key, value in board.options.items()),
        )
        pool, another_run = Pool(lab), Pool(lab)
        assert list(map(flashes, [pool, pool, another_run, pool])) == [True, False, True, True]
