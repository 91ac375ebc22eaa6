import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from microrig.project import cache
from tests.cache.hub_stand_in import WRITE_TOKEN, Hub
from tests.support import handmade_archives as made
from tests.support import needs
from tests.support.command import microrig
from tests.support.ports import free_port, is_listening
from tests.support.processes import assert_all_end, descendants, eventually

KEY = cache.make_key("one")
S3_USER, S3_PASSWORD = "test-user", "test-password"


def store(kind, key, source):
    with cache.Cache() as entries:
        entries.store(kind, key, source)


def restore(kind, key, destination):
    with cache.Cache() as entries:
        return entries.restore(kind, key, destination)


@pytest.fixture(autouse=True)
def only_loopback(tmp_path, monkeypatch):
    needs.modules("fsspec", "s3fs", "huggingface_hub")
    for name in [name for name in os.environ if name.startswith(("AWS_", "HF_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", S3_USER)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", S3_PASSWORD)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub-home"))
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)


@pytest.fixture
def folder(tmp_path):
    return str(tmp_path / "shared cache")


@pytest.fixture
def hub_server(monkeypatch):
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server
        server.shutdown()


@pytest.fixture
def hub(hub_server):
    return "hf://team/cache"


@pytest.fixture
def s3(tmp_path, monkeypatch):
    port = free_port()
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "MINIO_ROOT_USER": S3_USER,
        "MINIO_ROOT_PASSWORD": S3_PASSWORD,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [needs.program("minio"), "server", "--quiet", "--address", f"127.0.0.1:{port}"]
    with subprocess.Popen([*command, tmp_path / "minio"], env=environment) as server:
        try:
            eventually(lambda: is_listening(port) or server.poll() is not None)
            assert server.poll() is None
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            yield "s3://team/microrig"
        finally:
            server.kill()


@pytest.mark.parametrize("kind", ["folder", "s3", "hub"])
def test_another_machine_gets_what_this_one_built(
    kind, request, tmp_path, cache_dir, payload, capsys
):
    url = request.getfixturevalue(kind)
    earlier = cache.make_key("before the remote was set")
    store("runtime", earlier, payload)
    microrig("cache", "create", url)
    assert not restore("firmware", KEY, tmp_path / "out")
    store("firmware", KEY, payload)
    assert "Pushed 1 entries" in microrig("cache", "push").stdout
    listed = json.loads(microrig("cache", "list", "--remote", url, "--json").stdout)
    assert {entry["key"] for entry in listed} == {KEY, earlier}

    shutil.rmtree(cache_dir)
    assert restore("firmware", KEY, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == payload.read_bytes()
    assert (cache_dir / "v1/firmware" / KEY).exists()
    assert capsys.readouterr().err == ""


def test_reads_try_each_remote_and_writes_go_to_the_first(tmp_path, cache_dir, payload, capsys):
    first, second = tmp_path / "first", tmp_path / "second"
    microrig("cache", "create", second)
    store("archive", KEY, payload)
    microrig("cache", "create", first)
    store("runtime", KEY, payload)
    assert (first / "v1/runtime" / KEY).exists()
    assert not (second / "v1/runtime" / KEY).exists()

    shutil.rmtree(cache_dir)
    (first / "v1/archive").mkdir()
    (first / "v1/archive" / KEY).write_text("damaged")
    assert restore("archive", KEY, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == payload.read_bytes()
    assert "damaged" in capsys.readouterr().err


def test_a_public_repository_needs_consent(hub_server, payload, capsys):
    hub_server.private["team/open"] = False
    microrig("cache", "set", "hf://team/open")
    store("firmware", KEY, payload)
    assert "--allow-public" in capsys.readouterr().err
    assert "weights" in microrig("cache", "push", status=1).stderr
    assert not hub_server.files["team/open"]
    microrig("cache", "push", "--allow-public")
    assert list(hub_server.files["team/open"]) == [f"v1/firmware/{KEY}"]


def test_without_write_access_reads_go_on(hub, tmp_path, cache_dir, payload, monkeypatch, capsys):
    microrig("cache", "create", hub)
    store("firmware", KEY, payload)
    monkeypatch.setenv("HF_TOKEN", "read-token")
    for kind in ("archive", "runtime"):
        store(kind, KEY, payload)
    assert capsys.readouterr().err.count("cannot write") == 1
    shutil.rmtree(cache_dir)
    assert restore("firmware", KEY, tmp_path / "out")


def test_a_silent_remote_costs_one_deadline_and_one_warning(tmp_path, payload, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*silent.getsockname()))
        monkeypatch.setenv("MICRORIG_CACHE_REMOTES", "s3://team/microrig")
        monkeypatch.setenv("MICRORIG_CACHE_TIMEOUT", "2")
        assert not restore("archive", KEY, tmp_path / "out")
        store("archive", KEY, payload)
        assert restore("archive", KEY, tmp_path / "out")
    assert capsys.readouterr().err.count("warning") == 1


def test_a_misspelt_remote_is_named(folder):
    assert "cache create" in microrig("cache", "push", folder, status=1).stderr


def test_a_file_is_not_a_remote(payload):
    assert "not a folder" in microrig("cache", "create", payload, status=1).stderr


def test_a_folder_may_have_any_name(tmp_path, payload):
    microrig("cache", "create", tmp_path / "a::b")
    store("archive", KEY, payload)
    assert (tmp_path / "a::b/v1/archive" / KEY).exists()


def test_creating_does_not_adopt_a_public_repository(hub_server):
    hub_server.private["team/open"] = False
    assert "is public" in microrig("cache", "create", "hf://team/open", status=1).stderr
    assert json.loads(microrig("cache", "info", "--json").stdout)["remotes"] == []


def test_wrong_credentials_are_not_taken_for_a_missing_bucket(s3):
    assert "cache create" in microrig("cache", "push", s3, status=1).stderr
    wrong = {"AWS_SECRET_ACCESS_KEY": "wrong"}
    assert "signature" in microrig("cache", "push", s3, status=1, env=wrong).stderr


def test_one_client_serves_a_block_and_ends_with_it(tmp_path, payload, monkeypatch):
    def clients():
        return {pid for pid, line in descendants(os.getpid()).items() if "remote_worker" in line}

    monkeypatch.setenv("MICRORIG_CACHE_REMOTES", str(tmp_path))
    with cache.Cache() as entries:
        assert not entries.restore("archive", KEY, tmp_path / "out")
        started = clients()
        entries.store("archive", KEY, payload)
        assert clients() == started
    assert_all_end(started)


def test_the_servers_of_one_client_warn_once_between_them(tmp_path, folder):
    script = """
import sys, microrig
for name in (f"{sys.argv[1]}{trial}" for trial in range(3)):
    options = {"cflags": "-O0", "ldflags": f"-D{name}"}
    with microrig.create_project("model.tar", name, options=options) as project:
        project.build()
"""
    made.write_tar(tmp_path / "model.tar", made.operator())
    for client in ("first", "second"):
        result = subprocess.run(
            [sys.executable, "-c", script, client],
            cwd=tmp_path,
            env={**os.environ, "MICRORIG_CACHE_REMOTES": folder, "TMPDIR": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert (result.returncode, result.stderr.count("cannot read")) == (0, 1), result.stderr
