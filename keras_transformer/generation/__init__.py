"""From a Transformer to the ids that it writes: the model as a step function, under a search of `decoding`."""
