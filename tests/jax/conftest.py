"""These tests run only under KERAS_BACKEND=jax, on four CPU devices."""

import keras

if keras.backend.backend() == "jax":
    import jax

    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_disable_most_optimizations", True)  # compiling is most of their time
else:
    collect_ignore_glob = ["test_*.py"]
