"""Mutate valid JSON input, and check that the package reports any resulting error clearly."""

import copy
import json
import traceback

_DELETE = object()


def generate_mutations(container):
    """Yield copies of a JSON dict or list, each with one nested entry deleted or replaced."""
    deeply_nested = json.loads("[" * 400 + "]" * 400)
    replacements = [None, "x" * 10_000, 10**30, -1.5, [], [[1]], {"a": 1}, deeply_nested]
    keys = list(container) if isinstance(container, dict) else range(min(2, len(container)))
    for key in keys:
        child = container[key]
        child_mutations = generate_mutations(child) if isinstance(child, dict | list) else []
        for value in [_DELETE, *replacements, *child_mutations]:
            mutated = copy.copy(container)
            if value is _DELETE:
                del mutated[key]
            else:
                mutated[key] = value
            yield mutated


def assert_success_or_concise_error(function):
    """Assert that `function()` returns, or that the package raises a short one-line error."""
    try:
        function()
    except (ValueError, TypeError, MemoryError) as error:
        assert len(str(error)) < 600
        assert "\n" not in str(error)
        frame = traceback.extract_tb(error.__traceback__)[-1]
        assert "site-packages" not in frame.filename.replace("site-packages/synthbench_jax", "")
        assert frame.line.startswith("raise "), error  # The package raised it deliberately.
