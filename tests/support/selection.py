"""A pytest plugin that leaves out slow tests by default, and can turn any skip into a failure."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Run the slow tests as well. `-m slow` runs only those.")
    parser.addoption("--fail-on-skip", action="store_true", help="Fail the run if any test is skipped.")


def _named_files(config):
    """The test files that the command line names, whole or by one of their tests."""
    paths = (config.invocation_params.dir / arg.partition("::")[0] for arg in config.getoption("file_or_dir"))
    return {path.resolve() for path in paths if path.is_file()}


def _wants_slow_tests(config):
    return config.getoption("--slow") or config.getoption("markexpr") or config.getoption("keyword")


def _names_only_files(config):
    return bool(named := config.getoption("file_or_dir")) and all(".py" in arg for arg in named)


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    """One file runs in this process, where `-s` and `breakpoint()` work."""
    return 0 if _names_only_files(config) and len(_named_files(config)) == 1 else None


def pytest_collection_modifyitems(config, items):
    if not _wants_slow_tests(config):
        named = _named_files(config)
        slow = {item for item in items if item.get_closest_marker("slow") and item.path.resolve() not in named}
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]


def pytest_terminal_summary(terminalreporter, config):
    if not (_wants_slow_tests(config) or _names_only_files(config)):
        terminalreporter.write_line("Slow tests were left out: `--slow` adds them, and `-m slow` runs only them.")
    if _has_forbidden_skips(config):
        terminalreporter.write_line("The run fails because of the skipped tests (--fail-on-skip).", red=True)


def _has_forbidden_skips(config):
    """The reporter hears of every kind: a test's, a fixture's and a whole module's, also from xdist's workers."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    return config.getoption("--fail-on-skip") and reporter and {"skipped", "xfailed"} & set(reporter.stats)


def pytest_sessionfinish(session):
    if _has_forbidden_skips(session.config):
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
