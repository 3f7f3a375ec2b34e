"""A method that uses syntax that cloudpickle cannot handle. A test executes it as `__main__`."""

# ruff: noqa: F821
import dataclasses
import typing
lazy import xml.dom.minidom
lazy import xml.sax.saxutils

lazy import not_installed
lazy from scipy import special

type Maybe[T] = T | None
type Tree = float | list[Tree]
type Unknown = not_installed.Type
UNSET = sentinel("UNSET")
LIMIT = 99


@dataclasses.dataclass
class Settings:
    shift: Maybe[float] = 1
    tree: Tree | Unknown = 0
    unresolved: Undefined = None


def compute_expit(seed, data: Undefined, settings=Settings(), *, flag=UNSET) -> Maybe[Tree]:  # noqa: B008
    assert flag is UNSET and typing.get_args(Maybe.__value__)[1] is type(None)
    assert xml.dom.minidom.Node and xml.sax.saxutils.escape
    x = data.X[0, 0] + settings.shift
    return {"x": special.expit(x) if x < LIMIT else not_installed.f(x)}
