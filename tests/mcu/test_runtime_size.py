from benchmarks import runtime_size
from tests.support.attached_board import needs_board


def test_the_runtime_stays_within_its_flash_and_ram(capsys):
    needs_board(runtime_size.BOARD)
    assert runtime_size.main([]) == 0, capsys.readouterr().out
