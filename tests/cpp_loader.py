"""Runs a SavedModel through the C++ loader and session that TensorFlow Serving uses. Linux only."""

import ctypes as c
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from keras_transformer.export.replay_warmup import unoptimized

STRING_SIZE = 24  # sizeof(TF_TString)
Ptr = c.c_void_p


class Output(c.Structure):
    _fields_ = [("operation", Ptr), ("index", c.c_int)]


class Server:
    def __init__(self, version, optimized=True):
        self.library = c.CDLL(str(Path(tf.__file__).parent / "libtensorflow_cc.so.2"))
        self.meta_graph = saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs[
            0
        ]
        self.graph = self._call("TF_NewGraph", Ptr)
        options, tags = self._call("TF_NewSessionOptions", Ptr), (c.c_char_p * 1)(b"serve")
        config = tf.compat.v1.ConfigProto() if optimized else unoptimized()
        self._checked("TF_SetConfig", None, options, config.SerializeToString(), c.c_size_t(config.ByteSize()))
        self.session = self._checked(
            "TF_LoadSessionFromSavedModel", Ptr, options, None, bytes(version), tags, 1, self.graph, None
        )

    def predict(self, name="serving_default", **inputs):
        """Lists of bytes in, and lists out."""
        signature = self.meta_graph.signature_def[name]
        names = list(signature.outputs)
        feeds = (Output * len(inputs))(*(self._find(signature.inputs[key]) for key in inputs))
        fetches = (Output * len(names))(*(self._find(signature.outputs[key]) for key in names))
        tensors, results = (Ptr * len(inputs))(*map(self._to_tensor, inputs.values())), (Ptr * len(names))()
        run = (feeds, tensors, len(inputs), fetches, results, len(names), None, 0, None)
        self._checked("TF_SessionRun", None, self.session, None, *run)
        outputs = {key: self._from_tensor(Ptr(result)) for key, result in zip(names, results, strict=True)}
        for tensor, texts in zip(tensors, inputs.values(), strict=True):
            for slot in self._slots(Ptr(tensor), len(texts)):  # a tensor does not own strings that were copied in
                self._call("TF_StringDealloc", None, slot)
        for tensor in [*tensors, *results]:
            self._call("TF_DeleteTensor", None, Ptr(tensor))
        return outputs

    def _call(self, name, result, *args):
        function = getattr(self.library, name)
        function.restype = result
        return Ptr(function(*args)) if result is Ptr else function(*args)

    def _checked(self, name, result, *args):
        status = self._call("TF_NewStatus", Ptr)
        try:
            value = self._call(name, result, *args, status)
            if self._call("TF_GetCode", c.c_int, status):
                raise RuntimeError(self._call("TF_Message", c.c_char_p, status).decode(errors="replace"))
            return value
        finally:
            self._call("TF_DeleteStatus", None, status)

    def _find(self, info):
        name, index = info.name.split(":")
        return Output(self._call("TF_GraphOperationByName", Ptr, self.graph, name.encode()), int(index))

    def _slots(self, tensor, count):
        data = self._call("TF_TensorData", Ptr, tensor).value
        return [Ptr(data + STRING_SIZE * index) for index in range(count)]

    def _to_tensor(self, texts):
        shape, size = (c.c_int64 * 1)(len(texts)), c.c_size_t(STRING_SIZE * len(texts))
        tensor = self._call("TF_AllocateTensor", Ptr, tf.string.as_datatype_enum, shape, 1, size)
        for slot, text in zip(self._slots(tensor, len(texts)), texts, strict=True):
            self._call("TF_StringInit", None, slot)
            self._call("TF_StringCopy", None, slot, text, c.c_size_t(len(text)))
        return tensor

    def _from_tensor(self, tensor):
        shape = [
            self._call("TF_Dim", c.c_int64, tensor, axis) for axis in range(self._call("TF_NumDims", c.c_int, tensor))
        ]
        dtype, count = tf.as_dtype(self._call("TF_TensorType", c.c_int, tensor)), int(np.prod(shape))
        if dtype != tf.string:
            raw = c.string_at(self._call("TF_TensorData", Ptr, tensor), count * dtype.size)
            return np.frombuffer(raw, dtype.as_numpy_dtype).reshape(shape).tolist()
        texts = [
            c.string_at(
                self._call("TF_StringGetDataPointer", Ptr, slot), self._call("TF_StringGetSize", c.c_size_t, slot)
            )
            for slot in self._slots(tensor, count)
        ]
        return np.array([text.decode() for text in texts], object).reshape(shape).tolist()
