"""TensorFlow Serving's REST interface: a model's status, its metadata, and `:predict`."""

import base64
import re
from collections.abc import Sequence
from typing import Any

from google.protobuf.json_format import MessageToDict
from starlette.exceptions import HTTPException
from starlette.requests import Request

from keras_transformer.server.bodies import check_rows
from keras_transformer.server.calls import Call
from keras_transformer.server.models import DEFAULT, Model
from keras_transformer.server.scheduler import Row
from keras_transformer.support.errors import InputError, listed

DEFAULT_NAME = "translator"  # in savedmodels/, and in the manual's `docker run`
_MODEL = r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>\d{1,18})|/labels/(?P<label>[^/:]+))?"
_PATHS = {"GET": f"{_MODEL}(?:/(?P<verb>metadata))?", "POST": f"{_MODEL}:(?P<verb>predict|classify|regress)"}


def addressed(request: Request, models: Sequence[Model]) -> tuple[Model, str | None]:
    """The model that the path names, and the path's last word."""
    if not (path := re.fullmatch(_PATHS.get(request.method, ""), request.scope["path"], re.IGNORECASE | re.ASCII)):
        raise InputError(f"Malformed request: {request.method} {request.scope['path']:.200}")
    name = path["name"]
    version = int(path["version"]) if path["version"] else None
    verb = path["verb"].lower() if path["verb"] else None
    by_name = {model.name: model for model in models}
    model = by_name.get(name)
    translators = [each for each in models if each.reads == "text"]
    if model is None and name == DEFAULT_NAME and len(translators) == 1:
        model = translators[0]
    if path["label"]:
        raise InputError(f"Unrecognized servable version label: {path['label']}")
    if model and version in (None, model.version):
        return model, verb
    if verb:
        fault = "Servable not found for request: " + (
            f"Specific({name}, {version})" if path["version"] else f"Latest({name})"
        )
    else:
        fault = f"Could not find {f'version {version}' if path['version'] else 'any versions'} of model {name}"
    raise HTTPException(404, fault if model else f"{fault}. The models are: {listed(by_name, 200)}.")


async def answer(call: Call) -> dict[str, Any]:
    model, verb = addressed(call.request, call.models)
    if verb is None:
        status = {"error_code": "OK", "error_message": ""}
        return {"model_version_status": [{"version": str(model.version), "state": "AVAILABLE", "status": status}]}
    if verb == "metadata":
        form = {"preserving_proto_field_name": True, "always_print_fields_with_no_presence": True}
        definitions = {name: MessageToDict(each.definition, **form) for name, each in model.signatures.items()}
        return {
            "model_spec": {"name": model.name, "signature_name": "", "version": str(model.version)},
            "metadata": {"signature_def": {"signature_def": definitions}},
        }
    if verb != "predict":
        raise InputError(f"The model has no signature for {verb}. Use :predict.")
    return await _predict(call, model)


async def _predict(call: Call, model: Model) -> dict[str, Any]:
    if not isinstance(name := call.fields.get("signature_name", ""), str):
        raise InputError("'signature_name' key must be a string value.")
    if not (signature := model.signatures.get(name or DEFAULT)):
        raise InputError(f'Serving signature name: "{name or DEFAULT:.200}" not found in signature def')
    in_rows, in_columns = "instances" in call.fields, "inputs" in call.fields
    if in_rows and in_columns:
        raise InputError("Give only one of 'inputs' and 'instances'")
    if in_rows:
        rows = _of_instances(call.fields["instances"], signature.inputs)
    elif in_columns:
        rows = _of_inputs(call.fields["inputs"], signature.inputs)
    else:
        raise InputError("Missing 'inputs' or 'instances' key")
    check_rows(rows)
    results = await call.scheduler.rows(signature, rows)
    outputs = {key: [_written(row[key], key) for row in results] for key in sorted(signature.definition.outputs)}
    if len(outputs) == 1:  # it goes without its name
        return {"predictions" if in_rows else "outputs": outputs.popitem()[1]}
    if not in_rows:
        return {"outputs": outputs}
    return {"predictions": [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]}


def _of_instances(instances: Any, names: list[str]) -> list[Row]:
    if not (isinstance(instances, list) and instances):
        raise InputError("Expecting 'instances' to be a list with at least one value")
    if len(names) == 1 and not _is_named(instances[0]):
        return [(_read(each),) for each in instances]
    for index, each in enumerate(instances):
        if not _is_named(each) or set(each) != set(names):
            raise InputError(f"Element {index} of 'instances' must be an object with the keys: {', '.join(names)}")
    return [tuple(_read(each[name]) for name in names) for each in instances]


def _of_inputs(inputs: Any, names: list[str]) -> list[Row]:
    columns = inputs if _is_named(inputs) else {names[0]: inputs} if len(names) == 1 else {}
    for name in names:
        if name not in columns:
            raise InputError(f"Missing named input: {name} in 'inputs' object.")
        if not isinstance(columns[name], list) or len(columns[name]) != len(columns[names[0]]):
            raise InputError(f"The input {name} must be a list, with a value for each row")
    return list(zip(*(map(_read, columns[name]) for name in names), strict=True))


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and not (list(value) == ["b64"] and isinstance(value["b64"], str))


def _read(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")  # what was not UTF-8 still is not, and its row's status says so
    if not isinstance(value, dict) or _is_named(value):
        raise InputError(f"JSON Value: {value!r:.60} is not of expected type: string")
    try:
        digits = "".join(value["b64"].split()).rstrip("=")
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise InputError("Unable to base64 decode") from None


def _written(value: Any, name: str) -> Any:
    if isinstance(value, list):
        return [_written(each, name) for each in value]
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()} if name.endswith("_bytes") else value.decode(errors="replace")
    return value
