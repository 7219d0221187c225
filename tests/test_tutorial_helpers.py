import os
import sys

import pytest

from opsmith.tutorial import expect_error, run


def test_expect_error_prints_the_native_log_and_the_exception(capsys):
    with expect_error("the cause"):
        os.write(2, b"the ")
        print("cause", file=sys.stderr)
        raise RuntimeError("0x14")
    assert capsys.readouterr().out == "the cause\nRuntimeError: 0x14\n"


def test_expect_error_fails_without_the_expected_error():
    with pytest.raises(AssertionError, match="there was none"), expect_error("x"):
        pass
    with pytest.raises(AssertionError, match="containing 'this'"), expect_error("this"):
        raise ValueError("that")


def test_run_shows_the_command_and_checks_how_it_ended(capsys):
    run("/bin/sh", "-c", "echo hi >&2; exit 3", status=3, containing="hi")
    assert capsys.readouterr().out == "$ sh -c 'echo hi >&2; exit 3'\nhi\n"
    with pytest.raises(AssertionError, match="exited with status 1"):
        run("false")
    with pytest.raises(AssertionError, match="did not print 'hi'"):
        run("true", containing="hi")
