"""Compiles .proto files, with the compiler that comes in grpcio-tools."""

import subprocess
import sys
from base64 import b64decode
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message import DecodeError

from stream_anomaly_connectors.decoders.binary.schema import BadSchema

_OWN = "schema-of-the-message.proto"


def compile_file(path: Path) -> bytes:
    """A FileDescriptorSet that ends with this file. Its imports may start in any folder above it."""
    return _protoc(path, ["../" * up + "." for up in range(len(path.resolve().parents))])


def compile_texts(texts: dict[str, str]) -> bytes:
    """The same, for files by name, of which the last is the schema's own.

    A registry gives each as its text or, if it can, as a FileDescriptorProto in base64.
    """
    with TemporaryDirectory() as folder:
        compiled, root = FileDescriptorSet(), Path(folder).resolve() / "files"
        root.mkdir()
        for name, text in zip([*list(texts)[:-1], _OWN], texts.values(), strict=True):
            try:
                if ";" not in text and "{" not in text:
                    compiled.file.add().ParseFromString(b64decode(text))
                    compiled.file[-1].name = name
                elif (path := (root / name).resolve()).is_relative_to(root):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(text, "utf-8")
            except (DecodeError, ValueError):
                raise BadSchema("is no Protobuf schema") from None
        (given := Path(folder) / "compiled").write_bytes(compiled.SerializeToString())
        return _protoc(root / _OWN, ["."], f"--descriptor_set_in={given}")


def _protoc(path: Path, roots: Sequence[str], *options: str) -> bytes:
    """Imports start at `roots`, as seen from the file's folder. Google's and Confluent's are built in."""
    google = Path(str(getattr(find_spec("google.type.money_pb2"), "origin", ""))).parent
    imports = [*roots, f"google/type={google}", f"confluent={Path(__file__).parent / 'confluent'}"]
    with TemporaryDirectory() as folder:
        output = Path(folder) / "set"
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *options, "--include_imports"]
        command += [*(f"-I{one}" for one in imports), f"-o{output}", path.name]
        ran = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, errors="replace")
        if ran.returncode:
            faults = [line for line in ran.stderr.splitlines() if "warning:" not in line]
            raise BadSchema(f"does not compile ({' '.join(faults[:1]).removeprefix(f'{_OWN}:')})")
        return output.read_bytes()
