"""A digest of all that some objects can reach in this process, so that a kernel's code is found without tracing it.

No file is read, and no kind of object is passed over: the walk follows the references that the garbage collector
follows. A function leads on to all of its module's globals. The walk ends only at a library, which is known by name
and version, and at code from anywhere else. Such code may do anything, so a digest that includes it is not *portable*:
it tells objects apart in this process, and is never a key on disk.
"""

import dis
import gc
import hashlib
import marshal
import re
import sys
import threading
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Generic, TypeVar

import chex
import jax
import jaxlib
import llvmlite
import numpy as np

from steel_jax.compiler.garbage import without_collection

T = TypeVar("T")

_PACKAGE = "steel_jax"
_VERSIONS = (sys.version, *(library.__version__ for library in (chex, jax, jaxlib, llvmlite, np)))
_LIBRARIES = frozenset({"chex", "jax", "jaxlib", "llvmlite", "ml_dtypes", "numpy"})
_STANDARD_LIBRARY = str(Path(dis.__file__).parent)
_MATHS = ("jax", "math", "numpy")
"""The libraries in which the walk also looks at each function that our code names."""
_BOOKKEEPING = frozenset(
    "__annotations__ __builtins__ __cached__ __dataclass_fields__ __file__ __loader__ __path__ __slotnames__ __spec__ "
    "__warningregistry__ _abc_impl _value2member_map_".split()
)
"""What Python itself keeps in a namespace, and fills in lazily."""
_ATOMS = frozenset({bool, bytes, float, int, str, type(None), type(...)})
_MARSHAL_VERSION = 2
"""The last whose bytes do not depend on reference counts."""


class Memo(Generic[T]):
    """Something that the process collects as it runs, and that no fingerprint includes. `with` locks it."""

    def __init__(self, value: T) -> None:
        self.value, self._lock = value, threading.RLock()

    def __enter__(self) -> T:
        self._lock.acquire()
        return self.value

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class Fingerprint:
    """Equal for roots that reach equal code and data.

    An object of ours with a method `compiled_content` stands for what that returns. A `base` becomes a part of the
    digest, and the modules that it has covered are not walked again.
    """

    def __init__(self, *roots: Any, base: "Fingerprint | None" = None) -> None:
        self._roots, self._base, self._is_outdated = roots, base, False
        self._look()
        self.digest: str = self._walk.digest + (base.digest if base else "")
        self.is_portable: bool = self._walk.is_portable and (not base or base.is_portable)

    @without_collection()
    def _look(self) -> None:
        self._walk: _Walk = _Walk(self._roots, self._base._walk.modules if self._base else ())
        self._references = gc.get_referents(*self._walk.mutable)
        self._bytes = [array.tobytes() for array in self._walk.arrays]

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprint) and other.digest == self.digest

    def is_disturbed(self) -> bool:
        """Whether anything that the walk saw refers to something else now. It is a hundred times as quick as a walk."""
        try:
            moved = gc.get_referents(*self._walk.mutable) != self._references
        except Exception:  # only a new object is asked whether it is equal, and an array cannot say
            return True
        return moved or self._bytes != [array.tobytes() for array in self._walk.arrays]

    def holds(self) -> bool:
        """Whether the digest is still right, and has been each time that this was asked."""
        if not self._is_outdated and self.is_disturbed():
            self._look()
            self._is_outdated = not self.digest.startswith(self._walk.digest)
        return not self._is_outdated and (not self._base or self._base.holds())


def _top(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _is_library(module: str | None) -> bool:
    top = _top(module)
    if top not in sys.stdlib_module_names:
        return top in _LIBRARIES
    # A user's own `wave.py` is not Python's.
    file = getattr(sys.modules.get(top), "__file__", None)
    return file is None or file.startswith(_STANDARD_LIBRARY)


class _Walk:
    """Describes objects as nested lists of atoms."""

    def __init__(self, roots: Any, covered: Iterable[str]) -> None:
        self.is_portable = True
        self.mutable: list[Any] = []
        """The objects whose references can change."""
        self.arrays: list[np.ndarray] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        """Holding the objects keeps each `id` unique."""
        self.modules: dict[str, types.ModuleType] = {}
        self._names: set[str] = set()
        parts, done = [_VERSIONS, self.describe(roots)], set(covered)
        while pending := [name for name in self.modules if _top(name) == _PACKAGE and name not in done]:
            done.update(pending)
            parts += [self._namespace(vars(self.modules[name])) for name in pending]
        parts += [self._named(module) for name, module in list(self.modules.items()) if _top(name) in _MATHS]
        self.digest = hashlib.sha256(marshal.dumps(parts, _MARSHAL_VERSION)).hexdigest()

    def describe(self, value: Any) -> Any:
        kind = type(value)
        if kind in _ATOMS:
            return value
        if kind is tuple:
            return tuple(map(self.describe, value))
        if kind is frozenset:
            return list(map(self.describe, sorted(value, key=repr)))
        if kind is types.CodeType:
            return self._code(value)
        if isinstance(value, types.ModuleType):
            self.modules.setdefault(value.__name__, value)
            return self._name(value.__name__, "", value)
        if id(value) in self._seen:
            return [self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value
        if kind is types.FunctionType:
            return self._function(value)
        return self._class(value) if isinstance(value, type) else [self.describe(kind), self._instance(value)]

    def _name(self, module: str, name: str, value: Any) -> Any:
        if _top(module) == _PACKAGE or _is_library(module):
            return [module, name]
        self.is_portable = False
        return [module, name, id(value)]

    def _code(self, code: types.CodeType) -> Any:
        self._names.update(code.co_names)
        if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:  # it could reach any module
            self.is_portable = False
        arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        return code.co_code, code.co_exceptiontable, arguments, names, self.describe(code.co_consts)

    def _function(self, function: types.FunctionType) -> Any:
        # Not `__module__`, which a wrapper copies from what it wraps.
        module, code = function.__globals__.get("__name__") or "", function.__code__
        if module.startswith("namedtuple_"):
            module = "collections"
        name = self._name(module, code.co_qualname, function)
        if _is_library(module):
            # A function that a library has made may hold something that is not the library's.
            return name, self.describe(getattr(function, "__wrapped__", function.__closure__))
        self.mutable.append(function)
        if _top(module) != _PACKAGE:
            return name, self._code(code)
        self.describe(sys.modules[module])
        return name, self.describe((code, function.__defaults__, function.__kwdefaults__, function.__closure__))

    def _class(self, kind: type) -> Any:
        name = self._name(kind.__module__, kind.__qualname__, kind)
        if _top(kind.__module__) != _PACKAGE:
            return name
        return name, self.describe(kind.__bases__), self._namespace(gc.get_referents(vars(kind))[0])

    def _namespace(self, names: dict[str, Any]) -> Any:
        self.mutable.append(names)
        return [(name, self.describe(names[name])) for name in sorted(names.keys() - _BOOKKEEPING)]

    def _named(self, library: types.ModuleType) -> Any:
        def of(value: Any) -> Any:
            # Such as a setting, whose state is no part of the code.
            is_own = _top(type(value).__module__) in _MATHS and not hasattr(value, "__wrapped__")
            return getattr(value, "__name__", None) if is_own else self.describe(value)

        names = vars(library)
        self.mutable.append(names)
        found = [(name, names[name]) for name in sorted(self._names & names.keys())]
        return [(name, of(x)) for name, x in found if callable(x) or isinstance(x, float)]

    def _instance(self, value: Any) -> Any:
        if isinstance(value, Memo):
            return None
        if _top(type(value).__module__) != _PACKAGE and not _is_library(type(value).__module__):
            return id(value)
        if hasattr(type(value), "compiled_content"):
            return self.describe(value.compiled_content())
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self.arrays += [value] if isinstance(value, np.ndarray) and value.flags.writeable else []
            return value.shape, value.dtype.str, value.tobytes()
        # Asking for the namespace makes Python create it, so that it is there in every process.
        names = getattr(value, "__dict__", None)
        if isinstance(names, dict) and "__wrapped__" in names:
            # Besides its functions, a `jax.jit` or a `functools.cache` holds what it has remembered.
            self.mutable.append(names)
            return self.describe(tuple(x for x in names.values() if callable(x)))
        self.mutable.append(value)
        if isinstance(value, dict | set):
            return self.describe(tuple(value.items()) if isinstance(value, dict) else frozenset(value))
        references = [x for x in gc.get_referents(value) if x is not type(value)]
        if references and not isinstance(value, int | float | str):
            return self.describe((getattr(value, "__name__", None), *references))
        return re.sub(r" at 0x\w+", "", repr(value))
