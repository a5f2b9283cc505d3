"""Prints `api.md` from the docstrings of the public names. Run it with `make docs`."""

import dataclasses
import inspect
import re

import keras_transformer as kt
from keras_transformer import plots
from keras_transformer.experiment.settings import Settings

KERAS_HOOKS = re.compile(r"build|call|compute_\w+|\w+_config|result|update_state|\w+_step|make_\w+|weights_spec")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    return str(inspect.Signature(bare))


def prose(thing):
    text = inspect.cleandoc(thing.__doc__ or "")
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(r"^ {4}(\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"^(Args|Attributes):\n", "", text, flags=re.MULTILINE)


def option_table(options):
    yield "| Name | Default | Meaning |\n|---|---|---|"
    for field in dataclasses.fields(options):
        default = "" if field.default in (dataclasses.MISSING, None, ()) else f"`{field.default}`"
        choices = f" One of {', '.join(field.metadata['choices'])}." if field.metadata["choices"] else ""
        yield f"| `{field.name}` | {default} | {field.metadata['help']}{choices} |"


def describe(name, thing):
    has_options = dataclasses.is_dataclass(thing) and dataclasses.fields(thing)[0].metadata
    plain = inspect.isfunction(thing) or inspect.isfunction(thing.__init__)
    call = signature(thing if inspect.isfunction(thing) else thing.__init__) if plain and not has_options else ""
    yield f"### {name}"
    if call:
        yield f"`{name}{call}`"
    yield prose(thing)
    if has_options:
        yield "\n".join(option_table(thing))
    for member_name, member in vars(thing).items() if inspect.isclass(thing) else ():
        function = getattr(member, "__func__", member)
        hidden = member_name.startswith("_") or (KERAS_HOOKS.fullmatch(member_name) and member_name != "decode_step")
        if inspect.isfunction(function) and function.__doc__ and not hidden:
            yield f"**`.{member_name}{signature(function)}`**\n\n{prose(function)}"


def sections():
    yield "# API\n\nGenerated from the docstrings by `make docs`. Only the names on this page are public."
    for module in (kt, kt.layers, kt.decoding, plots):
        yield f"## {module.__name__}\n\n{prose(module)}"
        for name in module.__all__:
            if not inspect.ismodule(thing := getattr(module, name)) and not (
                module is kt and name in kt.layers.__all__
            ):
                yield from describe(name, thing)
        if module is kt:
            yield f"Also here, from `layers`: {', '.join(name for name in kt.__all__ if name in kt.layers.__all__)}."
    yield "## Settings of `train`\n\nEach is a keyword, a flag and a TOML key. The preset chooses an empty default."
    yield "\n".join(option_table(Settings))


PAGE = "\n\n".join(sections()) + "\n"
if __name__ == "__main__":
    print(PAGE, end="")
