import json
import os
import shutil
import socket
import subprocess
import time

import pytest

from microrig.project import cache
from tests.cache.hub_stand_in import WRITE_TOKEN, Hub
from tests.support import needs
from tests.support.command import microrig

KEY = cache.make_key("one")
S3_USER, S3_PASSWORD = "test-user", "test-password"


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
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "MINIO_ROOT_USER": S3_USER,
        "MINIO_ROOT_PASSWORD": S3_PASSWORD,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [needs.program("minio"), "server", "--quiet", "--address", "{}:{}".format(*address)]
    with subprocess.Popen([*command, tmp_path / "minio"], env=environment) as server:
        try:
            while not listening(address):
                assert server.poll() is None
                time.sleep(0.1)
            monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*address))
            yield "s3://team/microrig"
        finally:
            server.kill()


def listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


@pytest.mark.parametrize("kind", ["folder", "s3", "hub"])
def test_another_machine_gets_what_this_one_built(
    kind, request, tmp_path, cache_dir, payload, capsys
):
    url = request.getfixturevalue(kind)
    earlier = cache.make_key("before the remote was set")
    cache.store("runtime", earlier, payload)
    microrig("cache", "create", url)
    assert not cache.restore("firmware", KEY, tmp_path / "out")
    cache.store("firmware", KEY, payload)
    assert "Pushed 1 entries" in microrig("cache", "push").stdout
    listed = json.loads(microrig("cache", "list", "--remote", url, "--json").stdout)
    assert {entry["key"] for entry in listed} == {KEY, earlier}

    shutil.rmtree(cache_dir)
    assert cache.restore("firmware", KEY, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == payload.read_bytes()
    assert (cache_dir / "v1/firmware" / KEY).exists()
    assert capsys.readouterr().err == ""


def test_reads_try_each_remote_and_writes_go_to_the_first(tmp_path, cache_dir, payload, capsys):
    first, second = tmp_path / "first", tmp_path / "second"
    microrig("cache", "create", second)
    cache.store("archive", KEY, payload)
    microrig("cache", "create", first)
    cache.store("runtime", KEY, payload)
    assert (first / "v1/runtime" / KEY).exists()
    assert not (second / "v1/runtime" / KEY).exists()

    shutil.rmtree(cache_dir)
    (first / "v1/archive").mkdir()
    (first / "v1/archive" / KEY).write_text("damaged")
    assert cache.restore("archive", KEY, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == payload.read_bytes()
    assert "damaged" in capsys.readouterr().err


def test_a_public_repository_needs_consent(hub_server, payload, capsys):
    hub_server.private["team/open"] = False
    microrig("cache", "set", "hf://team/open")
    cache.store("firmware", KEY, payload)
    assert "--allow-public" in capsys.readouterr().err
    assert "weights" in microrig("cache", "push", status=1).stderr
    assert not hub_server.files["team/open"]
    microrig("cache", "push", "--allow-public")
    assert list(hub_server.files["team/open"]) == [f"v1/firmware/{KEY}"]


def test_without_write_access_reads_go_on(hub, tmp_path, cache_dir, payload, monkeypatch, capsys):
    microrig("cache", "create", hub)
    cache.store("firmware", KEY, payload)
    monkeypatch.setenv("HF_TOKEN", "read-token")
    for kind in ("archive", "runtime"):
        cache.store(kind, KEY, payload)
    assert capsys.readouterr().err.count("cannot write") == 1
    shutil.rmtree(cache_dir)
    assert cache.restore("firmware", KEY, tmp_path / "out")


def test_a_silent_remote_costs_one_deadline_and_one_warning(tmp_path, payload, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*silent.getsockname()))
        monkeypatch.setenv("MICRORIG_CACHE_REMOTES", "s3://team/microrig")
        monkeypatch.setenv("MICRORIG_CACHE_TIMEOUT", "2")
        assert not cache.restore("archive", KEY, tmp_path / "out")
        cache.store("archive", KEY, payload)
        assert cache.restore("archive", KEY, tmp_path / "out")
    assert capsys.readouterr().err.count("warning") == 1


def test_a_misspelt_remote_is_named(folder):
    assert "cache create" in microrig("cache", "push", folder, status=1).stderr
