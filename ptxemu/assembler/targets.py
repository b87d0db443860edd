"""A module's `.version` and `.target`, and what they allow."""

import re
from typing import NamedTuple

from ptxemu.base.errors import AssemblyError, UnsupportedError, did_you_mean
from ptxemu.base.source import Position
from ptxemu.isa.declaration import Since
from ptxemu.syntax import nodes

NEWEST_KNOWN_VERSION = 9.4
_LAST_MINORS = {1: 5, 2: 3, 3: 2, 4: 3, 5: 1, 6: 5, 7: 8, 8: 8}
MOST_PARAMETER_BYTES = 32764
_LARGE_PARAMETERS = Since(70, 8.1)

FIRST_VERSIONS = {
    "10": 1.0, "11": 1.0, "12": 1.2, "13": 1.2, "20": 2.0, "21": 2.0, "30": 3.0, "32": 4.0, "35": 3.1, "37": 4.1,
    "50": 4.0, "52": 4.1, "53": 4.2, "60": 5.0, "61": 5.0, "62": 5.0, "70": 6.0, "72": 6.1, "75": 6.3, "80": 7.0,
    "86": 7.1, "87": 7.4, "88": 9.0, "89": 7.8, "90": 7.8, "90a": 8.0, "100": 8.6, "100a": 8.6, "100f": 8.8,
    "101": 8.6, "101a": 8.6, "101f": 8.8, "103": 8.8, "103a": 8.8, "103f": 8.8, "110": 9.0, "110a": 9.0, "110f": 9.0,
    "120": 8.7, "120a": 8.7, "120f": 8.8, "121": 8.8, "121a": 8.8, "121f": 8.8,
    "107": 9.4, "107a": 9.4, "107f": 9.4,
}  # fmt: skip
_RENAMED = {101: 110}
_OPTIONS = ("texmode_unified", "texmode_independent", "debug", "map_f64_to_f32")
_ARCHITECTURE = re.compile(r"(?:sm|compute)_(([0-9]{2,3})[af]?)")


class Target(NamedTuple):
    """`name` is "90a" for sm_90a, whose `architecture` is 90. `address_size` is None if the module has none."""

    version: float
    name: str
    architecture: int
    options: frozenset[str]
    at: Position
    address_size: int | None = 64

    @property
    def is_specific(self) -> bool:
        """Whether it is for one chip or one family, as sm_90a and sm_100f are."""
        return self.name[-1].isalpha()

    @property
    def static_shared_bytes(self) -> int:
        """The most that a kernel's `.shared` variables may take."""
        if not self.name.endswith("a"):
            return 48 << 10
        return 99 << 10 if self.architecture // 10 == 12 else 227 << 10

    @property
    def parameter_bytes(self) -> int:
        """The most that a kernel's parameters may take."""
        if self.allows(_LARGE_PARAMETERS):
            return MOST_PARAMETER_BYTES
        return 4352 if self.version >= 1.5 else 256

    def require(self, since: Since, feature: str, at: Position) -> None:
        if not self.allows(Since(since.sm)):
            choices = " or ".join(f"`.target {name.removesuffix('+')}`" for name in since.targets)
            message = f"{feature} needs {choices}"
            if isinstance(since.sm, int):
                message += " or later"
            raise AssemblyError(message, at, notes=[f"line {self.at.line} says sm_{self.name}"])
        if self.version < since.ptx:
            raise AssemblyError(f"{feature} needs `.version {since.ptx}` or later, not {self.version}", at)

    def allows(self, since: Since) -> bool:
        if isinstance(since.sm, int):
            suits = self.architecture >= since.sm
        else:
            suits = self.is_specific and any(map(self._has_features_of, since.sm.split()))
        return suits and self.version >= since.ptx

    def runs_on(self, architecture: int) -> bool:
        """Code for sm_100 runs on all later chips, for sm_100f on those of its family, and for sm_100a on no other."""
        if self.name.endswith("a"):
            return architecture == self.architecture
        if self.name.endswith("f"):
            return _follows_in_family(architecture, self.architecture)
        return architecture >= self.architecture

    def _has_features_of(self, name: str) -> bool:
        architecture = int(name.rstrip("af+"))
        if name.endswith("+"):
            return self.architecture >= architecture
        if name.endswith("f"):
            return _follows_in_family(self.architecture, architecture)
        return self.name.endswith("a") and self.architecture == architecture

    def implies_ftz(self, opcode: str, words: tuple[str, ...]) -> bool:
        """The first GPUs had no subnormal singles, and code for them still flushes those wherever `.ftz` could."""
        # PTX 1.4 overlooked conversions to and from 64 bits.
        overlooked = self.version == 1.4 and opcode == "cvt" and any(word.endswith("64") for word in words)
        return self.architecture < 20 and "f32" in words and not overlooked


def _follows_in_family(architecture: int, first: int) -> bool:
    return architecture >= first and architecture // 10 == first // 10


def _read_version(module: nodes.Module) -> float:
    """To ptxas, 8.10 is 9.0."""
    tenths = 10 * module.version[0] + module.version[1]
    major, minor = divmod(tenths, 10)
    if major in _LAST_MINORS and minor > _LAST_MINORS[major]:
        hint = f"{major}.{_LAST_MINORS[major]} was followed by {major + 1}.0"
        raise AssemblyError(f"there is no PTX {major}.{minor}", module.version_at, hint=hint)
    return tenths / 10


def read_target(module: nodes.Module) -> Target:
    version, at = _read_version(module), module.target_at
    options = frozenset(word for word in module.targets if word in _OPTIONS)
    names = [word for word in module.targets if word not in options]
    if len(names) != 1:
        raise AssemblyError("`.target` names one architecture, such as sm_90", at)
    match = _ARCHITECTURE.fullmatch(names[0])
    if not match or (match[1] not in FIRST_VERSIONS and version <= NEWEST_KNOWN_VERSION):
        hint = did_you_mean(names[0], (f"sm_{name}" for name in FIRST_VERSIONS))
        raise AssemblyError(f"`{names[0]}` is not a target", at, hint=hint)
    target = Target(version, match[1], _RENAMED.get(int(match[2]), int(match[2])), options, at, module.address_size)
    target.require(Since(ptx=FIRST_VERSIONS.get(target.name, version)), f"`.target {names[0]}`", at)
    if version < 1.4:
        raise UnsupportedError("PTX before version 1.4, which has other rules for parameters and rounding", at)
    return target
