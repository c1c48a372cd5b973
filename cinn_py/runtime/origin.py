"""The little that the runtime needs to know of where an image came from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import BinaryIO, ClassVar

from cinn_py.runtime.image import Image
from cinn_py.support.immutable import immutable
from cinn_py.target import Target


@immutable
class Origin(ABC):
    cpu: Target
    reopen: Callable[[bytes, int], object]
    """Makes an executable from what `write` gave and a thread count. It may need to compile again."""
    has_program: ClassVar[bool] = True

    @abstractmethod
    def write(self, file: BinaryIO, image: Image) -> None:
        """Write a saved executable."""
