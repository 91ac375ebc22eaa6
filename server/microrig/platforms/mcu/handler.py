"""The Project API handler for microcontrollers."""

from __future__ import annotations

import os

from microrig.errors import ArchiveError, BuildError, FlashError, UsageError, suggestion
from microrig.platforms.firmware import FirmwareHandler
from microrig.platforms.mcu.options import MCU_OPTIONS
from microrig.project.marker import read_marker
from microrig.protocol.handler import TransportTimeouts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any

    from microrig.platforms.base import MakeVariables
    from microrig.platforms.mcu.board_file import BoardFile
    from microrig.platforms.mcu.wiring import Wiring
    from microrig.project.archive import ArchiveInfo
    from microrig.protocol.handler import Options
    from microrig.transport.base import Transport
    from microrig.transport.serial_ports import PortChoice, SerialPort

# An emulated board's flash memory.
_FLASHED_IMAGE = "build/flashed.elf"
_HANDSHAKE_RETRY_SEC = 1.0
_PORTABLE_TARGETS = ("generic", "host")
_ALSO_RUNS = {"cortex-m55": ("cortex-m4",)}
_COMPILER_PACKAGES = {
    "cortex-m": "gcc-arm-none-eabi libnewlib-arm-none-eabi",
    "riscv32": "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf",
}


class McuHandler(FirmwareHandler):
    name = "mcu"
    options = MCU_OPTIONS
    library_inputs = ("crt", "src", "arch")

    _board: BoardFile | None = None
    #: The latest flash, until a connection follows it: which board was meant, and its port.
    _flashed: tuple[PortChoice, SerialPort | None] | None = None
    _last_wiring: Wiring | None = None

    def check_archive(self, archive: ArchiveInfo, options: Options) -> None:
        super().check_archive(archive, options)
        board = self._board = self._chosen_board(options["board"])
        target = _target_of(archive)
        if target not in (
            *_PORTABLE_TARGETS,
            board.cpu.kernels,
            *_ALSO_RUNS.get(board.cpu.kernels, ()),
        ):
            raise ArchiveError(
                f"{archive.path} was compiled for {target}, but {board.name} takes code for "
                f"{board.cpu.kernels}. Compile the model again with this --board."
            )

    def populate(self, project_dir: Path, archive: ArchiveInfo, options: Options) -> None:
        import shutil

        from microrig.platforms.mcu.layout import install_board

        super().populate(project_dir, archive, options)
        shutil.rmtree(project_dir / "boards")
        install_board(self.board, project_dir)
        options["board"] = self.board.name

    def default_compiler(self, options: Options) -> str:
        packages = _COMPILER_PACKAGES[self.board.cpu.architecture]
        self.compiler_hint = f"Install it with: sudo apt install {packages}"
        return f"{self.board.cpu.toolchain}gcc"

    def make_variables(
        self, project_dir: Path, archive: ArchiveInfo, options: Options
    ) -> MakeVariables:
        from microrig.platforms.mcu.board_file import MIN_STACK_BYTES
        from microrig.platforms.mcu.layout import include_flags

        stack = (
            self.board.memory.stack if options["stack_bytes"] is None else options["stack_bytes"]
        )
        if not MIN_STACK_BYTES <= stack < self.board.memory.ram.size:
            raise UsageError(
                f"The option 'stack_bytes' must be at least {MIN_STACK_BYTES}, and less than the "
                f"board's {self.board.memory.ram.size:,} bytes of RAM."
            )
        executor = None if archive.manifest else archive.executor
        return {
            **super().make_variables(project_dir, archive, options),
            "ARCHITECTURE": self.board.cpu.architecture,
            "ARCH_FLAGS": self.board.cpu.flags,
            "FIRMWARE_INCLUDES": include_flags(project_dir),
            "FIRMWARE_DEFINES": [f"-DFIRMWARE_{executor.upper()}_EXECUTOR"] if executor else [],
            "LD_STACK_BYTES": -(-stack // 16) * 16,
        }

    def configure(self, options: Options) -> MakeVariables:
        from microrig.platforms.mcu.layout import write_settings

        self._check_same_board(options)
        write_settings(self.board, self.directory)
        return super().configure(options)

    def build(self, options: Options) -> None:
        from microrig.platforms.mcu.layout import describe_overflow

        try:
            super().build(options)
        except BuildError as error:
            overflow = describe_overflow(str(error), self.board)
            if overflow is None:
                raise
            raise BuildError(overflow) from None

    def flash(self, options: Options) -> None:
        wiring = self._wiring(options)
        firmware = self.firmware
        self.close_transport()  # The tool may need the port.
        if wiring.emulated:
            self._flash_emulator(firmware, options["flash_dry_run"])
        else:
            self._flashed = wiring.choice, wiring.flash(firmware)

    def connect(self, options: Options) -> Transport:
        from microrig.transport.faults import FaultyTransport

        if options["flash_dry_run"]:
            raise UsageError("This was a dry run, so the board may not have this firmware.")
        wiring = self._wiring(options)
        if wiring.emulated:
            transport = self._start_emulator(wiring, options["connect_timeout_sec"])
        else:
            flashed, self._flashed = self._flashed, None
            port = flashed[1] if flashed and flashed[0] == wiring.choice else None
            transport = wiring.connect(self.directory / "build/firmware", port)
        if not options["link_fault_rate"]:
            return transport
        try:
            rate, seed = options["link_fault_rate"], options["link_fault_seed"]
            return FaultyTransport(transport, rate, seed=seed)
        except BaseException:
            transport.close()
            raise

    def timeouts(self, options: Options) -> TransportTimeouts:
        return TransportTimeouts(
            _HANDSHAKE_RETRY_SEC, options["connect_timeout_sec"], options["session_timeout_sec"]
        )

    def report(self, options: Options) -> dict[str, Any]:
        from microrig.platforms.mcu.wiring import Wiring

        report = super().report(options)
        wiring = self._last_wiring or Wiring(self.board, self.directory, options)
        report["board"] = self.board.name
        report["executed_on"] = "qemu" if wiring.emulated else "attached"
        if wiring.emulated:
            report["notes"].append(
                "Emulated by QEMU: counts are instructions, not cycles, "
                "and times are not those of hardware."
            )
        else:
            report["notes"].append(
                "The board is attached by a port. microrig cannot tell a chip from an emulator."
            )
        if wiring.settings.runner == "none":
            report["notes"].append("Nothing was flashed: the board ran the firmware that it had.")
        target, kernels = _target_of(self.archive), self.board.cpu.kernels
        if self.archive.manifest and kernels not in (target, "generic"):
            report["notes"].append(
                f"The model was compiled for {target}. With this --board it gets {kernels} kernels."
            )
        return report

    def explain(self, text: str) -> str:
        from microrig.platforms.mcu.backtrace import Image, explain_fault

        emulated = self._last_wiring is not None and self._last_wiring.emulated
        path = self.directory / (_FLASHED_IMAGE if emulated else "build/firmware")
        image = Image(path, self.board.cpu.toolchain, self.board.memory.ram.origin)
        return explain_fault(text, image)

    @property
    def board(self) -> BoardFile:
        """In a project, its own copy. In the template, the one being generated for."""
        if self._board is None:
            from dataclasses import replace

            from microrig.platforms.mcu.board_file import read_board_file

            self.require_project()
            board = read_board_file(self.directory / "board.toml", with_sources=False)
            saved = read_marker(self.directory)["options"]
            self._board = replace(board, name=saved.get("board", board.name))
        return self._board

    def _chosen_board(self, name: str) -> BoardFile:
        from pathlib import Path

        from microrig.platforms.mcu.board_file import read_board_file

        built_in = {path.stem: path for path in sorted(self.directory.glob("boards/*.toml"))}
        if name not in built_in and not os.path.isabs(name):
            raise UsageError(
                f"There is no board '{name}'.{suggestion(name, built_in)} Give one of "
                f"{', '.join(built_in)}, or the absolute path of a board file."
            )
        return read_board_file(built_in.get(name, Path(name)))

    def _check_same_board(self, options: Options) -> None:
        """TVM's client repeats the options of generation at every step, so a path may come."""
        given = options["board"]
        if given and self.board.name not in (given, os.path.splitext(os.path.basename(given))[0]):
            raise UsageError(
                f"This project was generated for {self.board.name}, not {given}. "
                "Generate another with: microrig create --board BOARD"
            )

    def _wiring(self, options: Options) -> Wiring:
        from microrig.platforms.mcu.wiring import Wiring

        self._check_same_board(options)
        self._last_wiring = Wiring(self.board, self.directory, options)
        return self._last_wiring

    def _flash_emulator(self, firmware: Path, dry_run: bool) -> None:
        import sys

        from microrig.platforms.mcu.emulator import find_emulator
        from microrig.project.atomic import replacing

        find_emulator(self.board.emulator)
        if dry_run:
            print(f"Would copy {firmware} to {_FLASHED_IMAGE}.", file=sys.stderr)
            return
        with replacing(self.directory / _FLASHED_IMAGE) as image:
            image.write(firmware.read_bytes())

    def _start_emulator(self, wiring: Wiring, timeout_sec: float) -> Transport:
        from microrig.platforms.mcu.emulator import EmulatorTransport

        image = self.directory / _FLASHED_IMAGE
        if not image.exists():
            raise FlashError(f"The emulated board is blank. Run: microrig flash {self.directory}")
        transport = EmulatorTransport(self.board.emulator, image, wiring.line)
        try:
            transport.wait_for_boot(timeout_sec)
        except BaseException:
            transport.close()
            raise
        return transport


def _target_of(archive: ArchiveInfo) -> str:
    return archive.manifest["target"] if archive.manifest else "generic"
