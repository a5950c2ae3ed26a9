"""`pytest --nvsync`: checks each launch of each test, and fails the test that made a faulty one."""

from __future__ import annotations

import mmap
import os
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from nvsync.errors import NvsyncError

if TYPE_CHECKING:
    from nvsync.sessions import DriverSettings
    from nvsync.sessions.report import ProcessOutcome, Tally


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("nvsync").addoption
    add("--nvsync", action="store_true", help="run and check each kernel launch on the CPU")
    add("--nvsync-arch", metavar="A", help="the simulated GPU (default: sm_90a)")
    add("--nvsync-gpus", metavar="N", type=int, default=1, help="how many there are")
    add("--nvsync-strict", action="store_true", help="fail a test on warnings too")
    add("--nvsync-ignore", metavar="CODE[@FILE[:LINE]]", action="append", help="waive a finding")
    add("--nvsync-baseline", metavar="FILE", help="fail only on findings that it does not hold")
    add("--nvsync-write-baseline", metavar="FILE", help="accept all findings, and write them here")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest may import a host, or ask whether there is a GPU."""
    _begin(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    _begin(config, config.option)


def _begin(config: pytest.Config, options: Any) -> None:
    if options.nvsync and not config.pluginmanager.has_plugin("nvsync-run"):
        from nvsync.api.session import driver_settings

        try:
            ignore = options.nvsync_ignore or ()
            settings = driver_settings(options.nvsync_arch, options.nvsync_gpus, ignore=ignore)
            config.pluginmanager.register(_Checks(settings, options), "nvsync-run")
        except NvsyncError as error:
            raise pytest.UsageError(str(error)) from None


class _Checks:
    def __init__(self, settings: DriverSettings, options: Any) -> None:
        from nvsync.hosts.intercepting import intercept
        from nvsync.sessions import Driver
        from nvsync.sessions.baseline import Baseline

        self._driver = Driver(settings, journal=self._watch_children)
        self._process = os.getpid()  # that runs the test
        self._child_has_launched = mmap.mmap(-1, 1)  # a byte that forked processes share
        self._is_strict, self._to_write = options.nvsync_strict, options.nvsync_write_baseline
        if self._to_write:
            Baseline.require_replaceable(self._to_write)
        self._known = Baseline.read(path) if (path := options.nvsync_baseline) else Baseline(())
        self._seen, self._launches = Baseline(()), 0
        intercept(lambda: self._driver)

    def pytest_configure(self, config: pytest.Config) -> None:
        if self._to_write and config.getoption("numprocesses", None):
            raise pytest.UsageError("--nvsync-write-baseline needs one process: leave out -n")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if failure := self._failure(collector.nodeid):
            report.outcome, report.longrepr = "failed", failure
        return report

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """The report takes the place of a failed assertion, which is likely its consequence."""
        before, self._process = self._launches, os.getpid()
        try:
            return (yield)
        except KeyboardInterrupt:
            self._driver.stop()
            raise
        finally:
            failure = self._failure(item.nodeid)
            if self._launches > before:
                item.user_properties.append(("nvsync_launches", self._launches - before))
            if failure:
                raise pytest.fail.Exception(failure, pytrace=False) from None

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        reports = (each for group in terminalreporter.stats.values() for each in group)
        ends = (each for each in reports if getattr(each, "when", "") == "teardown")
        counts = (n for end in ends for key, n in end.user_properties if key == "nvsync_launches")
        terminalreporter.write_line(f"nvsync: launches checked in tests: {sum(counts):,}")

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        from nvsync.api.files import replace_file

        if self._to_write and exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            replace_file(self._to_write, bytes(self._seen))

    def _watch_children(self, tally: Tally, news: ProcessOutcome | None) -> None:
        if tally.launches and os.getpid() != self._process:
            self._child_has_launched[0] = True

    def _failure(self, name: str) -> str | None:
        from nvsync.sessions.baseline import Baseline
        from nvsync.sessions.report import report_on

        if self._child_has_launched[0]:
            self._child_has_launched[0] = False
            message = "the findings of a forked process do not reach its test"
            self._driver.note("unmodelled", message, "use `nvsync run python -m pytest`")
        report = report_on(name, [self._driver.finish()])
        self._driver.start_anew()
        self._launches += report.launches
        if self._to_write:
            self._known = self._seen = self._seen | Baseline.of(report.findings)
        report = self._known.applied(report)
        return str(report) if report.exit_code(strict=self._is_strict) else None
