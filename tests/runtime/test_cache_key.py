"""A program is looked up without tracing only while the package is unmodified."""

import synthbench_jax as sb
from synthbench_jax.runtime import cache_key, programs
from synthbench_jax.sampling import samplers


def test_patched_package_has_no_built_in_description(monkeypatch):
    spec = programs.ReplicateSpec(
        programs.unpack_replicate_key, programs.get_signature(sb.LinearDGP()), True
    )
    assert cache_key.describe_built_in_spec(spec)
    for owner, name in [(sb.LinearDGP, "evaluate"), (samplers, "normal")]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, lambda x, *_: 2 * x)
            assert cache_key.describe_built_in_spec(spec) is None
    assert cache_key.describe_built_in_spec(spec)
