"""Training on JAX. It builds on Keras's own trainer and on `keras.distribution`, and needs no TensorFlow."""
