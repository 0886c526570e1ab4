"""Writes functions in LLVM's language, and compiles them for this CPU, with a cache on disk."""

import ctypes
import hashlib
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from llvmlite import binding

from marl_offline.errors import InputError
from marl_offline.files import atomic, cache_folder

MAX_CACHED = 256  # files, of about 100 kB
DIGEST = hashlib.sha256().digest_size
SHORT = {"float": "f32", "i8": "i8", "i32": "i32", "i64": "i64"}


@dataclass(frozen=True)
class Host:
    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}," in self.features + ","

    @property
    def lanes(self) -> int:
        """The float32 numbers in a vector register."""
        return 16 if self.has("avx512f") else 8 if self.has("avx") else 4

    @property
    def registers(self) -> int:
        return 32 if self.has("avx512f") or platform.machine() in ("arm64", "aarch64") else 16


@cache
def host() -> Host:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return Host(binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())


@dataclass(frozen=True)
class Code:
    """A function of one argument, a table of 64-bit entries, and the intrinsics that it calls."""

    body: str
    declarations: frozenset[str]


class Function:
    """Values are strings that hold a type and a name, such as `<16 x float> %v3`."""

    def __init__(self) -> None:
        self.opening: list[str] = []
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.count = 0

    def code(self) -> Code:
        lines = ["start:", *self.opening, *self.lines, "ret void"]
        return Code("\n".join(lines), frozenset(self.declarations))

    def emit(self, kind: str, instruction: str) -> str:
        self.count += 1
        self.lines.append(f"%v{self.count} = {instruction}")
        return f"{kind} %v{self.count}"

    @contextmanager
    def at_start(self) -> Iterator[None]:
        lines, self.lines = self.lines, self.opening
        yield
        self.lines = lines

    def entry(self, index: int, kind: str = "i64") -> str:
        with self.at_start():
            return self.load(kind, self.at("ptr %table", "i64", index))

    def binary(self, operation: str, left: str, right: str | int) -> str:
        return self.emit(type_of(left), f"{operation} {left}, {name_of(right)}")

    def compare(self, predicate: str, left: str, right: str | int) -> str:
        return self.emit(retyped(left, "i1"), f"{predicate} {left}, {name_of(right)}")

    def select(self, condition: str, chosen: str, other: str) -> str:
        return self.emit(type_of(chosen), f"select {condition}, {chosen}, {other}")

    def convert(self, operation: str, value: str, kind: str) -> str:
        return self.emit(kind, f"{operation} {value} to {kind}")

    def least(self, left: str, right: str) -> str:
        return self.select(self.compare("icmp slt", left, right), left, right)

    def call(self, kind: str, name: str, *arguments: str) -> str:
        self.declarations.add(f"declare {kind} @{name}({', '.join(map(type_of, arguments))})")
        instruction = f"call {kind} @{name}({', '.join(arguments)})"
        if kind != "void":
            return self.emit(kind, instruction)
        self.lines.append(instruction)
        return ""

    def intrinsic(self, name: str, *arguments: str) -> str:
        kind = type_of(arguments[0])
        return self.call(kind, f"llvm.{name}.{_suffix(kind)}", *arguments)

    def at(self, pointer: str, element: str, offset: str | int) -> str:
        offset = f"i64 {offset}" if isinstance(offset, int) else offset
        return self.emit(retyped(offset, "ptr"), f"getelementptr {element}, {pointer}, {offset}")

    def load(self, kind: str, pointer: str, mask: str | None = None) -> str:
        """A vector of pointers gathers. Lanes outside the mask are 0."""
        if mask is None:
            return self.emit(kind, f"load {kind}, {pointer}, align 1")
        name = _masked("gather" if pointer[0] == "<" else "load", kind, pointer)
        return self.call(kind, name, pointer, "i32 1", mask, f"{kind} zeroinitializer")

    def store(self, value: str, pointer: str, mask: str | None = None) -> None:
        if mask is None:
            self.lines.append(f"store {value}, {pointer}, align 1")
        else:
            name = _masked("scatter" if pointer[0] == "<" else "store", type_of(value), pointer)
            self.call("void", name, value, pointer, "i32 1", mask)

    def variable(self, value: str) -> str:
        """A pointer to a place that starts with the value. LLVM makes it a register."""
        with self.at_start():
            pointer = self.emit("ptr", f"alloca {type_of(value)}")
        self.store(value, pointer)
        return pointer

    def shuffle(self, first: str, second: str, picks: Sequence[int]) -> str:
        kind = f"<{len(picks)} x {element_of(first)}>"
        return self.emit(kind, f"shufflevector {first}, {second}, {vector('i32', picks)}")

    def splat(self, value: str, lanes: int) -> str:
        kind = f"<{lanes} x {type_of(value)}>"
        first = self.emit(kind, f"insertelement {kind} poison, {value}, i32 0")
        picks = f"<{lanes} x i32> zeroinitializer"
        return self.emit(kind, f"shufflevector {first}, {kind} poison, {picks}")

    def first_lane(self, value: str) -> str:
        return self.emit(element_of(value), f"extractelement {value}, i32 0")

    @contextmanager
    def repeat(self, stop: str | int, step: str | int = 1) -> Iterator[str]:
        """Like `for index in range(0, stop, step)`, which must not be empty."""
        counter, label = self.variable("i64 0"), f"loop{self.count}"
        self.lines += [f"br label %{label}", f"{label}:"]
        index = self.load("i64", counter)
        yield index
        self.store(following := self.binary("add", index, step), counter)
        more = self.compare("icmp slt", following, stop)
        self.lines += [f"br {more}, label %{label}, label %{label}.end", f"{label}.end:"]

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        self.count += 1
        label = f"when{self.count}"
        self.lines += [f"br {condition}, label %{label}, label %{label}.end", f"{label}:"]
        yield
        self.lines += [f"br label %{label}.end", f"{label}.end:"]

    def leave(self) -> None:
        self.count += 1
        self.lines += ["ret void", f"unreached{self.count}:"]


def type_of(value: str) -> str:
    return value[: value.index(">") + 1] if value[0] == "<" else value.partition(" ")[0]


def name_of(value: str | int) -> str:
    return str(value) if isinstance(value, int) else value[len(type_of(value)) + 1 :]


def element_of(value: str) -> str:
    return type_of(value).split()[-1].removesuffix(">")


def retyped(value: str, element: str) -> str:
    """The type that has as many lanes as the value."""
    return f"{value.partition(' ')[0]} x {element}>" if value[0] == "<" else element


def vector(element: str, values: Sequence[int]) -> str:
    return f"<{len(values)} x {element}> <{', '.join(f'{element} {int(v)}' for v in values)}>"


def _suffix(kind: str) -> str:
    return f"v{kind[1:].partition(' ')[0]}{SHORT.get(element_of(kind), 'p0')}"


def _masked(access: str, kind: str, pointer: str) -> str:
    pointers = _suffix(type_of(pointer)) if pointer[0] == "<" else "p0"
    return f"llvm.masked.{access}.{_suffix(kind)}.{pointers}"


class Library:
    """Compiled functions. Their addresses hold for as long as it lives."""

    def __init__(self, codes: Sequence[Code]) -> None:
        names = {code: f"f{index}" for index, code in enumerate(dict.fromkeys(codes))}
        parts = sorted(frozenset().union(*(code.declarations for code in names)))
        parts += [
            f"define void @{n}(ptr %table) nounwind {{\n{c.body}\n}}" for c, n in names.items()
        ]
        if names:
            self.engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
            self.engine.add_object_file(binding.ObjectFileRef.from_data(_cached("\n".join(parts))))
            self.engine.finalize_object()
        self.addresses = {c: self.engine.get_function_address(name) for c, name in names.items()}

    def callable(self, code: Code) -> Any:
        """It takes its table's address, and lets go of Python's lock while it runs."""
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.addresses[code])


def _machine() -> Any:
    cpu = host()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(cpu.name, cpu.features, opt=2, jit=True)


def _compiled(source: str) -> bytes:
    machine, module = _machine(), binding.parse_assembly(source, binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    return bytes(machine.emit_object(module))


def _cached(source: str) -> bytes:
    """A file starts with a digest of the source and the code, so a damaged one is made anew."""
    made_from = f"{binding.llvm_version_info} {binding.get_process_triple()} {host()} {source}"
    key = hashlib.sha256(made_from.encode()).digest()
    path = cache_folder() / "compiled" / key.hex()
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:DIGEST] == hashlib.sha256(key + stored[DIGEST:]).digest():
            return stored[DIGEST:]
    code = _compiled(source)
    with suppress(OSError, InputError):  # without a place to write, every run compiles
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic(path) as scratch:
            scratch.write_bytes(hashlib.sha256(key + code).digest() + code)
        for old in sorted(path.parent.iterdir(), key=lambda p: -p.stat().st_mtime)[MAX_CACHED:]:
            old.unlink()
    return code
