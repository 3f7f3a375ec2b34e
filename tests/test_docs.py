"""Check that the documentation's examples run, its links resolve and its reference is complete."""

import inspect
import operator
import re
import shlex
from annotationlib import Format
from importlib.util import find_spec
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest

import synthbench_jax as sb
from synthbench_jax import plots
from synthbench_jax.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
SLOW_PAGES = {
    *("causal", "checkpoints", "corruptors", "datasets", "extending", "features", "files"),
    *("design", "index", "methods", "outcomes", "studies", "tasks", "truth"),
    *("function", "gallery", "graphs", "labels", "migrating", "scikit-learn", "seeds"),
}
# Only the package constructs these classes, so the reference omits their constructors.
INTERNAL_CONSTRUCTORS = {"Replicates", "Study"}
API_ENTRY_PATTERN = r"^::: synthbench_jax\.(\S+)\n(?: +options:\n +members: \[(.*)\])?"


def read_code_blocks(page):
    """Return the (language, code) pair of each fenced code block in a Markdown file."""
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.S)


def read_api_entries():
    """Return the member names that the API pages list for each name, such as "dist.Normal"."""
    return {
        name: re.findall(r"\w+", members)
        for page in sorted((ROOT / "docs" / "api").glob("*.md"))
        for name, members in re.findall(API_ENTRY_PATTERN, page.read_text("utf-8"), re.M)
    }


def list_public_names():
    """Return every public class and function, by its dotted name within the package."""
    names = set(sb.__all__) - {"__version__", "dist", "published"}
    for module in (sb.dist, sb.published, plots):
        prefix = module.__name__.removeprefix("synthbench_jax.")
        names |= {f"{prefix}.{name}" for name in module.__all__}
    return sorted(names)


def get_public_object(name):
    return operator.attrgetter(name)(sb)


def parse_section_names(documented, title):
    """Return the names that have an entry in one section of a Google-style docstring."""
    docstring = inspect.getdoc(documented) or ""
    section = re.search(rf"^{title}:\n((?: +.*\n?|\n)*)", docstring, re.M)
    return set(re.findall(r"^    \**(\w+)(?: \(.*?\))?:", section[1] if section else "", re.M))


def get_signature(documented):
    return inspect.signature(documented, annotation_format=Format.FORWARDREF)


PUBLIC_NAMES = list_public_names()
PUBLIC_CLASS_NAMES = [name for name in PUBLIC_NAMES if inspect.isclass(get_public_object(name))]
MEMBER_NAMES = [
    f"{name}.{member}" for name, members in read_api_entries().items() for member in members
]


def list_function_names():
    """Return the public functions and the methods that the API pages list."""
    methods = []
    for name in MEMBER_NAMES:
        class_name, _, member = name.rpartition(".")
        if inspect.isroutine(getattr(get_public_object(class_name), member, None)):
            methods.append(name)
    return [name for name in PUBLIC_NAMES if name not in PUBLIC_CLASS_NAMES] + methods


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=pytest.mark.slow if page.stem in SLOW_PAGES else ())
        for page in PAGES
        if read_code_blocks(page)
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    for base_class in (sb.DGP, sb.FeatureLaw, sb.Outcome, sb.BaseCorruptor, sb.BaseLabelCorruptor):
        monkeypatch.setattr(base_class, "registry", dict(base_class.registry))
    namespace = {"__name__": "__main__"}
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        for language, code in read_code_blocks(page):
            if language == "python" and ("import torch" not in code or find_spec("torch")):
                exec(compile(code, str(page), "exec"), namespace)
            for command in re.findall(r"^synthbench-jax (.*)", code, re.M):
                assert main(shlex.split(command)) == 0
    plt.close("all")


def test_links_resolve_in_the_repository():
    for page in PAGES:
        for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                anchors = [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
                assert anchor in anchors, (page, path, anchor)


def test_api_pages_list_exactly_the_public_names():
    assert sorted(read_api_entries()) == PUBLIC_NAMES


def test_every_listed_member_exists():
    # mkdocstrings omits an unknown member without a warning.
    for name in MEMBER_NAMES:
        get_public_object(name)


@pytest.mark.parametrize("name", list_function_names())
def test_function_documents_its_parameters_and_return_value(name):
    function = get_public_object(name)
    signature = get_signature(function)
    docstring = inspect.getdoc(function)
    assert docstring
    assert parse_section_names(function, "Args") == signature.parameters.keys() - {"self"}
    if signature.return_annotation is not None:
        assert re.search(r"^(Returns|Yields):$", docstring, re.M)


@pytest.mark.parametrize("name", PUBLIC_CLASS_NAMES)
def test_class_documents_its_constructor_parameters(name):
    cls = get_public_object(name)
    assert cls.__doc__
    if name in INTERNAL_CONSTRUCTORS:
        return
    parameters = get_signature(cls).parameters.keys() - set(getattr(cls, "unsupported_options", ()))
    assert parse_section_names(cls, "Args") <= parameters

    # The reference shows only public classes, so an internal base class's docstring does not count.
    public_classes = [get_public_object(name) for name in PUBLIC_CLASS_NAMES]
    documented = parse_section_names(cls, "Attributes")
    for base_class in cls.__mro__:
        if base_class in public_classes:
            documented |= parse_section_names(base_class, "Args")
    assert {name for name in parameters if not name.startswith("_")} <= documented
