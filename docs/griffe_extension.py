"""Adapt griffe, which reads the docstrings for the API reference, to this package.

A component's constructor is generated from its annotations at import time, so griffe cannot find
it in the source. Without it, the reference would show no signature and could not check the names
under `Args:`. This module also makes a warning about a docstring fail the build.
"""

import inspect
import logging

import griffe

import synthbench_jax as sb


class RaisingHandler(logging.Handler):
    """Raise each logged warning, because `zensical build --strict` ignores Python's logging."""

    def emit(self, record: logging.LogRecord) -> None:
        raise RuntimeError(record.getMessage())


# griffe and mkdocstrings log under this name, also when Zensical runs them.
logging.getLogger("mkdocs.plugins").handlers = [RaisingHandler(logging.WARNING)]


class ComponentExtension(griffe.Extension):
    """Give each public component class its constructor and its inherited docstrings."""

    def on_package(self, *, pkg: griffe.Module, **kwargs: object) -> None:
        if pkg.name != sb.__name__:
            return
        for module, documented_module in [(sb, pkg), (sb.dist, pkg["dist"])]:
            for name in module.__all__:
                component_class, documented = getattr(module, name), documented_module[name]
                if documented.is_class and hasattr(component_class, "__signature__"):
                    add_constructor(documented.final_target, component_class)
                    inherit_docstrings(documented.final_target)


def add_constructor(cls: griffe.Class, component_class: type) -> None:
    """Give `cls` an `__init__` with the options that `component_class` supports at run time."""
    parameters = [griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)]
    for name, parameter in inspect.signature(component_class).parameters.items():
        if name in getattr(component_class, "unsupported_options", ()):
            continue
        parameters.append(
            griffe.Parameter(
                name,
                kind=griffe.ParameterKind[parameter.kind.name.lower()],
                annotation=getattr(cls.all_members.get(name), "annotation", None),
                default=None if parameter.default is parameter.empty else repr(parameter.default),
            )
        )
    cls.set_member(
        "__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
    )


def inherit_docstrings(cls: griffe.Class) -> None:
    """Give each undocumented override in `cls` or its bases the docstring that it overrides."""
    docstrings: dict[str, griffe.Docstring] = {}
    for base_class in reversed([cls, *cls.mro()]):
        for name, member in base_class.members.items():
            if member.is_alias or name == "__init__":
                continue
            if member.docstring:
                docstrings[name] = member.docstring
            elif source := docstrings.get(name):
                member.docstring = griffe.Docstring(
                    source.value,
                    parent=member,
                    parser=source.parser,
                    parser_options=source.parser_options,
                )
