"""A pytest plugin that divides a parametrised test's cases among the three sets of tests.

`@pytest.mark.case_table(quick=1, slow=3)` runs one case by default and three more as slow tests.
The others are exhaustive. Without `slow`, there are as many slow cases as it takes for every value
of every parameter to occur. Each next case is the first that has the most new values.
"""

import collections

import pytest


def order_by_coverage(cases):
    """Return the indices of `cases`, which are sets of values, and how many cover every value."""
    use_counts, remaining, order, covering_count = (
        collections.Counter(),
        [*range(len(cases))],
        [],
        0,
    )

    def compute_priority(index):
        counts = [use_counts[value] for value in cases[index]]
        return -counts.count(0), sum(counts)

    while remaining:
        index = min(remaining, key=compute_priority)
        covering_count += any(use_counts[value] == 0 for value in cases[index])
        use_counts.update(cases[index])
        remaining.remove(index)
        order.append(index)
    return order, covering_count


def mark_cases(items, *, quick=0, slow=None):
    """Mark the items of one test as slow or exhaustive, except for `quick` of them."""
    cases = [{(name, repr(x)) for name, x in item.callspec.params.items()} for item in items]
    order, covering_count = order_by_coverage(cases)
    selected_count = covering_count if slow is None else quick + slow
    for rank, index in enumerate(order[quick:], quick):
        items[index].add_marker("slow" if rank < selected_count else "exhaustive")


@pytest.hookimpl(tryfirst=True)  # `-m` deselects items in the same hook.
def pytest_collection_modifyitems(items):
    items_by_test = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("case_table"):
            items_by_test[item.path, item.originalname].append(item)
    for test_items in items_by_test.values():
        mark_cases(test_items, **test_items[0].get_closest_marker("case_table").kwargs)
