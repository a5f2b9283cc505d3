from keras_transformer.generation.steps import CachedDecoder as CachedDecoder
