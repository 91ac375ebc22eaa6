"""A template in the style of microTVM's. It knows nothing of the tool that drives it."""

import os
import pathlib
import shutil
import subprocess
import tarfile

from tvm.micro.project_api import server

HERE = pathlib.Path(__file__).parent
ARCHIVE = HERE / "model.tar"

OPTIONS = [
    server.ProjectOption(
        "build_system",
        type="str",
        choices=["cmake", "make"],
        required=["generate_project", "build"],
        help="tool=what builds it",
    ),
    server.ProjectOption(
        "pool_bytes", type="int", default=1 << 20, optional=["build"], help="The allocator's pool."
    ),
    server.ProjectOption(
        "sanitize", type="bool", default=False, optional=["build"], help="Use ASan and UBSan."
    ),
    server.ProjectOption("stamp", type="str", optional=["flash"], help="What flashing writes."),
]


class Handler(server.ProjectAPIHandler):
    firmware = None

    def server_info_query(self, tvm_version):
        generated = ARCHIVE.exists()
        return server.ServerInfo("oldstyle", not generated, ARCHIVE if generated else "", OPTIONS)

    def generate_project(self, model_library_format_path, standalone_crt_dir, project_dir, options):
        shutil.copytree(HERE, project_dir)
        shutil.copy(model_library_format_path, project_dir / ARCHIVE.name)
        with tarfile.TarFile(model_library_format_path) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(project_dir / "model")
        for folder in ("include", "src"):
            shutil.copytree(standalone_crt_dir / folder, project_dir / "crt" / folder)
        recipe = {"cmake": "CMakeLists.txt", "make": "Makefile"}[options["build_system"]]
        shutil.copy(standalone_crt_dir / recipe, project_dir / "crt")

    def build(self, options):
        (HERE / "build").mkdir()
        flags = f"-Wall -Wextra -DPOOL_BYTES={options['pool_bytes']}"
        if options["sanitize"]:
            flags += " -fsanitize=address,undefined -fno-sanitize-recover=all"
        if options["build_system"] == "make":
            subprocess.run(["make", "-s", f"FLAGS={flags}"], check=True)
        else:
            settings = [f"-DCMAKE_{language}_FLAGS={flags}" for language in ("C", "CXX")]
            subprocess.run(["cmake", "-B", "build", *settings], check=True)
            subprocess.run(["cmake", "--build", "build"], check=True)

    def flash(self, options):
        (HERE / "flashed").write_text(str(options["stamp"]))

    def open_transport(self, options):
        pipe = subprocess.PIPE
        self.firmware = subprocess.Popen([HERE / "build/main"], stdin=pipe, stdout=pipe)
        os.set_blocking(self.firmware.stdin.fileno(), False)
        return server.TransportTimeouts(0, 120, 120)

    def close_transport(self):
        if self.firmware:
            self.firmware.kill()
            self.firmware.wait()
        self.firmware = None

    def read_transport(self, n, timeout_sec):
        return server.read_with_timeout(self.firmware.stdout.fileno(), n, timeout_sec)

    def write_transport(self, data, timeout_sec):
        while data:
            written = server.write_with_timeout(self.firmware.stdin.fileno(), data, timeout_sec)
            data = data[written:]


if __name__ == "__main__":
    server.main(Handler())
