"""Models as they are downloaded: a tar archive, perhaps compressed, of a folder."""

import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from cinn_py.errors import CinnError, ModelNotFoundError
from cinn_py.frontend.paddle import files
from cinn_py.frontend.paddle.contents import TELLING_BYTES, Damage, check_kind, errors_about
from cinn_py.support import limits


@contextmanager
def temporary_copy(archive: Path) -> Iterator[Path]:
    """Unpack the archive into a temporary folder. Snapshots of its files stay valid after it is deleted."""
    with archive.open("rb") as file:
        check_kind(archive, file.read(TELLING_BYTES), is_archive=True)
    with tempfile.TemporaryDirectory(prefix="cinn_py-") as scratch:
        with errors_about(archive):
            try:
                _unpack(archive, Path(scratch))
            except (tarfile.TarError, EOFError, zlib.error, ValueError, OverflowError, MemoryError) as error:
                raise Damage("it is truncated, or is not a tar archive") from error
        try:
            yield Path(scratch)
        except CinnError as error:
            raise type(error)(str(error).replace(scratch, str(archive))) from None


def only_program(root: Path) -> Path:
    folders = sorted({file.parent for file in root.rglob("*")})
    programs = [program for folder in folders for program in files.programs_in(folder)]
    if len(programs) > 1:
        names = ", ".join(str(program.relative_to(root)) for program in programs)
        raise ModelNotFoundError(f"{root} holds {len(programs)} models: {names}. Unpack it, and pass the one you mean.")
    return programs[0] if programs else files.find_program(folders[-1] if folders else root)


def _unpack(archive: Path, root: Path) -> None:
    """Only plain files are copied, so no link can lead outside `root`."""
    room = max(limits.ARCHIVE_EXPANSION * archive.stat().st_size, limits.PROGRAM_BYTES)
    with tarfile.open(archive, "r|*") as members:
        for count, member in enumerate(members, start=1):
            name = PurePosixPath(member.name)
            if name.is_absolute() or ".." in name.parts:
                raise Damage(f"it names a file {member.name!r}, which lies outside its folder")
            room -= member.size
            if room < 0 or member.size < 0 or count > limits.OPS or len(name.parts) > limits.NESTING:
                raise Damage("it claims to hold far more than a model of its size")
            if member.isfile() and (source := members.extractfile(member)):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                with (root / name).open("wb") as copy:
                    shutil.copyfileobj(source, copy)
