"""Digests of an item's value, and of each name that a function depends on.

Code is read as it is loaded, never from its source. The user's own functions and classes are
followed through the names that they use. A library's are known by name, and its objects by state.
"""

import copyreg
import dis
import hashlib
import importlib
import importlib.util
import marshal
import os
import re
import sys
import sysconfig
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_ATOMS = frozenset((type(None), bool, int, float, complex, str, bytes, type(...)))
_NUMPY_ATOMS = (np.integer, np.float64, np.float32, np.bool_, np.str_)
# Modules whose objects connect, wait, log or supervise. They say how work is done, not what.
_PLUMBING = re.compile(
    r"(_?(thread|threading|asyncio|queue|socket|ssl|contextvars|weakref|weakrefset|abc)|logging"
    r"|concurrent|multiprocessing|anyio|distributed|httpx2?|httpcore2?|requests\.sessions|urllib3"
    r"|aiohttp|botocore|grpc|opentelemetry|langsmith|rich|tqdm|IPython|ipykernel|ipywidgets"
    r"|pydantic_core|(openai|anthropic)\.(_client|resources|lib)|google\.genai\._api_client"
    r"|smolagents\.(memory|monitoring|local_python_executor)|nbtasks(?!\.agents\.adapters))(\.|$)"
)
# The same, among the attributes of a library's object, with what it derives from the others.
_PLUMBING_ATTRIBUTE = re.compile(
    r"[._](api_key|api_base|base_url|secret|token|headers|proxy|timeout|max_retries|cache"
    r"|core_schema|fields_set|client_kwargs|namespace)_*$|^smolagents\.(task|step_number|state)$"
)
_RANDOM_ID = re.compile(r"\w{0,8}[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CLASS_DATA = ("__doc__", "__annotations__", "__pydantic_fields__")
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
# Calls that look up variables named in a text, and where such a text has them.
_NAMED_IN_TEXT = {
    "query": r"@(\w+)",
    "eval": r"@(\w+)",
    "globals": r"[{$](\w+)",
    "sql": r"(?i)\b(?:from|join)\s+(\w+)",
}

# A class or a module of the user's.
Definition = type | ModuleType


class Dependencies(NamedTuple):
    """What a function depends on at one moment, by name."""

    digests: dict[str, str]
    values: dict[str, object]
    # The names that its code assigns to, and those with a value that cannot be read.
    assigned: set[str]
    unfollowed: set[str]
    # The module of each name that is a global.
    modules: dict[str, str]

    def changed_by_running(self, after: "Dependencies") -> dict[str, str]:
        """The new digests. Another cell may have rebound a name meanwhile, which is an edit."""
        new = after.values
        return {
            name: digest
            for name, digest in after.digests.items()
            if digest != self.digests.get(name)
            and (name in after.assigned or (self.values.get(name, new[name]) is new[name]))
        }


def dependencies(
    function: Callable[..., object], name: str, definitions: Iterable[Definition] = ()
) -> Dependencies:
    """`definitions` are those among its items, whose code it may call."""
    walk = _Walk(by_name=True)
    while isinstance(function, partial):
        for key, value in (*enumerate(function.args, 1), *function.keywords.items()):
            walk.follow(function, key if isinstance(key, str) else f"argument {key}", value)
        function = function.func
    if isinstance(function, MethodType) and not _is_shared_generator(function):
        walk.follow(function, "self", function.__self__)
        function = function.__func__
    walk.follow(getattr(function, "__globals__", function), name, function)
    for each in definitions:
        walk.follow(each, each.__name__, each)
    return walk.finish()


def item_digests(items: Iterable[object]) -> tuple[list[str | None], list[Definition]]:
    """Each item's, or None if it has no stable value, and the user's definitions among them."""
    walk = _Walk(by_name=False)
    found = map(walk.whole, items)
    digests = [digest if is_whole else None for digest, is_whole in found]
    return digests, sorted(walk.definitions, key=lambda each: each.__name__)


def short_digest(*pieces: object) -> str:
    return _hash(*map(str, pieces))[:16]


def _hash(*pieces: object) -> str:
    # Version 2 of marshal writes equal values alike, whatever is shared or interned.
    return hashlib.sha256(marshal.dumps(pieces, 2)).hexdigest()[:32]  # type: ignore[arg-type]


class _Walk:
    """With `by_name`, each name that code uses gets a digest apart. Without, it is part of the
    code's, as for an item."""

    def __init__(self, *, by_name: bool) -> None:
        self._by_name = by_name
        self._found = Dependencies({}, {}, set(), set(), {})
        self._labels: dict[tuple[int, str], tuple[object, str]] = {}
        self._ahead: list[str] = []
        # By id: the object, so that the id stays its own, its digest, and whether it has gaps.
        self._seen: dict[int, tuple[object, str, bool]] = {}
        self._gaps = 0
        self.definitions: list[Definition] = []
        self._in_library = False

    def follow(self, home: object, name: str, value: object) -> str:
        """Take up a variable. Two of one name, in different homes, are numbered."""
        if not self._by_name:
            gaps, digest = self._gaps, self._digest(value)
            self._gaps = gaps  # What a function uses does not make an item's value unstable.
            return digest
        if (id(home), name) not in self._labels:
            label, number = name, 1
            while label in self._found.values:
                if self._found.values[label] is value and callable(value):
                    return label
                number += 1
                label = f"{name} ({number})"
            self._labels[id(home), name], self._found.values[label] = (home, label), value
            self._ahead.append(label)
            if isinstance(home, dict) and "__name__" in home:
                self._found.modules[label] = home["__name__"]
        return self._labels[id(home), name][1]

    def finish(self) -> Dependencies:
        for label in self._ahead:
            self._found.digests[label], is_whole = self.whole(self._found.values[label])
            if not is_whole:
                self._found.unfollowed.add(label)
        return self._found

    def whole(self, value: object) -> tuple[str, bool]:
        gaps = self._gaps
        return self._digest(value)[:16], self._gaps == gaps

    def _digest(self, value: Any) -> str:
        kind = type(value)
        if kind in _ATOMS:
            return _hash(value)
        if issubclass(kind, _NUMPY_ATOMS):
            return _hash(value.item())
        if known := self._seen.get(id(value)):
            self._gaps += known[2]
            return known[1]
        gaps, in_library = self._gaps, self._in_library
        self._seen[id(value)] = (value, "a cycle", False)
        try:
            digest = _hash(kind.__qualname__, *self._pieces(value, kind))
        except Exception:  # Other people's types can raise anything.
            digest = _hash(kind.__qualname__)
            self._gaps += not in_library
        self._in_library = in_library
        self._seen[id(value)] = (value, digest, self._gaps > gaps)
        return digest

    def _each(self, values: Iterable[Any]) -> list[object]:
        plain = (v.item() if issubclass(type(v), _NUMPY_ATOMS) else v for v in values)
        return [value if type(value) in _ATOMS else [self._digest(value)] for value in plain]

    def _pieces(self, value: Any, kind: type) -> Iterable[object]:
        if kind in (list, tuple):
            return self._each(value)
        if kind in (set, frozenset):
            return sorted(map(self._digest, value))
        if kind in (dict, MappingProxyType, OrderedDict):
            pairs = zip(self._each(value), self._each(value.values()), strict=True)
            # The order of a prompt's examples is part of the prompt.
            is_ordered = kind is OrderedDict or (self._by_name and not self._in_library)
            return pairs if is_ordered else sorted(pairs, key=lambda pair: repr(pair[0]))
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            shape = (value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_names)
            return [*shape, value.co_code, value.co_exceptiontable, *self._each(value.co_consts)]
        if isinstance(value, MethodType | BuiltinMethodType):
            owner = None if _is_shared_generator(value) else value.__self__
            return [value.__name__, *self._each((owner, getattr(value, "__func__", None)))]
        if isinstance(value, property):
            return self._each((value.fget, value.fset))
        if isinstance(value, staticmethod | classmethod | cached_property):
            return self._each([getattr(value, "__func__", None) or value.func])  # type: ignore[union-attr]
        if isinstance(value, PurePath):
            return [value.as_posix()]
        if kind.__module__.startswith("ipywidgets.") and hasattr(value, "value"):
            return self._each([value.value])  # What a person has typed or chosen.
        if kind is ContextVar and not self._in_library:
            return self._each([value.get(None)])
        if _PLUMBING.match(kind.__module__) or value is os.environ:
            self._gaps += not (self._by_name or self._in_library)
            return ()
        return self._table(value) or self._object(value, kind)

    def _table(self, value: Any) -> list[object] | None:
        if type(value).__module__.partition(".")[0] == "torch" and hasattr(value, "detach"):
            value = value.detach().cpu()
            value = (value.float() if "bfloat" in str(value.dtype) else value).numpy()
        if isinstance(value, pd.DataFrame):
            columns = [column.array for _, column in value.items()]
            return self._each((value.columns, value.index, *columns))
        if isinstance(value, pd.Series):
            return self._each((value.name, value.index, value.array))
        if isinstance(value, pd.Index) and not isinstance(value, pd.RangeIndex | pd.MultiIndex):
            return self._each((*value.names, value.array))
        if isinstance(value, pa.Table):
            return self._each((value.column_names, *value.columns))
        if isinstance(value, pd.arrays.ArrowExtensionArray):
            value = pa.array(value)
        elif isinstance(value, pd.arrays.NumpyExtensionArray):
            value = np.asarray(value)
        elif isinstance(value, pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray):
            return self._each((str(value.dtype), value.view("int64")))
        if isinstance(value, pa.Array | pa.ChunkedArray):
            if value.type in (pa.string(), pa.large_string()):
                return _texts(value)
            is_plain = pa.types.is_primitive(value.type) and not value.null_count
            return self._each(
                (str(value.type), np.asarray(value) if is_plain else value.to_pylist())
            )
        if type(value) not in (np.ndarray, np.memmap):
            return None
        if not value.dtype.hasobject:
            raw = np.ascontiguousarray(value).reshape(-1).view("uint8")
            return [value.shape, str(value.dtype), hashlib.sha256(raw.data).digest()]
        if value.ndim == 1 and pd.api.types.infer_dtype(value) == "string":
            return _texts(pa.array(value, pa.large_string(), from_pandas=True))
        return [value.shape, *self._each(value.ravel().tolist())]

    def _object(self, value: Any, kind: type) -> Iterable[object]:
        """What pickle would save, which leaves out what the class itself knows to be passing."""
        if kind is object and not self._by_name:
            raise TypeError("It has only an address.")
        is_own = _is_own(kind.__module__)
        try:
            reduce = copyreg.dispatch_table.get(kind)
            saved: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            if not vars(value):
                raise
            saved = (None, (), vars(value))
        if isinstance(saved, str):  # The name of a global, such as a function behind a cache.
            return [saved, self._digest(getattr(value, "__wrapped__", None))]
        _, arguments, state, listed, pairs = (*saved, None, None, None)[:5]
        own = self._each((kind, arguments, list(listed or ()), dict(pairs or ())))
        is_record = is_own or kind.__module__ in ("argparse", "types", "functools", "collections")
        if hasattr(kind, "__pydantic_fields__"):
            state = vars(value) | (getattr(value, "__pydantic_extra__", None) or {})
            state |= (is_own and getattr(value, "__pydantic_private__", None)) or {}
        if isinstance(state, dict):
            state = {
                name: part
                for name, part in state.items()
                if not isinstance(getattr(kind, str(name), None), cached_property)
                and (is_record or not _is_plumbing(kind, name, part))
            }
        self._in_library |= not is_record
        return [*own, self._digest(state)]

    def _class(self, kind: type) -> Iterable[object]:
        if not _is_own(kind.__module__):
            return [kind.__qualname__]
        if not self._by_name:  # An edit of a method changes the code, and not the item.
            self.definitions.append(kind)
            return [kind.__qualname__]
        members = {
            name: member
            for name, member in vars(kind).items()
            if not name.startswith("__") or name in _CLASS_DATA or type(member) is FunctionType
        }
        self._in_library = True  # Much in a class is put there by its metaclass.
        return [kind.__qualname__, *self._each((kind.__bases__, members))]

    def _module(self, module: ModuleType) -> Iterable[object]:
        """One of the user's counts whole, since code that is handed it may read any name."""
        if module.__name__ == "__main__" or not _is_own(module.__name__):
            return [module.__name__]
        if not self._by_name:
            self.definitions.append(module)
            return [module.__name__]
        names = sorted(name for name in vars(module) if not name.startswith("__"))
        return list(self._members(module, names, set()))

    def _function(self, function: FunctionType) -> Iterator[object]:
        code, space = function.__code__, function.__globals__
        cells = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It is not assigned yet.
                cells[name] = (cell, cell.cell_contents)
        if not _is_own(space.get("__name__")):
            yield from (space.get("__name__"), code.co_qualname)
            self._in_library = True
            wrapped = getattr(function, "__wrapped__", None)
            yield from self._each([wrapped] if wrapped else (part for _, part in cells.values()))
            yield from self._each(getattr(function, "registry", {}).values())  # Of singledispatch.
            return
        self._in_library = False
        defaults = (function.__defaults__, function.__kwdefaults__)
        yield from self._each((code, function.__doc__, *defaults, vars(function)))
        with suppress(NameError):  # A tool's hints are its schema. Python 3.14 evaluates them here.
            yield self._digest(function.__annotations__)
        read, written, imported, names, texts, passed_on = _names_in(code)
        texts += [text for text in map(space.get, read) if isinstance(text, str)]
        for pattern in filter(None, map(_NAMED_IN_TEXT.get, names)):
            read += [name for text in texts for name in re.findall(pattern, text)]
        for call in {"globals", "eval", "exec"}.intersection(read):  # These can reach any name.
            self._found.digests[f"{call}()"] = "unread"
            self._found.unfollowed.add(f"{call}()")
        variables = {name: (space, space[name]) for name in read if name in space} | cells
        variables |= {name: (sys.modules, _own_module(name, space)) for name in imported}
        for name, (home, value) in variables.items():
            if isinstance(value, ModuleType) and _is_own(value.__name__):
                yield from self._members(value, names, set())
                if name not in passed_on:
                    continue
            yield (label := self.follow(home, name, value))
            if name in written:
                self._found.assigned.add(label)

    def _members(self, module: ModuleType, names: list[str], seen: set[str]) -> Iterator[str]:
        """Those of a module of the user's that the code may use, as in `prompts.SYSTEM`."""
        seen.add(module.__name__)
        for name in filter(vars(module).__contains__, names):
            member = vars(module)[name]
            if not isinstance(member, ModuleType):
                yield self.follow(vars(module), name, member)
            elif _is_own(member.__name__) and member.__name__ not in seen:
                yield from self._members(member, names, seen)


def _is_plumbing(kind: type, name: object, value: object) -> bool:
    if name == "id" and isinstance(value, str):  # A message has a random one, and a model its name.
        return bool(_RANDOM_ID.fullmatch(value))
    return bool(_PLUMBING_ATTRIBUTE.search(f"{kind.__module__.partition('.')[0]}.{name}"))


def _texts(column: Any) -> list[object]:
    """The same however the column is chunked or sliced."""
    lengths, letters = hashlib.sha256(), hashlib.sha256()
    for chunk in getattr(column, "chunks", [column]):
        lengths.update(pc.binary_length(chunk).cast("int64").fill_null(-1).to_numpy())
        if len(chunk := chunk.drop_null().cast(pa.large_string())):
            _, offsets, data = chunk.buffers()
            start, end = np.frombuffer(offsets, "int64")[[chunk.offset, chunk.offset + len(chunk)]]
            letters.update(data[start:end])
    return [lengths.digest(), letters.digest()]


def _names_in(code: CodeType) -> tuple[list[str], ...]:
    """The globals that it reads, the variables that it writes, its imports, names and texts, and
    the variables that it uses other than by naming an attribute."""
    read, written, imported, texts, passed_on = [], [], [], [], []
    names: list[str] = []
    for part in (codes := [code]):
        codes += [constant for constant in part.co_consts if isinstance(constant, CodeType)]
        texts += [constant for constant in part.co_consts if isinstance(constant, str)]
        names += part.co_names
        constants: list[Any] = []
        steps = (step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG")
        for step, then in pairwise(steps):
            names_attribute = then.opname in _ATTRIBUTE_LOADS and then.argval != "__dict__"
            if step.opname in _VARIABLE_LOADS and not names_attribute:
                passed_on.append(step.argval)
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                read.append(step.argval)
            elif step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                written.append(step.argval)
            elif step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
                constants.append(step.argval)
            elif step.opname == "IMPORT_NAME":
                level, members = constants[-2:]
                module = "." * level + step.argval
                prefix = module if module.endswith(".") else f"{module}."
                imported += [module, *(prefix + member for member in members or ())]
    return read, written, imported, names, texts, passed_on


def _own_module(name: str, space: dict[str, Any]) -> ModuleType | None:
    """A module of the user's that a function imports, loaded now so that it can be followed."""
    with suppress(Exception):
        name = importlib.util.resolve_name(name, space.get("__package__"))
        top = name.partition(".")[0]
        if top in sys.modules:
            return importlib.import_module(name) if _is_own(top) else None
        spec = importlib.util.find_spec(top)
        if spec and _is_own_path(spec.origin or next(iter(spec.submodule_search_locations or ()))):
            return importlib.import_module(name)
    return None


def _is_own(module: str | None) -> bool:
    """Whether it is a notebook, a script or a module outside the installed packages."""
    if (module or "").partition(".")[0] == "nbtasks":
        return False
    loaded = getattr(sys.modules.get(module or ""), "__dict__", {})
    path = loaded.get("__file__") or next(iter(loaded.get("__path__", ())), None)
    if module == "__main__" or not path:
        return (module or "").partition(".")[0] not in sys.stdlib_module_names
    return _is_own_path(path)


@cache
def _is_own_path(path: str) -> bool:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts)
    is_standard = path in ("built-in", "frozen") or path.startswith(sysconfig.get_path("stdlib"))
    return not (is_installed or is_standard)


def _is_shared_generator(method: Any) -> bool:
    """Such as `random.choice`, whose hidden generator is seeded afresh in each process."""
    modules = (sys.modules.get(name) for name in ("random", "numpy.random"))
    return any(getattr(module, method.__name__, None) is method for module in modules)
