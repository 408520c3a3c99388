"""A stand-in for `pickle` that runs no code from a file. `torch.load` takes it as `pickle_module`.

Tensors and built-in containers are rebuilt. Any other object becomes an `Inert`, which records how
it would have been made, and is written out again just so.
"""

import collections
import copyreg
import pickle
import re
from _codecs import encode
from typing import IO, Any

import torch

from sra_patch.torch_compat import get_unpickling_functions

_REAL = {
    "collections.OrderedDict": collections.OrderedDict,
    "_codecs.encode": encode,
    "torch.Size": torch.Size,
    "torch.Tensor": torch.Tensor,
    "torch.device": torch.device,
    "torch.nn.parameter.Parameter": torch.nn.Parameter,
    **{str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)},
    **get_unpickling_functions(),
    # How a pickled model stores our step counts and settings.
    **dict.fromkeys(["builtins.dict", "__builtin__.dict", "sra_patch.pickled.require_layer"], dict),
}
# A pickle may build these harmless objects by a call. We only record it, for `export` to write.
_EVERYDAY_CALLS = re.compile(
    r"(argparse\.Namespace|types\.SimpleNamespace|easydict\.EasyDict|addict\.addict\.Dict"
    r"|(pathlib(\._local)?|collections|datetime|decimal|fractions)\.\w+"
    r"|(__builtin__|builtins)\.(set|frozenset|bytes|bytearray|complex|x?range|slice|getattr)"
    r"|functools\.partial"
    r"|copy_?reg\._reconstructor|numpy\.(dtype|ndarray)|numpy\.random\.(_pickle|bit_generator)\.\w+"
    r"|numpy\._?core\.(multiarray\.(scalar|_reconstruct)|numeric\._frombuffer))"
)


class NeedsCode(Exception):
    """The file holds something, named in the message, that only its own code can rebuild."""


class Inert(dict[Any, Any]):
    """Stands in for a pickled object, and keeps its arguments, items and state."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    arguments: tuple[Any, ...]
    appended: list[Any]
    state: Any = None
    was_called = False

    def __new__(cls, *arguments: Any) -> "Inert":
        inert = super().__new__(cls)
        inert.arguments, inert.appended = arguments, []
        return inert

    def __init__(self, *arguments: Any) -> None:
        if not _EVERYDAY_CALLS.fullmatch(_full_name(type(self))):
            raise NeedsCode(_full_name(type(self)))
        self.was_called = True

    def __eq__(self, other: object) -> bool:
        return self is other

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def append(self, item: Any) -> None:
        self.appended.append(item)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        new = copyreg.__newobj__, (type(self), *self.arguments)  # type: ignore[attr-defined]
        make = (type(self), self.arguments) if self.was_called else new
        return *make, self.state, iter(self.appended), iter(self.items())


class Unpickler(pickle.Unpickler):
    """Imports nothing that a file names."""

    def find_class(self, module: str, name: str) -> Any:
        return _REAL.get(f"{module}.{name}") or type(name, (Inert,), {"__module__": module})


class Pickler(pickle._Pickler):
    """Writes the name of an inert class without looking it up."""

    def save_global(self, value: Any, name: str | None = None) -> None:
        if isinstance(value, type) and issubclass(value, Inert):
            self.write(pickle.GLOBAL + f"{value.__module__}\n{value.__name__}\n".encode())  # type: ignore[attr-defined]
        else:
            super().save_global(value, name)  # type: ignore[misc]


def load(file: IO[bytes], **options: Any) -> Any:
    return Unpickler(file, **options).load()


dump = pickle.dump


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"
