import pytest

from benchmarks import loop


@pytest.mark.parametrize(
    "words", [("--rounds", "0"), ("--options", "[1]"), ("--template", "no-such-folder")]
)
def test_misuse_of_the_loop_is_refused_before_any_work(words):
    with pytest.raises(SystemExit, match="2"):
        loop.parse(list(words))
