"""The base class of feature and label corruptors, which tracks the options that took a default."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self, override

from synthbench_jax.components.base import Component
from synthbench_jax.components.fields import declare_derived
from synthbench_jax.jax_utils.pytrees import replace_fields


# Stored digests of users' subclasses include the qualified name `Corruptor.replace`.
class Corruptor(Component):
    """A pure function from a key and a dataset to a corrupted dataset.

    Attributes:
        left_out: The names of the options that the user did not set, and that took a preset or a
            default.
    """

    left_out: tuple[str, ...] = declare_derived(())

    def fill_defaults(self, defaults: Mapping[str, object]) -> None:
        """Assign a default to each option that is None, and record its name in `left_out`.

        Only `validate` may call this method.

        Args:
            defaults: The default values, by option name.
        """
        unset_names = tuple(name for name in sorted(defaults) if vars(self)[name] is None)
        self.set(left_out=unset_names, **{name: defaults[name] for name in unset_names})

    @override
    def replace(self, **changes: Any) -> Self:
        updated = super().replace(**changes)
        still_unset = [name for name in self.left_out if name not in changes]
        return replace_fields(updated, left_out=tuple(sorted({*updated.left_out, *still_unset})))

    @override
    def _get_dependent_options(self, changes: Collection[str]) -> Iterable[str]:
        return self.left_out if "severity" in changes else ()

    @property
    def stream_name(self) -> str:
        """The name of this corruptor's random stream: its registry key, or else its class name."""
        return self.key or type(self).__name__
