from keras_transformer.generation.fused_step import prepare as prepare
