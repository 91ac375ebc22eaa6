import os
import signal

import pytest
from hypothesis import settings

from tests.support import needs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # A background job ignores SIGINT, and so would the programs that tests interrupt.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("libtpu"):
        needs.modules("libtpu")


@pytest.fixture(scope="session", autouse=True)
def private_user_folders(tmp_path_factory):
    """Tests share one cache among themselves, and never touch the user's cache or settings."""
    base = tmp_path_factory.getbasetemp()
    root = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MICRORIG_NO_CACHE", "MICRORIG_CACHE_REMOTES", "MICRORIG_LAB"):
            patch.delenv(name, raising=False)
        patch.setenv("MICRORIG_CACHE_DIR", str(root / "cache"))
        patch.setenv("MICRORIG_CONFIG_DIR", str(root / "config"))
        patch.setenv("MICRORIG_LEASE_DIR", str(root / "leases"))
        yield


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may skip in CI. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))
