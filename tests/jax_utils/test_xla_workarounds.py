"""The compiler options also apply to user-defined code, so they must not change any function."""

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import pytest
import scipy.special

from synthbench_jax.jax_utils.platform_config import get_platform_config
from synthbench_jax.jax_utils.xla_workarounds import select_compiler_options

NUMPY_NAMES = (
    "arctan arcsin arccos sin cos tan sinh cosh tanh arcsinh arctanh exp expm1 log log1p sqrt cbrt"
)
SCIPY_NAMES = "erf erfc erfinv ndtr ndtri gammaln digamma expit logit"
FUNCTIONS = {
    **{name: (getattr(jnp, name), getattr(np, name)) for name in NUMPY_NAMES.split()},
    **{
        name: (getattr(jax.scipy.special, name), getattr(scipy.special, name))
        for name in SCIPY_NAMES.split()
    },
    "power": (lambda x: x**x,) * 2,
    "rsqrt": (jax.lax.rsqrt, lambda x: x**-0.5),
    "angle": (lambda x: jnp.log(jax.lax.complex(jnp.ones_like(x), x)).imag, np.arctan),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compiler_options_preserve_function_values(dtype):
    x = np.random.default_rng(0).uniform(0.01, 0.99, 5000).astype(dtype)
    with jax.enable_x64(dtype == "float64"):
        for name, (jax_function, reference_function) in FUNCTIONS.items():
            lowered = jax.jit(jax_function).lower(x)
            options = select_compiler_options(lowered.as_text(), get_platform_config(), serial=True)
            program = lowered.compile(options)
            expected = reference_function(x.astype(float))
            np.testing.assert_allclose(program(x), expected, rtol=1e-5, atol=2e-6, err_msg=name)
